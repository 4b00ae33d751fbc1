"""What the game-theoretic valuators share: players, budgets, cross-fitting and warm starts."""

import time
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from functools import cache, partial
from typing import Any, ClassVar, Self

import joblib
import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from skvalue._sklearn import HasMethods, StrOptions
from skvalue.audit import LabelAuditor
from skvalue.base import COUNT, REFIT_CONSTRAINTS, BaseValuator
from skvalue.data import Problem, Split
from skvalue.games.game import Estimate, Game, Ledger
from skvalue.games.learning import NAMED, learned_values, make_surrogate
from skvalue.games.sampling import all_utilities, sample_sizes
from skvalue.utility.learned.base import Surrogate
from skvalue.utility.learned.semivalues import SHAPLEY, Semivalue
from skvalue.utility.masks import pack, unpack
from skvalue.weighting.weights import Weighing

DEFAULT_FITS = {True: 2000, False: 500}  # for a batched utility, and for one that refits
DEFAULT_ROWS = {True: 2e9, False: 2e7}  # the default budget falls once it would read more rows than this
MIN_FITS = 6  # for each split


def _owners(problem: Problem) -> tuple[np.ndarray, np.ndarray | None]:
    """The player that each row belongs to, and the players' names if they are sources."""
    return (np.arange(problem.n_rows), None) if problem.sources is None else pd.factorize(problem.sources, sort=True)


class GameValuator(BaseValuator):
    """Base class of the games. A subclass implements ``_play``.

    Attributes
    ----------
    stderr_ : ndarray of shape (n_samples,)
        The standard error that sampling leaves in each value; zero where the value is exact.
    source_values_, source_stderr_ : Series
        With ``sources``, each source's value and its standard error. Its rows share them equally.
    full_score_, empty_score_ : float
        The utility of all the rows, and of none.
    n_failed_fits_ : int
        Fits that raised an error. They score as the empty set does.
    """

    __metadata_request__fit: ClassVar = {"sources": True}

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        trusted: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        sources: Any = None,
        probabilities: Any = None,
        score_params: dict[str, Any] | None = None,
    ) -> Self:
        """Value the rows of X, or their sources.

        Parameters
        ----------
        X, y, trusted, X_val, y_val, sample_weight, groups, probabilities, score_params
            As in :meth:`skvalue.base.BaseValuator.fit`.
        sources : array-like of shape (n_samples,), default=None
            The vendor, site or batch of each row. Each source is then one player.

        Returns
        -------
        self
        """
        held = {"trusted": trusted, "X_val": X_val, "y_val": y_val, "score_params": score_params}
        self._fit(
            X, y, sample_weight=sample_weight, groups=groups, sources=sources, probabilities=probabilities, **held
        )
        return self

    @abstractmethod
    def _play(self, problem: Problem, players: list[np.ndarray]) -> Iterator[tuple[Estimate, np.ndarray]]:
        """For each split, yield the players' values and the utilities of the empty and the full set.

        ``players`` numbers the player of each training row of each split, from zero.
        """

    def _value(self, problem: Problem) -> np.ndarray:
        for name in ("source_values_", "source_stderr_", "surrogate_score_"):
            self.__dict__.pop(name, None)
        owners, names = _owners(problem)
        taking_part = [np.unique(owners[split.train], return_inverse=True) for split in problem.splits]
        estimates, ends = zip(*self._play(problem, [players for _, players in taking_part]), strict=True)
        # The mean of the splits' games is a game too, in which a held-out row is a null player.
        values, variance = np.zeros((2, owners.max() + 1))
        for (members, _), estimate in zip(taking_part, estimates, strict=True):
            values[members] += estimate.values / len(estimates)
            variance[members] += (np.nan if estimate.variance is None else estimate.variance) / len(estimates) ** 2
        self.empty_score_, self.full_score_ = map(float, np.mean(ends, axis=0))
        self.n_iter_ = sum(estimate.n_iter for estimate in estimates)
        if scores := [e.surrogate_score for e in estimates if e.surrogate_score is not None]:
            self.surrogate_score_ = float(np.mean(scores))
        if names is not None:
            index = pd.Index(names, name="source")
            self.source_values_ = pd.Series(values, index, name="value")
            self.source_stderr_ = pd.Series(np.sqrt(variance), index, name="stderr")
        owners = owners[problem.pool]
        counts = np.bincount(owners)[owners]
        self.stderr_ = self._spread(problem, np.sqrt(variance)[owners] / counts, 0)
        return values[owners] / counts

    def _weigh(self, problem: Problem, values: np.ndarray) -> Weighing:
        from skvalue.weighting.sources import drop_sources

        weighing = super()._weigh(problem, values)
        if problem.sources is None:
            return weighing
        harms = (self.source_values_ + 2 * self.source_stderr_.fillna(0)).loc[lambda value: value < 0].sort_values()
        suspects = (problem.sources[problem.pool] == name for name in harms.index)
        return drop_sources(problem, weighing, suspects, self._device())

    def _unvalued(self, values: np.ndarray) -> tuple[float, float]:
        return 0.0, 0.0


class SampledGame(GameValuator):
    """Base class of the games that spend a budget of fits on subsets.

    Parameters
    ----------
    estimator : estimator, default=None
        The model whose score is shared out. Plain ``LogisticRegression`` and ``Ridge`` are solved in batches, as is
        the built-in predictor that None stands for: a linear model with a few kernel features. Any
        other is refitted through joblib.
    scoring : str or callable, default=None
        Any scikit-learn scorer. None is accuracy or R² for your own estimator. For the built-in one it is the Brier
        score, or R² on a target whose tails are pulled in, so that a few extreme rows do not decide every value.
    surrogate : {"size_aware", "indicator", "deep_sets"}, surrogate or regressor, default=None
        Learn the utility with this model. A bare regressor sees subsets as indicator vectors.
    max_fits : int, default=None
        The most fits of ``estimator``, over all workers and folds. If every subset fits in it, values are exact. None
        is 2,000 for a batched model and 500 for another, and less on large data.
    max_time : float, default=None
        Seconds after which no further fits start. The values use the fits made so far.
    warm_start : bool, default=False
        Keep the fits of the last run on the same data, finished or interrupted, and go on up to ``max_fits``.
    auditor : "auto", LabelAuditor or None, default="auto"
        Finds the wrong labels, for the flags and the weights. Its ``cv``, ``n_jobs``, ``device`` and ``random_state``
        follow this estimator's unless they are set. With None, the flags come from the values alone.
    cv : int, splitter or iterable of splits, default=None
        The folds to cross-fit over when there are no trusted or validation rows. None is five stratified folds.
    task : {"auto", "classification", "regression"}, default="auto"
        "auto" follows ``estimator``, else y.
    n_jobs : int, default=None
        Workers for refits, on any joblib back end.
    device : str or torch.device, default="cpu"
        Where batched fits and networks run.
    random_state : int or RandomState, default=None
        Makes the result repeatable, whatever ``n_jobs`` is.
    verbose : int, default=0
        Show a progress bar.

    Attributes
    ----------
    surrogate_score_ : float
        Where a surrogate was used, its R² on subsets that it had not seen.
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **BaseValuator._parameter_constraints,
        **REFIT_CONSTRAINTS,
        "surrogate": [StrOptions(set(NAMED)), HasMethods(["fit", "predict"]), None],
        "max_fits": [COUNT, None],
        "warm_start": ["boolean"],
    }
    _precise = False

    def __init__(
        self,
        estimator: Any = None,
        *,
        scoring: Any = None,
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
        self.estimator = estimator
        self.scoring = scoring
        self.surrogate = surrogate
        self.max_fits = max_fits
        self.max_time = max_time
        self.warm_start = warm_start
        self.auditor = auditor
        self.cv = cv
        self.task = task
        self.n_jobs = n_jobs
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    @abstractmethod
    def _solve(self, game: Game) -> Estimate:
        """Return the values of a game's players."""

    def _budget(self, n_players: list[int], n_rows: int, is_fast: bool) -> int:
        """The fits to spend over all splits, which have these numbers of players."""
        budget = self.max_fits or int(np.clip(DEFAULT_ROWS[is_fast] / n_rows, 100, DEFAULT_FITS[is_fast]))
        if self.max_fits is None:
            return max(budget, 4 * MIN_FITS * len(n_players))
        if budget < sum(min(MIN_FITS, 2 ** min(n, 9) - 1) for n in n_players):
            raise ValueError(
                f"max_fits={budget} is too few for {len(n_players)} split(s). Allow at least {MIN_FITS} fits for each."
            )
        return budget

    def _check(self, problem: Problem) -> None:
        super()._check(problem)
        owners = _owners(problem)[0]
        counts = [len(pd.unique(owners[split.train])) for split in problem.splits]
        self._budget(counts, len(problem.pool), is_fast=True)  # refuses what no utility could do

    def _seed(self) -> int:
        return self._run[0] if self.warm_start and hasattr(self, "_run") else super()._seed()

    def _ledgers(self, problem: Problem) -> list[Ledger]:
        """Go on with the last run's ledgers if ``warm_start`` asks for it and the games are the same."""
        rows = problem.hashes, problem.tables[0][:20], problem.y, problem.weights, problem.sources, problem.score_params
        scoring = (
            self.scoring
            if isinstance(self.scoring, str | None)
            else getattr(self.scoring, "__name__", repr(self.scoring))
        )
        key = joblib.hash((rows, [tuple(split) for split in problem.splits], describe(self.estimator), scoring))
        if not (self.warm_start and hasattr(self, "_run") and self._run[1] == key):
            self._run: tuple[int, str, list[Ledger]] = problem.seed, key, [Ledger() for _ in problem.splits]
        return self._run[2]

    def _play(self, problem: Problem, players: list[np.ndarray]) -> Iterator[tuple[Estimate, np.ndarray]]:
        from skvalue.games.traits import describe_rows, landmarks
        from skvalue.utility.batched import BatchedUtility
        from skvalue.utility.choice import make_utility

        start = time.perf_counter()
        problem = problem.tamed if self.estimator is None and self.scoring is None else problem
        counts = [int(owners.max()) + 1 for owners in players]
        batched: dict[str, Any] = {
            "precise": self._precise,
            "lift": landmarks(problem.tamed) if self.estimator is None else None,
        }
        utility = make_utility(problem, self.estimator, self.scoring, n_jobs=self.n_jobs, device=self.device, **batched)
        is_fast = isinstance(utility, BatchedUtility)
        budget, ledgers = self._budget(counts, len(problem.pool), is_fast), self._ledgers(problem)

        @cache
        def built_in() -> BatchedUtility:
            if isinstance(utility, BatchedUtility) and utility.is_built_in and problem is problem.tamed:
                return utility
            return BatchedUtility(problem.tamed, None, "r2", self.device, lift=batched["lift"])

        def stream(split: Split, owners: np.ndarray, blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
            if problem.sources is not None:
                parts = (
                    part for block in blocks for part in np.array_split(block, len(block) * len(owners) // 2**26 + 1)
                )
                blocks = (pack(unpack(part, owners.max() + 1)[:, owners]) for part in parts)
            return utility.stream(blocks, split)

        def traits(split: Split) -> tuple[np.ndarray, np.ndarray]:
            return describe_rows(problem.tamed, built_in(), split)

        done = sum(ledger.n_fits for ledger in ledgers)
        with tqdm(total=budget, initial=done, desc=type(self).__name__, unit="fit", disable=not self.verbose) as bar:
            for number, (split, owners, ledger) in enumerate(zip(problem.splits, players, ledgers, strict=True)):
                game = Game(
                    counts[number],
                    partial(stream, split, owners),
                    budget=self._share(budget, counts, number),
                    seed=problem.seed + number,
                    ledger=ledger,
                    deadline=start + (self.max_time or np.inf) * (number + 1) / len(players),
                    is_fast=is_fast,
                    device=self.device,
                    progress=bar.update,
                    describe=partial(traits, split) if problem.sources is None else None,
                )
                yield self._solve(game), game.ends()
        self.n_fits_, self.n_failed_fits_ = sum(ledger.n_fits for ledger in ledgers), len(utility.failures)
        utility.warn_of_failures()

    def _share(self, budget: int, n_players: list[int], number: int) -> int:
        return budget // len(n_players)


def describe(estimator: Any) -> str:
    """Name an estimator by all its parameters, which its ``repr`` may cut short."""
    return repr((type(estimator), estimator.get_params() if estimator is not None else None))


class SemivalueGame(SampledGame):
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
        return learned_values(game, sample_sizes(game, self._semivalue()), surrogate, self._semivalue(), correct=True)

    def _solve(self, game: Game) -> Estimate:
        if (utilities := all_utilities(game)) is not None:
            return Estimate(self._semivalue().exact(utilities), np.zeros(game.n_players), len(utilities))
        if self.surrogate is None:
            return self._sample(game)
        return self._learn(game, make_surrogate(self.surrogate, game.n_players))
