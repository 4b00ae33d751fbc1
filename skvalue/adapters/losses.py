"""A net's criterion, read as one loss a row."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Self, TypeAlias

import torch
from skorch import NeuralNet, NeuralNetClassifier
from torch import Tensor, nn

# What a module takes or returns.
Tensors: TypeAlias = "Tensor | Mapping[str, Tensors] | list[Tensors] | tuple[Tensors, ...]"


def each_tensor(change: Callable[[Tensor], Tensor], tensors: Tensors) -> Tensors:
    if isinstance(tensors, Mapping):
        return {name: each_tensor(change, part) for name, part in tensors.items()}
    if isinstance(tensors, list | tuple):
        return (list if isinstance(tensors, list) else tuple)(each_tensor(change, part) for part in tensors)
    return change(tensors) if isinstance(tensors, Tensor) else tensors


def prediction(outputs: Tensors) -> Tensor:
    """The first of a module's outputs, as in skorch; or those named ``logits``."""
    if isinstance(outputs, Mapping):
        return prediction(outputs.get("logits", next(iter(outputs.values()))))
    return outputs if isinstance(outputs, Tensor) else prediction(outputs[0])


def labels_in(y: Tensor) -> Tensor:
    """One number for each row of a batch, on the CPU. Of shares of classes, it is the class that has most."""
    return (y.reshape(len(y), -1).argmax(1) if y.numel() > len(y) else y.reshape(-1)).cpu()


def matched(criterion: nn.Module, outputs: Tensors, y: Tensor) -> tuple[Tensors, Tensor]:
    """Give torch's own criteria the one output that they take, and any criterion numeric targets in its shape."""
    outputs = prediction(outputs) if type(criterion).__module__.startswith("torch.") else outputs
    first = prediction(outputs)
    return outputs, y.view(first.shape) if y.is_floating_point() and y.numel() == first.numel() else y


def row_by_row(criterion: nn.Module, outputs: Tensors, y: Tensor) -> Tensor:
    """For a criterion that has no ``reduction`` to switch off."""

    def loss(row: int) -> Tensor:
        own = each_tensor(lambda part: part[row : row + 1] if part.shape[:1] == (len(y),) else part, outputs)
        return criterion.forward(own, y[row : row + 1]).mean()

    return torch.stack(list(map(loss, range(len(y)))))


class RowLoss(nn.Module):
    """A criterion as one loss a row, whatever its reduction. ``of_log`` is for ``NLLLoss`` on probabilities."""

    def __init__(self, criterion: nn.Module, of_log: bool = False) -> None:
        super().__init__()
        self.criterion, self.of_log = deepcopy(criterion), of_log
        if hasattr(criterion, "reduction"):
            self.criterion.reduction = "none"  # type: ignore[assignment]

    @classmethod
    def of(cls, net: NeuralNet) -> Self:
        return cls(net.criterion_, isinstance(net, NeuralNetClassifier) and isinstance(net.criterion_, nn.NLLLoss))

    def forward(self, outputs: Tensors, y: Tensor) -> Tensor:
        if self.of_log:
            outputs = (prediction(outputs) + torch.finfo(prediction(outputs).dtype).eps).log()
        outputs, y = matched(self.criterion, outputs, y)
        if not hasattr(self.criterion, "reduction"):
            return row_by_row(self.criterion, outputs, y)
        return self.criterion(outputs, y).reshape(len(y), -1).mean(1)
