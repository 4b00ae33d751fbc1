"""The likelihood model that turns the experts' held-out views into the odds that each numeric target is right."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.special import ndtr, ndtri
from scipy.stats import ks_2samp

from skvalue.evidence.likelihood import Space, climb
from skvalue.evidence.ranks import NormalScores
from skvalue.evidence.rates import Belief, Fit, Judgement, Profile

HIGHEST = 0.6  # with more wrong targets, chance alone explains the data about as well
# A target that is hard to predict has rows of several kinds, some of which look like draws from the whole. They earn
# up to so many nats a row when nothing is explained, and far fewer when most is.
MISFIT = 0.05
FAIR = 1e-3  # the p-value below which the known rows' targets are unlike the others'
QUANTILES = ndtri((np.arange(7) + 0.5) / 7)  # over which a predicted target is averaged


class _Sample:
    """Rows as the model reads them.

    The parameters are the views' slopes and a bias; the terms of the log width; the share of the heavy tail; and
    the extra share of the commonest value.
    """

    def __init__(self, views: np.ndarray, y: np.ndarray, scale: NormalScores) -> None:
        views, spread = views[:-1, :, 0].astype(float), views[-1, :, 0].astype(float)
        level, ones = views.mean(axis=0).clip(-3, 3), np.ones(len(y))
        doubts = [np.log(doubt.clip(min=0) + 0.03) + 1.5 for doubt in (views.std(axis=0), spread)]
        self.means, self.widths = np.vstack([views, ones]), np.stack([ones, level, level**2 / 2, *doubts])
        self.cuts, self.shares = scale.cuts(y), np.diff(scale.shares(y), axis=0)[0]
        self.commonest = (y == scale.commonest) / self.shares

    def place(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The centre and the width of each row's distribution of normal scores."""
        n_means = len(self.means)
        return point[:n_means] @ self.means, np.exp((point[n_means:-2] @ self.widths).clip(-5, 3))

    def ratios(self, point: np.ndarray) -> tuple[np.ndarray, Callable[[], np.ndarray]]:
        """How much likelier each target is for its own row than for any row, if it is right; and the gradient."""
        (centre, width), (heavy, extra) = self.place(point), point[-2:]
        ends = (self.cuts - centre) / width
        roots = np.sqrt(2 + ends**2)
        light_mass, heavy_mass = (np.diff(cdf, axis=0)[0] / self.shares for cdf in (ndtr(ends), ends / roots / 2))
        core = (1 - heavy) * light_mass + heavy * heavy_mass

        def slopes() -> np.ndarray:
            densities = (1 - heavy) * np.exp(-(ends**2) / 2) / np.sqrt(2 * np.pi) + heavy / roots**3
            shift, stretch = ((part[0] - part[1]) / self.shares for part in (densities / width, densities * ends))
            of_core = np.vstack([self.means * shift, self.widths * stretch, heavy_mass - light_mass])
            return np.vstack([(1 - extra) * of_core, self.commonest - core])

        return (1 - extra) * core + extra * self.commonest + 1e-12, slopes


class TargetNoise:
    """A right target's rank lies about the stacked views, and a wrong one is a draw from the targets at large.

    The distribution of a right one is a normal mixed with a Student's t of two degrees of freedom. Its width follows
    the prediction, the experts' disagreement and the last view, which is the typical error of a row's neighbours. The
    commonest value, such as zero, may turn up anywhere. So hard regions and long tails are not taken for errors.
    """

    def __init__(
        self, views: np.ndarray, y: np.ndarray, known: np.ndarray, rate: float | None, scale: NormalScores
    ) -> None:
        self.scale, self.least, n_views = scale, 0.5 / len(y), len(views) - 1
        means, widths = [(n_views, 0, np.inf, 3), (1, -10, 10, 3)], [(1, -5, 3, 3), (4, -3, 3, 0.5)]
        space = Space.of(*means, *widths, (1, 1e-3, 1, 1), (1, 0, 0.95, 1))
        start = np.r_[np.full(n_views, 1 / n_views), 0, -1, 0, 0, 0, 0.3, 0.2, 0]
        sample = _Sample(views, y, scale)
        # Known rows that were picked by their targets would pass for a cleaner kind, so they count as any others.
        is_fair = min(known.sum(), (~known).sum()) > 2 and ks_2samp(y[known], y[~known], method="asymp").pvalue > FAIR
        fit_at = partial(self._fit_at, sample, known, known & is_fair, space)
        if rate is None:
            profile = Profile(fit_at, start, HIGHEST)
            centre, width = sample.place(profile.best.point)
            unexplained = np.mean(width**2) / (np.mean(width**2) + centre.var())
            self.belief = Belief.weigh(profile, profile.fits[0].evidence, MISFIT * len(y) * unexplained**2)
        else:
            self.belief = Belief.given(fit_at(rate, start), rate)

    def _fit_at(
        self, sample: _Sample, known: np.ndarray, spared: np.ndarray, space: Space, rate: float, start: np.ndarray
    ) -> Fit:
        rates = max(rate, self.least) * ~spared

        def likelihood(point: np.ndarray) -> tuple[float, Callable[[], np.ndarray]]:
            ratios, slopes = sample.ratios(point)
            total = (1 - rates) * ratios + rates
            return float(np.log(total).sum()), lambda: slopes() * ((1 - rates) / total)

        peak = climb(likelihood, start, space)
        wrong = rates / ((1 - rates) * sample.ratios(peak.point)[0] + rates)
        # A draw that hits the row's own value is no error.
        return Fit(rate, peak.point, peak.height, np.mean((wrong * (1 - sample.shares))[~known]))

    def judge(self, views: np.ndarray, y: np.ndarray) -> Judgement:
        sample, (right, wrong, credit) = _Sample(views, y, self.scale), np.zeros((3, len(y)))
        for chance, fit in self.belief.fits:
            rate = max(fit.rate, self.least)
            ratios = (1 - rate) * sample.ratios(fit.point)[0]
            hits = np.minimum(ratios / (1 - rate) * sample.shares, 0.999)
            right += chance * (ratios + rate * hits) / (ratios + rate)
            credit += chance * ratios / (ratios + rate)
            wrong += chance * rate * (1 - hits) / (ratios + rate)
        centre, width = sample.place(self.belief.likeliest.point)
        predicted = self.scale.targets(centre[:, None] + width[:, None] * QUANTILES).mean(axis=1, keepdims=True)
        return Judgement(np.log(right / wrong), credit, (right * y)[:, None] + wrong[:, None] * predicted, predicted)

    def ratios(self, views: np.ndarray, y: np.ndarray) -> np.ndarray:
        """How much likelier each target is for its own row than for any row, if it is right."""
        return _Sample(views, y, self.scale).ratios(self.belief.likeliest.point)[0]

    def affinity(self, views: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The log of the same, be it right or wrong."""
        rate = max(self.belief.likeliest.rate, self.least)
        return np.asarray(np.log((1 - rate) * self.ratios(views, y) + rate))
