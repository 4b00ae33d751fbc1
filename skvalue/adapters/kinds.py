"""Telling what an estimator is, what it holds, and what it can take."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache

import numpy as np
from sklearn import ensemble, linear_model
from sklearn.base import BaseEstimator, is_classifier, is_regressor
from sklearn.compose import TransformedTargetRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from skvalue._sklearn import BaseBagging, BaseSearchCV
from skvalue._typing import Column
from skvalue.data.targets import CLASSIFICATION, REGRESSION

SAMPLERS = "iterator_train__sampler", "iterator_train__batch_sampler"
CRITERIA = {  # torch's, which tell the task of skorch's base class
    **dict.fromkeys(("CrossEntropyLoss", "NLLLoss", "BCELoss", "BCEWithLogitsLoss"), CLASSIFICATION),
    **dict.fromkeys(("MSELoss", "L1Loss", "SmoothL1Loss", "HuberLoss"), REGRESSION),
}
SOFT_LEARNERS = (
    *(linear_model.LogisticRegression, linear_model.LinearRegression, linear_model.Ridge),
    *(ensemble.HistGradientBoostingClassifier, ensemble.HistGradientBoostingRegressor),
    *(ensemble.GradientBoostingClassifier, ensemble.GradientBoostingRegressor),
)
SOFT_LOSSES = (
    *(None, "log_loss", "squared_error"),  # scikit-learn's names, then XGBoost's and LightGBM's
    *("binary:logistic", "multi:softprob", "multi:softmax", "reg:squarederror"),
    *("binary", "multiclass", "regression"),
)


def comes_from(estimator: object, *libraries: str) -> bool:
    """Tell an estimator's library without importing that library."""
    return any(kind.__module__.partition(".")[0] in libraries for kind in type(estimator).__mro__)


def is_net(estimator: object) -> bool:
    return comes_from(estimator, "skorch") and hasattr(estimator, "predict")


def samplers_of(estimator: BaseEstimator) -> dict[str, Iterable]:
    """The parameters of a net that draw its training rows by position."""
    found = {name: getattr(estimator, name, None) for name in SAMPLERS} if is_net(estimator) else {}
    return {name: sampler for name, sampler in found.items() if sampler is not None}


def is_valuator(estimator: object) -> bool:
    return hasattr(estimator, "_corrections")


def is_skipped(step: object) -> bool:
    return step is None or (isinstance(step, str) and step == "passthrough")


def task_of(estimator: object) -> str:
    """Return the task that an estimator is made for, or "auto"."""
    if not hasattr(estimator, "__sklearn_tags__"):
        return "auto"
    if is_classifier(estimator) or is_regressor(estimator):
        return CLASSIFICATION if is_classifier(estimator) else REGRESSION
    criterion = getattr(estimator, "criterion", None) if is_net(estimator) else None
    return CRITERIA.get(getattr(criterion, "__name__", type(criterion).__name__), "auto")


def estimators_in(value: object) -> Iterator[BaseEstimator]:
    """Yield the estimators in a parameter, which may be a list of them or of named ones."""
    if isinstance(value, list | tuple):
        yield from (estimator for item in value for estimator in estimators_in(item))
    elif not isinstance(value, type) and hasattr(type(value), "fit"):
        yield value


def replaced(value: object, change: Callable[[BaseEstimator], object]) -> object:
    """Return a parameter with each estimator in it changed."""
    if not any(True for _ in estimators_in(value)):
        return value
    return type(value)(replaced(item, change) for item in value) if isinstance(value, list | tuple) else change(value)


def holdings(estimator: object) -> dict[str, object]:
    """The parameters that hold other estimators. A frozen estimator and a net are wholes."""
    if not isinstance(estimator, BaseEstimator) or isinstance(estimator, FrozenEstimator) or is_net(estimator):
        return {}
    found = {name: value for name, value in vars(estimator).items() if "_" not in (name[0], name[-1])}
    found = {name: value for name, value in found.items() if any(True for _ in estimators_in(value))}
    return found and {name: found[name] for name in estimator.get_params(deep=False) if name in found}


def parts(estimator: BaseEstimator) -> Iterator[BaseEstimator]:
    """Yield an estimator, and all that it holds at any depth."""
    yield estimator
    for inner in estimators_in(list(holdings(estimator).values())):
        yield from parts(inner)


def is_member(estimator: BaseEstimator) -> bool:
    return hasattr(estimator, "predict") and not isinstance(estimator, FrozenEstimator)


def members(estimator: BaseEstimator) -> list[BaseEstimator]:
    """The predictors that a meta-estimator trains. Bagging and skvalue's own see to weights and labels themselves."""
    if isinstance(estimator, BaseBagging | Pipeline) or comes_from(estimator, "skvalue"):
        return []
    return list(filter(is_member, estimators_in(list(holdings(estimator).values()))))


@lru_cache(256)
def _arguments(fit: Callable[..., object]) -> frozenset[str]:
    """The names that a function takes, with "**" if it takes any others."""
    return frozenset("**" if p.kind == p.VAR_KEYWORD else p.name for p in inspect.signature(fit).parameters.values())


def names_argument(estimator: BaseEstimator, name: str) -> bool:
    """Tell whether ``fit`` names an argument, or leaves it to a parent class that does."""
    for fit in (vars(kind)["fit"] for kind in type(estimator).__mro__ if "fit" in vars(kind)):
        arguments = _arguments(fit if callable(fit) else estimator.fit)
        if name in arguments or "**" not in arguments:
            return name in arguments
    return False


def takes_weights(estimator: BaseEstimator) -> bool:
    if isinstance(estimator, Pipeline):
        return not is_skipped(estimator[-1]) and takes_weights(estimator[-1])
    if names_argument(estimator, "sample_weight") or is_net(estimator):
        return True
    return isinstance(estimator, TransformedTargetRegressor) or (
        names_argument(estimator, "**") and bool(members(estimator))
    )


def weights_keyword(estimator: BaseEstimator) -> str:
    """The name under which a user would pass weights to the model inside, with routing off."""
    if isinstance(estimator, Pipeline):
        return f"{estimator.steps[-1][0]}__{weights_keyword(estimator[-1])}"
    if isinstance(estimator, BaseSearchCV | TransformedTargetRegressor) and (inner := members(estimator)):
        return weights_keyword(inner[0])
    return "sample_weight"


def takes_soft_labels(model: BaseEstimator) -> bool:
    """Tell whether an estimator only minimises a weighted log loss or squared error.

    One that counts its classes, resamples its rows or cross-validates would take a label of little weight for a whole
    row. One that fits a quantile would take an expected target for a real one.
    """
    if not (type(model) in SOFT_LEARNERS or comes_from(model, "xgboost", "lightgbm")):
        return False
    settings = model.get_params()
    counts_classes = isinstance(settings.get("class_weight"), str) or settings.get("is_unbalance")
    return settings.get("objective", settings.get("loss")) in SOFT_LOSSES and not counts_classes


def _first_steps(estimator: BaseEstimator) -> Iterator[BaseEstimator]:
    """Yield the estimators that read X as it comes."""
    if isinstance(estimator, Pipeline):
        inner = [step for _, step in estimator.steps if not is_skipped(step)][:1]
    else:
        inner = members(estimator)
    for each in inner:
        yield from _first_steps(each)
    yield estimator


def check_takes_rows(estimator: BaseEstimator) -> None:
    """Refuse an estimator that reads X as a matrix between the training rows, which loses its meaning as rows go."""
    for each in _first_steps(estimator):
        if hasattr(each, "__sklearn_tags__") and get_tags(each).input_tags.pairwise:
            raise ValueError(
                f"{type(each).__name__} reads X as a precomputed kernel or distance matrix, and skvalue needs rows of "
                "features to value and to drop. Pass the features, with a named or callable kernel or metric."
            )


def check_labelled(model: BaseEstimator, y: Column) -> None:
    is_semi_supervised = any(type(part).__module__.startswith("sklearn.semi_supervised") for part in parts(model))
    if is_semi_supervised and (np.asarray(y) == -1).any():
        raise ValueError(
            f"{type(model).__name__} reads the label -1 as missing, and skvalue would value it as a class. Value the "
            "labelled rows alone."
        )


def check_learns(model: BaseEstimator) -> None:
    """Refuse a model that cannot learn from one weighted column of labels."""
    if isinstance(model, FrozenEstimator):
        raise ValueError("A FrozenEstimator learns nothing from the rows that skvalue gives it. Pass the model itself.")
    if hasattr(model, "__sklearn_tags__") and not get_tags(model).target_tags.single_output:
        raise ValueError(
            f"{type(model).__name__} needs several columns of targets, and skvalue values rows by one. Fit a model "
            "for each column."
        )
