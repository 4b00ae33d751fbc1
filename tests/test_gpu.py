"""A GPU changes the time and not the result."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from conftest import VALUATORS, name_of, noisy
from numpy.testing import assert_allclose
from scipy.stats import spearmanr
from sklearn import clone
from sklearn.linear_model import LogisticRegression

import skvalue as sv

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize("n_classes", [2, 4])
def test_the_gpu_solver_matches_the_cpu(n_classes):
    X, y, _, held = noisy(300, n_classes, n_val=100)
    game = sv.DataBanzhaf(LogisticRegression(), scoring="neg_log_loss", random_state=0)
    on_cpu, on_gpu = (clone(game).set_params(device=device).fit(X, y, **held).values_ for device in ("cpu", "cuda"))
    assert_allclose(on_gpu, on_cpu, atol=1e-3 * np.abs(on_cpu).max())


@pytest.mark.parametrize("valuator", [*VALUATORS, sv.DULShapley(surrogate="deep_sets")], ids=name_of)
def test_a_gpu_fit_matches_the_cpu(valuator):
    X, y, _, held = noisy(200, n_val=100)
    on_cpu, on_gpu = (clone(valuator).set_params(device=d, random_state=0).fit(X, y, **held) for d in ("cpu", "cuda"))
    assert spearmanr(on_cpu.values_, on_gpu.values_)[0] > 0.98
    assert np.mean(on_cpu.flagged_ == on_gpu.flagged_) > 0.98


def test_gpu_fits_load_without_a_gpu(tmp_path):
    X, y, _, _ = noisy(100)
    fitted = [clone(valuator).set_params(device="cuda").fit(X, y) for valuator in VALUATORS]
    (tmp_path / "saved").write_bytes(pickle.dumps((X, y, fitted)))
    script = """
import pickle, sys, torch
assert not torch.cuda.is_available()
X, y, fitted = pickle.load(open(sys.argv[1], "rb"))
for valuator in fitted:
    assert len(valuator.report()) == 100
    assert not hasattr(valuator, "value_samples") or valuator.value_samples(X + 1, y).std() > 0
    assert not hasattr(valuator, "select") or len(valuator.select(X, y)) == 60
"""
    subprocess.run(
        [sys.executable, "-c", script, tmp_path / "saved"], check=True, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    )
