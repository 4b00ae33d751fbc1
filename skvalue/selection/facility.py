"""Greedy facility location."""

import numpy as np

REFRESHED = 32  # gains recomputed at a time


def facility_location(similarity: np.ndarray, size: int, given: np.ndarray | None = None) -> np.ndarray:
    """Greedily maximise the sum over columns of the best similarity to a chosen row; return the rows in order.

    Gains only fall, so a stale gain is an upper bound, and only the leading ones need to be recomputed (lazy greedy).
    ``given`` holds the similarities of rows that are chosen already.
    """
    covered = np.full(similarity.shape[1], similarity.min())
    covered = covered if given is None else np.vstack([covered, given]).max(axis=0)
    bounds, chosen = np.maximum(similarity - covered, 0).sum(axis=1), np.empty(size, int)
    for step in range(size):
        fresh = np.isinf(bounds)
        while not fresh[best := bounds.argmax()]:
            leading = np.argpartition(np.where(fresh, np.inf, -bounds), min(REFRESHED, len(bounds) - 1))[:REFRESHED]
            leading = np.r_[leading[~fresh[leading]], best]
            bounds[leading], fresh[leading] = np.maximum(similarity[leading] - covered, 0).sum(axis=1), True
        chosen[step], bounds[best] = best, -np.inf
        np.maximum(covered, similarity[best], out=covered)
    return chosen
