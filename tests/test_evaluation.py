"""Corrupted data sets, curves, the comparison table and the displays."""

import matplotlib
import numpy as np
import pandas as pd
import pytest
from conftest import blobs, curve, noisy
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

import skvalue as sv
from skvalue import datasets, metrics, plotting

matplotlib.use("Agg")


@pytest.mark.parametrize(("kind", "count"), [("uniform", 60), ("one_way", 20), ("by_feature", 60)])
def test_corrupted_labels_are_the_marked_ones(kind, count):
    X, y = blobs(300, 3)
    y = pd.Series(np.array(list("abc"))[y], np.arange(300) + 5, dtype="category")
    labels, mask = datasets.corrupt_labels(y, kind=kind, X=X, flip=("c", "a"), random_state=0)
    assert_array_equal(labels != y, mask)
    assert mask.sum() == count
    assert labels.dtype == y.dtype
    if kind == "one_way":
        assert (set(y[mask]), set(labels[mask])) == ({"c"}, {"a"})


def test_label_noise_by_feature_is_one_sided():
    X = np.linspace(-1, 1, 1000)[:, None]
    mask = datasets.corrupt_labels(np.arange(1000) % 2, kind="by_feature", X=X, random_state=0)[1]
    assert abs(mask[:500].mean() - mask[500:].mean()) > 0.2


def test_corrupted_targets_and_features_are_the_marked_ones():
    X, y = curve(100)
    swapped, mask = datasets.corrupt_targets(y)
    assert mask.sum() == 20
    assert sorted(swapped) == sorted(y)
    moved, mask = datasets.corrupt_targets(y, kind="outlier")
    assert_array_equal(np.abs(moved - y) >= 5 * y.std(), mask)
    frame = pd.DataFrame(X).assign(word="same")
    blurred, mask = datasets.corrupt_features(frame)
    assert_array_equal((blurred != frame).any(axis=1), mask)
    assert (blurred["word"] == "same").all()


def test_curves_match_refits():
    X, y = curve(140)
    values, data = np.random.default_rng(0).permutation(100), (X[:100], y[:100], X[100:], y[100:])

    def score(rows):
        return Ridge().fit(X[:100][rows], y[:100][rows]).score(X[100:], y[100:])

    removal, addition = (
        f(values, Ridge(), *data, shares=[0.3]).iloc[0] for f in (metrics.removal_curve, metrics.addition_curve)
    )
    assert_allclose(removal[:2], [score(values < 70), score(values >= 30)])
    assert_allclose(addition[:2], [score(values >= 70), score(values < 30)])
    sampler = sv.KCenterSubsampler(0.2, random_state=0)
    sizes = metrics.subset_size_curve(sampler, Ridge(), *data, shares=[0.2]).iloc[0]
    assert_allclose(
        sizes[["selected", "all rows"]], [score(sampler.fit(*data[:2]).sample_indices_), score(values >= 0)]
    )


def test_tied_values_discover_at_chance():
    found = metrics.discovery_curve(np.zeros(50), np.arange(50) < 10)
    assert_allclose(found["lowest first"], found["random"])


def test_compare_shows_a_real_gain():
    X, y = blobs(900)
    trusted = np.arange(900) < 200
    y[200:] = datasets.corrupt_labels(y[200:], 0.3, random_state=0)[0]
    table = sv.compare([sv.DVRLWeighter()], DecisionTreeClassifier(), X, y, trusted=trusted, random_state=0)
    assert table.index.tolist() == ["no weighting", "DVRLWeighter", "trusted rows only", "random subset"]
    assert table.loc["DVRLWeighter", "gain_low"] > 0 > table.loc["random subset", "gain_low"]
    assert table.loc["random subset", "rows"] == pytest.approx(table.loc["DVRLWeighter", "rows"])


def test_compare_is_plain_cross_validation_and_does_not_leak():
    X, y = curve(100)
    table = sv.compare(sv.KNNShapley(), Ridge(), X, y, cv=KFold(4))
    assert table.loc["no weighting", "score"] == pytest.approx(cross_val_score(Ridge(), X, y, cv=4).mean())
    rng = np.random.default_rng(0)
    X, y = np.repeat(rng.normal(size=(300, 4)), 2, axis=0), np.repeat(rng.integers(2, size=300), 2)
    table = sv.compare(
        {"knn": sv.KNNShapley()}, KNeighborsClassifier(1), X, y, trusted=np.arange(600) % 2, random_state=0
    )
    assert_allclose(table["score"], 0.5, atol=0.1)


def test_displays_draw_their_tables():
    X, y, wrong, held = noisy(100, n_val=50)
    data, ax = (None, X, y, *held.values()), Figure().subplots()
    weighter = sv.DVRLWeighter(random_state=0).fit(X, y)
    for display in (
        plotting.RemovalCurveDisplay.from_estimator(weighter, *data),
        plotting.AdditionCurveDisplay.from_estimator(weighter, *data),
        plotting.DiscoveryCurveDisplay.from_estimator(weighter, wrong),
        plotting.SubsetSizeCurveDisplay.from_estimator(sv.KCenterSubsampler(), *data),
        plotting.TrainingHistoryDisplay.from_estimator(weighter),
        plotting.CheckpointDisplay.from_estimator(sv.CheckSelSubsampler(max_iter=3).fit(X, y)),
    ):
        assert_array_equal(display.ax_.lines[0].get_ydata(), display.table.iloc[:, 0])
    assert plotting.ValueDistributionDisplay.from_estimator(weighter, ax=ax).ax_ is ax
    assert sum(bar.get_height() for bar in ax.containers[0]) == weighter.flagged_.sum()
    game = sv.DULShapley(max_fits=200).fit(X, y, sources=np.arange(100) % 10)
    bars = plotting.SourceValueDisplay.from_estimator(game).ax_.patches
    assert_allclose([bar.get_width() for bar in bars], np.sort(game.source_values_))
    with pytest.raises(ValueError, match="sources"):
        plotting.SourceValueDisplay.from_estimator(weighter)
