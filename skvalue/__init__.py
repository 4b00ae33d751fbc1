"""Find out what each training row is worth, and train better models with the answer."""

from skvalue.compose import Pipeline, ValuedClassifier, ValuedRegressor, make_pipeline
from skvalue.dvrl import DVRLWeighter
from skvalue.games import (
    BetaShapley,
    DataBanzhaf,
    DataShapley,
    DeepSetsSurrogate,
    DULShapley,
    IndicatorSurrogate,
    KNNShapley,
    LeastCore,
    LeaveOneOut,
    SizeAwareSurrogate,
    value_players,
)
from skvalue.model_selection import TrustedKFold

__version__ = "0.1.0"
