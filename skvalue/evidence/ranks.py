"""Numeric targets as ranks, in which zeros, counts, ratings and long tails all look alike."""

import numpy as np
from scipy.special import ndtr, ndtri

FAR = 1e3  # stands for infinity, in standard deviations


class NormalScores:
    """Maps a target to the stretch of a standard normal variable that its rank covers; tied targets share one."""

    def __init__(self, y: np.ndarray) -> None:
        self.ordered = np.sort(y)
        values, counts = np.unique(self.ordered, return_counts=True)
        self.commonest = values[counts.argmax()] if counts.max() > 1 else np.nan

    def shares(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The share of the targets that are below each of these, and that are not above it. A new value counts once."""
        n_rows, order = len(self.ordered), np.argsort(y)  # sorted keys are found several times faster
        below, within = np.empty((2, len(y)))
        below[order] = np.searchsorted(self.ordered, y[order]).clip(max=n_rows - 1)
        within[order] = np.searchsorted(self.ordered, y[order], "right")
        return below / n_rows, np.maximum(within, below + 1) / n_rows

    def cuts(self, y: np.ndarray) -> np.ndarray:
        """The two ends of each target's stretch."""
        return np.asarray(ndtri(self.shares(y))).clip(-FAR, FAR)

    def scores(self, y: np.ndarray) -> np.ndarray:
        """The mean of the normal variable over each target's stretch."""
        low, high = self.shares(y)
        return np.asarray((np.exp(-(ndtri(low) ** 2) / 2) - np.exp(-(ndtri(high) ** 2) / 2)) / (high - low)) / np.sqrt(
            2 * np.pi
        )

    def targets(self, scores: np.ndarray) -> np.ndarray:
        """The target at each point of the normal variable."""
        return self.ordered[(ndtr(scores) * len(self.ordered)).astype(int).clip(max=len(self.ordered) - 1)]
