"""Kernel ridge regression with a learned metric and exact leave-one-out predictions, in linear time."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from skvalue.data.cells import Cells
from skvalue.evidence.experts import Rows
from skvalue.utility.linear import to_tensor

WHOLE_ROWS = 1600  # up to here all rows are solved together
CELL_ROWS = 1000  # beyond it, space is cut into cells of at most this many, since a solve is cubic
QUICK_ROWS = 600  # for the metric and for a cell, where the evidence only has to confirm other values
BANDWIDTH = 1.15  # of the Matern kernel, in root-mean-square distances from the centre
RIDGE = 0.5  # heavy, because the labels are assumed to be noisy
METRIC_UPDATES = 2  # more fit the noise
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
        self.seed, self.device, self.adapt = seed, device, adapt
        self.metric_rows, self.cell_rows = (QUICK_ROWS, QUICK_ROWS) if quick else (WHOLE_ROWS, CELL_ROWS)

    def fit_predict(self, rows: Rows) -> np.ndarray:
        self.metric, self.fits = np.ones(1, np.float32), []
        if self.adapt:
            sample = np.random.default_rng(self.seed).permutation(len(rows.targets))[: self.metric_rows]
            parts = (to_tensor(part[sample], self.device) for part in (rows.embedding, rows.targets, rows.weights))
            self.metric = learn_metric(*parts).cpu().numpy()
        points = rows.embedding * self.metric
        self.cells = Cells(points, WHOLE_ROWS if len(points) <= WHOLE_ROWS else self.cell_rows)
        masks = [[np.isin(np.arange(len(points)), part) for part in split] for split in rows.splits * rows.custom]
        predicted = np.full_like(rows.targets, np.nan)
        for cell in self.cells.members:
            inside, targets, weights = (to_tensor(p[cell], self.device) for p in (points, rows.targets, rows.weights))
            centre, unit, level = inside.mean(0), _unit(inside), targets.mean(0)
            inside, targets = (inside - centre) / unit, targets - level
            kernel = _matern(inside, inside)[0]
            for train, judged in ((train[cell], judged[cell]) for train, judged in masks):
                duals = torch.cholesky_solve(targets[train], _factor(kernel[train][:, train], weights[train]))
                predicted[cell[judged]] = (kernel[judged][:, train] @ duals + level).cpu().numpy()
            factor = _factor(kernel, weights)
            duals = torch.cholesky_solve(targets, factor)
            if not rows.custom:
                predicted[cell] = (targets - held_out_residuals(factor, duals, rows.units[cell]) + level).cpu().numpy()
            self.fits.append([unit, *(part.cpu().numpy() for part in (centre, inside, duals, level))])
        return predicted

    def predict(self, features: Any, embedding: np.ndarray) -> np.ndarray:
        points = embedding * self.metric
        predicted = np.empty((len(points), len(self.fits[0][-1])), np.float32)
        for node, members in self.cells.route(points):
            unit, centre, inside, duals, level = self.fits[node]
            for chunk in np.array_split(members, len(members) // 4096 + 1):
                kernel = _matern(torch.tensor((points[chunk] - centre) / unit), torch.tensor(inside))[0]
                predicted[chunk] = kernel.numpy() @ duals + level
        return predicted
