"""Cross-validated comparison of valuators with the simple things that one could do instead."""

import time
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.base import clone
from sklearn.metrics import log_loss
from sklearn.model_selection import TimeSeriesSplit
from sklearn.utils.parallel import Parallel, delayed

from skvalue.base import BaseValuator, draw_seed, task_of
from skvalue.data import Problem, Split, build_problem
from skvalue.data.folds import DEFAULT_FOLDS
from skvalue.data.rows import take_params
from skvalue.data.targets import CLASSIFICATION, REGRESSION
from skvalue.games.base import GameValuator
from skvalue.utility.fitting import fit_weighted, repeatable
from skvalue.utility.relabelling import Corrections

PLAIN = "no weighting"


def _named(valuators: Any) -> dict[str, Any]:
    if isinstance(valuators, Mapping):
        return dict(valuators)
    listed = [valuators] if isinstance(valuators, BaseValuator) else list(valuators)
    names = [type(valuator).__name__ for valuator in listed]
    return {f"{n} {i + 1}" if names.count(n) > 1 else n: v for i, (n, v) in enumerate(zip(names, listed, strict=True))}


def _in_time(problem: Problem, valuators: dict[str, Any]) -> Problem:
    """Where ``cv`` leaves the folds open, follow a valuator that was told that the rows are in order of time."""
    if problem.given_splits is not None:
        return problem
    own = (problem.with_cv(v.cv) for v in valuators.values() if hasattr(v.cv, "split"))
    return next((other for other in own if other.is_in_order), problem)


def _folds(problem: Problem) -> list[Split]:
    """Test on trusted rows if there are any, and never train on a test row's copies or group."""
    rows, trusted = np.arange(problem.n_rows), problem.trusted
    if not trusted.any():
        return problem.cross_splits(rows)
    if problem.given_splits is not None:
        splits = [Split(train, test[trusted[test]]) for train, test in problem.given_splits if trusted[test].any()]
        return problem.cross_splits(rows) if problem.is_in_order and len(splits) < 2 else splits
    tests = (split.judges for split in problem.runs(rows[trusted], problem.cv or DEFAULT_FOLDS))
    splits = [Split(rows[~np.isin(problem.units[rows], problem.units[test])], test) for test in tests]
    return [split for split in splits if len(split.train)]


def _run_fold(
    valuators: dict[str, Any], estimator: Any, scorer: Any, problem: Problem, split: Split, params: dict[str, Any]
) -> dict[str, tuple[float, float, float, float]]:
    """Return each method's score, log loss, share of rows used, and seconds."""
    (X, y), test = ((problem.take(rows), problem.codec.decode(problem.y[rows])) for rows in split)
    own, trusted, results = problem.weights[split.train], problem.trusted[split.train], {}
    params = take_params(params, problem.n_rows, split.train)

    def record(name: str, weights: np.ndarray, start: float, corrections: Corrections | None = None) -> None:
        model = fit_weighted(repeatable(estimator, problem.seed), X, y, weights, problem.codec.classes, corrections)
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
        valuator.cv = TimeSeriesSplit() if valuator.cv is None and problem.is_in_order else valuator.cv
        taken = {key: value for key, value in params.items() if key != "sources" or isinstance(valuator, GameValuator)}
        record(name, valuator.fit(X, y, **taken).sample_weight_, start, valuator._corrections)
    if len(np.unique(y[trusted])) > 1:
        record("trusted rows only", own * trusted, time.perf_counter())
    count = round(min(results[name][2] for name in valuators) * len(y)) - trusted.sum()
    others = np.random.default_rng(problem.seed).permutation(np.flatnonzero(~trusted & (own > 0)))[:count]
    record("random subset", own * (trusted | np.isin(np.arange(len(y)), others)), time.perf_counter())
    return results


def compare(
    valuators: Any,
    estimator: Any,
    X: Any,
    y: Any,
    *,
    scoring: Any = None,
    cv: Any = 5,
    n_jobs: int | None = None,
    random_state: Any = None,
    **params: Any,
) -> pd.DataFrame:
    """Cross-validate an estimator with each valuator's weights, and with the obvious alternatives.

    Rows are valued anew within each training fold. With ``trusted``, the test folds hold trusted rows only. Without,
    they hold wrong labels too, which understates any gain and can hide it under a probabilistic score.

    Parameters
    ----------
    valuators : valuator, list of them, or dict by name
    estimator : estimator
        Put preprocessing inside it, as a Pipeline, so that it too is fitted within each fold.
    X, y
        All the rows.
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
        ``probabilities``.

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
    from skvalue.utility.scoring import resolve_scorer

    valuators = _named(valuators)
    if not valuators or not all(isinstance(valuator, BaseValuator) for valuator in valuators.values()):
        raise ValueError("valuators must hold at least one valuator of this package, and nothing else.")
    known = {name: params.get(name) for name in ("trusted", "sample_weight", "groups")}
    problem = build_problem(X, y, task=task_of(estimator), cv=cv, seed=draw_seed(random_state), **known)
    problem = _in_time(problem, valuators)
    scorer, folds = resolve_scorer(scoring or ("accuracy" if problem.n_classes else "r2")), _folds(problem)
    if len(folds) < 2:
        raise ValueError("An interval needs at least two folds with rows to test on. Raise cv, or trust more rows.")
    runs = Parallel(n_jobs)(delayed(_run_fold)(valuators, estimator, scorer, problem, split, params) for split in folds)
    scores, losses, rows, seconds = (
        pd.DataFrame([{name: run[name][i] for name in run} for run in runs]) for i in range(4)
    )
    gains, overlap = scores.sub(scores[PLAIN], axis=0), np.mean([len(test) / len(train) for train, test in folds])
    margin = stats.t.ppf(0.975, len(folds) - 1) * gains.std() * np.sqrt(1 / len(folds) + overlap)
    gain = {"gain": gains.mean(), "gain_low": gains.mean() - margin, "gain_high": gains.mean() + margin}
    loss = {"log_loss": losses.mean()} if losses.notna().any(axis=None) else {}
    return pd.DataFrame({"score": scores.mean(), **gain, **loss, "rows": rows.mean(), "seconds": seconds.mean()})
