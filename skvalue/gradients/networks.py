"""The network of a gradient method: the built-in one, or the user's module or skorch net."""

from contextlib import ExitStack
from copy import deepcopy
from typing import TypeAlias

import numpy as np
import torch
from sklearn.frozen import FrozenEstimator
from skorch import NeuralNet, NeuralNetBinaryClassifier, NeuralNetClassifier, NeuralNetRegressor
from skorch.callbacks import Callback
from torch import Tensor, nn
from torch.utils.data import DataLoader
from tqdm.auto import tqdm

from skvalue._typing import Device
from skvalue.adapters.feeds import Feed, Rows, evaluating, forward
from skvalue.adapters.kinds import samplers_of
from skvalue.adapters.losses import Tensors, prediction
from skvalue.adapters.nets import fit_net, is_bare, perceptron, untrained
from skvalue.runtime.seeding import Seeded

WIDTHS = 128, 64
LEARNING_RATE = 3e-3
STEPS, MAX_EPOCHS = 600, 25  # the default run; training much longer memorises the wrong labels

Network: TypeAlias = nn.Module | type[nn.Module] | NeuralNet | FrozenEstimator


class _FirstOutput(NeuralNet):
    """Around a bare module, which may return more than its prediction."""

    def infer(self, x: Tensors, **fit_params: object) -> Tensor:
        return prediction(NeuralNet.infer(self, x, **fit_params))


class _Classifier(NeuralNetClassifier, _FirstOutput): ...


class _BinaryClassifier(NeuralNetBinaryClassifier, _FirstOutput): ...


class _Regressor(NeuralNetRegressor, _FirstOutput): ...


def thawed(estimator: Network | None) -> Network | None:
    return estimator.estimator if isinstance(estimator, FrozenEstimator) else estimator


def check_network(estimator: Network) -> None:
    own = thawed(estimator)
    if not isinstance(own, NeuralNet | nn.Module | type):
        raise ValueError(
            f"estimator must be a torch module or a skorch net, not {type(own).__name__}. TracIn, InfluenceFunction "
            "and CheckSelSubsampler also take boosted trees, and DULShapley takes any estimator."
        )
    if own is not estimator and not (own.initialized_ if isinstance(own, NeuralNet) else isinstance(own, nn.Module)):
        raise ValueError("The net in FrozenEstimator has not been trained. Fit it, or pass it without the wrapper.")


def looks_up(estimator: Network) -> bool:
    """Whether a network has embeddings."""
    own = thawed(estimator)
    with Seeded(0):
        if isinstance(own, NeuralNet):
            own = (
                own.module_ if own.initialized_ else own.initialized_instance(own.module, own.get_params_for("module"))
            )
        module = own() if isinstance(own, type) else own
    return isinstance(module, nn.Module) and any(
        isinstance(m, nn.Embedding | nn.EmbeddingBag) for m in module.modules()
    )


def make_net(
    estimator: Network | None, X: Rows, n_rows: int, n_classes: int, max_iter: int | None, device: Device
) -> NeuralNet:
    """Return an unfitted net for inputs like X. A user's net keeps its settings, but shuffles and is silent."""
    if isinstance(estimator, NeuralNet):
        net = untrained(estimator)
    else:
        if estimator is None:
            hidden = perceptron([X.shape[1], *WIDTHS])
            module: nn.Module = nn.Sequential(*hidden, nn.Linear(WIDTHS[-1], max(n_classes, 1))).float()
        else:
            module = estimator() if isinstance(estimator, type) else deepcopy(estimator)
        batch_size = int(np.clip(2 ** np.round(np.log2(n_rows**0.5 * 2)), 32, 1024))
        epochs = int(np.clip(STEPS * batch_size // n_rows, 2, MAX_EPOCHS))
        settings = {"optimizer": torch.optim.Adam, "lr": LEARNING_RATE, "batch_size": batch_size, "max_epochs": epochs}
        net = (_classifier(module, X, n_classes) if n_classes else _Regressor(module)).set_params(**settings)
    if is_bare(net):
        net.set_params(train_split=None)
    elif net.iterator_train is DataLoader and not samplers_of(net) and not hasattr(net, "iterator_train__shuffle"):
        net.set_params(iterator_train__shuffle=True)
    return net.set_params(device=device, verbose=0, max_epochs=max_iter or net.max_epochs)


def _classifier(module: nn.Module, X: Rows, n_classes: int) -> NeuralNet:
    """A module may give logits, or end in a softmax or a sigmoid; for two classes it may have one output."""
    feed = Feed.of(NeuralNet(module, nn.MSELoss).initialize(), X)
    with torch.no_grad(), evaluating(module):
        outputs = prediction(forward(module, feed.batch(X[:8], np.zeros(X[:8].shape[0], int))[0]))
    if outputs[0].numel() == 1 and n_classes == 2:
        return _BinaryClassifier(
            module, criterion=nn.BCELoss if _is_squashed(module, X, feed) else nn.BCEWithLogitsLoss
        )
    if outputs[0].numel() < n_classes:
        raise ValueError(f"The module has {outputs[0].numel()} outputs, and y has {n_classes} classes.")
    is_softmax = (outputs >= 0).all() and ((outputs.sum(1) - 1).abs() < 1e-4).all()
    return _Classifier(module, criterion=nn.NLLLoss if is_softmax else nn.CrossEntropyLoss)


def _is_squashed(module: nn.Module, X: Rows, feed: Feed) -> bool:
    """Whether one output is a probability. A small logit looks like one, so every linear layer's is made large."""
    with ExitStack() as hooks, torch.no_grad(), evaluating(module):
        for layer in module.modules():
            if isinstance(layer, nn.Linear):
                hooks.enter_context(layer.register_forward_hook(lambda layer, inputs, output: output * 0 - 10))
        outputs = prediction(forward(module, feed.batch(X[:2], np.zeros(2, int))[0]))
    return bool(((outputs >= 0) & (outputs <= 1)).all())


class Progress(Callback):
    def __init__(self, bar: tqdm) -> None:
        self.bar = bar

    def on_epoch_end(self, net: NeuralNet, **kwargs: object) -> None:
        self.bar.update()


def train(net: NeuralNet, X: Rows, y: np.ndarray, weights: np.ndarray, callbacks: list[Callback], verbose: int) -> Feed:
    """Fit in place, with further callbacks that the fitted net does not keep."""
    with tqdm(total=net.max_epochs, desc="Training", unit="epoch", disable=not verbose) as bar:
        return fit_net(net, X, y, weights, [*callbacks, Progress(bar)], is_quick=True)
