"""Batched and refitted utilities against scikit-learn itself."""

import numpy as np
import pytest
import torch
from conftest import blobs, curve
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import clone
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import accuracy_score, get_scorer, make_scorer
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier
from test_compose import classifier_net
from xgboost import XGBClassifier

import skvalue as sv
from skvalue.data import build_problem
from skvalue.solvers.linear import BatchedLinear
from skvalue.utility import batched, scoring
from skvalue.utility.batched import BatchedUtility
from skvalue.utility.choice import make_utility
from skvalue.utility.refit import RefitUtility

EXACT = LogisticRegression(tol=1e-9, max_iter=2000)


def setting(X, y, n=60, **params):
    problem = build_problem(X[:n], y[:n], X_val=X[n:], y_val=y[n:], **params)
    sizes = np.r_[0, 1, 2, 3, 4, 6, 10, 20, 40, n]
    return problem, np.random.default_rng(0).permuted(np.arange(n) < sizes[:, None], axis=1), problem.splits[0]


def assert_paths_agree(estimator, name, problem, masks, split, tolerance):
    fast = make_utility(problem, estimator, name)
    assert isinstance(fast, BatchedUtility)
    assert_allclose(fast(masks, split), RefitUtility(problem, estimator, name, 1)(masks, split), tolerance, tolerance)


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("name", [*scoring.CLASSIFICATION_METRICS, *scoring.BINARY_METRICS, "matthews_corrcoef"])
def test_logistic_paths_agree(name, n_classes):
    name = (
        {"f1": "f1_weighted", "roc_auc": "jaccard_macro", "neg_brier_score": "neg_log_loss"}.get(name, name)
        if n_classes > 2
        else name
    )
    weights = {"sample_weight": np.linspace(0.5, 2, 60), "score_params": {"sample_weight": np.linspace(1, 3, 90)}}
    assert_paths_agree(EXACT, name, *setting(*blobs(150, n_classes, sep=0.8), **weights), 2e-3)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_very_sure_models_get_their_own_log_loss(n_classes):
    X, y = blobs(150, n_classes, sep=1)
    problem, masks, split = setting(3 * X, y)
    assert_paths_agree(clone(EXACT).set_params(C=100), "neg_log_loss", problem, masks[6:], split, 0.03)


def test_a_multinomial_model_of_two_classes_is_refitted(monkeypatch):
    settings = LogisticRegression().get_params() | {"multi_class": "multinomial"}  # of scikit-learn 1.6
    monkeypatch.setattr(LogisticRegression, "get_params", lambda self: settings)
    assert batched.reproducible_penalty(LogisticRegression(), setting(*blobs(100))[0]) is None


@pytest.mark.parametrize("name", [*scoring.REGRESSION_METRICS, "neg_median_absolute_error"])
def test_ridge_paths_agree(name):
    assert_paths_agree(Ridge(0.1), name, *setting(*curve(120)), 1e-6)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, lambda X: X * np.geomspace(0.1, 30, 50) + 2])
def test_paths_agree_on_wide_sparse_and_unscaled_rows(form, intercept):
    X, y = blobs(120, 3, n_features=50)
    logistic = LogisticRegression(C=0.3, solver="newton-cg", tol=1e-9, fit_intercept=intercept)
    assert_paths_agree(logistic, "neg_log_loss", *setting(form(X), y), 1e-2)
    assert_paths_agree(Ridge(3, fit_intercept=intercept, tol=1e-10), "r2", *setting(form(X), X[:, 0] + y), 1e-4)


def counts(n, width, density, n_classes):
    """Sparse counts, with a few common columns that carry the label and many rare ones."""
    X, y = blobs(n, n_classes, sep=1)
    rare = sparse.random_array((n, width), density=density, random_state=0).ceil()
    return sparse.hstack([X.clip(0).round(), rare], "csr"), y


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize(
    ("n", "width", "density", "dense"),
    [(100, 3000, 0.01, False), (100, 3000, 0.01, True), (600, 20_000, 0.0005, False), (600, 200, 0.05, False)],
    ids=["span", "dense span", "mostly empty columns", "full columns"],
)
def test_paths_agree_on_counts(n, width, density, dense, n_classes, intercept):
    X, y = counts(n, width, density, n_classes)
    X, numbers = X.toarray() if dense else X, X[:, :5].sum(axis=1) + y / 2
    logistic = LogisticRegression(solver="newton-cg", tol=1e-9, fit_intercept=intercept)
    assert_paths_agree(logistic, "neg_log_loss", *setting(X, y, n - 40), 5e-3)
    assert_paths_agree(Ridge(fit_intercept=intercept, tol=1e-10), "r2", *setting(X, numbers, n - 40), 1e-4)


@pytest.mark.parametrize("n", [80, 600])
def test_slopes_come_back_in_the_columns_of_x(n):
    X, y = counts(n, 3000, 0.002, 2)
    solver = BatchedLinear(X, y[:, None], logistic=False, penalty=2.0, dtype=torch.float64)
    slopes, intercepts = solver.coordinates.original(solver.solve(torch.ones(1, n).double())[0][0])
    expected = Ridge(2.0, tol=1e-10).fit(X, y)
    assert_allclose(np.r_[slopes[0], intercepts], np.r_[expected.coef_, expected.intercept_], atol=1e-5)


def test_refits_match_a_plain_loop():
    X, y = blobs(150, 3)
    problem, masks, split = setting(X, y * 2)
    tree, scorer = DecisionTreeClassifier(random_state=0), get_scorer("f1_macro")
    expected = [scorer(clone(tree).fit(X[:60][mask], y[:60][mask]), X[60:], y[60:]) for mask in masks[1:]]
    assert_allclose(make_utility(problem, tree, "f1_macro")(masks[1:], split), expected)


@pytest.mark.parametrize(
    "estimator",
    [
        LogisticRegression(class_weight="balanced"),
        LogisticRegression(max_iter=3),
        LogisticRegression(solver="liblinear"),
    ],
)
def test_other_settings_are_refitted(estimator):
    assert isinstance(make_utility(setting(*blobs(100))[0], estimator), RefitUtility)


@pytest.mark.parametrize(
    "estimator", [XGBClassifier(n_estimators=3), classifier_net(4), None], ids=["xgboost", "skorch", "built-in"]
)
def test_subsets_that_lack_classes_are_scored(estimator):
    X, y = blobs(150, 4)
    problem, masks, split = setting(X, np.array(list("dcba"))[y])
    utility = make_utility(problem, estimator, "neg_log_loss")
    scores = utility(masks, split)
    assert not utility.failures
    assert scores[0] == pytest.approx(-np.log(4), abs=0.1)
    assert scores[-1] > scores[0] > scores[1]
    assert_allclose(utility(masks[::-1], split)[::-1], scores, rtol=1e-3)


def test_a_trained_module_instance_starts_afresh():
    X, y = blobs(150)
    net = classifier_net().fit(X.astype(np.float32), y)
    problem, masks, split = setting(X, y)
    trained = net.module_[0].weight.clone()
    assert make_utility(problem, net.set_params(max_epochs=0), "neg_log_loss")(masks[-1:], split)[0] < -0.3
    assert torch.equal(net.module_[0].weight, trained)


@pytest.mark.parametrize("estimator", [None, LogisticRegression()])
def test_score_params_reach_the_scorer_sliced(estimator):
    X, y = blobs(60)
    trusted = np.arange(60) % 3 == 0

    def check(y_true, y_pred, labels):
        assert_array_equal(labels, y_true)
        return accuracy_score(y_true, y_pred)

    game = sv.DataBanzhaf(estimator, scoring=make_scorer(check), max_fits=20)
    assert game.fit(X, y, trusted=trusted, score_params={"labels": y}).full_score_ > 0.9


class Broken(LogisticRegression):
    def fit(self, X, y):
        raise ZeroDivisionError("broken")


@pytest.mark.parametrize("kind", [sv.DVRLWeighter, sv.DULShapley, sv.DataShapley, sv.LeaveOneOut])
def test_an_estimator_that_always_fails_raises_its_own_error(kind):
    with pytest.raises(ZeroDivisionError, match="broken"):
        kind(Broken()).fit(*blobs(60))


def test_partial_failures_are_counted_and_score_as_no_model():
    X, y = blobs(100)
    with pytest.warns(FitFailedWarning, match="n_neighbors"):
        game = sv.DULShapley(KNeighborsClassifier(), max_fits=60, random_state=0).fit(X, y, trusted=np.arange(100) < 30)
    assert 0 < game.n_failed_fits_ < game.n_fits_
    problem, masks, split = setting(X, y)
    scores = make_utility(problem, KNeighborsClassifier(7), "neg_log_loss")(masks, split)
    assert scores[5] == scores[0] < scores[-1]


def test_chunk_size_does_not_matter(monkeypatch):
    problem, masks, split = setting(*blobs(150, 3))
    whole = make_utility(problem, EXACT, "neg_log_loss")(masks, split)
    monkeypatch.setattr(batched, "chunk_cells", lambda device: 1)
    monkeypatch.setattr(batched, "MIN_CHUNK", 1)
    assert_allclose(make_utility(problem, EXACT, "neg_log_loss")(masks, split), whole, rtol=1e-4)


@pytest.mark.parametrize("kind", [make_utility, lambda *args: RefitUtility(*args, 1)])
def test_by_log_loss_a_class_that_a_subset_lacks_keeps_a_chance(kind):
    X, y = np.random.default_rng(0).normal(size=(90, 2)), np.arange(90) % 3
    problem, _, split = setting(X, y)
    masks = np.array([np.isin(split.train, rows) for rows in ([0, 3], [0, 1, 3])])
    two = clone(EXACT).fit(X[[0, 1, 3]], y[[0, 1, 3]]).predict_proba(X[60:])
    chances = np.tile([7 / 9, 1 / 9, 1 / 9], (30, 1)), np.c_[two * 11 / 12, np.full(30, 1 / 12)]
    expected = [np.log(part[np.arange(30), y[60:]]).mean() for part in chances]
    assert_allclose(kind(problem, EXACT, "neg_log_loss")(masks, split), expected, rtol=1e-3)
