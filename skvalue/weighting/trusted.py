"""How much trusted rows outweigh the others."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from skvalue._typing import Device
from skvalue.data import Problem, Split
from skvalue.data.rows import sample
from skvalue.evidence.experts import BoostedExpert, Rows
from skvalue.utility.probe import PROBE_ROWS, advantage, judge_weights, probe

SURE = 2.5  # standard errors by which a multiplier must beat one
MIN_GAIN = 0.1  # of the held-out loss
STEP = 4.0  # between candidate multipliers
MAX_RATIO = 1000  # of all trusted weight to all other weight; beyond it the other rows no longer count
MAX_BOOSTED_CLASSES = 20  # boosting grows a tree for each class


def can_judge(problem: Problem) -> bool:
    """Tell whether a model that suits the reference suits everything.

    One for a single class does not, nor one for a short stretch of a drifting series, or for rows picked as suspect.
    """
    if problem.audit is not None and (problem.audit.drifting or problem.audit.picked):
        return False
    is_elsewhere = not problem.n_classes and problem.audit is not None and problem.audit.shifted
    return is_elsewhere or problem.reference_is_whole


def choose_multiplier(problem: Problem, weights_for: Callable[[float], np.ndarray], device: Device) -> float:
    """Return the multiplier that serves held-out trusted rows best, or one unless it clearly helps.

    The better of a linear and a boosted model decides, as the likelier match for the user's. ``weights_for`` maps a
    multiplier to the weights that training will apply.
    """
    n_trusted = np.count_nonzero(problem.weights[: problem.n_rows][problem.trusted])
    if not n_trusted or not can_judge(problem):
        return 1.0
    problem = problem.tamed()
    n_steps = np.log(max(MAX_RATIO * len(problem.pool) / n_trusted, STEP)) / np.log(STEP)
    multipliers = STEP ** np.arange(n_steps)
    weightings = np.zeros((len(multipliers), len(problem.y)))
    weightings[:, : problem.n_rows] = [weights_for(multiplier) for multiplier in multipliers]
    judges, losses, *_ = probe(problem, weightings, device)
    shares = judge_weights(problem, judges)

    def best_of(candidates: np.ndarray, losses: np.ndarray) -> float:
        means = losses @ shares
        best = means.argmin()
        is_clear = advantage(losses[0] - losses[best], shares) > SURE and means[best] < (1 - MIN_GAIN) * means[0]
        return float(candidates[best]) if is_clear else 1.0

    chosen = best_of(multipliers, losses)
    if chosen > 1 and problem.n_classes <= MAX_BOOSTED_CLASSES and not sparse.issparse(problem.encoding.features):
        boosted = _boosted_losses(problem, weightings[::2], judges)
        if (boosted @ shares).min() < (losses @ shares).min():
            return best_of(multipliers[::2], boosted)
    return chosen


def _boosted_losses(problem: Problem, weightings: np.ndarray, judges: np.ndarray) -> np.ndarray:
    pool = sample(problem.pool, PROBE_ROWS // max(problem.n_classes, 1), problem.seed)
    rows = np.r_[judges, pool]
    data = Rows.of(problem, rows, problem.codec.matrix(problem.y[rows]), np.ones(len(rows)))
    held = [np.isin(rows, split.judges) for split in problem.folds.runs(judges, 5)]
    data.splits = [Split(np.flatnonzero(~mask), np.flatnonzero(mask)) for mask in held]
    losses = []
    for weights in weightings[:, rows]:
        data.weights = weights / weights.mean()
        predicted = BoostedExpert(6, 60 // max(problem.n_classes // 3, 1), 0.3).fit_predict(data)
        losses.append(((predicted - data.targets) ** 2).sum(axis=1)[: len(judges)])
    return np.array(losses)
