"""Cutting space into cells of equal population, which turns quadratic work into linear work."""

from typing import TypeAlias

import numpy as np

# A cell's number; or a direction, a threshold along it, and the nodes below and above that.
Node: TypeAlias = "int | tuple[np.ndarray, float, Node, Node]"


class Cells:
    """Halves the rows along their leading direction until no cell has more than ``size``.

    Attributes
    ----------
    members : list of ndarray
        The sorted rows of each cell.
    """

    def __init__(self, points: np.ndarray, size: float) -> None:
        self.members: list[np.ndarray] = []
        self.tree = self._cut(points, np.arange(len(points)), max(size, 1))

    def _cut(self, points: np.ndarray, rows: np.ndarray, size: float) -> Node:
        if len(rows) <= size:
            self.members.append(rows)
            return len(self.members) - 1
        sample = points[rows[:: len(rows) // 500 + 1]]
        sample = sample - sample.mean(axis=0)
        direction = sample[(sample**2).sum(axis=1).argmax()]
        for _ in range(5):
            direction = (sample @ direction) @ sample
            direction /= np.linalg.norm(direction) + 1e-30
        along = points[rows] @ direction
        order, half = np.argpartition(along, len(rows) // 2), len(rows) // 2
        below, above = (self._cut(points, rows[np.sort(part)], size) for part in (order[:half], order[half:]))
        return direction, along[order[half]], below, above

    def route(self, points: np.ndarray) -> list[tuple[int, np.ndarray]]:
        """Return each cell's number with the new rows that fall in it."""
        pending, found = [(self.tree, np.arange(len(points)))], []
        while pending:
            node, rows = pending.pop()
            if isinstance(node, tuple):
                above = points[rows] @ node[0] >= node[1]
                pending += [(node[2], rows[~above]), (node[3], rows[above])]
            else:
                found.append((node, rows))
        return found
