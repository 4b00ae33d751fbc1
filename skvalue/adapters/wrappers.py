"""Stand-ins for a fitted estimator that answer in the user's labels."""

from collections.abc import Callable
from typing import cast

import numpy as np
from scipy.special import softmax
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from skvalue._sklearn import num_samples
from skvalue._typing import Column, Table
from skvalue.runtime.state import Versioned

NEVER = -1e30  # the decision value of a class that the model has not seen


def outputs_of(model: BaseEstimator, X: Table, classes: np.ndarray | None) -> np.ndarray:
    """A fitted model's probabilities, or the nearest thing that it has; or one column of predicted targets."""
    if classes is None:
        return np.reshape(model.predict(X), (-1, 1))
    if hasattr(model, "predict_proba"):
        return np.asarray(model.predict_proba(X))
    if hasattr(model, "decision_function"):
        scores = model.decision_function(X)
        return np.asarray(softmax(np.c_[np.zeros(len(scores)), scores] if scores.ndim == 1 else scores, axis=1))
    return np.asarray(np.reshape(model.predict(X), (-1, 1)) == classes, float)


class Wrapper(Versioned, BaseEstimator):
    """Passes parameters, tags and attributes through, so that a search or a Pipeline sees the estimator inside."""

    estimator: BaseEstimator

    def __getattr__(self, name: str) -> object:
        if name == "estimator" or name.startswith("_") or hasattr(type(self), name):
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}.")
        return getattr(self.estimator, name)

    def get_params(self, deep: bool = True) -> dict[str, object]:
        return dict(self.estimator.get_params(deep))

    def set_params(self, **params: object) -> "Wrapper":
        self.estimator.set_params(**params)
        return self

    def score(self, X: Table, y: Column, sample_weight: Column | None = None) -> float:
        metric = accuracy_score if is_classifier(self) else r2_score
        predict = cast(Callable[[Table], np.ndarray], self.predict)
        return float(metric(y, predict(X), sample_weight=sample_weight))

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        return repr(self.estimator)

    def __sklearn_tags__(self) -> Tags:
        return get_tags(self.estimator)

    def __sklearn_is_fitted__(self) -> bool:
        check_is_fitted(self.estimator)
        return True


def unwrapped(model: BaseEstimator) -> BaseEstimator:
    return unwrapped(model.estimator) if isinstance(model, Wrapper) else model


def _inner_has(name: str) -> Callable[[Callable[..., np.ndarray]], Callable[..., np.ndarray]]:
    return available_if(lambda self: hasattr(self.estimator, name))


class Relabelled(Wrapper):
    """A fitted classifier that knows only some of ``classes``, or knows them by number.

    Parameters
    ----------
    estimator : fitted classifier
    classes : ndarray
        Every label.
    seen : ndarray of int
        The position in ``classes`` of each column of the estimator's probabilities.
    numbered : bool
        Whether the estimator predicts those columns' numbers, and not labels.
    """

    def __init__(self, estimator: BaseEstimator, classes: np.ndarray, seen: np.ndarray, numbered: bool) -> None:
        self.estimator, self.classes_, self.seen, self.numbered = estimator, classes, seen, numbered

    def __sklearn_clone__(self) -> BaseEstimator:
        return clone(self.estimator)

    def predict(self, X: Table, **params: object) -> np.ndarray:
        predicted = np.asarray(self.estimator.predict(X, **params))
        is_label = self.numbered and predicted.dtype.kind in "iu"  # XGBoost also predicts margins on request
        return self.classes_[self.seen[predicted]] if is_label else predicted

    def _pad(self, columns: np.ndarray, fill: float) -> np.ndarray:
        padded = np.full((len(columns), len(self.classes_)), fill, columns.dtype)
        padded[:, self.seen] = columns[:, : len(self.seen)]  # XGBoost gives two columns for one class
        return padded

    @_inner_has("predict_proba")
    def predict_proba(self, X: Table, **params: object) -> np.ndarray:
        return self._pad(self.estimator.predict_proba(X, **params), 0)

    @_inner_has("predict_log_proba")
    def predict_log_proba(self, X: Table, **params: object) -> np.ndarray:
        return self._pad(self.estimator.predict_log_proba(X, **params), -np.inf)

    @_inner_has("decision_function")
    def decision_function(self, X: Table, **params: object) -> np.ndarray:
        scores = np.asarray(self.estimator.decision_function(X, **params))
        if len(self.seen) == len(self.classes_):
            return scores
        return self._pad(np.c_[-scores, scores] if scores.ndim == 1 else scores, NEVER)


class Predictions(BaseEstimator):
    """Outputs that are already known, in the shape of a fitted estimator, for a scorer to read.

    ``outputs`` maps X to class probabilities, or to one column of targets when ``classes`` is None.
    """

    def __init__(self, outputs: Callable[[Table], np.ndarray], classes: np.ndarray | None) -> None:
        self.outputs, self.classes = outputs, classes
        self.classes_ = classes

    @classmethod
    def constant(cls, output: np.ndarray, classes: np.ndarray | None) -> "Predictions":
        return cls(lambda X: np.tile(output, (num_samples(X), 1)), classes)

    def predict(self, X: Table) -> np.ndarray:
        outputs = np.asarray(self.outputs(X))
        return outputs[:, 0] if self.classes is None else self.classes[outputs.argmax(axis=1)]

    @available_if(lambda self: self.classes is not None)
    def predict_proba(self, X: Table) -> np.ndarray:
        return np.asarray(self.outputs(X))

    score = Wrapper.score

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "regressor" if self.classes is None else "classifier"
        return tags
