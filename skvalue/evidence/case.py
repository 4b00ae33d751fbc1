"""The rows of a problem with all that was said of them."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.stats import rankdata

from skvalue.data import Problem
from skvalue.data.votes import Votes
from skvalue.evidence.findings import Finding
from skvalue.evidence.views import Views

PICKED = 3.0  # standard errors


class Case(NamedTuple):
    """The arrays and the votes cover ``rows`` of the problem, which are those that have weight."""

    problem: Problem
    rows: np.ndarray
    votes: Votes
    y: np.ndarray
    first: np.ndarray  # the label before any check
    pool: np.ndarray  # mask of the rows whose truth is not known
    checked: np.ndarray  # mask of the trusted rows that have answers
    experts: Views
    views: np.ndarray  # held out, and learned from the first labels
    finding: Finding  # of the experts alone

    @property
    def is_informative(self) -> bool:
        """Whether the checked rows can show how errors arise. If all had to be corrected, they were picked for that."""
        return bool((self.first == self.y)[self.checked].any())

    @property
    def is_picked(self) -> bool:
        """Whether the checked rows are no fair sample, being more or less suspect than the others."""
        if not self.checked.any():
            return False
        compared = self.checked | self.pool
        lead = rankdata(self.finding.judgement.log_odds[compared])[self.checked[compared]].mean() / compared.sum() - 0.5
        return bool(abs(lead) * np.sqrt(12 * self.checked.sum()) > PICKED or not self.is_informative)

    @property
    def has_sources(self) -> bool:
        """Whether several annotators share the rows between them."""
        return len(np.unique(self.votes.annotators)) > 1 and np.bincount(self.votes.rows).max() == 1

    def rival_odds(self, finding: Finding, log_odds: float) -> float:
        """The log odds of a model of the checked rows against a finding. It has no case if neither shows an error."""
        return log_odds if finding.share.rate or (self.first != self.y).any() else -np.inf

    def said(self) -> sparse.csr_array:
        return self.votes.shares(len(self.y), self.problem.n_classes)

    def retaught(self, lesson: np.ndarray) -> tuple[Views, np.ndarray]:
        return self.experts.retaught(self.problem, self.rows, lesson, self.views)
