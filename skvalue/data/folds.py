"""Cross-fitting folds in which no row is judged by itself, its copies or its group."""

from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from sklearn.model_selection import check_cv

DEFAULT_FOLDS = 5
MAX_CONFLICT = 0.15  # equal rows whose labels differ more often than this are separate observations, not copies
MIN_REPEATS = 1.2  # rows that tell one story, on average, below which it is not worth telling them apart
MIN_DISTINCT = 10  # with fewer distinct rows, a model that has not seen a row's equals knows nothing about it


def linked_rows(hashes: np.ndarray, y: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """Number the units that must stay together: the user's groups, joined wherever they share a copied row."""
    copies, distinct = pd.factorize(hashes)
    first = np.unique(copies, return_index=True)[1]
    n_repeats = len(y) - len(distinct)
    if (y != y[first[copies]]).sum() > MAX_CONFLICT * n_repeats or len(distinct) < MIN_DISTINCT:
        copies = pd.factorize(hashes if n_repeats < len(y) / 4 else np.arange(len(y)))[0]
    if groups is None:
        return copies
    nodes = copies.max() + 1 + groups
    graph = sparse.coo_array((np.ones(len(y)), (copies, nodes)), shape=(nodes.max() + 1,) * 2)
    units = pd.factorize(connected_components(graph, directed=False)[1][copies])[0]
    # Common rows can chain most groups into one unit, which no fold could hold out.
    return units if np.bincount(units).max() <= max(len(y) / 2, np.bincount(groups).max()) else groups


def independent(units: np.ndarray, errors: np.ndarray, seed: int) -> np.ndarray:
    """Mask as many rows as all of them are worth, spread over the units, given how alike a unit's errors are."""
    centred = np.nan_to_num(errors - np.nanmean(errors))
    repeats = np.square(np.bincount(units, centred)).sum() / (centred @ centred or 1)  # the design effect
    if repeats < MIN_REPEATS:
        return np.ones(len(units), bool)
    order = np.random.default_rng(seed).permutation(len(units))
    turns = pd.Series(order).groupby(units[order]).cumcount().to_numpy()
    kept = order[np.argsort(turns, kind="stable")[: max(np.sum(turns == 0), round(len(units) / repeats))]]
    return np.bincount(kept, minlength=len(units)) > 0


def runs(units: np.ndarray, strata: np.ndarray, n_folds: int) -> np.ndarray:
    """Give each row a fold: whole units, with each stratum cut into runs of consecutive ones."""
    _, first, unit_of_row = np.unique(units, return_index=True, return_inverse=True)
    order, folds = np.lexsort((first, strata[first])), np.empty(len(first), int)
    # Each stratum has as many units in each fold as dealing them out would give it.
    folds[order] = np.sort(strata[first][order] * n_folds + np.arange(len(first)) % n_folds) % n_folds
    return folds[unit_of_row]


def deal(units: np.ndarray, strata: np.ndarray, n_folds: int, rng: np.random.Generator) -> np.ndarray:
    """Give each row a fold: whole units, shuffled, dealt out in turn within each stratum."""
    _, first, unit_of_row = np.unique(units, return_index=True, return_inverse=True)
    order = np.lexsort((rng.random(len(first)), strata[first]))
    folds = np.empty(len(first), int)
    folds[order] = np.arange(len(first)) % n_folds
    return folds[unit_of_row]


def hold_out_each(folds: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    return [(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in np.unique(folds)]


def given_splits(cv: Any, X: Any, y: np.ndarray, groups: Any) -> list[tuple[np.ndarray, np.ndarray]] | None:
    """Return the splits of a user's splitter or iterable, or None when ``cv`` leaves them to skvalue."""
    if cv is None or isinstance(cv, Integral):
        return None
    positions = np.arange(len(y))
    return [(positions[train], positions[test]) for train, test in check_cv(cv).split(X, y, groups)]
