"""Nested Pipelines as one list of steps, each with its own arguments."""

import pickle
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

import joblib
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_memory

import skvalue
from skvalue._sklearn import print_elapsed_time, route_to_steps
from skvalue._typing import Column, Params, Table
from skvalue.adapters.kinds import is_skipped
from skvalue.adapters.wrappers import unwrapped

KNOWN_PIPELINES = "sklearn", "imblearn", "skvalue"  # one with a `fit` from elsewhere may do more than run its steps

Fitted = tuple[BaseEstimator, Table, Column]


def is_open(estimator: object) -> bool:
    """Tell whether this is a Pipeline whose steps skvalue may fit one by one."""
    return isinstance(estimator, Pipeline) and type(estimator).fit.__module__.partition(".")[0] in KNOWN_PIPELINES


def _pickled(key: str, work: Callable[..., object], arguments: tuple[object, ...]) -> bytes:
    return pickle.dumps(work(*arguments), pickle.HIGHEST_PROTOCOL)


@dataclass
class Step:
    """An estimator with its arguments, and its place in a Pipeline. A Pipeline that ends in no model ends in None."""

    estimator: BaseEstimator
    params: dict[str, Table] = field(default_factory=dict)
    transform_params: Params = field(default_factory=dict)
    pipeline: Pipeline | None = None
    position: int = 0
    memory: str | joblib.Memory | None = None
    transform_input: tuple[str, ...] = ()

    def keep(self, fitted: BaseEstimator) -> None:
        """Put the fitted estimator in its place."""
        self.estimator = fitted
        if self.pipeline is not None:
            self.pipeline.steps[self.position] = self.pipeline.steps[self.position][0], fitted

    def timed(self) -> AbstractContextManager[None]:
        if self.pipeline is None or not self.pipeline.verbose:
            return print_elapsed_time("Pipeline")
        steps = self.pipeline.steps
        message = f"(step {self.position + 1} of {len(steps)}) Processing {steps[self.position][0]}"
        return print_elapsed_time("Pipeline", message)

    def run(self, work: Callable[..., Fitted], *arguments: object) -> tuple[Table, Column]:
        """Fit by ``work(estimator, *arguments)``, or recall that from the Pipeline's memory; return the rows."""
        if self.memory is None:
            fitted, X, y = work(self.estimator, *arguments)
        else:
            # The cache gets only a key and bytes, as it is slow to hash or store anything else.
            arguments = clone(self.estimator), *arguments
            key = joblib.hash((skvalue.__version__, work, arguments), "sha1")
            recall = check_memory(self.memory).cache(_pickled, ignore=["work", "arguments"])
            fitted, X, y = pickle.loads(recall(key, work, arguments))
        self.keep(fitted)
        return X, y


def _walk(outer: Step, method: str) -> Iterator[Step]:
    if not is_open(pipeline := outer.estimator):
        yield outer
        return
    pipeline.steps = [(name, unwrapped(step)) for name, step in pipeline.steps]
    routed = route_to_steps(pipeline, method, getattr(pipeline, "_addressed", dict)(outer.params))
    shared = pipeline.memory or outer.memory, (*outer.transform_input, *(pipeline.transform_input or ()))
    for position, (name, estimator) in enumerate(pipeline.steps):
        is_last = position == len(pipeline.steps) - 1 and method == "fit"
        if is_skipped(estimator):
            yield from [Step(None)] * is_last
            continue
        own = routed[name]
        params = dict(own.get("fit") or own.get("fit_transform") or own.get("fit_resample") or {})
        step = Step(estimator, params, own.get("transform", {}), pipeline, position, *shared)
        yield from _walk(step, "fit" if is_last else "fit_transform")


def steps_of(estimator: BaseEstimator, params: Params, method: str = "fit") -> list[Step]:
    """List what fitting an estimator comes to. ``params`` are named as for its own ``method``."""
    return list(_walk(Step(estimator, dict(params)), method))


def paths(estimator: BaseEstimator, prefix: str = "") -> Iterator[tuple[str, BaseEstimator]]:
    """Yield each step of nested Pipelines, with the prefix of its arguments."""
    if not is_open(estimator):
        yield prefix, estimator
        return
    for name, step in estimator.steps:
        yield from paths(step, f"{prefix}{name}__")
