"""The estimator that a meta-estimator trains when it is given none."""

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags

from skvalue._typing import Column, Table
from skvalue.data.features import FeatureEncoder, as_table
from skvalue.data.rows import indexable
from skvalue.data.targets import CLASSIFICATION
from skvalue.runtime.state import Versioned


class Embedder(Versioned, TransformerMixin, BaseEstimator):
    """Turns any supported X into a dense numeric matrix."""

    def fit(self, X: Table, y: Column | None = None) -> "Embedder":
        self.encoder_ = FeatureEncoder(table := as_table(indexable(X)))
        self.encoder_.learn_basis(self.encoder_.transform(table))
        return self

    def transform(self, X: Table) -> np.ndarray:
        return self.encoder_.embed(self.encoder_.transform(as_table(indexable(X))))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags


class Binner(Versioned, TransformerMixin, BaseEstimator):
    """Numbers each column's quantile bins. Boosting would find them itself, but slowly once rows have weights."""

    def __init__(self, n_bins: int) -> None:
        self.n_bins = n_bins

    def fit(self, X: np.ndarray, y: Column | None = None) -> "Binner":
        levels = np.arange(1, self.n_bins) / self.n_bins
        self.edges_ = []
        for column in np.sort(X.T):
            distinct = np.unique(column).astype(float)
            ranks = np.unique(np.searchsorted(distinct, column[(levels * len(column)).astype(int)]))
            middles = (distinct[:-1] + distinct[1:]) / 2
            self.edges_.append(middles if len(distinct) <= self.n_bins else middles[ranks.clip(max=len(middles) - 1)])
        return self

    def transform(self, X: np.ndarray) -> np.ndarray:
        return np.stack([np.searchsorted(*pair).astype(np.uint8) for pair in zip(self.edges_, X.T, strict=True)], 1)


def default_estimator(task: str, n_rows: int) -> Pipeline:
    """On few rows, smaller trees on coarser bins are both faster and more accurate."""
    kind = HistGradientBoostingClassifier if task == CLASSIFICATION else HistGradientBoostingRegressor
    n_leaves, n_bins = int(np.clip(n_rows / 40, 4, 31)), int(np.clip(n_rows / 6, 16, 255))
    boost = kind(max_leaf_nodes=n_leaves, min_samples_leaf=5, early_stopping=False, random_state=0)
    return Pipeline([("embed", Embedder()), ("bin", Binner(n_bins)), ("boost", boost)])
