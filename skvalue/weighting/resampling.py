"""Applying weights where y cannot change: by choosing which row of X stands beside each target."""

import warnings

import numpy as np

from skvalue._typing import Device
from skvalue.data import Problem
from skvalue.utility.probe import advantage, probe
from skvalue.weighting.limits import EXACT_WAYS, check_later_steps, check_x_val
from skvalue.weighting.trusted import choose_multiplier
from skvalue.weighting.weights import Weights

DONORS_A_BIN = 6  # in regression; fewer would make the weights within a bin meaningless
# A drawn row counts in full, and a flexible model memorises it. So a label that is twice as likely wrong is not drawn.
LEAST_CREDIT = 1 / 3
SAME_SHARE = 0.05  # a relative change of each class's share that moves no logit by more than 0.1


def choose_donors(y: np.ndarray, weights: np.ndarray, is_classification: bool) -> np.ndarray:
    """Resample systematically within each class, or each run of near targets. A kept row stays in its place."""
    order = np.argsort(y, kind="stable")
    if is_classification:
        bins = np.unique(y[order], return_inverse=True)[1]
    else:
        seen = np.cumsum(weights[order] > 0)
        bins = np.clip((seen - 1) // DONORS_A_BIN, 0, max(seen[-1] // DONORS_A_BIN - 1, 0))
    totals = np.bincount(bins, weights[order])[bins]
    expected = np.divide(weights[order] * np.bincount(bins)[bins], totals, out=np.ones(len(y)), where=totals > 0)
    counts = np.diff(np.floor(np.r_[0, np.cumsum(expected)] + 0.5)).astype(int)
    donors = np.arange(len(y))
    # Each bin has as many spare copies as vacant places, and both lists are in the order of the bins.
    donors[order[counts == 0]] = np.repeat(order, np.maximum(counts - 1, 0))
    return donors


def resample(problem: Problem, valued: Weights, device: Device) -> np.ndarray:
    """Return the donor of each row of X, or raise where resampling cannot deliver what the weights gain."""
    y, n_rows = problem.y[: problem.n_rows], problem.n_rows
    check_x_val(problem)

    def donors_for(weighting: np.ndarray) -> np.ndarray:
        is_drawn = valued.credit >= LEAST_CREDIT if problem.n_classes else True
        return choose_donors(y, weighting * is_drawn, problem.n_classes > 0)

    def realised(multiplier: float) -> np.ndarray:
        return np.bincount(donors_for(valued.as_given(multiplier)), minlength=n_rows)

    weights = valued.as_given(choose_multiplier(problem, realised, device))
    if problem.n_classes and (bare := np.setdiff1d(y, y[weights > 0])).size:
        raise ValueError(
            f"Class {problem.codec.decode(bare).tolist()[0]!r} has no weight left, and a step in scikit-learn's "
            f"Pipeline cannot drop its rows. {EXACT_WAYS}"
        )
    check_later_steps(donors := donors_for(weights))
    # Within a class, resampling delivers the weights to the nearest row. So only a change of class shares is at risk.
    keeps_shares = problem.n_classes and np.allclose(np.bincount(y, weights), np.bincount(y), rtol=SAME_SHARE)
    if not keeps_shares and (donors != np.arange(n_rows)).any():
        _check_gain_survives(problem, weights, donors, device)
    if len(np.unique(donors)) < n_rows / 2:
        warnings.warn(
            "Most resampled rows are repeats, which leak across any split that a later step makes and save no "
            f"training time. {EXACT_WAYS}",
            stacklevel=2,
        )
    return donors


def _check_gain_survives(problem: Problem, weights: np.ndarray, donors: np.ndarray, device: Device) -> None:
    weightings = np.zeros((2, len(problem.y)))
    weightings[0, : problem.n_rows], weightings[1, : problem.n_rows] = 1, weights
    judges, _, (plain, weighted), _ = probe(problem, weightings, device)
    # Without a reference, the rows that kept their weight are the best stand-in for right answers.
    shares = problem.weights[judges] if len(problem.reference) else weightings[1, judges]
    if advantage(plain - weighted, shares) <= 3:
        return
    resampled = probe(problem, weightings[:1], device, np.r_[donors, np.arange(problem.n_rows, len(problem.y))]).errors[
        0
    ]
    before, best, after = (np.average(errors, weights=shares) for errors in (plain, weighted, resampled))
    matters = after - best > max(0.25 * best, 0.05 if problem.n_classes else 0.02 * _variance(problem, judges, shares))
    # A numeric target that stays beside any row at all does harm without bound, however much else was gained.
    is_lost = not problem.n_classes or after - best > (before - best) / 2
    if matters and is_lost and advantage(resampled - weighted, shares) > 3:
        raise ValueError(
            f"Resampling loses much of what the weights gain here: the held-out error is {before:.3g} unweighted, "
            f"{best:.3g} weighted and {after:.3g} resampled. A step in scikit-learn's Pipeline cannot change class "
            f"shares or remove an outlying target. {EXACT_WAYS}"
        )


def _variance(problem: Problem, judges: np.ndarray, shares: np.ndarray) -> float:
    return float(np.cov(problem.codec.matrix(problem.y[judges])[:, 0], aweights=shares, ddof=0))
