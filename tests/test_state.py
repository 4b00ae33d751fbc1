"""Fits that are interrupted, run side by side, or stored."""

import pickle
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from conftest import curve, noisy
from numpy.testing import assert_array_equal
from sklearn import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import BayesianRidge, LogisticRegression
from sklearn.metrics import make_scorer, recall_score
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier
from spies import WAYS
from xgboost import XGBClassifier

import skvalue as sv
from skvalue.runtime import numerics
from skvalue.runtime.quiet import quiet

X, Y, WRONG, HELD = noisy(200, n_val=60)
PETS = np.array(["cat", "dog"])[Y]


def interrupt(*args, **kwargs):
    raise KeyboardInterrupt


def test_an_interrupted_refit_leaves_the_last_fit_whole(valuator, monkeypatch):
    before = valuator.fit(X[:60], PETS[:60]).report()
    monkeypatch.setattr(type(valuator), "_weigh", interrupt)
    with pytest.raises(KeyboardInterrupt):
        valuator.fit(X[:80, :3], Y[:80])
    assert valuator.report().equals(before)
    assert valuator.n_features_in_ == 5


def test_an_interrupted_refit_mixes_no_models(monkeypatch):
    meta, pipe = (
        way(sv.KNNShapley(), LogisticRegression()).fit(X, PETS) for way in (sv.ValuedClassifier, sv.make_pipeline)
    )
    before = meta.predict(X)
    monkeypatch.setattr(LogisticRegression, "fit", interrupt)
    for model in (meta, pipe):
        with pytest.raises(KeyboardInterrupt):
            model.fit(X, Y)
    assert_array_equal(meta.predict(X), before)
    assert set(meta.valuator_.report()["label"]) == {"cat", "dog"}
    with pytest.raises(NotFittedError):
        pipe.predict(X)


@pytest.mark.parametrize(
    "valuator",
    [
        sv.DVRLWeighter(max_iter=5, n_iter_no_change=None),
        sv.CheckSelSubsampler(max_iter=4),
        sv.GraNdSubsampler(n_runs=2, max_iter=2),
    ],
    ids=lambda valuator: type(valuator).__name__,
)
def test_fits_and_valuations_in_threads_match_serial_ones(valuator):
    def fit(seed):
        return clone(valuator).set_params(random_state=seed).fit(X, Y)

    serial = list(map(fit, range(4)))
    with ThreadPoolExecutor(4) as pool:
        assert_array_equal([each.values_ for each in pool.map(fit, range(4))], [each.values_ for each in serial])
        found = list(pool.map(serial[0].value_samples, [X + 1] * 8, [Y] * 8))
    assert_array_equal(found, [serial[0].value_samples(X + 1, Y)] * 8)


def test_the_threading_back_end_leaves_the_warning_filters():
    sv.DataBanzhaf(DecisionTreeClassifier(), max_fits=30).fit(X, Y)  # first imports add filters of their own
    before = list(warnings.filters)
    with joblib.parallel_config(backend="threading"):
        sv.DataBanzhaf(DecisionTreeClassifier(), max_fits=200, n_jobs=4).fit(X, Y)
    assert warnings.filters == before


def test_one_threads_silence_is_not_anothers(recwarn):
    with quiet():
        warnings.warn("hidden", stacklevel=1)
        other = threading.Thread(target=warnings.warn, args=["heard"])
        other.start()
        other.join()
    assert [str(warning.message) for warning in recwarn] == ["heard"]


@pytest.mark.parametrize(
    ("first", "second", "is_same"),
    [
        (lambda m, X, y: m.score(X, y), lambda m, X, y: -m.score(X, y), False),
        (make_scorer(recall_score), make_scorer(recall_score, pos_label=0), False),
        (make_scorer(recall_score), make_scorer(recall_score), True),
    ],
)
def test_a_warm_start_keeps_only_the_same_scorers_fits(first, second, is_same, monkeypatch):
    game = sv.DataBanzhaf(DecisionTreeClassifier(), scoring=first, max_fits=20, warm_start=True, random_state=0)
    game.fit(X, Y, **HELD).set_params(scoring=second)
    expected = clone(game).fit(X, Y, **HELD).values_
    if is_same:
        monkeypatch.setattr(DecisionTreeClassifier, "fit", interrupt)
    assert_array_equal(game.fit(X, Y, **HELD).values_, expected)


def test_grand_values_new_rows_as_it_values_its_own():
    sampler = sv.GraNdSubsampler(n_runs=1, random_state=0).fit(X, Y)
    assert sampler.value_samples(X, Y) == pytest.approx(sampler.values_, abs=1e-5)
    assert np.mean(sampler.value_samples(HELD["X_val"], 1 - HELD["y_val"]) < 0) > 0.8


def test_apples_gpu_is_refused_by_name(valuator):
    with pytest.raises(ValueError, match="Apple's GPUs lack"):
        valuator.set_params(device="mps").fit(X, Y)


def test_torch_keeps_to_one_thread_where_openmp_runtimes_clash(monkeypatch, request):
    request.addfinalizer(lambda before=torch.get_num_threads(): torch.set_num_threads(before))  # noqa: B008
    torch.set_num_threads(2)
    monkeypatch.setattr(numerics, "_runtimes_clash", lambda: True)
    with numerics.numerics():
        assert (torch.get_num_threads(), numerics.torch_threads()) == (1, 2)
    assert torch.get_num_threads() == 2


@pytest.mark.parametrize("model", [sv.DVRLWeighter(), sv.ValuedClassifier(), sv.make_pipeline(sv.TracIn())], ids=repr)
def test_a_pickle_of_another_version_says_so(model, monkeypatch):
    stored = pickle.dumps(model)
    monkeypatch.setattr(sv, "__version__", "9.0")
    with pytest.raises(pickle.UnpicklingError, match=r"pickled by skvalue 0\.\d.*this is version 9\.0"):
        pickle.loads(stored)


@WAYS
def test_an_export_is_small_and_answers_alike_without_torch(way, tmp_path):
    X, y, _, _ = noisy(3000)
    frame, booster = pd.DataFrame(X).add_prefix("x"), sv.make_pipeline(StandardScaler(), XGBClassifier(n_estimators=10))
    model = way(sv.DVRLWeighter(max_iter=0), booster).fit(frame, np.array(["cat", "dog"])[y])
    bare = len(pickle.dumps(XGBClassifier(n_estimators=10).fit(X, y)))
    assert len(pickle.dumps(model.export())) < 1.5 * bare
    joblib.dump((model.export(), frame, model.predict(frame), model.predict_proba(frame)), tmp_path / "model")
    script = """
import sys, joblib
model, X, labels, probabilities = joblib.load(sys.argv[1])
assert (model.predict(X) == labels).all() and (model.predict_proba(X) == probabilities).all()
assert not {"torch", "skorch"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "model"], check=True)


def test_the_models_attributes_and_options_pass_through():
    model = sv.ValuedRegressor(sv.KNNShapley(), BayesianRidge()).fit(*curve(100))
    assert model.coef_ is model.estimator_.coef_
    assert not hasattr(model, "feature_importances_")
    assert_array_equal(*(each.predict(curve(5)[0], return_std=True) for each in (model, model.estimator_)))
    boosted = sv.ValuedClassifier(sv.KNNShapley(), XGBClassifier(n_estimators=3)).fit(X, PETS)
    assert_array_equal(boosted.feature_importances_, boosted.estimator_.feature_importances_)
    assert_array_equal(boosted.predict(X, output_margin=True), boosted.estimator_.predict(X, output_margin=True))
