"""A net's sampler and its validation split, when not all the rows reach it."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from copy import copy
from functools import partial

import numpy as np
from sklearn.base import BaseEstimator
from skorch import NeuralNet
from skorch.dataset import ValidSplit
from torch.utils.data import Dataset, Subset

from skvalue._typing import Column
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


def _split_at(parts: list[np.ndarray], dataset: Dataset, y: np.ndarray) -> tuple[Dataset, ...]:
    return tuple(Subset(dataset, rows.tolist()) for rows in parts)


def _places(rows: np.ndarray, n_rows: int) -> np.ndarray:
    """The position of each row among these, or -1."""
    places = np.full(n_rows, -1)
    places[rows] = np.arange(len(rows))
    return places


def sampler_follows(net: BaseEstimator, kept: np.ndarray, y: Column) -> AbstractContextManager[None]:
    """Inside the block, a net's sampler names the same rows among those that are kept. y is of all the given rows."""
    if not (samplers := samplers_of(net)) or np.array_equal(kept, np.arange(len(y))):
        return nullcontext()
    places, changes = _places(kept, len(y)), dict[str, object]()
    if isinstance(net.train_split, ValidSplit):  # the sampler numbers the training part of the split of all the rows
        train, valid = (places[part.indices] for part in net.train_split(np.arange(len(y)), np.asarray(y)))
        changes["train_split"] = partial(_split_at, [train[train >= 0], valid[valid >= 0]])
        places = _places(np.flatnonzero(train >= 0), len(train))
    return set_meanwhile(net, **changes, **{name: Followed(sampler, places) for name, sampler in samplers.items()})


def _twice(dataset: Dataset, y: np.ndarray) -> tuple[Dataset, Dataset]:
    return dataset, dataset


def feasible_split(net: NeuralNet, y: np.ndarray) -> object:
    """The net's ``train_split``; or, where the rows are too few for that, what gives its callbacks a loss to watch."""
    if not isinstance(net.train_split, ValidSplit) or not isinstance(net.train_split.cv, int | float):
        return net.train_split
    trial = copy(net.train_split)
    trial.random_state = 0  # or it would draw from numpy's global generator
    try:
        with quiet():
            trial(np.arange(len(y)), y)
    except ValueError:
        if not net.callbacks:
            return None
        return ValidSplit(0.2, stratified=False, random_state=0) if len(y) >= 5 else _twice
    return net.train_split
