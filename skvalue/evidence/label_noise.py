"""Which kind of errors class labels have, if any, and what that says about each row."""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from skvalue.evidence.confusion import MAX_FREE_CLASSES, Confusion, Errors, Exposure, joint
from skvalue.evidence.rates import Belief, Fit, Judgement, Profile

PAIR_COST = 4.0  # nats for each pair of classes, which was picked from many
SURE = 3.0  # nats; a likelihood ratio of twenty
SIGNAL = 10.0  # nats; experts that explain less of the labels have no ground for doubting any
# Clean data often has a ceiling on one class's probability, which looks like errors in one direction. Such ceilings
# earn up to so many nats, or so many for each row of the class; only a sharper one is taken for errors.
CEILING, CEILING_A_ROW = 10.0, 0.035
EXPOSED = 0.8  # the quantile of the typical error from which a row is fully exposed to errors that follow the features
LEAST_EXPOSURE = 0.05


def _laid_out(views: np.ndarray) -> np.ndarray:
    """From (views, rows, outputs), where two classes share one output, to (views, classes, rows)."""
    views = np.concatenate([-views, views], axis=2) if views.shape[2] == 1 else views
    return np.ascontiguousarray(views.transpose(0, 2, 1), float)


class Account(NamedTuple):
    """One kind of errors, with the model that it was fitted under, and its fits at each rate."""

    model: Confusion
    errors: Errors
    profile: Profile

    @property
    def evidence(self) -> float:
        return self.profile.best.evidence - PAIR_COST * np.count_nonzero(self.errors.pairs)

    def with_pairs(self) -> "Account | None":
        """The same with pairs of confused classes, if any stand out."""
        if len(self.model.counts) > MAX_FREE_CLASSES:
            return None
        found, promise = self.model.fit_pairs(self.errors, self.profile.best)
        if not found.pairs.any() or promise < PAIR_COST:
            return None
        errors = found.times(1 / (found.rate + found.pairs.max()))
        highest = min(self.model.highest[found.pairs.argmax()] + found.rate, 0.95)
        return Account(self.model, errors, self.model.profile(errors, self.profile.fits[0].point, highest))

    def signal(self) -> float:
        """The log likelihood that the views add to the bare counts of the labels."""
        best, counts = self.profile.best, np.unique(self.model.outcomes, return_counts=True)[1]
        height = self.model.likelihood(self.errors.times(best.rate, self.model.least), best.point)[0]
        return float(height - counts @ np.log(counts / counts.sum()))

    def is_witnessed(self) -> bool:
        """Tell whether the known rows lack these confusions, which they would share if it were a matter of chance."""
        if not self.model.known.any():
            return False
        chance = self.model.profile(self.errors, self.profile.fits[0].point, self.profile.highest, is_chance=True)
        return self.profile.best.evidence > chance.best.evidence + SURE


class LabelNoise:
    """Weighs no errors against errors at a common rate, pairs of confused classes, and errors that follow the features.

    Known rows have no errors, so they tell wrong labels from classes that merely overlap. The last view is the typical
    error of a row's neighbours. ``rate`` fixes the share of wrong labels.
    """

    def __init__(self, views: np.ndarray, y: np.ndarray, known: np.ndarray, rate: float | None) -> None:
        model = Confusion(_laid_out(views[:-1]), y, known)
        k, self.least = len(model.counts), model.least
        even = Errors(1.0, np.ones(k), np.zeros(k), model.rivals())
        # Errors may land on every class alike, or on each as often as it occurs. Only a rare class tells them apart.
        kinds = [even, even._replace(pull=model.counts)][
            : 1 + (2 < k <= MAX_FREE_CLASSES and model.counts.min() < len(y) / k / 2)
        ]
        accounts = [Account(model, errors, model.profile(errors, model.start, 0.95 * (k - 1) / k)) for errors in kinds]
        common = max(accounts, key=lambda account: account.evidence)
        chosen, suspected = self._pairs(common)
        self.worst = float(np.quantile(views[-1, :, 0], EXPOSED))
        if known.any() and self.worst > 0 and k <= MAX_FREE_CLASSES:
            chosen = self._local(Confusion(model.views, y, known, self._exposure(views)), common, chosen)
        self.worst *= np.ndim(chosen.model.exposure)
        self.errors, clean = chosen.errors, common.profile.fits[0]
        if rate is not None:
            best = chosen.profile.best
            scaled = rate if chosen is common else min(rate * best.rate / best.wrong, 0.95)
            self.belief = Belief.given(chosen.model.fit_at(self.errors, scaled, best.point), rate)
        elif chosen is common:
            cleans = [clean.evidence, *self._ceilings(common)]
            belief = Belief.weigh(common.profile, logsumexp(cleans), max(SIGNAL - common.signal(), 0))
            self.belief = belief._replace(interval=(belief.interval[0], max(belief.interval[1], suspected)))
        else:
            self.belief = Belief.weigh(chosen.profile, clean.evidence)

    @staticmethod
    def _pairs(common: Account) -> tuple[Account, float]:
        """Return the account to go by, and the most errors that pairs which are suspected but not shown would mean."""
        if (paired := common.with_pairs()) is None or (gain := paired.evidence - common.evidence) < 0:
            return common, 0.0
        pairs = paired.errors.times(paired.profile.best.rate).pairs
        rows = min((common.model.counts / (1 - pairs))[pairs > 0].sum(), len(common.model.y))
        if gain > max(CEILING, CEILING_A_ROW * rows) or paired.is_witnessed():
            return paired, 0.0
        return common, paired.profile.shares()[1][1] * (gain > SURE)

    @staticmethod
    def _local(model: Confusion, common: Account, chosen: Account) -> Account:
        """Errors that follow the features look like a hard region, and only known rows can show them."""
        local = Account(model, common.errors, model.profile(common.errors, common.profile.fits[0].point, 0.6))
        local = max(local, local.with_pairs() or local, key=lambda account: account.evidence)
        return local if local.evidence > chosen.evidence + SURE and local.is_witnessed() else chosen

    @staticmethod
    def _ceilings(common: Account) -> list[float]:
        """The evidence for a ceiling on each of two classes, which looks like errors if the other is never sure."""
        if len(common.model.counts) > 2 or not common.profile.shares()[0]:
            return []
        ceilings = (common.errors._replace(rate=0.0, pairs=pairs) for pairs in np.eye(2))
        profiles = (common.model.profile(errors, common.profile.fits[0].point, 0.475, True) for errors in ceilings)
        return [logsumexp(profile.masses()) for profile in profiles]

    def _exposure(self, views: np.ndarray) -> Exposure:
        return (views[-1, :, 0] / self.worst).clip(LEAST_EXPOSURE, 1).astype(float) if self.worst else 1.0

    def _joint(self, fit: Fit, views: np.ndarray, y: np.ndarray) -> np.ndarray:
        errors = self.errors.times(fit.rate, self.least)
        return joint(errors, fit.point, _laid_out(views[:-1]), y, self._exposure(views))

    def affinity(self, views: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The log probability of each untrusted label, be it right or wrong."""
        return np.asarray(np.log(self._joint(self.belief.likeliest, views, y).sum(axis=0)))

    def judge(self, views: np.ndarray, y: np.ndarray) -> Judgement:
        (clean, noisy), given = np.zeros((2, len(self.errors.pull), len(y))), (y, np.arange(len(y)))
        for chance, fit in self.belief.fits:
            part, both = noisy if fit.rate else clean, self._joint(fit, views, y)
            part += both * (chance / both.sum(axis=0))
        truth = lesson = clean + noisy
        if 0 < (chance := self.belief.chance) < 1 - 1e-9:
            # If the labels are right, each is a draw from what the noisy account expects of it. Teaching that
            # expectation gives a model the same probabilities, and no unlucky draw to memorise.
            errors = self.errors.times(sum(chance * fit.rate for chance, fit in self.belief.fits) / chance)
            expected = sum(share * (kind.matrix().T @ noisy) for share, kind in errors.mixed(self._exposure(views)))
            lesson = noisy + (1 - chance) / chance * expected
        others = truth.copy()
        others[given] = 0
        return Judgement(np.log(truth[given] / others.sum(axis=0)), truth[given], truth.T, lesson.T)
