"""Defaults do no harm: what gets flagged and weighted, on data that only looks wrong and on data that is."""

import numpy as np
import pytest
from conftest import blobs, flip, name_of, noisy
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn import clone, pipeline
from sklearn.datasets import make_classification, make_regression
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss, recall_score
from sklearn.utils.class_weight import compute_sample_weight

import skvalue as sv

LEADS = pytest.mark.parametrize(
    "lead", [sv.DVRLWeighter(), sv.DULShapley(max_fits=300), sv.CheckSelSubsampler(max_iter=8)], ids=name_of
)


def Seeded(valuator):
    return clone(valuator).set_params(random_state=0)


def weighter():
    return sv.DVRLWeighter(random_state=0)


def loss(model, X, y):
    return log_loss(y, model.predict_proba(X))


TARGETS = {
    "claims": lambda rng, s: (rng.logistic(size=len(s)) < 0.6 * s - 1.5) * rng.gamma(2, 500, len(s)),
    "zeros at random": lambda rng, s: (rng.random(len(s)) < 0.7) * np.exp(s + 0.2 * rng.normal(size=len(s))),
    "counts": lambda rng, s: rng.negative_binomial(0.7, expit(-0.5 * s - 1)),
    "long tail": lambda rng, s: np.exp(s + 1.5 * rng.normal(size=len(s))),
    "predictable long tail": lambda rng, s: np.exp(1.5 * s + 0.4 * rng.normal(size=len(s))),
    "Pareto": lambda rng, s: np.exp(0.3 * s) * (1 + rng.pareto(1.5, len(s))),
    "ratings": lambda rng, s: np.digitize(s + rng.logistic(size=len(s)), [-2.5, -1.5, -0.5, 0.7]) + 1,
    "a few giants": lambda rng, s: np.where(s > 2, 1000, 1) * (10 + s + 0.3 * rng.normal(size=len(s))),
}


def ordinary(kind, seed=0, n=1200):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 5))
    return X, TARGETS[kind](rng, X[:, 0]).astype(float)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", TARGETS)
def test_ordinary_targets_keep_their_total(kind, seed):
    X, y = ordinary(kind, seed)
    fitted = sv.LabelAuditor(task="regression", random_state=seed).fit(X, y)
    assert fitted.flagged_.mean() < 0.01
    assert np.average(y, weights=fitted.sample_weight_) == pytest.approx(y.mean(), rel=0.02)


@LEADS
def test_every_family_keeps_the_total_of_claims(lead):
    X, y = ordinary("claims")
    assert sv.ValuedRegressor(Seeded(lead), Ridge()).fit(X, y).predict(X).sum() == pytest.approx(y.sum(), rel=0.1)


@pytest.mark.parametrize("kind", ["one row", "wrong unit", "sentinel", "both sides", "a fifth shifted"])
def test_gross_errors_in_a_predictable_target_are_found(kind):
    X, right = make_regression(800, 5, noise=15, bias=1000, random_state=0)
    wrong = np.arange(800) % {"one row": 800, "a fifth shifted": 5}.get(kind, 25) == 0
    gross = {"sentinel": -999, "both sides": right + 8 * right.std() * (-1) ** np.arange(800)}
    y = np.where(wrong, (gross | {"a fifth shifted": right + 5 * right.std()}).get(kind, right * 1000), right)
    model = sv.ValuedRegressor(weighter(), Ridge()).fit(X, y)
    assert model.valuator_.flagged_[wrong].mean() > 0.95
    assert model.valuator_.flagged_[~wrong].mean() < 0.02
    assert model.score(X, right) > 0.97
    assert (model.valuator_.value_samples(X[wrong] + 0.01, y[wrong]) < 0.5).mean() > 0.95


def test_the_stock_pipeline_refuses_gross_targets_on_one_side():
    X, right = make_regression(600, 8, noise=15, random_state=0)
    with pytest.raises(ValueError, match=r"skvalue\.make_pipeline"):
        pipeline.make_pipeline(weighter(), Ridge()).fit(X, right + 5 * right.std() * (np.arange(600) % 5 == 0))


CHANCES = {
    "coin": lambda s: 0.5 + 0 * s,
    "weak": lambda s: expit(0.5 * s),
    "fair": lambda s: expit(1.5 * s),
    "rare": lambda s: expit(0.7 * s - 3),
    "ceiling": lambda s: 0.6 * expit(2 * s),
}


@pytest.mark.parametrize("kind", CHANCES)
def test_labels_that_are_hard_to_predict_keep_their_probabilities(kind):
    ratios, flagged = [], []
    for seed in range(4):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(6000, 5))
        y = (rng.random(6000) < CHANCES[kind](X[:, 0])).astype(int)
        model = sv.ValuedClassifier(sv.LabelAuditor(random_state=seed), LogisticRegression())
        ours, plain = (loss(m.fit(X[:1000], y[:1000]), X[1000:], y[1000:]) for m in (model, LogisticRegression()))
        ratios.append(ours / plain)
        flagged.append(model.valuator_.flagged_.mean())
    assert np.mean(ratios) < 1.01
    assert np.mean(flagged) < 0.03


@pytest.mark.parametrize("relabel", [True, False])
def test_training_through_wrong_labels_is_calibrated(relabel):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(6000, 4))
    right = (X[:, :3] * 3 + [1, 0, 0] + rng.gumbel(size=(6000, 3))).argmax(axis=1)
    y, auditor = flip(right[:2000], 0.25)[0], sv.LabelAuditor(relabel=relabel, random_state=0)
    models = LogisticRegression(), sv.ValuedClassifier(auditor, LogisticRegression()), LogisticRegression()
    plain, ours, best = (
        loss(model.fit(X[:2000], labels), X[2000:], right[2000:])
        for model, labels in zip(models, (y, y, right[:2000]), strict=True)
    )
    assert ours - best < 0.15 * (plain - best)


@LEADS
def test_no_class_is_lost(lead):
    X, y, _, _ = noisy(400)
    y[:8] = 2  # rows that nothing tells from the others
    model = sv.ValuedClassifier(Seeded(lead), LogisticRegression()).fit(X, y)
    assert model.estimator_.classes_.tolist() == [0, 1, 2]
    assert np.sum(~model.valuator_.flagged_[:8]) >= 5


def test_a_rare_class_does_not_hide_the_errors_of_the_others():
    X, y, wrong, _ = noisy(600, 3)
    X[:6], y[:6] = X[:6] + 20, 3
    flagged = weighter().fit(X, y).flagged_
    assert np.mean(flagged[6:] == wrong[6:]) > 0.97
    assert not flagged[:6].any()


@pytest.mark.parametrize("share", [0, 0.1])
def test_a_small_group_with_its_own_rule_is_not_taken_for_errors(share):
    rng = np.random.default_rng(1)
    X, group = rng.normal(size=(2400, 6)), rng.random(2400) < 0.05
    y, wrong = flip(np.where(group, X[:, 2] > X[:, 0], X[:, 0] + X[:, 1] > 0).astype(int), share)
    X = np.c_[X, group]
    fitted = weighter().fit(X[:2000], y[:2000])
    values = np.r_[fitted.values_, fitted.value_samples(X[2000:], y[2000:])]
    assert np.mean(values[group & ~wrong] < 0.5) < 0.05
    assert fitted.flagged_[(group & ~wrong)[:2000]].mean() < 0.05
    assert fitted.auditor_.noise_rate_ == pytest.approx(share, abs=0.02)


@LEADS
def test_weights_that_balance_the_classes_do_not_move_the_flags(lead):
    X, right = blobs(600, sep=1.5, weights=[0.85])
    y = flip(right, 0.1)[0]
    plain, balanced = (Seeded(lead).fit(X, y, sample_weight=w) for w in (None, compute_sample_weight("balanced", y)))
    assert plain.flagged_.mean() > 0.05
    assert_array_equal(plain.auditor_.values_, balanced.auditor_.values_)
    assert np.mean(plain.flagged_ != balanced.flagged_) < 0.01


@LEADS
@pytest.mark.parametrize("share", [0, 0.15])
def test_trusted_rows_may_all_be_of_one_class(lead, share):
    X, right = blobs(2000, sep=1.3)
    trusted = (right[:600] == 1) & (np.arange(600) < 200)
    y = np.where(trusted, 1, flip(right[:600], share)[0])
    model = sv.ValuedClassifier(Seeded(lead), LogisticRegression()).fit(X[:600], y, trusted=trusted)
    assert model.score(X[600:], right[600:]) > LogisticRegression().fit(X, right).score(X[600:], right[600:]) - 0.03
    assert model.valuator_.flagged_[~trusted].mean() == pytest.approx(share, abs=0.04)


@pytest.mark.parametrize("share", [0, 0.4])
def test_every_positive_may_be_trusted(share):
    X, right = blobs(3000, sep=1.3)
    missed = (right[:800] == 1) & (np.random.default_rng(1).random(800) < share)
    y = np.where(missed, 0, right[:800])
    model = sv.ValuedClassifier(weighter(), LogisticRegression()).fit(X[:800], y, trusted=y == 1)
    assert model.score(X[800:], right[800:]) > 0.93
    assert np.mean(model.valuator_.flagged_ == missed) > 0.95
    assert np.average(y, weights=model.valuator_.sample_weight_) == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("kind", ["claims", "predictable long tail"])
def test_the_largest_targets_may_be_the_trusted_ones(kind):
    X, y = ordinary(kind)
    model = sv.ValuedRegressor(weighter(), Ridge()).fit(X, y, trusted=y > np.quantile(y, 0.75))
    assert model.predict(X).sum() == pytest.approx(y.sum(), rel=0.05)


def test_pairs_of_confused_classes_are_found_without_trusted_rows():
    X, right = blobs(1200, 4, sep=2.5)
    wrong = (right < 3) & (np.random.default_rng(0).random(1200) < 0.3)
    fitted = sv.LabelAuditor(random_state=0).fit(X, right + wrong)
    assert np.mean(fitted.flagged_ == wrong) > 0.96
    assert_allclose(np.diag(fitted.transition_matrix_, 1), 0.3, atol=0.06)


def test_a_clean_source_that_supplies_the_rare_class_is_kept():
    X, y = make_classification(4000, 10, n_informative=5, weights=[0.9], flip_y=0, random_state=0)
    rng = np.random.default_rng(0)
    sources = np.where((y[:1500] == 1) & (rng.random(1500) < 0.7), "fraud desk", rng.choice(list("ABC"), 1500))
    model = sv.ValuedClassifier(sv.DULShapley(random_state=0), HistGradientBoostingClassifier(max_iter=30))
    model.fit(X[:1500], y[:1500], sources=sources)
    plain = HistGradientBoostingClassifier(max_iter=30).fit(X[:1500], y[:1500])
    assert model.valuator_.source_values_["fraud desk"] < 0
    assert recall_score(y[1500:], model.predict(X[1500:])) > recall_score(y[1500:], plain.predict(X[1500:])) - 0.03


def test_a_source_that_hurts_every_class_goes_whole():
    X, y = blobs(500, sep=1)
    sources = np.arange(500) % 5
    fitted = sv.DULShapley(random_state=0).fit(X, np.where(sources == 4, flip(y, 0.8)[0], y), sources=sources)
    assert not fitted.sample_weight_[sources == 4].any()
    assert fitted.flagged_[sources < 4].mean() < 0.05
