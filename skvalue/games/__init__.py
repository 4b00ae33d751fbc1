"""Valuation by cooperative games: Shapley values and their relatives."""

from skvalue.games.banzhaf import DataBanzhaf
from skvalue.games.dul import DULShapley
from skvalue.games.function import value_players
from skvalue.games.knn import KNNShapley
from skvalue.games.learned import DeepSetsSurrogate, IndicatorSurrogate, SizeAwareSurrogate
from skvalue.games.least_core import LeastCore
from skvalue.games.leave_one_out import LeaveOneOut
from skvalue.games.shapley import BetaShapley, DataShapley

__all__ = [
    "BetaShapley",
    "DULShapley",
    "DataBanzhaf",
    "DataShapley",
    "DeepSetsSurrogate",
    "IndicatorSurrogate",
    "KNNShapley",
    "LeastCore",
    "LeaveOneOut",
    "SizeAwareSurrogate",
    "value_players",
]
