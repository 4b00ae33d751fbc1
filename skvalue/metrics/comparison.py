"""Cross-validated comparison of valuators with the simple things that one could do instead."""

import time
from collections.abc import Callable, Iterable, Mapping

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.base import BaseEstimator, clone
from sklearn.metrics import log_loss
from sklearn.model_selection import TimeSeriesSplit

from skvalue._typing import CV, Column, Params, Scoring, Seed, Table
from skvalue.adapters.copies import repeatable
from skvalue.adapters.fitting import fit_weighted
from skvalue.adapters.kinds import task_of
from skvalue.adapters.lesson import Corrections
from skvalue.base import BaseValuator
from skvalue.data import Problem, Split, build_problem
from skvalue.data.rows import take_params
from skvalue.data.targets import CLASSIFICATION, REGRESSION
from skvalue.runtime.parallel import parallel_map
from skvalue.runtime.seeds import draw_seed
from skvalue.utility.scoring import resolve_scorer

PLAIN = "no weighting"
Valuators = BaseValuator | Iterable[BaseValuator] | Mapping[str, BaseValuator]


def _named(valuators: Valuators) -> dict[str, BaseValuator]:
    if isinstance(valuators, Mapping):
        return dict(valuators)
    listed = [valuators] if isinstance(valuators, BaseValuator) else list(valuators)
    names = [type(valuator).__name__ for valuator in listed]
    return {f"{n} {i + 1}" if names.count(n) > 1 else n: v for i, (n, v) in enumerate(zip(names, listed, strict=True))}


def _in_time(problem: Problem, valuators: dict[str, BaseValuator]) -> Problem:
    """Where ``cv`` leaves the folds open, follow a valuator that was told that the rows are in order of time."""
    if problem.folds.given is not None:
        return problem
    own = (problem.with_cv(v.cv) for v in valuators.values() if hasattr(v.cv, "split"))
    return next((other for other in own if other.folds.is_in_order), problem)


def _folds(problem: Problem) -> list[Split]:
    """Test on trusted rows if there are any, and never train on a test row's copies or group."""
    rows, trusted = np.arange(problem.n_rows), problem.trusted
    if not trusted.any():
        return problem.folds.cross_splits(rows)
    if problem.folds.given is not None:
        splits = [Split(train, test[trusted[test]]) for train, test in problem.folds.given if trusted[test].any()]
        return problem.folds.cross_splits(rows) if problem.folds.is_in_order and len(splits) < 2 else splits
    tests = (split.judges for split in problem.folds.runs(rows[trusted], problem.folds.n_folds))
    splits = [Split(rows[~np.isin(problem.folds.units[rows], problem.folds.units[test])], test) for test in tests]
    return [split for split in splits if len(split.train)]


def _run_fold(
    valuators: dict[str, BaseValuator],
    estimator: BaseEstimator,
    scorer: Callable[..., float],
    problem: Problem,
    split: Split,
    params: Params,
) -> dict[str, tuple[float, float, float, float]]:
    """Return each method's score, log loss, share of rows used, and seconds."""
    (X, y), test = ((problem.inputs.take(rows), problem.codec.decode(problem.y[rows])) for rows in split)
    own, trusted, results = problem.weights[split.train], problem.trusted[split.train], {}
    params = take_params(params, problem.n_rows, split.train)

    def record(name: str, weights: np.ndarray, start: float, corrections: Corrections | None = None) -> None:
        model = fit_weighted(
            repeatable(estimator, problem.seed), X, y, weights, problem.codec.classes, problem.seed, corrections
        )
        seconds = time.perf_counter() - start
        loss = np.nan
        if hasattr(model, "predict_proba"):
            loss = log_loss(test[1], model.predict_proba(test[0]), labels=problem.codec.classes)
        results[name] = scorer(model, *test), loss, float(np.mean(weights > 0)), seconds

    record(PLAIN, own, time.perf_counter())
    task = CLASSIFICATION if problem.n_classes else REGRESSION
    for name, valuator in valuators.items():
        start, valuator = time.perf_counter(), clone(valuator).set_params(task=task)
        valuator.random_state = problem.seed if valuator.random_state is None else valuator.random_state
        valuator.cv = TimeSeriesSplit() if valuator.cv is None and problem.folds.is_in_order else valuator.cv
        record(name, valuator.fit(X, y, **params).sample_weight_, start, valuator._corrections())
    if len(np.unique(y[trusted])) > 1:
        record("trusted rows only", own * trusted, time.perf_counter())
    count = round(min(results[name][2] for name in valuators) * len(y)) - trusted.sum()
    others = np.random.default_rng(problem.seed).permutation(np.flatnonzero(~trusted & (own > 0)))[:count]
    record("random subset", own * (trusted | np.isin(np.arange(len(y)), others)), time.perf_counter())
    return results


def compare(
    valuators: Valuators,
    estimator: BaseEstimator,
    X: Table,
    y: Column,
    *,
    scoring: Scoring = None,
    cv: CV = 5,
    n_jobs: int | None = None,
    random_state: Seed = None,
    **params: object,
) -> pd.DataFrame:
    """Cross-validate an estimator with each valuator's weights, and with the obvious alternatives.

    Rows are valued anew within each training fold. With ``trusted``, the test folds hold trusted rows only. Without,
    they hold wrong labels too, which understates any gain and can hide it under a probabilistic score.

    Parameters
    ----------
    valuators : valuator, list of them, or dict by name
        The methods to compare. They are cloned for each fold.
    estimator : estimator
        Put preprocessing inside it, as a Pipeline, so that it too is fitted within each fold.
    X, y : table and array-like of length n_samples
        All the rows, and their labels or targets.
    scoring : str or callable, default=None
        None is accuracy or R².
    cv : int, splitter or iterable of splits, default=5
        An int keeps copies of a row, and ``groups``, on one side. ``TimeSeriesSplit()`` tests forward in time, and
        tells the valuators without a ``cv`` that the rows are in order. If a valuator has such a splitter, it takes the
        place of an int here.
    n_jobs : int, default=None
        Folds run in parallel.
    random_state : int or RandomState, default=None
        Also seeds the valuators and estimators that have no seed.
    **params
        For the valuators' ``fit``: ``trusted``, ``X_val``, ``y_val``, ``sample_weight``, ``groups``, ``sources``,
        ``votes`` and ``probabilities``.

    Returns
    -------
    table : DataFrame
        A line for "no weighting", each valuator, "trusted rows only" and a "random subset" as small as the smallest
        that a valuator kept. ``gain`` is the ``score`` over no weighting, and ``gain_low`` and ``gain_high`` are its
        95% t interval over the folds, with Nadeau and Bengio's widening for their shared training rows.
        ``log_loss`` is there for an estimator with probabilities. ``rows`` is the share whose given labels keep any
        weight, and ``seconds`` is the time of valuing and training on one fold.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from skvalue import KNNShapley, compare
    >>> compare(KNNShapley(), DecisionTreeClassifier(), *load_iris(return_X_y=True)).index.tolist()
    ['no weighting', 'KNNShapley', 'random subset']
    """
    valuators = _named(valuators)
    if not valuators or not all(isinstance(valuator, BaseValuator) for valuator in valuators.values()):
        raise ValueError("valuators must hold at least one valuator of this package, and nothing else.")
    trusted, weights, groups = map(params.get, ("trusted", "sample_weight", "groups"))
    task, seed = task_of(estimator), draw_seed(random_state)
    problem = build_problem(X, y, task=task, trusted=trusted, sample_weight=weights, groups=groups, cv=cv, seed=seed)
    problem = _in_time(problem, valuators)
    scorer, folds = resolve_scorer(scoring or ("accuracy" if problem.n_classes else "r2")), _folds(problem)
    if len(folds) < 2:
        raise ValueError("An interval needs at least two folds with rows to test on. Raise cv, or trust more rows.")
    runs = parallel_map(_run_fold, [(valuators, estimator, scorer, problem, split, params) for split in folds], n_jobs)
    scores, losses, rows, seconds = (
        pd.DataFrame([{name: run[name][i] for name in run} for run in runs]) for i in range(4)
    )
    gains, overlap = scores.sub(scores[PLAIN], axis=0), np.mean([len(test) / len(train) for train, test in folds])
    margin = stats.t.ppf(0.975, len(folds) - 1) * gains.std() * np.sqrt(1 / len(folds) + overlap)
    gain = {"gain": gains.mean(), "gain_low": gains.mean() - margin, "gain_high": gains.mean() + margin}
    loss = {"log_loss": losses.mean()} if losses.notna().any(axis=None) else {}
    return pd.DataFrame({"score": scores.mean(), **gain, **loss, "rows": rows.mean(), "seconds": seconds.mean()})
