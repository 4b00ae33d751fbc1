"""A game: players, a utility of their subsets, and a budget for asking it."""

import time
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from typing import NamedTuple

import numpy as np

from skvalue._typing import Device
from skvalue.utility.influence import Influences
from skvalue.utility.masks import pack

MAX_BITS = 16e9  # of stored subsets: 2 GB
MIN_SUBSETS = 8  # that are scored even when time is up

Blocks = Callable[[int], np.ndarray]  # the packed subsets of the block with a given number


class Estimate(NamedTuple):
    values: np.ndarray
    variance: np.ndarray | None
    n_iter: int
    surrogate_score: float | None = None


@dataclass
class Ledger:
    """The utilities found so far. Subsets are drawn again from the seed, so a run can go on from here."""

    ends: np.ndarray | None = None
    scores: dict[Hashable, list[np.ndarray]] = field(default_factory=dict)
    n_fits: int = 0
    influences: Influences = field(default_factory=Influences)


@dataclass
class Game:
    """``stream`` maps blocks of packed masks over the players to their utilities, in order."""

    n_players: int
    stream: Callable[[Iterable[np.ndarray]], Iterator[np.ndarray]]
    budget: int
    seed: int
    ledger: Ledger = field(default_factory=Ledger)
    deadline: float = np.inf
    is_fast: bool = False
    device: Device = "cpu"
    progress: Callable[[int], object] = int
    describe: Callable[[], tuple[np.ndarray, np.ndarray]] | None = None

    @property
    def is_late(self) -> bool:
        return time.perf_counter() > self.deadline

    @property
    def left(self) -> int:
        """The fits that the budget still allows, the full set's apart."""
        return self.budget - self.ledger.n_fits - (self.ledger.ends is None)

    @cached_property
    def _description(self) -> tuple[np.ndarray, np.ndarray]:
        return self.describe() if self.describe else (np.zeros((self.n_players, 0)), np.eye(self.n_players))

    @property
    def traits(self) -> np.ndarray:
        return self._description[0] if self.describe else np.zeros((self.n_players, 0))

    @property
    def contents(self) -> np.ndarray:
        return self._description[1]

    def ends(self) -> np.ndarray:
        """The utilities of the empty and the full set."""
        if self.ledger.ends is None:
            self.ledger.ends = np.concatenate(list(self.stream([pack(np.tile([[False], [True]], self.n_players))])))
            self.ledger.n_fits += 1
        return self.ledger.ends

    def scored(self, blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        for scores in self.stream(blocks):
            self.ledger.n_fits += len(scores)
            self.progress(len(scores))
            yield scores

    def collect(
        self, name: Hashable, blocks: Blocks, most: float = np.inf, whole: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Score a sequence of subsets until the budget, the time or ``most`` runs out; return them with their scores.

        Scores already in the ledger under ``name`` are reused, and each new one is entered as it arrives. With
        ``whole`` the time limit does not apply.
        """
        self.ends()
        known = self.ledger.scores.setdefault(name, [])
        n_known, packed = sum(map(len, known)), []
        wanted = int(min(most, n_known + max(self.left, 0)))
        if wanted * self.n_players > MAX_BITS:
            raise ValueError(
                f"max_fits allows {wanted} subsets of {self.n_players} rows, which is too many to store. Lower it to "
                f"{int(MAX_BITS / self.n_players)}, or use DVRLWeighter."
            )

        def pending() -> Iterator[np.ndarray]:
            position, step = 0, 2**20 if self.is_fast else 1
            for number in count():
                if position >= wanted:
                    return
                packed.append(blocks(number)[: wanted - position])
                for start in range(max(n_known - position, 0), len(packed[-1]), step):
                    if self.is_late and not whole and position + start >= MIN_SUBSETS:
                        return
                    yield packed[-1][start : start + step]
                position += len(packed[-1])

        for scores in self.scored(pending()):
            known.append(scores)
        known[:] = [np.concatenate([np.zeros(0), *known])]
        scores = known[0][:wanted]
        return np.vstack([np.zeros((0, -(-self.n_players // 8)), np.uint8), *packed])[: len(scores)], scores
