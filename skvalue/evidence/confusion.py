"""The likelihood of given labels: the true class follows a softmax of the stacked views, and errors then change it.

Views are laid out as (views, classes, rows). A parameter vector holds the views' slopes, a bias for each class and, if
some rows are known, the logit of the known share of each class. Those shares are free, so the known rows may be of
any classes. A row's exposure, from 0 to 1, is its chance of being open to errors at all; it may be one number.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from skvalue.evidence.likelihood import Peak, Space, climb
from skvalue.evidence.rates import Fit, Profile

SLOPE_PRIOR, BIAS_PRIOR = 30.0, 5.0  # standard deviations, in logits; both are vague
SHARPNESS_PRIOR = 2.0  # the power of the logits' spread in its prior: people label classes that can be told apart
SHARPER = 4.0  # times the best logits, where a second look is taken
UNFAIR = 2.0  # the spread of the logits of the classes' known shares, if the known rows are no fair sample
MAX_FREE_CLASSES = (
    100  # with more, each has too few rows for parameters of its own, and keeps those that it starts with
)
CLEAR_PAIR = 2.0  # standard errors

Exposure = np.ndarray | float


class Errors(NamedTuple):
    """How labels go wrong.

    Class c is taken for ``rivals[c]`` at the rate ``pairs[c]``. At ``rate`` it is taken for any other class, each in
    proportion to its ``pull``.
    """

    rate: float
    pull: np.ndarray
    pairs: np.ndarray
    rivals: np.ndarray

    def times(self, factor: float, least: float = 0.0) -> "Errors":
        return self._replace(rate=max(self.rate * factor, least), pairs=self.pairs * factor)

    def mixed(self, exposure: Exposure) -> list[tuple[Exposure, "Errors"]]:
        """These errors for the exposed share of each row, and next to none for the rest."""
        return [(exposure, self), (1 - exposure, self.times(1e-3))][: 1 + np.ndim(exposure)]

    def strays(self) -> np.ndarray:
        """The change of the transition matrix for each unit of ``rate``."""
        matrix = self.pull / (self.pull.sum() - self.pull)[:, None]
        matrix.flat[:: len(matrix) + 1] = -1
        return matrix

    def common(self) -> np.ndarray:
        return np.asarray(np.eye(len(self.pull)) + self.rate * self.strays())

    def matrix(self, trusted: np.ndarray | float = 0.0) -> np.ndarray:
        """The probability that a row of each class is untrusted and has each label."""
        k = len(self.pull)
        matrix = ((1 - self.pairs) * (1 - trusted))[:, None] * self.common()
        matrix[np.arange(k), self.rivals] += self.pairs
        return matrix


def _unpack(point: np.ndarray, views: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The probability of each true class for each row, and the known share of each class."""
    n_views, k, n_rows = views.shape
    logits = (point[:n_views] @ views.reshape(n_views, -1)).reshape(k, n_rows) + point[n_views : n_views + k, None]
    logits -= logits.max(axis=0)
    truth = np.exp(logits, out=logits)
    truth /= truth.sum(axis=0)
    return truth, expit(point[n_views + k :]) if len(point) > n_views + k else np.zeros(k)


def joint(errors: Errors, point: np.ndarray, views: np.ndarray, y: np.ndarray, exposure: Exposure) -> np.ndarray:
    """The probability of each true class together with the given label, for untrusted rows."""
    truth, trusted = _unpack(point, views)
    matrices = [(share, kind.matrix(trusted)) for share, kind in errors.mixed(exposure)]
    labelled = sum(share * matrix.take(y, axis=1) for share, matrix in matrices)
    untrusted = sum(share * (matrix.sum(axis=1) @ truth) for share, matrix in matrices)
    return np.asarray(truth * labelled / untrusted + 1e-300)


class Confusion:
    """Fits the model to a sample of rows."""

    def __init__(self, views: np.ndarray, y: np.ndarray, known: np.ndarray, exposure: Exposure = 1.0) -> None:
        self.exposure = exposure
        self.views, self.y, self.known, (n_views, k, _) = views, y, known, views.shape
        self.outcomes, self.least = y + k * known, 0.5 / len(y)  # no sample shows a rate to be below half a row
        self.counts, n_known = np.bincount(y, minlength=k) + 0.5, np.bincount(y[known], minlength=k)
        # A class that is mostly mislabelled looks like another class, unless some of its rows are known.
        self.highest = np.where(n_known > 0, 0.9, 0.475)
        shares = logit((n_known + 0.01) / self.counts)[: k * known.any()]
        self.blocks = (n_views, 0, np.inf, SLOPE_PRIOR), (k, -30, 30, BIAS_PRIOR), (len(shares), -12, 12, 100)
        self.space = Space.of(*self.blocks)
        self.start = np.r_[np.full(n_views, 4 / n_views), np.log(self.counts / self.counts.mean()), shares]
        if k > MAX_FREE_CLASSES:
            self.space.lower[n_views:] = self.space.upper[n_views:] = self.start[n_views:]
        centred = views - views.mean(axis=1, keepdims=True)
        self.moments = np.atleast_2d(np.cov(centred.reshape(n_views, -1)))

    def rivals(self) -> np.ndarray:
        """For each class, the other label that is commonest among the rows that look most like it."""
        scores, rivals = self.views.mean(axis=0), []
        for label, count in enumerate(self.counts):
            typical = np.argsort(-scores[label], kind="stable")[: int(0.9 * count) + 1]
            votes = np.bincount(self.y[typical], minlength=len(scores)) + 1e-3 * scores[:, typical].mean(axis=1)
            votes[label] = -np.inf
            rivals.append(votes.argmax())
        return np.array(rivals)

    def likelihood(
        self, errors: Errors, point: np.ndarray, is_chance: bool = False, is_free: bool = False
    ) -> tuple[float, Callable[[], np.ndarray]]:
        """With ``is_chance`` the confusions are no errors but the way that classes arise, so known rows have them too.

        With ``is_free`` the gradient goes on to the pairs and the rate of ``errors``.
        """
        (truth, trusted), k = _unpack(point, self.views), len(self.counts)
        kinds = errors.mixed(self.exposure)

        def emission(errors: Errors) -> np.ndarray:
            """The probability, for each true class, of each label on an untrusted row and on a known one."""
            if is_chance:
                return np.asarray(np.tile(errors.matrix(), 2) * np.r_[1 - trusted, trusted])
            return np.hstack([errors.matrix(trusted), np.diag((1 - errors.pairs) * trusted)])

        both = truth * sum(share * emission(kind).take(self.outcomes, axis=1) for share, kind in kinds)
        total = both.sum(axis=0) + 1e-300

        def through(untrusted: np.ndarray, known: np.ndarray) -> np.ndarray:
            """The gradient for parameters that each change one line of the emission matrix, at this pace."""
            return np.asarray(truth / total * np.hstack([untrusted, np.diag(known)]).take(self.outcomes, axis=1))

        def of_shares(errors: Errors) -> np.ndarray:
            pace = (1 - errors.pairs) * trusted * (1 - trusted)
            return through(-pace[:, None] * errors.common(), pace)

        def scores() -> np.ndarray:
            change = both / total - truth
            parts = [np.einsum("vkn,kn->vn", self.views, change), change]
            if trusted.any() and is_chance:
                parts.append((self.y == np.arange(k)[:, None]) * (self.known - trusted[:, None]))
            elif trusted.any():
                parts.append(sum(share * of_shares(kind) for share, kind in kinds))
            if is_free:
                of_pairs = through(np.eye(k)[errors.rivals] - (1 - trusted)[:, None] * errors.common(), -trusted)
                of_rate = through(((1 - errors.pairs) * (1 - trusted))[:, None] * errors.strays(), np.zeros(k))
                parts += [self.exposure * of_pairs, self.exposure * of_rate.sum(axis=0)]
            return np.vstack(parts)

        return float(np.log(total).sum()), scores

    def fit_at(self, errors: Errors, rate: float, start: np.ndarray, is_chance: bool = False) -> Fit:
        """Fit with ``errors`` scaled by ``rate``."""
        errors = errors.times(rate, self.least)
        likelihood = partial(self.likelihood, errors, is_chance=is_chance)
        peaks = [peak := climb(likelihood, start, self.space)]
        # The likelihood levels off as two classes part, and most of the posterior may lie out there.
        if rate and len(self.counts) == 2:
            is_logit = np.arange(len(start)) < len(self.views) + 2
            peaks.append(climb(likelihood, np.where(is_logit, SHARPER, 1) * peak.point, self.space, max_steps=0))
        chances = joint(errors, peak.point, self.views, self.y, self.exposure)
        right = chances[self.y, np.arange(len(self.y))] / chances.sum(axis=0)
        return Fit(
            rate, peak.point, max(map(self._evidence, peaks)) + self._fairness(peak), 1 - right[~self.known].mean()
        )

    def _evidence(self, peak: Peak) -> float:
        """Add the log prior mass that fits about as well, by Laplace's method in the logits' scale and offset."""
        n_views = len(self.views)
        slopes, of_offset = peak.point[:n_views], peak.curvature.diagonal()[n_views : n_views + len(self.counts)].mean()
        spread, of_scale = (
            max(slopes @ form[:n_views, :n_views] @ slopes, 0) for form in (self.moments, peak.curvature)
        )
        return float(peak.height + SHARPNESS_PRIOR * np.log1p(np.sqrt(spread)) - np.log((1 + of_scale) * of_offset) / 2)

    def _fairness(self, peak: Peak) -> float:
        """Known rows are a fair sample as often as not, so equal shares of two classes speak for a fit."""
        if len(self.counts) > 2 or not self.known.any():
            return 0.0
        variance = np.sum(1 / peak.curvature.diagonal()[-2:])
        ratio = UNFAIR / np.sqrt(variance) * np.exp(-(np.diff(peak.point[-2:])[0] ** 2) / variance / 2)
        return float(np.log1p(ratio))

    def profile(self, errors: Errors, start: np.ndarray, highest: float, is_chance: bool = False) -> Profile:
        return Profile(partial(self.fit_at, errors, is_chance=is_chance), start, highest)

    def fit_pairs(self, errors: Errors, start: Fit) -> tuple[Errors, float]:
        """Fit a rate for each class's rival beside the common one, and keep the pairs that stand out.

        Also return the log likelihood that they add.
        """
        k = len(self.counts)
        pairs = slice(-k - 1, -1)

        def at(point: np.ndarray) -> Errors:
            return errors._replace(rate=point[-1], pairs=point[pairs])

        def fit(allowed: np.ndarray, start: np.ndarray) -> Peak:
            space = Space.of(*self.blocks, *((1, 0, bound, 1) for bound in self.highest * allowed), (1, 0, 0.45, 1))
            return climb(lambda p: self.likelihood(at(p).times(1, self.least), p[: -k - 1], is_free=True), start, space)

        point = np.r_[start.point, np.full(k, 0.15), start.rate / 2]
        if k == 2:  # two pairs and a common rate are one parameter too many
            peak = max((fit(allowed, point) for allowed in np.eye(2)), key=lambda peak: peak.height)
        else:
            peak = fit(np.ones(k), point)
            is_clear = peak.point[pairs] ** 2 > CLEAR_PAIR**2 * np.linalg.inv(peak.curvature).diagonal()[pairs]
            if not is_clear.any():
                return errors, 0.0
            peak = fit(is_clear, peak.point)
        before = self.likelihood(errors.times(start.rate, self.least), start.point)[0]
        return at(peak.point), self.likelihood(at(peak.point).times(1, self.least), peak.point[: -k - 1])[0] - before
