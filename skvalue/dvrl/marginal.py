"""The marginal information: what models that have not seen a row say about it."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, softmax

from skvalue.data import Problem, Split
from skvalue.data.features import linear_view
from skvalue.evidence.domain import DomainEvidence, both
from skvalue.evidence.labels import LabelEvidence
from skvalue.utility.batched import BatchedUtility

LOGIT_LIMIT = 3.0  # the policy starts no surer than this, so that draws can still explore


class Marginal(NamedTuple):
    """For each row: the logit that the policy starts from, the network's extra inputs, and the label's log odds."""

    start: np.ndarray
    columns: np.ndarray
    right: np.ndarray


class EvidenceMarginal:
    """Cross-fitted evidence about the label and, given a reference, about the domain."""

    def __init__(self, problem: Problem, n_jobs: int | None, device: Any) -> None:
        self.tame, problem = problem.tame, problem.tamed
        self.labels = LabelEvidence(problem, n_jobs=n_jobs, device=device)
        self.domain = DomainEvidence(problem, expit(self.labels.log_odds), self.labels.misfit, device)
        self.class_shares: np.ndarray | None = self.labels.class_shares
        self.is_shifted = self.domain.target is not None
        self.fitted = self._combine(self.labels.log_odds, problem.features, problem.embedding, problem.y)

    def _combine(self, right: np.ndarray, features: Any, embedding: np.ndarray, y: np.ndarray) -> Marginal:
        suits, columns = self.domain.describe(features, embedding, y)
        start = both(right, suits)
        return Marginal(start, np.c_[np.tanh(right / LOGIT_LIMIT), columns], right if self.is_shifted else start)

    def of_new(self, features: Any, embedding: np.ndarray, y: np.ndarray) -> Marginal:
        y = self.tame(y)
        return self._combine(self.labels.judge_new(features, embedding, y), features, embedding, y)


class ValidationMarginal:
    """The published form: the errors of one predictor trained on the validation rows, and a policy that starts even."""

    class_shares, is_shifted = None, False

    def __init__(self, problem: Problem, device: Any) -> None:
        utility = BatchedUtility(problem, None, "r2", device)
        errors, self.codec = problem.codec.matrix(problem.y), problem.codec
        for train, judges in problem.splits:
            models = utility.fit(np.ones((1, len(judges))), Split(judges, train))
            self.slopes, self.intercepts = utility.solver.coordinates.original(models.coefficients[0])
            errors[train] = self.of_new(problem.features[train], problem.embedding[train], problem.y[train]).columns
        self.fitted = Marginal(np.zeros(len(errors)), errors, np.full(len(errors), np.inf))

    def of_new(self, features: Any, embedding: Any, y: np.ndarray) -> Marginal:
        outputs = linear_view(features, embedding) @ self.slopes.T + self.intercepts
        if self.codec.n_classes:
            outputs = softmax(np.c_[np.zeros(len(y)), outputs] if self.codec.n_classes == 2 else outputs, axis=1)
        return Marginal(np.zeros(len(y)), np.abs(self.codec.matrix(y) - outputs), np.full(len(y), np.inf))
