"""The skorch callback that reweights each batch."""

from typing import Any

from skorch.callbacks import Callback

from skvalue.gradients.callback import row_loss
from skvalue.gradients.objectives import Judges
from skvalue.gradients.products import Gradients
from skvalue.utility.nets import WEIGHT


class Reweighting(Callback):
    def __init__(self, judges: Judges, layers: str) -> None:
        self.judges, self.layers = judges, layers

    def on_train_begin(self, net: Any, **kwargs: Any) -> None:
        self.gradients_ = Gradients(net.module_, row_loss(net), self.layers, self.judges.X[:2])

    def on_batch_begin(self, net: Any, batch: Any = None, training: bool = False, **kwargs: Any) -> None:
        if training:
            inputs, y = batch
            direction = self.gradients_.direction(self.judges.X, self.judges.y, self.judges)
            agreement = self.gradients_.products(inputs["X"], y, direction[None])[1][:, 0]
            weights = inputs[WEIGHT] * agreement.relu().to(inputs[WEIGHT])
            inputs[WEIGHT] = weights / weights.mean().clamp(min=1e-30)
