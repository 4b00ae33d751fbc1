"""Rows in order of time, and shifts that must not cost calibration."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter
from scipy.special import expit
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss
from sklearn.model_selection import TimeSeriesSplit
from sklearn.neighbors import KNeighborsClassifier

import skvalue as sv


def series(turn, n=2400, memory=0.0, seed=0):
    """Features, and a signal whose direction turns by ``turn`` radians over the rows."""
    rng, angles = np.random.default_rng(seed), np.linspace(0, turn, n)
    X = lfilter([np.sqrt(1 - memory**2)], [1, -memory], rng.normal(size=(n, 4)), axis=0)
    signal = np.cos(angles) * X[:, 0] + np.sin(angles) * X[:, 1]
    return X, signal, (rng.logistic(size=n) < 3 * signal).astype(int)


def in_order(*args):
    return sv.DVRLWeighter(*args, cv=TimeSeriesSplit(), random_state=0)


@pytest.mark.parametrize("estimator", [None, LogisticRegression()])
def test_old_rows_lose_weight_as_fast_as_they_go_stale(estimator):
    X, _, y = series(3)
    model = sv.ValuedClassifier(in_order(estimator), LogisticRegression()).fit(X[:2000], y[:2000])
    ours, plain = (
        log_loss(y[2000:], m.predict_proba(X[2000:])) for m in (model, LogisticRegression().fit(X[:2000], y[:2000]))
    )
    assert ours < 0.75 * plain
    assert model.valuator_.half_life_ < in_order(estimator).fit(*series(0.8, 2000)[::2]).half_life_


@pytest.mark.parametrize("estimator", [None, Ridge()])
def test_numeric_targets_go_stale_too(estimator):
    X, y, _ = series(3)
    model = sv.ValuedRegressor(in_order(estimator), Ridge()).fit(X[:2000], y[:2000])
    assert Ridge().fit(X[:2000], y[:2000]).score(X[2000:], y[2000:]) < 0.2 < 0.6 < model.score(X[2000:], y[2000:])


def test_rows_of_a_steady_series_keep_their_weight():
    X, _, y = series(0, 1500)
    fitted = in_order().fit(X, y)
    assert fitted.half_life_ == np.inf
    assert_allclose(fitted.sample_weight_.reshape(5, -1).mean(axis=1), 1, atol=0.01)


@pytest.mark.parametrize("as_validation", [False, True])
def test_the_latest_rows_of_a_series_are_no_other_domain(as_validation):
    X, _, y = series(3, 3400, memory=0.95)
    n = 2700 if as_validation else 3000
    latest = {"X_val": X[n:3000], "y_val": y[n:3000]} if as_validation else {"trusted": np.arange(n) >= 2700}
    model = sv.ValuedClassifier(sv.DVRLWeighter(random_state=0), LogisticRegression()).fit(X[:n], y[:n], **latest)
    ours, plain = (
        log_loss(y[3000:], m.predict_proba(X[3000:])) for m in (model, LogisticRegression().fit(X[:n], y[:n]))
    )
    assert not model.valuator_.shifted_
    assert ours < 0.9 * plain


@pytest.mark.parametrize("kind", [sv.DVRLWeighter, sv.KNNShapley])
def test_adapting_to_a_noisy_domain_makes_no_overconfident_model(kind):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(6000, 4)) + (np.arange(6000) >= 1500)[:, None] * [0, 0, 0, 2]
    y = (rng.random(6000) < expit(np.where(np.arange(6000) < 1500, X[:, 0], 0.5 * X[:, 0] + X[:, 1]))).astype(int)
    model = sv.ValuedClassifier(kind(random_state=0), LogisticRegression())
    model.fit(X[:1500], y[:1500], X_val=X[1500:2000], y_val=y[1500:2000])
    ours, plain = (
        log_loss(y[2000:], m.predict_proba(X[2000:])) for m in (model, LogisticRegression().fit(X[:1500], y[:1500]))
    )
    assert model.valuator_.auditor_.shifted_
    assert ours < plain


@pytest.mark.parametrize("told", ["compare", "valuator"])
def test_compare_tests_forward_in_time(told):
    # Only a row's neighbours in time give its label away.
    X = np.c_[np.arange(600), np.zeros(600)]
    y = np.random.default_rng(0).integers(2, size=60).repeat(10)
    shuffled, model = sv.LabelAuditor(random_state=0), KNeighborsClassifier(1)
    valuator, cv = (shuffled, TimeSeriesSplit(3)) if told == "compare" else (sv.LabelAuditor(cv=TimeSeriesSplit(3)), 5)
    assert sv.compare(valuator, model, X, y, cv=cv)["score"].max() < 0.7
    assert sv.compare(shuffled, model, X, y, random_state=0)["score"].min() > 0.85


def test_compare_shows_the_log_loss_and_passes_the_order_on():
    X, _, y = series(3, 1200)
    table = sv.compare(sv.DVRLWeighter(), LogisticRegression(), X, y, cv=TimeSeriesSplit(2), random_state=0)
    by_hand = [
        log_loss(y[b], LogisticRegression().fit(X[a], y[a]).predict_proba(X[b])) for a, b in TimeSeriesSplit(2).split(X)
    ]
    assert table["log_loss"]["no weighting"] == pytest.approx(np.mean(by_hand))
    assert table["log_loss"]["DVRLWeighter"] < np.mean(by_hand) - 0.03
    assert "log_loss" not in sv.compare(sv.KNNShapley(), Ridge(), X[:60], X[:60, 0], cv=2)
