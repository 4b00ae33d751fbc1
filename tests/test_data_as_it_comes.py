"""The same rows in another container, dtype, unit or order give the same result."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from conftest import blobs, curve, flip, noisy
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.stats import spearmanr
from sklearn import clone
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import recall_score, roc_auc_score
from sklearn.pipeline import make_pipeline
from test_contract import assert_contract
from xgboost import XGBClassifier

import skvalue as sv


def messy_frame(X):
    rng, n = np.random.default_rng(0), len(X)
    frame = pd.DataFrame(X, columns=list("abcde"))
    frame.loc[::11, "a"] = np.nan
    return frame.assign(
        word=np.where(X[:, 1] > 0, "high", None),
        kind=pd.Categorical(rng.choice(["x", "y", "z"], n)),
        flag=X[:, 2] > 0,
        maybe=pd.array(rng.choice([True, False, None], n), dtype="boolean"),
        count=pd.array(rng.choice([1, 2, None], n), dtype="Int64"),
        day=pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, n), unit="D"),
        constant=1.0,
        empty=np.nan,
        id=[f"row-{i}" for i in range(n)],
    ).set_axis(rng.integers(0, 50, n))


def texts(y, seed=0):
    rng = np.random.default_rng(seed)
    words = [[f"w{label}x{i}" for i in range(12)] + [f"any{i}" for i in range(6)] for label in range(2)]
    return [" ".join(rng.choice(words[label], 8)) for label in y]


def test_containers_and_labels_do_not_matter(valuator):
    X, y, _, _ = noisy(60)
    X, trusted = X.astype(np.float32).astype(float), np.arange(60) < 15
    expected = clone(valuator).fit(X, y, trusted=trusted).values_
    index = np.arange(60)[::-1]
    variants = [
        (X.tolist(), np.array(["no", "yes"])[y].tolist(), trusted.astype(int)),
        (X.astype(np.float32), y == 1, pd.Series(trusted, index)),
        (pd.DataFrame(X, index).astype("Float64"), pd.Series(pd.Categorical(y * 2)), trusted.tolist()),
        (pl.DataFrame(X), pl.Series(y * 2 - 1), pl.Series(trusted)),
        (sparse.csc_matrix(X), pd.DataFrame({"y": y}), trusted),
        (np.asfortranarray(X).astype(object), y.astype(float), trusted),
    ]
    for features, labels, mask in variants:
        assert_allclose(
            clone(valuator).fit(features, labels, trusted=mask).values_, expected, atol=2e-3 * np.ptp(expected)
        )


def test_messy_frames_work_as_they_are(valuator):
    X, y, wrong, _ = noisy(200)
    frame = messy_frame(X)
    copy = frame.copy()
    resampled = valuator.fit_transform(frame, y, trusted=~wrong & (np.arange(200) < 50))
    assert frame.equals(copy)
    assert resampled.index.equals(frame.index)
    assert resampled.dtypes.equals(frame.dtypes)
    assert valuator.report().index.equals(frame.index)
    assert valuator.flagged_[wrong].mean() > 10 * valuator.flagged_[~wrong].mean()


def test_raw_text_and_wide_sparse_rows(valuator):
    _, y = blobs(120)
    labels, wrong = flip(y)
    words = TfidfVectorizer().fit_transform(texts(y))
    wide = sparse.hstack([words, sparse.csr_array((120, 3000))])
    for X in (texts(y), wide):
        assert_contract(valuator.fit(X, labels), 120)
        assert valuator.flagged_[wrong].mean() > 10 * valuator.flagged_[~wrong].mean()


@pytest.mark.parametrize("kind", [sv.DVRLWeighter, sv.DULShapley, sv.DataBanzhaf])
def test_the_estimator_gets_x_as_given(kind):
    X, y = blobs(60)
    reader = make_pipeline(TfidfVectorizer(), LogisticRegression())
    assert_contract(kind(reader, max_fits=30, cv=2).fit(pd.Series(texts(y)), y), 60)
    frame = messy_frame(X)[["a", "b", "kind"]]
    booster = XGBClassifier(n_estimators=2, enable_categorical=True)
    assert_contract(kind(booster, max_fits=30, cv=2).fit(frame, np.array(["no", "yes"])[y]), 60)


def test_units_change_no_ranking(valuator):
    X, y = curve(80)
    X[:, 0] *= 100  # unlike scales from the start, so that KNNShapley encodes both times
    trusted = np.arange(80) < 25
    expected = clone(valuator).fit(X, y - 14, trusted=trusted).values_
    rescaled = valuator.fit(X * [1, 1e9, 1, 1e-6, 1, 1], (y - 14) * 1e6, trusted=trusted).values_
    assert spearmanr(expected, rescaled)[0] > 0.99


def test_tiny_and_lopsided_data(valuator):
    X, y = blobs(40, 3)
    lone = np.r_[y[:19], 7]
    assert_contract(clone(valuator).fit(X[:20], lone), 20)
    assert_contract(clone(valuator).fit(X[:20], lone, trusted=np.arange(20) < 10), 20, np.arange(20) < 10)
    assert_contract(clone(valuator).fit(X[:20], y[:20], X_val=X[20:], y_val=np.maximum(y[20:], 1) + 1), 20)
    assert_contract(clone(valuator).fit(np.ones((20, 2)), y[:20]), 20)
    assert_contract(valuator.set_params(task="regression").fit(X, np.full(40, 2.5)), 40)


@pytest.mark.parametrize("sep", [0.4, 1.0])
def test_a_clean_minority_keeps_its_share(valuator, sep):
    X, y = blobs(600, weights=[0.95], sep=sep)
    weights = valuator.fit(X, y).sample_weight_
    assert weights[y == 1].sum() / 600 > 0.85 * y.mean()


def test_a_class_with_one_row_is_kept(valuator):
    X, y, _, _ = noisy(100)
    assert valuator.fit(X, np.r_[y[:99], 2]).sample_weight_[99] > 0.5


def test_a_clean_minority_keeps_its_recall():
    X, y = blobs(4000, weights=[0.95], sep=1)
    models = XGBClassifier(), sv.ValuedClassifier(estimator=XGBClassifier())
    plain, valued = (recall_score(y[1000:], model.fit(X[:1000], y[:1000]).predict(X[1000:])) for model in models)
    assert valued > plain - 0.03


@pytest.mark.parametrize("kind", [sv.DVRLWeighter, sv.DULShapley, sv.KNNShapley, sv.CheckSelSubsampler])
def test_sorted_rows_are_as_good_as_shuffled(kind):
    X, y, wrong, _ = noisy(300, 3)
    order = np.argsort(y, kind="stable")

    def quality(rows):
        return np.mean(
            [roc_auc_score(wrong[rows], -kind(random_state=s).fit(X[rows], y[rows]).values_) for s in range(3)]
        )

    assert quality(order) > quality(np.arange(300)) - 0.05


@pytest.mark.parametrize("kind", [sv.DVRLWeighter, sv.KNNShapley, sv.CheckSelSubsampler])
@pytest.mark.parametrize("jitter", [0, 0.01], ids=["copies", "groups"])
def test_copies_and_groups_do_not_vouch_for_each_other(kind, jitter):
    X, y, wrong, _ = noisy(120)
    groups = np.repeat(np.arange(120), 5)
    X = X[groups] + jitter * np.random.default_rng(0).normal(size=(600, 5))
    fitted = kind(random_state=0).fit(X, y[groups], groups=groups if jitter else None)
    assert fitted.flagged_[wrong[groups]].mean() > 0.7


def test_images_are_rows_too():
    X, y, _, _ = noisy(60, n_features=16)
    flat, cubes = (sv.DVRLWeighter(random_state=0).fit(rows, y).values_ for rows in (X, X.reshape(60, 1, 4, 4)))
    assert_array_equal(flat, cubes)
