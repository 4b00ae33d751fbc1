"""What the gradient methods share: one training run, its checkpoints, and panels of judges."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import ClassVar

import numpy as np
import pandas as pd
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import check_is_fitted
from skorch import NeuralNet
from skorch.callbacks import Callback
from torch import Tensor

from skvalue._sklearn import StrOptions
from skvalue._typing import Column, Constraints, Table
from skvalue.adapters.feeds import Feed, Rows
from skvalue.adapters.kinds import task_of
from skvalue.adapters.losses import RowLoss
from skvalue.adapters.nets import to_cpu
from skvalue.adapters.samplers import sampler_follows
from skvalue.adapters.trees import is_booster
from skvalue.base import COUNT, POSITIVE, BaseValuator
from skvalue.data import Problem
from skvalue.data.rows import row_index
from skvalue.gradients.boosted import TreeMeter, check_booster
from skvalue.gradients.callback import CheckpointSelector, selector_of
from skvalue.gradients.course import Course, Panels, Perturbation, Roles
from skvalue.gradients.meters import Meter
from skvalue.gradients.networks import Network, check_network, make_net, thawed, train
from skvalue.gradients.objectives import Judges, Objective, read_mix, sensitive_groups
from skvalue.gradients.reader import NOT_NUMBERS, Reader
from skvalue.gradients.trajectory import Trajectory
from skvalue.runtime.numerics import numerics
from skvalue.runtime.seeding import Seeded

EXPLAINED_CELLS = 2**24  # training rows times explained rows held at once


class GradientValuator(BaseValuator):
    """Base class of the methods that value rows by their gradients along one training run.

    A subclass may change two steps. ``_run`` trains a network through ``_train``, and returns weighted checkpoints.
    ``_meter_for`` says how values are read off those; it is kept for :meth:`value_samples` and :meth:`explain`. Boosted
    trees take the place of both in ``_value``.
    """

    _parameter_constraints: ClassVar[Constraints] = {
        **BaseValuator._parameter_constraints,
        "estimator": "no_validation",
        "objective": [str, Mapping, callable],
        "perturbation": [POSITIVE, callable, None],
        "layers": [StrOptions({"last", "all"})],
        "n_checkpoints": [COUNT],
        "max_iter": [COUNT, None],
    }
    estimator: Network | None
    objective: Objective = "loss"
    perturbation: Perturbation = None
    layers = "last"
    max_iter: int | None
    verbose: int
    n_checkpoints: int
    _takes_trees = _takes_trained = False
    _trees: TreeMeter | None = None

    def _task(self) -> str:
        return task_of(thawed(self.estimator))

    def _sketches(self) -> bool:
        return self.estimator is not None and not self._has_trees()

    def _check(self, problem: Problem) -> None:
        if self._has_trees():
            check_booster(self.estimator, problem, self.objective)
        elif self.estimator is not None:
            self._check_estimator()
            self._check_rows(problem)
        if "fairness" in read_mix(self.objective):
            sensitive_groups(problem.params_for(problem.splits[-1].judges))

    def _check_estimator(self) -> None:
        check_network(self.estimator)
        if isinstance(self.estimator, FrozenEstimator) and not self._takes_trained:
            raise ValueError(
                f"{type(self).__name__} steers a network's training, so it cannot take a FrozenEstimator. Pass the "
                "net itself, or use TracIn, InfluenceFunction or CheckSelSubsampler."
            )

    def _has_trees(self) -> bool:
        return self._takes_trees and is_booster(self.estimator)

    def _read_trees(self, problem: Problem, panels: Panels, **form: bool) -> TreeMeter:
        """Train the booster, unless it is frozen, and keep its meter for :meth:`value_samples` and :meth:`explain`."""
        self._trees, self._positions = TreeMeter.of(self.estimator, problem, panels, **form), problem.pool
        self.estimator_, self.n_iter_ = self._trees.trees.model, len(self._trees.fitted.model.rounds())
        self.n_fits_ = int(not isinstance(self.estimator, FrozenEstimator))
        return self._trees

    def _tree_form(self) -> dict[str, bool]:
        """The settings of the ``TreeMeter``."""
        return {}

    def _value(self, problem: Problem) -> np.ndarray:
        meter = self._read_trees(problem, panels := Panels(problem), **self._tree_form())
        return meter.value_pool(problem, panels, self.objective)

    def _check_rows(self, problem: Problem) -> None:
        if self.estimator is not None and not problem.inputs.is_complete:
            raise ValueError(NOT_NUMBERS)

    def _appraise(self, problem: Problem) -> tuple[Problem, np.ndarray]:
        """Opaque rows are audited as the network sees them, and so after its training."""
        if self._has_trees():
            return super()._appraise(problem)
        self._reader, self._trees = Reader.of(problem, self.estimator), None
        problem = problem if self._reader.is_opaque else self._audited(problem)
        roles = Roles(course := self._course(problem))
        trajectory = self._run(course, roles)
        if self._reader.is_opaque:
            problem = self._audited(self._seen(course, trajectory))
        return problem, self._read_off(course, self._meter_for(problem, trajectory, roles), roles)

    def _course(self, problem: Problem) -> Course:
        return Course(problem, self._reader, self.objective, self.perturbation)

    def _seen(self, course: Course, trajectory: Trajectory) -> Problem:
        return course.problem.seen_through(trajectory.features(self._device(), course.X, course.y))

    def _run(self, course: Course, roles: Roles) -> Trajectory:
        return self._train(course, roles.train, self._evenly(course, roles.panels[0], self.n_checkpoints))

    def _meter_for(self, problem: Problem, trajectory: Trajectory, roles: Roles) -> Meter:
        return Meter(trajectory)

    def _train(
        self, course: Course, rows: np.ndarray, selector: CheckpointSelector, *callbacks: Callback, run: int = 0
    ) -> Trajectory:
        """Train on some rows. The checkpoints that ``selector`` keeps are weighted by their learning rates."""
        if isinstance(self.estimator, FrozenEstimator):
            return self._take_trained(course)
        problem, X, y, rows = course.problem, course.X, course.y, np.sort(rows)
        with Seeded(problem.seed + run, self._device()):
            net = make_net(self.estimator, X, len(rows), problem.n_classes, self.max_iter, self._device())
            with sampler_follows(net, rows, y[: problem.n_rows]):
                train(net, X[rows], y[rows], problem.weights[rows], [selector, *callbacks], self.verbose)
        self.net_, self.n_iter_, self.n_fits_ = to_cpu(net), len(net.history), run + 1
        return self._follow(course, selector)

    def _take_trained(self, course: Course) -> Trajectory:
        """The checkpoints are those of a ``CheckpointSelector`` among the net's callbacks, or else its final state."""
        net = thawed(self.estimator)
        if not isinstance(net, NeuralNet):
            with Seeded(0):
                net = make_net(net, course.X, len(course.y), course.problem.n_classes, None, "cpu").initialize()
        self.net_, self.n_iter_, self.n_fits_ = net, len(net.history), 0
        return self._follow(course, selector_of(net))

    def _follow(self, course: Course, selector: CheckpointSelector | None) -> Trajectory:
        net = self.net_
        trajectory = Trajectory.of(net.module_, RowLoss.of(net), self.layers, course.X, Feed.of(net, course.X))
        if course.problem.n_classes and course.y.max() >= max(trajectory.gradients.last.out_features, 2):
            raise ValueError(f"The network has no output for class number {course.y.max()}. Number them from 0.")
        if selector is None:
            self.checkpoints_, self.checkpoint_weights_ = [], trajectory.weights
            return trajectory
        self.checkpoints_, self.loss_curve_ = selector.checkpoints_, selector.loss_curve_
        self.checkpoint_weights_ = self._weights_of(selector)
        states = [checkpoint.state for checkpoint in self.checkpoints_]
        fall = self.loss_curve_.iloc[0] - self.loss_curve_
        stages = tuple((c.state, fall[c.step] / (fall.max() or np.inf)) for c in self.checkpoints_)
        return replace(trajectory, states=states, weights=self.checkpoint_weights_, stages=stages)

    def _weights_of(self, selector: CheckpointSelector) -> np.ndarray:
        return np.array([checkpoint.learning_rate for checkpoint in selector.checkpoints_])

    def _evenly(self, course: Course, judges: Judges, n_checkpoints: int) -> CheckpointSelector:
        return CheckpointSelector(*course.watched(judges), n_checkpoints, rule="even", layers=self.layers)

    def _read_off(self, course: Course, meter: Meter, roles: Roles) -> np.ndarray:
        """Return the values of the pool."""
        pool, directions = course.problem.pool, meter.directions(roles.panels, self._device())
        self._rows, self._positions = (course.X[pool], course.y[pool]), pool
        self._aim = [direction[:1] for direction in directions]
        self._meter, values = meter.calibrate(*self._rows, directions, self._device())
        return values[np.arange(len(pool)), np.minimum(roles.panel_of, values.shape[1] - 1)]

    def _new_course(self, problem: Problem) -> tuple[Course, Problem]:
        """Lay out another problem for the network that ``fit`` has trained, and audit it."""
        self._check_rows(problem)
        course = self._course(self._reader.in_own_terms(problem))
        if self._reader.is_opaque:
            return course, self._consult(self._seen(course, self._meter.trajectory))[1]
        return course, course.problem.with_audit(self._consult(problem)[1].audit)

    def _aim_at(self, course: Course) -> list[Tensor]:
        """The directions of a new problem's own judges, or else those of ``fit``."""
        reference = course.problem.reference
        return self._meter.directions([course.panel(reference)], self._device()) if len(reference) else self._aim

    def _read_rows(self, X: Table, y: Column | None) -> tuple[Rows, np.ndarray]:
        codes = self._read_new(X, y)[1]
        return self._reader.inputs(X), self._reader.targets(codes)

    def value_samples(self, X: Table, y: Column | None = None) -> np.ndarray:
        """Value rows from the stored checkpoints, against the judges of ``fit``.

        Parameters
        ----------
        X : table of length n_samples
            Rows with the columns seen in :meth:`fit`.
        y : array-like of shape (n_samples,)
            Their labels, of the classes seen in :meth:`fit`, or their targets. None takes them from a Dataset.

        Returns
        -------
        values : ndarray of shape (n_samples,)
            On the scale of ``values_``.
        """
        if self._trees is not None:
            return self._trees.value_new(X, self._read_new(X, y)[1])
        rows = self._read_rows(X, y)
        with numerics():
            return self._meter.measure(*rows, self._aim, self._device())[:, 0]

    def _influences(self, X: Table, y: Column | None) -> Iterator[np.ndarray]:
        """For each given row, how much each row of the pool lowers its loss."""
        if self._trees is not None:
            yield from (found[: len(self._positions)] for found in self._trees.influences(X, self._read_new(X, y)[1]))
            return
        (queries, wanted), size = self._read_rows(X, y), int(np.clip(EXPLAINED_CELLS // len(self._positions), 1, 256))
        for start in range(0, len(wanted), size):
            rows = range(start, min(start + size, len(wanted)))
            panels = [Judges(queries[[i]], wanted[[i]], np.ones(1), None, {}, {"loss": 1}) for i in rows]
            with numerics():
                directions = self._meter.directions(panels, self._device())
                table = self._meter.trajectory.products(self._device(), *self._rows, directions)
            yield from table.T

    def explain(self, X: Table, y: Column | None = None, n_rows: int = 5) -> pd.DataFrame:
        """Name the training rows that most helped and most hurt the prediction of each given row.

        Parameters
        ----------
        X : table of length n_queries
            The rows to explain.
        y : array-like of shape (n_queries,)
            The labels whose loss is asked about: the true ones, or the predicted ones.
        n_rows : int, default=5
            How many training rows to name on each side.

        Returns
        -------
        explanation : DataFrame
            By ``query`` (the index of X), the training ``row`` (the index given to ``fit``), its ``position`` and its
            ``influence``, from the most helpful to the most harmful.
        """
        check_is_fitted(self)
        if n_rows < 1:
            raise ValueError("n_rows must be at least 1.")
        n_pool, found, influences = len(self._positions), [], []
        ranks = np.unique(np.r_[:n_rows, -n_rows:0].clip(-n_pool, n_pool - 1) % n_pool)
        for products in self._influences(X, y):
            order = np.argpartition(-products, ranks)[ranks]
            found.append(self._positions[order])
            influences.append(products[order])
        columns = {
            "row": self._index[np.hstack(found)],
            "position": np.hstack(found),
            "influence": np.hstack(influences),
        }
        return pd.DataFrame({"query": row_index(X, y).repeat(len(ranks)).to_flat_index(), **columns})


def without(*names: str) -> Constraints:
    """The constraints of a gradient method that lacks some of the usual parameters."""
    return {name: rule for name, rule in GradientValuator._parameter_constraints.items() if name not in names}
