"""Every estimator, through every way to train, on small and large data in three forms."""

import time
import warnings
from collections import Counter
from contextlib import ExitStack, contextmanager
from functools import cache
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import pandas as pd
from data import timed
from scipy import sparse
from sklearn import pipeline
from sklearn.compose import ColumnTransformer
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.preprocessing import OneHotEncoder

import skvalue as sv
from skvalue.base import BaseValuator

KINDS = [kind for name in sv.__all__ if isinstance(kind := getattr(sv, name), type) and issubclass(kind, BaseValuator)]
REPEATS = {200: 5, 10_000: 1, 200_000: 1}  # by rows
FORMS = "dense", "sparse", "frame"
WORK = (
    (BaseValuator, "_fit"),
    (LogisticRegression, "fit"),
    (ColumnTransformer, "fit_transform"),
    (pipeline.Pipeline, "score"),
)


@cache
def tables(n):
    X, y = make_classification(n, 30, n_informative=10, n_redundant=5, flip_y=0.2, random_state=7)
    words = sparse.random_array((n, 3000), density=0.005, random_state=7)
    frame = pd.DataFrame(X).rename(columns=str).assign(kind=pd.qcut(X[:, 0], 8, labels=list("abcdefgh")).astype(str))
    return {"dense": X, "sparse": sparse.hstack([X * (np.abs(X) > 2), words], "csr"), "frame": frame}, y


@contextmanager
def stopwatch():
    """Count the calls to the methods in WORK, and the seconds spent in them."""
    seconds, calls = Counter(), Counter()

    def watched(method, owner):
        def call(*args, **kwargs):
            start, result = time.perf_counter(), method(*args, **kwargs)
            seconds[owner] += time.perf_counter() - start
            calls[owner] += 1
            return result

        return call

    with ExitStack() as stack, warnings.catch_warnings(action="ignore"):
        for owner, name in WORK:
            stack.enter_context(patch.object(owner, name, watched(getattr(owner, name), owner)))
        yield seconds, calls


def ways(valuator, form, folder):
    encoder = ColumnTransformer([("kind", OneHotEncoder(handle_unknown="ignore"), ["kind"])], remainder="passthrough")
    steps = [encoder] * (form == "frame") + [LogisticRegression()]
    cached = sv.make_pipeline(valuator, *steps, memory=folder)
    return {
        "skvalue Pipeline": sv.make_pipeline(valuator, *steps),
        "meta-estimator": sv.ValuedClassifier(valuator, pipeline.make_pipeline(*steps) if steps[1:] else steps[0]),
        "scikit-learn Pipeline": pipeline.make_pipeline(valuator, *steps),
        "search": GridSearchCV(cached, {"logisticregression__C": [0.1, 1, 10]}, cv=KFold(2), error_score="raise"),
    }


def measure(kind, n, form):
    """Yield a record for each way to train, unless the method refuses this size."""
    made, y = tables(n)
    for _ in range(REPEATS[n]):
        with TemporaryDirectory() as folder:
            for way, model in ways(kind(random_state=0), form, folder).items():
                with stopwatch() as (seconds, calls):
                    try:
                        total = timed(lambda: model.fit(made[form], y))[1]
                    except ValueError as error:
                        if "Use " not in str(error) or way != "skvalue Pipeline":
                            raise
                        return
                assert calls[BaseValuator] == (3 if way == "search" else 1)
                alone, added = seconds[BaseValuator] if way != "search" else np.nan, total - seconds.total()
                yield {"way": way, "alone": alone, "percent": 100 * added / seconds.total(), "ms": 1000 * added}


@cache
def grid():
    records = [
        {"method": kind.__name__, "rows": n, "form": form, **record}
        for n in REPEATS
        for form in FORMS
        for kind in KINDS
        for record in measure(kind, n, form)
    ]
    return pd.DataFrame(records).groupby(["method", "rows", "form", "way"], sort=False).min()
