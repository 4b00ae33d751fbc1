"""How likely each label is to be right, from models that have not seen it."""

from dataclasses import replace
from typing import Any

import numpy as np

from skvalue.data import Problem
from skvalue.data.features import CHUNK_ROWS
from skvalue.evidence.experts import Expert, ForestExpert, LinearExpert, Rows
from skvalue.evidence.kernel import WHOLE_ROWS, KernelExpert
from skvalue.evidence.label_noise import LabelNoise
from skvalue.evidence.target_noise import TargetNoise

MIN_CLASS_ROWS = 4  # fewer cannot outvote their neighbours in a leaf
ORDINARY_LOG_ODDS = 2.0  # the least that a row gets when nothing is known against it
NOISE_ROWS, NOISE_CELLS = 3000, 30_000  # the noise model is fitted on at least so many rows, or rows times classes


class LabelEvidence:
    """Cross-fitted experts, stacked under a model of label noise. Numeric targets must be tamed.

    ``quick`` leaves out the forest and gives the kernel smaller cells.

    Attributes
    ----------
    log_odds : ndarray
        For each row of the problem, the log odds that its label is right.
    misfit : ndarray
        For each row, the experts' squared held-out error.
    class_shares : ndarray
        The estimated share of each true class in the pool.
    """

    def __init__(
        self, problem: Problem, *, n_jobs: int | None = None, device: Any = "cpu", quick: bool = False
    ) -> None:
        weights = problem.weights / problem.weights[problem.weights > 0].mean()
        self.quick, custom = quick, problem.given_splits is not None
        splits = problem.cross_splits(np.flatnonzero(weights > 0))
        targets = problem.codec.matrix(problem.y)
        rows = Rows(problem.features, problem.embedding, targets, weights, problem.units, splits, custom)
        self.kernel = KernelExpert(problem.seed, device, adapt=True, quick=quick)
        self.experts: list[Expert] = [LinearExpert(device), self.kernel]
        if not quick:
            self.experts.append(ForestExpert(problem.seed, n_jobs))
        if len(targets) <= WHOLE_ROWS and not quick:  # few rows can mislead the learned metric
            self.experts.append(KernelExpert(problem.seed, device, adapt=False))
        self.spread = None if problem.n_classes else ForestExpert(problem.seed + 1, n_jobs, rough=True)
        self.log_odds = self._judge(problem, rows)

    def _judge(self, problem: Problem, rows: Rows) -> np.ndarray:
        y, weights, self.level = problem.y, rows.weights, rows.targets.mean(axis=0)
        views = np.stack([expert.fit_predict(rows) - self.level for expert in self.experts])
        errors = np.nan_to_num(views.mean(axis=0) + self.level - rows.targets)
        self.misfit = np.square(errors).sum(axis=1)
        if self.spread is not None:
            spread = self.spread.fit_predict(replace(rows, targets=np.sqrt(np.abs(errors)))) ** 2
            views = np.concatenate([views, spread[None]])
        unjudged = np.isnan(views[..., 0]).all(axis=0)
        order = np.random.default_rng(problem.seed).permutation(np.flatnonzero(~unjudged & (weights > 0)))
        size = NOISE_ROWS if self.quick else max(NOISE_CELLS // max(problem.n_classes, 3), NOISE_ROWS)
        sample = np.r_[order[problem.known[order]][: size // 2], order[~problem.known[order]][:size]]
        self.noise = (LabelNoise() if problem.n_classes else TargetNoise()).fit(
            np.nan_to_num(views[:, sample]), y[sample], problem.known[sample], weights[sample]
        )
        # A row that no fold holds out, like the first block of a time series, counts as ordinary. So does a row of a
        # class too small for any model to have learned.
        if problem.n_classes and (learned := np.bincount(y)[y] >= MIN_CLASS_ROWS).any():
            unjudged |= ~learned
        log_odds, counts = self._weigh(views, y, weights * ~(problem.known | unjudged))
        if problem.n_classes:
            counts += np.bincount(y, weights * (unjudged & ~problem.known), problem.n_classes)
        self.class_shares = counts / counts.sum() if problem.n_classes else counts
        return np.where(unjudged, max(np.median(log_odds), ORDINARY_LOG_ODDS), log_odds)

    def _weigh(self, views: np.ndarray, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        chunks = (slice(start, start + CHUNK_ROWS) for start in range(0, len(y), CHUNK_ROWS))
        parts = [self.noise.judge(np.nan_to_num(views[:, c]), y[c], weights[c]) for c in chunks]
        return np.concatenate([odds for odds, _ in parts]), np.sum([counts for _, counts in parts], axis=0)

    def judge_new(self, features: Any, embedding: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return the log odds for encoded rows that took no part in fitting."""
        views = [expert.predict(features, embedding) - self.level for expert in self.experts]
        if self.spread is not None:
            views.append(self.spread.predict(features, embedding) ** 2)
        return self._weigh(np.stack(views), y, np.ones(len(y)))[0]
