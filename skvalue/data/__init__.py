"""Validation and encoding of what users pass to ``fit``."""

from skvalue.data.problem import Problem, Split, build_problem

__all__ = ["Problem", "Split", "build_problem"]
