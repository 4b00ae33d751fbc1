"""Products of per-row gradients with given directions, without forming the per-row gradients."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call, grad, vmap
from torch.nn.attention import SDPBackend, sdpa_kernel

from skvalue.adapters.feeds import Batch, Feed, Rows, evaluating, forward, moved, row_cells
from skvalue.adapters.losses import RowLoss, Tensors, each_tensor, prediction

BLOCK_CELLS = 2**23  # input numbers that are held at once
CENTRING = 0.75  # of the mean; what is left of it still shows a class that wrong labels have inflated
GRADIENT_CELLS = 2**22  # numbers in the few per-row gradients that their norms need over all layers

Scalar = Callable[[Tensor, Tensor], Tensor]  # from a module's outputs and their losses
Targets: TypeAlias = np.ndarray | Tensor | None


class Loaded(NamedTuple):
    """Batches as the module takes them, which stand for X and need no y; and their place among all the rows."""

    batches: list[Batch]
    rows: slice = slice(None)


Source: TypeAlias = Rows | Tensor | Loaded


class Pass(NamedTuple):
    """A batch's predictions and losses, and the last layer's input and output."""

    outputs: Tensor
    losses: Tensor
    hidden: Tensor
    logits: Tensor

    def slopes(self) -> Tensor:
        return torch.autograd.grad(self.losses, self.logits, torch.ones_like(self.losses), retain_graph=True)[0]


def flat(parts: Iterable[Tensor]) -> Tensor:
    return torch.cat([part.to_dense().flatten() for part in parts])


@contextmanager
def twice_differentiable(module: nn.Module) -> Iterator[None]:
    """The fused kernels of attention and of recurrent layers have no second derivative."""
    with ExitStack() as kernels:
        kernels.enter_context(sdpa_kernel(SDPBackend.MATH))
        if any(isinstance(layer, nn.RNNBase) for layer in module.modules()):
            kernels.enter_context(torch.backends.cudnn.flags(enabled=False))
        yield


def _last_layer(module: nn.Module, example: Tensors) -> nn.Linear:
    """The last linear layer that has one input vector a row, and that the prediction depends on."""
    called: list[tuple[nn.Linear, Tensor]] = []

    def catch(layer: nn.Linear, inputs: tuple[Tensor], output: Tensor) -> Tensor:
        if output.ndim == 2:
            called.append((layer, output.requires_grad_()))
        return output.clone()

    with ExitStack() as hooks, evaluating(module), torch.enable_grad():
        for layer in module.modules():
            if isinstance(layer, nn.Linear):
                hooks.enter_context(layer.register_forward_hook(catch))
        outputs = prediction(forward(module, example))
        for layer, output in reversed(called):
            if torch.autograd.grad(outputs.sum(), output, retain_graph=True, allow_unused=True)[0] is not None:
                return layer
    raise ValueError("The network has no torch.nn.Linear layer with one input vector a row. Add one at its end.")


class Gradients:
    """Gradients of a module's loss on rows, in evaluation mode, for its last linear layer or for all its layers.

    A direction is a flat vector over ``parameters``. The last layer's gradient for a row is the outer product of the
    loss's slope at that layer's output with the layer's input, so products with it need one forward pass.
    """

    def __init__(
        self, module: nn.Module, loss: RowLoss, layers: str, example: Rows | Tensor, feed: Feed | None = None
    ) -> None:
        self.module, self.loss, self.layers, self.feed = module, loss, layers, feed or Feed()
        self.last = _last_layer(module, next(self.batches(example, np.zeros(example.shape[0], int)))[0])

    @property
    def device(self) -> torch.device:
        return next(self.module.parameters()).device

    @property
    def parameters(self) -> list[nn.Parameter]:
        if self.layers == "last":
            return list(self.last.parameters())
        return [parameter for parameter in self.module.parameters() if parameter.requires_grad]

    def batches(self, X: Source, y: Targets = None) -> Iterator[Batch]:
        if isinstance(X, Loaded):
            return (moved(batch, self.device) for batch in X.batches)
        assert y is not None
        size = self.feed.chunk_rows(X)
        return (moved(self.feed.batch(X[s : s + size], y[s : s + size]), self.device) for s in range(0, len(y), size))

    def load(self, X: Rows, y: np.ndarray) -> Loaded:
        return Loaded(list(self.batches(X, y)))

    def blocks(self, X: Rows, y: np.ndarray) -> Iterator[Loaded]:
        """Read the rows once, a few batches at a time, for use at several checkpoints."""
        size = (chunk := self.feed.chunk_rows(X)) * max(BLOCK_CELLS // row_cells(X) // chunk, 1)
        for rows in (slice(start, start + size) for start in range(0, len(y), size)):
            yield self.load(X[rows], y[rows])._replace(rows=rows)

    def run(self, batch: Batch, whole_graph: bool = False) -> Pass:
        """The graph starts at the last layer's output, unless it is whole."""
        caught: list[Tensor] = []

        def catch(layer: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
            torch.set_grad_enabled(True)
            caught[:] = inputs[0].detach(), output.requires_grad_()
            return caught[1].clone()

        with self.last.register_forward_hook(catch), evaluating(self.module), torch.set_grad_enabled(whole_graph):
            outputs = forward(self.module, batch[0])
            return Pass(prediction(outputs), self.loss(outputs, batch[1]), *caught)

    def _joined(self, measure: Callable[[Pass], Iterable[Tensor]], X: Source, y: Targets) -> tuple[Tensor, ...]:
        parts = ([part.detach() for part in measure(self.run(batch))] for batch in self.batches(X, y))
        return tuple(map(torch.cat, zip(*parts, strict=True)))

    def factors(self, X: Source, y: Targets = None) -> tuple[Tensor, ...]:
        """Return each row's loss, the last layer's input, and the loss's slope at that layer's output."""
        return self._joined(lambda done: (done.losses, done.hidden, done.slopes()), X, y)

    def hidden(self, X: Source, y: Targets = None) -> Tensor:
        """Return the last layer's input for each row."""
        return self._joined(lambda done: [done.hidden], X, y)[0]

    def logits(self, X: Source, y: Targets = None) -> Tensor:
        """Return the last layer's output for each row."""
        return self._joined(lambda done: [done.logits], X, y)[0]

    def outcomes(self, X: Source, y: Targets = None) -> tuple[Tensor, ...]:
        """Return each row's prediction and its loss."""
        return self._joined(lambda done: (done.outputs, done.losses), X, y)

    @torch.enable_grad()
    def direction(self, X: Source, y: Targets = None, scalar: Scalar | None = None) -> Tensor:
        """Return the gradient of the rows' mean loss, or of any ``scalar`` of their outputs and losses."""
        passes = [self.run(batch) for batch in self.batches(X, y)]
        outputs, losses = (torch.cat([done[part] for done in passes]) for part in (0, 1))
        total = losses.mean() if scalar is None else scalar(outputs, losses)
        slopes = torch.autograd.grad(total, [done.logits for done in passes])
        if self.layers == "all":  # one batch's whole graph at a time
            return self.pulled_back(self.batches(X, y), slopes)
        weights = sum(slope.T @ done.hidden for slope, done in zip(slopes, passes, strict=True))
        return flat([torch.as_tensor(weights), torch.cat(slopes).sum(0)][: len(self.parameters)])

    def pulled_back(self, batches: Iterable[Batch], slopes: Iterable[Tensor]) -> Tensor:
        """The gradient over all layers that has these slopes at each batch's last layer's output."""
        parts = (
            flat(torch.autograd.grad(self.run(batch, True).logits, self.parameters, slope, materialize_grads=True))
            for batch, slope in zip(batches, slopes, strict=True)
        )
        return sum(parts, next(parts))

    def centred(self, directions: Tensor, X: Source, y: Targets = None) -> Tensor:
        """Change last-layer directions so that products with them see hidden features about these rows' mean."""
        if self.last.bias is None:
            return directions
        mean = self.hidden(X, y).mean(0).to(directions) * CENTRING
        weights, biases = directions.tensor_split([self.last.weight.numel()], 1)
        weights = weights.unflatten(1, (-1, len(mean))) - biases[:, :, None] * mean
        return torch.cat([weights.flatten(1), biases * (1 - CENTRING) ** 2 - weights @ mean], 1)

    def products(self, X: Source, y: Targets, directions: Tensor) -> tuple[Tensor, ...]:
        """Return each row's loss, its gradient's product with each line of ``directions``, and its squared error.

        The error is the loss's slope at the last layer's output.
        """
        one = self._last_products if self.layers == "last" else self._all_products
        return tuple(map(torch.cat, zip(*(one(batch, directions) for batch in self.batches(X, y)), strict=True)))

    def _last_products(self, batch: Batch, directions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        hidden, slopes = (done := self.run(batch)).hidden, done.slopes()
        weights, biases = directions.tensor_split([self.last.weight.numel()], 1)
        changes = (hidden @ weights.reshape(-1, hidden.shape[1]).T).view(len(hidden), len(directions), -1)
        changes = changes + biases if biases.numel() else changes
        return done.losses.detach(), (changes * slopes[:, None]).sum(2), slopes.square().sum(1)

    @torch.enable_grad()
    def _all_products(self, batch: Batch, directions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        # The gradient of the weighted loss is linear in the weights, with the per-row gradients as its coefficients.
        with twice_differentiable(self.module):
            done = self.run(batch, whole_graph=True)
        weights = torch.ones_like(done.losses, requires_grad=True)
        total = flat(
            torch.autograd.grad(done.losses @ weights, self.parameters, create_graph=True, materialize_grads=True)
        )
        products = [torch.autograd.grad(total @ direction, weights, retain_graph=True)[0] for direction in directions]
        return done.losses.detach(), torch.stack(products, 1), done.slopes().square().sum(1)

    def square_norms(self, X: Source, y: Targets = None) -> Tensor:
        """Return the squared norm of each row's gradient."""
        if self.layers == "all":
            return torch.cat(list(map(self._all_square_norms, self.batches(X, y))))
        has_bias = self.last.bias is not None
        return self._joined(lambda p: [p.slopes().square().sum(1) * (p.hidden.square().sum(1) + has_bias)], X, y)[0]

    def _all_square_norms(self, batch: Batch) -> Tensor:
        state = {name: value.detach() for name, value in self.module.named_parameters() if value.requires_grad}

        def norm(row: Tensors, target: Tensor) -> Tensor:
            def loss(at: dict[str, Tensor]) -> Tensor:
                outputs = forward(
                    lambda *a, **k: functional_call(self.module, at, a, k), each_tensor(lambda t: t[None], row)
                )
                return self.loss(outputs, target[None])[0]

            return flat(grad(loss)(state).values()).square().sum()

        def alone(row: int) -> Tensor:
            own = each_tensor(lambda part: part[row : row + 1], batch[0]), batch[1][row : row + 1]
            return (
                flat(torch.autograd.grad(self.run(own, True).losses, self.parameters, materialize_grads=True))
                .square()
                .sum()
            )

        size = max(1, GRADIENT_CELLS // sum(value.numel() for value in state.values()))
        try:
            with evaluating(self.module), twice_differentiable(self.module):
                return vmap(norm, chunk_size=size)(each_tensor(Tensor.contiguous, batch[0]), batch[1])
        except RuntimeError:  # vmap cannot follow recurrent layers, or code that branches on its input
            return torch.stack(list(map(alone, range(len(batch[1])))))

    @torch.enable_grad()
    def curvature(self, X: Source, y: Targets = None) -> Callable[[Tensor], Tensor]:
        """Return the product with the Gauss-Newton matrix of the rows' mean loss, which is never formed.

        For the last layer that is the Hessian. For all layers it leaves out the part that is not convex.
        """
        batches = list(self.batches(X, y))
        n_rows, first = sum(len(batch[1]) for batch in batches), self._curvature(batches[0])
        if self.layers == "last":
            parts = [first, *map(self._curvature, batches[1:])]
            return lambda v: torch.stack([part(v) for part in parts]).sum(0) / n_rows
        # Whole graphs are large, so only one is kept.
        return lambda v: sum((self._curvature(batch)(v) for batch in batches[1:]), first(v)) / n_rows

    @torch.enable_grad()
    def _curvature(self, batch: Batch) -> Callable[[Tensor], Tensor]:
        with twice_differentiable(self.module):
            done = self.run(batch, self.layers == "all")
        slopes = torch.autograd.grad(done.losses.sum(), done.logits, create_graph=True)[0]
        logits = done.logits if self.layers == "all" else self.last(done.hidden)
        # The gradient is linear in the slopes, so its own gradient in those says how the logits move along a direction.
        probe = torch.zeros_like(logits, requires_grad=True)
        pulled = flat(torch.autograd.grad(logits, self.parameters, probe, create_graph=True, materialize_grads=True))

        def product(direction: Tensor) -> Tensor:
            moves = torch.autograd.grad(pulled, probe, direction, retain_graph=True)
            bends = torch.autograd.grad(slopes, done.logits, moves, retain_graph=True, materialize_grads=True)
            return flat(torch.autograd.grad(logits, self.parameters, bends, retain_graph=True, materialize_grads=True))

        return product
