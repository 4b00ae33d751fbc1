"""Annotators, sources and checked rows, against data whose errors are known."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from conftest import blobs, curve, flip
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import clone, pipeline
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import f1_score
from sklearn.model_selection import KFold, cross_validate

import skvalue as sv
from skvalue.evidence.regression import ClassRegression, Terms

RATES = np.array([0.05, 0.1, 0.3, 0.45, 0.6])


def audit(X, y, **params):
    return sv.LabelAuditor(random_state=0).fit(X, y, **params)


def crowd(n=600, n_classes=3, sep=0.8, **options):
    """Return X, the truth, five annotators' answers with gaps, and their majority."""
    X, truth = blobs(n, n_classes, sep=sep, **options)
    votes = pd.DataFrame(
        {name: flip(truth, rate, seed)[0] for seed, (name, rate) in enumerate(zip("abcde", RATES, strict=True))}
    )
    is_gap = np.random.default_rng(9).random(votes.shape) < 0.4
    is_gap[np.arange(n), np.arange(n) % 5] = False
    return X, truth, votes.mask(is_gap), votes.mask(is_gap).mode(axis=1)[0].to_numpy(int)


def by_region(n=1500, seed=0):
    """Labels that a rule has turned over in most of one region."""
    X, truth = blobs(n, sep=1.5, seed=seed)
    is_wrong = (X[:, 4] > np.quantile(X[:, 4], 0.72)) & (np.random.default_rng(seed).random(n) < 0.85)
    return X, truth, np.where(is_wrong, 1 - truth, truth)


X, TRUTH, VOTES, MAJORITY = crowd()


def test_the_consensus_is_near_what_the_true_rates_would_give():
    likelihoods = np.ones((len(X), 3))
    for rate, (_, said) in zip(RATES, VOTES.items(), strict=True):
        likelihoods *= np.where(said.to_numpy()[:, None] == np.arange(3), 1 - rate, rate / 2)
    auditor = audit(X, MAJORITY, votes=VOTES)
    assert (
        np.mean(auditor.suggested_ != TRUTH) < np.mean(likelihoods.argmax(axis=1) != TRUTH) < np.mean(MAJORITY != TRUTH)
    )
    assert auditor.noise_interval_[0] < np.mean(MAJORITY != TRUTH) < auditor.noise_interval_[1]
    report, true = auditor.report(by="source"), VOTES.ne(TRUTH, axis=0).where(VOTES.notna()).mean()
    assert report["rows"].to_dict() == VOTES.count().to_dict()
    assert ((report["error_low"] < true) & (true < report["error_high"])).all()
    assert_allclose(report["error_rate"], true.astype(float), atol=0.05)


def test_a_rare_class_keeps_its_share():
    X, truth, votes, majority = crowd(1500, 2, weights=[0.93])
    assert audit(X, majority, votes=votes).suggested_.mean() == pytest.approx(truth.mean(), abs=0.02)


def test_a_rule_that_fires_for_one_class_is_heard():
    rng, truth = np.random.default_rng(0), np.arange(900) % 2
    fires = rng.random((900, 6)) < np.where(
        truth[:, None] == np.arange(6) % 2, [0.5] * 4 + [0.3] * 2, [0.03] * 4 + [0.3] * 2
    )
    votes = pd.DataFrame(np.where(fires, np.arange(6) % 2, np.nan))[fires.any(axis=1)]
    majority, truth = votes.mode(axis=1)[0].to_numpy(int), truth[fires.any(axis=1)]
    found = audit(rng.normal(size=(len(truth), 2)), majority, votes=votes).suggested_
    assert np.mean(found != truth) < 0.8 * np.mean(majority != truth)


LONG = VOTES.melt(ignore_index=False, var_name="annotator", value_name="label").reset_index(names="row")
FORMS = {
    "array": lambda: VOTES.to_numpy(),
    "lists": lambda: VOTES.astype(object).where(VOTES.notna(), None).to_numpy().tolist(),
    "nullable": lambda: VOTES.astype("Int64"),
    "categories": lambda: VOTES.astype("category"),
    "sparse frame": lambda: VOTES.astype(pd.SparseDtype(float)),
    "polars": lambda: pl.DataFrame(VOTES.to_dict("list")),
    "an idle annotator": lambda: VOTES.assign(idle=np.nan),
    "long": lambda: sv.votes_from_long(LONG.sample(frac=1, random_state=0), len(X)),
}


@pytest.mark.parametrize("form", FORMS)
def test_votes_in_any_form_give_one_result(form):
    assert_allclose(audit(X, MAJORITY, votes=FORMS[form]()).values_, audit(X, MAJORITY, votes=VOTES).values_, atol=1e-3)


def test_votes_may_be_words():
    words = np.array(["ant", "bee", "cat"])
    found = audit(X, words[MAJORITY], votes=VOTES.replace(dict(enumerate(words)))).suggested_
    assert_array_equal(found, words[audit(X, MAJORITY, votes=VOTES).suggested_])


@pytest.mark.parametrize(
    ("votes", "message"),
    [
        (VOTES.fillna(-1), "holds -1.0, from annotator 'a' at position .* no class of y"),
        (VOTES[1:], "each of the 600 rows of X, and has 599"),
        (LONG, "votes_from_long"),
        (sparse.csr_array(VOTES.fillna(0)), "votes_from_long"),
        (VOTES * np.nan, "holds no answer"),
    ],
    ids=["unknown", "short", "long", "sparse", "empty"],
)
def test_bad_votes_are_named(valuator, votes, message):
    with pytest.raises(ValueError, match=message):
        valuator.fit(X, MAJORITY, votes=votes)


@pytest.mark.parametrize(
    ("answers", "message"),
    [(pd.concat([LONG, LONG]), "answers twice"), (LONG.astype({"row": str}), "alike"), (LONG[["row"]], "no column")],
)
def test_a_bad_long_frame_is_named(answers, message):
    with pytest.raises(ValueError, match=message):
        sv.votes_from_long(answers, len(X))


def test_every_valuator_flags_by_the_votes(valuator):
    wrong = (MAJORITY != TRUTH)[:150]
    assert f1_score(wrong, valuator.fit(X[:150], MAJORITY[:150], votes=VOTES[:150]).flagged_) > 0.5


@pytest.mark.parametrize("make", [sv.make_pipeline, sv.ValuedClassifier, pipeline.make_pipeline])
def test_cross_validation_slices_the_votes(make, routing):
    model, votes = make(sv.LabelAuditor(random_state=0), LogisticRegression()), FORMS["long"]()
    name = "labelauditor__votes" if make is pipeline.make_pipeline and not routing else "votes"
    fitted = cross_validate(model, X, MAJORITY, cv=KFold(2), params={name: votes}, return_estimator=True)["estimator"][
        0
    ]
    found = fitted.valuator_ if make is sv.ValuedClassifier else fitted[0]
    assert_allclose(found.values_, audit(X[300:], MAJORITY[300:], votes=VOTES[300:]).values_, atol=1e-3)


def test_a_label_of_its_own_counts_beside_the_votes():
    assert np.mean(audit(X, TRUTH, votes=VOTES[["c", "d", "e"]]).suggested_ != TRUTH) < 0.03


@pytest.mark.parametrize("make", [lambda: blobs(900, 3), lambda: curve(900)], ids=["classes", "targets"])
def test_a_bad_source_is_told_from_the_good_ones(make):
    (X, truth), sources = make(), np.resize(["ann", "bo", "cy"], 900)
    y = np.where((sources == "cy") & (np.arange(900) % 2 == 0), np.roll(truth, 7), truth)
    auditor, true = audit(X, y, sources=sources), np.mean((y != truth)[sources == "cy"])
    report = auditor.report(by="source")
    assert report["error_low"]["cy"] < true < report["error_high"]["cy"]
    assert report["error_rate"][["ann", "bo"]].max() < 0.04
    assert f1_score(y != truth, auditor.flagged_) > f1_score(y != truth, audit(X, y).flagged_)


@pytest.mark.parametrize("kind", ["random", "by class", "by feature"])
def test_clean_sources_change_nothing(kind):
    X, y = blobs(900, sep=0.5, weights=[0.8])
    sources = {"random": np.arange(900) % 30, "by class": y * (np.arange(900) % 2), "by feature": X[:, 0] // 1}[kind]
    assert_array_equal(audit(X, y, sources=sources).sample_weight_, audit(X, y).sample_weight_)


def test_numeric_votes_beat_their_mean():
    (X, truth), rng = curve(500), np.random.default_rng(0)
    votes = pd.DataFrame(truth[:, None] + [4, -4, 0, 0] + rng.normal(size=(500, 4)) * [1, 1, 3, 8])
    votes = votes.mask((rng.random((500, 4)) < 0.4) & (np.arange(4) != np.arange(500)[:, None] % 4))
    model = sv.ValuedRegressor(sv.LabelAuditor(random_state=0), Ridge()).fit(X, votes.mean(axis=1), votes=votes)
    consensus = model.valuator_.suggested_
    assert np.std(consensus - truth) < 0.5 * np.std(votes.mean(axis=1) - truth)
    assert_allclose(model.coef_, Ridge().fit(X, consensus).coef_, atol=1e-6)
    assert model.valuator_.report(by="source")["error_rate"].idxmin() == 2


@pytest.mark.parametrize("seed", range(3))
def test_checked_rows_show_errors_that_follow_the_features(seed):
    (X, truth, y), checked = by_region(seed=seed), np.arange(1500) < 120
    data = {"X": X, "y": np.where(checked, truth, y), "trusted": checked, "votes": y}
    auditor, wrong = audit(**data), (y != truth)[~checked]
    assert auditor.noise_interval_[0] < wrong.mean() < auditor.noise_interval_[1]
    assert f1_score(wrong, auditor.flagged_[~checked]) > max(0.6, f1_score(wrong, audit(X, y).flagged_[~checked]) + 0.3)
    assert_array_equal(auditor.corrected_, checked & (y != truth))
    weighter = sv.DVRLWeighter(random_state=0).fit(**data)
    assert weighter.n_iter_ == 0
    assert f1_score(wrong, weighter.value_samples(X + 1e-3, y)[~checked] < 0.5) > 0.6


@pytest.mark.parametrize("make", [lambda: blobs(800, sep=0.4), curve], ids=["classes", "targets"])
def test_checks_that_find_nothing_narrow_the_interval_and_change_no_weight(make):
    X, y = make()
    auditor = audit(X, y, trusted=np.arange(len(y)) < 150, votes=y)
    assert auditor.noise_rate_ == 0
    assert auditor.noise_interval_[1] <= min(0.06, audit(X, y).noise_interval_[1] + 0.005)
    assert_allclose(auditor.sample_weight_, 1)


def test_checked_rows_count_wrong_targets_that_do_not_show():
    (X, signal), rng, checked = curve(1000), np.random.default_rng(0), np.arange(1000) < 150
    truth = signal + 6 * rng.normal(size=1000)
    y = np.where(rng.random(1000) < 0.2, np.roll(truth, 1), truth)
    auditor = audit(X, np.where(checked, truth, y), trusted=checked, votes=y)
    assert 0.1 < auditor.noise_interval_[0] < np.mean(y != truth) < auditor.noise_interval_[1] < 0.35


def test_trusting_only_the_corrected_rows_condemns_no_others():
    X, truth = blobs(800)
    y, wrong = flip(truth, 0.05)
    fixed = wrong & (np.arange(800) < 400)
    auditor = audit(X, np.where(fixed, truth, y), trusted=fixed, votes=y)
    assert auditor.noise_rate_ == pytest.approx(wrong[~fixed].mean(), abs=0.015)
    assert (auditor.trusted_weight_, auditor.shifted_) == (1, False)


def test_the_policy_adds_to_the_auditor_where_errors_follow_the_features():
    (X, truth, y), trusted = by_region(), np.arange(1500) < 120
    data, wrong = {"X": X, "y": np.where(trusted, truth, y), "trusted": trusted}, (y != truth) & ~trusted
    weighter = sv.DVRLWeighter(random_state=0).fit(**data)
    assert weighter.policy_used_
    assert f1_score(wrong, weighter.flagged_) > f1_score(wrong, weighter.auditor_.flagged_) + 0.1
    assert clone(weighter).fit(X, truth, trusted=trusted).n_iter_ == 0


def test_the_regression_of_two_classes_is_scikit_learns():
    X, y = blobs(200, sep=0.5)
    scores = [np.c_[np.zeros(200), column] for column in X.T]
    found = ClassRegression(Terms.of([(0, 1)] * 5, (np.eye(2)[None, :, 1:], 0, 1e4))).fit(scores, None, np.eye(2)[y])
    expected = LogisticRegression(tol=1e-8).fit(X, y)
    assert_allclose(found.point, np.r_[expected.coef_[0], expected.intercept_], atol=0.02)
    assert_allclose(np.cov(found.draws(20_000, 0).T), np.linalg.inv(found.curvature), atol=2e-3)
