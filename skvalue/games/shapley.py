"""Shapley values and Beta Shapley values by permutation sampling."""

from numbers import Real
from typing import Any, ClassVar

from skvalue._sklearn import Interval
from skvalue.audit import LabelAuditor
from skvalue.base import POSITIVE
from skvalue.games.base import SemivalueGame
from skvalue.games.game import Estimate, Game
from skvalue.games.permutations import check_orders, permutation_values
from skvalue.utility.learned.semivalues import Semivalue


class DataShapley(SemivalueGame):
    """Shapley values by truncated permutation sampling (TMC).

    An order costs up to one fit a row. When ``max_fits`` does not cover two orders, each is scored at a geometric
    choice of prefixes and the rows between them share the gain; :class:`DULShapley` is far better there.

    Parameters
    ----------
    tolerance : float, default=0.01
        An order is cut short once eight prefixes in a row score within this share of the full gain from the full
        set's score. The remaining rows share what is left. Zero never cuts, and so has no bias.
    estimator, scoring, surrogate, max_fits, max_time, warm_start
        As in :class:`~skvalue.games.base.SampledGame`.
    auditor, cv, task, n_jobs, device, random_state, verbose
        As in :class:`~skvalue.games.base.SampledGame`.

    References
    ----------
    Ghorbani and Zou, "Data Shapley: Equitable Valuation of Data for Machine Learning", ICML 2019.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from skvalue import DataShapley
    >>> X, y = load_iris(return_X_y=True)
    >>> y[::10] = (y[::10] + 1) % 3
    >>> game = DataShapley(random_state=0).fit(X, y)
    >>> bool(game.values_[::10].mean() < game.values_.mean())
    True
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **SemivalueGame._parameter_constraints,
        "tolerance": [Interval(Real, 0, 1, closed="left")],
    }

    def __init__(
        self,
        estimator: Any = None,
        *,
        scoring: Any = None,
        tolerance: float = 0.01,
        surrogate: Any = None,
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
        self.tolerance = tolerance

    def _check_size(self, n_players: int, budget: int) -> None:
        if self.surrogate is None:
            check_orders(n_players, budget)

    def _sample(self, game: Game) -> Estimate:
        return permutation_values(game, self._semivalue(), self.tolerance)


class BetaShapley(DataShapley):
    """A semivalue that counts contributions to small subsets most, where good and bad rows differ most.

    The values do not sum to the full gain.

    Parameters
    ----------
    alpha, beta : float, default=16 and 1
        The sizes of subsets are weighted by a Beta(``beta``, ``alpha``) distribution. (1, 1) is the Shapley value.
    tolerance : float, default=0.01
        As in :class:`DataShapley`.
    estimator, scoring, surrogate, max_fits, max_time, warm_start
        As in :class:`~skvalue.games.base.SampledGame`.
    auditor, cv, task, n_jobs, device, random_state, verbose
        As in :class:`~skvalue.games.base.SampledGame`.

    References
    ----------
    Kwon and Zou, "Beta Shapley: a Unified and Noise-reduced Data Valuation Framework", AISTATS 2022.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from skvalue import BetaShapley
    >>> X, y = load_iris(return_X_y=True)
    >>> y[::10] = (y[::10] + 1) % 3
    >>> game = BetaShapley(random_state=0).fit(X, y)
    >>> bool(game.values_[::10].mean() < game.values_.mean())
    True
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **DataShapley._parameter_constraints,
        "alpha": [POSITIVE],
        "beta": [POSITIVE],
    }

    def __init__(
        self,
        estimator: Any = None,
        *,
        scoring: Any = None,
        alpha: float = 16.0,
        beta: float = 1.0,
        tolerance: float = 0.01,
        surrogate: Any = None,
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
            tolerance=tolerance,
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
        self.alpha = alpha
        self.beta = beta

    def _semivalue(self) -> Semivalue:
        return Semivalue(self.alpha, self.beta)
