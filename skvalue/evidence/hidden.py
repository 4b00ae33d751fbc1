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


class Standardised:
    """Each class's column of a view, in standard deviations among the rows."""

    def __init__(self, views: np.ndarray) -> None:
        self.centre = views.mean(axis=-2, keepdims=True)
        # The two columns of two classes mirror each other, so each counts half.
        self.unit = (views.std(axis=-2, keepdims=True) + 1e-6) * (1 + (views.shape[-1] == 1))

    def __call__(self, views: np.ndarray) -> np.ndarray:
        return by_class((views - self.centre) / self.unit)


class Typicality:
    """How typical of each class the experts find a row.

    People and rules fall back on their favourite labels, which then swell in every view; standardising takes that out.
    Stacking would favour the expert that has learned the errors best, so all that predict about as well count alike.
    """

    def __init__(self, views: np.ndarray, y: np.ndarray) -> None:
        centred = by_class(views - views.mean(axis=1, keepdims=True))
        shares = (np.bincount(y, minlength=centred.shape[2]) + 0.5) / (len(y) + centred.shape[2] / 2)
        sizes = np.sqrt(np.einsum("vnk,vnk->v", centred, centred)) + 1e-9
        skills = (
            centred[:, np.arange(len(y)), y].sum(axis=1).clip(min=0) / sizes / np.sqrt(len(y) * (1 - shares @ shares))
        )
        weights = (skills + 1e-3) ** 4 / sizes
        self.weights = (weights / weights.sum()).astype(np.float32)
        self.standardised = Standardised(np.tensordot(self.weights, views, 1))
        # While little is explained, the rarity of a label says more than the features do.
        self.offsets = (2 * max(1 - skills.max() ** 2 / LEARNED, 0) * np.log(shares / shares.max())).astype(np.float32)

    def __call__(self, views: np.ndarray) -> np.ndarray:
        return np.asarray(self.standardised(np.tensordot(self.weights, views, 1)) + self.offsets)


class HiddenErrors:
    """A label is suspect as far as its row is more typical of another class."""

    def __init__(self, views: np.ndarray, y: np.ndarray, share: float = SHARE) -> None:
        self.typicality, self.factor = Typicality(views, y), 1.0
        log_odds = np.log(self.odds(views, y).sum(axis=1))
        self.factor = np.exp(brentq(lambda shift: expit(log_odds + shift).mean() - share, -60, 60))

    def odds(self, views: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The odds of each other class against the given one."""
        scores, given = self.typicality(views), (np.arange(len(y)), y)
        odds = self.factor * np.exp((scores - scores[given][:, None]).clip(-20, 20))
        odds[given] = 0
        return np.asarray(odds)


def with_odds(judgement: Judgement, y: np.ndarray, odds: np.ndarray) -> Judgement:
    """Add to the odds of the other classes. What is trained on stays as it is."""
    truth = judgement.truth + odds * judgement.truth[np.arange(len(y)), y, None]
    log_odds = -np.logaddexp(-judgement.log_odds, np.log(odds.sum(axis=1) + 1e-300))
    return judgement._replace(log_odds=log_odds, truth=truth / truth.sum(axis=1, keepdims=True))
