"""Displays of how a valuator trained."""

from __future__ import annotations

from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from skvalue.plotting.base import Display, require

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class TrainingHistoryDisplay(Display):
    """DVRL's reward at each step, on the judges that it trains against and on the held-out ones."""

    @classmethod
    def from_estimator(cls, weighter: BaseEstimator, *, ax: Axes | None = None) -> Self:
        """Draw a fitted :class:`~skvalue.DVRLWeighter`."""
        require(weighter, "history_", "Pass a DVRLWeighter.")
        return cls(weighter.history_).plot(ax)

    def _draw(self, ax: Axes) -> None:
        ax.plot(self.table["reward"], label="mean of the draws", alpha=0.7)
        ax.plot(self.table["held_out"].dropna(), marker="o", label="held-out judges")
        ax.set(xlabel="policy-gradient step", ylabel="reward")
        ax.legend()


class CheckpointDisplay(Display):
    """The validation loss during training, with each kept checkpoint's area in proportion to its weight."""

    @classmethod
    def from_estimator(cls, valuator: BaseEstimator, *, ax: Axes | None = None) -> Self:
        """Draw a fitted :class:`~skvalue.CheckSelSubsampler`, or another gradient method."""
        require(valuator, "loss_curve_", "Pass a gradient method that trained a network.")
        require(valuator, "checkpoints_", "Pass one whose estimator is a network, and not boosted trees.")
        weights = pd.Series(valuator.checkpoint_weights_, [checkpoint.step for checkpoint in valuator.checkpoints_])
        return cls(pd.DataFrame({"loss": valuator.loss_curve_, "weight": weights})).plot(ax)

    def _draw(self, ax: Axes) -> None:
        kept = self.table.dropna()
        areas = 15 + 200 * np.abs(kept["weight"]) / np.abs(kept["weight"]).max()
        ax.plot(self.table["loss"], label="validation loss")
        ax.scatter(
            kept.index, kept["loss"], areas, color="tab:orange", alpha=0.8, zorder=3, label="checkpoints, by weight"
        )
        ax.set(xlabel="training step", ylabel="validation loss")
        ax.legend()
