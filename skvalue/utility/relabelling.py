"""Training on corrected labels."""

from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.metadata_routing import MetadataRequest

from skvalue.data.rows import indexable, take, take_params
from skvalue.utility.wrappers import Wrapper


class Lesson(NamedTuple):
    """Rising positions in X, each with a label and a weight above zero. A row's likeliest label comes first."""

    rows: np.ndarray
    labels: np.ndarray
    weights: np.ndarray


class Corrections(NamedTuple):
    """Corrected labels. ``single`` suits any estimator; ``soft`` has each likely label, or the expected target."""

    single: Lesson
    soft: Lesson


class Repeating(Wrapper):
    """Stands in for a Pipeline's last step while it is fitted, so that the steps before it see each row once."""

    def __init__(self, estimator: BaseEstimator, lesson: Lesson) -> None:
        self.estimator, self.lesson = estimator, lesson

    def fit(self, X: Any, y: np.ndarray, **params: Any) -> Self:
        rows, labels, weights = self.lesson
        self.estimator.fit(take(indexable(X), rows), labels, **take_params(params, len(y), rows), sample_weight=weights)
        return self

    def get_metadata_routing(self) -> MetadataRequest:
        return self.estimator.get_metadata_routing()
