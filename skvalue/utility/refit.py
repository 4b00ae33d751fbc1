"""Scoring subsets by refitting the user's estimator through joblib."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from sklearn import config_context
from sklearn.base import BaseEstimator, clone

from skvalue._typing import Params, Scoring, Table
from skvalue.adapters.copies import repeatable, template
from skvalue.adapters.fitting import fit_weighted
from skvalue.adapters.wrappers import Predictions
from skvalue.data import Problem, Split
from skvalue.data.rows import take
from skvalue.runtime.parallel import resilient_map
from skvalue.runtime.quiet import quiet
from skvalue.utility.base import Utility, score


@dataclass
class Job:
    """Everything that a worker needs to score subsets of one split."""

    template: BaseEstimator
    scorer: Callable[..., float]
    X: Table
    y: np.ndarray
    weights: np.ndarray
    X_judges: Table
    y_judges: np.ndarray
    params: Params
    classes: np.ndarray | None
    empty: np.ndarray
    size: int
    seed: int

    def __sizeof__(self) -> int:
        return self.size  # Dask's joblib back end ships large arguments once, and small ones with every task

    def model(self, rows: np.ndarray) -> BaseEstimator:
        y = self.y[rows]
        if not len(rows):
            return Predictions.constant(self.empty, self.classes)
        if self.classes is not None and (y == y[0]).all():
            return Predictions.constant((self.classes == y[0]).astype(float), self.classes)
        return fit_weighted(clone(self.template), take(self.X, rows), y, self.weights[rows], self.classes, self.seed)

    def score(self, rows: np.ndarray) -> float:
        # Small subsets draw warnings about convergence and absent classes that say nothing about the user's data.
        with quiet():
            return score(self.scorer, self.model(rows), self.X_judges, self.y_judges, self.params)


def attempt(job: Job, packed: bytes) -> tuple[float, str]:
    """Score one subset; an error comes back as text."""
    try:
        with config_context(skip_parameter_validation=True):
            result = job.score(np.flatnonzero(np.unpackbits(np.frombuffer(packed, np.uint8))))
    except Exception as error:
        return np.nan, f"{type(error).__name__}: {error}"
    return result, "" if np.isfinite(result) else "the score was not finite"


class RefitUtility(Utility):
    """Fits a clone of ``estimator`` to each subset. It sees X as the user gave it."""

    def __init__(self, problem: Problem, estimator: BaseEstimator, scoring: Scoring, n_jobs: int | None) -> None:
        super().__init__(problem, scoring)
        self.template, self.n_jobs = template(repeatable(estimator, problem.seed)), n_jobs
        self.has_worked = False
        self.last: tuple[Split, Job] | None = None

    def job(self, split: Split) -> Job:
        if self.last is None or self.last[0] is not split:
            problem, params = self.problem, self.judge_params(split)
            accepted = inspect.signature(self.scorer).parameters
            if not any(p.kind == p.VAR_KEYWORD or name == "sample_weight" for name, p in accepted.items()):
                params = problem.params_for(split.judges)
            y, y_judges = (problem.codec.decode(problem.y[rows]) for rows in split)
            train = problem.inputs.take(split.train), y, problem.weights[split.train]
            judges = problem.inputs.take(split.judges), y_judges, params
            size = 8 * (len(y) + len(y_judges)) * (problem.inputs.tables[0].shape[1] + 2)
            classes, empty = problem.codec.classes, self.empty_output(split)
            self.last = split, Job(self.template, self.scorer, *train, *judges, classes, empty, size, problem.seed)
        return self.last[1]

    def stream(self, blocks: Iterable[np.ndarray], split: Split) -> Iterator[np.ndarray]:
        job, baseline = self.job(split), None
        subsets = (packed.tobytes() for block in blocks for packed in block)
        for packed, (result, error) in resilient_map(attempt, job, subsets, self.n_jobs):
            self.n_fits += any(packed)
            if error and not self.has_worked:
                # A subset may just be too small. If the whole set fails too, the estimator's own error surfaces.
                self.check_finite(np.array(job.score(np.arange(len(split.train)))))
                self.has_worked = True
            if error:
                self.failures.append(error)
                baseline = job.score(np.zeros(0, int)) if baseline is None else baseline
            yield np.array([baseline if error else result])
