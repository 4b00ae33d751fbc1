"""Going on with the fits of an earlier run."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, compress
from typing import NamedTuple

import joblib
import numpy as np
import pandas as pd

from skvalue.data import Problem
from skvalue.games.game import Ledger
from skvalue.utility.masks import unpack

Stream = Callable[[Iterable[np.ndarray]], Iterator[np.ndarray]]


def settings(value: object) -> object:
    """Return a snapshot of an estimator or a scorer, which equals another only if the two would score alike.

    A function or an unknown object stands for itself: two lambdas have one name, and may differ in anything.
    """
    if isinstance(value, list | tuple):
        return [settings(item) for item in value]
    if isinstance(value, dict):
        return {key: settings(item) for key, item in value.items()}
    if isinstance(value, float) or hasattr(type(value), "__array__"):
        return joblib.hash(np.asarray(value))
    if isinstance(value, partial):
        return settings([value.func, value.args, value.keywords])
    if hasattr(value, "get_params") and not isinstance(value, type):
        return type(value), settings(value.get_params(deep=False))
    if type(value).__module__.startswith("sklearn."):  # a scorer or a splitter
        return type(value), settings(vars(value))
    return value


class Run(NamedTuple):
    """The ledgers of each split, with all that their scores depend on."""

    seed: int
    key: tuple[str, object]  # of the rows, and of the estimator and the scorer
    ledgers: list[Ledger]
    coalitions: dict[frozenset[str], float]


class Coalitions:
    """A stream of scores of sets of sources, which fits only those that are not ``known`` by their rows and judges."""

    def __init__(
        self, problem: Problem, owners: np.ndarray, stream: Stream, known: dict[frozenset[str], float]
    ) -> None:
        def digest(rows: np.ndarray) -> str:
            X = problem.inputs.take(rows)
            cells = (
                (list(X), pd.util.hash_pandas_object(X, index=False).to_numpy()) if isinstance(X, pd.DataFrame) else X
            )
            return joblib.hash((cells, problem.codec.decode(problem.y[rows]), problem.weights[rows]))

        self.stream, self.known = stream, known
        self.names = np.array([digest(problem.pool[owners == owner]) for owner in range(owners.max() + 1)], object)
        self.names += pd.Series(self.names).groupby(self.names).cumcount().astype(str).to_numpy(object)  # twins differ
        self.judges = joblib.hash(
            (digest(problem.reference), problem.params_for(problem.reference), problem.codec.classes)
        )

    def __call__(self, blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        waiting: deque[frozenset[str]] = deque()
        asked: deque[frozenset[str]] = deque()

        def unknown() -> Iterator[np.ndarray]:
            for block in blocks:
                keys = [frozenset([self.judges, *self.names[mask > 0]]) for mask in unpack(block, len(self.names))]
                is_new = [key not in self.known for key in keys]
                waiting.extend(keys)
                asked.extend(compress(keys, is_new))
                if any(is_new):
                    yield block[is_new]

        self.known.pop(frozenset([self.judges]), None)  # the empty set predicts the class shares of all the sources
        for scores in chain(self.stream(unknown()), [np.zeros(0)]):
            self.known.update((asked.popleft(), score) for score in scores)
            found = []
            while waiting and waiting[0] in self.known:
                found.append(self.known[waiting.popleft()])
            yield np.array(found)
