"""The only place that touches scikit-learn's private API."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from copy import copy, deepcopy

import numpy as np
from scipy.sparse import issparse
from sklearn.base import BaseEstimator
from sklearn.base import _fit_context as fit_context
from sklearn.ensemble._bagging import BaseBagging
from sklearn.linear_model._base import LinearModel
from sklearn.model_selection._search import BaseSearchCV
from sklearn.pipeline import Pipeline
from sklearn.tree._tree import Tree
from sklearn.utils import Bunch
from sklearn.utils import _safe_indexing as safe_indexing
from sklearn.utils._param_validation import HasMethods, Interval, RealNotInt, StrOptions
from sklearn.utils._user_interface import _print_elapsed_time as print_elapsed_time
from sklearn.utils.validation import _check_feature_names_in as check_feature_names_in
from sklearn.utils.validation import _num_samples

__all__ = [
    "BaseBagging",
    "BaseSearchCV",
    "HasMethods",
    "Interval",
    "LinearModel",
    "RealNotInt",
    "StrOptions",
    "Tree",
    "check_feature_names_in",
    "enclosing_steps",
    "fit_context",
    "histogram_trees",
    "num_samples",
    "print_elapsed_time",
    "route_to_steps",
    "safe_indexing",
]


def num_samples(X: object) -> int:
    """The number of rows, also in a dict of inputs."""
    return int(_num_samples(next(iter(X.values()), ()) if isinstance(X, Mapping) and not issparse(X) else X))


def route_to_steps(pipeline: Pipeline, method: str, params: dict[str, object]) -> Bunch:
    """Check a Pipeline's steps, and return the arguments for each method of each, with routing on or off."""
    pipeline._validate_steps()
    return pipeline._check_method_params(method, params)


def enclosing_steps() -> Iterator[tuple[BaseEstimator, dict[str, object]] | None]:
    """Yield each step that will get the output of the running transformer, with its arguments; None for a union.

    A transformer is told nothing of its place, so this reads the calls that led here, up to the fit of a model.
    """
    frame, callee = inspect.currentframe(), None
    while frame is not None:
        name, module = frame.f_code.co_name, frame.f_globals.get("__name__")
        variables = frame.f_locals if name in ("fit", "_fit") else {}
        if callee == "_fit_transform_one" and module == "sklearn.utils.parallel":  # only unions run it as a task
            yield None
        if name == "_fit" and isinstance(pipeline := variables.get("self"), Pipeline) and "step_idx" in variables:
            for label, step in pipeline.steps[variables["step_idx"] + 1 :]:
                yield (
                    step,
                    {
                        key: value
                        for params in variables["routed_params"][label].values()
                        for key, value in params.items()
                    },
                )
        if name == "fit" and isinstance(variables.get("self"), Pipeline):
            return
        frame, callee = frame.f_back, name


def histogram_trees(model: BaseEstimator) -> tuple[list[np.ndarray], Callable[[object], np.ndarray]]:
    """The values of the nodes of a HistGradientBoosting model's trees, and a function from X to its leaves in each."""
    trees, numbering = [tree for step in model._predictors for tree in step], copy(model)
    # A copy predicts them: each of its trees is a class of its own, and each node's value is its number.
    numbering._predictors, numbering.n_trees_per_iteration_ = [deepcopy(trees)], len(trees)
    numbering._baseline_prediction = np.zeros((1, len(trees)))
    for tree in numbering._predictors[0]:
        tree.nodes["value"] = np.arange(len(tree.nodes))
    return [tree.nodes["value"] for tree in trees], numbering._raw_predict
