"""The only place that touches scikit-learn's private API."""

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
from sklearn.utils.validation import _num_samples as num_samples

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
    "fit_context",
    "num_samples",
    "print_elapsed_time",
    "route_to_steps",
    "safe_indexing",
]


def route_to_steps(pipeline: Pipeline, method: str, params: dict[str, object]) -> Bunch:
    """Check a Pipeline's steps, and return the arguments for each method of each, with routing on or off."""
    pipeline._validate_steps()
    return pipeline._check_method_params(method, params)
