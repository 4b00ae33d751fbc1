"""Approximate inverse Hessians of a linear model."""

from dataclasses import dataclass

import torch
from torch import Tensor

from skvalue.solvers.design import Design, SparseDesign

CLASS_HESSIANS = 2e6  # numbers up to which each class may have a Hessian of its own
SHARED_HESSIAN = 2500  # dense features up to which a Hessian is inverted
HEAD = 64  # beyond that, and in sparse rows, only so many of the heaviest columns are decorrelated


@dataclass
class Preconditioner:
    """Applies one inverse Hessian to the coefficients of every output."""

    inverse: Tensor

    def __call__(self, flat: Tensor) -> Tensor:
        return (flat.reshape(-1, len(self.inverse)) @ self.inverse).view(len(flat), -1)


@dataclass
class ClassPreconditioner(Preconditioner):
    """Has an inverse for each class. A softmax's optimum sums to zero over the classes, and so do the steps."""

    def __call__(self, flat: Tensor) -> Tensor:
        lines = flat.view(len(flat), len(self.inverse), -1)
        eased = torch.bmm((lines - lines.mean(1, keepdim=True)).transpose(0, 1), self.inverse)
        return eased.sub_(eased.mean(0)).transpose(0, 1).reshape(len(flat), -1)


@dataclass
class WidePreconditioner(Preconditioner):
    """``inverse`` covers the columns in ``head``, and ``diagonal`` the others, as if all were centred on ``means``.

    Counts are never negative, so without that centring all columns would move together with the intercept, the last.
    """

    head: Tensor
    diagonal: Tensor
    means: Tensor

    def __call__(self, flat: Tensor) -> Tensor:
        lines = flat.reshape(-1, len(self.diagonal))
        lines = torch.addcmul(lines, lines[:, -1:], self.means, value=-1)
        heads = lines.index_select(1, self.head) @ self.inverse
        lines.mul_(self.diagonal).index_copy_(1, self.head, heads)
        lines[:, -1] -= lines @ self.means
        return lines.view(len(flat), -1)

    def narrowed(self, columns: Tensor) -> "WidePreconditioner":
        """The part for some sorted columns, which include the head."""
        head = torch.searchsorted(columns, self.head)
        return WidePreconditioner(self.inverse, head, self.diagonal[columns], self.means[columns])


def _inverse(hessian: Tensor, dtype: torch.dtype) -> Tensor:
    hessian.diagonal(0, -2, -1).mul_(1 + 1e-7)
    return torch.cholesky_inverse(torch.linalg.cholesky(hessian)).to(dtype)


def invert(design: Design, weights: Tensor, penalty: Tensor, outputs: Tensor | None) -> Preconditioner:
    """``outputs`` are a logistic model's probabilities, of shape (outputs, rows)."""
    curvature = weights if outputs is None else weights * ((outputs * (1 - outputs)).mean(0) + 1e-3)
    damping = penalty + 1e-4 * curvature.sum() * (penalty == 0)
    if isinstance(design, SparseDesign) or len(penalty) > SHARED_HESSIAN:
        sums, squares = (part.backward(curvature[None, None])[0, 0] for part in (design, design.squared()))
        means = sums / curvature.sum() * (penalty > 0) * (penalty[-1] == 0)
        squares = (squares - sums * means).clamp(min=0) + damping
        head = squares.topk(min(HEAD, len(squares))).indices.sort().values
        rows = design.dense(head).double() - means[head]
        inverse = _inverse((rows.T * curvature) @ rows + damping[head].diag(), penalty.dtype)
        return WidePreconditioner(inverse, head, 1 / squares, means)
    rows = design.rows.double()
    # Classes get a Hessian each once they differ, if a subset has the rows to show that.
    is_worth_it = weights.sum() > len(penalty) / 2 and outputs is not None and outputs.amax() > outputs.amin()
    if outputs is None or not is_worth_it or not 1 < len(outputs) <= CLASS_HESSIANS / len(penalty) ** 2:
        return Preconditioner(_inverse((rows.T * curvature) @ rows + damping.diag(), penalty.dtype))
    blocks = torch.stack([(rows.T * (weights * (p * (1 - p) + 1e-3))) @ rows for p in outputs])
    return ClassPreconditioner(_inverse(blocks + damping.diag(), penalty.dtype))
