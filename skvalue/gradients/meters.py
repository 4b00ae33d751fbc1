"""Ways to read a row's value off a trained network's checkpoints."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from torch import Tensor

from skvalue._typing import Device
from skvalue.adapters.feeds import Rows
from skvalue.gradients.objectives import Judges
from skvalue.gradients.trajectory import Trajectory


@dataclass(frozen=True)
class Meter:
    """Sums, over the checkpoints, the product of a row's gradient with the objective's. Each method varies a part."""

    trajectory: Trajectory

    def directions(self, panels: list[Judges], device: Device) -> list[Tensor]:
        """For each checkpoint, the direction that each panel measures gradients along."""
        return self.trajectory.directions(device, panels)

    def measure(self, X: Rows, y: np.ndarray, directions: list[Tensor], device: Device) -> np.ndarray:
        """Return a column of values for each panel, or one for all."""
        return self.trajectory.products(device, X, y, directions)

    def calibrate(self, X: Rows, y: np.ndarray, directions: list[Tensor], device: Device) -> tuple[Self, np.ndarray]:
        """Measure a whole pool, and return with its values a meter that puts later rows on their scale."""
        return self, self.measure(X, y, directions, device)
