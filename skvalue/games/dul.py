"""Data Utility Learning."""

from typing import Any, ClassVar

from skvalue._sklearn import StrOptions
from skvalue.audit import LabelAuditor
from skvalue.games.base import SemivalueGame
from skvalue.games.game import Estimate, Game
from skvalue.games.learning import learned_values
from skvalue.games.permutations import check_orders, permutation_values
from skvalue.games.sampling import sample_prefixes, sample_sizes
from skvalue.utility.learned.base import Surrogate
from skvalue.utility.learned.semivalues import SHAPLEY

MAX_PREFIX_PLAYERS = 20_000


class DULShapley(SemivalueGame):
    """Shapley values from a learned utility (Data Utility Learning).

    The fits go to random subsets, a surrogate learns their scores, and the surrogate's Shapley values are corrected
    with its held-out residuals. The values sum to ``full_score_ - empty_score_``.

    Parameters
    ----------
    surrogate : {"size_aware", "indicator", "deep_sets"}, surrogate or regressor, default="size_aware"
        The model of the utility. A bare regressor sees subsets as indicator vectors.
    correct : bool, default=True
        Add the residual correction, without which the surrogate's bias stays at any budget. False is as published.
    sampler : {"sizes", "permutation"}, default="sizes"
        Independent subsets, mostly small; or, as published, the prefixes of random orders.
    estimator, scoring, max_fits, max_time, warm_start, auditor, cv, task, n_jobs, device, random_state, verbose
        As in :class:`~skvalue.games.base.SampledGame`.

    Attributes
    ----------
    stderr_ : ndarray of shape (n_samples,)
        The standard error of each value. :class:`~skvalue.games.base.GameValuator` has the other attributes.
    surrogate_score_ : float
        The surrogate's R² on subsets that it had not seen. Absent when the values are exact.

    References
    ----------
    Wang, Yang and Jia, "Improving Cooperative Game Theory-based Data Valuation via Data Utility Learning", 2022.

    Witter, Liu and Musco, "Regression-adjusted Monte Carlo Estimators for Shapley Values and Probabilistic
    Values", 2025.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from skvalue import DULShapley
    >>> X, y = load_iris(return_X_y=True)
    >>> y[::10] = (y[::10] + 1) % 3
    >>> game = DULShapley(random_state=0).fit(X, y)
    >>> bool(abs(game.values_.sum() - (game.full_score_ - game.empty_score_)) < 1e-9)
    True
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **SemivalueGame._parameter_constraints,
        "correct": ["boolean"],
        "sampler": [StrOptions({"sizes", "permutation"})],
    }

    def __init__(
        self,
        estimator: Any = None,
        *,
        scoring: Any = None,
        correct: bool = True,
        sampler: str = "sizes",
        surrogate: Any = "size_aware",
        max_fits: int | None = None,
        max_time: float | None = None,
        warm_start: bool = False,
        auditor: LabelAuditor | str | None = "auto",
        cv: Any = None,
        task: str = "auto",
        n_jobs: int | None = None,
        device: Any = "cpu",
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        super().__init__(
            estimator,
            scoring=scoring,
            surrogate=surrogate,
            max_fits=max_fits,
            max_time=max_time,
            warm_start=warm_start,
            auditor=auditor,
            cv=cv,
            task=task,
            n_jobs=n_jobs,
            device=device,
            random_state=random_state,
            verbose=verbose,
        )
        self.correct = correct
        self.sampler = sampler

    def _check_size(self, n_players: int, budget: int) -> None:
        if self.surrogate is None:
            check_orders(n_players, budget)
        elif self.sampler == "permutation" and n_players > MAX_PREFIX_PLAYERS:
            raise ValueError(f"sampler='permutation' takes at most {MAX_PREFIX_PLAYERS} rows. Use sampler='sizes'.")

    def _sample(self, game: Game) -> Estimate:
        return permutation_values(game, SHAPLEY, tolerance=0)

    def _learn(self, game: Game, surrogate: Surrogate) -> Estimate:
        sample = sample_sizes(game, SHAPLEY) if self.sampler == "sizes" else sample_prefixes(game)
        return learned_values(game, sample, surrogate, SHAPLEY, self.correct)
