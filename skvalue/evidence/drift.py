"""Telling the next stretch of a drifting series from another domain."""

import numpy as np
import pandas as pd

from skvalue.data import Problem

SERIAL = 0.5  # the correlation between consecutive rows above which they are a series
MAX_ROWS = 5000  # of the reference, and of each stretch
MIN_STRETCHES = 3
UNUSUAL = 3.0  # times as far from the pool as the furthest of its own stretches


def is_serial(problem: Problem) -> bool:
    """Tell whether the reference is a series. What suits it then need not suit the rows that come after it."""
    rows = problem.reference[:MAX_ROWS]
    points = pd.DataFrame(problem.embedding[rows])
    # Rows that are sorted by their label are alike for that alone.
    points = (points - points.groupby(problem.folds.strata[rows]).transform("mean")).to_numpy()
    return bool(np.vdot(points[1:], points[:-1]) > SERIAL * np.vdot(points, points))


def is_one_more_stretch(problem: Problem) -> bool:
    """Tell whether the reference differs from the pool no more than the pool's own stretches do."""
    reference, pool = problem.reference, problem.pool
    n_stretches = min(len(pool) // len(reference), 100)
    stretches = [*np.array_split(pool, max(n_stretches, MIN_STRETCHES)), reference]
    centres = np.array([problem.embedding[rows[:: len(rows) // MAX_ROWS + 1]].mean(axis=0) for rows in stretches])
    distances = np.linalg.norm(centres - centres[:-1].mean(axis=0), axis=1)
    return bool(distances[-1] <= UNUSUAL * distances[:-1].max())
