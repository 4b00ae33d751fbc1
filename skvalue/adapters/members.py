"""Reaching the members of a meta-estimator. While it is fitted, each has a stand-in that can take anything."""

from collections.abc import Callable
from functools import reduce
from typing import Self

import numpy as np
from sklearn import config_context, ensemble, get_config
from sklearn.base import BaseEstimator
from sklearn.compose import TransformedTargetRegressor
from sklearn.feature_selection import RFE, RFECV
from sklearn.utils.metadata_routing import (
    MetadataRequest,
    MetadataRouter,
    MethodMapping,
    get_routing_for_object,
    process_routing,
)

from skvalue._sklearn import BaseSearchCV
from skvalue._typing import Column, Params, Table
from skvalue.adapters.copies import fresh
from skvalue.adapters.held_out import stops_early
from skvalue.adapters.kinds import comes_from, holdings, is_member, is_net, members, names_argument, replaced
from skvalue.adapters.splits import set_meanwhile
from skvalue.adapters.wrappers import Wrapper

ALIAS = "skvalue_sample_weight"  # keeps routed weights from the scorers and splitters that take weights of their own
# These pass `sample_weight` on with routing off, and use it themselves. The others of scikit-learn need routing.
UNROUTED = (
    *(BaseSearchCV, RFE, TransformedTargetRegressor),
    *(ensemble.VotingClassifier, ensemble.VotingRegressor, ensemble.StackingClassifier, ensemble.StackingRegressor),
)
PREDICTIONS = "predict", "predict_proba", "predict_log_proba", "decision_function"

Fit = Callable[..., BaseEstimator]  # of a member, X, y, its weights or None, and its other arguments


def same_methods(*methods: str) -> MethodMapping:
    return reduce(lambda mapping, method: mapping.add(caller=method, callee=method), methods, MethodMapping())


class StandIn(Wrapper):
    """Takes weights under ``keyword``, and has ``fit_member`` train the estimator inside on them."""

    def __init__(self, estimator: BaseEstimator, fit_member: Fit, keyword: str, seed: int) -> None:
        self.estimator, self.fit_member, self.keyword, self.seed = estimator, fit_member, keyword, seed
        self.was_weighted = False

    def __sklearn_clone__(self) -> "StandIn":
        return StandIn(fresh(self.estimator, self.seed), self.fit_member, self.keyword, self.seed)

    def fit(self, X: Table, y: Column, sample_weight: Column | None = None, **params: Column) -> Self:
        weights = params.pop(ALIAS, sample_weight)
        if params and get_config()["enable_metadata_routing"]:
            params = process_routing(self, "fit", **params).estimator.fit
        self.was_weighted = weights is not None
        self.estimator = self.fit_member(self.estimator, X, y, None if weights is None else np.asarray(weights), params)
        return self

    def score(self, X: Table, y: Column, sample_weight: Column | None = None, **params: object) -> float:
        is_weighed = sample_weight is not None
        return float(self.estimator.score(X, y, **params, **({"sample_weight": sample_weight} if is_weighed else {})))

    def get_metadata_routing(self) -> MetadataRouter:
        own, mapping = MetadataRequest(owner="StandIn"), same_methods("fit", "score", "transform", *PREDICTIONS)
        own.fit.add_request(param=self.keyword, alias=True)
        return (
            MetadataRouter(owner="StandIn").add_self_request(own).add(estimator=self.estimator, method_mapping=mapping)
        )


def _dismissed(value: object, found: list[StandIn]) -> object:
    """Return a fitted attribute with each stand-in in it replaced by its model. Containers change in place."""
    if isinstance(value, StandIn):
        found.append(value)
        return value.estimator
    if type(value) is tuple:
        return tuple(_dismissed(item, found) for item in value)
    if isinstance(value, list):
        value[:] = [_dismissed(item, found) for item in value]
    elif isinstance(value, dict):
        value.update({key: _dismissed(item, found) for key, item in value.items()})
    elif isinstance(getattr(value, "__dict__", {}).get("estimator"), StandIn):  # as in a calibrated classifier
        _dismissed(vars(value), found)
    return value


def _is_plain(member: BaseEstimator) -> bool:
    is_special = is_net(member) or comes_from(member, "xgboost", "lightgbm", "catboost") or stops_early(member, {})
    return names_argument(member, "sample_weight") and not is_special and not members(member)


def fit_members(
    meta: BaseEstimator, X: Table, y: Column, weights: np.ndarray | None, params: Params, fit_member: Fit, seed: int
) -> bool:
    """Fit a meta-estimator in place, and tell whether any weights are known to have arrived."""
    is_routed, keyword = bool(params) and get_config()["enable_metadata_routing"], "sample_weight"
    is_known = names_argument(meta, keyword) or type(meta).fit.__module__.startswith("sklearn.")
    if weights is not None and not names_argument(meta, keyword):
        needs_routing = is_routed or isinstance(meta, RFECV) or not isinstance(meta, UNROUTED)
        if needs_routing and isinstance(get_routing_for_object(meta), MetadataRouter):
            is_routed, keyword = True, ALIAS

    def stand_in(member: BaseEstimator) -> BaseEstimator:
        return StandIn(member, fit_member, keyword, seed) if is_member(member) else member

    is_direct = is_known and not is_routed and all(map(_is_plain, members(meta)))
    changes = {} if is_direct else {name: replaced(value, stand_in) for name, value in holdings(meta).items()}
    with set_meanwhile(meta, **changes), config_context(enable_metadata_routing=is_routed):
        meta.fit(X, y, **params, **({} if weights is None else {keyword: weights}))
    found: list[StandIn] = []
    for name, value in vars(meta).items():
        if changes and name.endswith("_"):
            vars(meta)[name] = _dismissed(value, found)
    return weights is None or is_known or any(member.was_weighted for member in found)
