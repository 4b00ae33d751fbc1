"""The arguments of ``fit`` that hold other rows than X does."""

from collections.abc import Callable, Collection

import numpy as np
import pandas as pd
from sklearn import get_config
from sklearn.base import BaseEstimator

from skvalue._typing import Column, Params, Table
from skvalue.adapters.kinds import comes_from, names_argument
from skvalue.data.rows import indexable, take

OFFERED = "skvalue__eval_set"  # a valuator's validation rows, on their way to a model that may stop early on them
TABLES = "X_val", "eval_X"
PATIENCE = (  # by XGBoost's, LightGBM's and CatBoost's names
    *("early_stopping_rounds", "early_stopping_round", "early_stopping", "n_iter_no_change"),
    *("od_wait", "od_pval", "use_best_model"),
)
Pair = tuple[Table, Column]


def preprocessed(params: Params, transform: Callable[[Table], Table], further: Collection[str]) -> dict[str, object]:
    """Transform the held-out rows among some arguments, and those named in ``further``."""

    def pairs(value: object) -> object:
        if isinstance(value, list):
            return list(map(pairs, value))
        return (transform(value[0]), *value[1:]) if isinstance(value, tuple) else value

    def convert(name: str, value: Table) -> object:
        if name == "eval_set":
            return pairs(value)
        if value is None or not (name in TABLES or name in further):
            return value
        return tuple(map(transform, value)) if isinstance(value, tuple) else transform(value)

    return {key: convert(key.rpartition("__")[2], value) for key, value in params.items()}


def stops_early(model: BaseEstimator, params: Params) -> bool:
    """Tell whether a model is set to stop early, and can do so on rows that it is given."""
    if not comes_from(model, "xgboost", "lightgbm", "catboost"):
        # With routing on, it asks for X_val or declines it.
        is_open = not get_config()["enable_metadata_routing"] and names_argument(model, "X_val")
        return is_open and getattr(model, "early_stopping", None) is True
    settings = {**model.get_params(), **params}
    callbacks = (type(callback).__name__ for callback in settings.get("callbacks") or ())
    return any(settings.get(name) for name in PATIENCE) or any("EarlyStopping" in name for name in callbacks)


def accepted(model: BaseEstimator, params: Params, offered: Pair | None) -> dict[str, object]:
    """Add validation rows, by the model's name for them, if it stops early and has none."""
    is_served = any(params.get(name) is not None for name in (*TABLES, "eval_set"))
    if offered is None or is_served or not stops_early(model, params):
        return dict(params)
    if names_argument(model, "X_val"):
        return {**params, "X_val": offered[0], "y_val": offered[1]}
    return {**params, "eval_set": [offered]}  # LightGBM's newer eval_y misses the numbering of its classes


def numbered(params: dict[str, Column], labels: np.ndarray) -> dict[str, Column]:
    """Number the labels of XGBoost's ``eval_set`` as its training labels are. It cannot score a class that it lacks."""
    if not params.get("eval_set"):
        return params
    codes = [pd.Index(labels).get_indexer(np.ravel(y)) for _, y in params["eval_set"]]
    rows = [np.flatnonzero(part >= 0) for part in codes]
    if not all(map(len, rows)):
        raise ValueError(f"eval_set has none of the labels that the model is trained on: {labels.tolist()}.")

    def known(tables: Column) -> list[Table]:
        return [
            None if table is None else take(indexable(table), some) for table, some in zip(tables, rows, strict=True)
        ]

    per_row = {name: known(value) for name, value in params.items() if name.endswith("_eval_set") and value is not None}
    pairs = zip(known([X for X, _ in params["eval_set"]]), known(codes), strict=True)
    return params | per_row | {"eval_set": list(pairs)}
