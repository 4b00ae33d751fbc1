"""The nearest-neighbour game."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils.extmath import row_norms, safe_sparse_dot

from skvalue._typing import Matrix
from skvalue.data import Problem, Split
from skvalue.games.knn_formulas import classification_values, regression_values
from skvalue.utility.masks import unpack

CHUNK_CELLS = 2**17  # validation rows times training rows held at once; about a core's cache


class Neighbours:
    """The nearest-neighbour game of one split."""

    def __init__(self, problem: Problem, points: Matrix, split: Split, k: int, original: bool) -> None:
        self.k, self.n_classes, self.original = k, problem.n_classes, original and problem.n_classes > 0
        self.train, self.judges = points[split.train].T, points[split.judges]
        self.train = self.train.tocsr() if sparse.issparse(points) else np.ascontiguousarray(self.train)
        self.norms = row_norms(self.train.T, squared=True) / 2
        self.y, self.wanted = problem.y[split.train], problem.y[split.judges]
        weights = problem.weights[split.judges] * problem.score_weights(split.judges)
        self.shares = weights / weights.sum()
        chance = np.full(len(weights), (not self.original) / max(self.n_classes, 1))
        self.empty = chance if self.n_classes else -((self.y.mean() - self.wanted) ** 2)
        n_chunks = min(-(-len(weights) // 4), len(weights) * len(self.y) // CHUNK_CELLS + 1)
        self.chunks = np.array_split(np.arange(len(weights)), n_chunks)

    def _ordered(self, chunk: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The training rows by distance from each judge, and whether they agree with it, or their errors."""
        distances = self.norms - safe_sparse_dot(self.judges[chunk], self.train, dense_output=True)
        order = rank_rows(distances)
        labels, wanted = self.y[order], self.wanted[chunk, None]
        return order, labels == wanted if self.n_classes else labels - wanted

    def values(self, chunk: np.ndarray) -> np.ndarray:
        order, outcomes = self._ordered(chunk)
        if self.n_classes:
            values = classification_values(outcomes, self.k, None if self.original else 1 / self.n_classes)
        else:
            values = regression_values(outcomes, self.k, self.empty[chunk])
        values *= self.shares[chunk, None]
        return np.bincount(order.ravel(), values.ravel(), len(self.y))

    def source_utility(self, owners: np.ndarray) -> Callable[[Iterable[np.ndarray]], Iterator[np.ndarray]]:
        """Return the utility of masks over sources. Only each source's k nearest rows can ever vote."""
        sources, votes = [], []
        for chunk in self.chunks:
            for order, outcomes in zip(*self._ordered(chunk), strict=True):
                near = pd.Series(owners[order]).groupby(owners[order]).cumcount().to_numpy() < self.k
                sources.append(owners[order[near]])
                votes.append(outcomes[near])
        voters, ballots = np.array(sources), np.array(votes, float)

        def stream(blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
            for mask in (mask for block in blocks for mask in unpack(block, owners.max() + 1).view(bool)):
                voting = mask[voters] & (np.cumsum(mask[voters], axis=1) <= self.k)
                counts = voting.sum(axis=1)
                means = (ballots * voting).sum(axis=1) / (self.k if self.original else np.maximum(counts, 1))
                yield np.where(counts > 0, means if self.n_classes else -(means**2), self.empty)[None] @ self.shares

        return stream


def rank_rows(distances: np.ndarray) -> np.ndarray:
    """Argsort each line, with ties in row order, by one plain sort of keys that carry the row in their last bits."""
    n_bits = max(distances.shape[1] - 1, 1).bit_length()
    distances -= distances.min(axis=1, keepdims=True)  # floats of one sign sort as their bits do
    keys = distances.view(np.int64)
    keys &= -1 << n_bits
    keys |= np.arange(distances.shape[1])
    keys.sort(axis=1)
    keys &= (1 << n_bits) - 1
    return keys
