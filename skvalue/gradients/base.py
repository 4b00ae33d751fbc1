"""What the gradient methods share: one training run, its checkpoints, and panels of judges."""

from collections.abc import Iterator, Mapping
from typing import ClassVar

import numpy as np
import pandas as pd
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import check_is_fitted
from skorch.callbacks import Callback

from skvalue._sklearn import StrOptions
from skvalue._typing import Column, Constraints, Matrix, Table
from skvalue.adapters.nets import to_cpu
from skvalue.adapters.trees import is_booster
from skvalue.base import COUNT, POSITIVE, BaseValuator
from skvalue.data import Problem
from skvalue.data.rows import row_index
from skvalue.gradients.boosted import TreeMeter, check_booster
from skvalue.gradients.callback import CheckpointSelector, row_loss
from skvalue.gradients.course import Course, Panels, Perturbation, Roles
from skvalue.gradients.meters import Meter
from skvalue.gradients.networks import make_net, train
from skvalue.gradients.objectives import Judges, Objective, read_mix, sensitive_groups
from skvalue.gradients.reader import NOT_NUMBERS, Network, Reader
from skvalue.gradients.trajectory import Trajectory
from skvalue.runtime.numerics import numerics
from skvalue.runtime.seeding import Seeded

EXPLAINED_CELLS = 2**24  # training rows times explained rows held at once


class GradientValuator(BaseValuator):
    """Base class of the methods that value rows by their gradients along one training run.

    A subclass implements ``_value``, from three parts. ``_course`` lays the problem out for a network. ``_train``
    trains one and returns its weighted checkpoints. ``_read_off`` values the pool with a ``Meter`` of those, and keeps
    that for :meth:`value_samples` and :meth:`explain`. For boosted trees, ``_read_trees`` stands for all three.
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
    layers: str
    max_iter: int | None
    verbose: int
    _takes_trees = False
    _trees: TreeMeter | None = None

    def _check(self, problem: Problem) -> None:
        if self._has_trees():
            check_booster(self.estimator, problem, self.objective)
        else:
            super()._check(problem)
            self._check_rows(problem)
        if "fairness" in read_mix(self.objective):
            sensitive_groups(problem.params_for(problem.splits[-1].judges))

    def _has_trees(self) -> bool:
        return self._takes_trees and is_booster(self.estimator)

    def _read_trees(self, problem: Problem, panels: Panels, **form: bool) -> TreeMeter:
        """Train the booster, unless it is frozen, and keep its meter for :meth:`value_samples` and :meth:`explain`."""
        self._trees, self._positions = TreeMeter.of(self.estimator, problem, panels, **form), problem.pool
        self.estimator_, self.n_iter_ = self._trees.trees.model, len(self._trees.fitted.model.rounds())
        self.n_fits_ = int(not isinstance(self.estimator, FrozenEstimator))
        return self._trees

    def _check_rows(self, problem: Problem) -> None:
        if self.estimator is not None and problem.inputs.arrays is None:
            raise ValueError(NOT_NUMBERS)

    def _course(self, problem: Problem) -> Course:
        return Course(problem, Reader.of(problem, self.estimator), self.objective, self.perturbation)

    def _train(
        self, course: Course, rows: np.ndarray, selector: CheckpointSelector, *callbacks: Callback, run: int = 0
    ) -> Trajectory:
        """Train on some rows. The checkpoints that ``selector`` keeps are weighted by their learning rates."""
        problem, X, y = course.problem, course.X, course.y
        with Seeded(problem.seed + run, self._device()):
            net = make_net(self.estimator, X, len(rows), problem.n_classes, self.max_iter, self._device())
            train(net, X[rows], y[rows], problem.weights[rows], [selector, *callbacks], self.verbose)
        self.net_, self.n_iter_, self.n_fits_ = to_cpu(net), len(net.history), run + 1
        self.checkpoints_, self.loss_curve_ = selector.checkpoints_, selector.loss_curve_
        self.checkpoint_weights_ = np.array([checkpoint.learning_rate for checkpoint in self.checkpoints_])
        states = [checkpoint.state for checkpoint in self.checkpoints_]
        return Trajectory.of(net.module_, row_loss(net), self.layers, X[:2], states, self.checkpoint_weights_)

    def _evenly(self, course: Course, judges: Judges, n_checkpoints: int) -> CheckpointSelector:
        return CheckpointSelector(*course.watched(judges), n_checkpoints, rule="even", layers=self.layers)

    def _read_off(self, course: Course, meter: Meter, roles: Roles | None) -> np.ndarray:
        """Return the values of the pool. A meter that needs no judges has no ``roles``."""
        pool, directions = course.problem.pool, meter.directions(roles.panels, self._device()) if roles else []
        self._reader, self._rows, self._positions, self._trees = (
            course.reader,
            (course.X[pool], course.y[pool]),
            pool,
            None,
        )
        self._aim = [direction[:1] for direction in directions]
        self._meter, values = meter.calibrate(*self._rows, directions, self._device())
        return values[np.arange(len(pool)), np.minimum(roles.panel_of if roles else 0, values.shape[1] - 1)]

    def _new_course(self, problem: Problem) -> Course:
        """Lay out another problem for the network that ``fit`` has trained."""
        self._check_rows(problem)
        return Course(self._reader.in_own_terms(problem), self._reader, self.objective, self.perturbation)

    def _read_rows(self, X: Table, y: Column) -> tuple[Matrix, np.ndarray]:
        codes = self._read_new(X, y)[1]
        return self._reader.inputs(X), self._reader.targets(codes)

    def value_samples(self, X: Matrix, y: Column) -> np.ndarray:
        """Value rows from the stored checkpoints, against the judges of ``fit``.

        Parameters
        ----------
        X : table of length n_samples
            Rows with the columns seen in :meth:`fit`.
        y : array-like of shape (n_samples,)
            Their labels, of the classes seen in :meth:`fit`, or their targets.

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

    def _influences(self, X: Table, y: Column) -> Iterator[np.ndarray]:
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

    def explain(self, X: Matrix, y: Column, n_rows: int = 5) -> pd.DataFrame:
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
