"""Weights reach the model, in each of the three ways to train."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import blobs, curve, name_of, noisy
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import clone, pipeline
from sklearn.base import is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_predict, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC
from skorch import NeuralNetClassifier, NeuralNetRegressor
from spies import WAYS, FirstColumn, Spy, in_pipeline, innermost
from xgboost import XGBClassifier

import skvalue as sv
from skvalue.adapters.boosting import Binner
from skvalue.weighting.resampling import choose_donors

EVEN_ODDS = "this draw fits two clean groups, each 85% of one class, as well as it fits errors"
NESTINGS = {
    "": lambda spy: spy,
    "spy__": lambda spy: pipeline.make_pipeline(FunctionTransformer(), spy),
    "inner__spy__": lambda spy: pipeline.Pipeline([("inner", pipeline.make_pipeline(spy))]),
    "search": lambda spy: GridSearchCV(spy, {"knob": [0, 1]}, cv=2),
}


@WAYS
@pytest.mark.parametrize("prefix", NESTINGS)
def test_weights_and_arguments_match_their_rows(way, prefix, routing):
    X, y = blobs(80)
    own, spy, valuator = np.linspace(1, 2, 80), Spy(), FirstColumn()
    tag = prefix.removeprefix("search") + "tag"
    tag = "tag" if routing else tag if way is sv.ValuedClassifier else f"model__{tag}"
    if routing:
        spy.set_fit_request(tag=True, sample_weight=True)
        valuator.set_fit_request(sample_weight=True)
    spy = innermost(way(valuator, NESTINGS[prefix](spy)).fit(X, y, sample_weight=own, **{tag: np.arange(80)}))
    assert_array_equal(spy.tag_, np.flatnonzero(X[:, 0] > 0))
    assert_array_equal(spy.X_, X[spy.tag_])
    expected = X[:, 0].clip(min=0) * own
    assert_allclose(spy.weights_, expected[spy.tag_] / expected.mean())


@WAYS
def test_rows_without_weight_have_no_effect(way, routing):
    X, y = blobs(80)
    garbage = X.copy()
    garbage[X[:, 0] < 0, 1:] = 1e6
    model = pipeline.make_pipeline(StandardScaler(), LogisticRegression())
    first, second = (way(FirstColumn(), clone(model)).fit(rows, y).predict_proba(X) for rows in (X, garbage))
    assert_array_equal(first, second)


@WAYS
def test_an_estimator_without_weights_gets_rows_by_weight_and_once(way):
    X, y = blobs(400)
    X[:, 0] = np.tile([0, 0.25, 1, 1, 1], 80)
    model = way(FirstColumn(), KNeighborsClassifier()).fit(X, y)
    rows = (model.estimator_ if hasattr(model, "estimator_") else model[-1])._fit_X
    assert len(np.unique(rows, axis=0)) == len(rows)
    assert pd.Series(rows[:, 0]).value_counts().to_dict() == {1: 240, 0.25: 20}


@WAYS
@pytest.mark.parametrize("estimator", [XGBClassifier(n_estimators=5), SVC(), LogisticRegression()], ids=name_of)
def test_a_class_that_lost_its_rows_is_still_known(way, estimator):
    X, y = blobs(90, 3, sep=4)
    X[:, 0], names = y != 1, np.array(["a", "b", "c"])
    model = pickle.loads(pickle.dumps(way(FirstColumn(), clone(estimator)).fit(X, names[y])))
    assert model.classes_.tolist() == ["a", "b", "c"]
    assert_array_equal(model.predict(X[y != 1]), names[y[y != 1]])
    scores = model.predict_proba(X) if hasattr(estimator, "predict_proba") else model.decision_function(X)
    assert_array_equal(names[scores.argmax(axis=1)], model.predict(X))
    assert_array_equal(clone(model).fit(X, names[y]).predict(X), model.fit(X, names[y]).predict(X))


@pytest.mark.parametrize("last", [False, True], ids=["step", "meta-estimator"])
def test_x_val_is_preprocessed_like_x(last, routing):
    X, y = blobs(120)
    X = X * 100 + 50
    steps = [sv.ValuedClassifier(FirstColumn(), Spy())] if last else [FirstColumn(), Spy()]
    sv.make_pipeline(StandardScaler(), *steps).fit(X[:80], y[:80], X_val=X[80:], y_val=y[80:])
    assert_allclose(FirstColumn.fits[-1].X_val, StandardScaler().fit(X[:80]).transform(X[80:]))


def test_x_val_as_long_as_x_stays_aligned_in_a_search(routing):
    X, y = blobs(120)
    search = GridSearchCV(sv.make_pipeline(FirstColumn(), Spy()), {"spy__knob": [0]}, cv=2, refit=False)
    search.fit(X[:60], y[:60], X_val=X[60:], y_val=y[60:])
    problem = FirstColumn.fits[-1]
    rows = [X[:, 0].tolist().index(value) for value in problem.X_val[:, 0]]
    assert_array_equal(problem.y[problem.n_rows :], y[rows])


def test_memory_values_the_rows_once_for_each_fold(tmp_path):
    FirstColumn.fits.clear()
    pipe = sv.make_pipeline(StandardScaler(), FirstColumn(), Spy(), memory=str(tmp_path))
    GridSearchCV(pipe, {"spy__knob": [0, 1, 2]}, cv=2).fit(*blobs(60))
    assert len(FirstColumn.fits) == 3


@pytest.mark.parametrize("make", [sv.make_pipeline, pipeline.make_pipeline], ids=["exact", "resampled"])
def test_a_search_scores_on_trusted_rows(make, routing):
    X, y, wrong, _ = noisy(200)
    trusted = ~wrong & (np.arange(200) < 60)
    pipe = make(StandardScaler(), sv.DVRLWeighter(random_state=0), XGBClassifier(n_estimators=20))
    search = GridSearchCV(pipe, {"dvrlweighter__max_iter": [0, 2]}, cv=sv.TrustedKFold(2), error_score="raise")
    search.fit(X, y, **({"trusted": trusted} if routing else {"groups": trusted, "dvrlweighter__trusted": trusted}))
    assert search.best_score_ > 0.93
    assert_array_equal(search.best_estimator_["dvrlweighter"].trusted_, trusted)


def test_a_search_can_switch_the_valuator_off(routing):
    X, y = blobs(60)
    grid = {"value": [FirstColumn(), "passthrough"]}
    search = GridSearchCV(in_pipeline(FirstColumn(), Spy()), grid, cv=2, error_score="raise")
    assert np.isfinite(search.fit(X, y, trusted=np.arange(60) % 3 == 0).cv_results_["mean_test_score"]).all()


def test_trusted_folds_partition_the_trusted_rows():
    X, y = blobs(50)
    trusted = np.arange(50) % 2 == 0
    folds = list(sv.TrustedKFold(3).split(X, y, trusted))
    assert sorted(np.hstack([test for _, test in folds])) == np.flatnonzero(trusted).tolist()
    assert all(sorted([*train, *test]) == list(range(50)) for train, test in folds)
    with pytest.raises(ValueError, match="groups=trusted"):
        list(sv.TrustedKFold().split(X, y))


def test_the_meta_estimator_goes_wherever_a_classifier_does(tmp_path):
    X, y, _, _ = noisy(120)
    model = sv.ValuedClassifier(sv.KNNShapley(random_state=0), LogisticRegression())
    assert is_classifier(model)
    for scoring, floor in (("roc_auc", 0.75), ("neg_log_loss", -1.2)):
        assert GridSearchCV(model, {"estimator__C": [0.1, 1]}, scoring=scoring, cv=2).fit(X, y).best_score_ > floor
    assert cross_val_predict(model, X, y, cv=2, method="predict_proba").shape == (120, 2)
    assert CalibratedClassifierCV(model, cv=2).fit(X, y).score(X, y) > 0.75
    assert pipeline.make_pipeline(StandardScaler(), model, memory=str(tmp_path)).fit(X, y).score(X, y) > 0.75


@pytest.mark.parametrize("make", [sv.make_pipeline, pipeline.make_pipeline, sv.ValuedClassifier])
def test_random_labels_cross_validate_at_chance(make):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(400, 5)), rng.integers(2, size=400)
    scores = cross_val_score(make(sv.DVRLWeighter(random_state=0), XGBClassifier(n_estimators=20)), X, y, cv=3)
    assert abs(scores.mean() - 0.5) < 0.08


def classifier_net(n_classes=2):
    module = torch.nn.Sequential(torch.nn.Linear(5, n_classes), torch.nn.Softmax(1))
    return NeuralNetClassifier(module, max_epochs=25, lr=0.3, verbose=0, iterator_train__shuffle=True, batch_size=32)


@WAYS
def test_a_plain_skorch_net_is_weighted_and_left_untouched(way, routing):
    X, y = blobs(200, sep=3)
    X[:, 0] = np.where(np.arange(200) % 4, 0.02, 1)
    names, net = np.array(["no", "yes"]), classifier_net()
    weights = net.module[0].weight.clone()
    model = way(FirstColumn(), net).fit(X, names[np.where(X[:, 0] == 1, y, 1 - y)])
    assert pickle.loads(pickle.dumps(model)).score(X, names[y]) > 0.85
    assert torch.equal(net.module[0].weight, weights)
    assert not net.initialized_


def test_a_class_weighted_loss_takes_the_steps_that_it_takes_in_skorch():
    X, y = blobs(100)
    X[:, 0] = 1 + np.arange(100) % 2 * 1e-6  # weights that are as good as equal, and still have to be applied
    net = classifier_net().set_params(criterion__weight=torch.tensor([1.0, 10]), iterator_train__shuffle=False)
    found = sv.ValuedClassifier(FirstColumn(), net).fit(X, y).predict_proba(X)
    assert_allclose(found, net.fit(X.astype(np.float32), y).predict_proba(X.astype(np.float32)), atol=1e-4)


def test_an_interrupt_is_not_swallowed_by_a_net(monkeypatch):
    def interrupt(*args, **kwargs):
        raise KeyboardInterrupt

    monkeypatch.setattr(NeuralNetClassifier, "train_step", interrupt)
    with pytest.raises(KeyboardInterrupt):
        sv.ValuedClassifier(FirstColumn(), classifier_net()).fit(*blobs(100))


def test_a_skorch_regressor_takes_a_vector_and_four_rows():
    X, _ = blobs(200)
    net = NeuralNetRegressor(torch.nn.Linear(5, 1), max_epochs=100, lr=0.05, verbose=0)
    model = sv.ValuedRegressor(sv.KCenterSubsampler(0.5), net)
    assert model.fit(X, X[:, 1]).score(X, X[:, 1]) > 0.95
    assert model.set_params(valuator__subset_size=4).fit(X, X[:, 1]).predict(X).shape == (200,)


def test_resampling_is_proportional_within_each_class():
    rng = np.random.default_rng(0)
    y, weights = rng.integers(3, size=300), rng.choice([0, 0.5, 1, 3], 300)
    donors = choose_donors(y, weights, True)
    counts = np.bincount(donors, minlength=300)
    assert_array_equal(y[donors], y)
    assert np.abs(counts - weights * (np.bincount(y) / np.bincount(y, weights))[y]).max() < 1
    assert_array_equal(donors[counts > 0], np.flatnonzero(counts))
    assert_array_equal(choose_donors(y, np.full(300, 0.1), True), np.arange(300))


@pytest.mark.parametrize(
    ("n", "seed"),
    [(800, 0), (400, 1), (400, 2), (400, 3), pytest.param(400, 0, marks=pytest.mark.xfail(reason=EVEN_ODDS))],
)
def test_a_stock_pipeline_trains_through_label_noise(n, seed):
    X, y, wrong, held = noisy(n, n_val=1000, seed=seed)
    pipe = pipeline.make_pipeline(sv.DVRLWeighter(random_state=0), XGBClassifier()).fit(X, y)
    assert wrong[pipe[0].donor_indices_].mean() < 0.03
    assert pipe.score(*held.values()) > XGBClassifier().fit(X, y).score(*held.values()) + 0.03


def test_resampling_refuses_what_it_cannot_deliver():
    X, y = curve()
    y[::12] += 200
    with pytest.raises(ValueError, match=r"skvalue\.make_pipeline"):
        pipeline.make_pipeline(sv.DVRLWeighter(random_state=0), LinearRegression()).fit(X, y)
    assert sv.make_pipeline(sv.DVRLWeighter(random_state=0), LinearRegression()).fit(X, y).score(*curve(seed=1)) > 0.6
    X, y = blobs(60)
    X[:, 0] = y
    with pytest.raises(ValueError, match="Class 0 has no weight left"):
        FirstColumn().fit_transform(X, y)


def test_resampling_warns_of_mostly_repeated_rows():
    with pytest.warns(UserWarning, match="repeats.*ValuedClassifier"):
        sv.KCenterSubsampler(0.2).fit_transform(*blobs(100))


def test_the_default_estimators_bins_are_even_and_keep_a_rare_level():
    X = np.c_[np.random.default_rng(0).lognormal(size=1000), np.arange(1000) < 2, np.ones(1000)]
    bins = Binner(10).fit_transform(X)
    assert_allclose(np.bincount(bins[:, 0]), 100, atol=1)
    assert (np.diff(bins[np.argsort(X[:, 0]), 0].astype(int)) >= 0).all()
    assert_array_equal(bins[:, 1:], X[:, 1:] - [0, 1])
