"""The default surrogate: each player has an effect that changes smoothly with the size of the subset."""

from typing import Self

import numpy as np
import torch

from skvalue.games.learned.base import CrossFit, Players, Surrogate
from skvalue.games.learned.sample import Sample
from skvalue.games.learned.semivalues import Semivalue

N_SHAPES = 3  # an effect's course over log size: level, slope and bend
MAX_OWN_EFFECTS = 1200  # the solve is cubic in these; beyond it the residual correction alone tells players apart
MAX_WORK = 1e11  # multiplications for the Gram matrix
EVIDENCE_STEPS = 8


class SizeAwareSurrogate(Surrogate):
    """Bayesian linear model of a subset's deviation from the mean utility of its size.

    The deviation is a sum of the members' effects. An effect shrinks with size as the sample's own spread does, and
    has a part predicted from the row's traits (its label, its influence on a linear model, its agreement with the
    validation rows) and a part of its own. How far to trust each part is fitted by marginal likelihood.

    Parameters
    ----------
    use_traits : bool, default=True
        Whether like rows share strength.
    """

    def __init__(self, use_traits: bool = True) -> None:
        self.use_traits = use_traits

    def _design(self, sample: Sample) -> np.ndarray:
        """Columns ordered by shape within trait, and then by shape within player."""
        sizes = sample.sizes
        shapes = (self.shapes_[sizes] / self.spread_[sizes, None]).astype(np.float32)
        parts = [sample.member_sums(self.traits_).astype(np.float32)[:, :, None] * shapes[:, None]]
        if self.n_own_:
            centred = sample.masks() - (sizes[:, None] / sample.n_players).astype(np.float32)
            parts.append(centred[:, :, None] * shapes[:, None, : self.n_own_])
        return np.hstack([part.reshape(len(sample), -1) for part in parts])

    def fit(self, sample: Sample, players: Players) -> Self:
        self._fit(sample, players)
        return self

    def _fit(self, sample: Sample, players: Players) -> np.ndarray:
        n, logs = sample.n_players, np.log1p(sample.sizes)
        self.trend_, self.spread_ = sample.trend, sample.spread
        sizes = np.arange(n + 1).clip(max(sample.sizes.min(), 1), max(min(sample.sizes.max(), n - 1), 1))
        # The few largest subsets stand for most of the sizes, so no slope or bend is extrapolated to them.
        course = (np.minimum(np.log1p(sizes), np.quantile(logs, 0.8 if n > len(sample) else 1)) - logs.mean()) / (
            logs.std() + 1e-9
        )
        scale = (
            self.spread_
            / np.sqrt(sizes * np.maximum(1 - sizes / n, 0.3))
            * (sizes / np.maximum(np.arange(n + 1), sizes))
        )
        self.shapes_ = scale[:, None] * np.stack([np.ones(n + 1), course, (course**2 - 1) / 2], axis=1)
        self.traits_ = players.traits if self.use_traits else np.zeros((n, 0))
        affordable = min(MAX_OWN_EFFECTS, (MAX_WORK / len(sample)) ** 0.5, len(sample) / 4)
        self.n_own_ = int(min(N_SHAPES, max(affordable // n, n <= MAX_OWN_EFFECTS and not self.traits_.size)))
        groups = np.r_[
            np.tile(np.arange(N_SHAPES), self.traits_.shape[1]), np.tile(N_SHAPES + np.arange(self.n_own_), n)
        ]
        design = torch.from_numpy(self._design(sample))
        targets = sample.deviations / self.spread_[sample.sizes]
        gram, moments = (design.T @ design).double(), (design.T @ torch.tensor(targets).float()).double()
        priors, noise = np.array([0.03, 0.01, 0.003] * 2), 0.7
        for _ in range(EVIDENCE_STEPS):
            precision = torch.tensor(noise / priors[groups])
            inverse = torch.cholesky_inverse(torch.linalg.cholesky(gram + (precision + 1e-5 * gram.diag()).diag()))
            self.coef_, self.covariance_ = (inverse @ moments).numpy(), noise * inverse.numpy()
            # MacKay's updates, with one pseudo-observation so that no prior collapses to zero.
            determined = (1 - precision * inverse.diagonal()).numpy()
            priors = (np.bincount(groups, self.coef_**2, 6) + 0.002) / (np.bincount(groups, determined, 6) + 1)
            error = targets @ targets - self.coef_ @ (2 * moments.numpy() - gram.numpy() @ self.coef_)
            noise = max(error / max(len(sample) - determined.sum(), 1), 1e-3)
        self.inverse_ = inverse.float().numpy()
        return design.numpy()

    def predict(self, sample: Sample) -> np.ndarray:
        return self.trend_[sample.sizes] + self.spread_[sample.sizes] * (self._design(sample) @ self.coef_)

    def _shape_values(self, semivalue: Semivalue) -> np.ndarray:
        """The value of a player whose effect is each shape."""
        n = len(self.traits_)
        sizes = np.arange(n + 1.0)
        return (semivalue.contrast_factors(n) * sizes * (n - sizes) / (n * (n - 1))) @ self.shapes_

    def _parts(self, coefficients: np.ndarray, worth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        shared, own = np.split(coefficients, [self.traits_.shape[1] * N_SHAPES])
        return self.traits_ @ (shared.reshape(-1, N_SHAPES) @ worth), own.reshape(len(self.traits_), -1) @ worth[
            : self.n_own_
        ]

    def values(self, semivalue: Semivalue) -> tuple[np.ndarray, float]:
        return np.add(*self._parts(self.coef_, self._shape_values(semivalue))), 0.0

    def cross_fit(self, sample: Sample, players: Players, semivalue: Semivalue) -> CrossFit:
        """Leave out one subset at a time, which a linear model can do without refitting."""
        design, spread = self._fit(sample, players), self.spread_[sample.sizes]
        pulls = (torch.from_numpy(design) @ torch.from_numpy(self.inverse_)).numpy()
        leverages = np.einsum("ij,ij->i", pulls, design).clip(max=0.99)
        residuals = (sample.deviations / spread - design @ self.coef_.astype(np.float32)) / (1 - leverages)
        worth = self._shape_values(semivalue)
        shared, own = self._parts(self.coef_ - residuals.astype(np.float32) @ pulls / len(sample), worth)
        n_traits = self.traits_.shape[1]
        block = self.covariance_[: n_traits * N_SHAPES, : n_traits * N_SHAPES].reshape(
            n_traits, N_SHAPES, n_traits, N_SHAPES
        )
        doubt = ((self.traits_ @ np.einsum("aibj,i,j->ab", block, worth, worth)) * self.traits_).sum(axis=1)
        return CrossFit(sample.scores - residuals * spread, shared + own, 0.0, shared, doubt)
