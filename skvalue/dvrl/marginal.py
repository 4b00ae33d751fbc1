"""The marginal information: what models that have not seen a row say about it."""

from typing import NamedTuple

import numpy as np
from scipy.special import logit, softmax

from skvalue._typing import Device, Matrix
from skvalue.data import Problem, Split
from skvalue.evidence.domain import both
from skvalue.evidence.inquiry import Inquiry
from skvalue.evidence.views import NewRows
from skvalue.utility.batched import BatchedUtility

LOGIT_LIMIT = 3.0  # the policy starts no surer than this, so that draws can still explore


class Marginal(NamedTuple):
    """For each row: the logit that the policy starts from, the network's extra inputs, and the log odds that its label
    is right and that it suits the target domain."""

    start: np.ndarray
    columns: np.ndarray
    right: np.ndarray
    suits: np.ndarray


class EvidenceMarginal:
    """Cross-fitted evidence about the label and, given a reference, about the domain."""

    def __init__(self, problem: Problem, inquiry: Inquiry) -> None:
        audit = problem.audit
        assert audit is not None
        self.inquiry, self.tame, self.is_shifted = inquiry, problem.tame, audit.shifted
        counts = problem.weights[problem.pool] @ audit.truth[problem.pool]
        self.class_shares = counts / counts.sum() if problem.n_classes else None
        self.departs = inquiry.departure is not None
        rows = problem.encoding.features, problem.embedding, problem.y
        self.fitted = self._combine(audit.log_odds, inquiry.log_ratios if self.departs else None, *rows)

    def _combine(
        self, right: np.ndarray, ratios: np.ndarray | None, features: Matrix, embedding: np.ndarray, y: np.ndarray
    ) -> Marginal:
        suits, columns = self.inquiry.domain.describe(features, embedding, self.tame(y))
        if ratios is not None:  # a label that is half as likely among trusted rows is wrong half of the time
            suits, columns[:, 1] = both(suits, logit(np.exp(ratios.clip(-30, -1e-9)))), np.tanh(ratios)
        return Marginal(both(right, suits), np.c_[np.tanh(right / LOGIT_LIMIT), columns], right, suits)

    def of_new(self, new: NewRows, y: np.ndarray) -> Marginal:
        inquiry, ratios = self.inquiry, None
        if inquiry.departure is not None:
            ratios = inquiry.departure.log_ratios(
                np.nan_to_num(inquiry.labels.views.predict(new)[:-1]), new.embedding, y
            )
        return self._combine(inquiry.judge_new(new, y).log_odds, ratios, new.features, new.embedding, y)


class ValidationMarginal:
    """As published: the errors of one predictor trained on the validation rows, and a policy that starts even."""

    class_shares, is_shifted, departs = None, False, False

    def __init__(self, problem: Problem, device: Device) -> None:
        utility = BatchedUtility(problem, None, "r2", device)
        errors, self.codec = problem.codec.matrix(problem.y), problem.codec
        for train, judges in problem.splits:
            models = utility.fit(np.ones((1, len(judges))), Split(judges, train))
            self.slopes, self.intercepts = utility.solver.coordinates.original(models.coefficients[0])
            errors[train] = self.of_new(
                NewRows(None, problem.encoding.features[train], problem.embedding[train]), problem.y[train]
            ).columns
        self.fitted = Marginal(np.zeros(len(errors)), errors, *np.full((2, len(errors)), np.inf))

    def of_new(self, new: NewRows, y: np.ndarray) -> Marginal:
        outputs = new.linear_features @ self.slopes.T + self.intercepts
        if self.codec.n_classes:
            outputs = softmax(np.c_[np.zeros(len(y)), outputs] if self.codec.n_classes == 2 else outputs, axis=1)
        return Marginal(np.zeros(len(y)), np.abs(self.codec.matrix(y) - outputs), *np.full((2, len(y)), np.inf))
