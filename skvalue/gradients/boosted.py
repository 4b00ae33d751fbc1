"""Boosted trees in the place of a network: each round of trees is a checkpoint."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import check_is_fitted

from skvalue._typing import Table
from skvalue.adapters.copies import repeatable
from skvalue.adapters.fitting import fit_weighted
from skvalue.adapters.trees import Trees, bare, read_trees, unsupported
from skvalue.data import Problem
from skvalue.data.rows import indexable, sample
from skvalue.gradients.course import MAX_JUDGES, WATCHED_JUDGES, Panels
from skvalue.gradients.objectives import Judges, Objective, read_mix
from skvalue.solvers.leaves import Boosting, Leaves
from skvalue.utility.influence import boosting_of

KEPT_CELLS = 5e7  # rows times trees up to which each row's moves are kept, which makes `explain` quick


def check_booster(estimator: BaseEstimator, problem: Problem, objective: Objective) -> None:
    model, classes = bare(estimator), problem.codec.classes
    if (setting := unsupported(estimator)) or "robustness" in read_mix(objective):
        raise ValueError(
            f"{setting or 'The objective robustness'} is not supported for {type(model).__name__}. skvalue reads plain "
            "boosted trees under the squared error or the log loss. Use DULShapley, which takes any estimator."
        )
    if isinstance(estimator, FrozenEstimator):
        check_is_fitted(model)
        known = None if classes is None else np.asarray(model.classes_).tolist()
        if classes is not None and known not in (classes.tolist(), list(range(len(classes)))):
            raise ValueError(f"The frozen model has the classes {known}, and y has {classes.tolist()}.")


def train_booster(
    estimator: BaseEstimator, problem: Problem, rows: np.ndarray, weights: np.ndarray, judges: np.ndarray
) -> BaseEstimator:
    """Fit a copy to some rows. It stops early, if it is set to, on the judges."""
    data, held = ((problem.inputs.take(part), problem.codec.decode(problem.y[part])) for part in (rows, judges))
    return fit_weighted(
        repeatable(estimator, problem.seed), *data, weights, problem.codec.classes, problem.seed, offered=held
    )


def losses_of(model: Boosting, margins: torch.Tensor, y: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
    """The logits or the predictions, as (rows, outputs), and each row's loss."""
    outputs = torch.cat([0 * margins, margins]).T if model.n_classes == 2 else margins.T
    if model.n_classes:
        return outputs, torch.nn.functional.cross_entropy(outputs, torch.tensor(y), reduction="none")
    return outputs, (outputs[:, 0] - torch.tensor(y)) ** 2


@dataclass
class TreeMeter:
    """Sums, over the trees, how far a row moves its leaf times how much that leaf lowers the objective.

    With ``follows`` a leaf also counts through the later trees, and the values are slopes in the rows' weights. With
    ``is_own`` the objective is each row's own loss, and its sign is turned. ``centre`` leaves out what a row
    does by shifting all predictions alike, which the next trees would undo.
    """

    trees: Trees
    fitted: Leaves  # of the pool, and then of any other rows that were trained on
    factors: np.ndarray  # of the weight of each class
    weights: np.ndarray | None  # of each round; None is one for all
    follows: bool = False
    is_own: bool = False
    centre: bool = False

    def __post_init__(self) -> None:
        self.aim: list[np.ndarray] = []
        self.kept: list[np.ndarray] | None = None

    @classmethod
    def of(cls, estimator: BaseEstimator, problem: Problem, panels: Panels, **form: bool) -> Self:
        """Train on the panels' training rows. A frozen model is taken to have been trained on all the rows of X."""
        is_frozen, pool, k = isinstance(estimator, FrozenEstimator), problem.pool, problem.n_classes
        train = np.flatnonzero(problem.weights[: problem.n_rows]) if is_frozen else np.sort(panels.train)
        if k and len(np.unique(problem.y[train])) < k and not is_frozen:  # the trees need a row of every class
            train = np.union1d(train, pool[np.unique(problem.y[pool], return_index=True)[1]])
        weights = problem.weights * (np.bincount(train, minlength=len(problem.y)) > 0)
        model = (
            estimator
            if is_frozen
            else train_booster(estimator, problem, train, weights[train], np.sort(panels.judges[0]))
        )
        if k and len(bare(model).classes_) < k:
            raise ValueError("The trees cannot judge a class that no untrusted row has. Leave its rows out of X_val.")
        trees = read_trees(model, problem.X, problem.y[train], weights[train], k)
        rows, factors = (
            np.r_[pool, np.setdiff1d(train, pool, assume_unique=True)],
            trees.class_weights(problem.y[train], k) if k else np.ones(1),
        )
        leaves = trees.leaves(problem.X)
        leaves = leaves if np.array_equal(rows, np.arange(problem.n_rows)) else leaves[:, rows]
        weights = weights[rows] * (factors[problem.y[rows]] if k else 1)
        return cls(trees, Leaves(boosting_of(trees, k), leaves, problem.y[rows], weights), factors, None, **form)

    def moves(self) -> Iterable[np.ndarray]:
        if self.kept is None and self.fitted.leaves.size <= KEPT_CELLS:
            self.kept = [moves.astype(np.float32) for moves in self.fitted.moves(whole=not self.follows)]
        return self.kept or self.fitted.moves(whole=not self.follows)

    def _weighted(self, pulls: list[np.ndarray]) -> list[np.ndarray]:
        width = len(self.fitted.model.base)
        return pulls if self.weights is None else [pull * self.weights[t // width] for t, pull in enumerate(pulls)]

    def _loss_slopes(self, leaves: np.ndarray, y: np.ndarray) -> np.ndarray:
        model = self.fitted.model
        return np.asarray((model.outputs(model.margins(leaves)) - model.wanted(y)) * (1 if model.n_classes else 2))

    def _pulls(self, leaves: np.ndarray, slopes: np.ndarray) -> list[np.ndarray]:
        if self.follows and not self.fitted.ratios:
            for _ in self.moves():  # which sums up the leaves
                pass
        return self._weighted(self.fitted.pulls(leaves, slopes, self.follows))

    def pulls(self, problem: Problem, rows: np.ndarray, objective: Objective) -> list[np.ndarray]:
        """How much each leaf lowers the objective on these judges."""
        rows, model = sample(np.sort(rows), 10 * MAX_JUDGES, problem.seed), self.fitted.model
        leaves, y = self.trees.leaves(problem.inputs.take(rows)), problem.y[rows]
        weights, classes = problem.weights[rows] * problem.score_weights(rows), y if problem.n_classes else None
        judges = Judges(leaves, y, weights, classes, problem.params_for(rows), read_mix(objective))
        margins = torch.tensor(model.margins(leaves), requires_grad=True)
        slopes = torch.autograd.grad(judges(*losses_of(model, margins, y)), margins)[0].numpy()
        return self._pulls(leaves, slopes - self.centre * slopes.sum(axis=1, keepdims=True) * weights / weights.sum())

    def _total(
        self,
        leaves: np.ndarray,
        y: np.ndarray,
        moves: Iterable[np.ndarray],
        panels: list[list[np.ndarray]],
        panel_of: np.ndarray | int,
    ) -> np.ndarray:
        total, slopes = np.zeros(len(y)), self._loss_slopes(leaves, y) if self.is_own else None
        for tree, move in enumerate(moves):
            if slopes is not None:
                total += slopes[tree % len(slopes)] * move
            else:
                pulls = np.array([pulls[tree] for pulls in panels])
                total += (
                    pulls.take(leaves[tree] + panel_of * pulls.shape[1])
                    if len(pulls) > 1
                    else pulls[0].take(leaves[tree])
                ) * move
        return total

    def value_pool(self, problem: Problem, panels: Panels, objective: Objective) -> np.ndarray:
        """Return the values of the pool, and keep the first panel's pulls as the ``aim`` for later rows."""
        pulls, fitted = [self.pulls(problem, judges, objective) for judges in panels.judges], self.fitted
        self.aim, panel_of = pulls[0], np.r_[panels.panel_of, np.zeros(len(fitted.y) - len(problem.pool), int)]
        return self._total(fitted.leaves, fitted.y, self.moves(), pulls, panel_of)[: len(problem.pool)]

    def value_new(self, X: Table, y: np.ndarray, aim: list[np.ndarray] | None = None) -> np.ndarray:
        """What each row would add if it joined the training rows."""
        leaves = self.trees.leaves(indexable(X))
        moves = self.fitted.moves((leaves, y, np.zeros(len(y))), whole=not self.follows)
        return self._total(leaves, y, moves, [aim or self.aim], 0) * (self.factors[y] if len(self.factors) > 1 else 1)

    def influences(self, X: Table, y: np.ndarray) -> Iterable[np.ndarray]:
        """For each given row, how much each fitted row lowers its loss."""
        leaves, fitted = self.trees.leaves(indexable(X)), self.fitted
        for number, slopes in enumerate(self._loss_slopes(leaves, y).T):
            total, own = np.zeros(len(fitted.y)), leaves[:, [number]]
            for tree, (pulls, moves) in enumerate(zip(self._pulls(own, slopes[:, None]), self.moves(), strict=True)):
                rows = slice(None) if self.follows else np.flatnonzero(fitted.leaves[tree] == own[tree, 0])
                total[rows] += pulls[fitted.leaves[tree][rows]] * moves[rows]
            yield total * (fitted.weights > 0)

    def falls(self, problem: Problem, rows: np.ndarray) -> np.ndarray:
        """The loss of a few of these judges before each round and after the last, as (rounds + 1, judges)."""
        rows, model = sample(np.sort(rows), WATCHED_JUDGES, problem.seed), self.fitted.model
        leaves = self.trees.leaves(problem.inputs.take(rows))
        steps = np.stack(
            [np.repeat(model.base[:, None], len(rows), 1), *(model.step(leaves, first) for first in model.rounds())], 1
        )
        margins = torch.tensor(steps.cumsum(axis=1).reshape(len(steps), -1))
        return (
            losses_of(model, margins, np.tile(problem.y[rows], steps.shape[1]))[1]
            .double()
            .numpy()
            .reshape(-1, len(rows))
        )
