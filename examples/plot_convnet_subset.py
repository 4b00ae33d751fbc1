"""
A subset for a convolutional net, and its transfer
==================================================

One training run of a skorch net gives checkpoints, from which subsets of any size are chosen, also of other data.
"""

import matplotlib.pyplot as plt
import numpy as np
import torch
from scipy.ndimage import rotate
from sklearn import clone
from sklearn.datasets import load_digits
from skorch import NeuralNetClassifier
from torch import nn

from skvalue import CheckSelSubsampler, plotting
from skvalue.datasets import corrupt_labels

digits = load_digits()
order = np.random.default_rng(0).permutation(len(digits.target))
images, labels = (digits.images[order, None] / 16).astype("float32"), digits.target[order]
X, X_val, X_test = np.split(images, [1100, 1300])
y, y_val, y_test = np.split(labels, [1100, 1300])
y = corrupt_labels(y, 0.15, random_state=0)[0]

torch.manual_seed(0)
module = nn.Sequential(nn.Conv2d(1, 16, 3), nn.ReLU(), nn.Flatten(), nn.Linear(576, 64), nn.ReLU(), nn.Linear(64, 10))
settings = {"criterion": nn.CrossEntropyLoss, "optimizer": torch.optim.Adam, "lr": 0.003, "batch_size": 32}
net = NeuralNetClassifier(module, max_epochs=15, train_split=None, verbose=0, **settings)
sampler = CheckSelSubsampler(net, random_state=0).fit(X, y, X_val=X_val, y_val=y_val)

_, axes = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
plotting.CheckpointDisplay.from_estimator(sampler, ax=axes[0])
options = {"shares": [0.05, 0.1, 0.2, 0.5], "X_val": X_val, "y_val": y_val, "random_state": 0}
plotting.SubsetSizeCurveDisplay.from_estimator(sampler, net, X, y, X_test, y_test, ax=axes[1], **options)
plt.show()

# %%
# The same checkpoints choose from tilted digits, on which no network has been trained.
tilted, tilted_val, tilted_test = (rotate(part, 20, axes=(2, 3), reshape=False) for part in (X, X_val, X_test))
chosen = sampler.select(tilted, y, X_val=tilted_val, y_val=y_val)
for name, rows in (("chosen", chosen), ("random", np.random.default_rng(0).choice(len(y), len(chosen), replace=False))):
    fresh = clone(net).fit(tilted[rows], y[rows])
    print(f"{len(rows)} {name} rows: accuracy {fresh.score(tilted_test, y_test):.3f}")

# %%
# Which training rows are behind one prediction?
print(sampler.explain(X_test[:1], y_test[:1], n_rows=3))
