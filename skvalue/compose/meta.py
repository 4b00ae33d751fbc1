"""Meta-estimators that value the rows and then train on them."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, RegressorMixin, clone
from sklearn.utils import get_tags
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, column_or_1d

from skvalue._sklearn import BaseSearchCV, HasMethods, fit_context, num_samples
from skvalue.base import BaseValuator, draw_seed
from skvalue.compose.default import default_estimator
from skvalue.data.rows import indexable
from skvalue.data.targets import CLASSIFICATION, REGRESSION, read_target
from skvalue.dvrl import DVRLWeighter
from skvalue.utility.fitting import fit_weighted, fresh
from skvalue.utility.wrappers import Wrapper

VALUATOR_DATA = "trusted", "X_val", "y_val", "sources", "probabilities", "score_params"
VALUATOR_PARAMS = *VALUATOR_DATA, "sample_weight", "groups"


def final_targets(X: Any, y: Any, task: str) -> tuple[np.ndarray, np.ndarray | None]:
    """Return y as a vector for the final estimator, with its classes if it has any."""
    targets = read_target(column_or_1d(np.asarray(y), warn=True), "y", num_samples(X))
    return targets, np.unique(targets) if task == CLASSIFICATION else None


def _estimator_has(name: str) -> Any:
    return available_if(lambda self: hasattr(self._model if hasattr(self, "_model") else self._estimator(), name))


class _Valued(MetaEstimatorMixin, BaseEstimator):
    _parameter_constraints: ClassVar = {"valuator": [BaseValuator, None], "estimator": [HasMethods(["fit"]), None]}
    _task: str

    def __init__(self, valuator: Any = None, estimator: Any = None) -> None:
        self.valuator = valuator
        self.estimator = estimator

    def _valuator(self) -> Any:
        return DVRLWeighter(random_state=0) if self.valuator is None else self.valuator

    def _estimator(self, n_rows: int = 0) -> Any:
        return default_estimator(self._task, n_rows) if self.estimator is None else self.estimator

    @fit_context(prefer_skip_nested_validation=False)
    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Value the rows, and fit the estimator to them with their weights.

        Parameters
        ----------
        X, y
            The training rows. The estimator gets X in the form given, less the rows of zero weight. Labels that
            are shown to be wrong are corrected, unless the auditor has ``relabel=False``.
        sample_weight : array-like of shape (n_samples,), default=None
            Multiplies into the valuator's weights.
        **params
            ``trusted``, ``X_val``, ``y_val``, ``groups``, ``sources``, ``probabilities`` and ``score_params`` go to
            the valuator, and the rest to the estimator; a search gets ``groups`` too. With metadata routing on, each
            goes where it is requested.

        Returns
        -------
        self
        """
        X, params = indexable(X), {name: value for name, value in params.items() if value is not None}
        if get_config()["enable_metadata_routing"]:
            routed = process_routing(self, "fit", **params)
            ours, theirs = dict(routed.valuator.fit), dict(routed.estimator.fit)
        else:
            ours = {name: value for name, value in params.items() if name in VALUATOR_PARAMS}
            shared = ("groups",) * isinstance(self.estimator, BaseSearchCV)
            theirs = {name: value for name, value in params.items() if name not in ours or name in shared}
        valuator = clone(self._valuator())
        valuator.set_params(task=self._task if valuator.task == "auto" else valuator.task)
        self.valuator_ = valuator.fit(X, y, **ours | {"sample_weight": sample_weight})
        targets, classes = final_targets(X, y, self._task)
        estimator = fresh(self._estimator(len(targets)), draw_seed(valuator.random_state))
        self._model = fit_weighted(
            estimator, X, targets, valuator.sample_weight_, classes, valuator._corrections, **theirs
        )
        self.estimator_ = estimator.estimator if isinstance(estimator, Wrapper) else estimator
        if classes is not None:
            self.classes_ = classes
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Predict with the fitted estimator."""
        return self._call("predict", X)

    def _call(self, method: str, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return np.asarray(getattr(self._model, method)(self.valuator_._checked(X)))

    @property
    def n_features_in_(self) -> int:
        """The number of features seen in ``fit``."""
        return int(self.valuator_.n_features_in_)

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The names of the features seen in ``fit``."""
        return np.asarray(self.valuator_.feature_names_in_)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "estimator_")

    def __sklearn_tags__(self) -> Any:
        tags, inner = super().__sklearn_tags__(), get_tags(self._estimator()).input_tags
        tags.input_tags.sparse = self.estimator is None or inner.sparse
        tags.input_tags.allow_nan = self.estimator is None or inner.allow_nan
        tags.input_tags.string = True
        return tags

    def get_metadata_routing(self) -> MetadataRouter:
        """Return the router that sends the arguments of ``fit`` to the valuator and the estimator."""
        fit = MethodMapping().add(caller="fit", callee="fit")
        inner = {"valuator": self._valuator(), "estimator": self._estimator()}
        return MetadataRouter(owner=type(self).__name__).add_self_request(self).add(method_mapping=fit, **inner)


class ValuedClassifier(ClassifierMixin, _Valued):
    """A classifier trained on rows weighted by their value.

    Parameters
    ----------
    valuator : valuator, default=None
        Any valuator of this package. None is ``DVRLWeighter(random_state=0)``.
    estimator : classifier, default=None
        Anything with ``fit`` and ``predict``: a Pipeline, a search, XGBoost, a skorch net. One that takes no weights
        is given rows chosen by weight, none twice. None is gradient boosting on skvalue's own encoding of X.

    Attributes
    ----------
    valuator_ : valuator
        The fitted valuator, with its values, flags and ``report()``.
    estimator_ : classifier
        The fitted estimator. XGBoost and skorch nets know the classes by their numbers.
    classes_ : ndarray
        Every class of y, even one that lost all its rows.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.svm import SVC
    >>> from skvalue import DVRLWeighter, ValuedClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> ValuedClassifier(DVRLWeighter(random_state=0), SVC()).fit(X, y).predict(X[:2]).tolist()
    [0, 0]
    """

    _task = CLASSIFICATION

    @_estimator_has("predict_proba")
    def predict_proba(self, X: Any) -> np.ndarray:
        """Return a probability for each of ``classes_``."""
        return self._call("predict_proba", X)

    @_estimator_has("predict_log_proba")
    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Return a log probability for each of ``classes_``."""
        return self._call("predict_log_proba", X)

    @_estimator_has("decision_function")
    def decision_function(self, X: Any) -> np.ndarray:
        """Return the fitted estimator's decision values."""
        return self._call("decision_function", X)


class ValuedRegressor(RegressorMixin, _Valued):
    """A regressor trained on rows weighted by their value.

    Parameters
    ----------
    valuator : valuator, default=None
        Any valuator of this package. None is ``DVRLWeighter(random_state=0)``.
    estimator : regressor, default=None
        As in :class:`ValuedClassifier`.

    Attributes
    ----------
    valuator_, estimator_
        The fitted valuator and estimator.

    Examples
    --------
    >>> from sklearn.datasets import make_regression
    >>> from sklearn.linear_model import Ridge
    >>> from skvalue import ValuedRegressor
    >>> X, y = make_regression(300, 5, noise=5, random_state=0)
    >>> wrong = y.copy()
    >>> wrong[:15] += 1000
    >>> ValuedRegressor(estimator=Ridge()).fit(X, wrong).score(X, y) > 0.98
    True
    """

    _task = REGRESSION
