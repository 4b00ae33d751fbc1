"""Kernel ridge regression with a learned metric and exact leave-one-out predictions, in linear time."""

from functools import partial

import numpy as np
from scipy.linalg import cho_solve, get_lapack_funcs

from skvalue._typing import Matrix
from skvalue.data.cells import Cells
from skvalue.evidence.experts import Rows
from skvalue.runtime.parallel import threaded_map

WHOLE_ROWS = 1600  # up to here all rows are solved together
CELL_ROWS = 400  # beyond it space is cut into cells, which shrink to this size as the rows grow, since a solve is cubic
METRIC_ROWS = 600, 1600  # the fewest and the most that the metric is learned from
RIDGE = 0.5  # heavy, because the labels may be noisy
METRIC_UPDATES = 2  # more fit the noise
LANDMARK_SCALE = 4.0  # of kernel features against linear ones, which would otherwise crowd them out
PROBE_ROWS = 400  # where the slopes that set the metric are measured


def _scaled(points: np.ndarray, cell: np.ndarray) -> np.ndarray:
    """Points in units of a cell's root-mean-square distance from its centre, which is the kernels' bandwidth."""
    return (points - cell.mean(axis=0)) / (np.sqrt(cell.var(axis=0).sum()) or 1)


def _distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    left = np.c_[a, (a * a).sum(axis=1), np.ones(len(a), a.dtype)]
    squares = left @ np.c_[-2 * b, np.ones(len(b), b.dtype), (b * b).sum(axis=1)].T
    return np.sqrt(squares.clip(0, 900, out=squares), out=squares)


def cell_kernel(points: np.ndarray, cell: np.ndarray, smooth: bool = True) -> np.ndarray:
    """The Matern 3/2 kernel, or else Laplace's, between points and a cell's rows."""
    distances = _distances(_scaled(points, cell), _scaled(cell, cell))
    decay = np.negative(distances, out=None if smooth else distances)
    np.exp(decay, out=decay)
    if smooth:
        distances += 1
        decay *= distances
    return decay


def factorise(kernel: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Add the ridge to a kernel matrix and return its lower Cholesky factor, in the same memory."""
    kernel.flat[:: len(kernel) + 1] += RIDGE / weights.clip(1e-4, 100)
    return np.asarray(get_lapack_funcs("potrf", (kernel,))(kernel.T, lower=True, overwrite_a=True)[0])


def duals_of(factor: np.ndarray, targets: np.ndarray) -> np.ndarray:
    return np.asarray(cho_solve((factor, True), targets, check_finite=False))


def learn_metric(embedding: np.ndarray, targets: np.ndarray, weights: np.ndarray, seed: int) -> np.ndarray:
    """Scale each feature by how steeply a function fitted to a sample depends on it, and refit."""
    rows = np.random.default_rng(seed).permutation(np.flatnonzero(weights))[: np.clip(len(weights) // 50, *METRIC_ROWS)]
    points, targets, weights = embedding[rows], targets[rows] - targets[rows].mean(axis=0), weights[rows]
    metric = np.ones(points.shape[1], np.float32)
    for _ in range(METRIC_UPDATES):
        scaled = _scaled(points * metric, points * metric)
        duals = duals_of(factorise(cell_kernel(scaled, scaled), weights), targets)
        near, steepness = np.exp(-_distances(scaled[:PROBE_ROWS], scaled)), np.zeros_like(metric)
        for dual in duals.T[:16]:
            steepness += np.square(near @ (dual[:, None] * scaled) - (near @ dual)[:, None] * scaled[:PROBE_ROWS]).sum(
                0
            )
        metric = metric * np.sqrt(steepness / (steepness.max() + 1e-30) + 1e-8)
    return metric


def held_out_residuals(factor: np.ndarray, duals: np.ndarray, units: np.ndarray) -> np.ndarray:
    """The residual of each row when its whole unit is left out. The Cholesky factor of the full fit is used up."""
    root = get_lapack_funcs("trtri", (factor,))(factor, lower=True, overwrite_c=True)[0].T
    residuals = duals / np.einsum("ij,ij->i", root, root)[:, None]
    order = np.argsort(units, kind="stable")
    _, starts, sizes = np.unique(units[order], return_index=True, return_counts=True)
    for size in np.unique(sizes[sizes > 1]):
        members = order[starts[sizes == size, None] + np.arange(size)]
        residuals[members] = np.linalg.solve(root[members] @ root[members].swapaxes(1, 2), duals[members])
    return residuals


class KernelExpert:
    """Kernel ridge regression in cells, with each feature scaled by ``metric``."""

    def __init__(self, metric: np.ndarray, smooth: bool, n_jobs: int | None) -> None:
        self.metric, self.smooth, self.n_jobs = metric, smooth, n_jobs

    def _solve(self, rows: Rows, masks: list[list[np.ndarray]], predicted: np.ndarray, cell: np.ndarray) -> np.ndarray:
        points, weights = self.embedding[cell] * self.metric, rows.weights[cell]
        level = np.average(rows.targets[cell], axis=0, weights=weights + 1e-9).astype(np.float32)
        kernel, targets = cell_kernel(points, points, self.smooth), rows.targets[cell] - level
        for train, judged in ((train[cell], judged[cell]) for train, judged in masks):
            if train.any():
                duals = duals_of(factorise(kernel[np.ix_(train, train)], weights[train]), targets[train])
                predicted[cell[judged]] = kernel[np.ix_(judged, train)] @ duals + level
        factor = factorise(kernel, weights)
        self.duals[cell] = duals_of(factor, targets)
        if not rows.custom:
            predicted[cell] = rows.targets[cell] - held_out_residuals(factor, self.duals[cell], rows.units[cell])
        return level

    def fit_predict(self, rows: Rows) -> np.ndarray:
        n_rows, self.embedding = len(rows.targets), rows.embedding
        self.cells = Cells(rows.embedding * self.metric, max(WHOLE_ROWS * (WHOLE_ROWS / n_rows) ** 0.5, CELL_ROWS))
        masks = [[np.bincount(part, minlength=n_rows) > 0 for part in split] for split in rows.splits * rows.custom]
        # Results go into arrays made beforehand: small ones made between the large temporaries would fragment the heap.
        predicted, self.duals = np.full_like(rows.targets, np.nan), np.empty_like(rows.targets)
        n_jobs = self.n_jobs if len(self.cells.members) > 1 else 1
        self.levels = list(threaded_map(partial(self._solve, rows, masks, predicted), self.cells.members, n_jobs))
        return predicted

    def predict(self, features: Matrix, embedding: np.ndarray) -> np.ndarray:
        points, predicted = embedding * self.metric, np.empty((len(embedding), self.duals.shape[1]), np.float32)
        for number, members in self.cells.route(points):
            cell = self.cells.members[number]
            for chunk in np.array_split(members, len(members) // 4096 + 1):
                kernel = cell_kernel(points[chunk], self.embedding[cell] * self.metric, self.smooth)
                predicted[chunk] = kernel @ self.duals[cell] + self.levels[number]
        return predicted


class Landmarks:
    """Adds kernel features, in a learned metric, to embedded rows, so that a linear model on them can bend."""

    def __init__(self, landmarks: np.ndarray, metric: np.ndarray) -> None:
        self.metric, self.landmarks = metric, landmarks * metric
        kernel = cell_kernel(self.landmarks, self.landmarks)
        variances, axes = np.linalg.eigh(kernel)
        self.whiten = axes / np.sqrt(variances.clip(min=0) + 1e-3) * LANDMARK_SCALE * landmarks.shape[1] ** 0.5
        self.centre = (kernel @ self.whiten).mean(axis=0)

    def __call__(self, embedding: np.ndarray) -> np.ndarray:
        lifted = np.empty((len(embedding), embedding.shape[1] + len(self.landmarks)), np.float32)
        for rows in (slice(start, start + 8192) for start in range(0, len(embedding), 8192)):
            kernel = cell_kernel(embedding[rows] * self.metric, self.landmarks)
            lifted[rows] = np.hstack([embedding[rows], kernel @ self.whiten - self.centre])
        return lifted
