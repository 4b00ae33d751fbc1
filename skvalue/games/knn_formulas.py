"""Exact Shapley values of a nearest-neighbour model.

Each function takes one line for each validation row, with the training rows ordered from nearest to farthest, and
returns their values in that order.
"""

import numpy as np


def _from_steps(steps: np.ndarray, total: np.ndarray) -> np.ndarray:
    """Rebuild values from the differences between neighbours in the order, and their sum."""
    values = np.zeros((len(steps), steps.shape[1] + 1))
    for line, sums in zip(steps, values[:, 1:], strict=True):  # line by line, which threads share better
        np.cumsum(line, out=sums)
    return np.subtract(((total + values.sum(axis=1)) / values.shape[1])[:, None], values, out=values)


def classification_values(agrees: np.ndarray, k: int, empty: float | None) -> np.ndarray:
    """The utility is the share of the up to k nearest rows that agree, and ``empty`` for none.

    With ``empty=None`` it is the original form: the number that agree, over k.
    """
    n = agrees.shape[1]
    ranks, nearest = np.arange(1, n), min(k, n)
    if empty is None:
        factors, total = np.minimum(k, ranks) / (k * ranks), agrees[:, :k].sum(axis=1) / k
    else:
        factors = np.sum(1 / np.arange(2, nearest + 1)) / max(n - 1, 1) + np.minimum(nearest, ranks) / (nearest * ranks)
        total = agrees[:, :k].mean(axis=1) - empty
    signs = agrees.astype(np.int8)
    return _from_steps((signs[:, :-1] - signs[:, 1:]) * factors, total)


def regression_values(errors: np.ndarray, k: int, empty: np.ndarray) -> np.ndarray:
    """The utility is minus the squared mean of the up to k nearest ``errors``, and ``empty`` for none."""
    n = errors.shape[1]
    k, ranks = min(k, n), np.arange(1, n)
    smaller = np.arange(1, k)
    excess = 1 / smaller**2 - 1 / k**2
    alone, paired = excess.sum() / max(n - 1, 1), (smaller - 1) @ excess / max((n - 1) * (n - 2), 1)
    inside = np.minimum(k, ranks)
    both_near = inside * (inside - 1) / (2 * ranks * np.maximum(ranks - 1, 1))
    near, far = errors[:, :-1], errors[:, 1:]
    before = np.cumsum(near, axis=1) - near
    weighted = far * both_near
    after = weighted.sum(axis=1, keepdims=True) - np.cumsum(weighted, axis=1)
    others = paired * (errors.sum(axis=1, keepdims=True) - near - far) + (both_near * before + after) / k**2
    steps = -(near - far) * ((near + far) * (alone + inside / (ranks * k**2)) + 2 * others)
    return _from_steps(steps, -(errors[:, :k].mean(axis=1) ** 2) - empty)
