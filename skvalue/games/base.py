"""What the game-theoretic valuators share: players, budgets, cross-fitting and warm starts."""

import time
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache, partial
from typing import ClassVar

import joblib
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from tqdm.auto import tqdm

from skvalue._sklearn import StrOptions
from skvalue._typing import CV, Constraints, Device, Scoring, Seed
from skvalue.audit import LabelAuditor
from skvalue.base import COUNT, REFIT_CONSTRAINTS, BaseValuator
from skvalue.data import Problem, Split
from skvalue.games.game import Estimate, Game, Ledger
from skvalue.games.traits import describe_rows, landmarks
from skvalue.games.warm import Coalitions, Run, Stream, settings
from skvalue.utility.batched import BatchedUtility
from skvalue.utility.choice import make_utility
from skvalue.utility.masks import pack, unpack
from skvalue.weighting.sources import drop_sources
from skvalue.weighting.weights import Weighing

DEFAULT_FITS = {True: 2000, False: 500}  # for a batched utility, and for one that refits
DEFAULT_ROWS = {True: 2e9, False: 2e7}  # the default budget falls once it would read more rows than this
MAX_CLASSES, MAX_CELLS = 100, 1e6  # beyond both, in classes and rows times classes, a game of fits is refused
MAX_RECALLED = 20  # sources; among more, sampled coalitions hardly ever recur
MIN_FITS = 6  # for each split


def _owners(problem: Problem) -> tuple[np.ndarray, np.ndarray | None]:
    """The player that each row belongs to, and the players' names if they are sources."""
    return (
        (np.arange(problem.n_rows), None)
        if problem.inputs.sources is None
        else pd.factorize(problem.inputs.sources, sort=True)
    )


def _resold(problem: Problem) -> np.ndarray:
    """Mask the rows of the pool that copy a reference row, and would be paid for predicting it."""
    folds = problem.folds
    kinds = folds.families * (folds.units.max() + 1) + folds.units  # equal rows in two units are separate observations
    is_copy = np.isin(kinds[problem.pool], kinds[problem.reference])
    sources = np.zeros(problem.n_rows) if problem.inputs.sources is None else problem.inputs.sources
    # Where most rows of every source have one, the data has few distinct rows, or X itself was meant to judge.
    return is_copy & (pd.Series(is_copy).groupby(sources[problem.pool]).mean().min() < 0.5)


class GameValuator(BaseValuator):
    """Base class of the games. A subclass implements ``_play``."""

    _parameter_constraints: ClassVar[Constraints] = {
        **BaseValuator._parameter_constraints,
        "sharing": [StrOptions({"sources", "rows"})],
    }
    sharing = "sources"

    def _as_played(self, problem: Problem) -> Problem:
        """The problem in which the players are as ``sharing`` says, and none is a copy of a judge."""
        if (is_resold := _resold(problem)).any():
            problem = replace(problem, folds=replace(problem.folds, pool=problem.pool[~is_resold]))
        return replace(problem, inputs=replace(problem.inputs, sources=None)) if self.sharing == "rows" else problem

    @abstractmethod
    def _play(self, problem: Problem, players: list[np.ndarray]) -> Iterator[tuple[Estimate, np.ndarray]]:
        """For each split, yield the players' values and the utilities of the empty and the full set.

        ``players`` numbers the player of each training row of each split, from zero.
        """

    def _value(self, problem: Problem) -> np.ndarray:
        given, problem = problem, self._as_played(problem)
        owners = _owners(problem)[0]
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
        shares, counts = np.zeros((2, problem.n_rows)), np.bincount(owners[problem.pool])[owners[problem.pool]]
        shares[:, problem.pool] = np.array([values, np.sqrt(variance)])[:, owners[problem.pool]] / counts
        self.stderr_, (sources, names) = shares[1], _owners(given)
        if names is not None:
            if self.sharing == "rows":
                values, variance = np.bincount(sources, shares[0]), np.bincount(sources, shares[1] ** 2)
            index = pd.Index(names, name="source")
            self.source_values_ = pd.Series(values, index, name="value")
            self.source_stderr_ = pd.Series(np.sqrt(variance), index, name="stderr")
        return np.asarray(shares[0, given.pool])

    def _weigh(self, problem: Problem, values: np.ndarray) -> Weighing:
        weighing = super()._weigh(problem, values)
        if problem.inputs.sources is None:
            return weighing
        harms = (self.source_values_ + 2 * self.source_stderr_.fillna(0)).loc[lambda value: value < 0].sort_values()
        suspects = (problem.inputs.sources[problem.pool] == name for name in harms.index)
        return drop_sources(problem, weighing, suspects, self._device())

    def _unvalued(self, values: np.ndarray) -> tuple[float, float]:
        return 0.0, 0.0


class SampledGame(GameValuator):
    """Base class of the games that spend a budget of fits on subsets. A subclass implements ``_solve``."""

    _parameter_constraints: ClassVar[Constraints] = {
        **GameValuator._parameter_constraints,
        **REFIT_CONSTRAINTS,
        "max_fits": [COUNT, None],
        "warm_start": ["boolean"],
    }
    _precise = False
    _outlasts_failure = ("_run",)
    _run: Run | None = None

    def __init__(
        self,
        estimator: BaseEstimator | None = None,
        *,
        scoring: Scoring = None,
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
        self.estimator = estimator
        self.scoring = scoring
        self.max_fits = max_fits
        self.max_time = max_time
        self.warm_start = warm_start
        self.sharing = sharing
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
        if problem.n_classes > MAX_CLASSES and problem.n_classes * len(problem.pool) > MAX_CELLS:
            raise ValueError(
                f"{type(self).__name__} would take hours to fit subsets of {len(problem.pool)} rows in "
                f"{problem.n_classes} classes. Use KNNShapley, LabelAuditor or CheckSelSubsampler."
            )
        owners = _owners(problem := self._as_played(problem))[0]
        counts = [len(pd.unique(owners[split.train])) for split in problem.splits]
        self._budget(counts, len(problem.pool), is_fast=True)  # refuses what no utility could do

    def _seed(self) -> int:
        return self._run.seed if self.warm_start and self._run else super()._seed()

    def _ledgers(self, problem: Problem) -> list[Ledger]:
        """Go on with the last run's ledgers if ``warm_start`` asks for it and the games are the same."""
        rows = (
            problem.encoding.hashes,
            problem.inputs.tables[0][:20],
            problem.y,
            problem.weights,
            problem.inputs.sources,
            problem.inputs.score_params,
        )
        key = joblib.hash((rows, [tuple(split) for split in problem.splits])), settings([self.estimator, self.scoring])
        if not (self.warm_start and self._run and self._run.key == key):
            known = self._run.coalitions if self.warm_start and self._run and self._run.key[1] == key[1] else {}
            self._run = Run(problem.seed, key, [Ledger() for _ in problem.splits], known)
        return self._run.ledgers

    def _recalling(self, problem: Problem, owners: np.ndarray, stream: Stream) -> Stream:
        """Recall the coalitions of an earlier run, where their scores do not depend on who else takes part."""
        if (
            problem.inputs.sources is None
            or self.estimator is None
            or not len(problem.reference)
            or owners.max() >= MAX_RECALLED
        ):
            return stream
        assert self._run is not None
        return Coalitions(problem, owners, stream, self._run.coalitions)

    def _play(self, problem: Problem, players: list[np.ndarray]) -> Iterator[tuple[Estimate, np.ndarray]]:
        start = time.perf_counter()
        tamed = problem.tamed()
        problem = tamed if self.estimator is None and self.scoring is None else problem
        counts = [int(owners.max()) + 1 for owners in players]
        lift = landmarks(tamed) if self.estimator is None else None
        utility = make_utility(
            problem,
            self.estimator,
            self.scoring,
            n_jobs=self.n_jobs,
            device=self._device(),
            precise=self._precise,
            lift=lift,
        )
        is_fast = isinstance(utility, BatchedUtility)
        budget, ledgers = self._budget(counts, len(problem.pool), is_fast), self._ledgers(problem)

        @cache
        def built_in() -> BatchedUtility:
            if isinstance(utility, BatchedUtility) and utility.is_built_in and problem is tamed:
                return utility
            return BatchedUtility(tamed, None, "r2", self._device(), lift=lift)

        def stream(split: Split, owners: np.ndarray, blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
            if problem.inputs.sources is not None:
                parts = (
                    part for block in blocks for part in np.array_split(block, len(block) * len(owners) // 2**26 + 1)
                )
                blocks = (pack(unpack(part, owners.max() + 1)[:, owners]) for part in parts)
            return utility.stream(blocks, split)

        def traits(split: Split, ledger: Ledger) -> tuple[np.ndarray, np.ndarray]:
            return describe_rows(tamed, built_in(), split, ledger.influences.columns())

        done = sum(ledger.n_fits for ledger in ledgers)
        with tqdm(total=budget, initial=done, desc=type(self).__name__, unit="fit", disable=not self.verbose) as bar:
            for number, (split, owners, ledger) in enumerate(zip(problem.splits, players, ledgers, strict=True)):
                is_learned = getattr(self, "surrogate", None) is not None and problem.inputs.sources is None
                utility.influences = ledger.influences if is_learned else None
                game = Game(
                    counts[number],
                    self._recalling(problem, owners, partial(stream, split, owners)),
                    budget=self._share(budget, counts, number),
                    seed=problem.seed + number,
                    ledger=ledger,
                    deadline=start + (self.max_time or np.inf) * (number + 1) / len(players),
                    is_fast=is_fast,
                    device=self._device(),
                    progress=bar.update,
                    describe=partial(traits, split, ledger) if problem.inputs.sources is None else None,
                )
                yield self._solve(game), game.ends()
        self.n_fits_, self.n_failed_fits_ = sum(ledger.n_fits for ledger in ledgers), len(utility.failures)
        utility.warn_of_failures()

    def _share(self, budget: int, n_players: list[int], number: int) -> int:
        return budget // len(n_players)
