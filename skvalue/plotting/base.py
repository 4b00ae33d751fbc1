"""What the displays share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Self

import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Display(ABC):
    """A table and the way to draw it.

    Parameters
    ----------
    table : DataFrame
        What is drawn.

    Attributes
    ----------
    ax_, figure_
        The matplotlib axes and figure, after :meth:`plot`.
    """

    def __init__(self, table: pd.DataFrame) -> None:
        self.table = table

    @abstractmethod
    def _draw(self, ax: Axes) -> None: ...

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw on ``ax``, or on a new figure."""
        import matplotlib.pyplot as plt

        self.ax_ = plt.subplots(layout="constrained")[1] if ax is None else ax
        self.figure_ = self.ax_.figure
        self._draw(self.ax_)
        return self


def require(valuator: BaseEstimator, attribute: str, remedy: str) -> None:
    check_is_fitted(valuator)
    if not hasattr(valuator, attribute):
        raise ValueError(f"This {type(valuator).__name__} has no {attribute}. {remedy}")
