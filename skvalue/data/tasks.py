"""Telling class labels from numeric targets."""

import numpy as np
import pandas as pd
from sklearn.utils.extmath import row_norms

from skvalue.data.rows import sample
from skvalue.data.targets import CLASSIFICATION, REGRESSION

FEW_VALUES = 10
ASKED_ROWS, SEARCHED_ROWS = 1500, 10_000
SURE = 3.5  # standard errors
ASK = "Pass task='classification' or task='regression'."


def _tails_off(counts: np.ndarray) -> bool:
    return bool(len(counts) >= 6 and counts[-1] <= 5 and counts[-3:].sum() <= counts.max() / 2)


def task_by_values(y: np.ndarray) -> str | None:
    """The task where the values alone settle it: all but whole numbers that could be either."""
    if y.dtype.kind not in "iuf":
        return CLASSIFICATION
    values, counts = np.unique(y, return_counts=True)
    if len(values) <= 2:
        return CLASSIFICATION
    if (values % 1 != 0).any() or len(values) > max(FEW_VALUES, len(y) / 2):
        return REGRESSION
    is_spread = float(values[-1]) - float(values[0]) > 2 * len(values) and (
        y.dtype.kind == "f" or np.median(counts) < 3
    )
    return None if len(values) > FEW_VALUES or is_spread or _tails_off(counts) else CLASSIFICATION


def _neighbours(points: np.ndarray, ranks: np.ndarray, families: np.ndarray, asked: np.ndarray) -> np.ndarray:
    """The value of each asked row's nearest row that is not its copy, and of its nearest row with another value."""
    found, norms = [], row_norms(points, squared=True) / 2
    for some in np.array_split(asked, len(asked) // 200 + 1):
        distances = np.where(families[some, None] == families, np.inf, norms - points[some] @ points.T)
        others = np.where(ranks[some, None] == ranks, np.inf, distances)
        found.append(ranks[[distances.argmin(axis=1), others.argmin(axis=1)]])
    return np.hstack(found)


def _has_trend(points: np.ndarray, ranks: np.ndarray) -> bool:
    """Whether a line through either half of the rows predicts the other half."""
    halves = [(points[start::2] - points.mean(axis=0), ranks[start::2] - ranks.mean()) for start in (0, 1)]
    gains = np.hstack(
        [y * (X @ (other.T @ known)) for (X, y), (other, known) in zip(halves, halves[::-1], strict=True)]
    )
    return bool(gains.sum() > SURE * np.linalg.norm(gains))


def infer_task(y: np.ndarray, points: np.ndarray, families: np.ndarray) -> str:
    """Whole numbers are classes if rows of one value are far more alike than rows of neighbouring values."""
    if y.dtype.kind in "OUS" and len(distinct := pd.unique(y)) > 2 * FEW_VALUES:
        numbers = pd.to_numeric(pd.Series(distinct), errors="coerce")
        if numbers.notna().mean() > 0.9 and (numbers % 1).any():
            raise ValueError(
                "y holds numbers as text. Convert it with pandas.to_numeric, or pass task='classification'."
            )
    if task := task_by_values(y):
        return task
    rows = sample(np.arange(len(y)), SEARCHED_ROWS, 0)
    points, ranks = points[rows], np.unique(y[rows], return_inverse=True)[1]
    shares = np.bincount(ranks) / len(ranks)
    # The commonest value, such as zero, may be a kind of its own among numbers too.
    asked = sample(np.flatnonzero(ranks != shares.argmax()), ASKED_ROWS, 0)
    own, (nearest, other) = ranks[asked], _neighbours(points, ranks, families[rows], asked)
    same, beside = np.sum(nearest == own), np.sum(np.abs(nearest - own) == 1)
    chance_same, chance_beside = (shares[own] - 1 / len(ranks)).sum(), np.convolve(shares, [1, 0, 1])[1:-1][own].sum()
    expected = chance_same * max((beside + 1) / chance_beside, 1)
    if same > 2 * expected + SURE * np.sqrt(expected + 1):
        by_chance = np.mean(np.convolve(shares, [1, 0, 1])[1:-1][own] / (1 - shares[own]))
        in_order = (np.mean(np.abs(other - own) == 1) - by_chance) / (1 - by_chance)
        if not 0.4 < in_order < 0.75:
            return CLASSIFICATION if in_order <= 0.4 else REGRESSION
    elif np.corrcoef(own, other)[0, 1] * np.sqrt(len(own)) > SURE or _has_trend(points, ranks):
        return REGRESSION
    else:  # the features say nothing, but counts tail off, and no amounts are as even as a designed set of classes
        counts = np.unique(y, return_counts=True)[1]
        if _tails_off(counts) or (not np.ptp(counts) and y.min() in (0, 1) and np.ptp(y) < len(counts)):
            return REGRESSION if np.ptp(counts) else CLASSIFICATION
    raise ValueError(
        f"y holds {len(shares)} whole numbers, and X does not show whether they are classes or amounts. {ASK}"
    )
