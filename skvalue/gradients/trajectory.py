"""A trained network's weighted checkpoints, and the sums of gradient products over them."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from skvalue._typing import Device
from skvalue.adapters.feeds import Feed, Rows
from skvalue.adapters.losses import RowLoss
from skvalue.gradients.objectives import Judges
from skvalue.gradients.products import Gradients, Loaded

MAX_FEATURES = 256  # wider hidden features are projected, so that those of all the rows fit in memory
LEARNED = 0.85  # of the fall in validation loss; a network memorises little before it gets that far
SKILLED, N_SKILLED = 0.6, 3  # the same for the few states that judge labels, whose errors should differ

State = dict[str, Tensor]


@dataclass(frozen=True)
class Trajectory:
    """Rests on the CPU at the final state, and is never changed: each use, in any thread, gets a copy of its own."""

    gradients: Gradients
    states: list[State]
    weights: np.ndarray
    stages: tuple[tuple[State, float], ...] = ()  # states, each with the share of the fall in validation loss by then

    @classmethod
    def of(cls, module: nn.Module, loss: RowLoss, layers: str, X: Rows, feed: Feed) -> Self:
        """With the module's present state as the one checkpoint."""
        module = deepcopy(module).cpu().requires_grad_() if _is_frozen(module) else deepcopy(module).cpu()
        gradients = Gradients(module, loss.cpu(), layers, X[:2], feed.quickened(module, X))
        return cls(gradients, [module.state_dict()], np.ones(1))

    @property
    def final(self) -> State:
        return self.gradients.module.state_dict()

    def on(self, device: Device) -> Gradients:
        gradients = deepcopy(self.gradients, {id(self.gradients.feed): self.gradients.feed})
        gradients.module.to(device)
        gradients.loss.to(device)
        return gradients

    def each(self, device: Device, measure: Callable[[Gradients, int], Tensor]) -> Iterator[Tensor]:
        """Yield a measure at each checkpoint that has weight, on the CPU; the others yield zero."""
        gradients = self.on(device)
        for number, (state, weight) in enumerate(zip(self.states, self.weights, strict=True)):
            gradients.module.load_state_dict(state)
            yield measure(gradients, number).cpu() if weight else torch.zeros(1)

    def total(
        self, device: Device, X: Rows, y: np.ndarray, measure: Callable[[Gradients, int, Loaded], Tensor]
    ) -> np.ndarray:
        """The weighted sum over the checkpoints of a measure of each row."""
        gradients = self.on(device)

        def term(number: int, block: Loaded) -> np.ndarray:
            gradients.module.load_state_dict(self.states[number])
            return np.asarray(measure(gradients, number, block).cpu().double().numpy() * self.weights[number])

        used = np.flatnonzero(self.weights).tolist() or [0]
        return np.concatenate([sum(term(number, block) for number in used) for block in gradients.blocks(X, y)])

    def directions(self, device: Device, panels: list[Judges]) -> list[Tensor]:
        """For each checkpoint, the gradient of each panel's objective."""
        return list(self.each(device, lambda at, _: torch.stack([at.direction(p.X, p.y, p) for p in panels])))

    def products(self, device: Device, X: Rows, y: np.ndarray, directions: list[Tensor]) -> np.ndarray:
        """The weighted sum over checkpoints of each row's gradient along each of that checkpoint's directions."""
        return self.total(device, X, y, lambda at, j, block: at.products(block, None, directions[j].to(device))[1])

    def _beyond(self, share: float) -> list[State]:
        """The states that have this share of the fall in loss; if there are none, the final one."""
        return [state for state, progress in self.stages if progress >= share] or [self.final]

    def margins(self, device: Device, X: Rows, y: np.ndarray) -> np.ndarray:
        """By how much each row's label is likelier than any other class, on average over a few skilled states."""
        states = self._beyond(SKILLED)
        states = [states[j] for j in np.unique(np.linspace(0, len(states) - 1, N_SKILLED).round()).astype(int)]
        skilled = replace(self, states=states, weights=np.full(len(states), 1 / len(states)))

        def margin(at: Gradients, _: int, block: Loaded) -> Tensor:
            logits, labels = at.logits(block), torch.tensor(y[block.rows], device=at.device)[:, None]
            chances = (torch.cat([0 * logits, logits], 1) if logits.shape[1] == 1 else logits).softmax(1)
            return chances.gather(1, labels)[:, 0] - chances.scatter(1, labels, 0).amax(1)

        return skilled.total(device, X, y, margin)

    def features(self, device: Device, X: Rows, y: np.ndarray) -> np.ndarray:
        """The last layer's input at the first state that has learned most of what it will."""
        gradients, width = self.on(device), self.gradients.last.in_features
        gradients.module.load_state_dict(self._beyond(LEARNED)[0])
        features = np.empty((len(y), min(width, MAX_FEATURES)), np.float32)
        mixer = np.random.default_rng(0).standard_normal((width, MAX_FEATURES), np.float32) / np.float32(width**0.5)
        for block in gradients.blocks(X, y):
            hidden = gradients.hidden(block).float().cpu().numpy()
            features[block.rows] = hidden @ mixer if width > MAX_FEATURES else hidden
        return features


def _is_frozen(module: nn.Module) -> bool:
    """Whether a module was set up for serving, with no gradients at all."""
    return not any(parameter.requires_grad for parameter in module.parameters())
