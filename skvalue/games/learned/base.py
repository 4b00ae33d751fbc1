"""What every surrogate offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple, Protocol, Self

import numpy as np
from sklearn.base import BaseEstimator, clone

from skvalue._typing import Device
from skvalue.games.learned.sample import Sample
from skvalue.games.learned.semivalues import Semivalue
from skvalue.runtime.state import Versioned

PREFIXES = 100_000  # that are predicted when a surrogate's values have no closed form


class Players(Protocol):
    """What a surrogate may know about a game, apart from the sample."""

    n_players: int
    seed: int
    device: Device

    @property
    def traits(self) -> np.ndarray:
        """Standardised columns that may predict each player's value; there may be none."""

    @property
    def contents(self) -> np.ndarray:
        """Each player's features and label."""


class CrossFit(NamedTuple):
    """A surrogate's verdict on a sample, in which no subset was predicted by a model that had seen it.

    ``values`` are the surrogate's own, up to a constant, and ``variance`` is their Monte Carlo error. ``prior`` is
    the part of them that is shared between like players, so that no one player's luck is in it.
    """

    predicted: np.ndarray
    values: np.ndarray
    variance: np.ndarray | float
    prior: np.ndarray
    prior_variance: np.ndarray | float = 0.0

    def score(self, sample: Sample) -> float:
        """The held-out R²."""
        return 1 - float(np.mean((sample.scores - self.predicted) ** 2) / (sample.scores.var() + 1e-300))


class Surrogate(Versioned, BaseEstimator, ABC):
    """A model of the utility of subsets."""

    n_folds = 5
    shares_strength = False  # whether it knows players only by what they are like
    max_players = np.inf

    @abstractmethod
    def fit(self, sample: Sample, players: Players) -> Self: ...

    @abstractmethod
    def predict(self, sample: Sample) -> np.ndarray:
        """Return the utilities of a sample's subsets."""

    @abstractmethod
    def values(self, semivalue: Semivalue) -> tuple[np.ndarray, np.ndarray | float]:
        """Return the fitted game's values, up to a constant, and their Monte Carlo variance."""

    def cross_fit(self, sample: Sample, players: Players, semivalue: Semivalue) -> CrossFit:
        draws = sample.draws if sample.draws.max() >= self.n_folds else np.arange(len(sample))
        folds, predicted = draws % self.n_folds, np.empty(len(sample))
        values, variance, squares = np.zeros((3, sample.n_players))
        for fold in np.unique(folds):
            fitted, share = clone(self).fit(sample[folds != fold], players), np.mean(folds == fold)
            predicted[folds == fold] = fitted.predict(sample[folds == fold])
            own, error = fitted.values(semivalue)
            own = own - own.mean()
            values, variance, squares = values + share * own, variance + share**2 * error, squares + share * own**2
        if not self.shares_strength:
            return CrossFit(predicted, values, variance, np.zeros_like(values))
        jackknife = (self.n_folds - 1) * np.maximum(squares - values**2, 0)
        return CrossFit(predicted, values, variance, values, (jackknife + jackknife.mean()) / 2)


def values_by_orders(
    prefix_scores: Callable[[np.ndarray], np.ndarray], n_players: int, semivalue: Semivalue, seed: list[int], cost: int
) -> tuple[np.ndarray, np.ndarray]:
    """Estimate values from random orders, whose n + 1 prefixes ``prefix_scores`` scores at ``cost`` cells each."""
    rng, n_orders = np.random.default_rng(seed), max(4, PREFIXES // n_players)
    orders = rng.permuted(np.tile(np.arange(n_players), (n_orders, 1)), axis=1)
    chunks = np.array_split(orders, min(n_orders, orders.size * cost // 2**22 + 1))
    estimates = np.vstack([semivalue.along(chunk, np.diff(prefix_scores(chunk), axis=1)) for chunk in chunks])
    return estimates.mean(axis=0), estimates.var(axis=0, ddof=1) / n_orders
