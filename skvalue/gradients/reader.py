"""Rows and targets as a network takes them."""

from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np
import pandas as pd
from skorch import NeuralNet
from torch import nn

from skvalue._typing import Matrix, Table
from skvalue.adapters.nets import has_one_logit, net_input
from skvalue.data import Problem
from skvalue.data.features import FeatureEncoder, as_numbers, as_table, stack
from skvalue.data.rows import indexable
from skvalue.data.targets import Tame

NOT_NUMBERS = "Your network gets X as it is, so X must be numeric and complete. Encode it, or pass none."

Network: TypeAlias = nn.Module | type[nn.Module] | NeuralNet


@dataclass(frozen=True)
class Reader:
    """The built-in network reads encoded rows and tamed targets. The user's, with no ``encoder``, reads X itself."""

    encoder: FeatureEncoder | None
    tame: Tame
    target_type: type

    @classmethod
    def of(cls, problem: Problem, estimator: Network | None) -> Self:
        target_type = np.int64 if problem.n_classes and not has_one_logit(estimator) else np.float32
        if estimator is None:
            return cls(problem.encoding.encoder, problem.tame, target_type)
        return cls(None, np.asarray, target_type)

    def _embedded(self, table: Matrix | pd.DataFrame) -> np.ndarray:
        assert self.encoder is not None
        return self.encoder.embed(self.encoder.transform(table))

    def inputs(self, X: Table) -> Matrix:
        X = indexable(X)
        if self.encoder is not None:
            return self._embedded(as_table(X))
        if (numbers := as_numbers(as_table(X))) is None:
            raise ValueError(NOT_NUMBERS)
        return net_input(numbers.reshape(np.shape(X)) if np.ndim(X) > 2 else numbers)

    def targets(self, y: np.ndarray) -> np.ndarray:
        return self.tame(y).astype(self.target_type)

    def rows(self, problem: Problem) -> tuple[Matrix, np.ndarray]:
        """All of a problem's rows and targets."""
        return problem.embedding if self.encoder else net_input(problem.inputs.arrays), self.targets(problem.y)

    def in_own_terms(self, problem: Problem) -> Problem:
        """A new problem in the encoding that the built-in network was trained on."""
        return (
            problem.seen_through(stack(list(map(self._embedded, problem.inputs.tables)))) if self.encoder else problem
        )
