"""Meta-estimators that value the rows and then train on them."""

from collections.abc import Callable
from copy import deepcopy
from typing import ClassVar, Self

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, RegressorMixin
from sklearn.utils import Tags, get_tags
from sklearn.utils.metadata_routing import MetadataRouter, process_routing
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from skvalue._sklearn import HasMethods, fit_context, num_samples
from skvalue._typing import Column, Params, Table
from skvalue.adapters.boosting import default_estimator
from skvalue.adapters.copies import Holder, fresh
from skvalue.adapters.fitting import Walk
from skvalue.adapters.kinds import task_of
from skvalue.adapters.members import PREDICTIONS, same_methods
from skvalue.adapters.steps import Step, is_open, steps_of
from skvalue.adapters.wrappers import unwrapped
from skvalue.base import BaseValuator
from skvalue.compose.export import exported
from skvalue.data.records import labels_of
from skvalue.data.rows import indexable
from skvalue.data.targets import CLASSIFICATION, REGRESSION
from skvalue.dvrl import DVRLWeighter
from skvalue.runtime.seeds import draw_seed

VALUATOR_DATA = "trusted", "X_val", "y_val", "sources", "votes", "probabilities", "score_params"
VALUATOR_PARAMS = *VALUATOR_DATA, "sample_weight", "groups"


def _estimator_has(name: str) -> Callable[[Callable[..., np.ndarray]], Callable[..., np.ndarray]]:
    return available_if(lambda self: hasattr(self._model if hasattr(self, "_model") else self._estimator(), name))


class _Valued(MetaEstimatorMixin, Holder):
    _parameter_constraints: ClassVar = {"valuator": [BaseValuator, None], "estimator": [HasMethods(["fit"]), None]}
    _task: str

    def __init__(self, valuator: BaseValuator | None = None, estimator: BaseEstimator | None = None) -> None:
        self.valuator = valuator
        self.estimator = estimator

    def _valuator(self) -> BaseValuator:
        return DVRLWeighter(random_state=0) if self.valuator is None else self.valuator

    def _estimator(self, n_rows: int = 0) -> BaseEstimator:
        return default_estimator(self._task, n_rows) if self.estimator is None else self.estimator

    @fit_context(prefer_skip_nested_validation=False)
    def fit(self, X: Table, y: Column | None = None, sample_weight: Column | None = None, **params: object) -> Self:
        """Value the rows, and fit the estimator to them with their weights.

        Parameters
        ----------
        X : array, sparse matrix, DataFrame or sequence of texts, of length n_samples
            The training rows. The estimator gets them in the form given, less the rows of zero weight.
        y : array-like of shape (n_samples,)
            Class labels or numeric targets. Those that are shown to be wrong are corrected, unless the auditor has
            ``relabel=False``.
        sample_weight : array-like of shape (n_samples,), default=None
            Multiplies into the valuator's weights.
        **params
            ``trusted``, ``X_val``, ``y_val``, ``groups``, ``sources``, ``votes``, ``probabilities`` and
            ``score_params`` go to the valuator, and the rest to the estimator. An estimator that splits by group gets
            ``groups`` too, and one that stops early gets ``X_val``. With metadata routing on, each goes where it is
            requested.

        Returns
        -------
        self
        """
        kind = get_tags(self.estimator).estimator_type if hasattr(self.estimator, "__sklearn_tags__") else None
        if kind is not None and task_of(self.estimator) != self._task:
            raise ValueError(f"{type(self).__name__} is for {self._task}, and {type(self.estimator).__name__} is not.")
        y, X, params = (
            labels_of(X, y),
            indexable(X),
            {name: value for name, value in params.items() if value is not None},
        )
        if get_config()["enable_metadata_routing"]:
            routed = process_routing(self, "fit", **params)
            ours, theirs = dict(routed.valuator.fit), dict(routed.estimator.fit)
        else:
            ours = {name: value for name, value in params.items() if name in VALUATOR_PARAMS}
            theirs = {name: value for name, value in params.items() if name not in ours}
        seed = draw_seed(deepcopy(self._valuator().random_state))
        valuator, estimator = fresh(self._valuator(), seed), fresh(self._estimator(num_samples(X)), seed)
        steps = [Step(valuator, ours | {"sample_weight": sample_weight}), *steps_of(estimator, theirs)]
        last = (walk := Walk(steps, X, y, self._task)).fit()
        model = estimator if is_open(estimator) else last
        self.valuator_, self._model, self.estimator_ = valuator, model, unwrapped(model)
        if walk.material.classes is not None:
            self.classes_ = walk.material.classes
        return self

    def predict(self, X: Table, **params: object) -> np.ndarray:
        """Predict with the fitted estimator.

        Parameters
        ----------
        X : table of length n_samples
            Rows in the form given to :meth:`fit`.
        **params
            For the estimator's ``predict``, such as ``return_std`` or ``iteration_range``.

        Returns
        -------
        predictions : ndarray of shape (n_samples,)
            Labels or targets, or whatever ``params`` ask for.
        """
        return self._call("predict", X, params)

    def _call(self, method: str, X: Table, params: Params) -> np.ndarray:
        check_is_fitted(self)
        if params and get_config()["enable_metadata_routing"]:
            params = process_routing(self, method, **params).estimator[method]
        return getattr(self._model, method)(self.valuator_._checked(X), **params)

    def export(self) -> BaseEstimator:
        """Return a copy of the fitted estimator for serving, which gives the same answers in the same labels.

        Returns
        -------
        predictor : estimator
            It holds neither the valuator nor the rows that it keeps, and needs torch only if your own model does.
        """
        check_is_fitted(self)
        return exported(self)

    def _learned(self, name: str) -> np.ndarray:
        """An attribute of the fitted model, if it speaks of X's own columns."""
        check_is_fitted(self)
        return getattr(getattr(self.estimator_, "best_estimator_", self.estimator_), name)

    @property
    def coef_(self) -> np.ndarray:
        """The fitted estimator's coefficients, if it has any."""
        return self._learned("coef_")

    @property
    def intercept_(self) -> np.ndarray:
        """The fitted estimator's intercept, if it has one."""
        return self._learned("intercept_")

    @property
    def feature_importances_(self) -> np.ndarray:
        """The fitted estimator's importance of each column, if it has any."""
        return self._learned("feature_importances_")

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

    def __sklearn_tags__(self) -> Tags:
        tags, inner = super().__sklearn_tags__(), get_tags(self._estimator()).input_tags
        tags.input_tags.sparse = self.estimator is None or inner.sparse
        tags.input_tags.allow_nan = self.estimator is None or inner.allow_nan
        tags.input_tags.string = True
        return tags

    def get_metadata_routing(self) -> MetadataRouter:
        """Return the router that sends arguments to the valuator and the estimator."""
        router = MetadataRouter(owner=type(self).__name__).add_self_request(self)
        router.add(valuator=self._valuator(), method_mapping=same_methods("fit"))
        return router.add(estimator=self._estimator(), method_mapping=same_methods("fit", *PREDICTIONS))


class ValuedClassifier(ClassifierMixin, _Valued):
    """A classifier trained on rows weighted by their value.

    Parameters
    ----------
    estimator : classifier, default=None
        Anything with ``fit`` and ``predict``: a Pipeline, a search, XGBoost, a skorch net. One that takes no weights is
        given rows chosen by weight, none twice. None is gradient boosting on skvalue's own encoding of X.
    valuator : valuator, default=None
        Any valuator of this package. None is ``DVRLWeighter(random_state=0)``.

    Attributes
    ----------
    valuator_ : valuator
        The fitted valuator, with its values, flags and ``report()``.
    estimator_ : classifier
        The fitted estimator. XGBoost and skorch nets know the classes by their numbers.
    classes_ : ndarray
        Every class of y, even one that lost all its rows.
    coef_, intercept_, feature_importances_ : ndarray
        Those of the fitted estimator, or of a search's best one, where it has them.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray
        Their names, if they are strings.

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
    def predict_proba(self, X: Table, **params: object) -> np.ndarray:
        """Return a probability for each class.

        Parameters
        ----------
        X : table of length n_samples
            Rows in the form given to :meth:`fit`.
        **params
            For the estimator's ``predict_proba``.

        Returns
        -------
        outputs : ndarray of shape (n_samples, n_classes)
            In the order of ``classes_``.
        """
        return self._call("predict_proba", X, params)

    @_estimator_has("predict_log_proba")
    def predict_log_proba(self, X: Table, **params: object) -> np.ndarray:
        """Return a log probability for each class.

        Parameters
        ----------
        X : table of length n_samples
            Rows in the form given to :meth:`fit`.
        **params
            For the estimator's ``predict_log_proba``.

        Returns
        -------
        outputs : ndarray of shape (n_samples, n_classes)
            In the order of ``classes_``.
        """
        return self._call("predict_log_proba", X, params)

    @_estimator_has("decision_function")
    def decision_function(self, X: Table, **params: object) -> np.ndarray:
        """Return the fitted estimator's decision values.

        Parameters
        ----------
        X : table of length n_samples
            Rows in the form given to :meth:`fit`.
        **params
            For the estimator's ``decision_function``.

        Returns
        -------
        outputs : ndarray of shape (n_samples,) or (n_samples, n_classes)
            In the order of ``classes_``.
        """
        return self._call("decision_function", X, params)


class ValuedRegressor(RegressorMixin, _Valued):
    """A regressor trained on rows weighted by their value.

    Parameters
    ----------
    estimator : regressor, default=None
        Anything with ``fit`` and ``predict``: a Pipeline, a search, XGBoost, a skorch net. One that takes no weights is
        given rows chosen by weight, none twice. None is gradient boosting on skvalue's own encoding of X.
    valuator : valuator, default=None
        Any valuator of this package. None is ``DVRLWeighter(random_state=0)``.

    Attributes
    ----------
    valuator_ : valuator
        The fitted valuator, with its values, flags and ``report()``.
    estimator_ : estimator
        The fitted estimator.
    coef_, intercept_, feature_importances_ : ndarray
        Those of the fitted estimator, or of a search's best one, where it has them.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray
        Their names, if they are strings.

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
