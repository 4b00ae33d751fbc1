"""What one fit to a subset says about every row: how much it helps that model, or would."""

import numpy as np
import torch
from sklearn.base import BaseEstimator
from torch import Tensor

from skvalue._typing import Table
from skvalue.adapters.trees import Trees, read_trees
from skvalue.solvers.leaves import Boosting, Leaves

SIZES = np.array([12, 48, 200, 800, 3200])  # that part the subsets, as a row's worth changes with the size


class Influences:
    """The mean influence of each row over the fits so far, for each range of sizes."""

    def __init__(self) -> None:
        self.totals: dict[int, np.ndarray] = {}
        self.n_fits = 0

    def add(self, size: int, influence: np.ndarray) -> None:
        kind, self.n_fits = int(np.searchsorted(SIZES, size)), self.n_fits + 1
        scaled = influence / (np.abs(influence).mean() + 1e-30)  # so that no one wild fit decides
        self.totals[kind] = self.totals.get(kind, 0) + scaled

    def columns(self) -> list[np.ndarray]:
        return [self.totals[kind] for kind in sorted(self.totals)]


def boosting_of(trees: Trees, n_classes: int) -> Boosting:
    kind = np.float32 if n_classes else float  # a numeric target may lie far from zero
    numbers = trees.base.astype(kind), [values.astype(kind) for values in trees.values]
    return Boosting(*numbers, trees.rate, trees.penalty, trees.curvature, n_classes)


def _score_slopes(outputs: np.ndarray, wanted: np.ndarray, is_smoothed: bool) -> np.ndarray:
    """Of the loss in each margin; or, for a score that counts right answers, of the chance of a wrong one."""
    if not is_smoothed:
        return np.asarray(outputs - wanted)
    right = 1 - np.abs(outputs - wanted)[..., 0, :] if wanted.shape[-2] == 1 else (outputs * wanted).sum(-2)
    return np.asarray((outputs - wanted) * right[..., None, :])


def tree_influence(
    model: BaseEstimator,
    X: Table,
    y: np.ndarray,
    weights: np.ndarray,
    n_classes: int,
    shares: np.ndarray,
    is_smoothed: bool,
) -> np.ndarray:
    """The rows are those to value, with their weights in this fit, and then the judges, which have these ``shares``."""
    trees, n_rows = read_trees(model, X, y[: len(weights)], weights, n_classes), len(weights)
    boosting, (own, judged) = boosting_of(trees, n_classes), np.hsplit(trees.leaves(X), [n_rows])
    factors = trees.class_weights(y[:n_rows][weights > 0], n_classes)[y[:n_rows]] if n_classes else 1
    fitted = Leaves(boosting, own, y[:n_rows], weights * factors)
    slopes = _score_slopes(boosting.outputs(boosting.margins(judged)), boosting.wanted(y[n_rows:]), is_smoothed)
    moves = list(fitted.moves())
    terms = zip(fitted.pulls(judged, slopes * shares, through_later_trees=True), own, moves, strict=True)
    return np.asarray(sum(pull.take(leaves) * moves for pull, leaves, moves in terms))


def linear_influence(
    rows: Tensor, outputs: Tensor, wanted: Tensor, weights: Tensor, penalty: Tensor, shares: Tensor, kind: str
) -> Tensor:
    """The same for a batch of linear models, by one Newton step for each output. ``kind`` is "squared", "log" or
    "smoothed"."""
    n_rows = weights.shape[1]
    own, judged = rows[:n_rows], rows[n_rows:]
    slopes = torch.as_tensor(_score_slopes(outputs.cpu().numpy(), wanted.cpu().numpy(), kind == "smoothed")).to(rows)
    bends = (torch.ones_like(outputs) if kind == "squared" else outputs * (1 - outputs))[..., :n_rows]
    hessians = (own.T * (bends * weights[:, None])[:, :, None]) @ own + (penalty + 1e-3).diag()
    reach = torch.linalg.solve(hessians, own.T.expand(*hessians.shape[:2], -1, -1))
    leverages = (reach * own.T).sum(2) * bends
    effects = (((slopes[..., n_rows:] * shares) @ judged)[:, :, None] @ reach)[:, :, 0] * (outputs - wanted)[
        ..., :n_rows
    ]
    return (effects / (1 + torch.where(weights[:, None] > 0, -leverages, leverages)).clamp(min=0.25)).sum(1)
