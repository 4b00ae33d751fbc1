"""Fitting a small likelihood model."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

Parameters = dict[str, Tensor]


def maximise(
    log_posterior: Callable[[Parameters], Tensor], start: dict[str, np.ndarray], positive: Sequence[str] = ()
) -> tuple[Parameters, float]:
    """Return the mode and its height. The parameters named in ``positive`` stay at zero or more."""
    sizes = [value.size for value in start.values()]

    def unpack(flat: Tensor) -> Parameters:
        return {name: part.view(start[name].shape) for name, part in zip(start, flat.split(sizes), strict=True)}

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        with torch.enable_grad():
            flat = torch.tensor(point, requires_grad=True)
            loss = -log_posterior(unpack(flat))
            return loss.item(), torch.autograd.grad(loss, flat)[0].numpy()

    bounds = [(0 if name in positive else -30, 30) for name, value in start.items() for _ in range(value.size)]
    point = np.concatenate([value.ravel() for value in start.values()]).astype(float)
    options = {"maxiter": 60, "ftol": 1e-6}
    result = minimize(objective, point, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    return unpack(torch.tensor(result.x)), -result.fun
