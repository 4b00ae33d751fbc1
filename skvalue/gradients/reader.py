"""Rows and targets as a network takes them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from sklearn.frozen import FrozenEstimator

from skvalue._typing import Matrix, Table
from skvalue.adapters.feeds import Rows, kind_of, row_cells
from skvalue.data import Problem
from skvalue.data.features import FeatureEncoder, as_numbers, as_table, stack
from skvalue.data.records import WIDTH, Records, is_records, lazily
from skvalue.data.rows import indexable
from skvalue.data.targets import Tame
from skvalue.gradients.networks import Network, looks_up

NOT_NUMBERS = "Your network gets X as it is, so X must be numeric and complete. Encode it, or pass none."


@dataclass(frozen=True)
class Reader:
    """The built-in network reads encoded rows and tamed targets. The user's, with no ``encoder``, reads X itself.

    Rows are opaque if their raw numbers say little of their labels, as those of images and tokens do.
    """

    encoder: FeatureEncoder | None
    targets: Tame
    is_opaque: bool = False

    @classmethod
    def of(cls, problem: Problem, estimator: Network | None) -> Self:
        if estimator is None:
            return cls(problem.encoding.encoder, problem.tame)
        X, classes = _own_rows(problem), problem.codec.classes
        is_opaque = X.ndim != 2 or (isinstance(X, Records) and row_cells(X) > WIDTH)
        # A trained net knows its classes by the numbers that they are, also where y lacks some.
        is_numbered = isinstance(estimator, FrozenEstimator) and classes is not None and classes.dtype.kind in "iu"
        targets = classes.take if classes is not None and is_numbered and classes.min() >= 0 else np.asarray
        return cls(None, targets, is_opaque or (kind_of(X) == "i" and looks_up(estimator)))

    def _embedded(self, table: Matrix | pd.DataFrame) -> np.ndarray:
        assert self.encoder is not None
        return self.encoder.embed(self.encoder.transform(table))

    def inputs(self, X: Table) -> Rows:
        X = indexable(X)
        if self.encoder is not None:
            return self._embedded(as_table(X))
        if (numbers := as_numbers(as_table(lazily(X)))) is None:
            raise ValueError(NOT_NUMBERS)
        return Records.of(X) if is_records(lazily(X)) else numbers

    def rows(self, problem: Problem) -> tuple[Rows, np.ndarray]:
        """All of a problem's rows and targets."""
        return problem.embedding if self.encoder else _own_rows(problem), self.targets(problem.y)

    def in_own_terms(self, problem: Problem) -> Problem:
        """A new problem in the encoding that the built-in network was trained on."""
        return (
            problem.seen_through(stack(list(map(self._embedded, problem.inputs.tables)))) if self.encoder else problem
        )


def _own_rows(problem: Problem) -> Rows:
    if problem.inputs.numbers is not None:
        return problem.inputs.numbers
    return Records.of(*(X for X in (problem.X, problem.X_val) if X is not None))
