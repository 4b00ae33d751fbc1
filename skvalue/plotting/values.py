"""Displays of the values themselves."""

from __future__ import annotations

from typing import TYPE_CHECKING, Self

import pandas as pd
from sklearn.base import BaseEstimator

from skvalue.plotting.base import Display, require

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class ValueDistributionDisplay(Display):
    """A histogram of the untrusted rows' values, with the flagged rows set apart."""

    @classmethod
    def from_estimator(cls, valuator: BaseEstimator, *, ax: Axes | None = None) -> Self:
        """Draw a fitted valuator's values."""
        return cls(valuator.report().query("not trusted")[["value", "flagged"]]).plot(ax)

    def _draw(self, ax: Axes) -> None:
        parts = [self.table["value"][self.table["flagged"] == flag] for flag in (True, False)]
        labels = [f"flagged ({len(parts[0])})", f"other rows ({len(parts[1])})"]
        ax.hist(parts, bins=40, stacked=True, color=["tab:red", "tab:blue"], label=labels)
        ax.set(xlabel="value", ylabel="rows")
        ax.legend()


class SourceValueDisplay(Display):
    """Each source's value, with its 95% interval."""

    @classmethod
    def from_estimator(cls, game: BaseEstimator, *, ax: Axes | None = None) -> Self:
        """Draw a game that was fitted with ``sources``."""
        require(game, "source_values_", "Fit a game with sources.")
        return cls(pd.concat([game.source_values_, game.source_stderr_], axis=1).sort_values("value")).plot(ax)

    def _draw(self, ax: Axes) -> None:
        values, margins = self.table["value"], 1.96 * self.table["stderr"].fillna(0)
        colours = ["tab:red" if value < 0 else "tab:blue" for value in values]
        ax.set_yticks(range(len(values)), self.table.index.map(str), parse_math=False)
        ax.barh(range(len(values)), values, xerr=margins if margins.any() else None, color=colours, capsize=3)
        ax.axvline(0, color="black", linewidth=0.8)
        ax.set(xlabel="value, with 95% interval" if margins.any() else "value")
