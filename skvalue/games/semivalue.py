"""The games that can learn their utility, and the semivalues among them."""

from abc import abstractmethod
from typing import ClassVar

from sklearn.base import BaseEstimator

from skvalue._sklearn import HasMethods, StrOptions
from skvalue._typing import CV, Constraints, Device, Scoring, Seed
from skvalue.audit import LabelAuditor
from skvalue.games.base import SampledGame
from skvalue.games.game import Estimate, Game
from skvalue.games.learned.base import Surrogate
from skvalue.games.learned.semivalues import SHAPLEY, Semivalue
from skvalue.games.learning import NAMED, exact_values, make_surrogate, values_by_surrogate


class LearningGame(SampledGame):
    """Base class of the games in which a surrogate may learn the utility."""

    _parameter_constraints: ClassVar[Constraints] = {
        **SampledGame._parameter_constraints,
        "surrogate": [StrOptions(set(NAMED)), HasMethods(["fit", "predict"]), None],
    }

    def __init__(
        self,
        estimator: BaseEstimator | None = None,
        *,
        scoring: Scoring = None,
        surrogate: str | BaseEstimator | None = None,
        max_fits: int | None = None,
        max_time: float | None = None,
        warm_start: bool = False,
        sharing: str = "sources",
        auditor: LabelAuditor | str | None = "auto",
        cv: CV = None,
        task: str = "auto",
        n_jobs: int | None = None,
        device: Device = "cpu",
        random_state: Seed = None,
        verbose: int = 0,
    ) -> None:
        super().__init__(
            estimator,
            scoring=scoring,
            max_fits=max_fits,
            max_time=max_time,
            warm_start=warm_start,
            sharing=sharing,
            auditor=auditor,
            cv=cv,
            task=task,
            n_jobs=n_jobs,
            device=device,
            random_state=random_state,
            verbose=verbose,
        )
        self.surrogate = surrogate


class SemivalueGame(LearningGame):
    """Base class of the semivalues: exact if the budget allows, else learned or sampled."""

    def _semivalue(self) -> Semivalue:
        return SHAPLEY

    @abstractmethod
    def _sample(self, game: Game) -> Estimate:
        """Estimate the values without a surrogate."""

    def _budget(self, n_players: list[int], n_rows: int, is_fast: bool) -> int:
        budget = super()._budget(n_players, n_rows, is_fast)
        if self.surrogate is not None:
            make_surrogate(self.surrogate, max(n_players))
        self._check_size(max(n_players), self._share(budget, n_players, 0))
        return budget

    def _check_size(self, n_players: int, budget: int) -> None:
        """Refuse a split that the way of sampling cannot handle."""

    def _learn(self, game: Game, surrogate: Surrogate) -> Estimate:
        return values_by_surrogate(game, self._semivalue(), surrogate)

    def _solve(self, game: Game) -> Estimate:
        if exact := exact_values(game, self._semivalue()):
            return exact
        if self.surrogate is None:
            return self._sample(game)
        return self._learn(game, make_surrogate(self.surrogate, game.n_players))
