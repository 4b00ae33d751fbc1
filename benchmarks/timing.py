"""Every estimator, through every way to train, on small and large data in three forms."""

import time
import warnings
from collections import Counter
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from itertools import product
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
REPEATS = {200: 3, 10_000: 1, 200_000: 1}  # by rows
LEADS = "DVRLWeighter", "DULShapley", "CheckSelSubsampler"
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


def measure(valuator, n, form, every_way=True):
    """Yield a record for each way to train, unless the method refuses this size."""
    made, y = tables(n)
    for _ in range(REPEATS[n]):
        with TemporaryDirectory() as folder:
            models = ways(valuator, form, folder)
            for way in ["search"] if valuator == "passthrough" else list(models)[: None if every_way else 1]:
                with stopwatch() as (seconds, calls):
                    try:
                        total = timed(partial(models[way].fit, made[form], y))[1]
                    except ValueError as error:
                        if "Use " not in str(error) or way != "skvalue Pipeline":
                            raise
                        return
                assert valuator == "passthrough" or calls[BaseValuator] == (3 if way == "search" else 1)
                alone = seconds[BaseValuator] if way != "search" else np.nan
                yield {"way": way, "alone": alone, "work": seconds.total(), "added": total - seconds.total()}


@cache
def grid():
    records = []
    for n, form in product(REPEATS, FORMS):
        bare = {"search": min(record["added"] for record in measure("passthrough", n, form))}
        for kind in KINDS:
            for record in measure(kind(random_state=0), n, form, n < 200_000 or kind.__name__ in LEADS):
                record["added"] -= bare.get(record["way"], 0)
                records.append({"method": kind.__name__, "rows": f"{n:,}", "form": form, **record})
    return pd.DataFrame(records).groupby(["method", "rows", "form", "way"], sort=False).min().reset_index()


def sizes():
    """Seconds for `fit` with default arguments, two classes and no trusted rows: 30 dense columns, 3,030 sparse ones,
    or the dense ones in a frame with a string column. Best of three runs, or nine at 200 rows; at 200,000, one run
    for all but the three leads. A blank is a refusal that names another method."""
    cells = grid().assign(data=lambda table: table["rows"] + " " + table["form"])
    return cells.pivot_table("alone", "method", "data", "min", sort=False)


def interfaces():
    """The time that each way to train adds to that of the valuation and of a logistic regression, which are timed
    within the same run; over all the methods and forms above, or the three leads at 200,000 rows. The search has two
    folds, three values of `C` and `memory`. It values the rows three times for its seven fits, and what it adds without
    a valuator is subtracted. Its cost is the cache's, and that of scikit-learn's Pipeline is the resampling's."""
    cells = grid().assign(percent=lambda table: 100 * table["added"] / table["work"], ms=grid()["added"] * 1000)
    leads = cells[cells["method"].isin(LEADS)]
    every, leads = (part.groupby(["way", "rows"], sort=False) for part in (cells, leads))
    columns = {
        "median, ms": every["ms"].median(),
        "median, %": every["percent"].median(),
        "worst of the three leads, %": leads["percent"].max(),
        "worst, %": every["percent"].max(),
    }
    table = pd.DataFrame(columns).map("{:.1f}".format)
    return table.assign(**{"worst method": cells["method"][every["percent"].idxmax()].to_numpy()})


def small_fits():
    """Seconds for 200 rows of other kinds, in the slowest of the three forms; best of three. The last line is
    `ValuedClassifier()` or `ValuedRegressor()`, with its gradient boosting."""
    made, y = tables(200)
    score = made["dense"][:, :10].sum(axis=1) + 3 * y
    jobs = {
        "40 trusted rows": (y, {"trusted": np.arange(200) < 40}),
        "regression": (score, {}),
        "ten classes": (pd.qcut(score, 10, labels=False), {}),
    }
    times = {}
    for job, (targets, params) in jobs.items():
        models = {kind.__name__: kind(random_state=0) for kind in KINDS}
        models["meta-estimator"] = sv.ValuedRegressor() if job == "regression" else sv.ValuedClassifier()
        times[job] = {
            name: max(timed(partial(model.fit, X, targets, **params), 3)[1] for X in made.values())
            for name, model in models.items()
        }
    return pd.DataFrame(times).rename_axis("method")
