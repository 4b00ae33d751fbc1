"""The posterior of a noise rate: the likelihood is profiled over the rate, and set against having no noise at all."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.special import logsumexp

GRID = np.linspace(0, 1, 11) ** 1.5  # of the highest rate; finer where rates are low and the likelihood turns quickly
GIVE_UP = 6.0  # nats below the best rate so far, beyond which higher rates have no posterior mass
INTERVAL = 2.0  # nats below the best rate: the likelihood ratio's 95% interval
NEGLIGIBLE = 0.01  # of the posterior
# The prior of a rate is nearly flat up to a fifth wrong among two classes, and then falls by so many nats: labels that
# are wrong a third of the time are far rarer than classes that are hard to predict.
PRIOR_KNEE, PRIOR_DEPTH = 0.62, 9.0
TRUST = 0.7  # of the log odds for noise against none, since no model of the classes is exactly right
# Between these probabilities of there being any errors, their stated share grows from none to its likeliest value.
# A flag accuses one row, and asks for more.
STATED, FLAGGED = (0.2, 0.4), (0.5, 0.7)
OPEN = 0.1  # while no errors at all are this likely, the interval reaches down to zero
SHOWN = 0.25  # nats by which the likeliest rate must beat zero before any label is doubted


def _log_prior(shares: np.ndarray) -> np.ndarray:
    """The log density of a rate, as a share of the highest one."""

    def shape(shares: np.ndarray) -> np.ndarray:
        return np.asarray(PRIOR_DEPTH * np.expm1(-((shares / PRIOR_KNEE) ** 6)))

    return shape(shares) - np.log(np.exp(shape(np.linspace(0, 1, 50))).mean())


class Fit(NamedTuple):
    """A model's best parameters at one rate, their log evidence, and the share of labels that they call wrong."""

    rate: float
    point: np.ndarray
    evidence: float
    wrong: float


class Profile:
    """The fits at rates from zero to ``highest``. ``fit_at`` takes a rate and parameters to start from."""

    def __init__(self, fit_at: Callable[[float, np.ndarray], Fit], start: np.ndarray, highest: float) -> None:
        self.highest, self.fits = highest, [fit_at(0, start)]
        for rate in GRID[1:] * highest:
            self.fits.append(fit_at(rate, self.fits[-1].point))
            if len(self.fits) > 2 and self.fits[-1].evidence < self.best.evidence - GIVE_UP:
                break
        # A sharp peak falls between the points of the grid.
        rates, curve = self._curve()
        if np.count_nonzero(self._column("evidence") > curve.max() - INTERVAL) < 2:
            inside = rates[curve > curve.max() - INTERVAL]
            for rate in np.linspace(inside[0], inside[-1], 3):
                if np.abs(self._column("rate") - rate).min() > np.ptp(inside) / 8 + 1e-6:
                    self.fits = sorted([*self.fits, fit_at(rate, self.best.point)], key=lambda fit: fit.rate)

    def _column(self, name: str) -> np.ndarray:
        return np.array([getattr(fit, name) for fit in self.fits])

    def _curve(self) -> tuple[np.ndarray, np.ndarray]:
        """The evidence between the fits. It is smooth in the root of the rate, even where it shoots up from zero."""
        roots = np.sqrt(self._column("rate"))
        fine = np.linspace(0, roots[-1], 400)
        return fine**2, CubicSpline(roots, self._column("evidence"))(fine)

    @property
    def best(self) -> Fit:
        return max(self.fits, key=lambda fit: fit.evidence)

    def masses(self) -> np.ndarray:
        """The log of the evidence times the prior's mass, about each fit."""
        rates = self._column("rate")
        widths = np.diff(np.r_[0, (rates[1:] + rates[:-1]) / 2, rates[-1]]) / self.highest
        return np.asarray(self._column("evidence") + np.log(widths) + _log_prior(rates / self.highest))

    def shares(self, allowance: float = 0.0) -> tuple[float, tuple[float, float]]:
        """The likeliest share of wrong labels, which is zero unless it is shown, and its interval."""
        rates, curve = self._curve()
        inside, posterior = rates[curve >= curve.max() - INTERVAL], curve + _log_prior(rates / self.highest)
        marks = inside[0], rates[posterior.argmax()], inside[-1]
        found = np.interp(marks, self._column("rate"), self._column("wrong")) * (np.array(marks) > 0)
        found[1] *= posterior.max() > posterior[0] + SHOWN + allowance
        return float(found[1]), (float(found.min()), float(found.max()))


class Share(NamedTuple):
    """The share of some rows that is wrong, the ends of its interval, and the share to flag."""

    rate: float
    low: float
    high: float
    flagged: float


class Belief(NamedTuple):
    """Fits with their posterior probabilities, and the share of wrong labels with its interval."""

    fits: list[tuple[float, Fit]]
    rate: float
    interval: tuple[float, float]

    @property
    def likeliest(self) -> Fit:
        return max(self.fits, key=lambda pair: pair[0])[1]

    @property
    def chance(self) -> float:
        """The probability that there are errors."""
        return sum(chance for chance, fit in self.fits if fit.rate)

    def share_of(self, wrong: np.ndarray) -> Share:
        """The share of some rows that is wrong, from each one's probability of being so.

        The fits may have seen only a sample of the rows, and even a known rate leaves it open which rows are wrong.
        """
        shift = (wrong.mean() - sum(chance * fit.wrong for chance, fit in self.fits)) * (self.rate > 0)
        below, above = np.hypot(np.subtract(self.interval, self.rate), 2 * np.sqrt(wrong @ (1 - wrong)) / len(wrong))
        rate, low, high = np.clip(self.rate + shift + np.array([0, -below, above]), 0, 1).tolist()
        return Share(
            rate, low if self.interval[0] else 0.0, high, rate * float(np.interp(self.chance, FLAGGED, (0, 1)))
        )

    @classmethod
    def given(cls, fit: Fit, rate: float) -> "Belief":
        return cls([(1.0, fit)], rate, (rate, rate))

    @classmethod
    def weigh(cls, profile: Profile, clean: float, allowance: float = 0.0) -> "Belief":
        """Set a profile against the log evidence that no label is wrong, at even prior odds.

        ``allowance`` is the evidence that right labels earn for errors merely by not fitting the model.
        """
        masses = profile.masses()
        masses -= (noisy := logsumexp(masses))
        masses[0] = np.logaddexp(masses[0], TRUST * (clean + allowance - noisy))
        chances = np.exp(masses - logsumexp(masses))
        kept = np.flatnonzero(chances >= NEGLIGIBLE)
        rate, (low, high) = profile.shares(allowance)
        rate *= float(np.interp(1 - chances[0], STATED, (0, 1)))
        fits = [(chances[i] / chances[kept].sum(), profile.fits[i]) for i in kept]
        return cls(fits, rate, (low if rate and chances[0] < OPEN else 0.0, high))


class Judgement(NamedTuple):
    """What a noise model says of some rows. :class:`~skvalue.data.audit.Audit` explains the parts."""

    log_odds: np.ndarray
    credit: np.ndarray
    truth: np.ndarray
    lesson: np.ndarray
