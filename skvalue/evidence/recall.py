"""Knowing a training row again. Models that were fitted to it would only repeat its label."""

import numpy as np
import pandas as pd

from skvalue._typing import Matrix, Table
from skvalue.data import Problem
from skvalue.data.features import fingerprints
from skvalue.data.rows import indexable
from skvalue.evidence.inquiry import Inquiry
from skvalue.evidence.views import NewRows


def _keys(hashes: np.ndarray, y: np.ndarray) -> np.ndarray:
    return hashes ^ pd.util.hash_array(y + 0.0)


class Recall:
    """What was found for each row of a pool while it was held out, by its features and its label."""

    def __init__(self, problem: Problem, found: np.ndarray) -> None:
        self.keys, first = np.unique(_keys(problem.encoding.hashes, problem.y)[problem.pool], return_index=True)
        self.found = found[first]

    def __call__(self, features: Matrix, y: np.ndarray, otherwise: np.ndarray) -> np.ndarray:
        keys = _keys(fingerprints(features), y)
        places = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        return np.where(self.keys[places] == keys, self.found[places], otherwise)


class Flagger:
    """Flags the new rows whose labels are as doubtful as one that the audit flagged."""

    def __init__(self, problem: Problem, labels: Inquiry) -> None:
        assert problem.audit is not None
        self.encoder, self.labels = problem.encoding.encoder, labels
        self.recall = Recall(problem, problem.audit.flagged[problem.pool])
        self.highest = problem.audit.log_odds[problem.audit.flagged].max(initial=-np.inf)

    def __call__(self, X: Table, table: Matrix | pd.DataFrame, y: np.ndarray, seen: np.ndarray | None) -> np.ndarray:
        """``seen`` holds a network's features, if the audit was made on those."""
        features = self.encoder.transform(table)
        new = NewRows(indexable(X), *((features, self.encoder.embed(features)) if seen is None else (seen, seen)))
        return self.recall(features, y, self.labels.judge_new(new, y).log_odds <= self.highest)
