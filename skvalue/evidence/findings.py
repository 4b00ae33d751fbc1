"""Rival accounts of the same rows' labels, and their average."""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit

from skvalue.data.audit import Audit
from skvalue.evidence.rates import Judgement, Share

SETTLED = 0.05  # an account with less of the posterior is left out


def judged(truth: np.ndarray, y: np.ndarray) -> Judgement:
    """The judgement that follows from the probability of each true class."""
    given = np.arange(len(y)), y
    others = truth.copy()
    others[given] = 0
    return Judgement(np.log(truth[given] + 1e-30) - np.log(others.sum(axis=1) + 1e-30), truth[given], truth, truth)


class Finding(NamedTuple):
    """A judgement of some rows, those among which it shows errors, and the share of the pool that is wrong."""

    judgement: Judgement
    doubted: np.ndarray
    share: Share

    @classmethod
    def of(cls, audit: Audit, rows: np.ndarray, audited: np.ndarray, pool: np.ndarray) -> Self:
        """An audit's finding on ``rows``. Its shares are of the ``audited`` rows, and are scaled to the ``pool``."""
        judgement, wrong = Judgement(audit.log_odds, audit.credit, audit.truth, audit.lesson), 1 - audit.right
        factor = (wrong[pool].mean() + 1e-12) / (wrong[audited].mean() + 1e-12)
        (low, high), flagged = audit.interval, audit.flagged[audited].mean()
        # The doubt lies in the rows that are not plainly wrong, and a review leaves those.
        low, high = (audit.rate * factor + end - audit.rate for end in (low, high))
        parts = np.clip([audit.rate * factor, low, high, flagged * factor], 0, 1).tolist()
        return cls(Judgement(*(part[rows] for part in judgement)), audit.doubted[rows], Share(*parts))

    @classmethod
    def counted(cls, judgement: Judgement, doubted: np.ndarray, pool: np.ndarray, *rivals: Judgement) -> Self:
        """Count the errors that a judgement expects. The interval also holds the counts of its ``rivals``."""
        wrong, *others = (expit(-each.log_odds[pool]) * doubted[pool] for each in (judgement, *rivals))
        rates, error = [part.mean() for part in (wrong, *others)], 2 * np.sqrt(wrong @ (1 - wrong)) / len(wrong)
        return cls(
            judgement, doubted, Share(rates[0], max(min(rates) - error, 0), min(max(rates) + error, 1), rates[0])
        )

    def beside(self, rival: "Finding", log_odds: float, given: np.ndarray) -> "Finding":
        """Average with a rival that has these log odds against this one. ``given`` is the lesson of a right label."""
        chance, (rate, low, high, flagged) = rival_chance(log_odds), self.share
        if not chance:  # the rival is the vaguer account, so it still bounds this one
            return self._replace(share=Share(rate, low, min(high, max(rival.share.high, rate)), flagged))
        if chance == 1:
            return rival
        own = self.judgement
        own = own._replace(credit=np.where(self.doubted, own.credit, 1))
        own = own._replace(lesson=np.where(self.doubted[:, None], own.lesson, given))
        rate, _, _, flagged = np.add(np.multiply(self.share, 1 - chance), np.multiply(rival.share, chance))
        share = Share(rate, min(low, rival.share.low), max(rival.share.high, rate), flagged)
        return Finding(averaged(own, rival.judgement, chance), self.doubted | rival.doubted, share)


def rival_chance(log_odds: float) -> float:
    chance = float(expit(log_odds))
    return chance if SETTLED < chance < 1 - SETTLED else float(round(chance))


def averaged(own: Judgement, rival: Judgement, chance: float) -> Judgement:
    right, wrong = ((1 - chance) * expit(s * own.log_odds) + chance * expit(s * rival.log_odds) for s in (1, -1))
    parts = ((1 - chance) * ours + chance * theirs for ours, theirs in zip(own[1:], rival[1:], strict=True))
    return Judgement(np.log(right + 1e-300) - np.log(wrong + 1e-300), *parts)
