"""Training on valued rows, with the weights passed on exactly."""

from skvalue.compose.meta import ValuedClassifier, ValuedRegressor
from skvalue.compose.pipeline import Pipeline, make_pipeline

__all__ = ["Pipeline", "ValuedClassifier", "ValuedRegressor", "make_pipeline"]
