"""Untrained copies of estimators, also of those that ``sklearn.clone`` gets wrong."""

from collections.abc import Iterator
from copy import copy, deepcopy
from functools import partial
from typing import Self

from sklearn.base import BaseEstimator, clone

from skvalue.adapters.kinds import check_learns, check_takes_rows, comes_from, holdings, is_net, parts, replaced
from skvalue.adapters.nets import remembering, untrained
from skvalue.adapters.splits import check_any_rows
from skvalue.runtime.seeding import Seeded
from skvalue.runtime.state import Versioned


class _Template:
    """Stands where ``clone`` would fail on CatBoost's lists, or keep the weights of a trained module."""

    def __init__(self, estimator: BaseEstimator, seed: int | None) -> None:
        self.estimator, self.seed = estimator, seed

    def __sklearn_clone__(self) -> BaseEstimator:
        if not is_net(self.estimator):
            return type(self.estimator)(**deepcopy(self.estimator.get_params()))
        if self.seed is None:
            return remembering(self.estimator)
        with Seeded(self.seed):
            return untrained(self.estimator)


def keep_splits(estimator: BaseEstimator) -> None:
    """Turn a ``cv`` that is a generator into a list, in place, as it would be spent after one use."""
    for part in parts(estimator):
        if isinstance(getattr(part, "cv", None), Iterator):
            part.cv = list(part.cv)


def template(estimator: BaseEstimator, seed: int | None = None) -> BaseEstimator:
    """Return something of which ``clone`` makes untrained copies. Without a seed, a net's are reset later."""

    def is_special(part: BaseEstimator) -> bool:
        return comes_from(part, "catboost") or is_net(part)

    keep_splits(estimator)
    if is_special(estimator):
        return _Template(estimator, seed)
    if not any(map(is_special, parts(estimator))):
        return estimator
    shell = copy(estimator)
    for name, value in holdings(estimator).items():
        setattr(shell, name, replaced(value, partial(template, seed=seed)))
    return shell


def fresh(estimator: BaseEstimator, seed: int) -> BaseEstimator:
    return clone(template(estimator, seed))


def check_refittable(estimator: BaseEstimator) -> None:
    """Refuse an estimator that cannot be fitted to one subset of the rows after another."""
    keep_splits(estimator)
    check_takes_rows(estimator)
    check_learns(estimator)
    check_any_rows(estimator)


def repeatable(estimator: BaseEstimator, seed: int) -> BaseEstimator:
    """Copy an estimator so that one subset always gives one model, trained on all its rows and in silence."""
    check_refittable(estimator)
    made = fresh(estimator, seed)
    for part in parts(made):
        if is_net(part):
            part.verbose = 0
            part.train_split = part.train_split if part.callbacks else None  # callbacks may watch the validation loss
    params = made.get_params()
    made.set_params(**{name: seed for name in params if name.endswith("random_state") and params[name] is None})
    return made


class Holder(Versioned, BaseEstimator):
    """Base class of the package's estimators, which can be cloned whatever they hold."""

    def __sklearn_clone__(self) -> Self:
        return BaseEstimator.__sklearn_clone__(template(self))
