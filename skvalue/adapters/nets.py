"""Making a plain skorch net behave like any other estimator: any dtype, row weights, a fresh start."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
import torch
from scipy.special import softmax
from sklearn.base import clone
from sklearn.utils import Tags
from skorch import NeuralNet, NeuralNetBinaryClassifier, NeuralNetClassifier
from skorch.callbacks import Callback
from skorch.dataset import Dataset
from torch.utils.data import DataLoader

from skvalue._typing import Column, Table
from skvalue.adapters.batches import StandIn, Weighting
from skvalue.adapters.feeds import Feed, Rows, as_rows
from skvalue.adapters.guests import Guest, Party, Usher, interruptible
from skvalue.adapters.samplers import feasible_split
from skvalue.adapters.splits import set_meanwhile
from skvalue.adapters.wrappers import Wrapper
from skvalue.runtime.numerics import autograd
from skvalue.runtime.seeding import Seeded

CLASSIFIERS = NeuralNetClassifier, NeuralNetBinaryClassifier
WAS_TRAINED = "_skvalue_was_trained"  # set on the copy of a module, whose new net no longer shows it


def perceptron(widths: list[int]) -> list[torch.nn.Module]:
    return [layer for pair in pairwise(widths) for layer in (torch.nn.Linear(*pair), torch.nn.ReLU())]


def remembering(net: NeuralNet) -> NeuralNet:
    """Clone a net so that :func:`untrained` still knows if its module has been trained through it."""
    twin = clone(net)
    if net.initialized_ and isinstance(net.module, torch.nn.Module):
        setattr(twin.module, WAS_TRAINED, True)
    return twin


def untrained(net: NeuralNet) -> NeuralNet:
    """Clone a net. A module instance that the caller has trained through it gets new weights, frozen layers apart."""
    fresh = remembering(net)
    if isinstance(fresh.module, torch.nn.Module) and vars(fresh.module).pop(WAS_TRAINED, False):
        for layer in fresh.module.modules():
            reset = getattr(layer, "reset_parameters", getattr(layer, "_reset_parameters", None))
            if reset and all(p.requires_grad for p in layer.parameters(recurse=False)):
                reset()
    return fresh


def to_cpu(net: NeuralNet) -> NeuralNet:
    """Move a trained net and drop its optimiser's state, so that it loads on any machine."""
    net.module_.cpu().zero_grad()
    net.criterion_.cpu()
    net.device = "cpu"
    return net.initialize_optimizer()


def is_bare(net: NeuralNet) -> bool:
    """Tell whether nothing in the net watches a validation loss, or has a say in how batches are made."""
    options = {"shuffle": True} | net.get_params_for("iterator_train")
    is_plain = options.pop("shuffle") and set(options) <= {"batch_size"} and not net.callbacks
    return is_plain and net.iterator_train is DataLoader and net.dataset is Dataset


def fit_net(
    net: NeuralNet,
    X: Rows,
    y: np.ndarray,
    weights: np.ndarray | None,
    callbacks: Sequence[Callback] = (),
    is_quick: bool = False,
    **params: object,
) -> Feed:
    """Fit an unfitted skorch net in place, on class codes or numeric targets, with callbacks that it does not keep.

    ``is_quick`` allows another layout of images, and for a bare net batches that are cut straight out of the arrays.
    """
    # The weights' scale would act as a learning rate.
    weighting, party = Weighting(np.ones(len(y)) if weights is None else weights / weights.mean()), Party(callbacks)
    in_slices = is_quick and is_bare(net)
    own = net.callbacks if isinstance(net.callbacks, list | tuple) else []
    changes = {
        "callbacks": [Usher(party, net.warm_start), weighting, *own, party],
        "verbose": net.verbose * (net.callbacks != "disable"),
        "train_split": feasible_split(net, y),
        "warm_start": True,
    }
    with autograd(), set_meanwhile(net, **changes):
        feed = Feed.of(net.initialize(), X)
        quick = feed.quickened(net.module_, X) if is_quick else feed
        weighting.X = feed.rows(X)
        train = StandIn(weighting, net.iterator_train, quick, X if in_slices else None)
        valid = StandIn(weighting, net.iterator_valid, quick)
        with interruptible(), set_meanwhile(net, iterator_train=train, iterator_valid=valid):
            net.fit(weighting.X, feed.targets(y), **params)
    net.callbacks_ = [pair for pair in net.callbacks_ if not isinstance(pair[1], Guest)]
    return feed


class AnyDataNet(Wrapper):
    """A skorch net that takes any numbers, vectors as targets, few rows and ``sample_weight``. It trains a copy."""

    def __init__(self, estimator: NeuralNet, seed: int, n_classes: int) -> None:
        self.estimator, self.seed, self.n_classes = estimator, seed, n_classes

    def __sklearn_clone__(self) -> NeuralNet:
        with Seeded(self.seed):
            return untrained(self.estimator)

    def fit(self, X: Table, y: Column, sample_weight: np.ndarray | None = None, **params: object) -> "AnyDataNet":
        y = np.asarray(y)
        y = y if self._classifies else y.astype(float)
        with autograd(), Seeded(self.seed, self.estimator.device):
            self.estimator = untrained(self.estimator)
            self.feed = fit_net(self.estimator, as_rows(X), y, sample_weight, (), False, **params)
        return self

    def _forward(self, X: Table) -> np.ndarray:
        with Seeded(self.seed):  # a DataLoader draws from the global generator even when it does not shuffle
            return np.asarray(self.estimator.predict_proba(self.feed.rows(as_rows(X))))

    def _probabilities(self, X: Table) -> np.ndarray:
        """Under other criteria than its usual ones, skorch leaves logits or one class's chance as they come."""
        outputs = (outputs := self._forward(X)).reshape(len(outputs), -1)
        if outputs.shape[1] == 1:
            return np.asarray(np.c_[1 - outputs, outputs])
        are_chances = (outputs >= 0).all() and np.allclose(outputs.sum(axis=1), 1, 0.01)
        return np.asarray(outputs if are_chances else softmax(outputs, axis=1))

    @property
    def _classifies(self) -> bool:
        return bool(self.n_classes) or isinstance(self.estimator, CLASSIFIERS)

    @property
    def predict_proba(self) -> Callable[[Table], np.ndarray]:
        if not self._classifies:
            raise AttributeError("A regression net has no predict_proba.")
        return self._probabilities

    @property
    def classes_(self) -> np.ndarray:
        return np.arange(self.n_classes) if self.n_classes else np.asarray(self.estimator.classes_)

    def predict(self, X: Table) -> np.ndarray:
        if not self._classifies:
            return self._forward(X).ravel()
        outputs = self._probabilities(X)
        if isinstance(self.estimator, NeuralNetBinaryClassifier):
            return (outputs[:, 1] > self.estimator.threshold).astype(int)
        return np.asarray(outputs[:, : self.n_classes or None].argmax(axis=1))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "classifier" if self._classifies else "regressor"
        return tags
