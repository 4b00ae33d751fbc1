"""Making a plain skorch net behave like any other estimator: any dtype, row weights, a fresh start."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise

import numpy as np
import torch
from scipy import sparse
from sklearn.base import BaseEstimator, clone
from skorch import NeuralNet, NeuralNetBinaryClassifier, NeuralNetClassifier
from skorch.callbacks import Callback

from skvalue._typing import Column, Matrix
from skvalue.adapters.batches import Slices, Weighting
from skvalue.adapters.splits import set_meanwhile
from skvalue.adapters.wrappers import Wrapper
from skvalue.runtime.seeding import Seeded


def perceptron(widths: list[int]) -> list[torch.nn.Module]:
    return [layer for pair in pairwise(widths) for layer in (torch.nn.Linear(*pair), torch.nn.ReLU())]


def net_input(X: Matrix) -> Matrix:
    """Return X in the dtype that torch modules expect. Token ids stay integers; pixels of one byte do not."""
    if sparse.issparse(X):
        return sparse.csr_matrix(X, dtype=np.float32)
    X = np.asarray(X)
    return np.require(X, X.dtype if X.dtype.kind == "i" else np.float32, ["C", "W"])


def has_one_logit(estimator: BaseEstimator) -> bool:
    return isinstance(estimator, NeuralNetBinaryClassifier)


def net_targets(net: NeuralNet, y: np.ndarray) -> np.ndarray:
    """Class codes as integers, except for a net with one output; numeric targets as float32."""
    return y.astype(np.int64 if y.dtype.kind in "iu" and not has_one_logit(net) else np.float32)


def untrained(net: NeuralNet) -> NeuralNet:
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


def fit_net(
    net: NeuralNet,
    X: Matrix,
    y: np.ndarray,
    weights: np.ndarray | None,
    callbacks: Sequence[Callback] = (),
    in_slices: bool = False,
    **params: object,
) -> None:
    """Fit an unfitted skorch net in place, on class codes or numeric targets, with callbacks that it does not keep.

    ``in_slices`` cuts shuffled batches straight out of the arrays, in place of the net's own iterator.
    """
    X = net_input(X)
    X = _Dense(X) if sparse.issparse(X) else X
    # The weights' scale would act as a learning rate.
    weighting = Weighting(X, np.ones(len(y)) if weights is None else weights / weights.mean())
    own = net.callbacks if isinstance(net.callbacks, list) else []
    changes = {
        "callbacks": [weighting, *own, *callbacks],
        "iterator_train": partial(weighting.batches, Slices if in_slices else net.iterator_train),
        "verbose": net.verbose * (net.callbacks != "disable"),
        "iterator_valid": partial(weighting.batches, net.iterator_valid),
    }
    with set_meanwhile(net, **changes):
        net.fit(X, net_targets(net, y), **params)
    net.callbacks_ = [pair for pair in net.callbacks_ if pair[1] not in (weighting, *callbacks)]
    # skorch swallows an interrupt, as that is also how callbacks stop early, and returns a half-trained net.
    if weighting.is_busy or (weighting.n_epochs < net.max_epochs and not own):
        raise KeyboardInterrupt


class _Dense:
    """Hands out the rows of a sparse matrix one at a time, as dense vectors."""

    def __init__(self, matrix: Matrix) -> None:
        self.matrix = matrix

    def __len__(self) -> int:
        return int(self.matrix.shape[0])

    def __getitem__(self, rows: int | np.ndarray) -> np.ndarray:
        return np.asarray(self.matrix[rows].toarray()).reshape(*np.shape(rows), -1)


class AnyDataNet(Wrapper):
    """A skorch net that takes float64 input, vectors as targets, few rows and ``sample_weight``. It trains a copy."""

    def __init__(self, estimator: NeuralNet, seed: int, n_classes: int) -> None:
        self.estimator, self.seed, self.n_classes = estimator, seed, n_classes

    def __sklearn_clone__(self) -> NeuralNet:
        with Seeded(self.seed):
            return untrained(self.estimator)

    def fit(self, X: Matrix, y: Column, sample_weight: np.ndarray | None = None, **params: object) -> "AnyDataNet":
        y = np.asarray(y)
        with Seeded(self.seed, self.estimator.device):
            self.estimator = untrained(self.estimator)
            is_classifier = isinstance(self.estimator, NeuralNetClassifier | NeuralNetBinaryClassifier)
            if (np.bincount(y)[y].min() if is_classifier else len(y)) < 5:  # too few for skorch's five-fold split
                self.estimator.train_split = None
            fit_net(self.estimator, X, y if is_classifier else y.astype(float), sample_weight, (), False, **params)
        return self

    def _forward(self, X: Matrix) -> np.ndarray:
        X = net_input(X)
        with Seeded(self.seed):  # a DataLoader draws from the global generator even when it does not shuffle
            return np.asarray(self.estimator.predict_proba(_Dense(X) if sparse.issparse(X) else X))

    @property
    def predict_proba(self) -> Callable[[Matrix], np.ndarray]:
        if not isinstance(self.estimator, NeuralNetClassifier | NeuralNetBinaryClassifier):
            raise AttributeError("A regression net has no predict_proba.")
        return self._forward

    @property
    def classes_(self) -> np.ndarray:
        return np.asarray(self.estimator.classes_)

    def predict(self, X: Matrix) -> np.ndarray:
        outputs = self._forward(X)
        if isinstance(self.estimator, NeuralNetBinaryClassifier):
            return (outputs[:, 1] > self.estimator.threshold).astype(int)
        return outputs[:, : self.n_classes].argmax(axis=1) if hasattr(self, "predict_proba") else outputs.ravel()
