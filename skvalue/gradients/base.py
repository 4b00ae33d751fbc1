"""What the gradient methods share: one training run, its checkpoints, and panels of judges."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from skvalue._sklearn import StrOptions
from skvalue.base import COUNT, POSITIVE, BaseValuator
from skvalue.data import Problem
from skvalue.data.features import as_numbers, as_table, stack
from skvalue.data.rows import indexable, row_index, sample

if TYPE_CHECKING:
    from torch import Tensor

    from skvalue.gradients.objectives import Judges
    from skvalue.gradients.trajectory import Trajectory

MAX_JUDGES = 5000  # whose gradient is the direction of the objective
WATCHED_JUDGES = 500  # whose losses the checkpoints have to explain
EXPLAINED_CELLS = 2**24  # training rows times explained rows held at once
NOT_NUMBERS = "Your network gets X as it is, so X must be numeric and complete. Encode it, or pass none."


class GradientValuator(BaseValuator):
    """Base class of the methods that value rows by their gradients along one training run.

    With no trusted or validation rows, one fold of ``cv`` is kept from the network, less the rows that the
    auditor flags. Its two halves judge the other rows together, and each other.

    Parameters
    ----------
    estimator : torch module or skorch net, default=None
        None is a small perceptron on skvalue's encoding of X. Your own network gets X as it is, in any shape, and must
        end in a ``torch.nn.Linear`` layer, with or without a softmax. A copy of it is trained.
    objective : {"loss", "robustness", "fairness"}, dict or callable, default="loss"
        What rows should lower on the validation rows: their loss; their loss when perturbed; the equalised-odds gap
        between the groups in ``score_params["sensitive_features"]``; a dict of these with weights; or a differentiable
        ``objective(outputs, y, **score_params)`` of tensors.
    perturbation : float or callable, default=None
        For robustness: Gaussian noise of this many standard deviations (None is 0.5), or a function that takes
        rows of X and returns them perturbed.
    layers : {"last", "all"}, default="last"
        Whose gradients to use. The last layer costs one inference pass a checkpoint, and all layers about five.
    n_checkpoints : int, default=10
    max_iter : int, default=None
        Epochs. None is a skorch net's own ``max_epochs``, or else about 600 steps.
    auditor : "auto", LabelAuditor or None, default="auto"
        Finds the wrong labels, for the flags and the weights. Its ``cv``, ``n_jobs``, ``device`` and ``random_state``
        follow this estimator's unless they are set. With None, the flags come from the values alone.
    cv : int, splitter or iterable of splits, default=None
        Its last split gives the judges when there are no trusted or validation rows.
    task : {"auto", "classification", "regression"}, default="auto"
        "auto" follows ``estimator``, else y.
    device : str or torch.device, default="cpu"
    random_state : int or RandomState, default=None
    verbose : int, default=0
        Show a progress bar.

    Attributes
    ----------
    net_ : skorch.NeuralNet
        The trained network, on the CPU.
    checkpoints_ : list of Checkpoint
        Each has the ``step``, ``learning_rate``, ``state`` and ``batch`` of one training step.
    checkpoint_weights_ : ndarray
    loss_curve_ : Series
        The validation loss by training step.
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **BaseValuator._parameter_constraints,
        "estimator": "no_validation",
        "objective": [str, Mapping, callable],
        "perturbation": [POSITIVE, callable, None],
        "layers": [StrOptions({"last", "all"})],
        "n_checkpoints": [COUNT],
        "max_iter": [COUNT, None],
    }
    estimator: Any
    objective: Any = "loss"
    perturbation: Any = None
    layers: str
    n_checkpoints: int = 1
    max_iter: int | None
    verbose: int

    def _check(self, problem: Problem) -> None:
        from skvalue.gradients.objectives import read_mix, sensitive_groups

        super()._check(problem)
        if self.estimator is not None and problem.arrays is None:
            raise ValueError(NOT_NUMBERS)
        if "fairness" in read_mix(self.objective) and (len(problem.reference) or not hasattr(self, "net_")):
            sensitive_groups(problem.params_for(problem.splits[-1].judges))

    def _inputs(self, X: Any, table: Any) -> Any:
        """Return rows as the network takes them."""
        from skvalue.utility.nets import net_input

        if self.estimator is None:
            return self._encoder.embed(self._encoder.transform(table))
        numbers = as_numbers(table)
        if numbers is None:
            raise ValueError(NOT_NUMBERS)
        return net_input(numbers.reshape(X.shape) if np.ndim(X) > 2 else numbers)

    def _read_problem(self, problem: Problem) -> tuple[Any, np.ndarray]:
        """All of a problem's rows and targets, as the network takes them."""
        from skvalue.utility.nets import net_input

        return problem.embedding if self.estimator is None else net_input(problem.arrays), self._targets(problem.y)

    def _targets(self, y: np.ndarray) -> np.ndarray:
        return self._tame(y).astype(self._target_type)

    def _perturbed(self, problem: Problem, rows: np.ndarray) -> Any:
        """Perturbed copies of some rows, as the network takes them."""
        from skvalue.gradients.objectives import add_noise

        if not callable(self.perturbation):
            return add_noise(self._read_problem(problem)[0][rows], self.perturbation, problem.seed)
        changed = indexable(self.perturbation(problem.take(rows)))
        return self._inputs(changed, as_table(changed))

    def _panel(self, problem: Problem, rows: np.ndarray) -> Judges:
        from skvalue.gradients.objectives import Judges, read_mix

        (X, y), rows, mix = (
            self._read_problem(problem),
            sample(rows, MAX_JUDGES, problem.seed),
            read_mix(self.objective),
        )
        X, y, params = X[rows], y[rows], problem.params_for(rows)
        weights = problem.weights[rows] * np.asarray(params.get("sample_weight", 1))
        if "robustness" in mix:
            X, y = stack([X, self._perturbed(problem, rows)]), np.r_[y, y]
        return Judges(X, y, weights, problem.y[rows] if problem.n_classes else None, params, mix)

    def _roles(self, problem: Problem) -> tuple[np.ndarray, list[np.ndarray], np.ndarray]:
        """Return the rows to train on, the panels of judges, and the number of each row's panel."""
        (train, judges), panel_of = problem.splits[-1], np.zeros(len(problem.y), int)
        if len(problem.reference):
            return train, [judges], panel_of
        sound = np.ones(len(problem.y), bool) if problem.audit is None else ~problem.audit.flagged
        panels = [judges]
        for others, own in problem.deal(judges, 2):
            if len(others):
                panel_of[own] = len(panels)
                panels.append(others)
        return train, [panel[sound[panel]] if sound[panel].any() else panel for panel in panels], panel_of

    def _selector(self, X: Any, y: np.ndarray) -> Any:
        from skvalue.gradients.callback import CheckpointSelector

        return CheckpointSelector(X, y, self.n_checkpoints, rule="even", layers=self.layers)

    def _callbacks(self, judges: Judges) -> list[Any]:
        return []

    def _checkpoint_weights(self, selector: Any) -> np.ndarray:
        return np.array([checkpoint.learning_rate for checkpoint in selector.checkpoints_])

    def _train(self, problem: Problem, rows: np.ndarray, judges: Judges, run: int = 0) -> Trajectory:
        from skvalue.gradients.callback import row_loss
        from skvalue.gradients.networks import make_net, train
        from skvalue.gradients.trajectory import Trajectory
        from skvalue.utility.nets import seeded, to_cpu

        X, y = self._read_problem(problem)
        watched = sample(np.arange(len(judges.y)), WATCHED_JUDGES, problem.seed)
        selector = self._selector(judges.X[watched], judges.y[watched])
        with seeded(problem.seed + run, self.device):
            net = make_net(self.estimator, X, len(rows), problem.n_classes, self.max_iter, self.device)
            train(net, X[rows], y[rows], problem.weights[rows], [selector, *self._callbacks(judges)], self.verbose)
        self.net_, self.n_iter_, self.loss_curve_ = to_cpu(net), len(net.history), selector.loss_curve_
        self.checkpoints_, self.checkpoint_weights_ = selector.checkpoints_, self._checkpoint_weights(selector)
        states = [checkpoint.state for checkpoint in self.checkpoints_]
        return Trajectory(net.module_, row_loss(net), self.layers, X[:2], states, self.checkpoint_weights_)

    def _directions(self, panels: list[Judges]) -> list[Tensor]:
        """For each checkpoint, the direction that each panel measures gradients along."""
        return self._trajectory.directions(self._device(), panels)

    def _measure(self, X: Any, y: np.ndarray, directions: list[Tensor]) -> np.ndarray:
        """Return each row's value for each panel."""
        return self._trajectory.products(self._device(), X, y, directions)

    def _measure_pool(self, problem: Problem, X: Any, y: np.ndarray, directions: list[Tensor]) -> np.ndarray:
        """The same for a problem's whole pool, which may set the scale of later measurements."""
        return self._measure(X, y, directions)

    def _learn(self, problem: Problem) -> tuple[list[Tensor], np.ndarray]:
        """Train, and return the panels' directions and the number of each row's panel."""
        from skvalue.utility.nets import has_one_logit

        self.__dict__.pop("net_", None)
        self._check(problem)
        self._encoder: Any = problem.encoder if self.estimator is None else None
        self._tame = problem.tame if self.estimator is None else np.asarray
        self._target_type = np.int64 if problem.n_classes and not has_one_logit(self.estimator) else np.float32
        (X, y), (train, rows, panel_of) = self._read_problem(problem), self._roles(problem)
        panels = [self._panel(problem, panel) for panel in rows]
        self._rows = X[problem.pool], y[problem.pool], problem.pool
        self._trajectory, self.n_fits_ = self._train(problem, train, panels[0]), 1
        self._judges = panels[0]
        directions = self._directions(panels)
        self._aim = [direction[:1] for direction in directions]
        return directions, panel_of

    def _value(self, problem: Problem) -> np.ndarray:
        return self._pool_values(problem, *self._learn(problem))

    def _pool_values(self, problem: Problem, directions: list[Tensor], panel_of: np.ndarray) -> np.ndarray:
        values = self._measure_pool(problem, *self._rows[:2], directions)
        return values[np.arange(len(values)), np.minimum(panel_of[problem.pool], values.shape[1] - 1)]

    def _in_own_terms(self, problem: Problem) -> Problem:
        """New rows in the encoding that the built-in network was trained on."""
        if self.estimator is not None:
            return problem
        return problem.seen_through(stack([self._inputs(None, table) for table in problem.tables]))

    def _value_new(self, problem: Problem) -> np.ndarray:
        X, y = self._read_problem(problem)
        aim = self._directions([self._panel(problem, problem.reference)]) if len(problem.reference) else self._aim
        return self._measure_pool(problem, X[problem.pool], y[problem.pool], aim)[:, 0]

    def _read_rows(self, X: Any, y: Any) -> tuple[Any, np.ndarray]:
        table, codes = self._read_new(X, y)
        return self._inputs(indexable(X), table), self._targets(codes)

    def value_samples(self, X: Any, y: Any) -> np.ndarray:
        """Value rows from the stored checkpoints, against the judges of ``fit``.

        Parameters
        ----------
        X, y
            Rows with the columns and classes seen in :meth:`fit`.

        Returns
        -------
        values : ndarray of shape (n_samples,)
        """
        return self._measure(*self._read_rows(X, y), self._aim)[:, 0]

    def explain(self, X: Any, y: Any, n_rows: int = 5) -> pd.DataFrame:
        """Name the training rows that most helped and most hurt the prediction of each given row.

        Parameters
        ----------
        X, y
            The rows to explain, with the labels whose loss is asked about: the true ones, or the predicted ones.
        n_rows : int, default=5
            How many training rows to name on each side.

        Returns
        -------
        explanation : DataFrame
            By ``query`` (the index of X), the training ``row`` (the index given to ``fit``), its ``position`` and its
            ``influence``, from the most helpful to the most harmful.
        """
        from skvalue.gradients.objectives import Judges

        (queries, wanted), (inputs, targets, positions) = self._read_rows(X, y), self._rows
        if n_rows < 1:
            raise ValueError("n_rows must be at least 1.")
        ranks = np.unique(np.r_[:n_rows, -n_rows:0].clip(-len(targets), len(targets) - 1) % len(targets))
        found, influences, size = [], [], int(np.clip(EXPLAINED_CELLS // len(targets), 1, 256))
        for start in range(0, len(wanted), size):
            rows = range(start, min(start + size, len(wanted)))
            panels = [Judges(queries[[i]], wanted[[i]], np.ones(1), None, {}, {"loss": 1}) for i in rows]
            for products in self._trajectory.products(self._device(), inputs, targets, self._directions(panels)).T:
                order = np.argsort(-products, kind="stable")[ranks]
                found.append(positions[order])
                influences.append(products[order])
        columns = {
            "row": self._index[np.hstack(found)],
            "position": np.hstack(found),
            "influence": np.hstack(influences),
        }
        return pd.DataFrame({"query": row_index(X, y).repeat(len(ranks)).to_flat_index(), **columns})
