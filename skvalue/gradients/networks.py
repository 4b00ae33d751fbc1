"""The network of a gradient method: the built-in one, or the user's module or skorch net."""

from copy import deepcopy

import numpy as np
import torch
from skorch import NeuralNet, NeuralNetClassifier, NeuralNetRegressor
from skorch.callbacks import Callback
from skorch.dataset import Dataset
from torch import nn
from torch.utils.data import DataLoader
from tqdm.auto import tqdm

from skvalue._typing import Device, Matrix
from skvalue.adapters.batches import dense_tensor
from skvalue.adapters.nets import fit_net, perceptron, untrained
from skvalue.gradients.reader import Network

WIDTHS = 128, 64
LEARNING_RATE = 3e-3
STEPS, MAX_EPOCHS = 600, 25  # the default run; training much longer memorises the wrong labels


def make_net(
    estimator: Network | None, X: Matrix, n_rows: int, n_classes: int, max_iter: int | None, device: Device
) -> NeuralNet:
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
            raise ValueError(
                f"estimator must be a torch module or a skorch net, not {type(estimator).__name__}. TracIn, "
                "InfluenceFunction and CheckSelSubsampler also take boosted trees, and DULShapley takes any estimator."
            )
        batch_size = int(np.clip(2 ** np.round(np.log2(n_rows**0.5 * 2)), 32, 1024))
        epochs = int(np.clip(STEPS * batch_size // n_rows, 2, MAX_EPOCHS))
        settings = {"optimizer": torch.optim.Adam, "lr": LEARNING_RATE, "batch_size": batch_size, "max_epochs": epochs}
        if n_classes:
            net = NeuralNetClassifier(module, criterion=_criterion(module, X), **settings)
        else:
            net = NeuralNetRegressor(module, **settings)
    if _is_bare(net):
        net.set_params(train_split=None)
    elif net.iterator_train is DataLoader and "sampler" not in net.get_params_for("iterator_train"):
        net.set_params(iterator_train__shuffle=True)
    return net.set_params(device=device, verbose=0, max_epochs=max_iter or net.max_epochs)


def _is_bare(net: NeuralNet) -> bool:
    """Tell whether nothing in the net watches a validation loss, or has a say in how batches are made."""
    options = set(net.get_params_for("iterator_train")) - {"shuffle", "batch_size"}
    return net.iterator_train is DataLoader and net.dataset is Dataset and not options and not net.callbacks


def _criterion(module: nn.Module, X: Matrix) -> type:
    """A module may end in a softmax, as skorch's default expects, or give logits."""
    with torch.no_grad():
        outputs = module.cpu().eval()(dense_tensor(X[:8]))
    return nn.NLLLoss if (outputs >= 0).all() and torch.allclose(outputs.sum(1), torch.ones(1)) else nn.CrossEntropyLoss


class Progress(Callback):
    def __init__(self, bar: tqdm) -> None:
        self.bar = bar

    def on_epoch_end(self, net: NeuralNet, **kwargs: object) -> None:
        self.bar.update()


def train(
    net: NeuralNet, X: Matrix, y: np.ndarray, weights: np.ndarray, callbacks: list[Callback], verbose: int
) -> None:
    """Fit in place, with further callbacks that the fitted net does not keep."""
    with tqdm(total=net.max_epochs, desc="Training", unit="epoch", disable=not verbose) as bar:
        fit_net(net, X, y, weights, [*callbacks, Progress(bar)], _is_bare(net))
