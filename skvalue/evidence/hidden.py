"""Errors that follow the features. The experts learn them along with the rule, so they leave no floor to find."""

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from skvalue.evidence.rates import Judgement

SHARE = 0.003  # of the labels that are taken to be wrong in this way: enough to rank them, and too few to act on
LEARNED = 0.2  # of the labels' variance; experts that explain less have hardly learned the rule, let alone its errors


def by_class(views: np.ndarray) -> np.ndarray:
    """The experts' views with a column for each class, where two classes shared one."""
    return np.concatenate([-views, views], axis=-1) if views.shape[-1] == 1 else views


class Typicality:
    """How typical of each class a view finds a row, in standard deviations among the rows.

    People and rules fall back on their favourite labels, which then swell in every view. This scale takes that out.
    """

    def __init__(self, views: np.ndarray) -> None:
        self.centre = views.mean(axis=-2, keepdims=True)
        # The two columns of two classes mirror each other, so each counts half.
        self.unit = (views.std(axis=-2, keepdims=True) + 1e-6) * (1 + (views.shape[-1] == 1))

    def __call__(self, views: np.ndarray) -> np.ndarray:
        return by_class((views - self.centre) / self.unit)


class HiddenErrors:
    """A label is suspect as far as its row is more typical of another class."""

    def __init__(self, views: np.ndarray, y: np.ndarray) -> None:
        self.typicality, view = Typicality(views.mean(axis=0)), by_class(views.mean(axis=0)).astype(float)
        shares = (np.bincount(y, minlength=view.shape[1]) + 0.5) / (len(y) + view.shape[1] / 2)
        agreement = view[np.arange(len(y)), y].sum() - (view @ shares).sum()
        explained = agreement**2 / (np.square(view).sum() * len(y) * (1 - shares @ shares) + 1e-30)
        # While little is explained, the rarity of a label says more than the features do.
        self.offsets, self.factor = 2 * max(1 - explained / LEARNED, 0) * np.log(shares), 1.0
        log_odds = np.log(self.odds(views, y).sum(axis=1))
        self.factor = np.exp(brentq(lambda shift: expit(log_odds + shift).mean() - SHARE, -60, 60))

    def odds(self, views: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The odds of each other class against the given one."""
        scores, given = self.typicality(views.mean(axis=0)) + self.offsets, (np.arange(len(y)), y)
        odds = self.factor * np.exp((scores - scores[given][:, None]).clip(-20, 20))
        odds[given] = 0
        return np.asarray(odds)


def with_odds(judgement: Judgement, y: np.ndarray, odds: np.ndarray) -> Judgement:
    """Add to the odds of the other classes. What is trained on stays as it is."""
    truth = judgement.truth + odds * judgement.truth[np.arange(len(y)), y, None]
    log_odds = -np.logaddexp(-judgement.log_odds, np.log(odds.sum(axis=1) + 1e-300))
    return judgement._replace(log_odds=log_odds, truth=truth / truth.sum(axis=1, keepdims=True))
