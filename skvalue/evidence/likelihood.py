"""Fitting a small likelihood model from its rows' scores."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

MAX_STEPS = 50
CLOSE_ENOUGH = 0.02  # nats that a further step promises; far below any difference that decides something
DAMPINGS = 0, 0.1, 1, 10, 100, 1e4

# Maps parameters to the log likelihood, and to a function that gives its gradient for each row, as (parameters, rows).
Likelihood = Callable[[np.ndarray], tuple[float, Callable[[], np.ndarray]]]


class Space(NamedTuple):
    """The bounds of each parameter, and the precision of its normal prior about zero."""

    lower: np.ndarray
    upper: np.ndarray
    precision: np.ndarray

    @classmethod
    def of(cls, *blocks: tuple[int, float, float, float]) -> "Space":
        """Each block is a number of parameters, their two bounds, and their prior's standard deviation."""
        counts, lower, upper, spread = np.transpose(blocks)
        return cls(*(np.repeat(part, counts.astype(int)) for part in (lower, upper, spread**-2.0)))


class Peak(NamedTuple):
    """The best parameters, their log posterior, and its curvature there."""

    point: np.ndarray
    height: float
    curvature: np.ndarray


def climb(likelihood: Likelihood, start: np.ndarray, space: Space, max_steps: int = MAX_STEPS) -> Peak:
    """Take damped Newton steps within the bounds, with the outer product of the rows' gradients as the curvature."""

    def posterior(point: np.ndarray) -> tuple[np.ndarray, float, Callable[[], np.ndarray]]:
        point = point.clip(space.lower, space.upper)
        height, scores = likelihood(point)
        return point, height - space.precision @ point**2 / 2, scores

    point, height, scores = posterior(start)
    for n_steps in range(max_steps + 1):
        rows = scores()
        slope, curvature = rows.sum(axis=1) - space.precision * point, rows @ rows.T + np.diag(space.precision)
        if n_steps == max_steps:
            break
        free = np.where(slope > 0, point < space.upper, point > space.lower)
        within, step = curvature[free][:, free], np.zeros(len(point))
        for damping in DAMPINGS:
            step[free] = np.linalg.solve(within + np.diag((damping + 1e-9) * within.diagonal()), slope[free])
            if slope @ step < CLOSE_ENOUGH:
                return Peak(point, height, curvature)
            if (tried := posterior(point + step))[1] > height:
                point, height, scores = tried
                break
        else:
            break
    return Peak(point, height, curvature)
