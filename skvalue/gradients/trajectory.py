"""A trained network's weighted checkpoints, and the sums of gradient products over them."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from skvalue._typing import Device, Matrix
from skvalue.gradients.objectives import Judges
from skvalue.gradients.products import Gradients, RowLoss

State = dict[str, Tensor]


@dataclass(frozen=True)
class Trajectory:
    """Rests on the CPU at the final state, and is never changed: each use, in any thread, gets a copy of its own."""

    gradients: Gradients
    states: list[State]
    weights: np.ndarray

    @classmethod
    def of(
        cls, module: nn.Module, loss: RowLoss, layers: str, example: Matrix, states: list[State], weights: np.ndarray
    ) -> Self:
        """No ``states`` stands for the module's present one."""
        gradients = Gradients(deepcopy(module).cpu(), loss.cpu(), layers, example)
        return cls(gradients, states or [gradients.module.state_dict()], weights)

    @property
    def final(self) -> State:
        return self.gradients.module.state_dict()

    def on(self, device: Device) -> Gradients:
        gradients = deepcopy(self.gradients)
        gradients.module.to(device)
        gradients.loss.to(device)
        return gradients

    def each(self, device: Device, measure: Callable[[Gradients, int], Tensor]) -> Iterator[Tensor]:
        """Yield a measure at each checkpoint that has weight, on the CPU; the others yield zero."""
        gradients = self.on(device)
        for number, (state, weight) in enumerate(zip(self.states, self.weights, strict=True)):
            gradients.module.load_state_dict(state)
            yield measure(gradients, number).cpu() if weight else torch.zeros(1)

    def total(self, device: Device, measure: Callable[[Gradients, int], Tensor]) -> np.ndarray:
        """The weighted sum of a measure over the checkpoints."""
        terms = zip(self.each(device, measure), self.weights, strict=True)
        return np.asarray(sum(term.double().numpy() * weight for term, weight in terms))

    def directions(self, device: Device, panels: list[Judges]) -> list[Tensor]:
        """For each checkpoint, the gradient of each panel's objective."""
        return list(self.each(device, lambda at, _: torch.stack([at.direction(p.X, p.y, p) for p in panels])))

    def products(self, device: Device, X: Matrix, y: np.ndarray, directions: list[Tensor]) -> np.ndarray:
        """The weighted sum over checkpoints of each row's gradient along each of that checkpoint's directions."""
        return self.total(device, lambda at, number: at.products(X, y, directions[number].to(device))[1])
