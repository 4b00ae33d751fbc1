"""Numeric answers: each annotator has an offset, a scale and a spread of their own."""

import numpy as np
from scipy.optimize import nnls
from scipy.special import expit, log_ndtr, ndtr

from skvalue.data.votes import Votes
from skvalue.evidence.rates import Judgement

N_STEPS = 25
SHRINKAGE = 5.0  # answers that the common offset, scale and spread count for
TAILS = 4.0  # degrees of freedom of an answer's error, so that one slip moves nothing far
TOLERANCE = 0.5  # an answer is wrong when it misses by more than this many standard deviations of the targets


class Ratings:
    """An answer is ``offset + scale * truth`` plus an error, and the truth lies about the experts' stacked views.

    Without checked rows, the truth is on the scale of the typical annotator.

    Attributes
    ----------
    means, spreads : ndarray
        Of each row's true target.
    """

    def __init__(self, votes: Votes, predictions: np.ndarray, y: np.ndarray, checked: np.ndarray) -> None:
        """``predictions`` has a line for each expert, in the units of y."""
        rows, who, n_rows = votes.rows, votes.annotators, len(y)
        self.centre, self.unit = float(np.median(y)), float(y.std()) or 1.0
        said, known, views = ((part - self.centre) / self.unit for part in (votes.labels, y, predictions))
        views = views - views.mean(axis=1, keepdims=True)
        means, variances, weights = known, np.where(checked, 0, 0.2), np.ones(len(rows))
        is_anchored = checked[rows].sum() > 1

        def pooled(terms: np.ndarray, counts: np.ndarray, common: float) -> np.ndarray:
            return np.asarray((np.bincount(who, terms) + SHRINKAGE * common) / (np.bincount(who, counts) + SHRINKAGE))[
                who
            ]

        level, slope = 0.0, 1.0
        if is_anchored:
            t, v = known[rows][checked[rows]], said[checked[rows]]
            slope = ((t - t.mean()) @ (v - v.mean()) + 1) / (np.square(t - t.mean()).sum() + 1)
            level = v.mean() - slope * t.mean()
        scales = np.full(len(rows), slope)
        for _ in range(N_STEPS):
            t, doubt = means[rows], variances[rows]
            offsets = pooled(weights * (said - scales * t), weights, level)
            scales = pooled(weights * (said - offsets) * t, weights * (t**2 + doubt), slope)
            offsets, scales = offsets + level - offsets.mean(), scales + slope - scales.mean()
            squares = (said - offsets - scales * t) ** 2 + scales**2 * doubt
            noise = pooled(weights * squares, np.ones(len(rows)), np.mean(weights * squares)) + 1e-9
            weights = (TAILS + 1) / (TAILS + squares / noise)
            prior = means.mean() + nnls(views.T, means - means.mean())[0] @ views
            misses = (means - prior) ** 2 + variances
            width = misses.mean() + 1e-9
            trust = (TAILS + 1) / (TAILS + misses / width)
            trust *= 1 / (np.mean(trust * misses) + 1e-9)
            precisions = trust + np.bincount(rows, weights * scales**2 / noise, n_rows)
            pulls = trust * prior + np.bincount(rows, weights * scales * (said - offsets) / noise, n_rows)
            means, variances = np.where(checked, known, pulls / precisions), np.where(checked, 0, 1 / precisions)
        self.means, self.spreads = self.centre + self.unit * means, self.unit * np.sqrt(variances) + 1e-12
        self.tolerance = TOLERANCE * float(np.sqrt(self.means.var() + np.mean(self.spreads**2)))

    def log_odds(self, rows: np.ndarray, answers: np.ndarray, doubt: float = 1.0) -> np.ndarray:
        """That each answer is within the tolerance of its row's true target."""
        misses, spreads = np.abs(answers - self.means[rows]), self.spreads[rows] * doubt
        near, far = (self.tolerance - misses) / spreads, (-self.tolerance - misses) / spreads
        wrong = np.logaddexp(log_ndtr(-near), log_ndtr(far))
        return np.asarray(
            log_ndtr(near) + np.log1p(-np.minimum(ndtr(far) / (ndtr(near) + 1e-300), 1 - 1e-9)) - wrong
        ).clip(-500, 30)

    def judge(self, y: np.ndarray, doubt: float = 1.0) -> Judgement:
        """``doubt`` multiplies the spreads."""
        log_odds, means = self.log_odds(np.arange(len(y)), y, doubt), self.means[:, None]
        return Judgement(log_odds, expit(log_odds), means, means)
