"""Surrogates: models of a utility, learned from a sample of its subsets."""

from skvalue.games.learned.deep_sets import DeepSetsSurrogate
from skvalue.games.learned.indicator import IndicatorSurrogate
from skvalue.games.learned.size_aware import SizeAwareSurrogate

__all__ = ["DeepSetsSurrogate", "IndicatorSurrogate", "SizeAwareSurrogate"]
