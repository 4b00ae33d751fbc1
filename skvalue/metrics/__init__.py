"""Evidence of whether a valuation helped."""

from skvalue.metrics.comparison import compare
from skvalue.metrics.curves import addition_curve, datamodeling_score, discovery_curve, removal_curve, subset_size_curve

__all__ = ["addition_curve", "compare", "datamodeling_score", "discovery_curve", "removal_curve", "subset_size_curve"]
