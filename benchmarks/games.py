"""Shapley values: error for a budget, and speed beside pyDVL and a scikit-learn loop."""

import warnings
from functools import cache
from types import SimpleNamespace

import numpy as np
import pandas as pd
from data import averaged, timed, validation
from joblib import Parallel, cpu_count, delayed
from noise import noisy_task
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPRegressor
from sklearn.svm import SVC
from xgboost import XGBClassifier, XGBRegressor

import skvalue as sv


def values(method, task):
    with warnings.catch_warnings(action="ignore"):
        return method.fit(task.X, task.y, **validation(task)).values_


def error(found, truth):
    return np.std(found - truth) / np.std(truth)


def perceptron():
    return MLPRegressor(hidden_layer_sizes=(20, 10), batch_size=32, max_iter=800, random_state=0)


@cache
def hundred_rows():
    task = noisy_task("fried", n=100)
    return task, values(sv.DataShapley(LogisticRegression(), tolerance=0, max_fits=10**6, random_state=99), task)


def shapley_error():
    """Relative error of the centred values of 100 rows of Fried under logistic regression's accuracy, against a
    million fits of permutation sampling; mean of three seeds. Coverage is of the 95% intervals at all budgets."""
    (task, truth), records = hundred_rows(), []
    published = {"surrogate": sv.IndicatorSurrogate(detrend=False), "sampler": "permutation", "correct": False}
    methods = {
        "permutation sampling": sv.DataShapley(tolerance=0),
        "published DUL, linear": sv.DULShapley(**published),
        "indicator, linear": sv.DULShapley(surrogate="indicator"),
        "indicator, XGBoost": sv.DULShapley(surrogate=XGBRegressor(max_depth=3)),
        "Deep Sets": sv.DULShapley(surrogate="deep_sets"),
        "size-aware, no traits": sv.DULShapley(surrogate=sv.SizeAwareSurrogate(use_traits=False)),
        "size-aware, uncorrected": sv.DULShapley(correct=False),
        "size-aware (default)": sv.DULShapley(),
    }
    for name, method in methods.items():
        for seed in range(3):
            record, covered = {"method": name}, []
            for fits in (500, 2000, 20_000):
                found = values(
                    method.set_params(estimator=LogisticRegression(), max_fits=fits, random_state=seed), task
                )
                record[f"{fits:,} fits"] = error(found, truth)
                covered.append(np.abs(found - truth) < 1.96 * method.stderr_)
            records.append(record | {"coverage": np.mean(covered)})
    return averaged(records, "method")


def beside_pydvl():
    """pyDVL 0.10 and skvalue on the same rows. DUL: the game above with 2,000 real fits; pyDVL then predicts up to
    300 permutations, with the perceptron of its own example or its Deep Sets model. KNN: 20,000 x 200 rows, where
    skvalue's time includes flags and weights, and the error is the difference between the two."""
    from pydvl import valuation as peer
    from pydvl.valuation.utility.deepset import DeepSetUtilityModel
    from pydvl.valuation.utility.learning import DataUtilityLearning, IndicatorUtilityModel

    (task, truth), records = hundred_rows(), []
    train, held = peer.Dataset(task.X, task.y), peer.Dataset(task.X_val, task.y_val)

    def in_order(result):
        return result.values[np.argsort(result.indices)]

    def learned(model):
        utility = peer.ModelUtility(
            LogisticRegression(), peer.SupervisedScorer("accuracy", held, 0.5, range=(0, 1)), show_warnings=False
        )
        valuation = peer.ShapleyValuation(
            DataUtilityLearning(utility, 2000, model, False), peer.PermutationSampler(seed=0), peer.MaxUpdates(300)
        )
        return in_order(valuation.fit(train).result)

    for surrogate, model in (
        ("size_aware", IndicatorUtilityModel(perceptron(), 100)),
        ("deep_sets", DeepSetUtilityModel(train, 32, 16, 32)),
    ):
        ours = timed(
            lambda: values(
                sv.DULShapley(LogisticRegression(), surrogate=surrogate, max_fits=2000, random_state=0), task
            ),
            3,
        )
        theirs = timed(lambda: learned(model))
        records.append(
            (
                "DUL, Deep Sets" if surrogate == "deep_sets" else "DUL",
                theirs[1],
                ours[1],
                error(theirs[0], truth),
                error(ours[0], truth),
            )
        )
    task = noisy_task("fried", n=20_000)
    ours = timed(lambda: values(sv.KNNShapley(variant="original", n_jobs=-1), task), 3)
    knn = peer.KNNShapleyValuation(KNeighborsClassifier(5), peer.Dataset(task.X_val, task.y_val), progress=False)
    theirs = timed(lambda: in_order(knn.fit(peer.Dataset(task.X, task.y)).result))
    records.append(("KNN-Shapley", theirs[1], ours[1], 0, error(ours[0], theirs[0])))
    table = pd.DataFrame(records, columns=["method", "pyDVL, s", "skvalue, s", "pyDVL, error", "skvalue, error"])
    return table.assign(speed=table["pyDVL, s"] / table["skvalue, s"]).set_index("method")


def with_xgboost():
    """50 rows of Fried under XGBoost (10 trees of depth 3), on all cores, against `DULShapley` with 12,000 fits."""
    task, model = noisy_task("fried", n=50), XGBClassifier(n_estimators=10, max_depth=3)
    truth, records = values(sv.DULShapley(model, max_fits=12_000, n_jobs=-1, random_state=99), task), []
    for name, method in (
        ("permutation sampling", sv.DataShapley(tolerance=0, max_fits=3000)),
        ("DULShapley", sv.DULShapley(max_fits=750)),
    ):
        for seed in range(2):
            found, seconds = timed(
                lambda: values(method.set_params(estimator=model, n_jobs=-1, random_state=seed), task)
            )
            records.append({"method": name, "fits": method.n_fits_, "seconds": seconds, "error": error(found, truth)})
    return averaged(records, "method")


def iris():
    """The DUL paper's small game as pyDVL replicates it: 15 Iris rows, a linear SVM, accuracy on the other 135 rows,
    and the Euclidean error against exact values; mean of three seeds. The published column is read off pyDVL's plot,
    and has other rows. Ours scores the empty set as a constant predictor."""
    X, y = load_iris(return_X_y=True)
    task = SimpleNamespace(X=X[::10], y=y[::10], X_val=np.delete(X, np.s_[::10], 0), y_val=np.delete(y, np.s_[::10]))
    game, records = {"estimator": SVC(kernel="linear"), "n_jobs": -1}, []
    truth = values(sv.DULShapley(max_fits=2**15, **game), task)
    for fits, published in ((100, 0.29), (286, 0.125), (823, 0.061), (2361, 0.040)):
        for seed in range(3):
            methods = {"permutation sampling": sv.DataShapley(tolerance=0), "DULShapley": sv.DULShapley()}
            found = {
                k: values(m.set_params(max_fits=fits, random_state=seed, **game), task) for k, m in methods.items()
            }
            records.append(
                {"fits": fits, "published DUL": published} | {k: np.linalg.norm(v - truth) for k, v in found.items()}
            )
    return averaged(records, "fits")


def loop(task, masks):
    return [LogisticRegression(max_iter=1000).fit(task.X[m], task.y[m]).score(task.X_val, task.y_val) for m in masks]


def refit_rate():
    """Logistic fits a second on random halves of 1,000 rows: all of `DataBanzhaf.fit`, and a loop on all cores."""
    records = []
    for name, shape, fits in (
        ("fried", "10 features", 40_000),
        ("pol", "48 features", 10_000),
        ("usps", "50 features, 10 classes", 4000),
    ):
        task, masks = noisy_task(name), np.random.default_rng(0).random((cpu_count(), 200, 1000)) < 0.5
        plain = masks[..., 0].size / timed(lambda: Parallel(-1)(delayed(loop)(task, part) for part in masks), 2)[1]
        ours = (
            fits / timed(lambda: values(sv.DataBanzhaf(LogisticRegression(max_iter=1000), max_fits=fits), task), 2)[1]
        )
        records.append({"data": shape, "scikit-learn": plain, "skvalue": ours, "speed": ours / plain})
    return averaged(records, "data")
