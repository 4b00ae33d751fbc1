"""Corrupt a data set in known rows, to try a valuator on. Each function returns a copy and the mask of those rows."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from skvalue._sklearn import num_samples
from skvalue._typing import Column, Seed, Table
from skvalue.data.features import FeatureEncoder, as_table
from skvalue.data.rows import indexable
from skvalue.data.targets import read_target
from skvalue.runtime.seeds import draw_seed

__all__ = ["corrupt_features", "corrupt_labels", "corrupt_targets"]


def _choose(share: float, chances: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Mark a share of the rows that have any chance, drawn in proportion to it."""
    if not 0 <= share <= 1:
        raise ValueError(f"share must lie between 0 and 1, not {share!r}.")
    count, mask = round(share * np.count_nonzero(chances)), np.zeros(len(chances), bool)
    mask[rng.choice(len(chances), count, replace=False, p=chances / chances.sum())] = True
    return mask


def _like(y: Column, values: np.ndarray) -> Column:
    if not isinstance(y, pd.Series):
        return values
    return pd.Series(values, y.index, None if values.dtype.kind == "f" else y.dtype, y.name)


def corrupt_labels(
    y: Column,
    share: float = 0.2,
    *,
    kind: str = "uniform",
    X: Table | None = None,
    flip: Sequence[Hashable] | None = None,
    random_state: Seed = None,
) -> tuple[Column, np.ndarray]:
    """Give some rows a wrong class.

    Parameters
    ----------
    y : array-like of shape (n_samples,)
        The right answers, which are left as they are.
    share : float, default=0.2
        Of all rows, or for "one_way" of the rows of the class that flips.
    kind : {"uniform", "one_way", "by_feature"}, default="uniform"
        Any row moves to any other class; one class moves to one other; or rows move to the next class, mostly on one
        side of a random direction in X.
    X : table, default=None
        Needed for "by_feature".
    flip : pair of labels, default=None
        For "one_way", from and to. None is the first two classes.
    random_state : int or RandomState, default=None
        Makes the choice repeatable.

    Returns
    -------
    y_noisy : Series if y is one, else ndarray
        A copy of y with the errors in it.
    corrupted : boolean ndarray
        The rows whose label changed.

    Examples
    --------
    >>> from skvalue.datasets import corrupt_labels
    >>> corrupt_labels(["a", "a", "b"], 1.0, kind="one_way")[0].tolist()
    ['b', 'b', 'b']
    """
    rng = np.random.default_rng(draw_seed(random_state))
    classes, codes = np.unique(read_target(y, "y", num_samples(y)), return_inverse=True)
    if len(classes) < 2:
        raise ValueError("y has only one class, so no label can be wrong.")
    if kind == "uniform":
        chances, moved = np.ones(len(codes)), codes + rng.integers(1, len(classes), len(codes))
    elif kind == "one_way":
        source, target = (0, 1) if flip is None else pd.Index(classes).get_indexer(list(flip))
        if min(source, target) < 0 or source == target:
            raise ValueError(f"flip must name two different classes of y, not {flip!r}.")
        chances, moved = (codes == source).astype(float), np.full(len(codes), target)
    elif kind == "by_feature" and X is not None and num_samples(X) == len(codes):
        table = as_table(indexable(X))
        features = FeatureEncoder(table).transform(table)
        along = features @ rng.normal(size=features.shape[1])
        chances, moved = np.where(along > np.median(along), 9.0, 1.0), codes + 1
    else:
        raise ValueError("kind must be 'uniform', 'one_way', or 'by_feature' with an X as long as y.")
    mask = _choose(share, chances, rng)
    return _like(y, classes[np.where(mask, moved % len(classes), codes)]), mask


def corrupt_targets(
    y: Column, share: float = 0.2, *, kind: str = "swap", scale: float = 5.0, random_state: Seed = None
) -> tuple[Column, np.ndarray]:
    """Give some rows a wrong numeric target.

    Parameters
    ----------
    y : array-like of shape (n_samples,)
        The right answers, which are left as they are.
    share : float, default=0.2
        Of the rows to corrupt.
    kind : {"swap", "outlier"}, default="swap"
        The chosen rows trade targets, or each moves up or down by ``scale`` to twice ``scale`` standard deviations.
    scale : float, default=5
        How far outliers move.
    random_state : int or RandomState, default=None
        Makes the choice repeatable.

    Returns
    -------
    y_noisy : Series if y is one, else ndarray
        A copy of y with the errors in it.
    corrupted : boolean ndarray
        The rows whose target changed.
    """
    rng, targets = np.random.default_rng(draw_seed(random_state)), read_target(y, "y", num_samples(y)).astype(float)
    rows, noisy = rng.permutation(np.flatnonzero(_choose(share, np.ones(len(targets)), rng))), targets.copy()
    if kind == "swap":
        noisy[rows] = targets[np.roll(rows, 1)]
    elif kind == "outlier":
        noisy[rows] += scale * targets.std() * rng.choice([-1, 1], len(rows)) * rng.uniform(1, 2, len(rows))
    else:
        raise ValueError(f"kind must be 'swap' or 'outlier', not {kind!r}.")
    return _like(y, noisy), noisy != targets


def corrupt_features(
    X: Table, share: float = 0.2, *, scale: float = 1.0, random_state: Seed = None
) -> tuple[Table, np.ndarray]:
    """Add Gaussian noise to the features of some rows.

    Parameters
    ----------
    X : dense array or pandas DataFrame
        Of a frame, only the numeric columns change.
    share : float, default=0.2
        Of the rows to corrupt.
    scale : float, default=1
        Of the noise, in standard deviations of each column.
    random_state : int or RandomState, default=None
        Makes the choice repeatable.

    Returns
    -------
    X_noisy : like X
        A copy of X with the noise in it.
    corrupted : boolean ndarray
        The rows that got noise.
    """
    rng = np.random.default_rng(draw_seed(random_state))
    numeric: pd.DataFrame = X.select_dtypes("number") if isinstance(X, pd.DataFrame) else np.asarray(X)
    if not numeric.size or (isinstance(numeric, np.ndarray) and numeric.dtype.kind not in "biuf"):
        raise ValueError("X must be a dense numeric array, or a pandas DataFrame with numeric columns.")
    noisy, mask = np.array(numeric.astype(float)), _choose(share, np.ones(len(numeric)), rng)
    noisy[mask] += scale * np.nanstd(noisy, axis=0) * rng.normal(size=noisy[mask].shape)
    if not isinstance(X, pd.DataFrame):
        return noisy, mask
    frame = X.copy()
    frame[numeric.columns] = noisy
    return frame, mask
