"""Displays of the curves in :mod:`skvalue.metrics`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, ClassVar, Self

import pandas as pd

from skvalue.metrics import addition_curve, discovery_curve, removal_curve, subset_size_curve
from skvalue.plotting.base import Display

if TYPE_CHECKING:
    from matplotlib.axes import Axes

CONTROLS = {"random": "--", "perfect": ":", "all rows": ":"}


class _CurveDisplay(Display):
    _curve: ClassVar[Callable[..., pd.DataFrame]]
    _y_label = "test score"

    @classmethod
    def from_estimator(cls, *args: object, ax: Axes | None = None, **options: object) -> Self:
        """Compute the curves and draw them on ``ax``. The other arguments are those of the curve's function."""
        return cls(cls._curve(*args, **options)).plot(ax)

    def _draw(self, ax: Axes) -> None:
        for name, curve in self.table.items():
            ax.plot(curve, CONTROLS.get(name, ".-"), label=name, color="grey" if name in CONTROLS else None)
        ax.set(xlabel=self.table.index.name, ylabel=self._y_label)
        ax.legend()


class RemovalCurveDisplay(_CurveDisplay):
    """Draws :func:`~skvalue.metrics.removal_curve`."""

    _curve = removal_curve


class AdditionCurveDisplay(_CurveDisplay):
    """Draws :func:`~skvalue.metrics.addition_curve`."""

    _curve = addition_curve


class DiscoveryCurveDisplay(_CurveDisplay):
    """Draws :func:`~skvalue.metrics.discovery_curve`."""

    _curve = discovery_curve
    _y_label = "share of corrupted rows found"


class SubsetSizeCurveDisplay(_CurveDisplay):
    """Draws :func:`~skvalue.metrics.subset_size_curve`."""

    _curve = subset_size_curve
