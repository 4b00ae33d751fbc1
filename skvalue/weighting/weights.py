"""From a valuator's verdict to the weights and the labels that a model is trained on."""

from typing import NamedTuple

import numpy as np

from skvalue.adapters.lesson import Corrections, Lesson
from skvalue.data import Problem

NEGLIGIBLE = 0.02  # a label less likely than this is not worth a row
MAX_LABELS = 5  # of one row, which bounds the growth of the training set


class Weighing(NamedTuple):
    """For each row of the pool: how much it counts, whether it is flagged, and the share of that which its label keeps.

    The rest belongs to the labels of the audit's lesson. No ``credit`` means that all labels are taken as given.
    """

    weights: np.ndarray
    flagged: np.ndarray
    credit: np.ndarray | None = None
    trusted_share: float | None = None  # of the total weight, where the valuator knows what suits its own weights


def effective_rows(weights: np.ndarray) -> float:
    return float(weights.sum() ** 2 / (weights @ weights))


class Weights:
    """The weights of all the rows of X. The methods take the multiplier of the trusted rows."""

    def __init__(self, problem: Problem, weighing: Weighing) -> None:
        self.y, self.own = problem.y[: problem.n_rows], problem.weights[: problem.n_rows]
        self.codec, self.trusted = problem.codec, problem.trusted
        self.counts, self.credit = np.zeros(problem.n_rows), np.ones(problem.n_rows)
        # A typical row counts once, however many others are dropped.
        self.counts[problem.pool] = weighing.weights * effective_rows(weighing.weights) / weighing.weights.sum()
        self.credit[problem.pool] = 1 if weighing.credit is None else weighing.credit
        self.doubted = np.flatnonzero((self.credit < 1) & (self.counts > 0))
        self.lesson = problem.audit.lesson[self.doubted] if problem.audit else np.zeros((0, max(problem.n_classes, 1)))
        self.is_graded = problem.audit is not None and problem.audit.graded
        self.credit[self.credit < NEGLIGIBLE] = 0
        self.n_rows = effective_rows(self.counts * self.credit + 1e-12)
        # How much more each class truly counts than the labels that are kept for it.
        self.lost = np.zeros(problem.n_classes)
        if problem.n_classes:
            kept = np.bincount(self.y[self.doubted], (self.counts * self.credit)[self.doubted], problem.n_classes)
            self.lost = self.counts[self.doubted] @ self.lesson - kept

    def multiplier_for(self, share: float) -> float:
        """The multiplier that gives the trusted rows this share of the weight, and at least one."""
        return max(1.0, float(share / (1 - share) * (self.counts @ self.own) / (self.trusted @ self.own)))

    def _counts(self, multiplier: float) -> np.ndarray:
        return np.where(self.trusted, multiplier * (self.own > 0), self.counts)

    def as_given(self, multiplier: float) -> np.ndarray:
        """Weights of mean one for y as it is, with the user's multiplied in.

        A label's probability of being right, over the share of its class that kept its label, is the importance
        weight that makes the given labels teach the true probabilities.
        """
        weights = self._counts(multiplier) * self.credit
        if self.lost.any():
            weights *= 1 + self.lost[self.y] / np.maximum(np.bincount(self.y, weights)[self.y], 1e-9)
        weights *= self.own
        return np.asarray(weights / weights.mean())

    def corrections(self, multiplier: float) -> Corrections | None:
        """The same with weight moved to likelier labels; None if no label is in doubt."""
        if not len(self.doubted):
            return None
        counts, is_lost = self._counts(multiplier), (self.credit[self.doubted] == 0) | self.is_graded
        y, shares, lost = self.y.copy(), self.credit.copy(), self.doubted[is_lost]
        if not self.codec.n_classes:
            y[lost], shares[lost] = self.lesson[is_lost, 0], 1
            expected, rows = y.copy(), np.arange(len(y))
            expected[self.doubted] += (1 - shares[self.doubted]) * (self.lesson[:, 0] - y[self.doubted])
            return Corrections(self._lesson(rows, y, counts * shares), self._lesson(rows, expected, counts))
        y[lost], shares[lost] = self.lesson[is_lost].argmax(axis=1), self.lesson[is_lost].max(axis=1)
        weights, totals = counts * shares, np.bincount(self.y, counts * self.credit, len(self.lost)) + self.lost
        single = self._lesson(np.arange(len(y)), y, weights * totals[y] / np.maximum(np.bincount(y, weights)[y], 1e-9))
        return Corrections(single, self._split(counts))

    def _split(self, counts: np.ndarray) -> Lesson:
        """A line for each likely label of each row."""
        likeliest = np.argsort(-self.lesson, axis=1)[:, :MAX_LABELS]
        labels, shares = np.zeros((len(self.y), likeliest.shape[1]), int), np.zeros((len(self.y), likeliest.shape[1]))
        labels[:, 0], shares[:, 0] = self.y, 1
        labels[self.doubted], shares[self.doubted] = likeliest, np.take_along_axis(self.lesson, likeliest, axis=1)
        rows, places = np.nonzero(shares >= np.minimum(shares[:, :1], NEGLIGIBLE))
        return self._lesson(rows, labels[rows, places], counts[rows] * shares[rows, places])

    def _lesson(self, rows: np.ndarray, y: np.ndarray, weights: np.ndarray) -> Lesson:
        own = self.own[rows]
        if self.codec.n_classes:  # weights that depend on nothing but the class follow the label
            by_class = np.full(self.codec.n_classes, self.own.max())
            by_class[self.y[self.own > 0]] = self.own[self.own > 0]
            own = by_class[y] if np.array_equal(by_class[self.y] * (self.own > 0), self.own) else own
        weights = weights * own
        kept = weights > 0
        return Lesson(rows[kept], self.codec.decode(y[kept]), weights[kept] * len(self.y) / weights.sum())
