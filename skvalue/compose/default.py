"""The estimator that a meta-estimator trains when it is given none."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.pipeline import Pipeline

from skvalue.data.features import FeatureEncoder, as_table
from skvalue.data.rows import indexable
from skvalue.data.targets import CLASSIFICATION


class Embedder(TransformerMixin, BaseEstimator):
    """Turns any supported X into a dense numeric matrix."""

    def fit(self, X: Any, y: Any = None) -> "Embedder":
        self.encoder_ = FeatureEncoder(as_table(indexable(X)))
        self.transform(X)
        return self

    def transform(self, X: Any) -> np.ndarray:
        return self.encoder_.embed(self.encoder_.transform(as_table(indexable(X))))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags


def default_estimator(task: str) -> Pipeline:
    kind = HistGradientBoostingClassifier if task == CLASSIFICATION else HistGradientBoostingRegressor
    return Pipeline([("embed", Embedder()), ("boost", kind(min_samples_leaf=5, early_stopping=False, random_state=0))])
