"""SimSel, and the steering of a subset towards an objective other than the loss."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from sklearn.utils.extmath import row_norms

from skvalue._typing import Device
from skvalue.adapters.feeds import Rows
from skvalue.data.rows import sample
from skvalue.gradients.objectives import Judges
from skvalue.gradients.trajectory import Trajectory
from skvalue.selection.facility import facility_location
from skvalue.selection.quotas import apportion, choose_by_cell, top_by_stratum
from skvalue.selection.refine import refine
from skvalue.solvers.design import to_tensor
from skvalue.solvers.linear import BatchedLinear

CELL_CHOICES = 1000  # rows chosen from one cell; refining is cubic in them
COVERED_ROWS = 800  # of one stratum in one cell, whose similarities are held at once
SEED_SHARE = 0.25  # of a refined subset that SimSel chooses
LEAST_OFFERED, SPARE = 0.25, 1.25  # of each class, and times its quota, stay however badly they are predicted
DROPPED_SHARES = np.array([0, 0.005, 0.01, 0.02, 0.03, 0.05, 0.075, 0.1, 0.15, 0.2])
STEERING_ROWS = 10_000


class Offer(NamedTuple):
    """Rows to choose from, followed by any that are chosen already."""

    points: np.ndarray
    judged: np.ndarray  # the points as they will be met in use
    targets: np.ndarray
    strata: np.ndarray
    n_free: int
    shares: np.ndarray  # of each stratum in the subset


def diverse_subset(
    selection: str, covered: Callable[[np.ndarray], np.ndarray], offer: Offer, size: int, seed: int, device: Device
) -> np.ndarray:
    """Cover each stratum by facility location on the vectors that ``covered`` gives: wholly, or in part and refine."""
    rng, (points, judged, targets, strata, n_free, shares) = np.random.default_rng(seed), offer

    def cover(vectors: np.ndarray, n_offered: int, quota: int) -> np.ndarray:
        rows = to_tensor(vectors, device)
        unit = torch.nn.functional.normalize(rows)
        similarity = (unit @ unit.T).sigmoid() if selection == "contributions" else -torch.cdist(rows, rows)
        offered, given = np.split(similarity[:, :n_offered].cpu().numpy(), [n_offered])
        return facility_location(offered, quota, given)

    def choose(cell: np.ndarray, given: np.ndarray, quotas: np.ndarray) -> np.ndarray:
        first = apportion(quotas, int(np.ceil(SEED_SHARE * quotas.sum())), True) if selection == "refined" else quotas
        offers = [rng.permutation(cell[strata[cell] == s])[: max(COVERED_ROWS, 2 * q)] for s, q in enumerate(first)]
        given = sample(given, CELL_CHOICES, seed)
        groups = [np.r_[rows, given[strata[given] == s]] for s, rows in enumerate(offers)]
        vectors = np.split(covered(np.hstack(groups)), np.cumsum([len(rows) for rows in groups])[:-1])
        seeds = np.hstack(
            [rows[cover(v, len(rows), q)] for rows, v, q in zip(offers, vectors, first, strict=True) if q]
        )
        if selection != "refined":
            return seeds
        inside = points[both := np.r_[cell, given]], judged[both], targets[both]
        return cell[refine(*inside, strata[cell], quotas, np.searchsorted(cell, seeds), rng, device)]

    return choose_by_cell(points, strata[:n_free], size, CELL_CHOICES * len(strata) / size, choose, shares)


def learnable(margins: np.ndarray, classes: np.ndarray, size: int) -> np.ndarray:
    """The rows whose labels the checkpoints predict, and in any case enough of each class to choose from.

    A network that is trained on few rows can only memorise the others, be they wrong or merely odd.
    """
    n_better = pd.Series(margins).groupby(classes).rank(method="first", ascending=False).to_numpy() - 1
    share = max(LEAST_OFFERED, SPARE * size / len(classes))
    return np.flatnonzero((margins > 0) | (n_better < share * np.bincount(classes)[classes]))


def contributions(trajectory: Trajectory, X: Rows, y: np.ndarray, judges: Judges, device: Device) -> np.ndarray:
    """Each row's contribution to the fall in loss of each of up to 64 groups of judges."""
    groups = np.array_split(np.argsort(judges.y, kind="stable"), min(64, len(judges.y)))
    panels = [Judges(judges.X[rows], judges.y[rows], np.ones(len(rows)), None, {}, {"loss": 1}) for rows in groups]
    return trajectory.products(device, X, y, trajectory.directions(device, panels)).astype(np.float32)


def steer(
    trajectory: Trajectory,
    judges: Judges,
    X: Rows,
    y: np.ndarray,
    targets: np.ndarray,
    values: np.ndarray,
    strata: np.ndarray,
    size: int,
    device: Device,
) -> np.ndarray:
    """Return the rows left after dropping the share of lowest values that serves the objective best.

    Values are slopes, and say nothing of how far to go. So the last layer is refitted for each share, and measured.
    """
    counts = np.unique(np.maximum(len(values) - (DROPPED_SHARES * len(values)).astype(int), size))[::-1]
    kept = [np.sort(top_by_stratum(values, strata, count)) for count in counts]
    rows, is_logistic = sample(np.arange(len(values)), STEERING_ROWS, 0), judges.classes is not None
    gradients = trajectory.on(device)
    hidden = gradients.hidden(X[rows], y[rows]).cpu().numpy()
    solver = BatchedLinear(hidden, targets[rows], logistic=is_logistic, penalty=1.0, device=device)
    fits = solver.coordinates.original(
        solver.solve(to_tensor(np.array([np.isin(rows, part) for part in kept]) + 1e-6, device))[0]
    )
    scores = []
    for solved in zip(*fits, strict=True):
        for parameter, part in zip(gradients.last.parameters(), solved, strict=False):
            parameter.data.zero_()[-len(part) :] = to_tensor(part, device)
        scores.append(float(judges(*gradients.outcomes(judges.X, judges.y))))
    # The least drop that gets most of the way.
    return kept[int(np.argmax(np.array(scores) <= min(scores) + 0.1 * (scores[0] - min(scores))))]


def side_by_side(*blocks: np.ndarray) -> np.ndarray:
    """Join blocks of columns, each centred and at a mean square norm of one."""
    joined = np.hstack(blocks, dtype=np.float32)
    for block in np.hsplit(joined, np.cumsum([part.shape[1] for part in blocks])[:-1]):
        block -= block.mean(axis=0, dtype=float)
        block /= np.sqrt(row_norms(block, squared=True).mean(dtype=float)) or 1
    return joined
