"""Playing the selection policy, and estimating the gradient of its reward."""

import numpy as np
from scipy.special import expit, log_softmax
from sklearn.base import BaseEstimator
from torch import Tensor

from skvalue._typing import Device, Scoring
from skvalue.data import Problem, Split
from skvalue.dvrl.marginal import EvidenceMarginal, ValidationMarginal
from skvalue.utility.base import Utility
from skvalue.utility.batched import BatchedUtility
from skvalue.utility.choice import make_utility
from skvalue.utility.probe import advantage, judge_weights
from skvalue.utility.scoring import probabilities

SHIFT_PENALTY = 2.0  # under shift, a predictor that cannot interpolate lets every row's weight count
# Of the held-out loss, with a shift and without. Smaller gains suit only the linear model, and spoil the ranking.
MIN_GAIN = {True: 0.1, False: 0.25}
TEMPERATURES = np.geomspace(0.25, 4, 17)
MAX_STAND_IN = 2.5  # rows of the pool that one row of a batch counts for
NUDGE = 0.01  # the judges' share of the training weight when the reward's slope is measured
HELD_OUT_DRAWS = 6  # a score that is not a mean over rows gets its standard error from this many draws


def score_function(draws: np.ndarray, chances: np.ndarray, advantages: np.ndarray) -> np.ndarray:
    """The REINFORCE estimate of the reward's gradient for each selection logit."""
    return advantages @ (draws - chances) / len(draws)


def against_the_others(rewards: np.ndarray) -> np.ndarray:
    """Each draw's reward over the mean of the other draws."""
    return (rewards - rewards.mean()) * len(rewards) / (len(rewards) - 1)


class ScoreReward:
    """The reward is any score of any estimator, fitted to the drawn rows."""

    extra_fits, fits_a_check = 1, HELD_OUT_DRAWS

    def __init__(self, problem: Problem, utility: Utility, n_draws: int) -> None:
        self.problem, self.utility, self.n_draws = problem, utility, n_draws
        self.baseline: float | None = None
        self.groups = np.zeros(len(problem.y), int)  # the exploration penalty holds within each of these

    def play(self, draws: np.ndarray, chances: np.ndarray, split: Split) -> tuple[float, np.ndarray]:
        """Return the mean reward of the draws, and its gradient for each logit."""
        rewards = self.utility(draws, split)
        if len(draws) > 1:
            return rewards.mean(), score_function(draws, chances, against_the_others(rewards))
        if self.baseline is None:  # the published baseline: the score with every row
            self.baseline = self.utility(np.ones_like(draws), split)[0]
        return rewards[0], score_function(draws, chances, rewards - self.baseline)

    def held_out(self, chances: np.ndarray, split: Split) -> tuple[np.ndarray, np.ndarray]:
        """Return scores on the judges and their weights. Two calls pair up, entry by entry."""
        # The same thresholds and resampled judges every time, so that two policies differ only by themselves.
        rng, strata, scores = np.random.default_rng(self.problem.seed), self.problem.folds.strata[split.judges], []
        for _ in range(HELD_OUT_DRAWS):
            parts = [rng.choice(split.judges[strata == s], np.sum(strata == s)) for s in np.unique(strata)]
            scores.append(
                self.utility(rng.random((1, len(chances))) < chances, Split(split.train, np.sort(np.hstack(parts))))
            )
        return np.concatenate(scores), np.ones(HELD_OUT_DRAWS)

    def is_on_course(self, before: np.ndarray, after: np.ndarray, weights: np.ndarray, progress: float) -> bool:
        """Tell whether a gain may yet become clear, ``progress`` being the share of the time to show that."""
        return True

    def is_clear_gain(self, before: np.ndarray, after: np.ndarray, weights: np.ndarray) -> bool:
        """The spread of the gain over resampled judges is its standard error."""
        return bool(np.mean(after - before) > 2 * np.std(after - before, ddof=1))


class LossReward(ScoreReward):
    """The reward is minus the held-out loss of a batched linear model, with class shares and total weight fixed.

    That reward has a slope in each row's weight. Its linear part is differentiated exactly and REINFORCE estimates
    the rest, shrunk where its noise would swamp the exact part. That needs far fewer draws.
    """

    extra_fits, fits_a_check = 2, 1
    utility: BatchedUtility

    def __init__(
        self, problem: Problem, utility: BatchedUtility, n_draws: int, marginal: EvidenceMarginal | ValidationMarginal
    ) -> None:
        super().__init__(problem, utility, n_draws)
        self.class_shares, self.right = (
            marginal.class_shares,
            np.where(problem.folds.known, 1, expit(marginal.fitted.right)),
        )
        self.groups = problem.y if problem.n_classes else self.groups
        self.is_shifted = marginal.is_shifted
        self.start: Tensor | None = None

    def _total(self, rows: np.ndarray) -> float:
        """The weight of a batch. With that of a far larger pool, the penalty could not keep it from overfitting."""
        return min(len(self.problem.pool), MAX_STAND_IN * len(rows))

    def _factors(self, selections: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each selection, the factor of each row that restores its class's weight; and the rows' classes."""
        y = self.groups[rows]
        shares = (
            self.class_shares if self.problem.n_classes and self.class_shares is not None else np.bincount(y) / len(y)
        )
        totals = np.stack([np.bincount(y, selection, len(shares)) for selection in selections])
        return (self._total(rows) * shares / np.maximum(totals, 1))[:, y], y

    def _judges(self, judges: np.ndarray) -> np.ndarray:
        weights = judge_weights(self.problem, judges, self.class_shares) * self.right[judges] + 1e-12
        weights = weights * self.problem.score_weights(judges)
        return weights / weights.sum()

    def play(self, draws: np.ndarray, chances: np.ndarray, split: Split) -> tuple[float, np.ndarray]:
        selections = np.vstack([chances, chances, draws])
        factors, y = self._factors(selections, split.train)
        rows, shares, nudge = (
            np.r_[split.train, split.judges],
            self._judges(split.judges),
            NUDGE * self._total(split.train),
        )
        weights = np.hstack([selections * factors, np.zeros((len(selections), len(shares)))])
        # Training a little on the judges lowers a row's loss by as much as that row's weight would lower theirs.
        weights[1, len(chances) :] = nudge * shares / self.problem.weights[split.judges]
        models = self.utility.fit(weights, Split(rows, split.judges), self.start)
        self.start, losses = models.coefficients[0], models.losses(rows)
        slopes = ((losses[0] - losses[1])[: len(chances)] * self.problem.weights[split.train]) / nudge
        slopes -= (np.bincount(y, slopes * chances) / np.maximum(np.bincount(y, chances), 1e-9))[y]
        slopes *= factors[0]
        rewards = -losses[2:, len(chances) :] @ shares
        rest = against_the_others(rewards - (draws - chances) @ slopes)
        exact, sampled = slopes * chances * (1 - chances), score_function(draws, chances, rest)
        return rewards.mean(), exact + sampled * (exact @ exact) / (exact @ exact + sampled @ sampled + 1e-300)

    def held_out(self, chances: np.ndarray, split: Split) -> tuple[np.ndarray, np.ndarray]:
        weights = chances * self._factors(chances[None], split.train)[0]
        models, shares = self.utility.fit(weights, split, self.start), self._judges(split.judges)
        if not self.problem.n_classes:
            return -models.losses(split.judges)[0], shares
        # At the best temperature, since dropping hard rows makes a linear model surer without making it better.
        logits = probabilities(models.outputs(split.judges))[0].clamp(min=1e-7).log().cpu().double().numpy()
        tempered = log_softmax(logits * TEMPERATURES[:, None, None], axis=1)
        scores = tempered[:, self.problem.y[split.judges], np.arange(len(shares))]
        return scores[np.argmax(scores @ shares)], shares

    def is_on_course(self, before: np.ndarray, after: np.ndarray, weights: np.ndarray, progress: float) -> bool:
        return bool((after - before) @ weights > progress * MIN_GAIN[self.is_shifted] * -(before @ weights))

    def is_clear_gain(self, before: np.ndarray, after: np.ndarray, weights: np.ndarray) -> bool:
        # Under shift the start has seen these judges and the policy has not, so the comparison already leans against
        # it. Without one, or in regression, where trees are usually trained next, a linear model's gain proves less.
        sure = 1.5 if self.is_shifted and self.problem.n_classes else 3.5
        return advantage(after - before, weights) > sure and self.is_on_course(before, after, weights, 1)


def make_reward(
    problem: Problem,
    marginal: EvidenceMarginal | ValidationMarginal,
    estimator: BaseEstimator,
    scoring: Scoring,
    n_draws: int | None,
    n_jobs: int | None,
    device: Device,
) -> ScoreReward:
    is_loss = scoring is None and (estimator is None or hasattr(estimator, "predict_proba") or not problem.n_classes)
    if is_loss:
        problem = problem.tamed() if estimator is None else problem
        scoring = "neg_log_loss" if problem.n_classes else "neg_mean_squared_error"
    if estimator is None and marginal.is_shifted:
        utility: Utility = BatchedUtility(problem, None, scoring, device, SHIFT_PENALTY)
    else:
        utility = make_utility(problem, estimator, scoring, n_jobs=n_jobs, device=device)
    if not isinstance(utility, BatchedUtility):
        return ScoreReward(problem, utility, n_draws or 8)
    if is_loss and n_draws != 1:
        return LossReward(problem, utility, n_draws or 4, marginal)
    return ScoreReward(problem, utility, n_draws or 32)
