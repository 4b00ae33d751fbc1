"""What every valuator promises."""

import gc
import pickle
import subprocess
import sys

import cloudpickle
import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from conftest import VALUATORS, blobs, curve, noisy
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import clone
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold, TimeSeriesSplit
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_info

import skvalue as sv
from skvalue.data import Problem
from skvalue.games.base import GameValuator


def assert_contract(fitted, n, trusted=None):
    trusted = np.zeros(n, bool) if trusted is None else trusted
    assert fitted.values_.shape == fitted.sample_weight_.shape == fitted.flagged_.shape == (n,)
    assert np.isfinite(fitted.values_).all()
    assert fitted.sample_weight_.min() >= 0
    assert fitted.sample_weight_.mean() == pytest.approx(1)
    assert_array_equal(fitted.sample_indices_, np.flatnonzero(fitted.sample_weight_))
    assert_array_equal(fitted.trusted_, trusted)
    assert not fitted.flagged_[trusted].any()
    assert (fitted.values_[trusted] == (0 if isinstance(fitted, GameValuator) else fitted.values_.max())).all()
    assert fitted.n_iter_ >= 0
    assert fitted.n_fits_ >= 0


@settings(max_examples=70, deadline=None, derandomize=True, database=None)
@given(
    valuator=st.sampled_from(VALUATORS),
    n=st.integers(20, 70),
    width=st.integers(1, 6),
    n_classes=st.sampled_from([0, 2, 3, 5]),
    reference=st.sampled_from(["trusted", "validation", "both", "none"]),
    weighted=st.booleans(),
    grouped=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_contract_holds_on_any_data(valuator, n, width, n_classes, reference, weighted, grouped, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n + 10, width)).round(seed % 3)
    y = (
        np.argsort(np.argsort(X[:, 0] + rng.normal(size=n + 10))) * n_classes // (n + 10)
        if n_classes
        else X[:, 0] + rng.normal(size=n + 10)
    )
    trusted = np.arange(n) < 6 * (reference in ("trusted", "both"))
    data = {"X_val": X[n:], "y_val": y[n:]} if reference in ("validation", "both") else {}
    data["sample_weight"] = np.r_[np.ones(8), rng.choice([0, 0.5, 1, 3], n - 8)] if weighted else None
    data["groups"] = np.arange(n) % 7 if grouped else None
    fitted = clone(valuator).set_params(random_state=seed).fit(X[:n], y[:n], trusted=trusted, **data)
    assert_contract(fitted, n, trusted)
    assert fitted.sample_weight_[trusted].all()
    if weighted:
        assert not fitted.sample_weight_[data["sample_weight"] == 0].any()


def test_wrong_labels_are_flagged_and_clean_data_is_not(valuator):
    X, y, wrong, held = noisy(300, n_val=100)
    flagged = valuator.fit(X, y, **held).flagged_
    assert flagged[wrong].mean() > 0.5
    assert flagged[~wrong].mean() < 0.03
    assert valuator.sample_weight_[flagged].mean() < 0.1
    assert valuator.fit(*blobs(300)).flagged_.mean() < 0.02


def test_a_methods_own_values_rank_wrong_labels(valuator):
    X, y, wrong, held = noisy(120, n_val=100, n_classes=3)
    if isinstance(valuator, sv.KCenterSubsampler):  # it knows no labels, and values the outlying rows
        X[wrong] *= 3
    settings = {"auditor": None, "max_fits": None, "max_iter": None, "n_iter_no_change": None}
    valuator.set_params(**{name: value for name, value in settings.items() if name in valuator.get_params()})
    if isinstance(valuator, sv.DVRLWeighter):
        valuator.set_params(max_iter=60)
    sign = 1 if isinstance(valuator, sv.KCenterSubsampler | sv.GraNdSubsampler) else -1
    assert roc_auc_score(wrong, sign * valuator.fit(X, y, **held).values_) > 0.75


def test_fit_is_repeatable_and_touches_nothing(valuator):
    X, y, _, held = noisy(80, n_val=30)
    weights = np.linspace(1, 2, 80)
    for array in (X, y, weights, *held.values()):
        array.setflags(write=False)

    def state():
        legacy = np.random.get_state()  # noqa: NPY002
        return legacy[1].tolist(), legacy[2], torch.get_rng_state().tolist(), torch.get_num_threads(), threadpool_info()

    first = clone(valuator).fit(X, y, sample_weight=weights, **held)
    before = state()
    second = valuator.fit(X, y, sample_weight=weights, **held)
    clone(valuator).set_params(random_state=None).fit(X, y)
    assert state() == before
    assert_array_equal(first.values_, second.values_)
    assert_array_equal(first.sample_weight_, second.sample_weight_)


def test_users_weights_multiply_in():
    X, y = blobs(100, sep=4)
    weights = np.linspace(1, 3, 100)
    assert_allclose(sv.DVRLWeighter(random_state=0).fit(X, y, sample_weight=weights).sample_weight_, weights / 2)


@pytest.mark.parametrize("cv", [GroupKFold(3), TimeSeriesSplit(3)], ids=["groups", "time"])
def test_a_splitter_gives_every_row_a_value(valuator, cv):
    X, y, _, _ = noisy(60)
    groups = np.arange(60) // 4 if isinstance(cv, GroupKFold) else None
    assert_contract(valuator.set_params(cv=cv).fit(X, y, groups=groups), 60)


def test_round_trips_in_a_new_process(tmp_path):
    X, y, _, _ = noisy(60)
    fitted = [clone(valuator).set_params(random_state=0).fit(X, y) for valuator in VALUATORS]
    joblib.dump((X, y, pickle.dumps(fitted), cloudpickle.dumps(fitted), fitted), tmp_path / "saved")
    script = """
import pickle, sys, joblib, numpy as np
from sklearn import clone
X, y, first, second, fitted = joblib.load(sys.argv[1])
for a, b, c in zip(pickle.loads(first), pickle.loads(second), fitted):
    assert a.report().equals(b.report())
    np.testing.assert_allclose(clone(c).fit(X, y).values_, a.values_, atol=1e-4)
    if hasattr(a, "value_samples"):
        np.testing.assert_array_equal(a.value_samples(X + 1, y), c.value_samples(X + 1, y))
"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "saved"], check=True)


@pytest.mark.parametrize("make", [blobs, curve])
def test_working_copies_of_the_data_are_freed_as_fit_ends(valuator, make):
    def n_problems():
        return sum(type(thing) is Problem for thing in gc.get_objects())

    valuator.fit(*make(60))  # torch's first imports hold on to their callers' frames
    gc.disable()
    try:
        before = n_problems()
        valuator.fit(*make(60))
        assert n_problems() == before
    finally:
        gc.enable()


def test_import_loads_neither_torch_nor_xgboost():
    script = "import skvalue, sys; assert not {'torch', 'xgboost', 'skorch', 'matplotlib'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


def with_entry(array, value):
    array = array.astype(float)
    array.flat[3] = value
    return array


X, Y = blobs(40)
BAD_INPUT = {
    "y contains NaN": (X, with_entry(Y, np.nan), {}),
    "y contains infinity": (X, with_entry(Y, np.inf), {}),
    "X contains infinity": (with_entry(X, np.inf), Y, {}),
    "y has only one class": (X, Y * 0, {}),
    "X has 0 samples": (X[:0], Y[:0], {}),
    "y has shape": (X, Y[1:], {}),
    "trusted has shape": (X, Y, {"trusted": [0, 1]}),
    "trusted must be a mask": (X, Y, {"trusted": np.arange(40)}),
    "trusted marks every row": (X, Y, {"trusted": np.ones(40)}),
    "X_val and y_val go together": (X, Y, {"X_val": X}),
    "X_val has 4 features": (X, Y, {"X_val": X[:, 1:], "y_val": Y}),
    "names of X_val": (pd.DataFrame(X), Y, {"X_val": pd.DataFrame(X).iloc[:, ::-1], "y_val": Y}),
    "dtypes of X_val": (pd.DataFrame(X), Y, {"X_val": pd.DataFrame(X).map(lambda x: "ab"[x > 0]), "y_val": Y}),
    "y and y_val": (X, Y, {"X_val": X, "y_val": Y.astype(str)}),
    "sample_weight has negative": (X, Y, {"sample_weight": -np.ones(40)}),
    "groups has shape": (X, Y, {"groups": [1]}),
    "at least two groups": (X, Y, {"groups": np.zeros(40)}),
}


@pytest.mark.parametrize("message", BAD_INPUT)
def test_bad_input_is_named(valuator, message):
    X, y, params = BAD_INPUT[message]
    with pytest.raises(ValueError, match=message):
        valuator.fit(X, y, **params)


@pytest.mark.parametrize(
    ("name", "value"), [("scoring", "acuracy"), ("subset_size", 41), ("device", "gpu"), ("objective", "fair")]
)
def test_bad_parameters_are_named(name, value):
    for valuator in (valuator for valuator in VALUATORS if name in valuator.get_params()):
        with pytest.raises(ValueError, match=name):
            clone(valuator).set_params(**{name: value}).fit(X, Y)


def test_a_missed_scaler_draws_a_warning():
    with pytest.warns(UserWarning, match="exactly standardised"):
        sv.KNNShapley().fit(StandardScaler().fit_transform(X), Y, X_val=X * 50 + 100, y_val=Y)


def test_report_keeps_the_index_and_sums_up():
    X, y, _, _ = noisy(60)
    y = pd.Series(np.array(["ham", "spam"])[y], index=np.arange(60)[::-1] // 2)
    fitted = sv.DULShapley(random_state=0).fit(X, y, sources=np.arange(60) % 3, trusted=np.arange(60) < 15)
    report = fitted.report()
    assert report.index.equals(y.index)
    assert list(report) == [
        "value",
        "stderr",
        "weight",
        "flagged",
        "trusted",
        "label",
        "suggested",
        "confidence",
        "copy_of",
        "copies_disagree",
    ]
    assert fitted.report(by="class")["rows"].to_dict() == y.value_counts().to_dict()
    assert_allclose(fitted.report(by="source")["value"], fitted.source_values_)
    with pytest.raises(ValueError, match="by='source'"):
        sv.KNNShapley().fit(*curve(30)).report(by="source")


def test_transform_changes_nothing_and_names_pass_through(valuator):
    X, y, _, _ = noisy(60)
    frame = pd.DataFrame(X, columns=list("abcde"))
    assert valuator.fit(frame, y).transform(frame) is frame
    assert valuator.get_feature_names_out().tolist() == list("abcde")
    assert isinstance(valuator.set_output(transform="pandas").fit(X, y).transform(X), pd.DataFrame)


@pytest.mark.parametrize(
    ("y", "task"),
    [
        (np.arange(300) % 3, "classification"),
        (np.arange(3000) % 100, "classification"),
        (np.arange(300) % 3 * 10 + 10, "classification"),
        (np.r_[np.arange(299) % 8, 8], "classification"),
        (np.random.default_rng(0).integers(100, 900, 300) * 100, "regression"),
        (np.random.default_rng(0).poisson(3, 300), "regression"),
        (np.arange(300) % 3 / 2, "regression"),
    ],
)
def test_task_follows_y(y, task):
    assert sv.KNNShapley().fit(np.random.default_rng(0).random((len(y), 1)), y).task_ == task
