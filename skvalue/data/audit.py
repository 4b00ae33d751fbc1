"""The result of auditing a problem's labels."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit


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
    shifted : bool
        Whether the reference rows come from another domain.
    strength : float
        If so, the share of the weight that should go to the rows that suit them; the rest is spread evenly.
    drifting : bool
        Whether they are one more stretch of a series that keeps changing.
    """

    log_odds: np.ndarray
    credit: np.ndarray
    truth: np.ndarray
    lesson: np.ndarray
    doubted: np.ndarray
    flagged: np.ndarray
    rate: float
    interval: tuple[float, float]
    shifted: bool = False
    strength: float = 0.0
    drifting: bool = False

    def __post_init__(self) -> None:
        for array in (self.log_odds, self.credit, self.truth, self.lesson, self.doubted, self.flagged):
            array.setflags(write=False)

    @property
    def right(self) -> np.ndarray:
        """The probability that each label is right."""
        return np.asarray(expit(self.log_odds))
