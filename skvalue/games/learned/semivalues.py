"""Semivalues: a player's marginal contributions, averaged with weights that depend on the size of the subset."""

from dataclasses import dataclass

import numpy as np
from scipy.special import betaln, gammaln


@dataclass(frozen=True)
class Semivalue:
    """Beta Shapley's family. (1, 1) is the Shapley value, and infinite parameters give the Banzhaf value."""

    alpha: float = 1.0
    beta: float = 1.0

    def log_weight(self, size: np.ndarray, n_players: np.ndarray | int) -> np.ndarray:
        """The log weight of one marginal contribution to ``size`` of the other players."""
        if np.isinf(self.alpha):
            return np.zeros(np.shape(size)) + (1 - np.asarray(n_players)) * np.log(2)
        return betaln(size + self.beta, n_players - 1 - size + self.alpha) - betaln(self.alpha, self.beta)

    def size_weights(self, n: int) -> np.ndarray:
        """The total weight of the contributions to 0, 1, ..., n - 1 others; these sum to one."""
        sizes = np.arange(n)
        return np.exp(self.log_weight(sizes, n) + gammaln(n) - gammaln(sizes + 1) - gammaln(n - sizes))

    def contrast_factors(self, n: int) -> np.ndarray:
        """Indexed by size k: the factor of E[u(S) (1[i in S] - k / n)] in player i's distance from the mean value."""
        weights, sizes = self.size_weights(n), np.arange(1, n)
        return np.r_[0, n * (weights[:-1] / sizes + weights[1:] / (n - sizes)), 0]

    def level_factors(self, n: int) -> np.ndarray:
        """Indexed by size: the factor of that size's mean utility in the mean value."""
        return -np.diff(np.r_[0, self.size_weights(n), 0])

    def exact(self, utilities: np.ndarray) -> np.ndarray:
        """Return the values of a game whose utility of the subset with bits ``b`` is ``utilities[b]``."""
        n, subsets = len(utilities).bit_length() - 1, np.arange(len(utilities))
        weights, sizes = np.exp(self.log_weight(np.arange(n), n)), np.bitwise_count(subsets)
        without = (subsets[subsets >> player & 1 == 0] for player in range(n))
        return np.array([weights[sizes[s]] @ (utilities[s + (1 << p)] - utilities[s]) for p, s in enumerate(without)])

    def along(self, orders: np.ndarray, marginals: np.ndarray) -> np.ndarray:
        """Turn the marginal contributions along each order into one estimate of every player's value."""
        n, estimates = orders.shape[1], np.empty(orders.shape)
        np.put_along_axis(estimates, orders, marginals * n * self.size_weights(n), axis=1)
        return estimates


SHAPLEY, BANZHAF = Semivalue(), Semivalue(np.inf, np.inf)
