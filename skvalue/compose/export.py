"""Fitted models without their valuators."""

from copy import copy, deepcopy

from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from skvalue.adapters.copies import Holder
from skvalue.adapters.kinds import is_valuator, parts


def _without_valuators(model: BaseEstimator) -> BaseEstimator:
    if isinstance(model, Pipeline):
        steps = [(name, _without_valuators(step)) for name, step in model.steps if not is_valuator(step)]
        bare = Pipeline([]) if isinstance(model, Holder) else copy(model)
        bare.steps, bare.memory = steps or [(model.steps[-1][0], "passthrough")], None
        return bare
    if isinstance(model, Holder):
        return _without_valuators(model._model)
    if any(isinstance(part, Holder) for part in parts(model)):
        raise ValueError(
            f"export() cannot take a valuator out of {type(model).__name__}. Export the fitted model inside it, such "
            "as a search's best_estimator_."
        )
    return model


def exported(model: BaseEstimator) -> BaseEstimator:
    return deepcopy(_without_valuators(model))
