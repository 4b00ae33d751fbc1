"""Scoring subsets by refitting the user's estimator through joblib."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain

import numpy as np
from sklearn import config_context
from sklearn.base import BaseEstimator, clone

from skvalue._typing import Params, Scoring, Table
from skvalue.adapters.copies import repeatable, template
from skvalue.adapters.fitting import fit_weighted
from skvalue.adapters.trees import bare, is_booster, unsupported
from skvalue.adapters.wrappers import Predictions
from skvalue.data import Problem, Split
from skvalue.data.rows import take
from skvalue.runtime.parallel import resilient_map
from skvalue.runtime.quiet import quiet
from skvalue.utility.base import Utility, score
from skvalue.utility.influence import tree_influence
from skvalue.utility.scoring import LOG_SCORES, QUICK_SCORERS

INFLUENCE_CELLS = 4_000_000  # rows times the fits that are asked for every row's influence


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
    spares: bool  # whether the classes that a subset lacks keep some probability
    influence: Callable[..., np.ndarray] | None = None  # of a fitted booster and the weights that it got

    def __sizeof__(self) -> int:
        return self.size  # Dask's joblib back end ships large arguments once, and small ones with every task

    def model(self, rows: np.ndarray) -> BaseEstimator:
        y = self.y[rows]
        if not len(rows):
            return Predictions.constant(self.empty, self.classes)
        if self.classes is not None and (y == y[0]).all():
            return Predictions.constant((self.classes == y[0]).astype(float), self.classes)
        return fit_weighted(clone(self.template), take(self.X, rows), y, self.weights[rows], self.classes, self.seed)

    def spared(self, model: BaseEstimator, rows: np.ndarray) -> BaseEstimator:
        if not (self.spares and len(rows)) or self.classes is None:
            return model
        spare = self.empty * ~np.isin(self.classes, self.y[rows]) / (len(rows) + 1)
        if not spare.any():
            return model
        return Predictions(lambda X: model.predict_proba(X) * (1 - spare.sum()) + spare, self.classes)

    def score(self, rows: np.ndarray) -> float:
        return self.outcome(rows, False)[0]

    def outcome(self, rows: np.ndarray, is_asked: bool) -> tuple[float, np.ndarray | None]:
        """The score, and if it is asked for and can be had, each row's influence."""
        # Small subsets draw warnings about convergence and absent classes that say nothing about the user's data.
        with quiet():
            model = self.model(rows)
            result = score(self.scorer, self.spared(model, rows), self.X_judges, self.y_judges, self.params)
        if not (is_asked and self.influence and is_booster(model)):
            return result, None
        if self.classes is not None and len(bare(model).classes_) < len(self.classes):
            return result, None
        return result, self.influence(model, weights=self.weights * (np.bincount(rows, minlength=len(self.y)) > 0))


def attempt(job: Job, subset: tuple[bytes, bool]) -> tuple[float, str, np.ndarray | None]:
    """Score one packed subset, with the influences or without; an error comes back as text."""
    try:
        with config_context(skip_parameter_validation=True):
            result, influence = job.outcome(
                np.flatnonzero(np.unpackbits(np.frombuffer(subset[0], np.uint8))), subset[1]
            )
    except Exception as error:
        return np.nan, f"{type(error).__name__}: {error}", None
    return result, "" if np.isfinite(result) else "the score was not finite", influence


class RefitUtility(Utility):
    """Fits a clone of ``estimator`` to each subset. It sees X as the user gave it."""

    def __init__(self, problem: Problem, estimator: BaseEstimator, scoring: Scoring, n_jobs: int | None) -> None:
        super().__init__(problem, scoring)
        self.template, self.n_jobs = template(repeatable(estimator, problem.seed)), n_jobs
        if isinstance(scoring, str) and problem.n_classes and not problem.inputs.score_params:
            self.scorer = QUICK_SCORERS.get(scoring, self.scorer)
        self.has_worked, self.has_trees = False, is_booster(estimator) and not unsupported(estimator)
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
            rest = problem.codec.classes, self.empty_output(split), size, problem.seed, self.scoring in LOG_SCORES
            self.last = split, Job(self.template, self.scorer, *(*train, *judges, *rest))
            if self.has_trees and self.influences is not None:
                self.last[1].influence = self._influence(split)
        return self.last[1]

    def _influence(self, split: Split) -> Callable[..., np.ndarray]:
        problem, rows = self.problem, np.r_[split.train, split.judges]
        data = {"X": problem.inputs.take(rows), "y": problem.y[rows], "n_classes": problem.n_classes}
        return partial(tree_influence, **data, shares=self.judge_shares(split), is_smoothed=self.counts_answers)

    def stream(self, blocks: Iterable[np.ndarray], split: Split) -> Iterator[np.ndarray]:
        job, baseline = self.job(split), None
        n_asked = 0 if self.influences is None else INFLUENCE_CELLS // len(split.train) - self.influences.n_fits
        subsets = ((packed.tobytes(), i < n_asked) for i, packed in enumerate(chain.from_iterable(blocks)))
        for (packed, _), (result, error, influence) in resilient_map(attempt, job, subsets, self.n_jobs):
            if influence is not None and self.influences is not None:
                self.influences.add(int.from_bytes(packed).bit_count(), influence)
            self.n_fits += any(packed)
            if error and not self.has_worked:
                # A subset may just be too small. If the whole set fails too, the estimator's own error surfaces.
                self.check_finite(np.array(job.score(np.arange(len(split.train)))))
                self.has_worked = True
            if error:
                self.failures.append(error)
                baseline = job.score(np.zeros(0, int)) if baseline is None else baseline
            yield np.array([baseline if error else result])
