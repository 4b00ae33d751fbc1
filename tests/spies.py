"""A valuator whose weights are known, and a model that keeps what it was given."""

from typing import ClassVar

import numpy as np
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin

import skvalue as sv
from skvalue.base import BaseValuator
from skvalue.weighting.weights import Weighing


class FirstColumn(BaseValuator):
    """Weighs each row by its first feature, so that a model can tell whether the weights still match."""

    fits: ClassVar = []
    auditor = None

    def __init__(self, cv=None, task="auto", device="cpu", random_state=0):
        self.cv, self.task, self.device, self.random_state = cv, task, device, random_state

    def _value(self, problem):
        self.fits.append(problem)
        return np.asarray(problem.X)[problem.pool, 0]

    def _weigh(self, problem, values):
        return Weighing(values.clip(min=0), values <= 0)


class Spy(ClassifierMixin, BaseEstimator):
    def __init__(self, knob=0):
        self.knob = knob

    def fit(self, X, y, sample_weight=None, tag=None):
        self.classes_, self.X_, self.weights_, self.tag_, self.y_ = np.unique(y), X, sample_weight, tag, y
        return self

    def predict(self, X):
        return np.full(len(X), self.classes_[0])


def in_pipeline(valuator, estimator):
    return sv.Pipeline([("value", valuator), ("model", estimator)])


WAYS = pytest.mark.parametrize("way", [in_pipeline, sv.ValuedClassifier])


def innermost(model):
    model = getattr(model, "estimator_", getattr(model, "best_estimator_", model))
    return model if isinstance(model, Spy) else innermost(model[-1] if hasattr(model, "steps") else model)
