"""Preconditioned L-BFGS on many convex problems at once."""

from collections.abc import Callable

import torch
from torch import Tensor

MEMORY = 6  # more pairs cost as much as the iterations that they save
MAX_STEPS = 400
OVERSHOOT = 0.7  # a step is taken back when it ends on a slope steeper than this share of the one it began on

Gradient = Callable[[Tensor], Tensor]


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(1, keepdim=True)


def _direction(gradient: Tensor, pairs: list[list[Tensor]], precondition: Gradient, scale: Tensor) -> Tensor:
    """The two-loop recursion. Each pair is a step, its change of gradient, and one over their product."""
    direction, shares = -gradient, []
    for step, change, inverse in reversed(pairs):
        shares.append(_dot(step, direction) * inverse)
        direction.addcmul_(change, shares[-1], value=-1)
    direction = precondition(direction) * scale
    for (step, change, inverse), share in zip(pairs, reversed(shares), strict=True):
        direction.addcmul_(step, share - _dot(change, direction) * inverse)
    return direction


def minimise(
    gradient_of: Callable[[Tensor], Gradient], start: Tensor, precondition: Gradient, tolerance: Tensor
) -> tuple[Tensor, Tensor]:
    """Minimise each row's problem from gradients alone.

    Parameters
    ----------
    gradient_of : callable
        Takes the positions of the unfinished problems and returns their gradient function.
    start : tensor of shape (n_problems, n_parameters)
    precondition : callable
        Applies an approximate inverse Hessian to each row.
    tolerance : tensor of shape (n_problems, 1)
        A problem is solved once its Newton decrement falls below this.

    Returns
    -------
    solutions : tensor of shape (n_problems, n_parameters)
    converged : boolean tensor of shape (n_problems,)
    """
    solutions, converged = start.clone(), torch.zeros(len(start), dtype=torch.bool, device=start.device)
    active = torch.arange(len(start), device=start.device)
    gradient_at = gradient_of(active)
    point, gradient = start, gradient_at(start)
    scale, reach = torch.ones_like(tolerance), torch.ones_like(tolerance)
    pairs: list[list[Tensor]] = []
    for _ in range(MAX_STEPS):
        direction = _direction(gradient, pairs, precondition, scale)
        decrement = -_dot(gradient, direction)
        done = decrement.abs() <= tolerance
        n_done = int(done.sum())
        if n_done > len(active) / 4:
            finished, left = done[:, 0].nonzero()[:, 0], (~done[:, 0]).nonzero()[:, 0]
            solutions[active[finished]], converged[active[finished]] = (point + direction)[finished], True
            if not len(left):
                return solutions, converged
            state = active, point, gradient, direction, decrement, done, scale, reach, tolerance
            active, point, gradient, direction, decrement, done, scale, reach, tolerance = (t[left] for t in state)
            pairs = [[part[left] for part in pair] for pair in pairs]
            gradient_at = gradient_of(active)
        # A solved problem stands still, so that its result does not depend on its neighbours in the batch.
        step = direction * (reach * ~done)
        trial = gradient_at(point + step)
        change = trial - gradient
        curvature = _dot(step, change)
        curved = curvature > 1e-30
        pairs = [*pairs[1 - MEMORY :], [step, change, torch.where(curved, 1 / curvature, 0)]]
        scale = torch.where(curved, curvature / _dot(change, precondition(change)), scale)
        taken = _dot(trial, direction) <= OVERSHOOT * decrement
        point, gradient = torch.where(taken, point + step, point), torch.where(taken, trial, gradient)
        reach = torch.where(taken, (reach * 2).clamp(max=1), reach / 2)
    solutions[active], converged[active] = point, done[:, 0]
    return solutions, converged
