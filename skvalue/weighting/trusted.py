"""How much trusted rows outweigh the others."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from skvalue.data import Problem, Split
from skvalue.evidence.experts import BoostedExpert, Rows
from skvalue.utility.probe import PROBE_ROWS, advantage, judge_weights, probe, sample

SURE = 2.5  # standard errors by which a multiplier must beat one
MIN_GAIN = 0.1  # of the held-out loss
STEP = 4.0  # between candidate multipliers
MAX_RATIO = 1000  # of all trusted weight to all other weight; beyond it the other rows no longer count
MAX_BOOSTED_CLASSES = 20  # boosting grows a tree for each class


def effective_rows(weights: np.ndarray) -> float:
    return float(weights.sum() ** 2 / (weights @ weights))


def with_trusted(problem: Problem, weights: np.ndarray, multiplier: float) -> np.ndarray:
    """Give a typical kept row a weight of one and a trusted row the multiplier; then scale to mean one."""
    typical = weights.sum() / effective_rows(weights)
    completed = np.where(problem.trusted, multiplier, weights / typical) * problem.weights[: problem.n_rows]
    return completed / completed.mean()


def choose_multiplier(
    problem: Problem, weights: np.ndarray, device: Any, realise: Callable[[np.ndarray], np.ndarray] = lambda w: w
) -> float:
    """Return the multiplier that serves held-out trusted rows best, or one unless it clearly helps.

    The better of a linear and a boosted model decides, as the likelier match for the user's. ``realise`` maps weights
    to those that training will really apply.
    """
    n_trusted = np.count_nonzero(problem.weights[: problem.n_rows][problem.trusted])
    if not n_trusted:
        return 1.0
    problem = problem.tamed
    multipliers = STEP ** np.arange(np.log(max(MAX_RATIO * np.count_nonzero(weights) / n_trusted, STEP)) / np.log(STEP))
    weightings = np.zeros((len(multipliers), len(problem.y)))
    weightings[:, : problem.n_rows] = [realise(with_trusted(problem, weights, m)) for m in multipliers]
    judges, losses, _ = probe(problem, weightings, device)
    shares = judge_weights(problem, judges)

    def best_of(candidates: np.ndarray, losses: np.ndarray) -> float:
        means = losses @ shares
        best = np.argmax(means <= 1.005 * means.min())
        is_clear = advantage(losses[0] - losses[best], shares) > SURE and means[best] < (1 - MIN_GAIN) * means[0]
        return float(candidates[best]) if is_clear else 1.0

    chosen = best_of(multipliers, losses)
    if chosen > 1 and problem.n_classes <= MAX_BOOSTED_CLASSES and not sparse.issparse(problem.features):
        boosted = _boosted_losses(problem, weightings[::2], judges)
        if (boosted @ shares).min() < (losses @ shares).min():
            return best_of(multipliers[::2], boosted)
    return chosen


def _boosted_losses(problem: Problem, weightings: np.ndarray, judges: np.ndarray) -> np.ndarray:
    pool = sample(problem.pool, PROBE_ROWS // max(problem.n_classes, 1), problem.seed)
    rows = np.r_[judges, pool]
    data = Rows.of(problem, rows, problem.codec.matrix(problem.y[rows]), np.ones(len(rows)))
    data.splits = [Split(train, judged[judged < len(judges)]) for train, judged in data.splits]
    data.splits = [split for split in data.splits if len(split.judges)]
    losses = []
    for weights in weightings[:, rows]:
        data.weights = weights / weights.mean()
        predicted = BoostedExpert(6, 60 // max(problem.n_classes // 3, 1), 0.3).fit_predict(data)
        losses.append(((predicted - data.targets) ** 2).sum(axis=1)[: len(judges)])
    return np.array(losses)
