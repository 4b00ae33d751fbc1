"""Evidence of whether a valuation helped."""

from skvalue.metrics.comparison import compare
from skvalue.metrics.curves import addition_curve, discovery_curve, removal_curve, subset_size_curve

__all__ = ["addition_curve", "compare", "discovery_curve", "removal_curve", "subset_size_curve"]
