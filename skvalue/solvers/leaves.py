"""How each row's weight moves the leaves of boosted trees, with their splits held fixed."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import expit, softmax

FLOOR = 1e-3  # of a leaf's curvature, where no penalty keeps it from zero


class Boosting(NamedTuple):
    """A margin is ``base`` plus the ``values`` of a row's leaves. Each round has a tree for each margin.

    A leaf's value is about ``-rate * G / (curvature * H + penalty)``, where G and H sum its rows' gradients and
    Hessians.
    """

    base: np.ndarray
    values: list[np.ndarray]
    rate: float
    penalty: float
    curvature: float
    n_classes: int

    def outputs(self, margins: np.ndarray) -> np.ndarray:
        """Targets, the second of two classes' probability, or every class's; as (margins, rows)."""
        return margins if not self.n_classes else expit(margins) if len(margins) == 1 else softmax(margins, axis=0)

    def wanted(self, y: np.ndarray) -> np.ndarray:
        return (y == np.arange(self.n_classes)[:, None] if self.n_classes > 2 else y[None]).astype(self.base.dtype)

    def step(self, leaves: np.ndarray, first: int) -> np.ndarray:
        """What the round that starts with tree ``first`` adds to the margins."""
        return np.stack([self.values[tree].take(leaves[tree]) for tree in range(first, first + len(self.base))])

    def rounds(self) -> range:
        return range(0, len(self.values), len(self.base))

    def margins(self, leaves: np.ndarray) -> np.ndarray:
        return np.asarray(sum((self.step(leaves, first) for first in self.rounds()), self.base[:, None]))

    def slopes(self, leaves: np.ndarray, y: np.ndarray) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Yield each tree's number, with the rows' gradients and Hessians before it."""
        margins, wanted = np.repeat(self.base[:, None], len(y), axis=1), self.wanted(y)
        for first in self.rounds():
            outputs = self.outputs(margins)
            hessians = self.curvature * outputs * (1 - outputs) if self.n_classes else np.ones_like(outputs)
            yield from zip(range(first, first + len(outputs)), outputs - wanted, hessians, strict=True)
            margins = margins + self.step(leaves, first)


class Leaves:
    """The sums of the training rows in each leaf. The others among the rows that it is given have a weight of zero."""

    def __init__(self, model: Boosting, leaves: np.ndarray, y: np.ndarray, weights: np.ndarray) -> None:
        self.model, self.leaves, self.y, self.weights = model, leaves, y, weights.astype(model.base.dtype)
        self.curvatures: list[np.ndarray] = []
        self.ratios: list[np.ndarray] = []  # of the gradients' sum to that

    def _sums(self, tree: int, leaves: np.ndarray, terms: np.ndarray) -> np.ndarray:
        return np.bincount(leaves, terms, len(self.model.values[tree]))

    def moves(
        self, rows: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None, whole: bool = True
    ) -> Iterator[np.ndarray]:
        """For each tree, how far each row moves its own leaf. ``rows`` are the leaves, labels and weights of others.

        With ``whole`` it is the change from being absent to being present, and otherwise the slope in the row's weight.
        """
        model, kind = self.model, self.model.base.dtype
        leaves, y, trained = rows or (self.leaves, self.y, self.weights)
        weights = np.where(trained > 0, trained, 1).astype(kind)
        signs = np.where(trained > 0, -1, 1).astype(kind) * weights * whole
        for tree, gradients, hessians in model.slopes(leaves, y):
            own = leaves[tree].astype(np.intp)
            if tree == len(self.ratios):
                curvatures = self._sums(tree, own, trained * hessians) + max(model.penalty, FLOOR)
                self.ratios.append((self._sums(tree, own, trained * gradients) / curvatures).astype(kind))
                self.curvatures.append(curvatures.astype(kind))
            curvatures = self.curvatures[tree].take(own)
            others = np.maximum(curvatures + signs * hessians, curvatures / 4)  # a leaf of one row would not exist
            yield (hessians * self.ratios[tree].take(own) - gradients) * (model.rate * weights) / others

    def pulls(self, leaves: np.ndarray, slopes: np.ndarray, through_later_trees: bool = False) -> list[np.ndarray]:
        """For each tree, how much each leaf's value lowers an objective with these ``slopes`` in some rows' margins."""
        model, width = self.model, len(self.model.base)
        pulls = [-self._sums(tree, own, slopes[tree % width]) for tree, own in enumerate(leaves)]
        if through_later_trees:
            self._follow(pulls)
        return [pull.astype(model.base.dtype) for pull in pulls]

    def _follow(self, pulls: list[np.ndarray]) -> None:
        """Add what a leaf does through the margins of its training rows, on which all later trees were fitted."""
        model, margins = self.model, self.model.margins(self.leaves)
        of_margins = np.zeros_like(margins)
        for first in reversed(model.rounds()):
            margins = margins - model.step(self.leaves, first)
            outputs, of_outputs = model.outputs(margins), np.empty_like(margins)
            for line, tree in enumerate(range(first, first + len(margins))):
                own = self.leaves[tree].astype(np.intp)
                pulls[tree] += self._sums(tree, own, of_margins[line])
                bend = model.curvature * (1 - 2 * outputs[line]) * self.ratios[tree].take(own) if model.n_classes else 0
                of_outputs[line] = (
                    (pulls[tree] * model.rate / self.curvatures[tree]).take(own) * self.weights * (bend - 1)
                )
            if model.n_classes:
                mean = outputs * of_outputs if len(margins) == 1 else (outputs * of_outputs).sum(axis=0)
                of_outputs = outputs * (of_outputs - mean)
            of_margins += of_outputs
