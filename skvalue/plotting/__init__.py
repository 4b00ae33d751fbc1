"""Displays in scikit-learn's style: a class method computes, and ``plot`` draws. They need matplotlib."""

from skvalue.plotting.curves import (
    AdditionCurveDisplay,
    DiscoveryCurveDisplay,
    RemovalCurveDisplay,
    SubsetSizeCurveDisplay,
)
from skvalue.plotting.review import ReviewProgressDisplay, TransitionMatrixDisplay
from skvalue.plotting.training import CheckpointDisplay, TrainingHistoryDisplay
from skvalue.plotting.values import SourceValueDisplay, ValueDistributionDisplay

__all__ = [
    "AdditionCurveDisplay",
    "CheckpointDisplay",
    "DiscoveryCurveDisplay",
    "RemovalCurveDisplay",
    "ReviewProgressDisplay",
    "SourceValueDisplay",
    "SubsetSizeCurveDisplay",
    "TrainingHistoryDisplay",
    "TransitionMatrixDisplay",
    "ValueDistributionDisplay",
]
