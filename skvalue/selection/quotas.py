"""How many rows to choose, in all and from each class."""

from collections.abc import Callable
from numbers import Integral

import numpy as np
from scipy.optimize import minimize_scalar

from skvalue.data.cells import Cells

MAX_TILT = 0.9  # the most by which a chosen row's weight differs from one
# From a cell's free rows, those that are chosen already, and the quota of each stratum, to the rows that it adds.
Chooser = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


def resolve_size(subset_size: float, n_rows: int) -> int:
    """Turn a share or a count into a count."""
    if not isinstance(subset_size, Integral):
        return max(1, round(subset_size * n_rows))
    if int(subset_size) > n_rows:
        raise ValueError(f"subset_size={subset_size} exceeds the {n_rows} untrusted rows. Lower it, or pass a share.")
    return int(subset_size)


def apportion(counts: np.ndarray, size: int, at_least_one: bool = False) -> np.ndarray:
    """Split ``size`` in proportion to ``counts``, by largest remainders."""
    exact = counts * size / max(counts.sum(), 1)
    quotas = np.floor(exact).astype(int)
    if at_least_one and size >= np.count_nonzero(counts):
        quotas = np.maximum(quotas, counts > 0)
    while quotas.sum() > size:
        quotas[np.argmax(np.where(quotas > 1, quotas - exact, -np.inf))] -= 1
    quotas[np.argsort(quotas - exact, kind="stable")[: size - quotas.sum()]] += 1
    return quotas


def tilt(chosen: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The most even weights that give the chosen targets the mean of all. A cover of a long tail falls short of it."""
    if not len(targets) or not np.ptp(targets):
        return np.ones(len(chosen))
    offsets = (chosen - targets.mean()) / targets.std()

    def weights(slope: float) -> np.ndarray:
        return np.asarray(1 + MAX_TILT * np.tanh(slope * offsets))

    slope = minimize_scalar(lambda slope: (weights(slope) @ offsets) ** 2, bounds=(-1, 1), method="bounded").x
    return weights(slope)


def choose_by_cell(
    points: np.ndarray,
    strata: np.ndarray,
    size: int,
    cell_rows: float,
    choose: Chooser,
    shares: np.ndarray | None = None,
) -> np.ndarray:
    """Choose ``size`` rows, with each stratum at its share, from cells of at most ``cell_rows``.

    Points beyond those that have ``strata`` are chosen already. ``shares`` default to the strata's own.
    """
    cells, n_strata = Cells(points, cell_rows).members, strata.max() + 1
    parts = [np.split(cell, [np.searchsorted(cell, len(strata))]) for cell in cells]
    counts = np.array([np.bincount(strata[free], minlength=n_strata) for free, _ in parts])
    totals = apportion(counts.sum(axis=0) if shares is None else shares, size, at_least_one=True)
    quotas = np.transpose([apportion(column, total) for column, total in zip(counts.T, totals, strict=True)])
    return np.concatenate(
        [choose(free, given, quota) for (free, given), quota in zip(parts, quotas, strict=True) if quota.any()]
    )


def top_by_stratum(scores: np.ndarray, strata: np.ndarray, size: int) -> np.ndarray:
    """Choose the highest scores of each stratum, at its share."""
    order = np.argsort(-scores, kind="stable")
    quotas = apportion(np.bincount(strata), size, at_least_one=True)
    return np.concatenate([order[strata[order] == stratum][:quota] for stratum, quota in enumerate(quotas)])
