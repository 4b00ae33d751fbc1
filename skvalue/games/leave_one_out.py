"""Leave-one-out values."""

import time
from typing import Any, ClassVar

import numpy as np
from joblib import effective_n_jobs

from skvalue.audit import LabelAuditor
from skvalue.games.base import SampledGame
from skvalue.games.game import Estimate, Game
from skvalue.games.sampling import block_size
from skvalue.utility.masks import pack
from skvalue.utility.parallel import workers

MAX_CELLS = 1e9  # fits times rows
MAX_SECONDS = 3600.0  # unless max_time allows more
INSTEAD = "Use InfluenceFunction, which approximates it from one fit, or DULShapley."


class LeaveOneOut(SampledGame):
    """The score of all the rows, less the score without one. Copies of a row all come out near zero.

    It needs one fit for each player and fold, and refuses at once when the limits do not allow that.

    Parameters
    ----------
    max_fits : int, default=None
        Refuse to start if more fits are needed.
    max_time : float, default=None
        Refuse to go on if the first fit shows that more seconds are needed. None is an hour.
    estimator, scoring, warm_start, auditor, cv, task, n_jobs, device, random_state, verbose
        As in :class:`~skvalue.games.base.SampledGame`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from skvalue import LeaveOneOut
    >>> X, y = load_iris(return_X_y=True)
    >>> y[::10] = (y[::10] + 1) % 3
    >>> game = LeaveOneOut(random_state=0).fit(X, y)
    >>> bool(game.values_[::10].mean() < game.values_.mean())
    True
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        name: rule for name, rule in SampledGame._parameter_constraints.items() if name != "surrogate"
    }
    _precise = True

    def __init__(
        self,
        estimator: Any = None,
        *,
        scoring: Any = None,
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
        del self.surrogate

    def _budget(self, n_players: list[int], n_rows: int, is_fast: bool) -> int:
        needed = sum(n_players) + len(n_players)
        if needed > (self.max_fits or MAX_CELLS / n_rows):
            raise ValueError(
                f"LeaveOneOut needs {needed} fits here, more than max_fits or its default allows. {INSTEAD}"
            )
        self._n_needed = needed
        return needed

    def _share(self, budget: int, n_players: list[int], number: int) -> int:
        return n_players[number] + 1

    def _solve(self, game: Game) -> Estimate:
        n, (empty, full) = game.n_players, game.ends()
        if n == 1:
            return Estimate(np.array([full - empty]), np.zeros(1), 1)

        def blocks(number: int) -> np.ndarray:
            return pack(np.arange(n) != number * block_size(n) + np.arange(block_size(n))[:, None])

        start = time.perf_counter()
        game.collect("without", blocks, most=1, whole=True)
        seconds = (time.perf_counter() - start) * self._n_needed / effective_n_jobs(workers(self.n_jobs))
        if not game.is_fast and seconds > (self.max_time or MAX_SECONDS):
            raise ValueError(f"LeaveOneOut would take about {seconds:.0f} s, more than max_time allows. {INSTEAD}")
        return Estimate(full - game.collect("without", blocks, most=n, whole=True)[1], np.zeros(n), n)
