"""Values, explanations and subsets under boosted trees."""

import json
import subprocess
import sys
from itertools import product

import numpy as np
import pandas as pd
from data import averaged, encoded, judged, paired, split, timed, validation
from scale import peak_memory
from sklearn.datasets import make_classification
from sklearn.frozen import FrozenEstimator
from xgboost import XGBClassifier

import skvalue as sv
from skvalue.games.learned.sample import Sample
from skvalue.games.learned.semivalues import SHAPLEY
from skvalue.games.learning import correction
from skvalue.games.sampling import size_chances
from skvalue.metrics import datamodeling_score
from skvalue.utility.masks import pack

TABLES = "adult", "electricity", "pol"


def small():
    return XGBClassifier(n_estimators=20, max_depth=4, max_bin=64, n_jobs=1)


def datamodels():
    """`datamodeling_score` over 200 halves of 1,000 clean rows, for XGBoost with 20 trees of depth 4 and its log loss
    on the 500 validation rows. Default budgets, with no auditor. A score's standard error is about 0.06, and the same
    halves judge every method. Methods without "XGBoost" use their built-in model."""
    loss = {"scoring": "neg_log_loss"}
    methods = {
        "InfluenceFunction, XGBoost": sv.InfluenceFunction(small()),
        "TracIn, XGBoost": sv.TracIn(small()),
        "TracIn, XGBoost, as published": sv.TracIn(small(), centre=False),
        "CheckSelSubsampler, XGBoost": sv.CheckSelSubsampler(small()),
        "DataBanzhaf with a surrogate, XGBoost": sv.DataBanzhaf(small(), surrogate="size_aware", **loss),
        **{
            f"{kind.__name__}, XGBoost": kind(small(), **loss)
            for kind in (sv.DataBanzhaf, sv.DULShapley, sv.LeaveOneOut)
        },
    }
    others = sv.DULShapley, sv.DataShapley, sv.BetaShapley, sv.LeastCore, sv.KNNShapley, sv.DVRLWeighter, sv.TracIn
    others += (
        sv.InfluenceFunction,
        sv.LearningToReweight,
        sv.MentorNet,
        sv.HOSTCPSubsampler,
        sv.CheckSelSubsampler,
        sv.GraNdSubsampler,
        sv.KCenterSubsampler,
    )
    methods |= {kind.__name__: kind() for kind in (*others, sv.LabelAuditor)}
    records = []
    for (seed, name), (label, valuator) in product(enumerate(TABLES), methods.items()):
        task = split(*encoded(name), seed, n_val=500)
        valuator.set_params(random_state=0, **({} if label == "LabelAuditor" else {"auditor": None}))
        valuator.fit(task.X, task.y, **validation(task))
        score = datamodeling_score(valuator, small(), task.X, task.y, task.X_val, task.y_val, n_jobs=2, random_state=1)
        records.append({"method": label, name: score, "mean": score})
    return averaged(records, "method")[[*TABLES, "mean"]]


def tree_shapley():
    """`DULShapley` from 500 fits of the same booster to 1,000 rows of Electricity, by accuracy, over three seeds. The
    truth is the mean of two unbiased estimates from 10,000 fits each, whose noise is allowed for. Coverage is the
    share of true values within 1.96 `stderr_`."""
    task = split(*encoded("electricity"), 0, n_val=500)

    def game(**params):
        return sv.DULShapley(small(), scoring="accuracy", n_jobs=2, **params).fit(task.X, task.y, **validation(task))

    def unbiased(seed):
        """Each value from the subsets with and without its row, less the mean score of their size."""
        rng, utility = (
            np.random.default_rng(seed),
            sv.metrics.curves._subset_scorer(small(), task.X, task.y, task.X_val, task.y_val, "accuracy", 2, 0),
        )
        chances = size_chances(1000, SHAPLEY)
        masks = rng.permuted(np.arange(1000) < rng.choice(1001, (10_000, 1), p=chances), axis=1)
        sample = Sample(pack(masks), utility(list(masks)), 1000, chances, np.arange(10_000))
        return correction(sample, sample.deviations, SHAPLEY)[0]

    first, second = unbiased(100), unbiased(101)
    truth, noise, records = (first + second) / 2, np.var(first - second) / 4, []
    for seed in range(3):
        fitted = game(max_fits=500, random_state=seed)
        values = fitted.values_ - fitted.values_.mean()
        correlation = np.cov(values, truth)[0, 1] / np.sqrt(values.var() * (truth.var() - noise))
        ratio = np.sqrt(np.mean(fitted.stderr_**2) / (np.mean((values - truth) ** 2) - noise))
        covered = np.mean(np.abs(values - truth) < 1.96 * np.sqrt(fitted.stderr_**2 + noise))
        records.append(
            {"fits": 500, "correlation": correlation, "coverage": covered, "stderr over the real error": ratio}
        )
    return averaged(records, "fits")


def tree_subsets():
    """Accuracy / log loss of XGBoost (100 trees of depth 5) on a tenth of 10,000 clean rows, with the subset's weights
    at mean one; and the time to choose, over that of one training run on all the rows."""

    def booster():
        return XGBClassifier(n_estimators=100, max_depth=5, learning_rate=0.15, max_bin=64)

    samplers = {
        "built-in network": sv.CheckSelSubsampler(),
        "XGBoost": sv.CheckSelSubsampler(booster()),
        "XGBoost, no auditor": sv.CheckSelSubsampler(booster(), auditor=None, drop_harmful=False),
    }
    records, costs = [], []
    for seed, name in enumerate(TABLES):
        task = split(*encoded(name), seed, n=10_000)
        full, seconds = timed(lambda: booster().fit(task.X, task.y), 3)
        models = {"random": booster().fit(task.X[:1000], task.y[:1000])}
        for way, sampler in samplers.items():
            choosing = timed(lambda: sampler.set_params(subset_size=0.1, random_state=0).fit(task.X, task.y), 2)[1]
            rows = sampler.sample_indices_
            models[way] = booster().fit(task.X[rows], task.y[rows], sample_weight=sampler.sample_weight_[rows] / 10)
            costs.append({"way": way, "time": choosing / seconds})
        records += [
            {"set": name, "way": way} | judged(model, task) for way, model in (models | {"all rows": full}).items()
        ]
    return pd.concat([paired(records, "set"), averaged(costs, "way").T.round(1).astype(str)]).fillna("")


def measure(n_rows, auditor):
    X, y = make_classification(int(n_rows) + 5000, 50, n_informative=10, random_state=0)
    X, X_val, y, y_val = (part for whole in (X.astype(np.float32), y) for part in np.split(whole, [-5000]))
    model, training = timed(lambda: XGBClassifier(n_estimators=200).fit(X, y))
    valuator = sv.TracIn(FrozenEstimator(model), auditor=None if auditor == "None" else auditor)
    seconds = timed(lambda: valuator.fit(X, y, X_val=X_val, y_val=y_val))[1]
    explaining = timed(lambda: valuator.explain(X_val[:1], y_val[:1]), 2)[1]
    return {"training, s": training, "TracIn, s": seconds, "explain, s": explaining, "peak GiB": peak_memory()}


def tree_scale():
    """`TracIn` on a frozen XGBoost of 200 trees of depth 6, on 50 columns, and `explain` for one query. Memory is the
    whole process's, with the data and the training."""
    cases = product(("100000", "1000000"), ("None", "auto"))
    runs = {
        (f"{int(n):,}", auditor): json.loads(subprocess.check_output([sys.executable, __file__, n, auditor]))
        for n, auditor in cases
    }
    return pd.DataFrame(runs).T.rename_axis(["rows", "auditor"])


if __name__ == "__main__":
    print(json.dumps(measure(*sys.argv[1:])))
