"""Find out what each training row is worth, and train better models with the answer."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from skvalue import datasets, metrics, plotting
    from skvalue.audit import LabelAuditor
    from skvalue.compose import Pipeline, ValuedClassifier, ValuedRegressor, make_pipeline
    from skvalue.data.votes import votes_from_long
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
    from skvalue.gradients import (
        CheckpointSelector,
        CheckSelSubsampler,
        GraNdSubsampler,
        HOSTCPSubsampler,
        InfluenceFunction,
        LearningToReweight,
        MentorNet,
        TracIn,
    )
    from skvalue.metrics import compare
    from skvalue.model_selection import TrustedKFold
    from skvalue.selection import KCenterSubsampler

__version__ = "0.3.0"

__all__ = [
    "BetaShapley",
    "CheckSelSubsampler",
    "CheckpointSelector",
    "DULShapley",
    "DVRLWeighter",
    "DataBanzhaf",
    "DataShapley",
    "DeepSetsSurrogate",
    "GraNdSubsampler",
    "HOSTCPSubsampler",
    "IndicatorSurrogate",
    "InfluenceFunction",
    "KCenterSubsampler",
    "KNNShapley",
    "LabelAuditor",
    "LearningToReweight",
    "LeastCore",
    "LeaveOneOut",
    "MentorNet",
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
    "votes_from_long",
]


# Each name is imported when it is first used, so that a process that only serves an exported model never loads torch.
_HOMES = {
    "audit": "LabelAuditor",
    "compose": "Pipeline ValuedClassifier ValuedRegressor make_pipeline",
    "data.votes": "votes_from_long",
    "dvrl": "DVRLWeighter",
    "games": "BetaShapley DULShapley DataBanzhaf DataShapley KNNShapley LeastCore LeaveOneOut value_players",
    "games.learned": "DeepSetsSurrogate IndicatorSurrogate SizeAwareSurrogate",
    "gradients": "CheckSelSubsampler CheckpointSelector GraNdSubsampler HOSTCPSubsampler InfluenceFunction "
    "LearningToReweight MentorNet TracIn",
    "metrics": "compare",
    "model_selection": "TrustedKFold",
    "selection": "KCenterSubsampler",
}
_HOME_OF = {name: module for module, names in _HOMES.items() for name in names.split()}


def __getattr__(name: str) -> object:
    if name in _HOME_OF:
        return globals().setdefault(name, getattr(import_module(f"skvalue.{_HOME_OF[name]}"), name))
    if name in (*_HOMES, "base", "datasets", "plotting"):
        return import_module(f"skvalue.{name}")
    raise AttributeError(f"module 'skvalue' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
