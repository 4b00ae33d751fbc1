"""Find out what each training row is worth, and train better models with the answer."""

from skvalue import datasets, metrics, plotting
from skvalue.audit import LabelAuditor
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
from skvalue.gradients import CheckSelSubsampler, GraNdSubsampler, InfluenceFunction, LearningToReweight, TracIn
from skvalue.metrics import compare
from skvalue.model_selection import TrustedKFold
from skvalue.selection import KCenterSubsampler

__version__ = "0.3.0"

__all__ = [
    "BetaShapley",
    "CheckSelSubsampler",
    "DULShapley",
    "DVRLWeighter",
    "DataBanzhaf",
    "DataShapley",
    "DeepSetsSurrogate",
    "GraNdSubsampler",
    "IndicatorSurrogate",
    "InfluenceFunction",
    "KCenterSubsampler",
    "KNNShapley",
    "LabelAuditor",
    "LearningToReweight",
    "LeastCore",
    "LeaveOneOut",
    "Pipeline",
    "SizeAwareSurrogate",
    "TracIn",
    "TrustedKFold",
    "ValuedClassifier",
    "ValuedRegressor",
    "compare",
    "datasets",
    "make_pipeline",
    "metrics",
    "plotting",
    "value_players",
]


def __getattr__(name: str) -> type:
    if name != "CheckpointSelector":
        raise AttributeError(f"module 'skvalue' has no attribute {name!r}")
    from skvalue.gradients.callback import CheckpointSelector  # a skorch callback, so importing it loads torch

    return CheckpointSelector
