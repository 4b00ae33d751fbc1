"""The skorch callback that chooses checkpoints while a network trains."""

from collections.abc import Sized
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from skorch import NeuralNet, NeuralNetClassifier
from skorch.callbacks import Callback
from torch import Tensor

from skvalue._typing import Column, Matrix, Table
from skvalue.adapters.batches import Batch
from skvalue.adapters.nets import net_input, net_targets
from skvalue.gradients.products import Gradients, RowLoss
from skvalue.gradients.pursuit import fit_atoms, least_useful, published_eviction
from skvalue.runtime.state import Versioned

CANDIDATES_A_SLOT = 4  # each candidate costs a validation pass


class Checkpoint(NamedTuple):
    """A copy, on the CPU, of the module's state before a training step, with that step's number, rate and batch."""

    step: int
    learning_rate: float
    state: dict[str, Tensor]
    batch: tuple[Tensor, Tensor]


def row_loss(net: NeuralNet) -> RowLoss:
    return RowLoss(
        net.criterion_, isinstance(net, NeuralNetClassifier) and isinstance(net.criterion_, torch.nn.NLLLoss)
    )


class CheckpointSelector(Versioned, Callback):
    """Keep the few training steps that best explain how the loss of each validation row has fallen.

    At each candidate step, the product of the batch's gradient with each validation row's gradient is an atom. The
    callback holds ``n_checkpoints`` atoms with their module states and never more, and leaves training as it is.

    Parameters
    ----------
    X_val, y_val : arrays
        Validation rows as the module takes them. Use many more than ``n_checkpoints``.
    n_checkpoints : int, default=10
        How many steps to keep.
    rule : {"residual", "published", "even"}, default="residual"
        "residual" keeps whichever atoms leave the least residual, with weights of zero or more. "published" is the
        authors' signed swap test with free weights. "even" keeps evenly spaced steps, for comparison.
    second_order : bool, default=False
        Add half the square of each product, as the authors do.
    layers : {"last", "all"}, default="last"
        Whose gradients to use.

    Attributes
    ----------
    checkpoints_ : list of Checkpoint
        In the order of training; each has ``step``, ``learning_rate``, ``state`` (a ``state_dict``) and ``batch``.
    weights_ : ndarray
        The factors with which the checkpoints' products add up to the fall in loss.
    residual_ : float
        The norm of what they leave unexplained, over the norm of the fall.
    loss_curve_ : Series
        The mean validation loss at each candidate step and at the end.

    Examples
    --------
    >>> import torch
    >>> from sklearn.datasets import make_classification
    >>> from skorch import NeuralNetClassifier
    >>> from skvalue import CheckpointSelector
    >>> X, y = make_classification(400, random_state=0)
    >>> selector = CheckpointSelector(X[300:], y[300:], n_checkpoints=3)
    >>> net = NeuralNetClassifier(
    ...     torch.nn.Linear(20, 2), criterion=torch.nn.CrossEntropyLoss, callbacks=[selector], verbose=0
    ... )
    >>> _ = net.fit(X[:300].astype("float32"), y[:300])
    >>> len(selector.checkpoints_)
    3
    """

    def __init__(
        self,
        X_val: Table,
        y_val: Column,
        n_checkpoints: int = 10,
        rule: str = "residual",
        second_order: bool = False,
        layers: str = "last",
    ) -> None:
        self.X_val = X_val
        self.y_val = y_val
        self.n_checkpoints = n_checkpoints
        self.rule = rule
        self.second_order = second_order
        self.layers = layers

    def initialize(self) -> "CheckpointSelector":
        if self.rule not in ("residual", "published", "even") or self.layers not in ("last", "all"):
            raise ValueError("rule must be 'residual', 'published' or 'even', and layers must be 'last' or 'all'.")
        if self.n_checkpoints < 1:
            raise ValueError("n_checkpoints must be at least 1.")
        self.checkpoints_: list[Checkpoint] = []
        self.features_: list[np.ndarray] = []
        self.losses_: dict[int, float] = {}
        self.step_ = 0
        return self

    def on_train_begin(
        self, net: NeuralNet, X: Matrix | None = None, y: Column | None = None, **kwargs: object
    ) -> None:
        self.held_ = net_input(self.X_val), net_targets(net, np.asarray(self.y_val))
        self.gradients_ = Gradients(net.module_, row_loss(net), self.layers, self.held_[0][:2])
        self.candidates_: set[int] = set()

    def on_epoch_begin(self, net: NeuralNet, dataset_train: Sized, **kwargs: object) -> None:
        if self.candidates_:
            return
        size = net.get_params_for("iterator_train").get("batch_size", net.batch_size)
        n_steps = net.max_epochs * (-(-len(dataset_train) // size) if size > 0 else 1)
        if self.rule == "even":
            steps = np.linspace(0, n_steps, self.n_checkpoints, endpoint=False)
        else:  # the loss falls fastest at first, so candidates are densest there
            steps = n_steps * np.linspace(0, 1, CANDIDATES_A_SLOT * self.n_checkpoints, endpoint=False) ** 2
        self.candidates_ = set((self.step_ + steps.astype(int)).tolist())

    def on_batch_begin(self, net: NeuralNet, batch: Batch, training: bool = False, **kwargs: object) -> None:
        if training and self.step_ in self.candidates_:
            self._offer(net, *batch)
        self.step_ += training

    def _fall(self, losses: Tensor) -> np.ndarray:
        now = losses.cpu().double().numpy()
        if not np.isfinite(now).all():
            raise ValueError(
                "Training diverged: the validation loss is not finite. Scale X, or lower the learning rate."
            )
        self.first_losses_: np.ndarray = self.first_losses_ if self.losses_ else now
        self.losses_[self.step_] = float(now.mean())
        return self.first_losses_ - now

    def _atoms(self) -> tuple[np.ndarray, np.ndarray]:
        norms = np.linalg.norm(self.features_, axis=1) + 1e-300
        return np.array(self.features_) / norms[:, None], norms

    def _offer(self, net: NeuralNet, X: Tensor, y: Tensor) -> None:
        losses, products, _ = self.gradients_.products(*self.held_, self.gradients_.direction(X, y)[None])
        fall, feature = self._fall(losses), products[:, 0].cpu().double().numpy()
        self.features_.append(feature + feature**2 / 2 * self.second_order)
        if len(self.features_) > self.n_checkpoints:
            evicted = (published_eviction if self.rule == "published" else least_useful)(self._atoms()[0], fall)
            del self.features_[evicted]
            if evicted == self.n_checkpoints:
                return
            del self.checkpoints_[evicted]
        state = {name: value.detach().to("cpu", copy=True) for name, value in net.module_.state_dict().items()}
        rate = float(net.optimizer_.param_groups[0]["lr"])
        self.checkpoints_.append(Checkpoint(self.step_, rate, state, (X.to("cpu", copy=True), y.to("cpu", copy=True))))

    def on_train_end(self, net: NeuralNet, X: Matrix | None = None, y: Column | None = None, **kwargs: object) -> None:
        fall, (atoms, norms) = self._fall(self.gradients_.factors(*self.held_)[0]), self._atoms()
        coefficients, residual = fit_atoms(atoms, fall, signed=self.rule == "published")
        self.weights_, self.residual_ = coefficients / norms, residual / (float(np.linalg.norm(fall)) or 1.0)
        self.loss_curve_ = pd.Series(self.losses_, name="validation loss").rename_axis("step")
        del self.gradients_, self.held_
