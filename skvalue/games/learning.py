"""Values from a learned utility, corrected by its held-out residuals."""

import numpy as np
from sklearn.base import BaseEstimator, clone

from skvalue.games.game import Estimate, Game
from skvalue.games.learned import DeepSetsSurrogate, IndicatorSurrogate, SizeAwareSurrogate
from skvalue.games.learned.base import CrossFit, Surrogate
from skvalue.games.learned.sample import Sample
from skvalue.games.learned.semivalues import Semivalue
from skvalue.games.sampling import all_utilities, sample_sizes

NAMED = {"size_aware": SizeAwareSurrogate, "indicator": IndicatorSurrogate, "deep_sets": DeepSetsSurrogate}
MIN_SHRUNK_PLAYERS = 20  # with fewer, the scatter of the values says too little about their noise


def make_surrogate(surrogate: str | BaseEstimator, n_players: int) -> Surrogate:
    """Return a surrogate from its name, an instance or a bare regressor."""
    if isinstance(surrogate, str):
        made: Surrogate = NAMED[surrogate]()
    else:
        made = clone(surrogate) if isinstance(surrogate, Surrogate) else IndicatorSurrogate(surrogate)
    if n_players > made.max_players:
        raise ValueError(
            f"{type(made).__name__} takes at most {made.max_players} players, and there are {n_players}. "
            "Use surrogate='size_aware', or pass sources."
        )
    return made


def mean_value(sample: Sample, ends: np.ndarray, semivalue: Semivalue) -> tuple[float, float]:
    """The mean of all players' values and its variance. For Shapley values it is exact."""
    factors = semivalue.level_factors(sample.n_players)
    terms = factors[sample.sizes] / sample.chances[sample.sizes] * sample.deviations
    return factors @ np.r_[ends[0], sample.trend[1:-1], ends[1]] + terms.mean(), terms.var() / len(sample)


def correction(sample: Sample, residuals: np.ndarray, semivalue: Semivalue) -> tuple[np.ndarray, np.ndarray]:
    """An unbiased estimate of the residual game's centred values, in which every subset informs every player."""
    shares = sample.sizes / sample.n_players
    terms = semivalue.contrast_factors(sample.n_players)[sample.sizes] / sample.chances[sample.sizes] * residuals
    sums, squares = sample.player_sums(np.c_[terms, terms**2 * (1 - 2 * shares)]).T
    means = (sums - terms @ shares) / len(sample)
    return means - means.mean(), np.maximum((squares + terms**2 @ shares**2) / len(sample) - means**2, 0) / len(sample)


def shrink(unbiased: np.ndarray, noise: np.ndarray, fit: CrossFit, n_subsets: int) -> tuple[np.ndarray, np.ndarray]:
    """Empirical Bayes: move each estimate towards the surrogate's prior by as much as its noise explains the gap."""
    prior, typical, n = fit.prior - fit.prior.mean(), noise.mean(), len(noise)
    gaps = unbiased - prior
    # The grid is over the variance of the true gaps. A sample smaller than the game cannot measure that, so there it
    # is held below the prior's own variance.
    top = max(prior.var(), 1e-6 * typical) if n_subsets < n and prior.any() else 2 * gaps.var() + typical
    scatter = top * np.linspace(0.005, 1, 200) ** 2
    log_posterior = -n / 2 * (np.log(scatter + typical) + gaps.var() / (scatter + typical))
    posterior = (
        np.exp((log_posterior - log_posterior.max()) * min(1, n_subsets / n))
        * np.sqrt(scatter)
        / (scatter + typical) ** 0.5
    )
    kept = scatter / (scatter + typical)
    mean = np.average(kept, weights=posterior)
    doubt = np.average((kept - mean) ** 2, weights=posterior) * gaps**2
    return prior + mean * gaps, (
        mean**2 * noise + mean * (1 - mean) * typical + (1 - mean**2) * fit.prior_variance + doubt
    )


def learned_values(game: Game, sample: Sample, surrogate: Surrogate, semivalue: Semivalue, correct: bool) -> Estimate:
    fit = surrogate.cross_fit(sample, game, semivalue)
    residuals = sample.scores - fit.predicted
    level, level_variance = mean_value(sample, game.ends(), semivalue)
    change, noise = correction(sample, residuals, semivalue)
    values, variance = fit.values - fit.values.mean() + change, noise + fit.variance
    if game.n_players >= MIN_SHRUNK_PLAYERS and variance.any():
        values, variance = shrink(values, variance, fit, len(sample))
    if not correct:
        own = clone(surrogate).fit(sample, game).values(semivalue)[0]
        values, variance = own - own.mean(), variance + (own - own.mean() - values) ** 2
    return Estimate(values + level, variance + level_variance, len(sample), fit.score(sample))


def exact_values(game: Game, semivalue: Semivalue) -> Estimate | None:
    """The values from every subset, if the budget allows."""
    utilities = all_utilities(game)
    return None if utilities is None else Estimate(semivalue.exact(utilities), np.zeros(game.n_players), len(utilities))


def values_by_surrogate(game: Game, semivalue: Semivalue, surrogate: Surrogate) -> Estimate:
    return learned_values(game, sample_sizes(game, semivalue), surrogate, semivalue, correct=True)
