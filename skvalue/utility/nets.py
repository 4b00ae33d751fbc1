"""Making a plain skorch net behave like any other estimator: any dtype, row weights, a fresh start."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from scipy import sparse
from sklearn.base import clone
from skorch import NeuralNet, NeuralNetBinaryClassifier, NeuralNetClassifier
from torch import Tensor

from skvalue.utility.wrappers import Wrapper

WEIGHT = "skvalue_weight"


@contextmanager
def seeded(seed: int, device: Any = "cpu") -> Iterator[None]:
    """Seed torch inside the block, and leave its global generators as they were."""
    on_gpu = torch.device(device).type == "cuda"
    with torch.random.fork_rng(devices=[torch.device(device)] if on_gpu else []):
        torch.default_generator.manual_seed(seed)
        if on_gpu:
            with torch.cuda.device(torch.device(device)):
                torch.cuda.manual_seed(seed)
        yield


def perceptron(widths: list[int]) -> list[torch.nn.Module]:
    return [layer for pair in pairwise(widths) for layer in (torch.nn.Linear(*pair), torch.nn.ReLU())]


def net_input(X: Any) -> Any:
    """Return X in the dtype that torch modules expect. Token ids stay integers; pixels of one byte do not."""
    if sparse.issparse(X):
        return sparse.csr_matrix(X, dtype=np.float32)
    X = np.asarray(X)
    return np.require(X, X.dtype if X.dtype.kind == "i" else np.float32, ["C", "W"])


def dense_tensor(rows: Any, device: Any = "cpu") -> Tensor:
    """A few rows of a network's input as a tensor."""
    return torch.as_tensor(rows.toarray() if sparse.issparse(rows) else rows, device=device)


class Batches:
    """A skorch iterator that slices shuffled batches out of arrays, several times faster than a DataLoader."""

    def __init__(self, dataset: Any, batch_size: int, **_: Any) -> None:
        self.inputs, self.y, self.batch_size = dataset.X, dataset.y, batch_size

    def __len__(self) -> int:
        return -(-len(self.y) // self.batch_size)

    def __iter__(self) -> Iterator[tuple[dict[str, Tensor], Tensor]]:
        for rows in np.array_split(torch.randperm(len(self.y)).numpy(), len(self)):
            yield {name: dense_tensor(part[rows]) for name, part in self.inputs.items()}, dense_tensor(self.y[rows])


def has_one_logit(estimator: Any) -> bool:
    return isinstance(estimator, NeuralNetBinaryClassifier)


def net_targets(net: Any, y: np.ndarray) -> np.ndarray:
    """Class codes as integers, except for a net with one output; numeric targets as float32."""
    return y.astype(np.int64 if y.dtype.kind in "iu" and not has_one_logit(net) else np.float32)


def untrained(net: Any) -> Any:
    """Clone a net. A module instance that the caller has trained through it gets new weights, frozen layers apart."""
    fresh = clone(net)
    if isinstance(net.module, torch.nn.Module):
        for layer in fresh.module.modules() if net.initialized_ else ():
            if hasattr(layer, "reset_parameters") and all(p.requires_grad for p in layer.parameters(recurse=False)):
                layer.reset_parameters()
    return fresh


def to_cpu(net: NeuralNet) -> NeuralNet:
    """Move a trained net and drop its optimiser's state, so that it loads on any machine."""
    net.module_.cpu().zero_grad()
    net.criterion_.cpu()
    net.device = "cpu"
    return net.initialize_optimizer()


def unweighted(inputs: Any) -> Any:
    return inputs["X"] if isinstance(inputs, dict) and WEIGHT in inputs else inputs


class WeightedLoss:
    """Mixed into a net for the length of one fit: takes row weights out of each batch and puts them in the loss."""

    criterion_: Any

    def infer(self, x: Any, **params: Any) -> Any:
        return super().infer(unweighted(x), **params)  # type: ignore[misc]

    def get_loss(self, y_pred: Any, y_true: Tensor, X: Any = None, training: bool = False) -> Tensor:
        if y_true.is_floating_point():
            y_true = y_true.view(y_pred.shape)
        reduction, self.criterion_.reduction = getattr(self.criterion_, "reduction", "mean"), "none"
        losses = super().get_loss(y_pred, y_true, X=X["X"], training=training)  # type: ignore[misc]
        self.criterion_.reduction = reduction
        if losses.ndim == 0 and (X[WEIGHT] != 1).any():
            raise ValueError(
                "The net's criterion cannot weight rows. Give it a `reduction` attribute, as torch's have."
            )
        losses = losses.reshape(len(y_true), -1).mean(1) * X[WEIGHT].to(losses) if losses.ndim else losses
        return losses.sum() if reduction == "sum" else losses.mean()


def fit_net(net: Any, X: Any, y: np.ndarray, weights: np.ndarray | None, **params: Any) -> None:
    """Fit an unfitted skorch net in place, on class codes or numeric targets."""
    kind = type(net)
    weights = (
        np.ones(len(y)) if weights is None else weights / weights.mean()
    )  # their scale would act as a learning rate
    X = net_input(X)
    net.__class__ = type(kind.__name__, (WeightedLoss, kind), {})
    try:
        net.fit(
            {"X": _Dense(X) if sparse.issparse(X) else X, WEIGHT: weights.astype(np.float32)},
            net_targets(net, y),
            **params,
        )
    finally:
        net.__class__ = kind


class _Dense:
    """Hands out the rows of a sparse matrix one at a time, as dense vectors."""

    def __init__(self, matrix: Any) -> None:
        self.matrix = matrix

    def __len__(self) -> int:
        return int(self.matrix.shape[0])

    def __getitem__(self, rows: Any) -> np.ndarray:
        return np.asarray(self.matrix[rows].toarray()).reshape(*np.shape(rows), -1)


class AnyDataNet(Wrapper):
    """A skorch net that takes float64 input, vectors as targets, few rows and ``sample_weight``."""

    def __init__(self, estimator: Any, seed: int = 0) -> None:
        self.estimator, self.seed = estimator, seed

    def __sklearn_clone__(self) -> "AnyDataNet":
        with seeded(self.seed):
            return AnyDataNet(untrained(self.estimator), self.seed)

    def fit(self, X: Any, y: Any, sample_weight: np.ndarray | None = None, **params: Any) -> "AnyDataNet":
        y = np.asarray(y)
        with seeded(self.seed, self.estimator.device):
            self.estimator = untrained(self.estimator)
            is_classifier = isinstance(self.estimator, NeuralNetClassifier | NeuralNetBinaryClassifier)
            if (np.bincount(y)[y].min() if is_classifier else len(y)) < 5:  # too few for skorch's five-fold split
                self.estimator.train_split = None
            fit_net(self.estimator, X, y if is_classifier else y.astype(float), sample_weight, **params)
        return self

    def _forward(self, X: Any) -> np.ndarray:
        X = net_input(X)
        with seeded(self.seed):  # a DataLoader draws from the global generator even when it does not shuffle
            return np.asarray(self.estimator.predict_proba(_Dense(X) if sparse.issparse(X) else X))

    @property
    def predict_proba(self) -> Any:
        if not isinstance(self.estimator, NeuralNetClassifier | NeuralNetBinaryClassifier):
            raise AttributeError("A regression net has no predict_proba.")
        return self._forward

    @property
    def classes_(self) -> np.ndarray:
        return np.asarray(self.estimator.classes_)

    def predict(self, X: Any) -> np.ndarray:
        outputs = self._forward(X)
        if isinstance(self.estimator, NeuralNetBinaryClassifier):
            return (outputs[:, 1] > self.estimator.threshold).astype(int)
        return outputs.argmax(axis=1) if hasattr(self, "predict_proba") else outputs.ravel()
