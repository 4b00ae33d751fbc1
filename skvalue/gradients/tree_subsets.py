"""A subset for boosted trees: the rows that the full model predicts and a model of the subset does not yet."""

from collections.abc import Callable

import numpy as np

from skvalue.selection.quotas import apportion

SEED_SHARE, N_ROUNDS = 0.4, 3
UNLIKELY = 0.3  # of the likeliest class's chance; a label below it is seldom drawn, as few rows would only memorise it


def draw(chances: np.ndarray, order: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """Draw distinct rows in proportion to their chances, evenly along an order."""
    chances = chances[order] + 1e-9 * chances.max() + 1e-300
    falling = np.sort(chances)[::-1]
    scales = (size - np.arange(size)) / np.cumsum(falling[::-1])[::-1][:size]  # with so many rows taken for certain
    marks = np.minimum(chances * scales[np.argmax(scales * falling[:size] <= 1)], 1).cumsum()
    drawn = np.unique(np.searchsorted(marks, rng.random() + np.arange(size)).clip(max=len(order) - 1))
    spare = np.setdiff1d(np.argsort(-chances)[:size], drawn)[: size - len(drawn)]  # should rounding have lost one
    return np.asarray(order[np.r_[drawn, spare]])


def tree_subset(
    teacher: np.ndarray,
    y: np.ndarray,
    strata: np.ndarray,
    size: int,
    student: Callable[[np.ndarray, np.ndarray], np.ndarray] | None,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the chosen rows, and a weight for every row. ``teacher`` and what a ``student`` of some weighted rows
    returns are the probability of each class for every row, or one column of targets."""

    def fit(outputs: np.ndarray) -> np.ndarray:
        return outputs[np.arange(len(y)), y] if outputs.shape[1] > 1 else -np.square(outputs[:, 0] - y)

    weights = chances = np.ones(len(y))
    if teacher.shape[1] > 1:  # few rows are needed where the class is plain, and each then stands for many
        weights = (1 - np.square(teacher).sum(axis=1) + 0.004) ** -0.5
        chances = np.minimum(fit(teacher) / teacher.max(axis=1) / (UNLIKELY / (1 - UNLIKELY)), 1) ** 4 / weights
    order, is_chosen = np.lexsort((fit(teacher), strata)), np.zeros(len(y), bool)
    n_seeds = size if student is None else min(size, max(round(SEED_SHARE * size), len(np.unique(strata))))
    quotas = apportion(np.bincount(strata), n_seeds, at_least_one=True) > 0
    is_chosen[[np.flatnonzero(strata == s)[chances[strata == s].argmax()] for s in np.flatnonzero(quotas)]] = True
    is_chosen[
        draw(chances, order[~is_chosen[order]], n_seeds - is_chosen.sum(), rng) if n_seeds > is_chosen.sum() else []
    ] = True
    for count in filter(None, np.diff(np.linspace(n_seeds, size, N_ROUNDS + 1).round()).astype(int)):
        assert student is not None
        rows = np.flatnonzero(is_chosen)
        gains = np.maximum(fit(teacher) - fit(student(rows, weights[rows] / weights[rows].mean())), 0)
        is_chosen[draw(gains, order[~is_chosen[order]], count, rng)] = True
    return np.flatnonzero(is_chosen), weights
