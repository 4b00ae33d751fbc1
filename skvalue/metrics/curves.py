"""Checks of a valuation by refitting. A curve is a DataFrame with a share of the rows as its index."""

from collections.abc import Callable, Sequence
from numbers import Integral, Real

import numpy as np
import pandas as pd
from scipy.stats import spearmanr
from sklearn.base import BaseEstimator, clone
from sklearn.utils import check_scalar

from skvalue._sklearn import num_samples
from skvalue._typing import Column, Scoring, Seed, Table
from skvalue.adapters.kinds import task_of
from skvalue.base import BaseValuator
from skvalue.data import Split, build_problem
from skvalue.data.rows import check_mask, column, indexable, take
from skvalue.runtime.seeds import draw_seed
from skvalue.selection.base import Subsampler
from skvalue.utility.choice import make_utility

N_RANDOM = 5  # orders that a random curve is the mean of


def _read_values(values: Column | BaseValuator, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the values, and the mask of the trusted rows if they come from a valuator."""
    trusted = getattr(values, "trusted_", np.zeros(n_rows, bool))
    return column(getattr(values, "values_", values), "values", n_rows).astype(float), trusted


def _read_shares(shares: Column | None, default: Column) -> np.ndarray:
    shares = np.asarray(default if shares is None else shares, float)
    if shares.ndim != 1 or not len(shares) or shares.min() < 0 or shares.max() > 1:
        raise ValueError("shares must be a list of numbers between 0 and 1.")
    return shares


def _subset_scorer(
    estimator: BaseEstimator,
    X: Table,
    y: Column,
    X_test: Table,
    y_test: Column,
    scoring: Scoring,
    n_jobs: int | None,
    seed: int,
) -> Callable[[Sequence[np.ndarray]], np.ndarray]:
    """Return a function from masks over X to scores on the test rows."""
    problem = build_problem(X, y, task=task_of(estimator), X_val=X_test, y_val=y_test, seed=seed)
    utility, split = make_utility(problem, estimator, scoring, n_jobs=n_jobs), Split(problem.pool, problem.reference)

    def scores(masks: Sequence[np.ndarray]) -> np.ndarray:
        found = utility(np.array(masks), split)
        utility.warn_of_failures()
        return found

    return scores


def _ordered_curves(
    values: Column | BaseValuator,
    n_rows: int,
    scores: Callable[[Sequence[np.ndarray]], np.ndarray],
    shares: np.ndarray,
    seed: int,
    removing: bool,
) -> pd.DataFrame:
    values, trusted = _read_values(values, n_rows)
    rng, rows = np.random.default_rng(seed), np.flatnonzero(~trusted)
    shuffled = [rng.permutation(rows) for _ in range(N_RANDOM)]
    rising = shuffled[0][np.argsort(values[shuffled[0]], kind="stable")]  # ties in no telling order
    masks = [
        trusted | (np.isin(np.arange(n_rows), order[: round(share * len(rows))]) != removing)
        for order in (rising[::-1], rising, *shuffled)
        for share in shares
    ]
    highest, lowest, *random = scores(masks).reshape(-1, len(shares))
    curves = {"highest first": highest, "lowest first": lowest, "random": np.mean(random, axis=0)}
    return pd.DataFrame(curves, pd.Index(shares, name=f"share of rows {'removed' if removing else 'added'}"))


def removal_curve(
    values: Column | BaseValuator,
    estimator: BaseEstimator,
    X: Table,
    y: Column,
    X_test: Table,
    y_test: Column,
    *,
    scoring: Scoring = None,
    shares: Column | None = None,
    n_jobs: int | None = None,
    random_state: Seed = None,
) -> pd.DataFrame:
    """Score an estimator as rows are removed in order of value.

    Good values make the score rise as the lowest go, and fall fast as the highest go.

    Parameters
    ----------
    values : array-like of shape (n_samples,), or a fitted valuator
        A valuator's trusted rows are always trained on.
    estimator : estimator or None
        Refitted for each point; None is the built-in linear predictor.
    X, y : table and array-like of length n_samples
        The rows to choose from, and their labels or targets.
    X_test, y_test : like X and y
        Rows with right labels that took no part in the valuation.
    scoring : str or callable, default=None
        Any scikit-learn scorer. None is accuracy or R², and the Brier score for the built-in classifier.
    shares : array-like, default=None
        None is 0 to 0.5 in steps of 0.05.
    n_jobs : int, default=None
        Workers for the refits.
    random_state : int or RandomState, default=None
        Seeds the random controls, and an estimator that has no seed.

    Returns
    -------
    curves : DataFrame
        The columns are "highest first", "lowest first" and "random", the mean of five random orders.
    """
    seed, shares = draw_seed(random_state), _read_shares(shares, np.linspace(0, 0.5, 11))
    scores = _subset_scorer(estimator, X, y, X_test, y_test, scoring, n_jobs, seed)
    return _ordered_curves(values, num_samples(X), scores, shares, seed, removing=True)


def addition_curve(
    values: Column | BaseValuator,
    estimator: BaseEstimator,
    X: Table,
    y: Column,
    X_test: Table,
    y_test: Column,
    *,
    scoring: Scoring = None,
    shares: Column | None = None,
    n_jobs: int | None = None,
    random_state: Seed = None,
) -> pd.DataFrame:
    """Score an estimator as rows are added in order of value, starting from the trusted ones.

    Parameters
    ----------
    values : array-like of shape (n_samples,), or a fitted valuator
        A valuator's trusted rows are always trained on.
    estimator : estimator or None
        Refitted for each point; None is the built-in linear predictor.
    X, y : table and array-like of length n_samples
        The rows to choose from, and their labels or targets.
    X_test, y_test : like X and y
        Rows with right labels that took no part in the valuation.
    scoring : str or callable, default=None
        Any scikit-learn scorer. None is accuracy or R², and the Brier score for the built-in classifier.
    shares : array-like, default=None
        None is 0.1 to 1 in steps of 0.1.
    n_jobs : int, default=None
        Workers for the refits.
    random_state : int or RandomState, default=None
        Seeds the random controls, and an estimator that has no seed.

    Returns
    -------
    curves : DataFrame
        The columns are "highest first", "lowest first" and "random", the mean of five random orders.
    """
    seed, shares = draw_seed(random_state), _read_shares(shares, np.linspace(0.1, 1, 10))
    scores = _subset_scorer(estimator, X, y, X_test, y_test, scoring, n_jobs, seed)
    return _ordered_curves(values, num_samples(X), scores, shares, seed, removing=False)


def datamodeling_score(
    values: Column | BaseValuator,
    estimator: BaseEstimator,
    X: Table,
    y: Column,
    X_test: Table,
    y_test: Column,
    *,
    scoring: Scoring = None,
    n_subsets: int = 200,
    share: float = 0.5,
    n_jobs: int | None = None,
    random_state: Seed = None,
) -> float:
    """How well the sum of a random subset's values predicts the score of an estimator that is trained on it.

    Parameters
    ----------
    values : array-like of shape (n_samples,), or a fitted valuator
        A valuator's trusted rows are always trained on.
    estimator : estimator or None
        Refitted for each subset; None is the built-in linear predictor.
    X, y : table and array-like of length n_samples
        The rows that were valued, and their labels or targets.
    X_test, y_test : like X and y
        The rows that they were valued against, to check the values; or others, to see whether they carry over.
    scoring : str or callable, default=None
        Any scikit-learn scorer. None is the log loss for a classifier with probabilities, and else accuracy or R².
    n_subsets : int, default=200
        The result's standard error is about one over the root of this.
    share : float, default=0.5
        Of the untrusted rows in each subset.
    n_jobs : int, default=None
        Workers for the refits.
    random_state : int or RandomState, default=None
        Seeds the subsets, and an estimator that has no seed.

    Returns
    -------
    score : float
        Spearman's rank correlation: one is perfect, and values that say nothing get about zero.

    Examples
    --------
    >>> from sklearn.datasets import make_regression
    >>> from sklearn.linear_model import Ridge
    >>> from skvalue import DataBanzhaf
    >>> from skvalue.metrics import datamodeling_score
    >>> X, y = make_regression(300, 5, noise=30, random_state=0)
    >>> game = DataBanzhaf(Ridge(), random_state=0).fit(X[:100], y[:100], X_val=X[100:], y_val=y[100:])
    >>> datamodeling_score(game, Ridge(), X[:100], y[:100], X[100:], y[100:], random_state=1) > 0.5
    True
    """
    check_scalar(n_subsets, "n_subsets", Integral, min_val=3)
    check_scalar(share, "share", Real, min_val=0, max_val=1, include_boundaries="neither")
    (values, trusted), seed = _read_values(values, num_samples(X)), draw_seed(random_state)
    scoring = "neg_log_loss" if scoring is None and hasattr(estimator, "predict_proba") else scoring
    masks, is_taken = np.tile(trusted, (n_subsets, 1)), np.arange(np.sum(~trusted)) < share * np.sum(~trusted)
    masks[:, ~trusted] = np.random.default_rng(seed).permuted(np.tile(is_taken, (n_subsets, 1)), axis=1)
    scores = _subset_scorer(estimator, X, y, X_test, y_test, scoring, n_jobs, seed)(list(masks))
    sums = [values[mask].sum() for mask in masks]
    return float(spearmanr(sums, scores).statistic) if np.ptp(values[~trusted]) and np.ptp(scores) else 0.0


def discovery_curve(values: Column | BaseValuator, corrupted: Column, *, shares: Column | None = None) -> pd.DataFrame:
    """The share of the corrupted rows that is found by inspecting rows from the lowest value up.

    Parameters
    ----------
    values : array-like of shape (n_samples,), or a fitted valuator
        A valuator's trusted rows are left out. Tied rows count as inspected in equal parts.
    corrupted : boolean array-like of shape (n_samples,)
        Mask of the rows that are known to be bad.
    shares : array-like, default=None
        None is 0 to 1 in steps of 0.02.

    Returns
    -------
    curves : DataFrame
        The columns are "lowest first", "perfect" and "random".

    Examples
    --------
    >>> from skvalue.metrics import discovery_curve
    >>> discovery_curve([0.1, 0.9, 0.2, 0.8], [True, False, False, True], shares=[0.25, 0.75])["lowest first"].tolist()
    [0.5, 1.0]
    """
    values, trusted = _read_values(values, num_samples(corrupted))
    corrupted = check_mask(corrupted, "corrupted", len(values))[~trusted]
    if not corrupted.any():
        raise ValueError("corrupted marks no untrusted row, so there is nothing to discover.")
    shares, levels = _read_shares(shares, np.linspace(0, 1, 51)), np.unique(values[~trusted], return_inverse=True)[1]
    seen, found = (np.r_[0, np.bincount(levels, w).cumsum()] / w.sum() for w in (np.ones(len(levels)), 1.0 * corrupted))
    curves = {"lowest first": np.interp(shares, seen, found), "perfect": np.minimum(shares / corrupted.mean(), 1)}
    return pd.DataFrame(curves | {"random": shares}, pd.Index(shares, name="share of rows inspected"))


def subset_size_curve(
    subsampler: Subsampler,
    estimator: BaseEstimator,
    X: Table,
    y: Column,
    X_test: Table,
    y_test: Column,
    *,
    scoring: Scoring = None,
    shares: Column | None = None,
    n_jobs: int | None = None,
    random_state: Seed = None,
    **params: object,
) -> pd.DataFrame:
    """Score an estimator on a subsampler's choice at each size. The subsampler is fitted once.

    Parameters
    ----------
    subsampler : subsampler
        Cloned before fitting.
    estimator : estimator or None
        Refitted for each point; None is the built-in linear predictor.
    X, y : table and array-like of length n_samples
        The rows to choose from, and their labels or targets.
    X_test, y_test : like X and y
        Rows with right labels that took no part in the valuation.
    scoring : str or callable, default=None
        Any scikit-learn scorer. None is accuracy or R², and the Brier score for the built-in classifier.
    shares : array-like, default=None
        None is 0.02, 0.05, 0.1, 0.2 and 0.5.
    n_jobs : int, default=None
        Workers for the refits.
    random_state : int or RandomState, default=None
        Seeds the random controls, and an estimator that has no seed.
    **params
        For the subsampler's ``fit``. Trusted rows come on top of every subset.

    Returns
    -------
    curves : DataFrame
        The columns are "selected", "random" and "all rows".
    """
    seed, shares = draw_seed(random_state), _read_shares(shares, [0.02, 0.05, 0.1, 0.2, 0.5])
    scores, rng = _subset_scorer(estimator, X, y, X_test, y_test, scoring, n_jobs, seed), np.random.default_rng(seed)
    fitted = clone(subsampler).fit(X, y, **params)
    rows, masks = np.flatnonzero(~fitted.trusted_), []
    pool = take(indexable(X), rows), take(indexable(y), rows)
    for share in shares:
        chosen = rows[fitted.set_params(subset_size=float(share)).select(*pool)]
        subsets = chosen, *(rng.choice(rows, len(chosen), replace=False) for _ in range(N_RANDOM))
        masks += [fitted.trusted_ | np.isin(np.arange(num_samples(X)), subset) for subset in subsets]
    *found, full = scores([*masks, np.ones(num_samples(X), bool)])
    selected, *random = np.reshape(found, (len(shares), -1)).T
    curves = {"selected": selected, "random": np.mean(random, axis=0), "all rows": full}
    return pd.DataFrame(curves, pd.Index(shares, name="subset size"))
