"""The one way by which rows, labels, weights and arguments reach a model.

Nested Pipelines are laid out as a list of steps. Transformers see each remaining row once, without weights; a valuator
sets the lesson for the steps after it; and the last step learns that lesson. The members of a meta-estimator are
trained by the same walk.
"""

from dataclasses import replace
from functools import partial, reduce

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.utils.validation import column_or_1d

from skvalue._sklearn import num_samples
from skvalue._typing import Column, Params, Table
from skvalue.adapters.held_out import OFFERED, Pair, preprocessed, stops_early
from skvalue.adapters.kinds import (
    check_labelled,
    check_learns,
    check_takes_rows,
    comes_from,
    is_valuator,
    parts,
    takes_soft_labels,
    takes_weights,
    task_of,
    weights_keyword,
)
from skvalue.adapters.lesson import Corrections, Lesson, Material
from skvalue.adapters.models import fit_model
from skvalue.adapters.splits import set_meanwhile, splits_by_group, splits_follow
from skvalue.adapters.steps import Fitted, Step, is_open, steps_of
from skvalue.data.rows import check_order, check_weights, take_params
from skvalue.data.targets import CLASSIFICATION, REGRESSION, read_target
from skvalue.runtime.seeds import draw_seed


def _value(valuator: BaseEstimator, X: Table, y: Column, params: Params, task: str) -> Fitted:
    """Fit for the model's task, unless the valuator was told its own."""
    with set_meanwhile(valuator, task=task if valuator.task == "auto" else valuator.task):
        return valuator.fit(X, y, **params), None, None


def _prepare(step: BaseEstimator, X: Table, y: Column, params: Params, transform_params: Params) -> Fitted:
    """Fit a transformer or a sampler."""
    if _is_sampler(step):
        return step, *step.fit_resample(X, y, **params)
    holds_xgboost = any(comes_from(part, "xgboost") and task_of(part) == CLASSIFICATION for part in parts(step))
    labels = np.unique(y, return_inverse=True)[1] if holds_xgboost else y
    if hasattr(step, "fit_transform"):
        return step, step.fit_transform(X, labels, **params), y
    return step, step.fit(X, labels, **params).transform(X, **transform_params), y


def _is_sampler(step: BaseEstimator) -> bool:
    return hasattr(step, "fit_resample")


def _targets(y: Column) -> np.ndarray:
    if isinstance(y, np.ndarray) and y.ndim == 1 and y.dtype != object:
        return y
    return read_target(column_or_1d(np.asarray(y), warn=True), "y", num_samples(y))


class Walk:
    """Fits some steps in place, one after another. ``task`` and ``classes`` default to the last step's, and to y's."""

    def __init__(
        self,
        steps: list[Step],
        X: Table,
        y: Column,
        task: str | None = None,
        classes: np.ndarray | None = None,
        seed: int = 0,
    ) -> None:
        n_rows = num_samples(X)
        self.task, self.given = task or task_of(steps[-1].estimator), y
        self.steps, self.material = steps, Material(X, y, classes, seed, np.arange(n_rows), y, n_rows)
        self.done: list[BaseEstimator] = []  # the fitted steps that preprocess held-out rows
        self.counted: list[Column] = []  # the user's weights that are in the lesson already

    def _arguments(self, step: Step) -> dict[str, object]:
        """A step's arguments, with per-row ones cut to the rows that are left, and held-out rows preprocessed."""
        if not step.params:
            return {}
        params, kept, n_given = step.params, self.material.kept, self.material.n_given
        if len(kept) < n_given:
            params = take_params(params, n_given, kept) | {k: params[k] for k in step.transform_input if k in params}
        return preprocessed(params, lambda X: reduce(lambda X, s: s.transform(X), self.done, X), step.transform_input)

    def teach(self, rest: list[Step], weights: np.ndarray, corrections: Corrections | None = None) -> None:
        """Set the lesson for the model or valuator that comes next in ``rest``, in the form that can reach it."""
        end = next((i for i, step in enumerate(rest) if is_valuator(step.estimator)), len(rest) - 1)
        material, learner = self.material, rest[end].estimator
        is_resampled = any(_is_sampler(step.estimator) for step in rest[:end])  # weights cannot follow such rows
        if corrections is None:
            lesson = Lesson(np.arange(len(weights)), _targets(material.y), weights)
        else:
            lesson = corrections.soft if takes_soft_labels(learner) and not is_resampled else corrections.single
        for name in {"sample_weight", weights_keyword(learner)} & set(rest[end].params):
            own = rest[end].params.pop(name)
            if own is not None and not any(np.array_equal(np.asarray(own), counted) for counted in self.counted):
                self.counted.append(own)
                own = check_weights(own, material.n_given)[material.kept[lesson.rows]]
                lesson = lesson._replace(weights=lesson.weights * own)
        lesson = lesson if lesson.weights.all() else lesson.some(np.flatnonzero(lesson.weights))
        if learner is not None and (lesson.weights != 1).any() and (is_resampled or not takes_weights(learner)):
            lesson = lesson.thinned(self.task == CLASSIFICATION)
        self.material = material.taught(lesson)

    def _consult(self, number: int) -> None:
        step, material, last = self.steps[number], self.material, self.steps[-1]
        params = self._arguments(step)
        self.counted.append(step.params.get("sample_weight"))
        if material.weights is not None:
            params["sample_weight"] = material.weights
        with splits_follow(step.estimator, material.kept, material.n_given):
            step.run(_value, material.X, material.y, params, self.task)
        valuator = step.estimator
        self.material = replace(material, X=valuator.transform(material.X), seed=draw_seed(valuator.random_state))
        self.teach(self.steps[number + 1 :], valuator.sample_weight_, valuator._corrections())
        # What the valuator was told of the rows serves the model too.
        if step.params.get("X_val") is not None and any(stops_early(p, last.params) for p in parts(last.estimator)):
            last.params[OFFERED] = step.params["X_val"], step.params["y_val"]
        is_shared = splits_by_group(last.estimator) and not get_config()["enable_metadata_routing"]
        if is_shared and step.params.get("groups") is not None:
            last.params.setdefault("groups", step.params["groups"])

    def _transform(self, step: Step) -> None:
        material = self.material
        with splits_follow(step.estimator, material.kept, material.n_given):
            X, y = step.run(_prepare, material.X, material.y, self._arguments(step), step.transform_params)
        self.material = replace(material, X=X, y=y, lesson=None if _is_sampler(step.estimator) else material.lesson)

    def fit_transform(self) -> Table:
        """Take every step for a transformer, so that a valuator resamples, and return the rows that come out."""
        for step in self.steps:
            with step.timed():
                self._transform(step)
            self.done.append(step.estimator)
        return self.material.X

    def fit(self) -> BaseEstimator:
        """Return the fitted last step."""
        if is_valuator(self.steps[-1].estimator):
            self.steps.append(Step(None))
        *earlier, last = self.steps
        consulted = [number for number, step in enumerate(earlier) if is_valuator(step.estimator)]
        for number in consulted:
            params = {name: value for name, value in earlier[number].params.items() if not name.endswith("_val")}
            check_order(self.material.X, self.given, params)  # while X still has its index
            check_takes_rows(self.steps[number + 1].estimator)
            check_learns(last.estimator)
            check_labelled(last.estimator, self.given)
        for number, step in enumerate(earlier):
            with step.timed():
                if number in consulted:
                    self._consult(number)
                else:
                    self._transform(step)
            self.done += [] if _is_sampler(step.estimator) else [step.estimator]
        if last.estimator is None:
            return None
        if self.material.classes is None and self.task == CLASSIFICATION and (consulted or np.ndim(self.given) == 1):
            self.material = replace(self.material, classes=np.unique(_targets(self.given)))
        with last.timed():
            fit_member = partial(_fit_member, seed=self.material.seed)
            last.keep(fit_model(last.estimator, self.material, self._arguments(last), fit_member))
        return last.estimator


def _fit_member(
    member: BaseEstimator,
    X: Table,
    y: Column,
    weights: np.ndarray | None,
    params: Params,
    seed: int,
    offered: Pair | None = None,
) -> BaseEstimator:
    walk = Walk(steps_of(member, params), X, y, seed=seed)
    if offered is not None:
        walk.steps[-1].params[OFFERED] = offered
    if weights is not None:
        walk.teach(walk.steps, weights)
    last = walk.fit()
    return member if is_open(member) else last


def fit_weighted(
    estimator: BaseEstimator,
    X: Table,
    y: np.ndarray,
    weights: np.ndarray,
    classes: np.ndarray | None,
    seed: int,
    corrections: Corrections | None = None,
    offered: Pair | None = None,
) -> BaseEstimator:
    """Fit an estimator in place on weighted rows, and return a model that answers in terms of ``classes``.

    ``classes`` is None in regression, and ``corrections`` take the place of ``y`` and ``weights``. A model that stops
    early gets the ``offered`` rows.
    """
    walk = Walk(steps_of(estimator, {}), X, y, REGRESSION if classes is None else CLASSIFICATION, classes, seed)
    walk.teach(walk.steps, weights, corrections)
    walk.steps[-1].params |= {} if offered is None else {OFFERED: offered}
    last = walk.fit()
    return estimator if is_open(estimator) else last
