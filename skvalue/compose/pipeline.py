"""A Pipeline in which a valuator's weights reach the final step exactly."""

import pickle
from typing import Any, Self

import joblib
from sklearn import get_config, pipeline
from sklearn.base import clone
from sklearn.utils.metadata_routing import get_routing_for_object, process_routing
from sklearn.utils.validation import check_memory

import skvalue
from skvalue.base import BaseValuator, draw_seed, task_of
from skvalue.compose.meta import VALUATOR_DATA, VALUATOR_PARAMS, _Valued, final_targets
from skvalue.data.rows import indexable
from skvalue.utility.fitting import fit_weighted, fresh, is_net
from skvalue.utility.wrappers import Relabelled


def _fit_valuator(valuator: Any, task: str, X: Any, y: Any, params: dict[str, Any]) -> Any:
    """Fit for the final step's task, unless the valuator was told its own."""
    given = valuator.task
    try:
        return valuator.set_params(task=task if given == "auto" else given).fit(X, y, **params)
    finally:
        valuator.set_params(task=given)


def _pickled_fit(key: str, arguments: tuple[Any, ...]) -> bytes:
    return pickle.dumps(_fit_valuator(*arguments), pickle.HIGHEST_PROTOCOL)


def _recall_valuator(memory: Any, *arguments: Any) -> Any:
    """``_fit_valuator`` through a cache, which gets only a key and bytes: it is slow to hash or store anything else."""
    key = joblib.hash((skvalue.__version__, arguments), "sha1")
    return pickle.loads(check_memory(memory).cache(_pickled_fit, ignore=["arguments"])(key, arguments))


class Pipeline(pipeline.Pipeline):
    """scikit-learn's Pipeline, except that a valuator step passes its weights on and drops rows of zero weight.

    The steps before the valuator are fitted on all rows, and also preprocess ``X_val``. The steps after it are fitted
    on the rows that it keeps, and the last one gets their weights. Prediction is unchanged, and so is
    ``fit_transform``: its output must line up with y, so there the valuator resamples.

    Parameters
    ----------
    steps : list of (name, estimator)
        At most one is a valuator.
    transform_input : list of str, default=None
        As in :class:`sklearn.pipeline.Pipeline`. ``X_val`` needs no mention.
    memory : str or joblib.Memory, default=None
        Caches fitted transformers and the valuator, so that a search over later steps values the rows once.
    verbose : bool, default=False
        Print the time of each step.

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

    steps: list[tuple[str, Any]]

    def _position(self) -> int | None:
        """The position of the valuator, or of a meta-estimator that holds one."""
        found = [i for i, (_, step) in enumerate(self.steps) if isinstance(step, BaseValuator)]
        if len(found) > 1:
            raise ValueError(
                "A Pipeline takes one valuator. To chain two, end it with a ValuedClassifier or Regressor."
            )
        return found[0] if found else len(self.steps) - 1 if isinstance(self.steps[-1][1], _Valued) else None

    def _part(self, steps: list[tuple[str, Any]]) -> pipeline.Pipeline:
        names = [name for name in self.transform_input or () if name != "X_val"] or None
        return pipeline.Pipeline(steps, transform_input=names, memory=self.memory, verbose=self.verbose)

    def _share_out(self, params: dict[str, Any], name: str, *parts: Any) -> list[dict[str, Any]]:
        """Divide the arguments of ``fit`` among the step called ``name`` and the Pipelines around it."""
        if get_config()["enable_metadata_routing"]:
            routed = process_routing(self, "fit", **params)[name]
            wanted = [get_routing_for_object(part).consumes("fit", params) for part in parts]
            return [dict(routed.get("fit") or routed.get("fit_transform", {}))] + [
                {key: params[key] for key in keys} for keys in wanted
            ]
        owners = {key: key.partition("__")[0] if "__" in key else None for key in params}
        for key, owner in owners.items():
            if owner not in self.named_steps and key not in VALUATOR_PARAMS:
                raise ValueError(f"Pipeline.fit does not accept {key!r}. Name its step, as in stepname__parameter.")
        own = {key.removeprefix(f"{name}__"): params[key] for key in params if owners[key] in (name, None)}
        return [own] + [{key: params[key] for key in params if owners[key] in part.named_steps} for part in parts]

    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Fit the steps before the valuator, then the valuator, then the rest on the weighted rows.

        Parameters
        ----------
        X, y
            The training rows.
        **params
            As in scikit-learn. The valuator's arguments, such as ``trusted``, need no prefix.

        Returns
        -------
        self
        """
        position = self._position()
        if position is None:
            if any(step in (None, "passthrough") for _, step in self.steps):  # a search has switched the valuator off
                is_routed = get_config()["enable_metadata_routing"]
                wanted = get_routing_for_object(self).consumes("fit", params) if is_routed else ()
                params = {key: params[key] for key in params if key not in VALUATOR_DATA or key in wanted}
            return super().fit(X, y, **params)
        name, valuator = self.steps[position]
        head = self._part([*self.steps[:position], (f"{name} input", "passthrough")])
        tail = self._part(self.steps[position + 1 :] or [(f"{name} output", "passthrough")])
        own, before, after = self._share_out(params, name, head, tail)
        X = head.fit_transform(X, y, **before)
        if own.get("X_val") is not None:
            own["X_val"] = head.transform(own["X_val"])
        rest = []
        if isinstance(valuator, _Valued):
            valuator.fit(X, y, **own)
        else:
            last = tail.steps[-1][1]
            task = task_of(last)
            if self.memory is None:
                _fit_valuator(valuator, task, X, y, own)
            else:
                valuator = _recall_valuator(self.memory, clone(valuator), task, X, y, own)
            if position + 1 < len(self.steps):
                # The user's weights are already in the valuator's.
                after = {key: value for key, value in after.items() if value is not own.get("sample_weight")}
                rest = self._fit_tail(tail, valuator, valuator.transform(X), y, task, after)
        self.steps = [*head.steps[:-1], (name, valuator), *rest]
        return self

    @staticmethod
    def _fit_tail(tail: Any, valuator: Any, X: Any, y: Any, task: str, params: dict[str, Any]) -> list[tuple[str, Any]]:
        name, last = tail.steps[-1]
        last = last.estimator if isinstance(last, Relabelled) else last
        tail.steps[-1] = name, fresh(last, draw_seed(valuator.random_state)) if is_net(last) else last
        targets, classes = final_targets(X, y, task)
        weights, corrections = valuator.sample_weight_, valuator._corrections
        model = fit_weighted(tail, indexable(X), targets, weights, classes, corrections, **params)
        if isinstance(model, Relabelled):
            model.estimator = tail.steps[-1][1]
            tail.steps[-1] = name, model
        return list(tail.steps)


def make_pipeline(*steps: Any, memory: Any = None, transform_input: Any = None, verbose: bool = False) -> Pipeline:
    """Build a :class:`Pipeline`, with each step named after its class.

    Parameters
    ----------
    *steps : estimators
    memory, transform_input, verbose
        As in :class:`Pipeline`.

    Returns
    -------
    pipeline : Pipeline
    """
    named = pipeline.make_pipeline(*steps).steps
    return Pipeline(named, transform_input=transform_input, memory=memory, verbose=verbose)
