"""CheckSel's row values, with the parts of the authors' form that are left out by default."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from sklearn.metrics import pairwise_distances_argmin
from torch import Tensor

from skvalue._typing import Device
from skvalue.adapters.feeds import Batch, Rows
from skvalue.gradients.meters import Meter
from skvalue.gradients.objectives import Judges
from skvalue.gradients.products import Gradients, Loaded

SQUARED_JUDGES = 200  # each costs one direction, where the first-order sum over all of them costs one in all


@dataclass(frozen=True)
class CheckSelMeter(Meter):
    """Products with the objective's gradient, less a charge for each row's own error."""

    judges: Judges
    centre: bool
    second_order: bool  # add half the squares of the products with single judges
    batches: list[Batch] | None  # use only the checkpoint of each row's nearest row in these
    penalty: float  # the spread of the charges, over that of the products
    price: float = 0.0  # of an error; these two are set by a pool
    free_error: float = 0.0

    def directions(self, panels: list[Judges], device: Device) -> list[Tensor]:
        directions = super().directions(panels, device)
        if not self.centre:
            return directions
        return list(self.trajectory.each(device, lambda at, j: at.centred(directions[j], self.judges.X, self.judges.y)))

    def _owners(self, X: Rows, y: np.ndarray, device: Device) -> Tensor | None:
        if self.batches is None:
            return None
        used, gradients = np.flatnonzero(self.trajectory.weights), self.trajectory.on(device)
        covered = [gradients.hidden(Loaded([self.batches[number]])).cpu().numpy() for number in used]
        parts = (gradients.hidden(block).cpu().numpy() for block in gradients.blocks(X, y))
        nearest = np.hstack([pairwise_distances_argmin(part, np.vstack(covered)) for part in parts])
        return torch.tensor(np.repeat(used, [len(rows) for rows in covered])[nearest], device=device)

    def _terms(self, X: Rows, y: np.ndarray, directions: list[Tensor], device: Device) -> list[np.ndarray]:
        """A column of products for each direction, and one of squared errors, summed over the checkpoints."""
        owners, judges = self._owners(X, y, device), self.judges

        def measure(at: Gradients, number: int, block: Loaded) -> Tensor:
            _, values, errors = at.products(block, None, directions[number].to(device))
            if self.second_order:
                rows = np.arange(len(judges.y))[:: len(judges.y) // SQUARED_JUDGES + 1]
                own = torch.stack([at.direction(judges.X[[row]], judges.y[[row]]) for row in rows])
                values = values + at.products(block, None, own)[1].square().mean(1, keepdim=True) / 2
            values = torch.cat([values, errors[:, None]], 1)
            return values if owners is None else values * (owners[block.rows] == number)[:, None]

        return np.hsplit(self.trajectory.total(device, X, y, measure), [-1])

    def _charged(self, products: np.ndarray, errors: np.ndarray) -> np.ndarray:
        return products - self.price * (errors - self.free_error)

    def measure(self, X: Rows, y: np.ndarray, directions: list[Tensor], device: Device) -> np.ndarray:
        return self._charged(*self._terms(X, y, directions, device))

    def calibrate(self, X: Rows, y: np.ndarray, directions: list[Tensor], device: Device) -> tuple[Self, np.ndarray]:
        products, errors = self._terms(X, y, directions, device)
        price = self.penalty * products[:, 0].std() / (errors.std() or np.inf)
        meter = replace(self, price=price, free_error=float(np.median(errors)))
        return meter, meter._charged(products, errors)
