import time
from itertools import product

import numpy as np
import pytest
import torch
from conftest import blobs, curve, flip, noisy
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_digits, make_classification
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import average_precision_score, f1_score, roc_auc_score
from sklearn.tree import DecisionTreeClassifier
from skorch import NeuralNet
from xgboost import XGBClassifier, XGBRegressor

import skvalue as sv
from skvalue.data import build_problem
from skvalue.dvrl.rewards import against_the_others, make_reward, score_function


def weighter(*args, **params):
    return sv.DVRLWeighter(*args, random_state=0, **params)


def two_domains(n=600, n_val=150):
    """The sign of the last feature tells the domains apart, and only the positive side has the target's rule."""
    X = np.random.default_rng(0).normal(size=(n + n_val + 1000, 4))
    X[n:, -1] = np.abs(X[n:, -1])
    y = (np.where(X[:, -1] > 0, X[:, 0], X[:, 1]) > 0).astype(int)
    return X[:n], y[:n], {"X_val": X[n : n + n_val], "y_val": y[n : n + n_val]}, (X[-1000:], y[-1000:])


def test_the_policy_gradient_matches_autograd():
    rng, logits = np.random.default_rng(0), torch.tensor([-1.0, 0.3, 1.2], requires_grad=True)
    table, subsets = rng.random(8), torch.tensor(list(product([0.0, 1.0], repeat=3)))
    (torch.where(subsets == 1, logits.sigmoid(), 1 - logits.sigmoid()).prod(1) @ torch.tensor(table).float()).backward()
    chances = logits.sigmoid().detach().numpy()
    groups = rng.random((20_000, 2, 3)) < chances
    estimates = [score_function(draws, chances, against_the_others(table[draws @ [4, 2, 1]])) for draws in groups]
    assert_allclose(np.mean(estimates, axis=0), logits.grad, atol=3e-3)


def test_the_rewards_slope_matches_finite_differences():
    X, y, _, held = noisy(40, n_val=40, sep=1)
    problem, marginal = build_problem(X, y, **held), weighter(max_iter=0).fit(X, y, **held)._model
    reward, split = make_reward(problem, marginal, None, None, 2, 1, "cpu"), problem.splits[0]
    chances = np.full(40, 0.5)
    gradient = reward.play(np.tile(chances, (2, 1)), chances, split)[1]
    differences = [
        [reward.play(np.tile(chances + sign * step, (2, 1)), chances, split)[0] for sign in (1, -1)]
        for step in np.eye(40) / 4
    ]
    assert np.corrcoef(gradient, -np.diff(differences)[:, 0])[0, 1] > 0.98


FEW = pytest.mark.xfail(strict=True, reason="two of the three confusions have too few rows to be shown")


@pytest.mark.parametrize("kind", ["uniform", "one way", pytest.param("by feature", marks=FEW), "imbalanced"])
def test_kinds_of_label_noise_are_found(kind):
    X, y = blobs(900, 3, sep=1.5, weights=[0.8, 0.12] if kind == "imbalanced" else None)
    chances = {"one way": 0.4 * (y == 0), "by feature": 0.35 * (X[:, 4] > 0)}.get(kind, 0.15)
    trusted = np.arange(900) < 100
    wrong = (np.random.default_rng(1).random(900) < chances) & ~trusted
    labels = np.where(wrong, flip(y, 1)[0] if np.isscalar(chances) else (y + 1) % 3, y)
    fitted = weighter().fit(X, labels, trusted=trusted)
    assert average_precision_score(wrong, -fitted.values_) > 0.85
    assert f1_score(wrong, fitted.flagged_) > 0.8


def test_confusions_that_follow_a_feature_are_found_in_a_typical_draw():
    trusted, scores = np.arange(900) < 100, []
    for seed in range(7):
        X, y = blobs(900, 3, seed, sep=1.5)
        wrong = (np.random.default_rng(seed + 1).random(900) < 0.35 * (X[:, 4] > 0)) & ~trusted
        fitted = weighter(max_iter=0).fit(X, (y + wrong) % 3, trusted=trusted)
        scores.append((average_precision_score(wrong, -fitted.values_), f1_score(wrong, fitted.flagged_)))
    assert (np.median(scores, axis=0) > [0.85, 0.75]).all()


def test_trusted_rows_show_errors_that_follow_the_features():
    X, y = blobs(1000, sep=1.5)
    rng, trusted = np.random.default_rng(0), np.arange(1000) < 200
    site = rng.normal(size=1000)
    wrong = (rng.random(1000) < 0.4 * (site > 0)) & ~trusted
    fitted = weighter().fit(np.c_[X, site], y ^ wrong, trusted=trusted)
    assert average_precision_score(wrong, -fitted.values_) > 0.85
    assert f1_score(wrong, fitted.flagged_) > 0.8


def test_a_mostly_flipped_class_is_recovered():
    X, y = blobs(2000, sep=1.5)
    trusted = np.arange(1000) < 100
    labels = np.where((np.random.default_rng(0).random(1000) < 0.6) & ~trusted, 1, y[:1000])
    model = sv.ValuedClassifier(weighter(), XGBClassifier()).fit(X[:1000], labels, trusted=trusted)
    assert model.score(X[1000:], y[1000:]) > XGBClassifier().fit(X[:1000], y[:1000]).score(X[1000:], y[1000:]) - 0.04


@pytest.mark.parametrize("n_trusted", [150, 0])
def test_noisy_features_are_found(n_trusted):
    X, y = load_digits(return_X_y=True)
    rng = np.random.default_rng(0)
    trusted = rng.permutation(800) < n_trusted
    blurred = (rng.random(800) < 0.2) & ~trusted
    X = X[:800] + 6 * rng.normal(size=(800, 64)) * blurred[:, None]
    assert roc_auc_score(blurred[~trusted], -weighter().fit(X, y[:800], trusted=trusted).values_[~trusted]) > 0.85


def test_wrong_targets_are_trained_through():
    X, y = curve(600)
    y[:120] = y[:120][::-1]
    model = sv.ValuedRegressor(weighter(), XGBRegressor()).fit(X, y)
    assert model.score(*curve(seed=1)) > XGBRegressor().fit(X, y).score(*curve(seed=1)) + 0.08


@pytest.mark.parametrize(
    ("estimator", "scoring"), [(None, None), (LogisticRegression(), "roc_auc"), (None, "accuracy")]
)
def test_the_policy_gradient_beats_its_start(estimator, scoring):
    X, y, held, test = two_domains()
    fitted = weighter(estimator, scoring=scoring, max_iter=60, n_iter_no_change=None).fit(X, y, **held)
    assert fitted.history_["reward"][-10:].mean() > fitted.history_["reward"][:5].mean()
    assert LogisticRegression().fit(X, y, sample_weight=fitted.sample_weight_).score(*test) > 0.93


def test_defaults_adapt_to_the_target_domain():
    X, y, held, test = two_domains()
    assert LogisticRegression().fit(X, y).score(*test) < 0.8
    assert sv.ValuedClassifier(weighter(), LogisticRegression()).fit(X, y, **held).score(*test) > 0.92


def test_the_published_form_learns_from_an_even_start():
    X, y, wrong, held = noisy(200, n_val=100, sep=1)
    published = weighter(marginal="validation", n_draws=1, network=(100, 100, 100, 10), n_iter_no_change=None)
    assert_array_equal(published.set_params(max_iter=0).fit(X, y, **held).values_, 0.5)
    assert roc_auc_score(wrong, -published.set_params(max_iter=200).fit(X, y, **held).values_) > 0.7


@pytest.mark.parametrize("estimator", [None, DecisionTreeClassifier()])
def test_clean_data_is_left_alone_and_stops_early(estimator):
    X, y = blobs(400, sep=1.5)
    fitted = weighter(estimator).fit(X, y, trusted=np.arange(400) < 100)
    assert not fitted.policy_used_
    assert len(fitted.history_) == fitted.n_iter_ < 100
    assert np.mean(np.abs(fitted.sample_weight_ - 1) < 0.05) > 0.97


def test_any_scoring_and_network_can_sit_in_the_loop(capsys):
    X, y = curve(100)
    module = torch.nn.Sequential(torch.nn.LazyLinear(4), torch.nn.Tanh(), torch.nn.Linear(4, 1))
    for network in (module, NeuralNet(module, torch.nn.MSELoss, lr=0.1)):
        for scoring in ("neg_root_mean_squared_percentage_error", lambda model, X, y: -abs(model.predict(X) - y).max()):
            fitted = weighter(Ridge(), scoring=scoring, network=network, max_iter=2, n_iter_no_change=None, verbose=1)
            assert (fitted.fit(X, y).history_["reward"] < 0).all()
            assert np.isfinite(fitted.value_samples(X + 1, y)).all()
    assert module[0].has_uninitialized_params()
    assert "2/2" in capsys.readouterr().err


def test_budgets_are_kept():
    X, y, _, _ = noisy(200)
    assert 0 < weighter(DecisionTreeClassifier(), max_fits=50).fit(X, y).n_fits_ <= 50
    start = time.perf_counter()
    assert weighter(max_iter=10**6, n_iter_no_change=None, max_time=0.5).fit(X, y).flagged_.any()
    assert time.perf_counter() - start < 10


def test_new_rows_are_valued_without_refitting():
    X, y, wrong, _ = noisy(2400)
    fitted = weighter().fit(X[:2000], y[:2000])
    assert roc_auc_score(wrong[2000:], -fitted.value_samples(X[2000:], y[2000:])) > 0.97
    assert_allclose(fitted.value_samples(X[:50], y[:50]), fitted.values_[:50])
    with pytest.raises(ValueError, match="not seen in fit"):
        fitted.value_samples(X[:2], [0, 5])


def test_a_pool_far_larger_than_the_batch_keeps_its_rows():
    X, y = make_classification(10_000, n_informative=8, flip_y=0, random_state=1)
    X = sparse.hstack([X * (np.abs(X) > 2), sparse.random_array((10_000, 100), density=0.1, random_state=0)], "csr")
    y, wrong = flip(y, 0.1)
    fitted = weighter(batch_size=100).fit(X, y)
    assert fitted.flagged_.mean() < 0.25
    assert roc_auc_score(wrong, -fitted.values_) > 0.8


@pytest.mark.parametrize("n_pool", [150, 400])
def test_many_trusted_rows_are_no_sign_of_a_shift(n_pool):
    X, y = load_digits(return_X_y=True)
    trusted = np.random.default_rng(0).permutation(len(y)) >= n_pool
    labels, wrong = flip(y)
    fitted = weighter().fit(X, np.where(trusted, y, labels), trusted=trusted)
    assert not fitted.shifted_
    assert np.mean(fitted.flagged_[~trusted] == wrong[~trusted]) > 0.97


@pytest.mark.parametrize("seed", range(3))
def test_a_shift_is_found_when_one_group_holds_most_trusted_rows(seed):
    rows = np.arange(1240)
    X, trusted = np.random.default_rng(seed).normal(size=(1240, 4)), rows >= 40
    fitted = weighter().fit(X + 2 * trusted[:, None], X[:, 0] + 9 * trusted, trusted=trusted, groups=rows.clip(max=62))
    assert fitted.shifted_
