"""What a model is to be trained on, on its way through the steps before it."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from skvalue._typing import Column, Table
from skvalue.data.rows import indexable, take

KEPT_ROWS = 5  # of each class when rows are thinned: enough for a five-fold split


class Lesson(NamedTuple):
    """Rising positions in X, each with a label and a weight. A row's likeliest label comes first."""

    rows: np.ndarray
    labels: np.ndarray
    weights: np.ndarray

    def some(self, lines: np.ndarray) -> "Lesson":
        return Lesson(*(part[lines] for part in self))

    def thinned(self, by_class: bool) -> "Lesson":
        """Trade the weights for a systematic choice of rows, each at most once.

        The heaviest rows, which hold half of the weight, are all kept, and the others in proportion.
        """
        chances = np.minimum(
            self.weights / np.quantile(self.weights, 0.5, weights=self.weights, method="inverted_cdf"), 1
        )
        order, kept = np.argsort(self.labels, kind="stable"), np.zeros(len(chances), bool)
        kept[order] = np.diff(np.floor(np.r_[0, np.cumsum(chances[order])] + 0.5)) > 0
        if by_class:
            ranks = pd.Series(kept + chances).groupby(self.labels).rank(method="first", ascending=False)
            kept |= ranks.to_numpy() <= KEPT_ROWS
        return self._replace(weights=np.ones(len(kept))).some(np.flatnonzero(kept))


class Corrections(NamedTuple):
    """Corrected labels. ``single`` suits any estimator; ``soft`` has each likely label, or the expected target."""

    single: Lesson
    soft: Lesson


@dataclass(frozen=True)
class Material:
    """The rows that are left, each once with its likeliest label, and the lesson that the model learns from them."""

    X: Table
    y: Column
    classes: np.ndarray | None  # that the model must know of; None unless it classifies
    seed: int  # for a network
    kept: np.ndarray  # positions among the rows that came in, to which per-row arguments belong
    y_given: Column  # of all those rows
    n_given: int
    lesson: Lesson | None = None  # of positions in this X; None while all rows count alike

    def taught(self, lesson: Lesson) -> Self:
        """Drop the rows that a lesson leaves out."""
        is_first = np.r_[True, lesson.rows[1:] > lesson.rows[:-1]]
        rows, within = lesson.rows[is_first], lesson._replace(rows=np.cumsum(is_first) - 1)
        X = self.X if len(rows) == len(self.kept) else take(indexable(self.X), rows)
        return replace(self, X=X, y=lesson.labels[is_first], kept=self.kept[rows], lesson=within)

    @property
    def weights(self) -> np.ndarray | None:
        """The lesson's, unless they are all one."""
        return self.lesson.weights if self.lesson is not None and (self.lesson.weights != 1).any() else None
