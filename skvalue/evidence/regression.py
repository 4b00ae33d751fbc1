"""A Bayesian regression of the true class on a few scores for each class, and on the label that was given."""

from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.special import log_softmax, softmax

MAX_CLASSES, MAX_PAIRED = 30, 12  # with more classes, none has terms of its own, or no pair of them has
MAX_STEPS, CLOSE_ENOUGH = 30, 0.01  # nats that a further step promises


class Terms(NamedTuple):
    """The normal prior of each coefficient: one for each score, and then one for each slice of ``table``.

    ``table[label, class]`` holds the terms that a given label brings to a class. It has one line if labels bring none.
    """

    means: np.ndarray
    spreads: np.ndarray
    table: np.ndarray

    @classmethod
    def of(cls, scores: list[tuple[float, float]], *blocks: tuple[np.ndarray, float, float]) -> Self:
        """Each block is some slices of the table, with the mean and the spread of their prior."""
        priors = scores + [(mean, spread) for slices, mean, spread in blocks for _ in range(slices.shape[2])]
        shape = np.broadcast_shapes(*(slices.shape[:2] for slices, _, _ in blocks))
        table = np.concatenate([np.broadcast_to(slices, (*shape, slices.shape[2])) for slices, _, _ in blocks], axis=2)
        means, spreads = np.transpose(priors)
        return cls(means, spreads, table.astype(np.float32))

    @classmethod
    def of_classes(cls, n_scores: int, shares: np.ndarray) -> Self:
        """Vague slopes, and a bias for each class about its log share."""
        biases = np.eye(len(shares))[None, :, : len(shares) * (len(shares) <= MAX_CLASSES)]
        return cls.of([(0, 5)] * n_scores, (np.log(shares + 1e-6)[None, :, None], 1, 0.5), (biases, 0, 5))


class ClassRegression:
    """``scores`` are arrays of shape (rows, classes), and ``said`` is the share of each label among a row's answers."""

    def __init__(self, terms: Terms) -> None:
        self.terms, self.point = terms, terms.means

    def _brought(self, said: sparse.csr_array | None, table: np.ndarray) -> np.ndarray:
        return table if said is None else (said @ table.reshape(len(table), -1)).reshape(-1, *table.shape[1:])

    def logits(
        self, scores: list[np.ndarray], said: sparse.csr_array | None, point: np.ndarray | None = None
    ) -> np.ndarray:
        slopes, rest = np.split((self.point if point is None else point).astype(np.float32), [len(scores)])
        return np.asarray(
            sum(map(np.multiply, slopes, scores), self._brought(said, self.terms.table @ rest)), np.float32
        )

    def fit(self, scores: list[np.ndarray], said: sparse.csr_array | None, truth: np.ndarray) -> Self:
        """Newton's method, from the last solution. ``evidence`` is the log marginal likelihood, after Laplace."""
        (means, spreads, table), brought = self.terms, self._brought(said, self.terms.table)
        design = np.concatenate(
            [np.stack(scores, 2), np.broadcast_to(brought, (*truth.shape, table.shape[2]))], 2, dtype=float
        )

        def height(point: np.ndarray) -> float:
            return float(
                np.vdot(truth, log_softmax(design @ point, axis=1)) - np.square((point - means) / spreads).sum() / 2
            )

        for _ in range(MAX_STEPS):
            chances = softmax(design @ self.point, axis=1)
            slope = np.tensordot(truth - chances, design, 2) - (self.point - means) / spreads**2
            roots = ((design - chances[:, None] @ design) * np.sqrt(chances)[..., None]).reshape(-1, len(means))
            self.curvature, before = roots.T @ roots + np.diag(spreads**-2), height(self.point)
            step = np.linalg.solve(self.curvature, slope)
            if slope @ step < CLOSE_ENOUGH:
                break
            while height(self.point + step) < before:
                step /= 2
            self.point = self.point + step
        self.evidence = before - np.linalg.slogdet(self.curvature)[1] / 2 - np.log(spreads).sum()
        return self

    def draws(self, count: int, seed: int) -> np.ndarray:
        """Coefficients from the posterior."""
        noise = np.random.default_rng(seed).standard_normal((len(self.point), count))
        return np.asarray(self.point + np.linalg.solve(np.linalg.cholesky(self.curvature).T, noise).T)
