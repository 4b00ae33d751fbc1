"""Valuation from the gradients of one training run."""

from skvalue.gradients.callback import CheckpointSelector
from skvalue.gradients.checksel import CheckSelSubsampler
from skvalue.gradients.grand import GraNdSubsampler
from skvalue.gradients.hostcp import HOSTCPSubsampler
from skvalue.gradients.influence import InfluenceFunction
from skvalue.gradients.mentor import MentorNet
from skvalue.gradients.reweight import LearningToReweight
from skvalue.gradients.tracin import TracIn

__all__ = [
    "CheckSelSubsampler",
    "CheckpointSelector",
    "GraNdSubsampler",
    "HOSTCPSubsampler",
    "InfluenceFunction",
    "LearningToReweight",
    "MentorNet",
    "TracIn",
]
