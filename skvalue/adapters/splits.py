"""Estimators that split their rows, when not all the rows reach them."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.model_selection import PredefinedSplit, check_cv
from sklearn.utils.metadata_routing import get_routing_for_object

from skvalue._sklearn import BaseSearchCV
from skvalue.adapters.kinds import parts, samplers_of


@contextmanager
def set_meanwhile(estimator: BaseEstimator, /, **params: object) -> Iterator[None]:
    """Give some parameters other values inside the block."""
    before = {name: getattr(estimator, name) for name in params}
    vars(estimator).update(params)
    try:
        yield
    finally:
        vars(estimator).update(before)


def _names_rows(estimator: BaseEstimator) -> bool:
    return isinstance(getattr(estimator, "cv", None), PredefinedSplit | list | tuple)


def check_any_rows(estimator: BaseEstimator) -> None:
    for part in parts(estimator):
        if _names_rows(part):
            raise ValueError(
                f"The cv of {type(part).__name__} names rows by position, and skvalue fits it to ever different "
                "subsets. Give it a number of folds, or a splitter such as KFold."
            )
        if samplers_of(part):
            raise ValueError(
                "The net's sampler names rows by position, and skvalue fits it to ever different subsets. Weight the "
                "classes in its criterion, or let an iterator_train of your own make the sampler."
            )


@contextmanager
def splits_follow(estimator: BaseEstimator, kept: np.ndarray, n_given: int) -> Iterator[None]:
    """Inside the block, splits that name rows by position name the same rows among those that are kept."""
    with ExitStack() as changes:
        for part in filter(_names_rows, parts(estimator)) if len(kept) < n_given else ():
            places = np.full(n_given, -1)
            places[kept] = np.arange(len(kept))
            splits = [tuple(rows[rows >= 0] for rows in (places[a], places[b])) for a, b in check_cv(part.cv).split()]
            if not (splits := [split for split in splits if all(map(len, split))]):
                raise ValueError(f"skvalue has dropped one whole side of each split in {type(part).__name__}'s cv.")
            changes.enter_context(set_meanwhile(part, cv=splits))
        yield


def splits_by_group(estimator: BaseEstimator) -> bool:
    cv = getattr(estimator, "cv", None)
    if isinstance(cv, str) or not hasattr(cv, "split"):
        return False
    return isinstance(estimator, BaseSearchCV) or bool(get_routing_for_object(cv).consumes("split", ["groups"]))
