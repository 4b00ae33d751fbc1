"""Kernel ridge regression with a learned metric and exact leave-one-out predictions, in linear time."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from skvalue.data.cells import Cells
from skvalue.evidence.experts import Rows
from skvalue.utility.design import to_tensor

WHOLE_ROWS = 1600  # up to here all rows are solved together
CELL_ROWS = 1000  # beyond it, space is cut into cells of at most this many, since a solve is cubic
QUICK_ROWS = 600  # for the metric and for a cell, where the evidence only has to confirm other values
BANDWIDTH = 1.15  # of the Matern kernel, in root-mean-square distances from the centre
RIDGE = 0.5  # heavy, because the labels are assumed to be noisy
METRIC_UPDATES = 2  # more fit the noise
LANDMARK_SCALE = 4.0  # of kernel features against linear ones, which would otherwise crowd them out
PROBE_ROWS = 400  # where the slopes that set the metric are measured


def _matern(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """The Matern 3/2 kernel, and the factor that its gradient has beside ``b - a``."""
    distances = torch.addmm((b * b).sum(1), a, b.T, alpha=-2).add_((a * a).sum(1, keepdim=True)).clamp_(0, 900).sqrt_()
    decay = distances.mul(-1 / np.log(2)).exp2_()
    return distances.add_(1).mul_(decay), decay


def _factor(kernel: Tensor, weights: Tensor) -> Tensor:
    kernel.diagonal().add_(RIDGE / weights.clamp(min=1e-3))
    return torch.linalg.cholesky(kernel)


def _unit(points: Tensor) -> float:
    return BANDWIDTH * float(points.var(0, correction=0).sum().sqrt()) or 1.0


def _cell_kernel(points: Tensor, cell: Tensor) -> Tensor:
    """The kernel between points and a cell's rows, at that cell's own bandwidth."""
    centre, unit = cell.mean(0), _unit(cell)
    return _matern((points - centre) / unit, (cell - centre) / unit)[0]


def learn_metric(points: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """Scale each feature by how steeply the fitted function depends on it, and refit."""
    metric, targets = points.new_ones(points.shape[1]), targets - targets.mean(0)
    for _ in range(METRIC_UPDATES):
        scaled = (points - points.mean(0)) * metric
        scaled /= _unit(scaled)
        kernel, decay = _matern(scaled, scaled)
        duals, near = torch.cholesky_solve(targets, _factor(kernel, weights)), decay[:PROBE_ROWS]
        steepness = torch.zeros_like(metric)
        for dual in duals.T[:16]:
            steepness += ((near * dual) @ scaled - (near @ dual)[:, None] * scaled[:PROBE_ROWS]).square().sum(0)
        metric = metric * (steepness / (steepness.max() + 1e-30) + 1e-8).sqrt()
    return metric


def held_out_residuals(factor: Tensor, duals: Tensor, units: np.ndarray) -> Tensor:
    """The residual of each row when its whole unit is left out, from the Cholesky factor of the full fit."""
    inverse = torch.cholesky_inverse(factor)
    residuals = duals / inverse.diagonal()[:, None]
    order = np.argsort(units, kind="stable")
    _, starts, sizes = np.unique(units[order], return_index=True, return_counts=True)
    for size in np.unique(sizes[sizes > 1]):
        members = torch.as_tensor(order[starts[sizes == size, None] + np.arange(size)], device=duals.device)
        residuals[members] = torch.linalg.solve(inverse[members[:, :, None], members[:, None]], duals[members])
    return residuals


class KernelExpert:
    """Kernel ridge regression in cells, with the features as they are or with a metric learned from the targets."""

    def __init__(self, seed: int, device: Any, adapt: bool, quick: bool = False) -> None:
        self.seed, self.device, self.adapt, self.quick = seed, device, adapt, quick

    def fit_predict(self, rows: Rows) -> np.ndarray:
        self.metric = np.ones(1, np.float32)
        if self.adapt:
            n_sampled = int(np.clip(len(rows.targets) / 50, QUICK_ROWS, WHOLE_ROWS)) if self.quick else WHOLE_ROWS
            sample = np.random.default_rng(self.seed).permutation(len(rows.targets))[:n_sampled]
            parts = (to_tensor(part[sample], self.device) for part in (rows.embedding, rows.targets, rows.weights))
            self.metric = learn_metric(*parts).cpu().numpy()
        self.points = rows.embedding * self.metric
        cell_rows = WHOLE_ROWS if len(self.points) <= WHOLE_ROWS else QUICK_ROWS if self.quick else CELL_ROWS
        self.cells = Cells(self.points, cell_rows)
        masks = [[np.isin(np.arange(len(self.points)), part) for part in split] for split in rows.splits * rows.custom]
        # Results go into arrays made beforehand: small ones made between the large temporaries would fragment the heap.
        predicted, self.duals = np.full_like(rows.targets, np.nan), np.empty_like(rows.targets)
        self.levels = np.array([rows.targets[cell].mean(axis=0) for cell in self.cells.members])
        for cell, level in zip(self.cells.members, self.levels, strict=True):
            targets, weights = (
                to_tensor(part, self.device) for part in (rows.targets[cell] - level, rows.weights[cell])
            )
            kernel = _cell_kernel(*[to_tensor(self.points[cell], self.device)] * 2)
            for train, judged in ((train[cell], judged[cell]) for train, judged in masks):
                duals = torch.cholesky_solve(targets[train], _factor(kernel[train][:, train], weights[train]))
                predicted[cell[judged]] = (kernel[judged][:, train] @ duals).cpu().numpy() + level
            factor = _factor(kernel, weights)
            duals = torch.cholesky_solve(targets, factor)
            self.duals[cell] = duals.cpu().numpy()
            if not rows.custom:
                predicted[cell] = rows.targets[cell] - held_out_residuals(factor, duals, rows.units[cell]).cpu().numpy()
        return predicted

    def predict(self, features: Any, embedding: np.ndarray) -> np.ndarray:
        points, predicted = embedding * self.metric, np.empty((len(embedding), self.duals.shape[1]), np.float32)
        for number, members in self.cells.route(points):
            cell = self.cells.members[number]
            for chunk in np.array_split(members, len(members) // 4096 + 1):
                kernel = _cell_kernel(torch.tensor(points[chunk]), torch.tensor(self.points[cell]))
                predicted[chunk] = kernel.numpy() @ self.duals[cell] + self.levels[number]
        return predicted


class Landmarks:
    """Adds kernel features, in a learned metric, to embedded rows, so that a linear model on them can bend."""

    def __init__(self, landmarks: np.ndarray, metric: np.ndarray) -> None:
        self.metric, self.landmarks = metric, torch.tensor(landmarks * metric)
        variances, axes = torch.linalg.eigh(_cell_kernel(self.landmarks, self.landmarks))
        self.whiten = axes / (variances.clamp(min=0) + 1e-3).sqrt() * LANDMARK_SCALE * landmarks.shape[1] ** 0.5
        self.centre = (_cell_kernel(self.landmarks, self.landmarks) @ self.whiten).mean(0)

    def __call__(self, embedding: np.ndarray) -> np.ndarray:
        lifted = np.empty((len(embedding), embedding.shape[1] + len(self.landmarks)), np.float32)
        for rows in (slice(start, start + 8192) for start in range(0, len(embedding), 8192)):
            kernel = _cell_kernel(torch.tensor(embedding[rows] * self.metric), self.landmarks)
            lifted[rows] = np.hstack([embedding[rows], (kernel @ self.whiten - self.centre).numpy()])
        return lifted
