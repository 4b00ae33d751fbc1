"""The policy-gradient loop, with early stopping on held-out judges."""

import time
from copy import deepcopy
from dataclasses import dataclass, field

import numpy as np
import torch
from scipy.special import expit
from skorch import NeuralNet
from tqdm.auto import tqdm

from skvalue.data import Problem, Split
from skvalue.data.rows import sample
from skvalue.data.targets import TargetCodec
from skvalue.dvrl.marginal import LOGIT_LIMIT, Marginal
from skvalue.dvrl.network import network_output
from skvalue.dvrl.rewards import ScoreReward
from skvalue.runtime.seeding import Seeded

CHECK_EVERY = 5  # steps between looks at the held-out judges
HELD_OUT_FOLDS = 3  # one of these judges the policy and is not trained against
MAX_JUDGES = 1000  # in one step or one check
TRIAL = 4  # times the patience: the steps in which a gain has to become clear
MIN_STEP_GAIN = 0.005  # of the held-out reward, for a check to count as progress


def capped(logits: np.ndarray) -> np.ndarray:
    return logits.clip(-2 * LOGIT_LIMIT, LOGIT_LIMIT)


def network_inputs(codec: TargetCodec, embedding: np.ndarray, y: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return np.hstack([embedding, codec.matrix(y).clip(-5, 5), columns], dtype=np.float32)


@dataclass
class Trainer:
    """Trains ``net`` in place. ``history`` gains a record at each step."""

    problem: Problem
    marginal: Marginal
    reward: ScoreReward
    net: NeuralNet
    stream: Seeded
    batch_size: int
    max_iter: int
    max_fits: float
    deadline: float
    verbose: int
    must_prove: bool  # whether the start is an answer of its own, which the policy has to beat clearly
    history: list[dict[str, float]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.rng = np.random.default_rng(self.problem.seed)
        self.start = capped(self.marginal.start)

    def _inputs(self, rows: np.ndarray) -> np.ndarray:
        problem = self.problem
        return network_inputs(problem.codec, problem.embedding[rows], problem.y[rows], self.marginal.columns[rows])

    def _can_go_on(self) -> bool:
        needed = self.reward.n_draws + self.reward.extra_fits + 2 * self.reward.fits_a_check
        has_fits = self.reward.utility.n_fits + needed <= self.max_fits
        return has_fits and len(self.history) < self.max_iter and time.perf_counter() < self.deadline

    def _step(self, splits: list[Split]) -> None:
        train, judges = splits[len(self.history) % len(splits)]
        seed = int(self.rng.integers(2**31))
        split = Split(sample(train, self.batch_size, seed), sample(judges, MAX_JUDGES, seed))
        record = {"held_out": np.nan}

        def ascent(chances: np.ndarray) -> np.ndarray:
            draws = self.rng.random((self.reward.n_draws, len(chances))) < chances
            with self.stream.paused():
                record["reward"], gradient = self.reward.play(draws, chances, split)
            record["mean_probability"] = chances.mean()
            # Rewards come in any unit. One draw keeps the published, unscaled form.
            return gradient / (np.linalg.norm(gradient) + 1e-30) if self.reward.n_draws > 1 else gradient

        self.net.criterion_.ascent = ascent
        targets = torch.tensor(self.start[split.train]).float(), torch.tensor(self.reward.groups[split.train])
        with self.stream:
            self.net.train_step((torch.from_numpy(self._inputs(split.train)), targets))
        self.net.criterion_.ascent = None
        self.history.append(record)
        self.bar.update()

    def _hold_out(self) -> tuple[list[Split], Split] | None:
        """Set some judges aside. They neither reward the policy nor, when cross-fitting, train the predictor."""
        problem = self.problem
        if len(problem.reference):
            rest, held = problem.folds.runs(problem.reference, HELD_OUT_FOLDS)[0]
            splits, train = [Split(problem.pool, rest)], problem.pool
        else:
            train, held = problem.splits[-1]
            splits = [Split(*(part[~np.isin(part, held)] for part in split)) for split in problem.splits[:-1]]
        splits = [split for split in splits if len(split.train) and len(split.judges)]
        check = Split(sample(train, 2 * self.batch_size, problem.seed), sample(held, MAX_JUDGES, problem.seed))
        return (splits, check) if splits else None

    def run(self, patience: int | None) -> bool:
        """Train, and return whether the policy should be used in place of its start."""
        with tqdm(total=self.max_iter, desc="DVRL", disable=not self.verbose) as self.bar:
            n_more, held_out = self.max_iter, None if patience is None else self._hold_out()
            if patience is not None:
                n_more = self._search(*held_out, patience) if held_out and self._can_go_on() else 0
            # A policy that proved itself goes on with every judge.
            for _ in range(n_more):
                if self._can_go_on():
                    self._step(self.problem.splits)
        return n_more > 0

    def _search(self, splits: list[Split], check: Split, patience: int) -> int:
        """Train until the held-out reward stalls. Return the steps to the best state, or 0 if it is no clear gain."""
        inputs, start = self._inputs(check.train), self.start[check.train]
        first, weights = self.reward.held_out(expit(start), check)
        best, best_step, state = first, 0, None
        while self._can_go_on() and len(self.history) - best_step < patience * (1 + (best_step > 0)):
            self._step(splits)
            if len(self.history) % CHECK_EVERY and self._can_go_on():
                continue
            scores = self.reward.held_out(expit(start + network_output(self.net, inputs)), check)[0]
            self.history[-1]["held_out"] = np.average(scores, weights=weights)
            if (scores - best) @ weights > MIN_STEP_GAIN * abs(first @ weights):
                best, best_step, state = scores, len(self.history), deepcopy(self.net.module_.state_dict())
            progress = len(self.history) / (TRIAL * patience)
            if self.must_prove and progress >= 1 and not self.reward.is_clear_gain(first, best, weights):
                break
            if (
                self.must_prove
                and 1 / TRIAL <= progress < 1
                and not self.reward.is_on_course(first, best, weights, progress)
            ):
                break
        if state is None or (self.must_prove and not self.reward.is_clear_gain(first, best, weights)):
            return 0
        self.net.module_.load_state_dict(state)
        return best_step
