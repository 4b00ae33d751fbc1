"""Small groups of rows in which the experts fail so often that the group may have a rule of its own."""

from typing import NamedTuple

import numpy as np
from scipy.special import rel_entr

MIN_ROWS = 20  # fewer cannot teach a model their rule
MAX_SHARE = 0.25  # the experts learn the rule of a larger group themselves
SURPRISE = 4.0  # nats beyond what the best of so many groups reaches by chance: one false group in fifty fits at most


class Region(NamedTuple):
    """The rows whose feature, times ``sign``, is above a threshold."""

    column: int
    sign: float
    threshold: float

    def holds(self, embedding: np.ndarray) -> np.ndarray:
        return self.sign * embedding[:, self.column] > self.threshold


def find_region(embedding: np.ndarray, wrong: np.ndarray) -> Region | None:
    """Scan one feature at a time for rows whose probabilities of being ``wrong`` are too high for chance.

    Under a right model those have the same mean anywhere, and Chernoff's bound limits how far a group's mean strays.
    """
    n_rows, rate = len(wrong), wrong.mean()
    order = np.argsort(embedding.T, axis=1)
    ordered, totals = np.take_along_axis(embedding.T, order, axis=1), np.cumsum(wrong[order], axis=1)
    columns, last = np.nonzero(ordered[:, 1:] > ordered[:, :-1])
    sizes, below = np.r_[last + 1, n_rows - last - 1], totals[columns, last]
    means = (np.r_[below, wrong.sum() - below] / sizes).clip(0, 1)
    candidates = np.flatnonzero((sizes >= MIN_ROWS) & (means > rate))
    if not len(candidates):
        return None
    size, mean = sizes[candidates], means[candidates]
    rest = ((wrong.sum() - size * mean) / (n_rows - size)).clip(0, 1)
    surprises = sum(
        n * (rel_entr(m, rate) + rel_entr(1 - m, 1 - rate)) for n, m in ((size, mean), (n_rows - size, rest))
    )
    best = candidates[np.argmax(surprises)]
    # Nested groups are nearly the same test, so a feature counts as about as many tests as the log of its rows.
    if (
        np.max(surprises) < np.log(2 * embedding.shape[1] * np.log(n_rows)) + SURPRISE
        or sizes[best] > MAX_SHARE * n_rows
    ):
        return None
    is_above, cut = divmod(best, len(columns))
    sign, pair = 2.0 * is_above - 1, ordered[columns[cut], last[cut] : last[cut] + 2]
    return Region(int(columns[cut]), sign, float((sign * pair).min()))
