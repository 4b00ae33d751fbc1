"""Fitting the last step: a model of any library, a net or a meta-estimator."""

from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np
import pandas as pd
from sklearn import config_context, get_config
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from skvalue._sklearn import BaseSearchCV
from skvalue._typing import Params
from skvalue.adapters.held_out import OFFERED, Pair, accepted, numbered
from skvalue.adapters.kinds import comes_from, is_net, members, weights_keyword
from skvalue.adapters.lesson import Material
from skvalue.adapters.members import Fit, fit_members
from skvalue.adapters.nets import AnyDataNet
from skvalue.adapters.samplers import sampler_follows
from skvalue.adapters.splits import set_meanwhile, splits_by_group, splits_follow
from skvalue.adapters.wrappers import Relabelled
from skvalue.data.rows import indexable, take, take_params


def _fit(model: BaseEstimator, material: Material, params: dict[str, object], fit_member: Fit) -> bool:
    """Fit in place, and tell whether the weights arrived."""
    X, y, weights, is_routed = material.X, material.y, material.weights, get_config()["enable_metadata_routing"]
    with ExitStack() as changes:
        changes.enter_context(splits_follow(model, material.kept, material.n_given))
        if isinstance(model, AnyDataNet):
            changes.enter_context(sampler_follows(model.estimator, material.kept, material.y_given))
        takes_groups = isinstance(model, BaseSearchCV) or (is_routed and members(model))
        if "groups" in params and splits_by_group(model) and not takes_groups:
            # It would take them only with routing on, and then refuse weights that its scorer has not asked for.
            changes.enter_context(set_meanwhile(model, cv=list(model.cv.split(X, y, params.pop("groups")))))
        if members(model):
            return fit_members(model, X, y, weights, params, fit_member, material.seed)
        is_routed = is_routed and bool(params) and not (isinstance(model, Pipeline) and weights is not None)
        with config_context(enable_metadata_routing=is_routed):
            model.fit(X, y, **params, **({} if weights is None else {weights_keyword(model): weights}))
    return True


def fit_model(model: BaseEstimator, material: Material, params: Params, fit_member: Fit) -> BaseEstimator:
    """Fit in place, and return something that answers in terms of the material's classes.

    ``params`` have been cut to the material's rows. A net is copied.
    """
    lesson, classes, given = material.lesson, material.classes, (model, material, params)
    params = dict(params)
    offered = cast(Pair | None, params.pop(OFFERED, None))
    params = accepted(model, params, offered)
    if isinstance(model, BaseSearchCV):  # the only kind whose members see the columns and labels that it sees
        fit_member = partial(fit_member, offered=offered)
    if lesson is not None and len(lesson.rows) > len(material.kept):
        params = take_params(params, len(material.kept), lesson.rows)
        material = replace(material, X=take(indexable(material.X), lesson.rows), y=lesson.labels)
    seen, is_numbered = np.zeros(0, int), False
    if classes is not None:
        codes = pd.Index(classes).get_indexer(np.ravel(material.y))
        seen = np.arange(len(classes)) if is_net(model) else np.flatnonzero(np.bincount(codes))
        are_numbers = classes.dtype.kind in "iu" and np.array_equal(classes[seen], np.arange(len(seen)))
        is_numbered = is_net(model) or (comes_from(model, "xgboost") and not are_numbers)
        params = numbered(params, classes[seen]) if comes_from(model, "xgboost") else params
        material = replace(material, y=np.searchsorted(seen, codes)) if is_numbered else material
    model = AnyDataNet(model, material.seed, len(seen)) if is_net(model) else model
    if not _fit(model, material, params, fit_member):
        assert lesson is not None
        thinned = lesson.thinned(classes is not None)
        params = take_params(given[2], len(material.kept), thinned.rows)
        return fit_model(given[0], given[1].taught(thinned), params, fit_member)
    if classes is None or (len(seen) == len(classes) and not is_numbered):
        return model
    return Relabelled(model, classes, seen, is_numbered)
