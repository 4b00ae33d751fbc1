"""The only place that touches scikit-learn's private API."""

from sklearn.base import _fit_context as fit_context
from sklearn.linear_model._base import LinearModel
from sklearn.model_selection._search import BaseSearchCV
from sklearn.tree._tree import Tree
from sklearn.utils import _safe_indexing as safe_indexing
from sklearn.utils._param_validation import HasMethods, Interval, RealNotInt, StrOptions
from sklearn.utils.validation import _check_feature_names_in as check_feature_names_in
from sklearn.utils.validation import _num_samples as num_samples

__all__ = [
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
    "safe_indexing",
]
