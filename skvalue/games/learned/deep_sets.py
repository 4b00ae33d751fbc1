"""A Deep Sets surrogate, which sees the features and labels of a subset's members."""

from typing import Self

import numpy as np
from torch import nn

from skvalue.games.learned.base import Players, Surrogate, values_by_orders
from skvalue.games.learned.sample import Sample
from skvalue.games.learned.semivalues import Semivalue
from skvalue.games.learned.set_network import train_set_network


class DeepSetsSurrogate(Surrogate):
    """A skorch net that embeds each player, pools the members of a subset, and reads the utility from the pool.

    Its values come from running sums of the embeddings along random orders.

    Parameters
    ----------
    width : int, default=16
        Of the embedding and the hidden layers.
    n_steps : int, default=150
        Adam steps, each on up to 512 subsets.
    learning_rate : float, default=0.01
        Of Adam.
    encoder : torch module, default=None
        Your own map from a player's features, label and traits to a vector; ``torch.nn.LazyLinear`` spares you the
        input width.
    """

    n_folds, shares_strength, max_players = 3, True, 20_000

    def __init__(
        self, width: int = 16, n_steps: int = 150, learning_rate: float = 0.01, encoder: nn.Module | None = None
    ) -> None:
        self.width = width
        self.n_steps = n_steps
        self.learning_rate = learning_rate
        self.encoder = encoder

    def fit(self, sample: Sample, players: Players) -> Self:
        self.trend_, self.spread_, self.seed_ = sample.trend, sample.spread, [players.seed, *sample.draws[:5]]
        targets = sample.deviations / self.spread_[sample.sizes]
        settings = self.width, self.n_steps, self.learning_rate, self.encoder
        self.net_ = train_set_network(*settings, players, sample.masks(), targets)
        return self

    def predict(self, sample: Sample) -> np.ndarray:
        outputs = self.net_.evaluation_step((sample.masks(), None)).cpu().numpy()
        return np.asarray(self.trend_[sample.sizes] + self.spread_[sample.sizes] * outputs)

    def values(self, semivalue: Semivalue) -> tuple[np.ndarray, np.ndarray | float]:
        def prefix_scores(orders: np.ndarray) -> np.ndarray:
            return np.asarray(self.net_.module_.along(orders) * self.spread_)

        return values_by_orders(prefix_scores, len(self.trend_) - 1, semivalue, self.seed_, cost=self.width)
