"""Quick held-out comparisons of a few weightings, with the built-in predictor."""

from typing import NamedTuple

import numpy as np

from skvalue._typing import Device
from skvalue.data import Problem, Split
from skvalue.data.rows import sample
from skvalue.solvers.design import to_tensor
from skvalue.solvers.linear import BatchedLinear, mean_square_norm
from skvalue.utility.batched import BUILT_IN_PENALTY
from skvalue.utility.scoring import probabilities

PROBE_ROWS = 5000  # of the pool, and at most of the reference; a comparison needs no more


class Probe(NamedTuple):
    """Each part but the first has a line for each weighting and a column for each judge."""

    judges: np.ndarray
    losses: np.ndarray  # squared errors, of probabilities or standardised targets
    errors: np.ndarray  # wrong classes; the losses again in regression
    log_losses: np.ndarray  # likewise


def advantage(gains: np.ndarray, weights: np.ndarray | None = None) -> float:
    """The mean of paired gains in standard errors; zero when there are too few to tell."""
    weights = np.ones(len(gains)) if weights is None else weights
    if np.count_nonzero(weights) < 5:
        return 0.0
    mean = np.average(gains, weights=weights)
    return float(mean * weights.sum() / (np.linalg.norm(weights * (gains - mean)) + 1e-12))


def probe(
    problem: Problem,
    weightings: np.ndarray,
    device: Device,
    donors: np.ndarray | None = None,
    reference: np.ndarray | None = None,
    pool: np.ndarray | None = None,
) -> Probe:
    """Train on each weighting of all the problem's rows, and judge on rows that were held out.

    The judges are the reference rows, in folds if a weighting trains on them, or else folds of the pool. With
    ``donors``, row ``i`` is trained on with the features of row ``donors[i]``. ``reference`` is the sample of
    the reference rows to use, and ``pool`` takes the place of the problem's.
    """
    pool = problem.pool if pool is None else pool
    n_pool, pool = len(pool), sample(pool, PROBE_ROWS, problem.seed)
    if reference is None:  # thinned as the pool is, or it would seem to add many more rows than it does
        size = np.clip(len(problem.reference) * len(pool) // n_pool, PROBE_ROWS // 10, PROBE_ROWS)
        reference = sample(problem.reference, size, problem.seed)
    rows = np.r_[pool, reference]
    sources = rows if donors is None else donors[rows]
    splits = problem.folds.runs(reference, 5) if len(reference) else problem.folds.deal(pool, 5)
    if len(reference) and not weightings[:, reference].any():
        splits = [Split(pool, reference)]
    # A sample has the share of all the rows of its kind, but the penalty suits the rows that are really trained on.
    scale = np.repeat(
        [n_pool / len(pool), len(problem.reference) / max(len(reference), 1)], [len(pool), len(reference)]
    )
    weights = weightings[:, rows] * scale
    weights *= (weights.sum(axis=1) / (weights @ scale + 1e-300))[:, None]
    penalty, targets = (
        BUILT_IN_PENALTY * mean_square_norm(problem.encoding.linear_features),
        problem.codec.matrix(problem.y[rows]),
    )
    solver = BatchedLinear(
        problem.encoding.linear_features[sources],
        targets,
        logistic=problem.n_classes > 0,
        penalty=penalty,
        device=device,
    )
    allowed = np.stack([~np.isin(rows, split.judges) & ~np.isin(sources, split.judges) for split in splits])
    weights = (allowed[:, None] * (weights + 1e-6)).reshape(-1, len(rows))
    fits = solver.solve(to_tensor(weights, device))[0].split(len(weightings))
    parts = []
    for coefficients, split in zip(fits, splits, strict=True):
        outputs = solver.predict(
            coefficients, solver.coordinates.design(problem.encoding.linear_features[split.judges])
        )
        parts.append((probabilities(outputs) if problem.n_classes else outputs).cpu().numpy())
    judges, predicted = np.concatenate([split.judges for split in splits]), np.concatenate(parts, axis=2)
    losses = ((predicted - problem.codec.matrix(problem.y[judges]).T) ** 2).sum(axis=1, dtype=float)
    if not problem.n_classes:
        return Probe(judges, losses, losses, losses)
    y = problem.y[judges]
    surprises = -np.log(predicted[:, y, np.arange(len(y))] + 1e-7, dtype=float)
    return Probe(judges, losses, (predicted.argmax(axis=1) != y).astype(float), surprises)


def judge_weights(problem: Problem, judges: np.ndarray, shares: np.ndarray | None = None) -> np.ndarray:
    """Weigh judges so that their classes are as common as in X: they show what is right, not what is frequent."""
    weights, y = problem.weights[judges], problem.y[judges]
    if not problem.n_classes:
        return weights
    if shares is None:
        shares = np.bincount(problem.y[: problem.n_rows], problem.weights[: problem.n_rows], problem.n_classes)
    return weights * shares[y] / shares.sum() / np.bincount(y, weights)[y] + 1e-12
