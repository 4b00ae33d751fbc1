"""Validation and encoding of what users pass to ``fit``."""

from skvalue.data.folds import Split
from skvalue.data.problem import Problem, build_problem

__all__ = ["Problem", "Split", "build_problem"]
