"""Find out what each training row is worth, and train better models with the answer."""

from skvalue.compose import Pipeline, ValuedClassifier, ValuedRegressor, make_pipeline
from skvalue.dvrl import DVRLWeighter

__version__ = "0.1.0"

__all__ = ["DVRLWeighter", "Pipeline", "ValuedClassifier", "ValuedRegressor", "make_pipeline"]
