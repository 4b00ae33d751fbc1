"""The skorch callback that chooses checkpoints while a network trains."""

from collections.abc import Sized
from typing import NamedTuple

import numpy as np
import pandas as pd
from skorch import NeuralNet
from skorch.callbacks import Callback
from skorch.dataset import unpack_data
from torch import Tensor

from skvalue._typing import Column, Table
from skvalue.adapters.feeds import Batch, Feed, Rows, as_rows, moved
from skvalue.adapters.losses import RowLoss
from skvalue.data.records import labels_of
from skvalue.gradients.products import Gradients, Loaded
from skvalue.gradients.pursuit import fit_atoms, least_useful, published_eviction
from skvalue.runtime.state import Versioned

CANDIDATES_A_SLOT = 4  # each candidate costs a validation pass
BATCH_CELLS = 2**21  # input numbers of its batch that a checkpoint keeps


class Checkpoint(NamedTuple):
    """A copy, on the CPU, of the module's state before a training step, with that step's number, rate and batch.

    Of a batch of more than two million numbers it keeps the first rows.
    """

    step: int
    learning_rate: float
    state: dict[str, Tensor]
    batch: Batch


def _kept(batch: Batch) -> Batch:
    inputs, y = batch
    n_rows = max(1, BATCH_CELLS // inputs[0].numel()) if isinstance(inputs, Tensor) else len(y)
    return moved((inputs[:n_rows] if isinstance(inputs, Tensor) else inputs, y[:n_rows]), "cpu", copy=True)


def count_steps(net: NeuralNet, rows: Sized) -> int:
    """The training steps of all the epochs."""
    size = net.get_params_for("iterator_train").get("batch_size", net.batch_size)
    return int(net.max_epochs * (-(-len(rows) // size) if size > 0 else 1))


def live_gradients(net: NeuralNet, layers: str, X: Rows) -> Gradients:
    """Those of a net in training, for rows like X."""
    return Gradients(net.module_, RowLoss.of(net), layers, X[:2], Feed.of(net, X).quickened(net.module_, X))


class CheckpointSelector(Versioned, Callback):
    """Keep the few training steps that best explain how the loss of each validation row has fallen.

    At each candidate step, the product of the batch's gradient with each validation row's gradient is an atom. The
    callback holds ``n_checkpoints`` atoms with their module states and never more, and leaves training as it is.
    Pass the trained net in a ``FrozenEstimator`` to :class:`CheckSelSubsampler` or :class:`TracIn`, and they value the
    rows at these checkpoints.

    Parameters
    ----------
    X_val : array, dict of inputs or Dataset
        Validation rows as the net takes them. Use many more than ``n_checkpoints``; they are held in memory.
    y_val : array, default=None
        Their classes by number, or their targets. None takes them from a ``Dataset``.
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
        y_val: Column | None = None,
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

    def on_train_begin(self, net: NeuralNet, **kwargs: object) -> None:
        self.candidates_: set[int] = set()

    def on_epoch_begin(self, net: NeuralNet, dataset_train: Sized, **kwargs: object) -> None:
        if self.candidates_:
            return
        # Only now, as a later callback may have made a new module when the training began.
        self.gradients_ = live_gradients(net, self.layers, X := as_rows(self.X_val))
        self.held_ = self.gradients_.load(X, np.asarray(labels_of(self.X_val, self.y_val)))
        n_steps = count_steps(net, dataset_train)
        if self.rule == "even":
            steps = np.linspace(0, n_steps, self.n_checkpoints, endpoint=False)
        else:  # the loss falls fastest at first, so candidates are densest there
            steps = n_steps * np.linspace(0, 1, CANDIDATES_A_SLOT * self.n_checkpoints, endpoint=False) ** 2
        self.candidates_ = set((self.step_ + steps.astype(int)).tolist())

    def on_batch_begin(self, net: NeuralNet, batch: Batch, training: bool = False, **kwargs: object) -> None:
        if training and self.step_ in self.candidates_:
            self._offer(net, unpack_data(batch))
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

    def _offer(self, net: NeuralNet, batch: Batch) -> None:
        direction = self.gradients_.direction(Loaded([(self.gradients_.feed.laid_out(batch[0]), batch[1])]))
        losses, products, _ = self.gradients_.products(self.held_, None, direction[None])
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
        self.checkpoints_.append(Checkpoint(self.step_, rate, state, _kept(batch)))

    def on_train_end(self, net: NeuralNet, **kwargs: object) -> None:
        fall, (atoms, norms) = self._fall(self.gradients_.outcomes(self.held_)[1]), self._atoms()
        coefficients, residual = fit_atoms(atoms, fall, signed=self.rule == "published")
        self.weights_, self.residual_ = coefficients / norms, residual / (float(np.linalg.norm(fall)) or 1.0)
        self.loss_curve_ = pd.Series(self.losses_, name="validation loss").rename_axis("step")
        del self.gradients_, self.held_


def selector_of(net: NeuralNet) -> CheckpointSelector | None:
    """The selector that watched a net's training, if any did."""
    found = (callback for _, callback in net.callbacks_ if isinstance(callback, CheckpointSelector))
    return next((selector for selector in found if hasattr(selector, "weights_")), None)
