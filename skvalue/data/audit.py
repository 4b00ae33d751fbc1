"""The result of auditing a problem's labels."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit


class Adaptation(NamedTuple):
    """How to train for another domain.

    ``strength`` is the share of the pool's weight that should go to the rows that suit it; the rest is spread evenly.
    ``trusted_share`` is the share of all the weight that trusted rows should have beside rows so chosen, if known.
    """

    strength: float = 1.0
    trusted_share: float | None = None


@dataclass(frozen=True)
class Audit:
    """What is believed about each row of a problem, ``X_val`` included. It is made once, and only read after that.

    Attributes
    ----------
    log_odds : ndarray of shape (n_rows,)
        That the label is right; infinite for a known row.
    credit : ndarray of shape (n_rows,)
        The share of its weight that each label keeps in training; one unless it is doubted.
    truth : ndarray of shape (n_rows, n_classes) or (n_rows, 1)
        The probability of each true class, or the expected target.
    lesson : ndarray of the same shape
        What to train on in place of a doubted label: a share for each class, or the target that the features predict.
    doubted : ndarray of shape (n_rows,)
        Mask of the rows among which errors were shown. The others' labels are to be left alone.
    flagged : ndarray of shape (n_rows,)
        Mask of the likeliest errors, at most as many as ``rate`` says.
    rate : float
        The share of the pool's labels that are wrong.
    interval : tuple of float
        The 95% interval of that share.
    adaptation : Adaptation or None
        Set when the reference rows come from another domain.
    drifting : bool
        Whether they are one more stretch of a series that keeps changing.
    graded : bool
        Whether numeric targets all err a little, so that each doubted one gives way to its ``lesson`` wholly.
    checked : bool
        Whether the first labels of trusted rows have shown how errors arise.
    picked : bool
        Whether those rows were picked for being suspect, so that they stand for no others.
    vote_errors : ndarray or None
        The probability that each answer about a row with weight is wrong.
    """

    log_odds: np.ndarray
    credit: np.ndarray
    truth: np.ndarray
    lesson: np.ndarray
    doubted: np.ndarray
    flagged: np.ndarray
    rate: float
    interval: tuple[float, float]
    adaptation: Adaptation | None = None
    drifting: bool = False
    graded: bool = False
    checked: bool = False
    picked: bool = False
    vote_errors: np.ndarray | None = None

    def __post_init__(self) -> None:
        for array in (self.log_odds, self.credit, self.truth, self.lesson, self.doubted, self.flagged):
            array.setflags(write=False)

    @property
    def shifted(self) -> bool:
        return self.adaptation is not None

    @property
    def right(self) -> np.ndarray:
        """The probability that each label is right."""
        return np.asarray(expit(self.log_odds))
