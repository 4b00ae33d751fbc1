"""What the subsamplers share: a size, dropping harmful rows first, and choosing from new data."""

from abc import abstractmethod
from numbers import Integral
from typing import ClassVar

import numpy as np

from skvalue._sklearn import Interval, RealNotInt
from skvalue._typing import Column, Constraints, Params, Table
from skvalue.base import BaseValuator
from skvalue.data import Problem, build_problem
from skvalue.data.problem import FitData
from skvalue.runtime.numerics import numerics
from skvalue.selection.quotas import resolve_size, tilt
from skvalue.weighting.weights import Weighing

SUBSET_SIZE = [Interval(Integral, 1, None, closed="left"), Interval(RealNotInt, 0, 1, closed="right")]


class Subsampler(BaseValuator):
    """Base class of the valuators that give ``subset_size`` rows a weight, and the rest none.

    A subclass implements ``_value``, ``_choose`` and ``_appraise_new``.
    """

    _parameter_constraints: ClassVar[Constraints] = {
        **BaseValuator._parameter_constraints,
        "subset_size": SUBSET_SIZE,
        "drop_harmful": ["boolean"],
    }
    subset_size: float
    drop_harmful: bool

    @abstractmethod
    def _choose(self, problem: Problem, rows: np.ndarray, values: np.ndarray, size: int) -> np.ndarray:
        """Return the positions within ``rows`` of ``size`` of them, which add most to the trusted rows."""

    @abstractmethod
    def _appraise_new(self, problem: Problem) -> tuple[Problem, np.ndarray]:
        """Return a new problem with its audit, and the values of its pool by what ``fit`` has learned."""

    @staticmethod
    def _given(problem: Problem) -> np.ndarray:
        """The trusted rows, which are in the subset already."""
        return problem.reference[problem.reference < problem.n_rows]

    def _choose_weighted(
        self, problem: Problem, rows: np.ndarray, values: np.ndarray, size: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The same with a weight for each chosen row."""
        return self._choose(problem, rows, values, size), np.ones(size)

    def _check(self, problem: Problem) -> None:
        super()._check(problem)
        resolve_size(self.subset_size, len(problem.pool))

    def _harmful(self, problem: Problem, values: np.ndarray) -> np.ndarray:
        """Mask over the pool. By default the values measure novelty and not help, so they have no say."""
        return np.zeros(len(values), bool) if problem.audit is None else problem.audit.flagged[problem.pool]

    def _weigh(self, problem: Problem, values: np.ndarray) -> Weighing:
        size, harmful = resolve_size(self.subset_size, len(problem.pool)), self._harmful(problem, values)
        allowed = np.flatnonzero(~(harmful & self.drop_harmful))
        if len(allowed) <= size:
            chosen, counts = np.lexsort((-values, harmful))[:size], np.ones(size)
        else:
            chosen, counts = self._choose_weighted(problem, problem.pool[allowed], values[allowed], size)
            chosen = allowed[chosen]
        weights, y = np.zeros(len(values)), problem.y[problem.pool]
        weights[chosen] = counts if problem.n_classes or not self.drop_harmful else tilt(y[chosen], y[~harmful])
        return Weighing(weights, harmful)

    def select(
        self,
        X: Table,
        y: Column | None = None,
        *,
        X_val: Table | None = None,
        y_val: Column | None = None,
        score_params: Params | None = None,
    ) -> np.ndarray:
        """Choose ``subset_size`` rows of a data set, without training a network on it.

        After ``set_params(subset_size=...)`` this also gives the training set's subset at another size.

        Parameters
        ----------
        X : table of length n_samples
            Rows with the columns seen in :meth:`fit`.
        y : array-like of shape (n_samples,)
            Their labels, of the classes seen in :meth:`fit`, or their targets. None takes them from a Dataset.
        X_val, y_val : like X and y, default=None
            Rows to value against, in place of those that ``fit`` used.
        score_params : dict, default=None
            Per-row data of ``X_val`` for the objective.

        Returns
        -------
        indices : ndarray
            Sorted positions in X.
        """
        self._validate_params()
        X, codec, seed = self._checked(X), self._codec, self._fit_seed
        held = FitData(X_val=X_val, y_val=y_val, score_params=score_params)
        problem = build_problem(X, y, codec=codec, seed=seed, sketch=self._sketches(), **held)
        resolve_size(self.subset_size, len(problem.pool))
        with numerics():
            return np.flatnonzero(self._weigh(*self._appraise_new(problem)).weights)
