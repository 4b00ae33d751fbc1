"""Going on with the fits of an earlier run."""

from functools import partial
from typing import NamedTuple

import joblib
import numpy as np

from skvalue.games.game import Ledger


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
    key: object
    ledgers: list[Ledger]
