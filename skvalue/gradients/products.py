"""Products of per-row gradients with given directions, without forming the per-row gradients."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from copy import deepcopy

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call, grad, vmap

from skvalue._typing import Matrix
from skvalue.adapters.batches import dense_tensor

CHUNK_CELLS = 2**19  # input numbers in one forward pass
CENTRING = 0.75  # of the mean; what is left of it still shows a class that wrong labels have inflated
GRADIENT_CELLS = 2**22  # numbers in the few per-row gradients that their norms need over all layers

Scalar = Callable[[Tensor, Tensor], Tensor]  # from a module's outputs and their losses


class RowLoss(nn.Module):
    """A criterion as one loss a row, whatever its reduction. ``of_log`` is for ``NLLLoss`` on probabilities."""

    def __init__(self, criterion: nn.Module, of_log: bool = False) -> None:
        super().__init__()
        if not hasattr(criterion, "reduction"):
            raise ValueError("The net's criterion must have a `reduction` attribute, as torch's own losses do.")
        self.criterion, self.of_log = deepcopy(criterion), of_log
        self.criterion.reduction = "none"  # type: ignore[assignment]

    def forward(self, outputs: Tensor, y: Tensor) -> Tensor:
        outputs = (outputs + torch.finfo(outputs.dtype).eps).log() if self.of_log else outputs
        wanted = y.view_as(outputs) if y.is_floating_point() else y
        return self.criterion(outputs, wanted).reshape(len(y), -1).mean(1)


def _flat(parts: Iterable[Tensor]) -> Tensor:
    return torch.cat([part.flatten() for part in parts])


class Gradients:
    """Gradients of a module's loss on rows, in evaluation mode, for its last linear layer or for all its layers.

    A direction is a flat vector over ``parameters``. The last layer's gradient for a row is the outer product of the
    loss's slope at that layer's output with the layer's input, so products with it need one forward pass.
    """

    def __init__(self, module: nn.Module, loss: RowLoss, layers: str, example: Matrix) -> None:
        self.module, self.loss, self.layers = module, loss, layers
        called: list[nn.Linear] = []
        linear = [layer for layer in module.modules() if isinstance(layer, nn.Linear)]
        hooks = [m.register_forward_hook(lambda m, x, _: called.append(m) if x[0].ndim == 2 else None) for m in linear]
        with self._evaluating(), torch.no_grad():
            module(dense_tensor(example, self.device))
        for hook in hooks:
            hook.remove()
        if not called:
            raise ValueError(
                "The network has no torch.nn.Linear layer with one input vector a row. Add one at its end."
            )
        self.last = called[-1]

    @property
    def device(self) -> torch.device:
        return next(self.module.parameters()).device

    @property
    def parameters(self) -> list[nn.Parameter]:
        if self.layers == "last":
            return list(self.last.parameters())
        return [parameter for parameter in self.module.parameters() if parameter.requires_grad]

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        training = [layer for layer in self.module.modules() if layer.training]
        for layer in training:
            layer.training = False
        try:
            yield
        finally:
            for layer in training:
                layer.training = True

    def _chunks(
        self, X: Matrix | Tensor, y: np.ndarray | Tensor, size: int | None = None
    ) -> Iterator[tuple[Tensor, Tensor]]:
        size = size or int(np.clip(CHUNK_CELLS // np.prod(X.shape[1:]), 16, 4096))
        for start in range(0, len(y), size):
            yield dense_tensor(X[start : start + size], self.device), dense_tensor(y[start : start + size], self.device)

    def _forward(self, X: Tensor, whole_graph: bool = False) -> tuple[Tensor, Tensor, Tensor]:
        """Return the outputs, and the last layer's input and output, where the graph starts unless it is whole."""
        caught: list[Tensor] = []

        def catch(layer: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
            torch.set_grad_enabled(True)
            caught[:] = inputs[0].detach(), output if whole_graph else output.requires_grad_()
            return caught[1].clone()

        with self.last.register_forward_hook(catch), self._evaluating(), torch.set_grad_enabled(whole_graph):
            return self.module(X), caught[0], caught[1]

    def _factors(self, X: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        outputs, hidden, logits = self._forward(X)
        with torch.enable_grad():
            losses = self.loss(outputs, y)
            return losses.detach(), hidden, torch.autograd.grad(losses.sum(), logits)[0]

    def factors(self, X: Matrix | Tensor, y: np.ndarray | Tensor) -> tuple[Tensor, ...]:
        """Return each row's loss, the last layer's input, and the loss's slope at that layer's output."""
        return tuple(map(torch.cat, zip(*(self._factors(*chunk) for chunk in self._chunks(X, y)), strict=True)))

    def hidden(self, X: Matrix | Tensor, y: np.ndarray | Tensor) -> np.ndarray:
        """Return the last layer's input for each row."""
        return np.vstack([self._forward(rows)[1].cpu().numpy() for rows, _ in self._chunks(X, y)])

    def outputs(self, X: Matrix | Tensor, y: np.ndarray | Tensor) -> Tensor:
        return torch.cat([self._forward(rows)[0].detach() for rows, _ in self._chunks(X, y)])

    @torch.enable_grad()
    def direction(self, X: Matrix | Tensor, y: np.ndarray | Tensor, scalar: Scalar | None = None) -> Tensor:
        """Return the gradient of the rows' mean loss, or of any ``scalar`` of their outputs and losses."""
        passes = [self._forward(rows, whole_graph=self.layers == "all") for rows, _ in self._chunks(X, y)]
        outputs = torch.cat([outputs for outputs, _, _ in passes])
        losses = self.loss(outputs, dense_tensor(y, self.device))
        total = losses.mean() if scalar is None else scalar(outputs, losses)
        if self.layers == "all":
            return _flat(torch.autograd.grad(total, self.parameters, materialize_grads=True))
        slopes = torch.cat(torch.autograd.grad(total, [logits for _, _, logits in passes]))
        return _flat([slopes.T @ torch.cat([hidden for _, hidden, _ in passes]), slopes.sum(0)][: len(self.parameters)])

    def centred(self, directions: Tensor, X: Matrix | Tensor, y: np.ndarray | Tensor) -> Tensor:
        """Change last-layer directions so that products with them see hidden features about these rows' mean."""
        if self.last.bias is None:
            return directions
        mean = torch.tensor(self.hidden(X, y).mean(axis=0)) * CENTRING
        weights, biases = directions.tensor_split([self.last.weight.numel()], 1)
        weights = weights.unflatten(1, (-1, len(mean))) - biases[:, :, None] * mean
        return torch.cat([weights.flatten(1), biases * (1 - CENTRING) ** 2 - weights @ mean], 1)

    def products(self, X: Matrix | Tensor, y: np.ndarray | Tensor, directions: Tensor) -> tuple[Tensor, ...]:
        """Return each row's loss, its gradient's product with each line of ``directions``, and its squared error.

        The error is the loss's slope at the last layer's output.
        """
        one = self._last_products if self.layers == "last" else self._all_products
        return tuple(map(torch.cat, zip(*(one(*chunk, directions) for chunk in self._chunks(X, y)), strict=True)))

    def _last_products(self, X: Tensor, y: Tensor, directions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        losses, hidden, slopes = self._factors(X, y)
        weights, biases = directions.tensor_split([self.last.weight.numel()], 1)
        changes = (hidden @ weights.reshape(-1, hidden.shape[1]).T).view(len(y), len(directions), -1)
        changes = changes + biases if biases.numel() else changes
        return losses, (changes * slopes[:, None]).sum(2), slopes.square().sum(1)

    @torch.enable_grad()
    def _all_products(self, X: Tensor, y: Tensor, directions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        # The gradient of the weighted loss is linear in the weights, with the per-row gradients as its coefficients.
        outputs, _, logits = self._forward(X, whole_graph=True)
        losses = self.loss(outputs, y)
        slopes = torch.autograd.grad(losses.sum(), logits, retain_graph=True)[0]
        weights = torch.ones_like(losses, requires_grad=True)
        total = _flat(torch.autograd.grad(losses @ weights, self.parameters, create_graph=True, materialize_grads=True))
        products = [torch.autograd.grad(total @ direction, weights, retain_graph=True)[0] for direction in directions]
        return losses.detach(), torch.stack(products, 1), slopes.square().sum(1)

    def square_norms(self, X: Matrix | Tensor, y: np.ndarray | Tensor) -> Tensor:
        """Return the squared norm of each row's gradient."""
        if self.layers == "last":
            parts = (self._factors(*chunk) for chunk in self._chunks(X, y))
            return torch.cat(
                [r.square().sum(1) * (h.square().sum(1) + (self.last.bias is not None)) for _, h, r in parts]
            )
        state = {name: value.detach() for name, value in self.module.named_parameters() if value.requires_grad}

        def norm(row: Tensor, target: Tensor) -> Tensor:
            gradient = grad(lambda at: self.loss(functional_call(self.module, at, row[None]), target[None])[0])(state)
            return _flat(gradient.values()).square().sum()

        size = max(1, GRADIENT_CELLS // sum(value.numel() for value in state.values()))
        with self._evaluating():
            return torch.cat([vmap(norm)(*chunk) for chunk in self._chunks(X, y, size)])

    @torch.enable_grad()
    def hessian(self, X: Matrix | Tensor, y: np.ndarray | Tensor) -> Callable[[Tensor], Tensor]:
        """Return the product with the Hessian of the rows' mean loss, which is never formed."""
        with self._evaluating():
            loss = self.loss(self.module(dense_tensor(X, self.device)), dense_tensor(y, self.device)).mean()
        slope = _flat(torch.autograd.grad(loss, self.parameters, create_graph=True, materialize_grads=True))
        return lambda v: _flat(
            torch.autograd.grad(slope, self.parameters, v, retain_graph=True, materialize_grads=True)
        )
