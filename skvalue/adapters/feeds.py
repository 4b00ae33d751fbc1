"""The way from rows to a net's module: the user's dataset class and collate function, and the module's dtype."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Self, TypeAlias, cast

import numpy as np
import skorch
import torch
from skorch import NeuralNet, NeuralNetBinaryClassifier
from skorch.dataset import unpack_data
from torch import Tensor, nn
from torch.utils.data import Dataset, default_collate

from skvalue._typing import Device, Matrix, Table, is_sparse
from skvalue.adapters.losses import Tensors, each_tensor, prediction
from skvalue.data.records import Item, Records, is_records, numbers_in
from skvalue.runtime.seeding import Seeded

CHUNK_CELLS = 2**19  # input numbers in one forward pass
FLOATS = {torch.float64: np.float64, torch.float16: np.float16}  # any other module gets float32

Rows: TypeAlias = Matrix | Records
Batch: TypeAlias = tuple[Tensors, Tensor]
Collate: TypeAlias = Callable[[list[Batch]], Batch]


def as_rows(X: Table) -> Rows:
    return Records.of(X) if is_records(X) else X.tocsr() if is_sparse(X) else np.asarray(X)


def forward(module: Callable[..., Tensors], inputs: Tensors) -> Tensors:
    return module(**inputs) if isinstance(inputs, Mapping) else module(inputs)


def moved(batch: Batch, device: Device, copy: bool = False) -> Batch:
    return each_tensor(lambda part: part.to(device, copy=copy), batch[0]), batch[1].to(device, copy=copy)


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Switch dropout and the like off, and afterwards leave each layer as it was."""
    training = [layer for layer in module.modules() if layer.training]
    for layer in training:
        layer.training = False
    try:
        yield
    finally:
        for layer in training:
            layer.training = True


def has_one_logit(net: NeuralNet) -> bool:
    kind = net.criterion if isinstance(net.criterion, type) else type(net.criterion)
    return isinstance(net, NeuralNetBinaryClassifier) or issubclass(kind, nn.BCELoss | nn.BCEWithLogitsLoss)


def _kind(part: Item) -> str:
    """numpy's letter for the kind of an array or a tensor."""
    if isinstance(part, Tensor):
        return "f" if part.is_floating_point() else "i" if part.dtype.is_signed else "u"
    return part.dtype.kind if isinstance(part, np.ndarray | np.generic) or is_sparse(part) else "O"


def kind_of(X: Rows) -> str:
    with Seeded(0):
        return _kind(X[0] if isinstance(X, Records) else X)


def _tensors(part: Item) -> Tensors:
    if isinstance(part, Mapping):
        return {name: _tensors(inner) for name, inner in part.items()}
    if isinstance(part, np.ndarray):
        return torch.as_tensor(np.require(part, requirements=["C", "W"]))
    return cast(Tensors, part)


def _stacks(X: Rows) -> bool:
    """Whether rows make a batch with no collate function."""
    if not isinstance(X, Records):
        return True
    with Seeded(0):
        items = list(X[:: len(X) // 32 + 1])
    parts = items[0].values() if isinstance(items[0], Mapping) else [items[0]]
    return len({len(numbers_in(item)) for item in items}) == 1 and set(map(_kind, parts)) <= set("biuf")


@dataclass(frozen=True)
class Feed:
    """Makes the batches that a net would make, and gives them the floats that its module has."""

    dtype: torch.dtype = torch.float32
    keeps: str = "i"  # the kinds of whole numbers that the module gets as they are
    float_labels: bool = False
    dataset: Callable[..., Dataset] | None = None
    collate: Collate | None = None
    batch_size: int = 4096  # of rows that are not a table, whose passes may take far more memory than they do
    channels_last: bool = False

    @classmethod
    def of(cls, net: NeuralNet, X: Rows) -> Self:
        """The net must be initialised."""
        dtype = next((p.dtype for p in net.module_.parameters() if p.is_floating_point()), torch.get_default_dtype())
        train, valid = (net.get_params_for(name) for name in ("iterator_train", "iterator_valid"))
        is_plain = net.dataset is skorch.dataset.Dataset or not callable(net.dataset)
        dataset = None if is_plain else partial(net.dataset, **net.get_params_for("dataset"))
        # A collate function that is only for training may well distort the rows, so it serves only where one must.
        collate = valid.get("collate_fn") or (train["collate_fn"] if "collate_fn" in train and not _stacks(X) else None)
        size = valid.get("batch_size", net.batch_size)
        feed = cls(dtype, "iub", has_one_logit(net), dataset, collate, size if size > 0 else cls.batch_size)
        if dataset or collate or "collate_fn" in train:
            return feed
        feed = replace(feed, keeps="i")
        return feed if kind_of(X) != "i" or feed._suits(net.module_, X) else replace(feed, keeps="")

    def _suits(self, module: nn.Module, X: Rows) -> bool:
        """Only a trial shows whether a module looks its integers up, or can take another layout."""
        try:
            with evaluating(module), torch.enable_grad():
                inputs = moved(self.batch(X[:2], np.zeros(X[:2].shape[0], int)), next(module.parameters()).device)[0]
                if (outputs := prediction(forward(module, inputs))).requires_grad:
                    torch.autograd.grad(
                        outputs.sum(), [p for p in module.parameters() if p.requires_grad], allow_unused=True
                    )
        except RuntimeError:
            return False
        return True

    def quickened(self, module: nn.Module, X: Rows) -> Self:
        """Lay images out with their channels last, if the module allows: a CPU then takes about half the time."""
        quick = replace(self, channels_last=True)
        return quick if X.ndim == 4 and next(module.parameters()).is_cpu and quick._suits(module, X) else self

    def cast(self, inputs: Item, is_whole: bool = True) -> Item:
        """Among several inputs, whole numbers stay as they are."""
        if isinstance(inputs, Mapping):
            return {name: self.cast(part, False) for name, part in inputs.items()}
        if isinstance(inputs, list | tuple):
            return [self.cast(part, False) for part in inputs]
        if (kind := _kind(inputs)) != "f" and not (is_whole and kind in "iub" and kind not in self.keeps):
            return inputs
        if isinstance(inputs, Tensor):
            return inputs.to(self.dtype)
        return np.asarray(inputs, FLOATS.get(self.dtype, np.float32))

    def targets(self, y: np.ndarray) -> np.ndarray:
        """Class codes as integers, except for a net with one output."""
        is_code = y.dtype.kind in "iub" and not self.float_labels
        return y.astype(np.int64 if is_code else FLOATS.get(self.dtype, np.float32))

    def rows(self, X: Rows) -> Item:
        """Return X as skorch takes it. Arrays stay arrays, which the user's dataset class may rely on."""
        if isinstance(X, Records) and X.is_in_memory and self.dataset:
            return self.cast(X.gathered())
        if isinstance(X, np.ndarray):
            return np.require(self.cast(X if X.dtype != object else X.astype(float)), requirements=["C", "W"])
        return Served(X, self)

    def laid_out(self, inputs: Tensors) -> Tensors:
        if self.channels_last and isinstance(inputs, Tensor) and inputs.ndim == 4:
            return torch.empty_like(inputs, memory_format=torch.channels_last).copy_(inputs)
        return inputs

    def cut(self, X: "Rows | Tensor") -> Tensors:
        """A few rows as one batch of inputs, past any dataset class and collate function."""
        if isinstance(X, Records):
            X = X.gathered() if X.is_in_memory else default_collate(list(map(_tensors, X)))
        return self.laid_out(_tensors(self.cast(X.toarray() if is_sparse(X) else X)))

    def batch(self, X: "Rows | Tensor", y: np.ndarray | Tensor) -> Batch:
        """The batch that the net would predict these rows from. Random transforms are the same at each call."""
        y = self.targets(np.asarray(y))
        with Seeded(0):
            if not (self.dataset or self.collate):
                return self.cut(X), torch.as_tensor(y)
            dataset = (self.dataset or skorch.dataset.Dataset)(self.rows(X), y)
            inputs, targets = unpack_data((self.collate or default_collate)([dataset[i] for i in range(len(y))]))
        return self.laid_out(_tensors(inputs)), torch.as_tensor(targets)

    def chunk_rows(self, X: "Rows | Tensor") -> int:
        """How many rows to pass through the module at once."""
        size = int(np.clip(CHUNK_CELLS // row_cells(X), 16, 4096))
        is_table = X.ndim == 2 and (kind_of(X) == "f" or not self.keeps)
        return size if is_table else min(size, max(self.batch_size, 16))


def row_cells(X: "Rows | Tensor") -> int:
    with Seeded(0):
        return max(len(numbers_in(X[0])) if isinstance(X, Records) else int(np.prod(X.shape[1:])), 1)


class Served:
    """Hands skorch one dense row at a time, out of a sparse matrix or records."""

    def __init__(self, X: Rows, feed: Feed) -> None:
        self.X, self.feed = X, feed

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.X.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, row: int | np.ndarray) -> Item:
        if not isinstance(row, int | np.integer):  # as callbacks that score the rows ask
            return Served(self.X[row], self.feed)
        return self.feed.cast(self.X[[row]].toarray()[0] if is_sparse(self.X) else self.X[row])
