"""Labels, held-out rows and other arguments on their way to the user's model."""

import numpy as np
import pandas as pd
import pytest
from catboost import CatBoostClassifier
from conftest import blobs, curve, noisy
from imblearn.over_sampling import SMOTE
from lightgbm import LGBMClassifier
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import clone, config_context, pipeline
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.cluster import DBSCAN, KMeans
from sklearn.ensemble import HistGradientBoostingClassifier, StackingClassifier, VotingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LassoCV, LogisticRegression
from sklearn.metrics import f1_score, make_scorer
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, PredefinedSplit, cross_validate
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler
from sklearn.semi_supervised import LabelSpreading
from sklearn.svm import SVC
from spies import WAYS, FirstColumn, Spy, in_pipeline
from xgboost import XGBClassifier

import skvalue as sv

ROWS, CODES = blobs(300, sep=0.8)
ROWS[:, 0] = np.tile([0, 1, 1, 2, 3], 60)
X, Y, X_VAL, Y_VAL = ROWS[:200], CODES[:200], ROWS[200:], CODES[200:]
KEPT, WEIGHTS = X[:, 0] > 0, FirstColumn().fit(X, Y).sample_weight_[X[:, 0] > 0]
WORDS = np.array(["no", "yes"])


def last(model):
    return model[-1] if isinstance(model, pipeline.Pipeline) else model.estimator_


def addressed(way, **params):
    return {f"model__{name}": value for name, value in params.items()} if way is in_pipeline else params


@WAYS
@pytest.mark.parametrize("labels", [np.array([1, 2]), WORDS], ids=["numbers", "words"])
def test_an_eval_set_is_numbered_as_y_is(way, labels):
    booster = XGBClassifier(n_estimators=30, early_stopping_rounds=3)
    expected = clone(booster).fit(X[KEPT], Y[KEPT], sample_weight=WEIGHTS, eval_set=[(X_VAL, Y_VAL)], verbose=False)
    params = addressed(way, eval_set=[(X_VAL, labels[Y_VAL])], verbose=False)
    assert last(way(FirstColumn(), booster).fit(X, labels[Y], **params)).evals_result() == expected.evals_result()


@WAYS
def test_a_search_over_xgboost_scores_the_class_that_it_was_told_to(way):
    def search(label):
        scoring = make_scorer(f1_score, pos_label=label)
        return GridSearchCV(XGBClassifier(n_estimators=3), {"max_depth": [1, 3]}, scoring=scoring, cv=2)

    expected = search(0).fit(X[KEPT], Y[KEPT], sample_weight=WEIGHTS).cv_results_["mean_test_score"]
    assert_allclose(last(way(FirstColumn(), search(1)).fit(X, Y + 1)).cv_results_["mean_test_score"], expected)


def test_an_eval_set_gets_the_preprocessing_of_x():
    booster, scaler = XGBClassifier(n_estimators=5), StandardScaler().fit(X[KEPT])
    held = {"eval_set": [(scaler.transform(X_VAL), Y_VAL)], "verbose": False}
    expected = clone(booster).fit(scaler.transform(X[KEPT]), Y[KEPT], sample_weight=WEIGHTS, **held)
    pipe = sv.make_pipeline(FirstColumn(), StandardScaler(), booster)
    pipe.fit(X, Y, xgbclassifier__eval_set=[(X_VAL, Y_VAL)], xgbclassifier__verbose=False)
    assert pipe[-1].evals_result() == expected.evals_result()


@WAYS
@pytest.mark.filterwarnings("ignore:.*(eval_set|feature names)")
@pytest.mark.parametrize(
    ("model", "held"),
    [
        (XGBClassifier(early_stopping_rounds=2), {"eval_set": [(X_VAL, Y_VAL)]}),
        (LGBMClassifier(early_stopping_rounds=2, verbose=-1, n_jobs=1), {"eval_set": [(X_VAL, Y_VAL)]}),
        (HistGradientBoostingClassifier(early_stopping=True, n_iter_no_change=2), {"X_val": X_VAL, "y_val": Y_VAL}),
    ],
    ids=["xgboost", "lightgbm", "scikit-learn"],
)
def test_a_model_that_stops_early_gets_x_val(way, model, held):
    expected = clone(model).fit(X[KEPT], Y[KEPT], sample_weight=WEIGHTS, **held)
    found = way(FirstColumn(), clone(model)).fit(X, WORDS[Y], X_val=X_VAL, y_val=WORDS[Y_VAL])
    assert_allclose(found.predict_proba(X), expected.predict_proba(X), atol=1e-6)


def test_weights_given_to_the_valuator_and_the_model_count_once(routing):
    own, valuator, spy = np.where(np.arange(200) % 2, 5.0, 1), FirstColumn(), Spy()
    if routing:
        valuator.set_fit_request(sample_weight=True)
        spy.set_fit_request(sample_weight=True).set_score_request(sample_weight=False)
    params = {"sample_weight": own} | ({} if routing else {"model__sample_weight": own})
    folds = cross_validate(in_pipeline(valuator, spy), X, Y, cv=KFold(2), params=params, return_estimator=True)
    ratios = folds["estimator"][0][-1].weights_ / (own * X[:, 0])[100:][KEPT[100:]]
    assert_allclose(ratios, ratios[0])


@pytest.mark.parametrize("inner", [sv.make_pipeline, pipeline.make_pipeline])
def test_a_valuator_in_a_nested_pipeline_weights(inner, routing):
    trusted = np.arange(200) % 5 == 1
    flat = sv.make_pipeline(FirstColumn(), StandardScaler(), Spy()).fit(X, Y, trusted=trusted)
    nested = sv.make_pipeline(inner(FirstColumn(), StandardScaler()), Spy()).fit(X, Y, trusted=trusted)
    assert_array_equal(nested[-1].X_, flat[-1].X_)
    assert_array_equal(nested[-1].weights_, flat[-1].weights_)


def test_fit_predict_and_fit_transform_take_a_valuators_arguments():
    trusted = np.arange(200) % 5 == 1
    pipe = sv.make_pipeline(FirstColumn(), KMeans(2, random_state=0))
    assert_array_equal(pipe.fit_predict(X, Y, trusted=trusted), clone(pipe).fit(X, Y, trusted=trusted).predict(X))
    assert pipe.fit_transform(X, Y, trusted=trusted).shape == (200, 2)
    assert_array_equal(pipe[0].trusted_, trusted)
    with pytest.raises(ValueError, match="DBSCAN labels only"):
        sv.make_pipeline(FirstColumn(), DBSCAN()).fit_predict(X, Y)


@pytest.mark.parametrize("way", [in_pipeline, sv.ValuedRegressor])
def test_a_last_step_splits_by_its_groups(way, routing):
    y, groups, valuator = X[:, 1] + X[:, 2] ** 2, np.arange(200) % 7, FirstColumn()
    valuator = valuator.set_fit_request(groups=False) if routing else valuator
    splits = list(GroupKFold(2).split(X[KEPT], groups=groups[KEPT]))
    with config_context(enable_metadata_routing=False):
        expected = LassoCV(cv=splits).fit(X[KEPT], y[KEPT], WEIGHTS)
    assert_allclose(
        last(way(valuator, LassoCV(cv=GroupKFold(2))).fit(X, y, groups=groups)).mse_path_, expected.mse_path_
    )


@WAYS
@pytest.mark.parametrize("form", [lambda split: split, lambda split: split.split()], ids=["splitter", "generator"])
def test_a_predefined_split_names_the_same_rows_after_some_are_dropped(way, form):
    folds = np.where(np.arange(200) < 150, -1, 0)

    def search(folds):
        return GridSearchCV(LogisticRegression(), {"C": [0.01, 1]}, cv=form(PredefinedSplit(folds)))

    expected = search(folds[KEPT]).fit(X[KEPT], Y[KEPT], sample_weight=WEIGHTS).cv_results_["mean_test_score"]
    assert_allclose(last(way(FirstColumn(), search(folds)).fit(X, Y)).cv_results_["mean_test_score"], expected)


@pytest.mark.parametrize("make", [blobs, curve])
def test_a_generator_of_splits_serves_as_its_list_does(valuator, make):
    X, y = make(60)
    expected = clone(valuator).set_params(cv=list(KFold(3).split(X))).fit(X, y).values_
    assert_array_equal(valuator.set_params(cv=KFold(3).split(X)).fit(X, y).values_, expected)


@WAYS
def test_catboost_keeps_its_categories(way):
    frame = pd.DataFrame(X).add_prefix("x").assign(shop=np.resize(list("abc"), 200))
    model = CatBoostClassifier(iterations=5, cat_features=["shop"], verbose=0, allow_writing_files=False)
    found = clone(way(sv.KNNShapley(), model)).fit(frame, WORDS[Y])
    assert last(found).get_cat_feature_indices() == [5]
    assert set(np.ravel(found.predict(frame))) == set(WORDS)


@WAYS
@pytest.mark.parametrize(
    "outer",
    [
        lambda member: VotingClassifier([("a", member)], voting="soft"),
        lambda member: StackingClassifier([("a", member)], cv=2),
        OneVsRestClassifier,
    ],
    ids=["voting", "stacking", "one-vs-rest"],
)
def test_weights_reach_a_pipeline_inside_a_meta_estimator(way, outer, routing):
    member = pipeline.make_pipeline(StandardScaler(), XGBClassifier(n_estimators=3))
    expected = XGBClassifier(n_estimators=3).fit(X[KEPT], Y[KEPT], sample_weight=WEIGHTS).predict_proba(X)
    found = last(way(FirstColumn(), outer(member)).fit(X, WORDS[Y])).estimators_[0]
    assert_allclose(found.predict_proba(X), expected, atol=1e-6)


class Forwarding(ClassifierMixin, BaseEstimator):
    def __init__(self, estimator, forwards):
        self.estimator, self.forwards = estimator, forwards

    def fit(self, X, y, **params):
        self.inner_, self.classes_ = clone(self.estimator).fit(X, y, **(params if self.forwards else {})), np.unique(y)
        return self

    def predict(self, X):
        return self.inner_.predict(X)


@WAYS
def test_an_unknown_meta_estimator_gets_weights_only_if_it_passes_them_on(way):
    assert_allclose(last(way(FirstColumn(), Forwarding(Spy(), True)).fit(X, Y)).inner_.weights_, WEIGHTS)
    thinned = last(way(FirstColumn(), Forwarding(Spy(), False)).fit(X, Y)).inner_
    assert_allclose(np.bincount(thinned.X_[:, 0].astype(int)), [0, 40, 40, 40], atol=1)


@WAYS
@pytest.mark.parametrize(
    ("model", "message"),
    [
        (SVC(kernel="precomputed"), "SVC reads X as a precomputed"),
        (GridSearchCV(KNeighborsClassifier(metric="precomputed"), {}), "KNeighborsClassifier reads X as a precomputed"),
        (FrozenEstimator(LogisticRegression().fit(X, Y)), "FrozenEstimator learns nothing"),
        (LabelSpreading(), "LabelSpreading reads the label -1"),
    ],
    ids=["kernel", "distances", "frozen", "semi-supervised"],
)
def test_what_cannot_work_is_refused_before_any_valuation(way, model, message):
    FirstColumn.fits.clear()
    with pytest.raises(ValueError, match=message):
        way(FirstColumn(), model).fit(X @ X.T, Y - 1)
    assert not FirstColumn.fits


def test_a_game_refuses_what_cannot_be_fitted_to_subsets():
    X, y, _, _ = noisy(60)
    with pytest.raises(ValueError, match="precomputed"):
        sv.DULShapley(SVC(kernel="precomputed")).fit(X @ X.T, y)
    with pytest.raises(ValueError, match="names rows by position"):
        sv.DULShapley(GridSearchCV(SVC(), {}, cv=PredefinedSplit(np.arange(60) % 2))).fit(X, y)


def test_a_sampler_is_shown_its_place():
    with pytest.raises(ValueError, match="imbalanced-learn's Pipeline"):
        sv.make_pipeline(FirstColumn(), SMOTE(), LogisticRegression()).fit(X, Y)
