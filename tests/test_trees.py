"""Influence in boosted trees, against refitted leaves and finite differences."""

import pickle

import numpy as np
import pandas as pd
import pytest
from conftest import blobs, curve, noisy
from lightgbm import LGBMClassifier, LGBMRegressor
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import log_softmax
from sklearn import clone, ensemble
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss, roc_auc_score
from xgboost import XGBClassifier, XGBRegressor, XGBRFRegressor

import skvalue as sv
from skvalue.adapters.trees import read_trees
from skvalue.gradients.tree_subsets import draw
from skvalue.metrics import datamodeling_score
from skvalue.utility.influence import boosting_of

pytestmark = pytest.mark.filterwarnings("ignore:.*(eval_set|feature names)")
SMALL = {"learning_rate": 0.3, "max_depth": 3}
LIBRARIES = {
    "xgboost": ((XGBRegressor, XGBClassifier), {"n_estimators": 6}),
    "lightgbm": ((LGBMRegressor, LGBMClassifier), {"n_estimators": 6, "verbose": -1, "n_jobs": 1, "reg_lambda": 1}),
    "classic": (
        (ensemble.GradientBoostingRegressor, ensemble.GradientBoostingClassifier),
        {"n_estimators": 6, "min_samples_leaf": 10},
    ),
    "histogram": ((ensemble.HistGradientBoostingRegressor, ensemble.HistGradientBoostingClassifier), {"max_iter": 6}),
}
EVERY = pytest.mark.parametrize(("library", "n_classes"), [(name, k) for name in LIBRARIES for k in (0, 2, 3)])
WEIGHTS = np.linspace(0.5, 2, 200)


def booster(library, n_classes=2, **params):
    kinds, settings = LIBRARIES[library]
    return kinds[n_classes > 0](**SMALL | settings | params)


def fitted(library, n_classes):
    X, y = blobs(260, n_classes, sep=0.7) if n_classes else curve(260)
    model = booster(library, n_classes).fit(X[:200], y[:200], sample_weight=WEIGHTS)
    trees = read_trees(model, X[:200], y[:200], WEIGHTS, n_classes)
    return X, y, model, boosting_of(trees, n_classes), trees.leaves(X)


def refitted(boosting, leaves, y, weights, frozen=None):
    """Boost again with the same splits, and return the leaves' values and the held-out losses.

    With ``frozen`` values, each tree sees the gradients that those give.
    """
    margins, values, width = np.tile(boosting.base[:, None].astype(float), len(y)), [], len(boosting.base)
    seen = margins.copy()
    for tree, own in enumerate(leaves):
        outputs = boosting.outputs(seen) if tree % width == 0 else outputs  # noqa: F821
        p, size = outputs[tree % width, :200], len(boosting.values[tree])
        hessians = boosting.curvature * p * (1 - p) if boosting.n_classes else 1
        sums = (
            np.bincount(own[:200], weights * part, size)
            for part in (p - boosting.wanted(y)[tree % width, :200], hessians)
        )
        values.append(-boosting.rate * next(sums) / (next(sums) + boosting.penalty + 1e-12))
        margins[tree % width] += values[-1][own]
        seen = seen.copy()
        seen[tree % width] += (frozen or values)[tree][own]
    if not boosting.n_classes:
        return values, (margins[0] - y)[200:] ** 2
    return values, -log_softmax(np.r_[0 * margins, margins] if width == 1 else margins, axis=0)[y, np.arange(len(y))][
        200:
    ]


@EVERY
def test_the_leaves_are_the_newton_steps_that_the_adapter_says(library, n_classes):
    X, y, model, boosting, leaves = fitted(library, n_classes)
    found = model.predict_proba(X).T[-len(boosting.base) :] if n_classes else model.predict(X)[None]
    assert_allclose(boosting.outputs(boosting.margins(leaves)), found, atol=2e-5)
    for own, ours, theirs in zip(leaves, refitted(boosting, leaves, y, WEIGHTS)[0], boosting.values, strict=True):
        assert_allclose(ours[own], theirs[own], atol=2e-4)


@EVERY
@pytest.mark.parametrize("kind", [sv.InfluenceFunction, sv.TracIn])
def test_values_match_finite_differences_and_refitted_leaves(kind, library, n_classes):
    X, y, model, boosting, leaves = fitted(library, n_classes)
    valuator = kind(FrozenEstimator(model), auditor=None, **({"centre": False} if kind is sv.TracIn else {}))
    valuator.fit(X[:200], y[:200], sample_weight=WEIGHTS, X_val=X[200:], y_val=y[200:])
    step, frozen = (1, boosting.values) if kind is sv.TracIn else (1e-4, None)
    full, *without = (
        refitted(boosting, leaves, y, WEIGHTS * (1 - step * (np.arange(200) == row)), frozen)[1]
        for row in (-1, *range(0, 200, 5))
    )
    changes = (np.array(without) - full) / step
    expected = changes.mean(axis=1)
    assert np.linalg.norm(valuator.values_[::5] - expected) < (0.12 if kind is sv.TracIn else 0.005) * np.linalg.norm(
        expected
    )
    named = valuator.explain(X[200:201], y[200:201], 200).set_index("position")["influence"].sort_index()
    assert np.linalg.norm(named[::5] - changes[:, 0]) <= 0.12 * np.linalg.norm(changes[:, 0])
    assert (valuator.n_fits_, valuator.estimator_) == (0, model)


@pytest.mark.parametrize("kind", [sv.TracIn, sv.InfluenceFunction, sv.CheckSelSubsampler])
@pytest.mark.parametrize(
    "model",
    [
        booster(
            "xgboost",
            enable_categorical=True,
            subsample=0.7,
            n_estimators=50,
            early_stopping_rounds=2,
            scale_pos_weight=2,
        ),
        booster(
            "lightgbm",
            subsample=0.7,
            subsample_freq=1,
            n_estimators=50,
            early_stopping_rounds=2,
            class_weight="balanced",
        ),
        booster("histogram", max_iter=50, early_stopping=True, n_iter_no_change=2, class_weight="balanced"),
    ],
    ids=lambda model: type(model).__name__,
)
def test_gaps_categories_subsampling_and_early_stopping(kind, model):
    X, y, wrong, _ = noisy(600)
    frame = pd.DataFrame(X).add_prefix("x").assign(shop=pd.Categorical(np.resize(list("abc"), 600)))
    frame.loc[::9, "x1"], labels = np.nan, np.array(["a", "b"])[y]
    valuator = pickle.loads(pickle.dumps(kind(model, auditor=None, random_state=0).fit(frame, labels)))
    assert 1 < valuator.n_iter_ < 50
    assert valuator.value_samples(frame, labels).shape == (600,)
    own = sv.TracIn(model, self_influence=True, auditor=None, random_state=0).fit(frame, labels)
    assert roc_auc_score(wrong, -own.values_) > 0.9


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (XGBRegressor(objective="count:poisson"), "objective='count:poisson'"),
        (XGBRegressor(booster="dart"), "booster='dart'"),
        (XGBRFRegressor(), "num_parallel_tree=100"),
        (ensemble.RandomForestRegressor(), "not RandomForestRegressor.*boosted trees"),
        (LGBMRegressor(objective="quantile"), "objective='quantile'"),
        (ensemble.GradientBoostingRegressor(loss="huber"), "loss='huber'"),
        (FrozenEstimator(XGBRegressor()), "fit"),
    ],
)
def test_what_cannot_be_read_is_refused_by_name(model, message):
    with pytest.raises(ValueError, match=message):
        sv.TracIn(model).fit(*curve(50))


def test_a_draw_is_in_proportion_and_distinct():
    chances, rng = np.r_[100, np.arange(10.0)], np.random.default_rng(0)
    draws = [draw(chances, rng.permutation(11), 4, rng) for _ in range(3000)]
    assert {len(set(rows)) for rows in draws} == {4}
    assert_allclose(np.bincount(np.ravel(draws), minlength=11) / 3000, np.r_[1, np.arange(10) / 15], atol=0.03)


@pytest.mark.parametrize("n_classes", [0, 2, 4])
def test_a_subset_for_trees_beats_random_ones(n_classes):
    X, y = blobs(5000, n_classes, sep=0.8) if n_classes else curve(5000)
    model = booster("xgboost", n_classes, n_estimators=40)
    sampler = sv.CheckSelSubsampler(model, subset_size=0.1, random_state=0).fit(X[:3000], y[:3000])

    def loss(rows, weights):
        fit = clone(model).fit(X[rows], y[rows], sample_weight=weights / weights.mean())
        return log_loss(y[3000:], fit.predict_proba(X[3000:])) if n_classes else -fit.score(X[3000:], y[3000:])

    rows = sampler.sample_indices_
    assert len(rows) == 300
    assert loss(rows, sampler.sample_weight_[rows]) < min(loss(np.arange(i, 3000, 10), np.ones(300)) for i in range(3))
    assert np.count_nonzero(sampler.checkpoint_weights_) <= 10
    assert sampler.residual_ < 0.3
    assert len(sampler.select(X[3000:], y[3000:])) == 200


@pytest.mark.parametrize(
    "model", [booster("xgboost", n_jobs=1), LogisticRegression(), Ridge()], ids=["trees", "logistic", "ridge"]
)
def test_each_fit_tells_a_surrogate_of_every_row(model):
    X, y = curve(700) if isinstance(model, Ridge) else blobs(700, sep=0.7)
    scoring = "r2" if isinstance(model, Ridge) else "neg_log_loss"
    game = sv.DataBanzhaf(model, scoring=scoring, surrogate="size_aware", max_fits=60, auditor=None, random_state=0)
    influence = sum(game.fit(X[:400], y[:400], X_val=X[400:], y_val=y[400:])._run.ledgers[0].influences.columns())
    data = model, X[:400], y[:400], X[400:], y[400:]
    assert datamodeling_score(influence, *data, n_subsets=100, random_state=1) > 0.35
    assert datamodeling_score(game, *data, n_subsets=100, random_state=1) > 0.35
    assert abs(datamodeling_score(np.random.default_rng(0).random(400), *data, n_subsets=100, random_state=1)) < 0.3
    assert_array_equal(
        clone(game).set_params(n_jobs=2).fit(X[:400], y[:400], X_val=X[400:], y_val=y[400:]).values_, game.values_
    )
