"""Everything that predicts, through both exact ways and with routing on and off, equals the model fitted by hand."""

import inspect
import pickle
import warnings
from functools import cache

import numpy as np
import pytest
from catboost import CatBoostClassifier, CatBoostRegressor
from conftest import blobs
from imblearn import ensemble as balanced
from imblearn.over_sampling import SMOTE
from imblearn.pipeline import make_pipeline as with_samplers
from imblearn.under_sampling import RandomUnderSampler
from lightgbm import LGBMClassifier, LGBMRegressor
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import clone, config_context
from sklearn.base import is_classifier, is_regressor
from sklearn.ensemble import BaggingClassifier
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import accuracy_score, make_scorer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils import all_estimators, get_tags
from spies import FirstColumn, in_pipeline
from xgboost import XGBClassifier, XGBRegressor, XGBRFClassifier

import skvalue as sv

X, CODES = blobs(120, sep=1)
X = X - X.min(axis=0)  # some models take only counts
X[:, 0] = np.tile([0, 1e-6, 1, 1, 1, 2], 20)
WEIGHTS = FirstColumn().fit(X, CODES).sample_weight_
LABELS, TARGETS = np.array(["no", "yes"])[CODES], X[:, 1] + X[:, 2] ** 2 + 1

CATBOOST = {"iterations": 5, "verbose": 0, "allow_writing_files": False, "thread_count": 1}
SMALL = {"random_state": 0, "n_estimators": 5, "n_init": 1, "max_subpopulation": 50, "Cs": 2}
SPECIAL = {
    "CCA": {"n_components": 1},
    "PLSCanonical": {"n_components": 1},
    "HistGradientBoostingClassifier": {"max_iter": 5},
    "HistGradientBoostingRegressor": {"max_iter": 5},
    "MLPClassifier": {"max_iter": 5},
    "MLPRegressor": {"max_iter": 5},
    "RadiusNeighborsClassifier": {"radius": 5},
    "RadiusNeighborsRegressor": {"radius": 5},
    "QuadraticDiscriminantAnalysis": {"reg_param": 0.1},
    "LocalOutlierFactor": {"novelty": True},
    "CategoricalNB": {"min_categories": 20},
    "TransformedTargetRegressor": {"regressor": Ridge()},
}
ONLY_WITH_ROUTING = "OneVs", "OutputCode", "RFECV", "FixedThreshold", "TunedThreshold", "SelfTraining"
REFUSED = {"FrozenEstimator": "learns nothing"}


def make(kind):
    accepted, name = inspect.signature(kind).parameters, kind.__name__
    member = Ridge() if "Regressor" in name else LogisticRegression()
    needed = {"estimators": [("a", member)], "steps": [("scale", StandardScaler()), ("model", member)]}
    needed |= {"param_grid": {"C": [0.01, 1]}, "param_distributions": {"C": [0.01, 1]}}
    is_boosted = name.startswith(("AdaBoost", "Bagging", "RANSAC"))
    needed |= {} if is_boosted else {"estimator" if "estimator" in accepted else "base_estimator": member}
    params = {key: value for key, value in (SMALL | needed).items() if key in accepted} | SPECIAL.get(name, {})
    return kind(**params)


MODELS = {
    name: model
    for name, kind in all_estimators()
    if hasattr(kind, "predict") and hasattr(model := make(kind), "predict")
}
OTHERS = [
    *(kind(n_estimators=5) for kind in (XGBClassifier, XGBRFClassifier, XGBRegressor)),
    *(kind(n_estimators=5, min_child_samples=5, verbose=-1, n_jobs=1) for kind in (LGBMClassifier, LGBMRegressor)),
    *(kind(**CATBOOST) for kind in (CatBoostClassifier, CatBoostRegressor)),
    *(getattr(balanced, name)(n_estimators=2, random_state=0) for name in balanced.__all__),
]
MODELS |= {type(model).__name__: model for model in OTHERS}
MODELS |= {
    "SMOTE": with_samplers(SMOTE(random_state=0), StandardScaler(), LogisticRegression()),
    "RandomUnderSampler": with_samplers(StandardScaler(), RandomUnderSampler(random_state=0), LogisticRegression()),
    "Bagging of a Pipeline": BaggingClassifier(Pipeline([("a", DecisionTreeClassifier())]), 3, random_state=0),
}


def target_for(model):
    takes_words = is_classifier(model) and type(model).__name__ != "SelfTrainingClassifier"
    return TARGETS if is_regressor(model) else LABELS if takes_words else CODES


def answers(model):
    method = next(name for name in ("predict_proba", "decision_function", "predict") if hasattr(model, name))
    return np.asarray(getattr(model, method)(X))


@cache
def by_hand(name):
    """Weights go the way that each estimator's manual gives. One that takes none gets the rows that have any."""
    model, kept = clone(MODELS[name]), X[:, 0] > 0
    y = CODES if name.startswith("XGB") and is_classifier(model) else target_for(model)
    is_routed, params = name.startswith(ONLY_WITH_ROUTING), model.get_params(deep=False)
    keyword = "model__sample_weight" if name == "Pipeline" else "weights" if "Tuned" in name else "sample_weight"
    is_meta = name == "Pipeline" or {"estimator", "estimators", "regressor"} & set(params)
    with config_context(enable_metadata_routing=is_routed):
        if is_routed:
            model.estimator.set_fit_request(sample_weight=keyword).set_score_request(sample_weight=False)
        if name == "RFECV":
            model.set_params(scoring=make_scorer(accuracy_score).set_score_request(sample_weight=False))
        arguments = inspect.signature(model.fit).parameters
        if "sample_weight" in arguments or (is_meta and any(p.kind == p.VAR_KEYWORD for p in arguments.values())):
            return answers(model.fit(X[kept], y[kept], **{keyword: WEIGHTS[kept]}))
        return answers(model.fit(X[X[:, 0] >= 1], y[X[:, 0] >= 1]))


@pytest.mark.parametrize("way", ["pipeline", "meta-estimator"])
@pytest.mark.parametrize("name", MODELS)
def test_the_model_is_the_one_fitted_by_hand(name, way, routing):
    warnings.simplefilter("ignore")
    model, y = clone(MODELS[name]), target_for(MODELS[name])
    meta = sv.ValuedRegressor if is_regressor(model) else sv.ValuedClassifier
    valued = (in_pipeline if way == "pipeline" else meta)(FirstColumn(), model)
    refusal = REFUSED.get(name) if get_tags(model).target_tags.single_output else f"{name} needs several columns"
    if way != "pipeline" and not (is_classifier(model) or is_regressor(model)):
        refusal = refusal or f"and {name}.* is not"
    if name == "IsotonicRegression":
        refusal = "1 feature"
    if refusal:
        with pytest.raises(ValueError, match=refusal):
            valued.fit(X, y)
        return
    found, expected = answers(valued.fit(X, y)), by_hand(name)
    (assert_allclose if found.dtype.kind == "f" else assert_array_equal)(found, expected)
    assert_array_equal(valued.export().predict(X), valued.predict(X))
    assert not is_classifier(model) or set(np.ravel(valued.predict(X))) <= set(y)
    assert b"StandIn" not in pickle.dumps(valued)
