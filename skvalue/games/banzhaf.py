"""Banzhaf values by maximum sample reuse."""

import numpy as np

from skvalue.games.base import SemivalueGame
from skvalue.games.game import Estimate, Game
from skvalue.games.sampling import sample_halves
from skvalue.utility.learned.semivalues import BANZHAF, Semivalue


class DataBanzhaf(SemivalueGame):
    """The mean score of random halves that hold a row, less that of those that do not.

    Every fit informs every row. The values do not sum to the full gain.

    Parameters
    ----------
    estimator, scoring, surrogate, max_fits, max_time, warm_start
        As in :class:`~skvalue.games.base.SampledGame`.
    auditor, cv, task, n_jobs, device, random_state, verbose
        As in :class:`~skvalue.games.base.SampledGame`.

    References
    ----------
    Wang and Jia, "Data Banzhaf: A Robust Data Valuation Framework for Machine Learning", AISTATS 2023.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from skvalue import DataBanzhaf
    >>> X, y = load_iris(return_X_y=True)
    >>> y[::10] = (y[::10] + 1) % 3
    >>> game = DataBanzhaf(random_state=0).fit(X, y)
    >>> bool(game.values_[::10].mean() < game.values_.mean())
    True
    """

    def _semivalue(self) -> Semivalue:
        return BANZHAF

    def _sample(self, game: Game) -> Estimate:
        sample = sample_halves(game)
        scores = sample.scores - sample.scores.mean()
        inside, total = sample.player_sums(np.c_[np.ones(len(sample)), scores]).T
        outside = len(sample) - inside
        factors = 1 / np.maximum(inside, 1) + 1 / np.maximum(outside, 1)
        values = total * factors * (inside * outside > 0)
        return Estimate(values, np.maximum(scores.var() - values**2 / 4, 0) * factors, len(sample))
