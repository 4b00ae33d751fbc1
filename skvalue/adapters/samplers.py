"""A net's sampler and its validation split, when not all the rows reach it."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager

import numpy as np
from sklearn.base import BaseEstimator
from skorch import NeuralNet
from skorch.dataset import ValidSplit
from torch.utils.data import Dataset

from skvalue.adapters.kinds import samplers_of
from skvalue.adapters.splits import set_meanwhile
from skvalue.runtime.quiet import quiet


class Followed:
    """Yields what a sampler or a batch sampler draws, as positions among the rows that are kept."""

    def __init__(self, sampler: Iterable, places: np.ndarray) -> None:
        self.sampler, self.places = sampler, places

    def __iter__(self) -> Iterator[int | list[int]]:
        for drawn in self.sampler:
            found = self.places[np.asarray(drawn)]
            if (found >= 0).any():
                yield found[found >= 0].tolist() if found.ndim else int(found)


def sampler_follows(net: BaseEstimator, kept: np.ndarray, n_given: int) -> AbstractContextManager[None]:
    """Inside the block, a net's sampler names the same rows among those that are kept."""
    samplers, places = {} if np.array_equal(kept, np.arange(n_given)) else samplers_of(net), np.full(n_given, -1)
    if samplers and isinstance(net.train_split, ValidSplit):
        raise ValueError(
            "The net's sampler names positions among the rows that train_split leaves, which change as skvalue leaves "
            "rows out. Set train_split=None, or a predefined_split."
        )
    places[kept] = np.arange(len(kept))
    return set_meanwhile(net, **{name: Followed(sampler, places) for name, sampler in samplers.items()})


def _twice(dataset: Dataset, y: np.ndarray) -> tuple[Dataset, Dataset]:
    return dataset, dataset


def feasible_split(net: NeuralNet, y: np.ndarray) -> object:
    """The net's ``train_split``; or, where the rows are too few for that, what gives its callbacks a loss to watch."""
    if not isinstance(net.train_split, ValidSplit) or not isinstance(net.train_split.cv, int | float):
        return net.train_split
    try:
        with quiet():
            net.train_split(np.arange(len(y)), y)
    except ValueError:
        if not net.callbacks:
            return None
        return ValidSplit(0.2, stratified=False, random_state=0) if len(y) >= 5 else _twice
    return net.train_split
