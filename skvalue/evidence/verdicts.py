"""Gathering the judgements of the parts of a pool into one audit."""

import numpy as np
import pandas as pd

from skvalue.data import Problem
from skvalue.data.audit import Audit
from skvalue.evidence.rates import Judgement, Share

KEPT_ROWS = 5  # of each class, whatever is thought of them: enough for a later five-fold split


class Verdicts:
    """Every row starts as unjudged, with the label that it was given."""

    def __init__(self, problem: Problem) -> None:
        self.y, self.known, self.n_classes = problem.y, problem.folds.known, problem.n_classes
        self.codec = problem.codec
        self.whole = Judgement(
            np.full(len(self.y), np.nan), np.ones(len(self.y)), self._given(self.y), self._given(self.y)
        )
        self.doubted = np.zeros(len(self.y), bool)
        self.counts = np.zeros(5)  # of the judged rows, and of each part of their Share

    def _given(self, y: np.ndarray) -> np.ndarray:
        return self.codec.matrix(y) if self.n_classes else y[:, None].copy()

    def record(self, rows: np.ndarray, judgement: Judgement, share: Share, doubted: np.ndarray | None = None) -> None:
        for whole, some in zip(self.whole, judgement, strict=True):
            whole[rows] = some
        self.doubted[rows] = share.rate > 0 if doubted is None else doubted
        self.counts += len(rows) * np.array([1, *share])

    def _spare(self) -> np.ndarray:
        """Count as ordinary a row that no fold holds out, like the first block of a time series. So too the likeliest
        rows of a class, which may be too rare for any model to have learned it; return the mask of those."""
        log_odds, kept = self.whole.log_odds, np.zeros(len(self.y), bool)
        ordinary, spared = max(np.nanmedian(log_odds), 0), np.isnan(log_odds)
        log_odds[spared] = np.where(self.known[spared], np.inf, -np.inf)
        for rows in pd.Series(self.y).groupby(self.y).indices.values() if self.n_classes else ():
            kept[rows[np.argpartition(-log_odds[rows], min(KEPT_ROWS, len(rows)) - 1)[:KEPT_ROWS]]] = True
        spared |= kept & (log_odds <= 0)
        log_odds[spared & ~self.known] = ordinary
        self.whole.truth[spared], self.doubted[spared] = self._given(self.y[spared]), False
        return kept

    def close(self, rate: float | None) -> Audit:
        """``rate`` is the share of wrong labels if the user has fixed it."""
        kept = self._spare()
        self.whole.credit[~self.doubted] = 1
        found, low, high = (self.counts[1:4] / self.counts[0]).tolist()
        suspects, flagged = np.flatnonzero(self.doubted & ~kept), np.zeros(len(self.y), bool)
        log_odds = self.whole.log_odds[suspects]
        count = self.counts[4] if rate is None else rate * self.counts[0]
        flagged[suspects[np.argsort(log_odds, kind="stable")[: round(count)]]] = True
        estimate = (found, (low, high)) if rate is None else (rate, (rate, rate))
        return Audit(*self.whole, self.doubted, flagged, *estimate)
