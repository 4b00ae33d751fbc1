"""Completing a subset with the rows that most help a kernel model, trained on the subset, to predict all the rows."""

import numpy as np
import torch
from scipy.linalg.blas import sger
from torch import Tensor

from skvalue._typing import Device
from skvalue.selection.quotas import apportion

ROUNDS = 8  # each draws new candidates and judges
CANDIDATES, JUDGES = 400, 2500
SHARPNESS = 0.5  # of the Gaussian kernel, on points of unit mean square norm
RIDGE = 0.04
SAFE_MARGIN = 0.7  # a row whose class leads by this much asks for nothing more


def _kernel(a: Tensor, b: Tensor) -> Tensor:
    squares = torch.addmm((b * b).sum(1), a, b.T, alpha=-2).add_((a * a).sum(1, keepdim=True))
    return squares.clamp_(0, 100).mul_(-SHARPNESS / np.log(2)).exp2_()


def pick(
    covariance: np.ndarray,
    overlap: np.ndarray,
    alignment: np.ndarray,
    errors: np.ndarray,
    strata: np.ndarray,
    left: np.ndarray,
    count: int,
) -> list[int]:
    """Add candidates one at a time, each the one that lowers the judges' squared error most. Arguments are consumed.

    Adding candidate j moves all predictions along its posterior covariance with them, ``v_j``, so the search needs only
    ``covariance`` among the candidates, ``overlap[i, j] = v_i . v_j``, ``alignment[j] = v_j . residuals`` and the
    candidates' own ``errors``, all of which have rank-one updates. ``left`` is the quota of each stratum.
    """
    chosen: list[int] = []
    free = np.ones(len(strata), bool)
    while len(chosen) < count and (free := free & (left[strata] > 0)).any():
        variances = np.maximum(covariance.diagonal(), 0) + RIDGE
        steps = errors / variances[:, None]
        gains = ((2 * alignment - overlap.diagonal()[:, None] * steps) * steps).sum(axis=1)
        best = int(np.where(free, gains, -np.inf).argmax())
        along, across = covariance[best].copy(), overlap[best].copy()
        shares = along / variances[best]
        errors -= np.outer(along, steps[best])
        alignment -= np.outer(across, steps[best])
        alignment -= np.outer(shares, alignment[best])
        across -= across[best] / 2 * shares
        # The matrices are symmetric, so their transposes are the Fortran-ordered views that BLAS updates in place.
        for matrix, a, b in ((covariance, along, shares), (overlap, across, shares), (overlap, shares, across)):
            sger(-1.0, a, b, a=matrix.T, overwrite_a=True)
        chosen.append(best)
        free[best] = False
        left[strata[best]] -= 1
    return chosen


def refine(
    points: np.ndarray,
    judged: np.ndarray,
    targets: np.ndarray,
    strata: np.ndarray,
    quotas: np.ndarray,
    seeds: np.ndarray,
    rng: np.random.Generator,
    device: Device,
) -> np.ndarray:
    """Grow ``seeds`` until each stratum has its quota. ``judged`` are the rows' points as they will be met in use.

    Rows beyond those that have ``strata`` are chosen already, and are not returned.
    """
    unit = np.float32(np.sqrt(points.var(axis=0).sum()) or 1)
    rows, probes = (torch.tensor((part - points.mean(axis=0)) / unit, device=device) for part in (points, judged))
    wanted = torch.tensor(targets - targets.mean(axis=0), device=device)
    labels, chosen = torch.tensor(targets, device=device), [*range(len(strata), len(points)), *seeds]
    left, per_round = (
        quotas - np.bincount(strata[seeds], minlength=len(quotas)),
        -(-(quotas.sum() - len(seeds)) // ROUNDS),
    )
    while left.any():
        open_rows = rng.permutation(np.setdiff1d(np.flatnonzero(left[strata] > 0), chosen))
        offers = apportion(left, min(CANDIDATES, 40 * per_round), at_least_one=True)
        candidates = np.concatenate([open_rows[strata[open_rows] == s][:count] for s, count in enumerate(offers)])
        judges = rng.permutation(len(points))[:JUDGES]
        basis, asked = rows[chosen], torch.cat([rows[candidates], probes[judges]])
        gram = _kernel(basis, basis) + RIDGE * torch.eye(len(basis), dtype=basis.dtype, device=device)
        reach, offered = _kernel(asked, basis), len(candidates)
        solved = torch.cholesky_solve(torch.cat([reach[:offered].T, wanted[chosen]], 1), torch.linalg.cholesky(gram))
        prior = torch.cat([_kernel(asked, asked[:offered]), wanted[np.r_[candidates, judges]]], 1)
        own, others = prior.addmm_(reach, solved, alpha=-1).split([offered, len(judges)])
        if targets.shape[1] > 1:
            predicted, truth = labels[judges] - others[:, offered:], labels[judges]
            others = others[(predicted * truth).sum(1) - (predicted - 9 * truth).amax(1) < SAFE_MARGIN]
        moments = others[:, :offered].T @ others
        parts = own[:, :offered], moments[:, :offered], moments[:, offered:], own[:, offered:]
        covariance, overlap, alignment, errors = (part.cpu().contiguous().numpy() for part in parts)
        chosen += list(candidates[pick(covariance, overlap, alignment, errors, strata[candidates], left, per_round)])
    return np.array(chosen[len(points) - len(strata) :], int)
