"""The experts and the noise models, against refits, finite differences and data whose truth is known."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.optimize import approx_fprime
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression

from skvalue.data import Split
from skvalue.data.folds import independent, runs
from skvalue.evidence.confusion import Confusion, Errors
from skvalue.evidence.experts import ForestExpert, Rows
from skvalue.evidence.kernel import RIDGE, cell_kernel, factorise, held_out_residuals
from skvalue.evidence.label_noise import LabelNoise
from skvalue.evidence.likelihood import Space, climb
from skvalue.evidence.ranks import NormalScores
from skvalue.evidence.regions import find_region
from skvalue.evidence.target_noise import TargetNoise, _Sample


def test_held_out_residuals_match_refits():
    rng = np.random.default_rng(0)
    points, targets = rng.normal(size=(12, 3)), rng.normal(size=(12, 2))
    units, kernel = np.array([0, 1, 1, 2, 3, 3, 3, 4, 5, 5, 6, 7]), cell_kernel(points, points)
    duals = np.linalg.solve(kernel + RIDGE * np.eye(12), targets)
    residuals = held_out_residuals(factorise(kernel.copy(), np.ones(12)), duals, units)
    for unit in range(8):
        out, rest = units == unit, units != unit
        duals = np.linalg.solve(kernel[rest][:, rest] + RIDGE * np.eye(rest.sum()), targets[rest])
        assert_allclose(residuals[out], targets[out] - kernel[out][:, rest] @ duals, atol=1e-8)


@pytest.mark.parametrize("custom", [False, True])
def test_the_forests_view_of_a_unit_ignores_its_targets(custom):
    rng = np.random.default_rng(0)
    X, targets, units = rng.normal(size=(90, 3)).astype("f4"), rng.normal(size=(90, 2)).astype("f4"), np.arange(90) // 3
    splits = [Split(np.flatnonzero(units % 2 != k), np.flatnonzero(units % 2 == k)) for k in range(2)]
    before, after = (
        ForestExpert(0, 1).fit_predict(Rows(X, X, wanted, np.ones(90), units, splits, custom))
        for wanted in (targets, targets + 5 * (units == 4)[:, None].astype("f4"))
    )
    assert_allclose(after[units == 4], before[units == 4], atol=1e-4)
    assert np.abs(after - before).max() > 0.1


def test_climbing_finds_a_logistic_regression_and_respects_bounds():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 3))
    y = rng.random(500) < expit(X @ [2, -1, 0.5])

    def likelihood(point):
        chances = expit(X @ point)
        return np.log(np.where(y, chances, 1 - chances)).sum(), lambda: X.T * (y - chances)

    free = climb(likelihood, np.zeros(3), Space.of((3, -9, 9, 1))).point
    assert_allclose(free, LogisticRegression(fit_intercept=False).fit(X, y).coef_[0], atol=0.03)
    bound = climb(likelihood, np.ones(3), Space.of((3, 0, 9, 1))).point
    assert bound[1] == 0
    assert_allclose(bound[::2], LogisticRegression(fit_intercept=False).fit(X[:, ::2], y).coef_[0], atol=0.03)


@pytest.mark.parametrize(("is_chance", "is_free"), [(False, False), (True, False), (False, True)])
@pytest.mark.parametrize("share_known", [0, 0.3])
@pytest.mark.parametrize("exposure", [1.0, np.linspace(0.1, 1, 60)], ids=["even", "local"])
def test_the_gradient_for_classes_matches_finite_differences(is_chance, is_free, share_known, exposure):
    rng = np.random.default_rng(0)
    model = Confusion(rng.normal(size=(2, 3, 60)) / 3, rng.integers(3, size=60), rng.random(60) < share_known, exposure)
    point = np.r_[model.start + rng.normal(size=len(model.start)) / 3, 0.1, 0.2, 0.05, 0.15]

    def at(point):
        errors = Errors(point[-1], np.array([1.0, 2, 3]), point[-4:-1], np.array([1, 2, 1]))
        return model.likelihood(errors, point[:-4], is_chance, is_free)

    slope = at(point)[1]().sum(axis=1)
    assert_allclose(
        slope,
        approx_fprime(point, lambda p: at(p)[0])[: len(slope)],
        atol=0.05 if is_free else 1e-3,
    )
    assert len(slope) == len(point) - 4 * (not is_free)


def test_the_gradient_for_targets_matches_finite_differences():
    rng = np.random.default_rng(0)
    y = rng.poisson(2, 50) * rng.choice([1, 1.5], 50)
    sample, point = _Sample(rng.random((3, 50, 1)), y, NormalScores(y)), rng.uniform(0.1, 0.4, 10)
    assert_allclose(sample.ratios(point)[1]().T, approx_fprime(point, lambda p: sample.ratios(p)[0]), atol=1e-4)


def test_a_rows_distribution_of_targets_sums_to_one():
    y = np.r_[np.zeros(20), np.arange(30) // 2 + 1]
    distinct, point = np.unique(y), np.random.default_rng(0).uniform(0.1, 0.4, 10)
    sample = _Sample(np.full((3, len(distinct), 1), 0.4), distinct, NormalScores(y))
    assert sample.ratios(point)[0] @ sample.shares == pytest.approx(1, abs=1e-5)


def test_normal_scores_are_the_means_of_their_stretches():
    y = np.array([0, 0, 0, 0, 0, 0, 1, 2, 2, 90.0])
    ends = stats.norm.ppf([0, 0.6, 0.7, 0.9, 1])
    assert_allclose(NormalScores(y).scores(np.unique(y)), stats.truncnorm.mean(ends[:-1], ends[1:]))
    assert_array_equal(NormalScores(y).targets(NormalScores(y).scores(y)), y)


def simulated(seed, rate, k=3, n=1000):
    """Rows from the model itself: one view that is the true logits, and even errors."""
    rng = np.random.default_rng(seed)
    logits = 3 * rng.normal(size=(n, k))
    right = (logits + rng.gumbel(size=(n, k))).argmax(axis=1)
    y = np.where(rng.random(n) < rate, (right + rng.integers(1, k, n)) % k, right)
    return np.stack([logits / 10, 0 * logits]), y, right


def test_the_interval_holds_the_share_of_wrong_labels():
    held, errors = [], []
    for seed, rate in enumerate(np.tile([0, 0.05, 0.15, 0.3], 8)):
        views, y, right = simulated(seed, rate)
        noise = LabelNoise(views, y, np.zeros(len(y), bool), None)
        found, low, high, _ = noise.belief.share_of(expit(-noise.judge(views, y).log_odds))
        held.append(low <= np.mean(y != right) <= high)
        errors.append(found - np.mean(y != right))
    assert np.mean(held) >= 0.85
    assert np.abs(errors).mean() < 0.02


def test_the_posterior_is_bayes_rule():
    views, y, _ = simulated(0, 0.2, n=4000)
    both = softmax(10 * views[0], axis=1) * np.where(np.arange(3) == y[:, None], 0.8, 0.1)
    truth = LabelNoise(views, y, np.zeros(4000, bool), 0.2).judge(views, y).truth
    assert np.abs(truth - both / both.sum(axis=1, keepdims=True)).mean() < 0.01


@pytest.mark.parametrize("rate", [0, 0.1, 0.3])
def test_the_share_of_swapped_targets_is_recovered(rate):
    rng = np.random.default_rng(0)
    signal = rng.normal(size=2000)
    y = np.exp(3 * (signal + 0.25 * rng.normal(size=2000)))
    y[: int(2000 * rate)] = y[: int(2000 * rate)][::-1]
    views = np.stack([signal, np.full(2000, 0.3)])[:, :, None]
    assert TargetNoise(views, y, np.zeros(2000, bool), None, NormalScores(y)).belief.rate == pytest.approx(
        rate, abs=0.03
    )


def test_a_region_is_found_where_there_is_one_and_seldom_by_chance():
    rng, found = np.random.default_rng(0), 0
    for _ in range(40):
        X, wrong = rng.normal(size=(1000, 5)), rng.random(1000) < 0.1
        found += find_region(X, wrong.astype(float)) is not None
    assert found <= 2
    region = find_region(X, np.where(X[:, 3] < -1.4, rng.random(1000) < 0.6, wrong).astype(float))
    assert np.mean(region.holds(X) == (X[:, 3] < -1.4)) > 0.98


def test_copies_count_once_and_loose_groups_in_full():
    units, errors = np.arange(600) // 6, np.random.default_rng(0).random(600)
    assert_array_equal(np.sort(units[independent(units, errors[units], 0)]), np.arange(100))
    assert independent(units, errors, 0).mean() > 0.75


def test_runs_are_consecutive_and_stratified():
    strata = np.random.default_rng(0).integers(3, size=100)
    folds = runs(np.arange(100), strata, 5)
    assert_array_equal(np.bincount(folds), 20)
    for stratum in range(3):
        assert (np.diff(folds[strata == stratum]) >= 0).all()
        assert np.ptp(np.bincount(folds[strata == stratum])) <= 1
