"""Gross errors: the largest or the smallest values of a predictable target, where they have no tie to the features."""

import numpy as np

EVIDENCE = 6.0  # nats
MAX_GAP_EVIDENCE = 12.0  # so that a few rows whose features foretell their size outweigh any gap
MAX_SHARE = 0.4
PREDICTABLE = 0.5  # of the variance of the other rows' scores; below it, a large value is merely unlikely


def _fence(y: np.ndarray, affinity: np.ndarray, kept: np.ndarray) -> float:
    """Return the value above which the targets are best taken for strangers to their rows. ``kept`` are never so."""
    order = np.argsort(-y)[: int(MAX_SHARE * len(y)) + 1]
    heights, counts = y[order] - np.median(y), np.arange(1, len(order))
    # Even in a Pareto tail so long that it has no mean, a gap of this ratio below so many rows has this log chance.
    ratios = np.divide(heights[:-1], heights[1:], out=np.ones(len(counts)), where=heights[1:] > 0)
    gains = np.minimum(counts * np.log(ratios), MAX_GAP_EVIDENCE) - np.cumsum(affinity[order])[:-1]
    gains[(heights[:-1] == heights[1:]) | (np.cumsum(kept[order])[:-1] > 0)] = -np.inf
    if not len(gains) or gains.max() < EVIDENCE:
        return np.inf
    return float(y[order[gains.argmax() :][:2]].mean())


def fences(
    y: np.ndarray, scores: np.ndarray, predicted: np.ndarray, affinity: np.ndarray, known: np.ndarray
) -> tuple[float, float]:
    """Return the bounds outside which a target is a gross error; they are infinite where none is shown.

    Parameters
    ----------
    scores, predicted
        The targets' normal scores, and their held-out predictions.
    affinity
        The log of how much likelier each target is for its own row than for any row.
    """
    kept = known | (y == 0)  # nothing bought, claimed or counted is an answer like any other
    low, high = -_fence(-y, affinity, kept), _fence(y, affinity, kept)
    inside = (y >= low) & (y <= high)
    moments = np.cov(scores[inside], predicted[inside])
    is_predictable = moments[0, 1] > np.sqrt(PREDICTABLE * moments[0, 0] * moments[1, 1])
    return (low, high) if is_predictable and inside[~known].mean() >= 1 - MAX_SHARE else (-np.inf, np.inf)
