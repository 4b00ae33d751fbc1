"""A trained network's weighted checkpoints, and the sums of gradient products over them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor

from skvalue.gradients.objectives import Judges
from skvalue.gradients.products import Gradients, RowLoss


class Trajectory:
    """Rests on the CPU at the final state, and visits ``device`` only inside :meth:`on`."""

    def __init__(
        self, module: Any, loss: RowLoss, layers: str, example: Any, states: list[Any], weights: np.ndarray
    ) -> None:
        self.gradients = Gradients(deepcopy(module).cpu(), loss.cpu(), layers, example)
        self.final = deepcopy(self.gradients.module.state_dict())
        self.states, self.weights = states or [self.final], weights

    @contextmanager
    def on(self, device: Any) -> Iterator[Gradients]:
        try:
            self.gradients.module.to(device)
            self.gradients.loss.to(device)
            yield self.gradients
        finally:
            self.gradients.module.cpu().load_state_dict(self.final)
            self.gradients.loss.cpu()

    def each(self, device: Any, measure: Callable[[Gradients, int], Tensor]) -> Iterator[Tensor]:
        """Yield a measure at each checkpoint that has weight, on the CPU; the others yield zero."""
        with self.on(device) as gradients:
            for number, (state, weight) in enumerate(zip(self.states, self.weights, strict=True)):
                gradients.module.load_state_dict(state)
                yield measure(gradients, number).cpu() if weight else torch.zeros(1)

    def total(self, device: Any, measure: Callable[[Gradients, int], Tensor]) -> np.ndarray:
        """The weighted sum of a measure over the checkpoints."""
        terms = zip(self.each(device, measure), self.weights, strict=True)
        return np.asarray(sum(term.double().numpy() * weight for term, weight in terms))

    def directions(self, device: Any, panels: list[Judges]) -> list[Tensor]:
        """For each checkpoint, the gradient of each panel's objective."""
        return list(self.each(device, lambda at, _: torch.stack([at.direction(p.X, p.y, p) for p in panels])))

    def products(self, device: Any, X: Any, y: np.ndarray, directions: list[Tensor]) -> np.ndarray:
        """The weighted sum over checkpoints of each row's gradient along each of that checkpoint's directions."""
        return self.total(device, lambda at, number: at.products(X, y, directions[number].to(device))[1])
