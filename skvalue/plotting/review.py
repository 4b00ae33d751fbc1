"""Displays of what the auditor has found."""

from __future__ import annotations

from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from skvalue._typing import Column
from skvalue.plotting.base import Display, require

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_NAMED, MAX_WRITTEN = 40, 15  # classes up to which ticks have names, and cells have numbers


def _auditor(valuator: BaseEstimator) -> BaseEstimator:
    check_is_fitted(valuator)
    if getattr(valuator, "auditor_", None) is None:
        raise ValueError(f"This {type(valuator).__name__} has no auditor. Pass a LabelAuditor, or a valuator with one.")
    return valuator.auditor_


class TransitionMatrixDisplay(Display):
    """The share of each true class that has each label. Only the errors are coloured."""

    @classmethod
    def from_estimator(cls, valuator: BaseEstimator, *, ax: Axes | None = None) -> Self:
        """Draw a fitted :class:`~skvalue.LabelAuditor`, or a valuator that has one."""
        require(auditor := _auditor(valuator), "transition_matrix_", "Fit it to classes.")
        return cls(pd.DataFrame(auditor.transition_matrix_, auditor.classes_, auditor.classes_)).plot(ax)

    def _draw(self, ax: Axes) -> None:
        shares, k = self.table.to_numpy(), len(self.table)
        errors = np.where(np.eye(k, dtype=bool), np.nan, shares)
        image = ax.imshow(errors, cmap="Reds", vmin=0, vmax=1.5 * max(np.nanmax(errors), 0.01))
        ax.figure.colorbar(image, ax=ax, label="share of the true class")
        ax.set(xlabel="given label", ylabel="true class")
        if k <= MAX_NAMED:
            ax.set_xticks(range(k), self.table.columns.map(str), parse_math=False, rotation=45, ha="right")
            ax.set_yticks(range(k), self.table.index.map(str), parse_math=False)
        for true, given in np.argwhere(shares >= 0.005) if k <= MAX_WRITTEN else ():
            ax.text(given, true, f"{shares[true, given]:.0%}", ha="center", va="center", fontsize="small")


class ReviewProgressDisplay(Display):
    """The errors found against the rows reviewed, what further reviews should find, and how many are left."""

    @classmethod
    def from_estimator(cls, valuator: BaseEstimator, order: Column | None = None, *, ax: Axes | None = None) -> Self:
        """Draw a fitted auditor. ``order`` holds the positions of the reviewed rows in turn; None draws one step."""
        auditor = _auditor(valuator)
        if order is None:
            reviewed, found = np.array([0, auditor.checked_.sum()]), np.array([0, auditor.corrected_.sum()])
        elif not np.array_equal(np.sort(order), np.flatnonzero(auditor.checked_)):
            raise ValueError("order must hold the position of each trusted row that has votes, once.")
        else:
            reviewed, found = np.arange(len(order) + 1), np.r_[0, auditor.corrected_[np.asarray(order, int)].cumsum()]
        doubts = np.cumsum(np.r_[0, np.sort(1 - auditor.values_[auditor._pool])[::-1]])
        left, low, high = (len(doubts) - 1) * np.array([auditor.noise_rate_, *auditor.noise_interval_])
        expected = pd.Series(found[-1] + doubts * left / (doubts[-1] or 1), reviewed[-1] + np.arange(len(doubts)))
        table = pd.DataFrame({"found": pd.Series(found, reviewed).groupby(level=0).last(), "expected": expected})
        return cls(table.assign(low=found[-1] + low, high=found[-1] + high).rename_axis("rows reviewed")).plot(ax)

    def _draw(self, ax: Axes) -> None:
        found, expected, last = self.table["found"].dropna(), self.table["expected"].dropna(), self.table.iloc[-1]
        left, low, high = last[["expected", "low", "high"]] - found.iloc[-1]
        ax.axhspan(
            last["low"], last["high"], alpha=0.15, label=f"all errors: {left:.0f} left ({low:.0f} to {high:.0f})"
        )
        ax.plot(found, linewidth=2.5, label=f"found: {found.iloc[-1]:.0f}")
        ax.plot(expected, "--", color="grey", label="expected from further reviews")
        ax.set(xlabel="rows reviewed", ylabel="errors")
        ax.legend(loc="lower right")
