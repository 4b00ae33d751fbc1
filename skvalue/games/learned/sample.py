"""Subsets with known utilities, and the part of those utilities that depends on size alone."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from torch import Tensor

from skvalue._typing import Device
from skvalue.runtime.devices import chunk_cells
from skvalue.solvers.design import to_tensor
from skvalue.utility.masks import sizes_of, unpack, unpack_on


def hats(positions: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """The basis of functions that are linear between the knots and constant beyond them."""
    return np.stack([np.interp(positions, knots, unit) for unit in np.eye(len(knots))], axis=1)


@dataclass
class Sample:
    """Subsets of ``n_players``, packed eight players a byte, with their utilities.

    ``chances[k]`` is the probability that a draw has size k. Subsets that share a number in ``draws`` are dependent.
    """

    packed: np.ndarray
    scores: np.ndarray
    n_players: int
    chances: np.ndarray
    draws: np.ndarray
    device: Device = "cpu"

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: np.ndarray) -> "Sample":
        return replace(self, packed=self.packed[rows], scores=self.scores[rows], draws=self.draws[rows])

    def masks(self) -> np.ndarray:
        return unpack(self.packed, self.n_players)

    def _chunks(self) -> Iterator[tuple[slice, Tensor]]:
        size = max(8, chunk_cells(self.device) // self.n_players)
        for rows in (slice(start, start + size) for start in range(0, len(self), size)):
            yield rows, unpack_on(self.packed[rows], self.n_players, self.device)

    def member_sums(self, columns: np.ndarray) -> np.ndarray:
        """For each subset, the sum of ``columns`` over its players."""
        matrix = to_tensor(columns, self.device)
        return np.vstack([(masks @ matrix).cpu().numpy() for _, masks in self._chunks()])

    def player_sums(self, columns: np.ndarray) -> np.ndarray:
        """For each player, the sum of ``columns`` over the subsets that hold it."""
        units = np.abs(columns).max(axis=0) + 1e-300
        matrix, total = to_tensor(columns / units, self.device), np.zeros((columns.shape[1], self.n_players))
        for rows, masks in self._chunks():
            total += (matrix[rows].T @ masks).cpu().numpy()
        return total.T * units

    @cached_property
    def sizes(self) -> np.ndarray:
        return sizes_of(self.packed)

    def _smooth(self, values: np.ndarray, weights: np.ndarray, n_knots: int) -> np.ndarray:
        """Fit values against log size, and return the curve at every size."""
        knots = np.unique(np.quantile(np.log1p(self.sizes), np.linspace(0, 1, n_knots), method="nearest"))
        roots = np.sqrt(weights)
        heights = np.linalg.lstsq(hats(np.log1p(self.sizes), knots) * roots[:, None], values * roots)[0]
        return np.interp(np.log1p(np.arange(self.n_players + 1)), knots, heights)

    @cached_property
    def trend(self) -> np.ndarray:
        """The mean utility at each size."""
        return self._smooth(self.scores, np.ones(len(self)), int(np.clip(len(self) ** 0.5 / 2, 1, 30)))

    @cached_property
    def deviations(self) -> np.ndarray:
        return self.scores - self.trend[self.sizes]

    @cached_property
    def spread(self) -> np.ndarray:
        """The typical deviation from the trend at each size."""
        errors = np.abs(self.deviations)
        floor = errors.mean() / 30 + 1e-12 * np.abs(self.scores).max() + 1e-300
        n_knots = int(np.clip(len(self) / 60, 1, 7))
        rough = np.exp(self._smooth(np.log(errors + floor), np.ones(len(self)), n_knots))
        ratio = self._smooth(errors / rough[self.sizes], np.ones(len(self)), n_knots)
        return np.maximum(1.25 * rough * np.maximum(ratio, 0.5), floor)
