"""Corrected labels reach the model in a form that it can take."""

from functools import wraps

import numpy as np
import pytest
from conftest import blobs, curve, name_of, noisy
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import clone, pipeline
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.ensemble import AdaBoostClassifier, GradientBoostingRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.utils.class_weight import compute_sample_weight
from spies import WAYS, Spy, innermost
from xgboost import XGBClassifier

import skvalue as sv

X, Y, WRONG, _ = noisy(300, 3)
RIGHT, NAMES = blobs(300, 3)[1], np.array(["a", "b", "c"])


def auditor(**params):
    return sv.LabelAuditor(random_state=0, **params)


class Witness(TransformerMixin, BaseEstimator):
    def fit(self, X, y):
        self.X_, self.y_ = X, y
        return self

    def transform(self, X):
        return X


@WAYS
def test_a_row_is_split_among_its_likely_labels(way, routing):
    model = way(auditor(), pipeline.make_pipeline(Witness(), LogisticRegression(tol=1e-8))).fit(X, NAMES[Y])
    fitted, inner = (model.valuator_, model.estimator_) if way is sv.ValuedClassifier else (model[0], model[1])
    rows, labels = np.nonzero(fitted.label_proba_ >= 0.02)
    weights = fitted.label_proba_[rows, labels]
    by_hand = LogisticRegression(tol=1e-8).fit(X[rows], NAMES[labels], weights * 300 / weights.sum())
    assert len(rows) > 300
    assert_allclose(model.predict_proba(X), by_hand.predict_proba(X), atol=1e-3)
    assert type(inner[-1]) is LogisticRegression
    assert_array_equal(inner[0].X_, X)
    assert_array_equal(inner[0].y_, fitted.suggested_)


@WAYS
def test_another_estimator_gets_each_row_once_with_surely_wrong_labels_corrected(way, routing):
    spy = Spy().set_fit_request(tag=True) if routing else Spy()
    tag = "tag" if routing or way is sv.ValuedClassifier else "model__tag"
    spy = innermost(way(auditor(), spy).fit(X, Y, **{tag: np.arange(300)}))
    assert_array_equal(spy.tag_, np.arange(300))
    assert_array_equal(spy.X_, X)
    assert np.average(spy.y_ == RIGHT, weights=spy.weights_) > 0.98
    assert np.mean(spy.y_[WRONG] == RIGHT[WRONG]) > 0.6


@WAYS
def test_without_relabelling_the_labels_stay_as_given(way):
    model = way(auditor(relabel=False), Spy()).fit(X, Y)
    weights = auditor().fit(X, Y).sample_weight_
    assert_array_equal(innermost(model).y_, Y[weights > 0])
    assert_array_equal(innermost(model).weights_, weights[weights > 0])


@WAYS
def test_per_row_arguments_follow_split_rows(way, routing):
    booster, margins = XGBClassifier(n_estimators=5, max_depth=2), 10.0 * np.eye(3)[RIGHT]
    booster = booster.set_fit_request(base_margin=True) if routing else booster
    name = "base_margin" if routing or way is sv.ValuedClassifier else "model__base_margin"
    model = way(auditor(), booster).fit(X, Y, **{name: margins})
    # Margins that match their rows leave the trees almost nothing to learn.
    assert model.predict_proba(X).max(axis=1).mean() < 0.7 < booster.fit(X, RIGHT).predict_proba(X).max(axis=1).mean()


@pytest.mark.parametrize(
    "estimator",
    [
        AdaBoostClassifier(n_estimators=20),
        KNeighborsClassifier(1),
        LogisticRegression(class_weight="balanced"),
        GridSearchCV(LogisticRegression(), {"C": [1]}, cv=3),
    ],
    ids=name_of,
)
def test_estimators_that_count_or_split_rows_get_no_repeats(estimator, monkeypatch):
    sizes, fit = [], type(estimator).fit
    plain = clone(estimator).fit(X, Y).score(X, RIGHT)

    @wraps(fit)
    def counting(self, X, y, **params):
        sizes.append((len(X), len(np.unique(X, axis=0))))
        return fit(self, X, y, **params)

    monkeypatch.setattr(type(estimator), "fit", counting)
    assert sv.ValuedClassifier(auditor(), estimator).fit(X, Y).score(X, RIGHT) >= plain - 0.01
    assert sizes[0][0] == sizes[0][1]


def test_class_weights_follow_a_corrected_label():
    X, y, _, _ = noisy(600, weights=[0.85])
    balanced = compute_sample_weight("balanced", y)
    spy = sv.ValuedClassifier(auditor(), Spy()).fit(X, y, sample_weight=balanced).estimator_
    moved = (y == 1) & (spy.y_ == 0)
    assert moved.sum() > 20
    assert spy.weights_[moved].mean() == pytest.approx(spy.weights_[(y == 0) & (spy.y_ == 0)].mean(), rel=0.1)


@pytest.mark.parametrize(("loss", "moved"), [("squared_error", (0.9, 1)), ("quantile", (0.001, 0.2))])
def test_only_a_squared_error_is_taught_expected_targets(loss, moved, monkeypatch):
    X, y = curve(400)
    y[:80], taught = y[:80][::-1], []
    monkeypatch.setattr(GradientBoostingRegressor, "fit", lambda self, X, y, sample_weight=None: taught.append(y))
    sv.ValuedRegressor(auditor(), GradientBoostingRegressor(loss=loss)).fit(X, y)
    assert moved[0] <= np.mean(taught[0] != y) <= moved[1]
    assert np.square(taught[0] - curve(400)[1]).mean() < np.square(y - curve(400)[1]).mean()
