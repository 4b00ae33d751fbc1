"""Row weights in a skorch net's loss, with the net, its module and its batches left as they are.

The iterator notes which rows each batch holds, and hooks on the criterion weigh them.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np
import skorch
import torch
from skorch import NeuralNet
from skorch.callbacks import Callback
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, Subset, default_collate
from torch.utils.hooks import RemovableHandle

from skvalue._typing import Device, Matrix, is_sparse

Batch = tuple[Tensor, Tensor]
Collate = Callable[[list[Batch]], Batch]


def dense_tensor(rows: Matrix | Tensor, device: Device = "cpu") -> Tensor:
    """A few rows of a network's input as a tensor."""
    return torch.as_tensor(rows.toarray() if is_sparse(rows) else rows, device=device)


class Slices:
    """Shuffled batches with their rows, cut out of the arrays: several times faster than a DataLoader."""

    def __init__(self, dataset: skorch.dataset.Dataset, batch_size: int, **_: object) -> None:
        self.X, self.y, self.batch_size = dataset.X, dataset.y, batch_size

    def __len__(self) -> int:
        return -(-len(self.y) // self.batch_size)

    def __iter__(self) -> Iterator[tuple[Batch, np.ndarray]]:
        for rows in np.array_split(torch.randperm(len(self.y)).numpy(), len(self)):
            yield (dense_tensor(self.X[rows]), dense_tensor(self.y[rows])), rows


class _WithRows(Dataset):
    def __init__(self, dataset: skorch.dataset.Dataset) -> None:
        self.dataset = dataset

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, row: int) -> tuple[Batch, int]:
        return self.dataset[row], row


def _collate(own: Collate, items: list[tuple[Batch, int]]) -> dict[str, object]:
    return {"batch": own([item for item, _ in items]), "rows": np.array([row for _, row in items])}


class _Noting:
    """Yields the batches of a loader, and tells a :class:`Weighting` the weights of each."""

    def __init__(self, weighting: "Weighting", loader: DataLoader | Slices, weights: np.ndarray) -> None:
        self.weighting, self.loader, self.weights = weighting, loader, torch.tensor(weights, dtype=torch.float32)

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[Batch]:
        for item in self.loader:
            if not isinstance(self.loader, Slices) and not (isinstance(item, dict) and "rows" in item):
                raise ValueError(
                    "The net's iterator cannot weight rows. Let it take a collate_fn, as a DataLoader does."
                )
            batch, rows = item.values() if isinstance(item, dict) else item
            self.weighting.current = self.weights[rows]
            yield batch


class Weighting(Callback):
    """Weighs the rows of X. A later callback may change ``current``, the weights of the batch at hand."""

    def __init__(self, X: Matrix, weights: np.ndarray) -> None:
        self.X, self.weights = X, weights
        self.current: Tensor | None = None
        self.hooks: list[RemovableHandle] = []
        self.is_uneven, self.n_epochs = bool((weights != 1).any()), 0
        self.is_busy = self.is_applied = False

    @staticmethod
    def of(net: NeuralNet) -> "Weighting":
        return next(callback for _, callback in net.callbacks_ if isinstance(callback, Weighting))

    def _weights_of(self, dataset: Dataset) -> np.ndarray | None:
        """None for rows from elsewhere, such as a predefined validation set."""
        if isinstance(dataset, Subset):
            weights = self._weights_of(dataset.dataset)
            return None if weights is None else weights[dataset.indices]
        return self.weights if getattr(dataset, "X", None) is self.X else None

    def batches(
        self,
        iterator: Callable[..., DataLoader | Slices],
        dataset: Dataset,
        collate_fn: Collate | None = None,
        **options: object,
    ) -> Iterable:
        """Stand in for one of the net's iterators."""
        weights = self._weights_of(dataset)
        options |= {"collate_fn": collate_fn} if collate_fn else {}
        if weights is None or (iterator is not Slices and not self.is_uneven):
            return iterator(dataset, **options)
        if iterator is not Slices:
            dataset = _WithRows(dataset)
            options["collate_fn"] = partial(_collate, collate_fn or default_collate)
        return _Noting(self, iterator(dataset, **options), weights)

    def _before(self, criterion: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        if self.current is not None and hasattr(criterion, "reduction"):
            self.reduction, criterion.reduction = criterion.reduction, "none"  # type: ignore[assignment]
        outputs, y, *rest = inputs
        is_flat = isinstance(outputs, Tensor) and y.is_floating_point() and y.numel() == outputs.numel()
        return outputs, y.view(outputs.shape) if is_flat else y, *rest

    def _after(self, criterion: nn.Module, inputs: tuple[Tensor, ...], losses: Tensor) -> Tensor:
        if self.current is None or not hasattr(criterion, "reduction"):
            return losses
        criterion.reduction, self.is_applied = self.reduction, losses.ndim > 0
        losses = losses * self.current.to(losses).view(-1, *[1] * (losses.ndim - 1)) if losses.ndim else losses
        if self.reduction == "none":
            return losses
        if self.reduction == "sum":
            return losses.sum()
        # These two divide by the weights of the batch's classes, and not by its size.
        by_class = criterion.weight if isinstance(criterion, nn.CrossEntropyLoss | nn.NLLLoss) else None
        return losses.mean() if by_class is None else losses.sum() / by_class[inputs[1]].sum()

    def on_batch_begin(self, net: NeuralNet, **kwargs: object) -> None:
        self.is_busy, self.is_applied, criterion = True, False, net.criterion_
        self.hooks = [criterion.register_forward_pre_hook(self._before), criterion.register_forward_hook(self._after)]

    def on_batch_end(self, net: NeuralNet, training: bool = False, **kwargs: object) -> None:
        while self.hooks:
            self.hooks.pop().remove()
        if training and not self.is_applied and self.is_uneven:
            raise ValueError(
                "The net cannot weight rows. It must train on the X that it is given, through a criterion with a "
                "`reduction` attribute, as torch's have."
            )
        self.is_busy, self.current = False, None

    def on_epoch_end(self, net: NeuralNet, **kwargs: object) -> None:
        self.n_epochs += 1
