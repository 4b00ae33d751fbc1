"""Workers and clusters change the time and not the result."""

import os
import time

import joblib
import pytest
import torch
from conftest import noisy
from distributed import Client, LocalCluster
from joblib.parallel import ThreadingBackend
from numpy.testing import assert_array_equal
from sklearn import clone
from sklearn.tree import ExtraTreeClassifier

import skvalue as sv
from skvalue.runtime.parallel import threads


@pytest.mark.parametrize("kind", [sv.DVRLWeighter, sv.DULShapley, sv.DataShapley, sv.DataBanzhaf])
def test_one_seed_gives_one_result_for_any_n_jobs(kind):
    X, y, _, held = noisy(40, n_val=40)
    runs = [kind(ExtraTreeClassifier(), max_fits=90, n_jobs=n, random_state=0).fit(X, y, **held) for n in (1, 2, -1)]
    for run in runs:
        assert run.n_fits_ <= 90
        assert_array_equal(run.values_, runs[0].values_)


def test_a_back_end_that_cannot_stream_gives_the_same_result():
    class InRounds(ThreadingBackend):  # as Ray's is
        supports_return_generator = False

    X, y, _, held = noisy(40, n_val=40)
    game = sv.DULShapley(ExtraTreeClassifier(), max_fits=300, n_jobs=2, random_state=0)
    with joblib.parallel_config(backend=InRounds(nesting_level=0)):
        values = clone(game).fit(X, y, **held).values_
    assert_array_equal(values, game.set_params(n_jobs=1).fit(X, y, **held).values_)


def test_workers_start_no_workers_of_their_own():
    assert joblib.Parallel(2)(joblib.delayed(threads)(n_jobs) for n_jobs in (-1, None)) == [1, 1]


def test_threads_follow_torch_unless_told_otherwise(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    assert (threads(None), threads(1)) == (3, 1)
    with joblib.parallel_config(n_jobs=1):
        assert threads(None) == 1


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
