"""The network of a gradient method: the built-in one, or the user's module or skorch net."""

from copy import deepcopy
from typing import Any

import numpy as np
import torch
from skorch import NeuralNet, NeuralNetClassifier, NeuralNetRegressor
from skorch.callbacks import Callback
from torch import nn
from torch.utils.data import DataLoader
from tqdm.auto import tqdm

from skvalue.utility.nets import Batches, dense_tensor, fit_net, perceptron, untrained

WIDTHS = 128, 64
LEARNING_RATE = 3e-3
STEPS, MAX_EPOCHS = 600, 25  # the default run; training much longer memorises the wrong labels


def make_net(estimator: Any, X: Any, n_rows: int, n_classes: int, max_iter: int | None, device: Any) -> NeuralNet:
    """Return an unfitted net for inputs like X. A user's net keeps its settings, but shuffles and is silent."""
    if isinstance(estimator, NeuralNet):
        net = untrained(estimator)
    else:
        if estimator is None:
            hidden = perceptron([X.shape[1], *WIDTHS])
            module: nn.Module = nn.Sequential(*hidden, nn.Linear(WIDTHS[-1], max(n_classes, 1)))
        elif isinstance(estimator, nn.Module | type):
            module = estimator() if isinstance(estimator, type) else deepcopy(estimator)
        else:
            raise ValueError(f"estimator must be a torch module or a skorch net, not {type(estimator).__name__}.")
        batch_size = int(np.clip(2 ** np.round(np.log2(n_rows**0.5 * 2)), 32, 1024))
        epochs = int(np.clip(STEPS * batch_size // n_rows, 2, MAX_EPOCHS))
        settings = {"optimizer": torch.optim.Adam, "lr": LEARNING_RATE, "batch_size": batch_size, "max_epochs": epochs}
        if n_classes:
            net = NeuralNetClassifier(module, criterion=_criterion(module, X), **settings)
        else:
            net = NeuralNetRegressor(module, **settings)
    if net.iterator_train is DataLoader and not net.callbacks:
        net.set_params(iterator_train=Batches, train_split=None)
    elif net.iterator_train is DataLoader and "sampler" not in net.get_params_for("iterator_train"):
        net.set_params(iterator_train__shuffle=True)
    return net.set_params(device=device, verbose=0, max_epochs=max_iter or net.max_epochs)


def _criterion(module: nn.Module, X: Any) -> type:
    """A module may end in a softmax, as skorch's default expects, or give logits."""
    with torch.no_grad():
        outputs = module.cpu().eval()(dense_tensor(X[:8]))
    return nn.NLLLoss if (outputs >= 0).all() and torch.allclose(outputs.sum(1), torch.ones(1)) else nn.CrossEntropyLoss


class Progress(Callback):
    def __init__(self, bar: Any) -> None:
        self.bar = bar

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        self.bar.update()


def train(net: NeuralNet, X: Any, y: np.ndarray, weights: np.ndarray, callbacks: list[Callback], verbose: int) -> None:
    """Fit in place, with further callbacks that the fitted net does not keep."""
    own = net.callbacks if isinstance(net.callbacks, list) else []
    with tqdm(total=net.max_epochs, desc="Training", unit="epoch", disable=not verbose) as bar:
        ours = [*callbacks, Progress(bar)]
        net.callbacks = [*own, *ours]
        fit_net(net, X, y, weights)
    net.callbacks, net.callbacks_ = own or None, [pair for pair in net.callbacks_ if pair[1] not in ours]
    if len(net.history) < net.max_epochs and not own:  # skorch swallows an interrupt and returns a half-trained net
        raise KeyboardInterrupt
