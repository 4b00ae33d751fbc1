"""The terms of CheckSel's row values, with the two parts of the authors' form that are left out by default."""

from typing import Any

import numpy as np
import torch
from sklearn.metrics import pairwise_distances_argmin
from torch import Tensor

from skvalue.gradients.objectives import Judges
from skvalue.gradients.products import Gradients
from skvalue.gradients.trajectory import Trajectory

SQUARED_JUDGES = 200  # each costs one direction, where the first-order sum over all of them costs one in all


def value_terms(
    trajectory: Trajectory,
    X: Any,
    y: np.ndarray,
    directions: list[Tensor],
    batches: list[tuple[Tensor, Tensor]] | None,
    judges: Judges | None,
    device: Any,
) -> np.ndarray:
    """Return a column of products for each direction, and a last one of squared errors, summed over the checkpoints.

    With ``batches``, use only the checkpoint of each row's nearest batch row; with ``judges``, add the squares.
    """
    owners = None
    if batches is not None:
        used = np.flatnonzero(trajectory.weights)
        with trajectory.on(device) as gradients:
            covered = [gradients.hidden(*batches[number]) for number in used]
            nearest = pairwise_distances_argmin(gradients.hidden(X, y), np.vstack(covered))
        owners = torch.tensor(np.repeat(used, [len(rows) for rows in covered])[nearest], device=device)

    def measure(at: Gradients, number: int) -> Tensor:
        _, values, errors = at.products(X, y, directions[number].to(device))
        if judges is not None:
            rows = np.arange(len(judges.y))[:: len(judges.y) // SQUARED_JUDGES + 1]
            own = torch.stack([at.direction(judges.X[[row]], judges.y[[row]]) for row in rows])
            values = values + at.products(X, y, own)[1].square().mean(1, keepdim=True) / 2
        values = torch.cat([values, errors[:, None]], 1)
        return values if owners is None else values * (owners == number)[:, None]

    return trajectory.total(device, measure)
