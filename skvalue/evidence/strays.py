"""Rows with noisy features."""

from collections.abc import Callable

import numpy as np
from scipy.special import expit, log_expit

from skvalue.data import Problem
from skvalue.data.features import CHUNK_ROWS
from skvalue.evidence.likelihood import Space, climb

STRAY_EVIDENCE = 6.0  # nats; reached by chance about once in a thousand fits
MAX_STRAY_SHARE = 0.6  # more than this is a shift of the whole pool, not strays within it


class Strays:
    """Finds rows whose features lie further out than the reference rows' do, as noisy features make them."""

    def __init__(self, problem: Problem, pool: np.ndarray, reference: np.ndarray, weights: np.ndarray) -> None:
        points = problem.embedding[np.r_[pool, reference]].astype(float)
        self.centre = points.mean(axis=0)
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(points.T)))
        self.whiten = (axes / np.sqrt(variances + 0.02 * variances.mean() + 1e-12)).astype(np.float32)
        self.level, self.unit = 0.0, 1.0
        distances = self.distances(points)
        self.level, self.unit = distances.mean(), distances.std() + 1e-9
        outlying, sides = self.distances(points), np.where(np.arange(len(points)) < len(pool), 1, -1)
        prior_odds = np.log(len(pool) / len(reference))

        def likelihood(point: np.ndarray) -> tuple[float, Callable[[], np.ndarray]]:
            # The pool is the reference's distribution plus strays; this is the log ratio of the two densities.
            ordinary, stray = log_expit(point[0]), point[1] + point[2] * outlying
            odds, share = sides * (np.logaddexp(ordinary, stray) + prior_odds), expit(stray - ordinary)
            slopes = np.stack([(1 - share) * expit(-point[0]), share, share * outlying])
            return weights @ log_expit(odds), lambda: slopes * (weights * sides * expit(-odds))

        peak = climb(likelihood, np.array([1.5, -3, 2]), Space.of((2, -30, 30, 30), (1, 0, 30, 5)))
        ordinary, self.offset, self.slope = peak.point.tolist()
        self.offset -= log_expit(ordinary)
        gain = peak.height - weights @ log_expit(sides * prior_odds)
        self.exist = gain > STRAY_EVIDENCE and expit(-ordinary) < MAX_STRAY_SHARE

    def distances(self, embedding: np.ndarray) -> np.ndarray:
        """The standardised logarithm of each row's Mahalanobis distance."""
        chunks = np.array_split(embedding, len(embedding) // CHUNK_ROWS + 1)
        squares = np.concatenate([(((chunk - self.centre) @ self.whiten) ** 2).mean(axis=1) for chunk in chunks])
        return (np.log(squares + 0.1) - self.level) / self.unit

    def log_odds(self, embedding: np.ndarray) -> np.ndarray:
        """The log odds that each row is not a stray."""
        return -self.offset - self.slope * self.distances(embedding)
