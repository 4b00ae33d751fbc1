"""Fitted boosted trees of XGBoost, LightGBM and scikit-learn, in one form."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
from sklearn import ensemble
from sklearn.base import BaseEstimator, is_classifier
from sklearn.frozen import FrozenEstimator
from sklearn.utils import check_array

from skvalue._sklearn import histogram_trees, num_samples
from skvalue._typing import Table
from skvalue.adapters.kinds import SOFT_LOSSES, comes_from
from skvalue.adapters.wrappers import unwrapped
from skvalue.data.rows import take
from skvalue.runtime.quiet import quiet

CLASSIC = ensemble.GradientBoostingClassifier, ensemble.GradientBoostingRegressor
HISTOGRAM = ensemble.HistGradientBoostingClassifier, ensemble.HistGradientBoostingRegressor
CHUNK_CELLS = 2**24  # rows times trees
# Settings under which a model is no sum of constant leaves that each took one Newton step, with their plain values.
PLAIN = {
    **{"booster": (None, "gbtree"), "num_parallel_tree": (None, 1), "multi_strategy": (None, "one_output_per_tree")},
    **{
        "boosting_type": ("gbdt", "goss"),
        "boosting": ("gbdt", "goss"),
        "linear_tree": (False,),
        "init": (None, "zero"),
    },
    **{"sigmoid": (1,), "reg_sqrt": (False,), "objective": SOFT_LOSSES, "loss": SOFT_LOSSES},
}


@dataclass(frozen=True)
class Trees:
    """A fitted model, its numbers, and the way to its leaves."""

    model: BaseEstimator
    apply: Callable[[BaseEstimator, Table], np.ndarray]  # as (rows, trees)
    values: list[np.ndarray]  # of each node of each tree
    rate: float
    penalty: float
    curvature: float = 1.0  # the factor that the library gives the Hessian of several classes
    base: np.ndarray = field(default_factory=lambda: np.zeros(1))

    def leaves(self, X: Table) -> np.ndarray:
        """As (trees, rows), in the smallest type."""
        n_rows, n_trees = num_samples(X), len(self.values)
        found = np.empty((n_trees, n_rows), np.min_scalar_type(max(map(len, self.values))))
        for rows in np.array_split(np.arange(n_rows), min(n_rows, n_rows * n_trees // CHUNK_CELLS + 1)):
            with quiet():
                part = self.apply(self.model, X if len(rows) == n_rows else take(X, rows))
            found[:, rows[0] : rows[-1] + 1] = part.reshape(len(rows), -1).astype(found.dtype).T
        return found

    def class_weights(self, y: np.ndarray, n_classes: int) -> np.ndarray:
        """What the model's own settings multiply the weight of each class by."""
        settings, weights = self.model.get_params(), np.ones(n_classes)
        given = "balanced" if settings.get("is_unbalance") else settings.get("class_weight")
        if given == "balanced":
            weights = len(y) / n_classes / np.bincount(y, minlength=n_classes).clip(min=1)
            weights /= weights.min() if settings.get("is_unbalance") else 1
        elif isinstance(given, dict):
            weights = np.array([given.get(label, 1.0) for label in self.model.classes_])
        weights[-1] *= (settings.get("scale_pos_weight") or 1) if n_classes == 2 else 1
        return weights


def bare(estimator: BaseEstimator) -> BaseEstimator:
    """The model inside skvalue's wrappers and a ``FrozenEstimator``."""
    return unwrapped(estimator.estimator if isinstance(estimator, FrozenEstimator) else estimator)


def is_booster(estimator: object) -> bool:
    return comes_from(model := bare(estimator), "xgboost", "lightgbm") or isinstance(model, CLASSIC + HISTOGRAM)


def unsupported(estimator: BaseEstimator) -> str | None:
    """Name the setting, if any, that keeps a booster from being read."""
    model = bare(estimator)  # only XGBoost's own settings show that its random forests are forests
    settings = model.get_xgb_params() if comes_from(model, "xgboost") else model.get_params(deep=False)
    return next(
        (f"{k}={settings[k]!r}" for k, plain in PLAIN.items() if k in settings and settings[k] not in plain), None
    )


def _apply(model: BaseEstimator, X: Table) -> np.ndarray:
    return np.asarray(model.apply(X))


def _lightgbm_leaves(model: BaseEstimator, X: Table) -> np.ndarray:
    return np.asarray(model.predict(X, pred_leaf=True))


def _histogram_leaves(model: BaseEstimator, X: Table) -> np.ndarray:
    return histogram_trees(model)[1](X)


def _xgboost(model: BaseEstimator, X: Table, k: int) -> tuple[Trees, np.ndarray]:
    booster, n_trees = model.get_booster(), _apply(model, X).size // num_samples(X)  # early stopping leaves some out
    settings = json.loads(booster.save_config())["learner"]["gradient_booster"]["tree_train_param"]
    trees = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"]["trees"][:n_trees]
    values = [np.array(tree["split_conditions"]) for tree in trees]  # a leaf keeps its value there
    # A model that was loaded from a file has forgotten its rate, which scales all influences alike.
    found = Trees(model, _apply, values, float(settings["eta"]), float(settings["lambda"]), 2 if k > 2 else 1)
    return found, model.predict(X, output_margin=True)


def _lightgbm(model: BaseEstimator, X: Table, k: int) -> tuple[Trees, np.ndarray]:
    lines, settings = model.booster_.model_to_string().splitlines(), model.get_params()
    values = [np.array(line[11:].split(), float) for line in lines if line.startswith("leaf_value=")]
    rate, penalty = settings.get("eta", model.learning_rate), settings.get("lambda_l2", model.reg_lambda)
    return Trees(model, _lightgbm_leaves, values, rate, penalty, k / (k - 1) if k > 2 else 1), model.predict(
        X, raw_score=True
    )


def _scikit_learn(model: BaseEstimator, X: Table, k: int) -> tuple[Trees, np.ndarray]:
    margins = model.decision_function(X) if is_classifier(model) else model.predict(X)
    if isinstance(model, HISTOGRAM):
        return Trees(
            model, _histogram_leaves, histogram_trees(model)[0], model.learning_rate, model.l2_regularization
        ), margins
    values = [tree.tree_.value.ravel() * model.learning_rate for tree in model.estimators_.ravel()]
    return Trees(model, _classic_leaves, values, model.learning_rate, 0.0, k / (k - 1) if k > 2 else 1), margins


def _classic_leaves(model: BaseEstimator, X: Table) -> np.ndarray:
    return _apply(model, check_array(X, accept_sparse="csr", dtype=np.float32))


def read_trees(estimator: BaseEstimator, X: Table, y: np.ndarray, weights: np.ndarray, n_classes: int) -> Trees:
    """Read a fitted booster. X, the class codes or targets, and the weights are those that it was trained on."""
    model, some = bare(estimator), take(X, np.arange(min(num_samples(X), 2)))
    read = _xgboost if comes_from(model, "xgboost") else _lightgbm if comes_from(model, "lightgbm") else _scikit_learn
    with quiet():
        trees, margins = read(model, some, n_classes)
    margins = np.reshape(margins, (num_samples(some), -1))[0]
    reached = [values[leaf] for values, leaf in zip(trees.values, trees.leaves(some)[:, 0], strict=True)]
    base, values = margins - np.reshape(reached, (-1, len(margins))).sum(axis=0), trees.values
    if read is _lightgbm and model.get_params().get("boost_from_average", True):  # which it adds to its first trees
        base = np.r_[np.average(y, weights=weights)]
        if n_classes:
            counts = np.bincount(y, weights, n_classes) * (
                trees.class_weights(y, n_classes) if model.class_weight else 1
            )
            base = np.diff(np.log(counts)) if n_classes == 2 else np.log(counts / counts.sum() + 1e-15)
        values = [*map(np.subtract, values, base), *values[len(base) :]]
    return replace(trees, base=base, values=values)
