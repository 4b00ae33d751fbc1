import numpy as np
import pytest
from sklearn import clone, config_context
from sklearn.datasets import make_classification, make_friedman1

import skvalue as sv

# Every public valuator, on settings that are quick and still change the weights.
VALUATORS = [
    sv.LabelAuditor(),
    sv.DVRLWeighter(max_iter=3),
    sv.DULShapley(max_fits=400, cv=2),
    sv.DataShapley(max_fits=600, cv=2),
    sv.BetaShapley(max_fits=600, cv=2),
    sv.DataBanzhaf(max_fits=600, cv=2),
    sv.LeastCore(max_fits=100, cv=2),
    sv.LeaveOneOut(cv=2),
    sv.KNNShapley(),
    sv.CheckSelSubsampler(subset_size=0.6, max_iter=6, n_checkpoints=3),
    sv.TracIn(max_iter=6, n_checkpoints=3),
    sv.InfluenceFunction(max_iter=6),
    sv.LearningToReweight(max_iter=4, n_checkpoints=3),
    sv.MentorNet(max_iter=6, n_checkpoints=3),
    sv.HOSTCPSubsampler(subset_size=0.6, max_iter=3, n_checkpoints=3),
    sv.GraNdSubsampler(subset_size=0.6, n_runs=1, max_iter=2),
    sv.KCenterSubsampler(subset_size=0.6),
]


def name_of(estimator):
    return type(estimator).__name__


@pytest.fixture(params=VALUATORS, ids=name_of)
def valuator(request):
    return clone(request.param).set_params(random_state=0)


@pytest.fixture(params=[False, True], ids=["routing off", "routing on"])
def routing(request):
    with config_context(enable_metadata_routing=request.param):
        yield request.param


def blobs(n=200, n_classes=2, seed=0, n_features=5, sep=2.0, **options):
    shape = {"n_informative": min(n_features, 4), "n_redundant": 0, "n_clusters_per_class": 1, "flip_y": 0}
    return make_classification(n, n_features, n_classes=n_classes, class_sep=sep, random_state=seed, **shape, **options)


def flip(y, share=0.15, seed=0):
    rng = np.random.default_rng(seed)
    wrong = rng.random(len(y)) < share
    return np.where(wrong, (y + rng.integers(1, y.max() + 1, len(y))) % (y.max() + 1), y), wrong


def noisy(n=200, n_classes=2, n_val=0, seed=0, **options):
    """Return X, y with wrong labels, their mask, and clean validation rows as arguments of ``fit``."""
    X, y = blobs(n + n_val, n_classes, seed, **options)
    labels, wrong = flip(y[:n], seed=seed)
    return X[:n], labels, wrong, {"X_val": X[n:], "y_val": y[n:]} if n_val else {}


def curve(n=300, seed=0):
    return make_friedman1(n, 6, noise=0.5, random_state=seed)
