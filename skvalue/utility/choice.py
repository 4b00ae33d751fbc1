"""Choosing the fastest way to score subsets."""

from collections.abc import Callable

from sklearn.base import BaseEstimator

from skvalue._typing import Device, Matrix, Scoring
from skvalue.data import Problem
from skvalue.utility.base import Utility
from skvalue.utility.batched import BatchedUtility, reproducible_penalty
from skvalue.utility.refit import RefitUtility


def make_utility(
    problem: Problem,
    estimator: BaseEstimator | None = None,
    scoring: Scoring = None,
    *,
    n_jobs: int | None = None,
    device: Device = "cpu",
    precise: bool = False,
    lift: Callable[[Matrix], Matrix] | None = None,
) -> Utility:
    """Return the batched utility where it gives the estimator's own scores, and the refitting one elsewhere.

    With no ``scoring``, a user's classifier is scored by accuracy, the built-in one by the smoother Brier score, and
    regressors by R². ``precise`` and ``lift`` are for :class:`BatchedUtility`.
    """
    if scoring is None:
        scoring = "r2" if not problem.n_classes else "neg_brier_score" if estimator is None else "accuracy"
    # A callable may read the fitted estimator itself, so it gets a real one.
    if estimator is None or (isinstance(scoring, str) and reproducible_penalty(estimator, problem) is not None):
        return BatchedUtility(problem, estimator, scoring, device, precise=precise, lift=lift)
    return RefitUtility(problem, estimator, scoring, n_jobs)
