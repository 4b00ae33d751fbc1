"""Paying sources: new ones, resellers, and those that split themselves."""

import numpy as np
import pandas as pd
import pytest
from conftest import blobs
from numpy.testing import assert_allclose
from sklearn import clone
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

import skvalue as sv

X, Y = blobs(300, sep=0.7)
HELD, NAMES = {"X_val": X[200:], "y_val": Y[200:]}, np.repeat(list("bcdea"), 40)


@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame])
def test_a_new_source_costs_only_its_own_coalitions(form, monkeypatch):
    sizes, fit, held = [], DecisionTreeClassifier.fit, {"X_val": form(X[200:]), "y_val": Y[200:]}
    game = sv.DULShapley(DecisionTreeClassifier(random_state=0), warm_start=True, auditor=None)
    expected = clone(game).fit(form(X[:200]), Y[:200], sources=NAMES, **held).source_values_
    game.fit(form(X[:160]), Y[:160], sources=NAMES[:160], **held)
    monkeypatch.setattr(DecisionTreeClassifier, "fit", lambda self, X, y: sizes.append(len(y)) or fit(self, X, y))
    assert_allclose(game.fit(form(X[:200]), Y[:200], sources=NAMES, **held).source_values_, expected)
    assert len(sizes) == 2**4
    game.fit(form(X[:200]), np.r_[1 - Y[0], Y[1:200]], sources=NAMES, **held)
    assert len(sizes) == 2 * 2**4
    game.fit(form(X[:200]), Y[:200], sources=NAMES, X_val=form(X[201:]), y_val=Y[201:])
    assert len(sizes) == 4 * 2**4 - 1


@pytest.mark.parametrize(
    "game", [sv.DULShapley(DecisionTreeClassifier(random_state=0)), sv.KNNShapley(features="raw")], ids=repr
)
@pytest.mark.parametrize("jitter", [0, 1e-3])
def test_reselling_validation_rows_earns_nothing(game, jitter):
    honest = clone(game).fit(X[:200], Y[:200], sources=NAMES, **HELD).source_values_
    game = clone(game).fit(np.r_[X[:200], X[200:260] + jitter], Y[:260], sources=np.r_[NAMES, ["a"] * 60], **HELD)
    assert_allclose(game.source_values_, honest, atol=1e-9)
    assert not game.values_[200:].any()
    assert game.report(by="source")["copied"].tolist() == [0.6, 0, 0, 0, 0]


def test_copies_between_sources_are_shown():
    rows = np.r_[:190, :10]
    assert sv.LabelAuditor().fit(X[rows], Y[rows], sources=NAMES).report(by="source")["copied"].tolist() == [
        0.25,
        0.25,
        0,
        0,
        0,
    ]


def test_sharing_by_rows_is_proof_against_splitting():
    split = np.where(NAMES == "a", np.resize(["a", "a1", "a2", "a3"], 200), NAMES)

    def pay(sharing, sources):
        game = sv.DULShapley(LogisticRegression(), sharing=sharing, random_state=0).fit(
            X[:200], Y[:200], sources=sources, **HELD
        )
        assert game.source_values_.sum() == pytest.approx(game.full_score_ - game.empty_score_)
        return game.source_values_.filter(like="a").sum()

    assert pay("sources", split) > 1.3 * pay("sources", NAMES)
    assert pay("rows", split) == pytest.approx(pay("rows", NAMES))
