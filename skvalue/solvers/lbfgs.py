"""Preconditioned L-BFGS on many convex problems at once."""

from collections.abc import Callable

import torch
from torch import Tensor

MEMORY = 4  # more pairs cost as much as the iterations that they save
MAX_STEPS = 400
OVERSHOOT = 0.7  # a step is taken back when it ends on a slope steeper than this share of the one it began on

Operator = Callable[[Tensor], Tensor]


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(1, keepdim=True)


def _direction(gradient: Tensor, eased: Tensor, pairs: list[list[Tensor]], scale: Tensor) -> Tensor:
    """The two-loop recursion.

    Each pair is a step, its change of gradient, that change preconditioned, and one over the product of the first two.
    ``eased`` is the preconditioned gradient, so the preconditioner, being linear, need not be applied again.
    """
    rest, direction, shares = -gradient, -eased, []
    for step, change, eased_change, inverse in reversed(pairs):
        shares.append(_dot(step, rest) * inverse)
        rest.addcmul_(change, shares[-1], value=-1)
        direction.addcmul_(eased_change, shares[-1], value=-1)
    direction *= scale
    for (step, change, _, inverse), share in zip(pairs, reversed(shares), strict=True):
        direction.addcmul_(step, share - _dot(change, direction) * inverse)
    return direction


def minimise(
    problems: Callable[[Tensor], tuple[Operator, Operator]], start: Tensor, tolerance: Tensor
) -> tuple[Tensor, Tensor]:
    """Minimise each row's problem from gradients alone.

    Parameters
    ----------
    problems : callable
        Takes the positions of the unfinished problems. Returns a function that gives their gradients, and one that
        applies their approximate inverse Hessians.
    start : tensor of shape (n_problems, n_parameters)
    tolerance : tensor of shape (n_problems, 1)
        A problem is solved once its Newton decrement falls below this.

    Returns
    -------
    solutions : tensor of shape (n_problems, n_parameters)
    converged : boolean tensor of shape (n_problems,)
    """
    solutions, converged = start.clone(), torch.zeros(len(start), dtype=torch.bool, device=start.device)
    active = torch.arange(len(start), device=start.device)
    gradient_at, precondition = problems(active)
    point, gradient = start, gradient_at(start)
    eased, scale, reach = precondition(gradient), torch.ones_like(tolerance), torch.ones_like(tolerance)
    pairs: list[list[Tensor]] = []
    for _ in range(MAX_STEPS):
        direction = _direction(gradient, eased, pairs, scale)
        decrement = -_dot(gradient, direction)
        done = decrement.abs() <= tolerance
        n_done = int(done.sum())
        if n_done > len(active) / 4:
            finished, left = done[:, 0].nonzero()[:, 0], (~done[:, 0]).nonzero()[:, 0]
            solutions[active[finished]], converged[active[finished]] = (point + direction)[finished], True
            if not len(left):
                return solutions, converged
            point, gradient, eased, direction = (
                part.index_select(0, left) for part in (point, gradient, eased, direction)
            )
            active, decrement, done = (part.index_select(0, left) for part in (active, decrement, done))
            scale, reach, tolerance = (part.index_select(0, left) for part in (scale, reach, tolerance))
            pairs = [[part.index_select(0, left) for part in pair] for pair in pairs]
            gradient_at, precondition = problems(active)
        # A solved problem stands still, so that its result does not depend on its neighbours in the batch.
        step = direction * (reach * ~done)
        trial = gradient_at(moved := point + step)
        eased_trial = precondition(trial)
        change, eased_change = trial - gradient, eased_trial - eased
        curvature = _dot(step, change)
        stiffness = _dot(change, eased_change)
        curved = (curvature > 1e-30) & (stiffness > 0)
        pairs = [*pairs[1 - MEMORY :], [step, change, eased_change, torch.where(curved, 1 / curvature, 0)]]
        scale = torch.where(curved, curvature / stiffness, scale)
        taken = _dot(trial, direction) <= OVERSHOOT * decrement
        if len(refused := (~taken[:, 0]).nonzero()[:, 0]):
            for new, old in ((moved, point), (trial, gradient), (eased_trial, eased)):
                new.index_copy_(0, refused, old.index_select(0, refused))
        point, gradient, eased = moved, trial, eased_trial
        reach = torch.where(taken, (reach * 2).clamp(max=1), reach / 2)
    solutions[active], converged[active] = point, done[:, 0]
    return solutions, converged
