"""No tensor is left on the wrong device. These tests need no GPU; test_gpu.py has those that do."""

import pickle

import numpy as np
import pytest
import torch
from conftest import curve, noisy
from pretend_device import DEVICE, PretendDevice
from scipy import sparse
from sklearn import clone
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import KFold

import skvalue as sv


def classes():
    X, y, _, held = noisy(90, 3, n_val=40)
    return X, y, held


def words():
    X, y, _, _ = noisy(520)
    return sparse.hstack([X, sparse.random_array((520, 4000), density=0.001, random_state=0)], "csr"), y, {}


def shifted():
    X, y = curve(120)
    trusted = np.arange(120) < 50
    return X + trusted[:, None], y + 20 * trusted, {"trusted": trusted}


def modesty(outputs, y):
    return outputs.square().mean()


def assert_runs_away(valuator, X, y, params):
    with PretendDevice() as mode:
        fitted = clone(valuator).set_params(device=DEVICE, random_state=0).fit(X, y, **params)
        if hasattr(fitted, "value_samples"):
            fitted.value_samples(X[:9] * 2, y[:9])
        if hasattr(fitted, "select"):
            fitted.select(X, y)
        pickle.dumps(fitted)
    assert mode.n_calls > 0
    on_cpu = clone(valuator).set_params(random_state=0).fit(X, y, **params)
    assert np.corrcoef(fitted.values_, on_cpu.values_)[0, 1] > 0.99


@pytest.mark.parametrize(
    "mistake",
    [lambda away: away + torch.ones(2), lambda away: (away * 2).numpy(), lambda away: torch.ones(2)[away > 0]],
)
def test_the_pretend_device_catches_mistakes(mistake):
    with PretendDevice(), pytest.raises((TypeError, RuntimeError), match=r"two devices|on the CPU"):
        mistake(torch.ones(2, device=DEVICE))


@pytest.mark.parametrize("make", [classes, words, shifted])
def test_every_valuator_runs_on_another_device(valuator, make):
    assert_runs_away(valuator, *make())


@pytest.mark.parametrize(
    ("valuator", "make"),
    [
        (sv.DULShapley(surrogate="deep_sets", max_fits=60), classes),
        (sv.DataBanzhaf(LogisticRegression(), scoring="roc_auc", max_fits=60), words),
        (sv.DataBanzhaf(LogisticRegression(), scoring="matthews_corrcoef", max_fits=20), classes),
        (sv.DataBanzhaf(Ridge(), max_fits=60), shifted),
        (sv.DVRLWeighter(marginal="validation", n_iter_no_change=None, max_iter=3), classes),
        (sv.DVRLWeighter(cv=KFold(3), max_iter=3), words),
        (sv.TracIn(layers="all", max_iter=2, self_influence=True), classes),
        (sv.InfluenceFunction(LogisticRegression()), classes),
        (sv.CheckSelSubsampler(max_iter=2, objective="robustness", selection="contributions"), classes),
        (sv.CheckSelSubsampler(max_iter=2, second_order=True, assignment="neighbour"), classes),
        (sv.CheckSelSubsampler(max_iter=2, objective=modesty), classes),
    ],
)
def test_options_run_on_another_device(valuator, make):
    assert_runs_away(valuator, *make())
