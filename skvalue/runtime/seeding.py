"""Repeatable draws from torch's global generators, which dropout, initialisers and data loaders cannot do without."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

import torch

from skvalue._typing import Device

_TURN = threading.RLock()


class Seeded:
    """A stream of random numbers that torch draws from inside ``with``, and that goes on where it left off.

    The generators belong to the process, so threads take turns, and each leaves them as it found them.
    """

    def __init__(self, seed: int, device: Device = "cpu") -> None:
        self.generators, device = [torch.default_generator], torch.device(device)
        if device.type == "cuda":
            torch.cuda.init()
            number = torch.cuda.current_device() if device.index is None else device.index
            self.generators.append(torch.cuda.default_generators[number])
        self.states = [torch.Generator(each.device).manual_seed(seed).get_state() for each in self.generators]

    def _swap(self) -> None:
        for number, generator in enumerate(self.generators):
            state, self.states[number] = self.states[number], generator.get_state()
            generator.set_state(state)

    def __enter__(self) -> Self:
        _TURN.acquire()
        self._swap()
        return self

    def __exit__(self, *error: object) -> None:
        self._swap()
        _TURN.release()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Give up the turn, for work that may wait for other threads."""
        self.__exit__()
        try:
            yield
        finally:
            self.__enter__()
