"""Fitting any estimator on weighted rows."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
from sklearn import config_context, ensemble, get_config, linear_model
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from skvalue._sklearn import BaseSearchCV
from skvalue.data.rows import check_weights, indexable, take, take_params
from skvalue.utility.relabelling import Corrections, Lesson, Repeating
from skvalue.utility.wrappers import Relabelled, Wrapper

ALIAS = "skvalue_sample_weight"
SOFT_LEARNERS = (
    *(linear_model.LogisticRegression, linear_model.LinearRegression, linear_model.Ridge),
    *(ensemble.HistGradientBoostingClassifier, ensemble.HistGradientBoostingRegressor),
    *(ensemble.GradientBoostingClassifier, ensemble.GradientBoostingRegressor),
)
SOFT_LOSSES = (
    *(None, "log_loss", "squared_error"),  # scikit-learn's names, then XGBoost's and LightGBM's
    *("binary:logistic", "multi:softprob", "multi:softmax", "reg:squarederror"),
    *("binary", "multiclass", "regression"),
)


def comes_from(estimator: Any, library: str) -> bool:
    """Tell an estimator's library without importing that library."""
    return any(kind.__module__.startswith(library) for kind in type(estimator).__mro__)


def nesting(estimator: Any) -> list[Any]:
    """List the estimators from the outermost to the one that the weights are meant for."""
    if isinstance(estimator, Pipeline):
        return [estimator, *nesting(estimator.steps[-1][1])]
    if isinstance(estimator, BaseSearchCV):
        return [estimator, *nesting(estimator.estimator)]
    if isinstance(estimator, TransformedTargetRegressor) and estimator.regressor is not None:
        return [estimator, *nesting(estimator.regressor)]
    return [estimator]


def _replace_innermost(chain: list[Any], new: Any) -> Any:
    if len(chain) == 1:
        return new
    if isinstance(chain[-2], Pipeline):
        chain[-2].steps = [*chain[-2].steps[:-1], (chain[-2].steps[-1][0], new)]
    else:
        setattr(chain[-2], "estimator" if isinstance(chain[-2], BaseSearchCV) else "regressor", new)
    return chain[0]


def fresh(estimator: Any, seed: int) -> Any:
    """Clone an estimator, with a skorch net inside it made to take any data and to start untrained."""
    copy, innermost = clone(estimator), nesting(estimator)[-1]
    if not comes_from(innermost, "skorch"):
        return copy
    from skvalue.utility.nets import AnyDataNet

    return _replace_innermost(nesting(copy), clone(AnyDataNet(innermost, seed)))


def is_net(estimator: Any) -> bool:
    innermost = nesting(estimator)[-1]
    return comes_from(innermost.estimator if isinstance(innermost, Wrapper) else innermost, "skorch")


def repeatable(estimator: Any, seed: int) -> Any:
    """Clone an estimator so that one subset always gives one model, trained on all its rows and in silence."""
    template = fresh(estimator, seed)
    params = template.get_params()
    template.set_params(**{name: seed for name in params if name.endswith("random_state") and params[name] is None})
    if is_net(template):
        net = nesting(template)[-1].estimator
        net.verbose = 0
        net.train_split = net.train_split if net.callbacks else None  # callbacks may watch the validation loss
    return template


def needs_numbers(estimator: Any) -> bool:
    """Tell whether an estimator holds an XGBoost model, which takes only the labels 0..k-1."""
    parts = [estimator, *(estimator.get_params() if not comes_from(estimator, "xgboost") else {}).values()]
    return any(comes_from(part, "xgboost") for part in parts)


def takes_soft_labels(chain: list[Any]) -> bool:
    """Tell whether the innermost estimator only minimises a weighted log loss or squared error.

    One that counts its classes, resamples its rows or cross-validates would take a label of little weight for a whole
    row. One that fits a quantile would take an expected target for a real one.
    """
    *outer, model = chain
    if not (type(model) in SOFT_LEARNERS or comes_from(model, "xgboost") or comes_from(model, "lightgbm")):
        return False
    settings = model.get_params()
    counts_classes = isinstance(settings.get("class_weight"), str) or settings.get("is_unbalance")
    is_soft = settings.get("objective", settings.get("loss")) in SOFT_LOSSES
    return is_soft and not counts_classes and all(isinstance(step, Pipeline) for step in outer)


def keep_by_weight(weights: np.ndarray) -> np.ndarray:
    """Choose rows systematically, each at most once; a row of the median weight or more is always kept."""
    chances = np.minimum(weights / np.median(weights), 1)
    return np.flatnonzero(np.diff(np.floor(np.r_[0, np.cumsum(chances)] + 0.5)))


@contextmanager
def _weights_keyword(chain: list[Any], routed: bool) -> Iterator[str]:
    """Yield the name under which weights reach the innermost estimator, and no other."""
    if routed and len(chain) > 1:
        # An alias keeps the weights from the scalers and scorers that take a sample_weight of their own.
        before = chain[-1].get_metadata_routing().fit.requests.get("sample_weight")
        chain[-1].set_fit_request(sample_weight=ALIAS)
        try:
            yield ALIAS
        finally:
            chain[-1].set_fit_request(sample_weight=before)
    else:
        with config_context(enable_metadata_routing=routed):
            yield _prefix(chain) + "sample_weight"


def _prefix(chain: list[Any]) -> str:
    return "".join(f"{outer.steps[-1][0]}__" for outer in chain[:-1] if isinstance(outer, Pipeline))


def _fit_lesson(chain: list[Any], X: Any, lesson: Lesson, params: dict[str, Any]) -> None:
    """Fit in place. X and ``params`` hold each row of the lesson once."""
    is_first = np.r_[True, lesson.rows[1:] > lesson.rows[:-1]]
    if not is_first.all():
        stand_in = Repeating(chain[-1], lesson._replace(rows=np.cumsum(is_first) - 1))
        try:
            _replace_innermost(chain, stand_in).fit(X, lesson.labels[is_first], **params)
        finally:
            _replace_innermost(chain, chain[-1])
    elif (lesson.weights != 1).any():
        with _weights_keyword(chain, get_config()["enable_metadata_routing"] and bool(params)) as keyword:
            chain[0].fit(X, lesson.labels, **params, **{keyword: lesson.weights})
    else:
        chain[0].fit(X, lesson.labels, **params)


def fit_weighted(
    estimator: Any,
    X: Any,
    y: np.ndarray,
    weights: np.ndarray,
    classes: np.ndarray | None,
    corrections: Corrections | None = None,
    /,
    **params: Any,
) -> Any:
    """Fit an estimator in place on weighted rows, and return a model that answers in terms of ``classes``.

    Rows of zero weight are dropped, with their entries in ``params``. The weights reach the innermost estimator, times
    any that ``params`` holds for it. If it takes none, rows are kept by weight.

    Parameters
    ----------
    classes : ndarray or None
        The sorted labels that the model must know of; None in regression.
    corrections : Corrections, optional
        Labels and weights that take the place of ``y`` and ``weights``.
    """
    chain, (rows, labels) = nesting(estimator), (np.arange(len(y)), y)
    if corrections is not None:
        rows, labels, weights = corrections.soft if takes_soft_labels(chain) else corrections.single
    if (own := params.pop(_prefix(chain) + "sample_weight", None)) is not None:
        weights = weights * check_weights(own, len(y))[rows]
    kept = np.flatnonzero(weights)
    if not (hasattr(chain[-1], "fit") and has_fit_parameter(chain[-1], "sample_weight")):
        kept, weights = kept[keep_by_weight(weights[kept])], np.ones(len(weights))
    rows, labels, weights = rows[kept], labels[kept], weights[kept]
    if len(distinct := np.unique(rows)) < len(y):
        X, params = take(indexable(X), distinct), take_params(params, len(y), distinct)
    seen, numbered = np.zeros(0, int), False
    if classes is not None:
        codes = pd.Index(classes).get_indexer(labels)
        seen = np.arange(len(classes)) if is_net(estimator) else np.unique(codes)
        numbered = is_net(estimator) or needs_numbers(estimator)
        labels = np.searchsorted(seen, codes) if numbered else labels
    _fit_lesson(chain, X, Lesson(rows, labels, weights), params)
    if classes is None:
        return estimator
    is_plain = classes.dtype.kind in "iu" and np.array_equal(classes, np.arange(len(seen))) and not is_net(estimator)
    if len(seen) == len(classes) and (is_plain or not numbered):
        return estimator
    return Relabelled(estimator, classes, seen, numbered)
