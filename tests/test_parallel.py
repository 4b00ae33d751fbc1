"""Workers, clusters and GPUs change the time and not the result."""

import os
import pickle
import subprocess
import sys
import time

import joblib
import numpy as np
import pytest
import torch
from conftest import VALUATORS, name_of, noisy
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import spearmanr
from sklearn import clone
from sklearn.linear_model import LogisticRegression
from sklearn.tree import ExtraTreeClassifier

import skvalue as sv
from skvalue.utility.base import threads

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize("kind", [sv.DVRLWeighter, sv.DULShapley, sv.DataShapley, sv.DataBanzhaf])
def test_one_seed_gives_one_result_for_any_n_jobs(kind):
    X, y, _, held = noisy(40, n_val=40)
    runs = [kind(ExtraTreeClassifier(), max_fits=90, n_jobs=n, random_state=0).fit(X, y, **held) for n in (1, 2, -1)]
    for run in runs:
        assert run.n_fits_ <= 90
        assert_array_equal(run.values_, runs[0].values_)


def test_workers_start_no_workers_of_their_own():
    assert joblib.Parallel(2)(joblib.delayed(threads)(-1) for _ in range(2)) == [1, 1]


def test_a_dask_cluster_ships_the_data_once_and_survives_a_lost_worker(tmp_path):
    def scorer(model, X, y):
        with open(tmp_path / "calls", "a") as calls:
            if calls.write(".") and calls.tell() > 60 and not (tmp_path / "died").exists():
                (tmp_path / "died").touch()
                os._exit(1)
        time.sleep(0.005)
        return model.score(X, y)

    marks, (X, y, _, held) = [], noisy(2000, n_val=50)
    game = sv.DULShapley(ExtraTreeClassifier(), max_fits=200, n_jobs=-1, random_state=0)
    expected = clone(game).set_params(n_jobs=1).fit(X, y, **held).values_
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster), joblib.parallel_config(backend="dask"):
        tracked = clone(game).set_params(scoring=Tracked(marks))
        assert_array_equal(tracked.fit(X, y, **held).values_, expected)
        assert len(marks) < 10
        assert_array_equal(game.set_params(scoring=scorer).fit(X, y, **held).values_, expected)
    assert (tmp_path / "died").exists()


class Tracked:
    """A scorer, which travels with the data, and leaves a mark each time it is pickled."""

    def __init__(self, marks):
        self.marks = marks

    def __call__(self, model, X, y):
        return model.score(X, y)

    def __deepcopy__(self, memo):
        return self

    def __reduce__(self):
        from sklearn.metrics import get_scorer

        self.marks.append(1)
        return get_scorer, ("accuracy",)


@needs_gpu
@pytest.mark.parametrize("n_classes", [2, 4])
def test_the_gpu_solver_matches_the_cpu(n_classes):
    X, y, _, held = noisy(300, n_classes, n_val=100)
    game = sv.DataBanzhaf(LogisticRegression(), scoring="neg_log_loss", random_state=0)
    on_cpu, on_gpu = (clone(game).set_params(device=device).fit(X, y, **held).values_ for device in ("cpu", "cuda"))
    assert_allclose(on_gpu, on_cpu, atol=1e-3 * np.abs(on_cpu).max())


@needs_gpu
@pytest.mark.parametrize("valuator", [*VALUATORS, sv.DULShapley(surrogate="deep_sets")], ids=name_of)
def test_a_gpu_fit_matches_the_cpu(valuator):
    X, y, _, held = noisy(200, n_val=100)
    on_cpu, on_gpu = (clone(valuator).set_params(device=d, random_state=0).fit(X, y, **held) for d in ("cpu", "cuda"))
    assert spearmanr(on_cpu.values_, on_gpu.values_)[0] > 0.98
    assert np.mean(on_cpu.flagged_ == on_gpu.flagged_) > 0.98


@needs_gpu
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
