"""The networks of the benchmarks, their training, and the images that they learn from."""

import io
import re
from functools import cache

import numpy as np
import pandas as pd
import torch
from data import local, raw, split
from PIL import Image
from skorch import NeuralNetClassifier
from skorch.callbacks import LRScheduler
from torch import nn

from skvalue.datasets import corrupt_labels


@cache
def cifar():
    frame = pd.read_parquet(local("cifar10n.parquet")).query("split == 'train'")[:8000]
    pixels = np.stack([Image.open(io.BytesIO(jpeg)) for jpeg in frame["jpeg"]]).transpose(0, 3, 1, 2) / 255
    return np.ascontiguousarray((pixels - 0.45) / 0.225, np.float32), frame


def fashion(seed, n, n_val=300):
    X, y = raw("fashion_mnist")
    return split(X.reshape(-1, 1, 28, 28) * 3 - 1, y, seed, n=n, n_val=n_val, scale=False)


def convnet(shape=(3, 32, 32), seed=0, dropout=0.0):
    """Three convolutional layers, half as wide for grey images."""
    torch.manual_seed(seed)
    widths, layers = (16, 32, 64) if shape[0] == 3 else (8, 16, 32), []
    for a, b in zip((shape[0], *widths), widths, strict=False):
        layers += [nn.Conv2d(a, b, 3, padding=1), nn.MaxPool2d(2), nn.BatchNorm2d(b), nn.ReLU()]
    head = nn.Linear(widths[-1] * (shape[1] // 8) ** 2, 64), nn.ReLU(), nn.Linear(64, 10)
    return nn.Sequential(*layers, nn.Flatten(), nn.Dropout(dropout), *head)


def perceptron(width, seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(width, 64), nn.ReLU(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10))


def recipe(module, epochs, decay=True, **params):
    """A plain skorch net with Adam, whose rate falls along a cosine."""
    settings = {"optimizer": torch.optim.Adam, "lr": 3e-3, "batch_size": 64, "iterator_train__shuffle": True}
    settings |= {"callbacks": [LRScheduler("CosineAnnealingLR", T_max=epochs)] if decay else None, "verbose": 0}
    return NeuralNetClassifier(
        module, criterion=nn.CrossEntropyLoss, max_epochs=epochs, train_split=None, **settings | params
    )


def quick(module):
    """With its channels last, a convolutional net trains about twice as fast on a CPU."""
    return module.to(memory_format=torch.channels_last)


def pictures(name, seed, n=5000, n_val=300):
    """Training rows with the named labels, and their right ones as ``gold``; the other rows are clean."""
    if name.startswith("Fashion"):
        task = fashion(seed, n, n_val)
    else:
        images, frame = cifar()
        task = split(images, frame["label"].to_numpy(int), seed, n=n, n_val=n_val, scale=False)
    task.gold = task.y
    if share := re.search(r"(\d+)% wrong", name):
        task.y = corrupt_labels(task.y, int(share[1]) / 100, random_state=seed)[0]
    elif name == "CIFAR-10N":
        task.y = frame["worst"].to_numpy(int)[task.rows[0]]
    return task


def student(task, rows, seed, dropout=0.0):
    """The convolutional net, trained from scratch on some rows for about 200 steps."""
    module = quick(convnet(task.X.shape[1:], seed, dropout))
    return recipe(module, max(1, round(10_000 / len(rows))), batch_size=50).fit(task.X[rows], task.y[rows])
