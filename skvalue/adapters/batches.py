"""Row weights in a skorch net's loss, with the net, its module and its batches left as they are.

The iterator notes which rows each batch holds, and hooks on the criterion weigh them.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from copy import copy
from dataclasses import dataclass
from functools import partial

import numpy as np
import skorch
import torch
from skorch import NeuralNet
from skorch.dataset import unpack_data
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, Subset, default_collate

from skvalue.adapters.feeds import Batch, Collate, Feed, Rows
from skvalue.adapters.guests import Guest
from skvalue.adapters.losses import Tensors, matched, row_by_row


class Slices:
    """Shuffled batches with their rows, cut out of the arrays: several times faster than a DataLoader."""

    def __init__(self, X: Rows, feed: Feed, y: np.ndarray, batch_size: int) -> None:
        self.X, self.feed, self.y, self.batch_size = X, feed, y, batch_size

    def __len__(self) -> int:
        return -(-len(self.y) // self.batch_size)

    def __iter__(self) -> Iterator[tuple[Batch, np.ndarray]]:
        for rows in np.array_split(torch.randperm(len(self.y)).numpy(), len(self)):
            yield (self.feed.cut(self.X[rows]), torch.as_tensor(self.y[rows])), rows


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
        self.weighting, self.loader, self.weights = weighting, loader, torch.tensor(weights)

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


def _laid_out(feed: Feed, own: Collate, items: list[Batch]) -> Batch:
    inputs, y = unpack_data(own(items))
    return feed.laid_out(inputs), y


@dataclass
class StandIn:
    """Takes the place of one of a net's iterators, and is pickled as that iterator.

    With ``sliced`` rows it cuts the batches itself. A ``feed`` may give images another layout.
    """

    weighting: "Weighting"
    own: Callable[..., DataLoader]
    feed: Feed
    sliced: Rows | None = None

    def __reduce__(self) -> tuple[Callable[..., object], tuple[object]]:
        return copy, (self.own,)

    def __call__(
        self, dataset: skorch.dataset.Dataset, batch_size: int, collate_fn: Collate | None = None, **options: object
    ) -> Iterable:
        weighting, weights = self.weighting, self.weighting.weights_of(dataset)
        if self.sliced is not None and weights is not None:
            return _Noting(weighting, Slices(self.sliced, self.feed, dataset.y, batch_size), weights)
        options["batch_size"] = batch_size
        if self.feed.channels_last and self.own is DataLoader:
            collate_fn = partial(_laid_out, self.feed, collate_fn or default_collate)
        if weights is None or not weighting.is_uneven:
            return self.own(dataset, **options, **({"collate_fn": collate_fn} if collate_fn else {}))
        collate = partial(_collate, collate_fn or default_collate)
        return _Noting(weighting, self.own(_WithRows(dataset), collate_fn=collate, **options), weights)


class Weighting(Guest):
    """Weighs the rows of X. A later callback may change ``current``, the weights of the batch at hand."""

    def __init__(self, weights: np.ndarray) -> None:
        self.weights, self.is_uneven, self.is_applied = weights, bool((weights != 1).any()), False
        self.X: object = None
        self.current: Tensor | None = None
        self.hooks = ExitStack()

    @staticmethod
    def of(net: NeuralNet) -> "Weighting":
        return next(callback for _, callback in net.callbacks_ if isinstance(callback, Weighting))

    def scale(self, factors: Tensor) -> None:
        """Multiply the weights of the batch at hand, and bring their mean back to one."""
        weights = factors if self.current is None else factors * self.current.to(factors)
        self.current = weights / weights.mean().clamp(min=1e-30)

    def weights_of(self, dataset: Dataset) -> np.ndarray | None:
        """None for rows from elsewhere, such as a predefined validation set."""
        if isinstance(dataset, Subset):
            weights = self.weights_of(dataset.dataset)
            return None if weights is None else weights[dataset.indices]
        return self.weights if getattr(dataset, "X", None) is self.X else None

    def _before(self, criterion: nn.Module, inputs: tuple[Tensors, ...]) -> tuple[Tensors, ...]:
        if self.current is not None and hasattr(criterion, "reduction"):
            self.reduction, criterion.reduction = criterion.reduction, "none"  # type: ignore[assignment]
        if len(inputs) < 2 or not isinstance(inputs[1], Tensor):
            return inputs
        return *matched(criterion, inputs[0], inputs[1]), *inputs[2:]

    def _row_by_row(
        self, criterion: nn.Module, inputs: tuple[Tensors, Tensor], total: Tensor, weights: Tensor
    ) -> Tensor:
        """Weigh a criterion without a ``reduction``, if its result is the sum or the mean of its rows' own."""
        losses = row_by_row(criterion, *inputs)
        for share in (1 / len(losses), 1):
            if not total.ndim and torch.isclose(losses.sum() * share, total, 1e-3, 1e-6):
                self.is_applied = True
                return losses @ weights.to(losses) * share
        return total

    def _after(self, criterion: nn.Module, inputs: tuple[Tensors, Tensor], losses: Tensor) -> Tensor:
        if self.current is None:
            return losses
        if not hasattr(criterion, "reduction"):
            is_needed = len(inputs) == 2 and bool((self.current != 1).any())
            self.is_applied = not is_needed and len(inputs) == 2
            return self._row_by_row(criterion, inputs, losses, self.current) if is_needed else losses
        criterion.reduction, self.is_applied = self.reduction, losses.ndim > 0
        losses = losses * self.current.to(losses).view(-1, *[1] * (losses.ndim - 1)) if losses.ndim else losses
        if self.reduction == "none":
            return losses
        if self.reduction == "sum":
            return losses.sum()
        if self.reduction == "batchmean":
            return losses.sum() / len(losses)
        # On class codes these two divide by the weights of the batch's classes, and not by its size.
        is_by_class = isinstance(criterion, nn.CrossEntropyLoss | nn.NLLLoss) and not inputs[1].is_floating_point()
        by_class = criterion.weight if is_by_class else None
        return losses.mean() if not isinstance(by_class, Tensor) else losses.sum() / by_class[inputs[1]].sum()

    def on_batch_begin(self, net: NeuralNet, **kwargs: object) -> None:
        self.is_applied = False
        self.hooks.enter_context(net.criterion_.register_forward_pre_hook(self._before))
        self.hooks.enter_context(net.criterion_.register_forward_hook(self._after))

    def on_batch_end(self, net: NeuralNet, training: bool = False, **kwargs: object) -> None:
        self.hooks.close()
        is_uneven = self.is_uneven if self.current is None else bool((self.current != 1).any())
        if training and not self.is_applied and is_uneven:
            raise ValueError(
                "The net cannot weight rows. It must train on the X that it is given, through a criterion that has a "
                "`reduction` attribute, or that is the mean or the sum of a loss for each row."
            )
        self.current = None
