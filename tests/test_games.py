from functools import cache
from itertools import combinations
from math import comb

import numpy as np
import pytest
from conftest import blobs, curve, flip, name_of, noisy
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.optimize import linprog
from scipy.special import beta
from sklearn import clone
from sklearn.ensemble import GradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.neighbors import KNeighborsRegressor
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from xgboost import XGBRegressor

import skvalue as sv
from skvalue.games.learned.indicator import tree_values, trees_of
from skvalue.games.learned.semivalues import BANZHAF, SHAPLEY, Semivalue
from skvalue.games.least_core import least_core
from skvalue.games.sampling import bits
from skvalue.utility.batched import BatchedUtility

WEIGHTS = {
    sv.DULShapley: lambda s, n: 1 / (n * comb(n - 1, s)),
    sv.DataShapley: lambda s, n: 1 / (n * comb(n - 1, s)),
    sv.BetaShapley: lambda s, n: beta(s + 1, n - 1 - s + 16) / beta(16, 1),
    sv.DataBanzhaf: lambda s, n: 2 ** (1 - n),
    sv.LeaveOneOut: lambda s, n: s == n - 1,
}


def brute_force(utility, n, weight=WEIGHTS[sv.DataShapley]):
    utility = cache(utility)
    return [
        sum(
            weight(size, n) * (utility(tuple(sorted((*subset, i)))) - utility(subset))
            for size in range(n)
            for subset in combinations(set(range(n)) - {i}, size)
        )
        for i in range(n)
    ]


def random_game(n, seed):
    """Worths and pairwise synergies, whose semivalues are known in closed form."""
    rng = np.random.default_rng(seed)
    worth, synergy = rng.normal(size=n), np.triu(rng.normal(size=(n, n)), 1) / n**0.5

    def utility(subset):
        return worth[list(subset)].sum() + synergy[np.ix_(subset, subset)].sum()

    return utility, lambda presence: worth + presence * (synergy + synergy.T).sum(axis=1)


@pytest.mark.parametrize("kind", WEIGHTS)
def test_eight_rows_match_brute_force(kind):
    X, y = curve(40)

    def utility(rows):
        predicted = Ridge().fit(X[list(rows)], y[list(rows)]).predict(X[8:]) if rows else y[:8].mean()
        return -np.mean((predicted - y[8:]) ** 2)

    fitted = kind(Ridge(), scoring="neg_mean_squared_error").fit(X[:8], y[:8], X_val=X[:7:-1], y_val=y[:7:-1])
    assert_allclose(fitted.values_, brute_force(utility, 8, WEIGHTS[kind]), atol=1e-8)
    assert not fitted.stderr_.any()


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, lambda X: X * np.geomspace(0.01, 100, 5) + 50])
@pytest.mark.parametrize(("n", "n_classes"), [(60, 3), (3000, 2), (1500, 4)])
def test_leave_one_out_matches_logistic_refits(n, n_classes, form):
    X, y, _, held = noisy(n, n_classes, n_val=200, sep=1)
    X, held["X_val"], rows = form(X), form(held["X_val"]), np.arange(n)
    model = LogisticRegression(solver="newton-cholesky", tol=1e-12)
    losses = [
        log_loss(held["y_val"], clone(model).fit(X[rows != i], y[rows != i]).predict_proba(held["X_val"]))
        for i in range(-1, 12)
    ]
    found = sv.LeaveOneOut(model, scoring="neg_log_loss").fit(X, y, **held).values_
    assert_allclose(found[:12], np.array(losses[1:]) - losses[0], atol=0.005 * found.std())


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", [sv.DULShapley, sv.BetaShapley, sv.DataBanzhaf])
def test_axioms(kind, seed):
    first, second = (np.random.default_rng(seed + k).random((3, 8)) for k in (0, 9))

    def values(table):  # players 0 and 1 are alike, and player 5 does nothing
        utility = lambda s: table[(0 in s) + (1 in s), sum(2 ** (i - 2) for i in s if 2 <= i <= 4)]  # noqa: E731
        return sv.value_players(utility, 6, kind())["value"].to_numpy()

    assert values(first)[0] == pytest.approx(values(first)[1])
    assert values(first)[5] == 0
    assert_allclose(values(first + 2 * second), values(first) + 2 * values(second), atol=1e-12)
    if kind is sv.DULShapley:
        assert values(first).sum() == pytest.approx(first[-1, -1] - first[0, 0])


SAMPLED = [
    (sv.DULShapley(), 1 / 2),
    (sv.DULShapley(surrogate="indicator"), 1 / 2),
    (sv.DULShapley(surrogate=XGBRegressor(n_estimators=20)), 1 / 2),
    (sv.DataShapley(tolerance=0), 1 / 2),
    (sv.BetaShapley(alpha=4, tolerance=0), 1 / 5),
    (sv.BetaShapley(alpha=4, surrogate="size_aware"), 1 / 5),
    (sv.DataBanzhaf(), 1 / 2),
    (sv.DataBanzhaf(surrogate="size_aware"), 1 / 2),
]


@pytest.mark.parametrize(("method", "presence"), SAMPLED)
def test_intervals_cover_the_truth(method, presence):
    covered = []
    for seed in range(12):
        utility, truth = random_game(25, seed)
        found = sv.value_players(utility, 25, clone(method).set_params(max_fits=600, random_state=seed))
        covered += list(np.abs(found["value"] - truth(presence)) < 1.96 * found["stderr"])
    assert 0.9 <= np.mean(covered) <= 0.99


@cache
def model_game():
    X, y, _, held = noisy(40, n_val=100, sep=1)
    truth = (
        sv.DataShapley(LogisticRegression(), tolerance=0, max_fits=200_000, random_state=0).fit(X, y, **held).values_
    )

    def error(method, fits, seed=1):
        fitted = method.set_params(estimator=LogisticRegression(), max_fits=fits, random_state=seed).fit(X, y, **held)
        assert fitted.n_fits_ <= fits
        assert fitted.values_.sum() == pytest.approx(fitted.full_score_ - fitted.empty_score_)
        return np.linalg.norm(fitted.values_ - truth) / np.linalg.norm(truth), np.abs(
            fitted.values_ - truth
        ) / fitted.stderr_

    return error


@pytest.mark.parametrize("surrogate", ["size_aware", "indicator", "deep_sets", XGBRegressor(max_depth=3)], ids=name_of)
def test_learning_beats_sampling_and_keeps_improving(surrogate):
    error = model_game()
    few, many = (error(sv.DULShapley(surrogate=surrogate), fits)[0] for fits in (400, 6000))
    assert few < 0.8 * error(sv.DataShapley(), 400)[0]
    assert many < 0.6 * few


def test_intervals_cover_on_a_model_game():
    scores = [model_game()(sv.DULShapley(), 500, seed)[1] for seed in range(10)]
    assert 0.9 <= np.mean(np.array(scores) < 1.96) <= 0.99


def test_the_published_form_is_reachable_and_worse():
    published = sv.DULShapley(
        surrogate=sv.IndicatorSurrogate(KNeighborsRegressor(), detrend=False), sampler="permutation"
    )
    assert model_game()(published.set_params(correct=False), 400)[0] > model_game()(sv.DULShapley(), 400)[0]
    assert published.surrogate_score_ < 1


@pytest.mark.parametrize("semivalue", [SHAPLEY, BANZHAF, Semivalue(4, 1)])
@pytest.mark.parametrize(
    "kind", [DecisionTreeRegressor, RandomForestRegressor, GradientBoostingRegressor, XGBRegressor]
)
def test_tree_values_are_exact(kind, semivalue):
    masks = bits(np.arange(64), 6).astype(np.float32)
    model = kind(max_depth=4).fit(masks, np.random.default_rng(0).random(64))
    assert_allclose(tree_values(trees_of(model), 6, semivalue), semivalue.exact(model.predict(masks)), atol=1e-6)


@pytest.mark.parametrize("missing", [0, 1])
def test_tree_values_follow_xgboosts_missing(missing):
    masks = bits(np.arange(64), 6).astype(np.float32)
    model = XGBRegressor(max_depth=4, missing=missing).fit(masks, np.random.default_rng(0).random(64))
    assert_allclose(tree_values(trees_of(model), 6, SHAPLEY), SHAPLEY.exact(model.predict(masks)), atol=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_least_core_attains_the_least_shortfall(seed):
    utility, masks = random_game(6, seed)[0], bits(np.arange(1, 63), 6)
    needs = np.array([utility(np.flatnonzero(mask)) for mask in masks])
    total = utility(range(6))
    best = linprog(np.eye(7)[6], -np.c_[masks, np.ones(62)], -needs, [[1] * 6 + [0]], [total], (None, None)).fun
    values = sv.value_players(utility, 6, sv.LeastCore())["value"]
    assert values.sum() == pytest.approx(total)
    assert (needs - masks @ values).max() == pytest.approx(best, abs=1e-6)


@pytest.mark.parametrize(("n", "n_pairs"), [(40, 10), (40, 50), (40, 600)])
@pytest.mark.parametrize("digits", [1, 9])
def test_least_core_matches_a_linear_programme_on_sampled_subsets(n, n_pairs, digits):
    rng = np.random.default_rng(n_pairs)
    masks = rng.permuted(np.arange(n) < rng.integers(1, n, (n_pairs, 1)), axis=1)
    masks = np.vstack([masks, ~masks])
    needs = (masks.mean(axis=1) ** 0.3 + 0.1 * rng.normal(size=len(masks))).round(digits)
    rows = -np.c_[masks, np.ones(len(masks))]
    best = linprog(np.eye(n + 1)[n], rows, -needs, [[1] * n + [0]], [1], (None, None))
    values = least_core(masks, needs, 1.0)
    assert (needs - masks @ values).max() == pytest.approx(best.fun, abs=1e-6)
    assert values.sum() == pytest.approx(1)
    assert values.std() <= best.x[:n].std() + 1e-6


@pytest.mark.parametrize("surrogate", [None, "size_aware"])
def test_sampled_least_core_finds_an_additive_game(surrogate):
    worth = np.linspace(0, 1, 20)
    found = sv.value_players(
        lambda s: worth[s].sum(), 20, sv.LeastCore(surrogate=surrogate, max_fits=400, random_state=0)
    )
    assert_allclose(found["value"], worth, atol=0.1 if surrogate else 1e-5)


@pytest.mark.parametrize(("n", "k"), [(8, 3), (8, 1), (3, 5), (2, 5)])
@pytest.mark.parametrize("variant", ["soft_label", "original", "regression"])
@pytest.mark.parametrize("by_source", [False, True])
def test_knn_matches_brute_force(n, k, variant, by_source):
    rng = np.random.default_rng(n + k)
    X, y = rng.normal(size=(n + 6, 2)), rng.normal(size=n + 6) if variant == "regression" else np.arange(n + 6) % 3
    owners = np.arange(n) // 2 if by_source else np.arange(n)

    def utility(players):
        rows, scores = np.flatnonzero(np.isin(owners, players)), []
        for point, label in zip(X[n:], y[n:], strict=True):
            near = y[rows[np.argsort(np.linalg.norm(X[rows] - point, axis=1))[:k]]]
            if variant == "regression":
                scores.append(-(((near if len(near) else y[:n]).mean() - label) ** 2))
            else:
                scores.append(
                    (near == label).sum() / k
                    if variant == "original"
                    else (near == label).mean()
                    if len(near)
                    else 1 / 3
                )
        return np.mean(scores)

    knn = sv.KNNShapley(
        k, variant=variant.replace("regression", "soft_label"), task="regression" if variant == "regression" else "auto"
    )
    knn.fit(X[:n], y[:n], X_val=X[n:][::-1], y_val=y[n:][::-1], sources=owners if by_source else None)
    assert_allclose(
        knn.source_values_ if by_source else knn.values_, brute_force(utility, owners.max() + 1), atol=1e-12
    )


@pytest.mark.parametrize(
    "kind", [sv.DULShapley, sv.DataShapley, sv.BetaShapley, sv.DataBanzhaf, sv.LeastCore, sv.KNNShapley]
)
def test_five_vendors(kind):
    X, y = blobs(300, sep=1)
    X[40:80], y[40:80], y[160:200] = X[:40], y[:40], flip(y[160:200], 0.8)[0]
    vendors = np.repeat(["twin", "other twin", "c", "d", "bad"], 40)
    fitted = kind().fit(X[:200], y[:200], X_val=X[200:], y_val=y[200:], sources=vendors)
    values = fitted.source_values_
    assert values.idxmin() == "bad"
    assert values["twin"] == pytest.approx(values["other twin"], abs=1e-4)
    assert fitted.flagged_[160:].mean() > 0.7
    if kind not in (sv.BetaShapley, sv.DataBanzhaf):
        assert values.sum() == pytest.approx(fitted.full_score_ - fitted.empty_score_)


def test_values_find_wrong_labels_with_fewer_fits_than_rows():
    X, y, wrong, held = noisy(5000, n_val=200)
    assert roc_auc_score(wrong, -sv.DULShapley(max_fits=300, random_state=0).fit(X, y, **held).values_) > 0.9


@pytest.mark.parametrize("kind", [sv.DULShapley, sv.DataBanzhaf, sv.LeastCore])
def test_warm_start_buys_what_one_long_run_gives(kind):
    X, y, _, held = noisy(30, n_val=30)
    calls = []

    def scorer(model, X, y):
        calls.append(1)
        if len(calls) == 25:
            raise KeyboardInterrupt
        return model.score(X, y)

    game = kind(DecisionTreeClassifier(), scoring=scorer, max_fits=50, warm_start=True, random_state=0)
    with pytest.raises(KeyboardInterrupt):
        game.fit(X, y, **held)
    game.fit(X, y, **held).set_params(max_fits=90).fit(X, y, **held)
    assert len(calls) == game.n_fits_ + 2 == 92  # with the empty set and the interrupted fit
    assert_array_equal(game.values_, clone(game).fit(X, y, **held).values_)
    assert_array_equal(game.fit(X, 1 - y, **held).values_, clone(game).fit(X, 1 - y, **held).values_)


@pytest.mark.parametrize("kind", [sv.DULShapley, sv.DataShapley, sv.DataBanzhaf, sv.LeastCore])
def test_max_time_returns_usable_values(kind):
    X, y, _, _ = noisy(40)
    fitted = kind(DecisionTreeClassifier(), max_fits=10**6, max_time=0.3, cv=2).fit(X, y)
    assert fitted.n_fits_ < 5000
    assert fitted.values_.std() > 0


@pytest.mark.parametrize(
    ("method", "n", "instead"),
    [
        (sv.LeastCore(), 5000, "DULShapley"),
        (sv.LeaveOneOut(), 100_000, "InfluenceFunction"),
        (sv.LeaveOneOut(DecisionTreeClassifier(), max_time=0.01), 1000, "InfluenceFunction"),
        (sv.DataShapley(), 100_000, "DULShapley"),
        (sv.BetaShapley(), 100_000, "DULShapley"),
        (sv.DULShapley(sampler="permutation"), 100_000, "sizes"),
        (sv.DULShapley(surrogate="indicator"), 10_000, "size_aware"),
    ],
)
def test_too_large_a_game_names_the_method_to_use(method, n, instead, monkeypatch):
    monkeypatch.delattr(BatchedUtility, "fit")  # no subset may be fitted first
    with pytest.raises(ValueError, match=instead):
        method.fit(*blobs(n))
