"""Which rows a set of values shows to be harmful."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from skvalue.data import Problem
from skvalue.evidence import DOUBTED
from skvalue.evidence.domain import DomainEvidence
from skvalue.evidence.labels import LabelEvidence

LOW = 0.6  # a value below this quantile of its class is low enough to confirm a doubt


def label_evidence(problem: Problem, device: Any) -> LabelEvidence:
    if "labels" not in problem.memo:
        problem.memo["labels"] = LabelEvidence(problem.tamed, device=device, quick=True)
    return problem.memo["labels"]


def doubted(problem: Problem, device: Any) -> np.ndarray:
    """Mask over all rows of the labels that held-out models doubt."""
    return np.asarray(expit(label_evidence(problem, device).log_odds) < DOUBTED) & ~problem.known


def is_shifted(problem: Problem, device: Any) -> bool:
    """Tell whether the reference rows come from another domain."""
    if "shifted" not in problem.memo:
        labels = label_evidence(problem, device)
        domain = DomainEvidence(problem.tamed, expit(labels.log_odds), labels.misfit, device)
        problem.memo["shifted"] = domain.target is not None
    return bool(problem.memo["shifted"])


def find_harmful(problem: Problem, values: np.ndarray, device: Any) -> np.ndarray:
    """Return a mask over the pool.

    A value's sign is no guide: on clean data, noise and hard but right rows make up to half of the values negative.
    So a row is harmful when its value is low for its class and held-out models also doubt its label. Only where the
    reference comes from another domain does a negative value suffice.
    """
    right = expit(label_evidence(problem, device).log_odds[problem.pool])
    classes = problem.y[problem.pool] if problem.n_classes else np.zeros(len(values))
    ranks = pd.Series(values).groupby(classes).rank(pct=True, method="min").to_numpy()
    harmful = (right < DOUBTED) & (ranks < max(LOW, 1.2 - right.mean()))
    if is_shifted(problem, device):
        harmful |= (values < 0) & (ranks < 0.9)
    return harmful & np.isin(classes, classes[~harmful])
