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


def default_estimator(task: str, n_rows: int) -> Pipeline:
    """On few rows, smaller trees on coarser bins are both faster and more accurate."""
    kind = HistGradientBoostingClassifier if task == CLASSIFICATION else HistGradientBoostingRegressor
    sizes = {"max_leaf_nodes": int(np.clip(n_rows / 40, 4, 31)), "max_bins": int(np.clip(n_rows / 6, 16, 255))}
    boost = kind(min_samples_leaf=5, early_stopping=False, random_state=0, **sizes)
    return Pipeline([("embed", Embedder()), ("boost", boost)])
