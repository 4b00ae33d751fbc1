"""Surrogates: models of a utility, learned from a sample of its subsets."""

from skvalue.utility.learned.deep_sets import DeepSetsSurrogate
from skvalue.utility.learned.indicator import IndicatorSurrogate
from skvalue.utility.learned.size_aware import SizeAwareSurrogate

__all__ = ["DeepSetsSurrogate", "IndicatorSurrogate", "SizeAwareSurrogate"]
