"""Which rows a set of values shows to be harmful."""

import numpy as np
import pandas as pd

from skvalue.data import Problem
from skvalue.data.audit import Audit
from skvalue.weighting.weights import NEGLIGIBLE, Weighing

TOP = 0.9  # of each class, the rows above this quantile are kept whatever their sign


def _quantile(values: np.ndarray, classes: np.ndarray, share: float) -> np.ndarray:
    """For each row, a quantile of its class's values."""
    return np.asarray(pd.Series(values).groupby(classes).transform("quantile", share))


def _alone(values: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Hard but right rows make up to half of the values negative. So a harmful one must also lie further below its
    class's median than the best rows lie above it."""
    middle = _quantile(values, classes, 0.5)
    return np.asarray(values < np.minimum(0, 2 * middle - _quantile(values, classes, TOP)))


def _audited(values: np.ndarray, classes: np.ndarray, audit: Audit, pool: np.ndarray) -> Weighing:
    flagged, credit = audit.flagged[pool], audit.credit[pool]
    # A row that is worth more than most of its class is cleared, unless its label is surely wrong.
    cleared = flagged & (credit > NEGLIGIBLE) & (values > _quantile(np.where(flagged, np.nan, values), classes, 0.5))
    foreign = audit.shifted & (values < np.minimum(0, _quantile(values, classes, TOP)))
    weights = 1 + (audit.adaptation.strength if audit.adaptation else 0) * (~foreign / np.mean(~foreign) - 1)
    return Weighing(weights, (flagged & ~cleared) | foreign, np.where(cleared, 1, credit))


def weigh_values(problem: Problem, values: np.ndarray) -> Weighing:
    """Weigh the pool by its values and its audit. Only under a domain shift does a negative value suffice."""
    classes = problem.y[problem.pool] if problem.n_classes else np.zeros(len(values))
    if problem.audit is not None:
        return _audited(values, classes, problem.audit, problem.pool)
    harmful = _alone(values, classes)
    return Weighing((~harmful).astype(float), harmful)
