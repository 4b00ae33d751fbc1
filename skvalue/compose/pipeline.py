"""A Pipeline in which a valuator's weights reach the final step exactly."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

import joblib
import numpy as np
from sklearn import get_config, pipeline
from sklearn.base import BaseEstimator
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from skvalue._sklearn import fit_context
from skvalue._typing import Column, Params, Table
from skvalue.adapters.copies import Holder, keep_splits
from skvalue.adapters.fitting import Walk
from skvalue.adapters.kinds import is_skipped, is_valuator, weights_keyword
from skvalue.adapters.steps import Step, paths, steps_of
from skvalue.compose.export import exported
from skvalue.compose.meta import VALUATOR_DATA, VALUATOR_PARAMS, _Valued
from skvalue.data.records import labels_of


class Pipeline(Holder, pipeline.Pipeline):
    """scikit-learn's Pipeline, except that a valuator step passes its weights on and drops rows of zero weight.

    The steps before the valuator are fitted on all rows. The steps after it are fitted on the rows that it keeps, and
    the last one gets their weights. The valuator may stand in a nested Pipeline. ``X_val`` and ``eval_set`` get the
    preprocessing that X gets. Prediction is unchanged, and so is ``fit_transform``: its output must line up with y, so
    there the valuator resamples.

    Parameters
    ----------
    steps : list of (name, estimator)
        Transformers and valuators, and then any estimator.
    transform_input : list of str, default=None
        Further arguments of ``fit`` that hold rows, and that the earlier steps transform. ``X_val``, ``eval_X`` and
        ``eval_set`` need no mention.
    memory : str or joblib.Memory, default=None
        Caches fitted transformers and the valuator, so that a search over later steps values the rows once.
    verbose : bool, default=False
        Print the time of each step.

    Attributes
    ----------
    named_steps : Bunch
        The steps by name. A last step that knows the classes by number, or lacks one, is wrapped to answer in y's.
    classes_ : ndarray
        With a classifier, every class of y.
    n_features_in_, feature_names_in_
        The number of columns of X, and their names if they are strings.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.preprocessing import StandardScaler
    >>> from sklearn.svm import SVC
    >>> from skvalue import DVRLWeighter, make_pipeline
    >>> X, y = load_iris(return_X_y=True)
    >>> pipe = make_pipeline(StandardScaler(), DVRLWeighter(random_state=0), SVC()).fit(X, y)
    >>> pipe["dvrlweighter"].values_.shape
    (150,)
    """

    steps: list[tuple[str, BaseEstimator]]
    _is_half_fitted = False

    def _valuing(self) -> list[str]:
        """The prefixes of the steps that take a valuator's arguments."""
        return [prefix for prefix, step in paths(self) if is_valuator(step) or isinstance(step, _Valued)]

    def _is_ordinary(self) -> bool:
        """Whether there is no valuator, nor the gap that a search leaves where it has switched one off."""
        return not self._valuing() and not any(is_skipped(step) for _, step in paths(self))

    def _addressed(self, params: Params) -> dict[str, object]:
        """Return the arguments of ``fit`` as scikit-learn's Pipeline would need them."""
        prefixes = self._valuing()
        if self._is_ordinary() or (prefixes and get_config()["enable_metadata_routing"]):
            return dict(params)
        if get_config()["enable_metadata_routing"]:
            wanted = get_routing_for_object(self).consumes("fit", params)
            return {key: value for key, value in params.items() if key not in VALUATOR_DATA or key in wanted}
        bare = {prefix + key: params[key] for key in VALUATOR_PARAMS if key in params for prefix in prefixes}
        if not prefixes and "sample_weight" in params:
            bare[weights_keyword(self)] = params["sample_weight"]
        named = {key: value for key, value in params.items() if key not in VALUATOR_PARAMS}
        for key in named:
            if key.partition("__")[0] not in self.named_steps or "__" not in key:
                raise ValueError(f"Pipeline.fit does not accept {key!r}. Name its step, as in stepname__parameter.")
        return bare | named

    @contextmanager
    def _fitting(self, params: Params, method: str) -> Iterator[list[Step]]:
        """Steps are fitted in place, so a fit that does not finish leaves the whole unfitted."""
        for name, step in self.steps:
            if hasattr(step, "fit_resample"):
                raise ValueError(
                    f"Step {name!r} is a sampler, which skvalue's Pipeline cannot predict through. Put it with the "
                    "model in imbalanced-learn's Pipeline, and make that the last step."
                )
        keep_splits(self)
        steps, self._is_half_fitted = steps_of(self, params, method), True
        yield steps
        self._is_half_fitted = False

    @fit_context(prefer_skip_nested_validation=False)
    def fit(self, X: Table, y: Column | None = None, **params: object) -> Self:
        """Fit the steps before the valuator, then the valuator, then the rest on the weighted rows.

        Parameters
        ----------
        X : table of length n_samples
            The training rows, as the first step takes them.
        y : array-like of shape (n_samples,)
            Class labels or numeric targets.
        **params
            Arguments for the steps, named ``step__argument`` or, with metadata routing on, as they are requested. The
            valuator's, such as ``trusted`` and ``sample_weight``, need no prefix.

        Returns
        -------
        self
        """
        if self._is_ordinary():
            self._is_half_fitted = False
            return super().fit(X, y, **params)
        with self._fitting(params, "fit") as steps:
            Walk(steps, X, labels_of(X, y)).fit()
        return self

    @available_if(
        lambda self: is_skipped(self[-1]) or hasattr(self[-1], "fit_transform") or hasattr(self[-1], "transform")
    )
    def fit_transform(self, X: Table, y: Column | None = None, **params: object) -> Table:
        """Fit every step as a transformer, and return rows that line up with y. The valuator resamples them.

        Parameters
        ----------
        X : table of length n_samples
            The training rows, as the first step takes them.
        y : array-like of shape (n_samples,)
            Class labels or numeric targets.
        **params
            Arguments for the steps, named as for :meth:`fit`.

        Returns
        -------
        Xt : table of length n_samples
            The output of the last step.
        """
        with self._fitting(params, "fit_transform") as steps:
            return Walk(steps, X, y, "auto").fit_transform()

    @available_if(lambda self: hasattr(self[-1], "fit_predict"))
    def fit_predict(self, X: Table, y: Column | None = None, **params: object) -> np.ndarray:
        """Fit, and predict every row of X, also those that the valuator dropped.

        Parameters
        ----------
        X : table of length n_samples
            The training rows, as the first step takes them.
        y : array-like of shape (n_samples,)
            The labels or targets that the rows are valued by.
        **params
            Arguments for the steps, named as for :meth:`fit`.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            What the last step predicts.
        """
        if not self._valuing():
            return super().fit_predict(X, y, **self._addressed(params))
        if not hasattr(self[-1], "predict"):
            raise ValueError(
                f"{type(self[-1]).__name__} labels only the rows that it is fitted on, and a valuator drops some. "
                "Use a last step that has predict."
            )
        return self.fit(X, y, **params).predict(X)

    def export(self) -> pipeline.Pipeline:
        """Return a copy for serving, which gives the same answers without the valuator.

        Returns
        -------
        predictor : sklearn.pipeline.Pipeline
            It holds none of the rows that the valuator keeps, and needs torch only if your own model does.
        """
        check_is_fitted(self)
        return exported(self)

    def __sklearn_is_fitted__(self) -> bool:
        return not self._is_half_fitted and super().__sklearn_is_fitted__()


def make_pipeline(
    *steps: BaseEstimator,
    memory: str | joblib.Memory | None = None,
    transform_input: list[str] | None = None,
    verbose: bool = False,
) -> Pipeline:
    """Build a :class:`Pipeline`, with each step named after its class.

    Parameters
    ----------
    *steps : estimators
        Transformers and valuators, and then any estimator.
    memory : str or joblib.Memory, default=None
        Caches fitted transformers and the valuator.
    transform_input : list of str, default=None
        Arguments of ``fit``, besides ``X_val``, ``eval_X`` and ``eval_set``, that the earlier steps transform.
    verbose : bool, default=False
        Print the time of each step.

    Returns
    -------
    pipeline : Pipeline
        Not yet fitted.
    """
    named = pipeline.make_pipeline(*steps).steps
    return Pipeline(named, transform_input=transform_input, memory=memory, verbose=verbose)
