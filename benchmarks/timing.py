"""Every estimator on small data, and the cost of the ways to train."""

import warnings
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from data import timed
from scipy import sparse
from sklearn import clone, pipeline
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold

import skvalue as sv

NAMES = [
    name
    for name in sv.__all__
    if isinstance(kind := getattr(sv, name), type) and issubclass(kind, sv.base.BaseValuator)
]


def tables(n):
    X, y = make_classification(n, 20, n_informative=8, flip_y=0.2, random_state=1)
    words = sparse.random_array((n, 2000), density=0.005, random_state=0)
    frame = pd.DataFrame(X).rename(columns=str).assign(kind=pd.qcut(X[:, 0], 8, labels=False).astype(str))
    return {
        "dense": X,
        "sparse": sparse.hstack([sparse.csr_array(X * (np.abs(X) > 2)), words], "csr"),
        "frame": frame,
    }, y


def seconds(work, repeats):
    try:
        with warnings.catch_warnings(action="ignore"):
            return timed(work, repeats)[1]
    except ValueError as error:
        if "Use " not in str(error):
            raise
        return np.nan


def sizes():
    """Seconds for `fit` with default arguments and no trusted rows: 20 dense columns, the same in a frame with a
    string column, or 2,020 sparse ones."""
    columns = {}
    for n, forms in ((200, "dense sparse frame"),):
        made, y = tables(n)
        for form in forms.split():
            times = {
                name: seconds(lambda: getattr(sv, name)(random_state=0).fit(made[form], y), 1 + (n == 200))
                for name in NAMES
            }
            columns[f"{n:,} {form}"] = times
    return pd.DataFrame(columns).rename_axis("method")


def interfaces():
    """The time of each way to train a logistic regression on 2,000 dense rows, over that of fitting the valuator and
    the model by hand; best of three. The search has two folds, three values of `C` and `memory`, and is set against
    the three valuations that it needs. scikit-learn's Pipeline also pays for the check of the resampling."""
    made, y = tables(2000)
    X, model, rows = made["dense"], LogisticRegression(), {}
    for name in ("DVRLWeighter", "DULShapley", "KNNShapley", "CheckSelSubsampler"):
        valuator = getattr(sv, name)(random_state=0)

        def by_hand(rows=slice(None)):
            model.fit(X[rows], y[rows], sample_weight=clone(valuator).fit(X[rows], y[rows]).sample_weight_)

        def search():
            with TemporaryDirectory() as folder:
                pipe = sv.make_pipeline(valuator, model, memory=folder)
                GridSearchCV(pipe, {"logisticregression__C": [0.1, 1, 10]}, cv=KFold(2)).fit(X, y)

        ways = {
            "skvalue Pipeline": sv.make_pipeline,
            "meta-estimator": sv.ValuedClassifier,
            "scikit-learn Pipeline": pipeline.make_pipeline,
        }
        alone = seconds(by_hand, 3)
        rows[name] = {way: seconds(lambda: make(valuator, model).fit(X, y), 3) / alone for way, make in ways.items()}
        rows[name]["search"] = seconds(search, 1) / (alone + 2 * seconds(lambda: by_hand(slice(1000)), 1))
    return pd.DataFrame(rows).T.rename_axis("method")
