"""Cross-fitting folds in which no row is judged by itself, its copies or its group."""

from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.model_selection import check_cv

from skvalue._typing import CV, Table
from skvalue.data.copies import first_rows, joined

DEFAULT_FOLDS = 5
MAX_CONFLICT = 0.15  # equal rows whose labels differ more often than this are separate observations, not copies
MIN_REPEATS = 1.2  # rows that tell one story, on average, below which it is not worth telling them apart
MIN_DISTINCT = 10  # with fewer distinct rows, a model that has not seen a row's equals knows nothing about it


class Split(NamedTuple):
    """Rows to value, and the rows that they are scored on."""

    train: np.ndarray
    judges: np.ndarray


def _are_copies(kinds: np.ndarray, y: np.ndarray) -> bool:
    """Whether rows of one kind agree in their labels as copies do, and separate observations do not."""
    first = first_rows(kinds)
    return bool((y != y[first[kinds]]).sum() <= MAX_CONFLICT * (len(y) - len(first)) and len(first) >= MIN_DISTINCT)


def linked_rows(families: np.ndarray, hashes: np.ndarray, y: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """Number the units that must stay together: the user's groups, joined wherever they share a copied row."""
    copies = families if _are_copies(families, y) else pd.factorize(hashes)[0]
    if copies is not families and copies.max() + 1 <= 0.75 * len(y) and not _are_copies(copies, y):
        copies = np.arange(len(y))
    if groups is None:
        return copies
    groups = pd.factorize(groups)[0]
    groups = np.r_[groups, groups.max() + 1 + np.arange(len(y) - len(groups))]  # each row of X_val stands alone
    nodes = copies.max() + 1 + groups
    units = joined(nodes.max() + 1, copies, nodes)[copies]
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


def hold_out_each(folds: np.ndarray) -> list[Split]:
    return [Split(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in np.unique(folds)]


def read_cv(cv: CV, X: Table, y: np.ndarray, groups: np.ndarray | None) -> tuple[int, list[Split] | None]:
    """Return the number of folds to deal, and the splits of X if ``cv`` is a splitter or holds them."""
    if cv is None or isinstance(cv, Integral):
        return int(cv or DEFAULT_FOLDS), None
    positions = np.arange(len(y))
    return DEFAULT_FOLDS, [Split(positions[train], positions[test]) for train, test in check_cv(cv).split(X, y, groups)]


@dataclass(frozen=True, eq=False)
class Folds:
    """Which rows are valued, and which judge them."""

    known: np.ndarray  # mask of the rows with a right label: the trusted rows and X_val
    pool: np.ndarray  # positions of the rows to value
    reference: np.ndarray  # positions of the rows to value against; empty when cross-fitting
    units: np.ndarray  # a number for each row; rows that share one never judge each other
    families: np.ndarray  # a number for each row, which its copies and near copies share
    strata: np.ndarray  # the class, or the decile of the target
    groups: np.ndarray | None  # the user's, over X
    n_folds: int
    given: list[Split] | None  # the splits of X made by the user's splitter
    seed: int

    @cached_property
    def splits(self) -> list[Split]:
        """What is valued against what: the pool against the reference, else fold against fold."""
        return [Split(self.pool, self.reference)] if len(self.reference) else self.cross_splits(self.pool)

    @property
    def is_in_order(self) -> bool:
        """Whether ``cv`` always trains on earlier rows than it tests, which says that they are in order of time."""
        splits = [split for split in self.given or () if len(split.train) and len(split.judges)]
        return len(splits) > 1 and all(train.max() < test.min() for train, test in splits)

    def deal(self, rows: np.ndarray, n_folds: int) -> list[Split]:
        """Split ``rows`` into stratified folds of whole units."""
        dealt = deal(self.units[rows], self.strata[rows], n_folds, np.random.default_rng(self.seed))
        return [Split(rows[train], rows[test]) for train, test in hold_out_each(dealt)]

    def runs(self, rows: np.ndarray, n_folds: int) -> list[Split]:
        """The same with folds of consecutive rows. In a time series, a row's neighbours would give its answer away."""
        dealt = runs(self.units[rows], self.strata[rows], n_folds)
        return [Split(rows[train], rows[test]) for train, test in hold_out_each(dealt)]

    def cross_splits(self, rows: np.ndarray) -> list[Split]:
        """Split ``rows`` as ``cv`` asks."""
        if self.given is None:
            splits = self.deal(rows, self.n_folds)
        else:
            splits = [Split(*(part[np.isin(part, rows)] for part in split)) for split in self.given]
        splits = [split for split in splits if len(split.train) and len(split.judges)]
        if not splits:
            raise ValueError("cv and groups leave no rows to hold out. Pass at least two groups, or trusted rows.")
        return splits
