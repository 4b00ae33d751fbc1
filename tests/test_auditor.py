"""The auditor's parameters and results, alone and inside other valuators."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from conftest import VALUATORS, blobs, curve, name_of, noisy
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import clone
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import LinearSVC
from test_data_as_it_comes import texts
from xgboost import XGBClassifier

import skvalue as sv
from skvalue.evidence.labels import LabelEvidence

OTHERS = [valuator for valuator in VALUATORS if not isinstance(valuator, sv.LabelAuditor)]


def auditor(*args, **params):
    return sv.LabelAuditor(*args, random_state=0, **params)


def test_the_results_agree_with_each_other_and_the_truth():
    X, y, wrong, _ = noisy(900, 3)
    names, right, trusted = np.array(["ant", "bee", "cat"]), blobs(900, 3)[1], ~wrong & (np.arange(900) < 60)
    fitted = auditor().fit(X, pd.Series(names[y], np.arange(900) * 2), trusted=trusted)
    low, high = fitted.noise_interval_
    assert low <= wrong[~trusted].mean() <= high < low + 0.05
    assert low <= fitted.noise_rate_ <= high
    assert fitted.flagged_.sum() == round(fitted.noise_rate_ * np.sum(~trusted))
    assert np.mean(fitted.suggested_ == names[right]) > 0.98
    assert_array_equal(fitted.classes_, names)
    assert_allclose(fitted.label_proba_.sum(axis=1), 1)
    assert_allclose(fitted.label_proba_[np.arange(900), y], fitted.values_, atol=1e-6)
    assert_allclose(fitted.transition_matrix_, pd.crosstab(right[~trusted], y[~trusted], normalize="index"), atol=0.03)
    report = fitted.report()
    assert report.index[-1] == 1798
    assert_array_equal(report["label"], names[y])
    assert_array_equal(report["suggested"], fitted.suggested_)
    assert_allclose(report["confidence"], fitted.label_proba_.max(axis=1))


def test_a_wrong_target_gets_a_better_suggestion():
    X, right = curve(600)
    y = np.r_[right[:90][::-1], right[90:]]
    fitted = auditor().fit(*blobs()).fit(X, y)
    assert fitted.noise_interval_[0] <= 0.15 <= fitted.noise_interval_[1]
    assert np.square(fitted.suggested_ - right).mean() < np.square(y - right).mean() / 5
    assert not hasattr(fitted, "label_proba_")


def test_where_errors_cannot_be_told_from_chance_it_says_so():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(600, 4)), rng.integers(2, size=600)
    fitted = auditor().fit(X, y)
    assert fitted.noise_rate_ == fitted.noise_interval_[0] == 0
    assert fitted.noise_interval_[1] > 0.3
    assert_array_equal(fitted.suggested_, y)
    assert_array_equal(fitted.sample_weight_, 1)
    assert_allclose(fitted.transition_matrix_, np.eye(2))


def test_too_few_errors_to_show_are_still_ranked_first():
    X, y = blobs(400, sep=1)
    typical = np.square(X - X[y == 1].mean(axis=0)).sum(axis=1).argmin()
    y[typical] = 0
    assert typical in np.argsort(auditor().fit(X, y).values_)[:3]


@pytest.mark.parametrize("make", [lambda: noisy(400)[:2], lambda: curve(400)], ids=["classes", "numbers"])
@pytest.mark.parametrize("rate", [0, 0.05, 0.3])
def test_a_given_rate_is_obeyed(make, rate):
    fitted = auditor(noise_rate=rate).fit(*make())
    assert fitted.noise_interval_ == (fitted.noise_rate_, fitted.noise_rate_) == (rate, rate)
    assert fitted.flagged_.sum() == 400 * rate
    assert (fitted.sample_weight_ == 1).all() == (rate == 0)


def test_counts_hold_across_seeds():
    X, y, _, _ = noisy(1500, sep=1)
    counts = [sv.LabelAuditor(random_state=seed).fit(X, y).flagged_.sum() for seed in range(5)]
    assert np.ptp(counts) < 0.15 * np.mean(counts)


def hidden_rule():
    """The class is the parity of a fine grid, which only a model that was told so can see."""
    rng = np.random.default_rng(0)
    X, wrong = rng.normal(size=(400, 3)), rng.random(400) < 0.15
    return X, (np.sin(200 * X[:, 0]) > 0) ^ wrong, wrong


def waves(X):
    return np.sin(200 * X[:, :1])


@pytest.mark.parametrize("model", [LogisticRegression(), LinearSVC(), XGBClassifier(n_estimators=8)], ids=name_of)
def test_the_users_estimator_is_an_expert(model):
    X, y, wrong = hidden_rule()
    labels, expert = np.where(y, "yes", "no"), make_pipeline(FunctionTransformer(waves), model)
    assert roc_auc_score(wrong, -auditor().fit(X, labels).values_) < 0.65
    for estimators in (["auto", expert], [expert]):
        fitted = auditor(estimators).fit(X, labels)
        assert roc_auc_score(wrong, -fitted.values_) > 0.95
        assert fitted.n_fits_ == 5
    assert_array_equal(auditor([expert], n_jobs=2).fit(X, labels).values_, fitted.values_)
    weighter = sv.DVRLWeighter(auditor=auditor([expert]), max_iter=0).fit(X[:300], labels[:300])
    assert roc_auc_score(wrong[300:], -weighter.value_samples(X[300:], labels[300:])) > 0.95


def test_the_users_estimators_get_x_as_given_and_set_the_task():
    _, y, wrong, held = noisy(200, n_val=40)
    right, reader = np.where(wrong, 1 - y, y), make_pipeline(TfidfVectorizer(), LogisticRegression())
    fitted = auditor([reader]).fit(texts(right), y, X_val=texts(held["y_val"]), y_val=held["y_val"])
    assert np.mean(fitted.flagged_ == wrong) > 0.97
    assert auditor([Ridge()]).fit(*blobs(60)).task_ == "regression"


def test_given_predictions_are_an_expert_in_any_form():
    X, y, wrong = hidden_rule()
    labels = np.where(y, "yes", "no")
    proba = cross_val_predict(LogisticRegression(), waves(X), y, method="predict_proba")
    expected = auditor().fit(X, labels, probabilities=proba).values_
    assert roc_auc_score(wrong, -expected) > 0.95
    for form in (proba[:, 1], proba.tolist(), pd.DataFrame(proba[:, ::-1], columns=["yes", "no"])):
        assert_allclose(auditor().fit(X, labels, probabilities=form).values_, expected, atol=1e-4)
    gaps = np.where(np.arange(400)[:, None] < 40, np.nan, proba)
    for estimators in ("auto", []):
        fitted = auditor(estimators).fit(X, labels, probabilities=gaps, X_val=X[:9] + 1, y_val=labels[:9])
        assert roc_auc_score(wrong[40:], -fitted.values_[40:]) > 0.9
    targets = np.where(wrong, -1, 1) * waves(X)[:, 0]
    assert roc_auc_score(wrong, -auditor().fit(X, targets, probabilities=waves(X)[:, 0]).values_) > 0.9


@pytest.mark.parametrize("way", [sv.make_pipeline, sv.ValuedClassifier])
def test_given_predictions_are_sliced_by_a_search(way, routing):
    X, y, wrong = hidden_rule()
    model = way(sv.DVRLWeighter(max_iter=0, random_state=0), LogisticRegression())
    name = "valuator" if way is sv.ValuedClassifier else "dvrlweighter"
    search = GridSearchCV(model, {f"{name}__auditor__relabel": [True]}, cv=2, error_score="raise")
    best = search.fit(X, y, probabilities=(waves(X)[:, 0] + 1) / 2).best_estimator_
    assert np.mean((best.valuator_ if name == "valuator" else best[0]).flagged_ == wrong) > 0.95


X, Y = blobs(40)
BAD_INPUT = {
    "estimators must hold": (auditor(["forest"]), {}),
    "estimators is empty": (auditor([]), {}),
    "but the task is classification": (auditor([LogisticRegression(), Ridge()]), {}),
    "no better than guessing": (auditor(noise_rate=0.5), {}),
    "'noise_rate' parameter": (sv.KNNShapley(auditor=auditor(noise_rate=20)), {}),
    "'auditor' parameter": (sv.KNNShapley(auditor=LogisticRegression()), {}),
    "auditor is None": (sv.KNNShapley(auditor=None), {"probabilities": Y}),
    "probabilities has shape": (auditor(), {"probabilities": np.full((40, 3), 1 / 3)}),
    "sum to one": (auditor(), {"probabilities": np.ones((40, 2))}),
    "table of numbers": (auditor(), {"probabilities": ["high"] * 40}),
    "nothing but NaN": (auditor(), {"probabilities": np.full(40, np.nan)}),
}


@pytest.mark.parametrize("message", BAD_INPUT)
def test_bad_input_is_named(message):
    valuator, params = BAD_INPUT[message]
    with pytest.raises(ValueError, match=message):
        clone(valuator).fit(X, Y, **params)


@pytest.mark.parametrize("valuator", OTHERS, ids=name_of)
def test_every_valuator_audits_once_and_leaves_its_auditor_unfitted(valuator, monkeypatch):
    audits, fit = [], LabelEvidence.fit
    monkeypatch.setattr(LabelEvidence, "fit", lambda self, problem: audits.append(fit(self, problem)) or audits[-1])
    X, y, _, held = noisy(150, n_val=40)
    given = auditor(noise_rate=0.1)
    fitted = clone(valuator).set_params(auditor=given, cv=None).fit(X, y, **held)
    assert len(audits) == 1
    assert not hasattr(given, "values_")
    assert_array_equal(fitted.auditor_.values_, clone(given).fit(X, y, **held).values_)
    assert_array_equal(fitted.report()["suggested"], fitted.auditor_.suggested_)
    with pytest.raises(ValueError, match="read-only"):
        audits[0][0].log_odds[0] = 0
    with pytest.raises(dataclasses.FrozenInstanceError):
        audits[0][0].rate = 0


def test_an_auditor_keeps_its_own_folds():
    X, y, _, _ = noisy(120)
    groups, own = np.arange(120) // 10, auditor(cv=GroupKFold(3))
    inner = sv.KNNShapley(auditor=own).fit(X, y, groups=groups).auditor_
    assert_array_equal(inner.values_, own.fit(X, y, groups=groups).values_)


@pytest.mark.parametrize(
    "valuator",
    [
        sv.DVRLWeighter(),
        sv.DULShapley(),
        sv.KNNShapley(),
        sv.CheckSelSubsampler(subset_size=0.5),
        sv.TracIn(),
        sv.InfluenceFunction(),
    ],
    ids=name_of,
)
def test_a_method_finds_wrong_labels_without_an_auditor(valuator):
    X, y, wrong, held = noisy(300, n_val=150, sep=1.2)
    fitted = clone(valuator).set_params(auditor=None, random_state=0).fit(X, y, **held)
    assert fitted.auditor_ is None
    assert roc_auc_score(wrong, -fitted.values_) > 0.8
    assert fitted.sample_weight_[wrong].mean() < 0.7 * fitted.sample_weight_[~wrong].mean()
    assert fitted.report()["confidence"].isna().all()


@pytest.mark.parametrize("make", [blobs, curve])
@pytest.mark.parametrize("valuator", OTHERS, ids=name_of)
def test_every_valuator_runs_without_an_auditor(valuator, make):
    fitted = clone(valuator).set_params(auditor=None, random_state=0).fit(*make(60), trusted=np.arange(60) < 20)
    assert np.isfinite(fitted.values_).all()
    assert fitted.sample_weight_.mean() == pytest.approx(1)


def test_a_search_reaches_the_automatic_auditor():
    X, y, wrong, _ = noisy(300)
    model = sv.ValuedClassifier(sv.DVRLWeighter(max_iter=0, random_state=0), LogisticRegression())
    grid, trusted = {"valuator__auditor__noise_rate": [0, "auto"]}, ~wrong & (np.arange(300) < 90)
    search = GridSearchCV(model, grid, scoring="neg_log_loss", cv=sv.TrustedKFold(2))
    assert search.fit(X, y, groups=trusted, trusted=trusted).best_params_ == {"valuator__auditor__noise_rate": "auto"}
    assert model.valuator.auditor == "auto"
