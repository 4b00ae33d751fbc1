"""Encoding class labels and numeric targets."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from skvalue._typing import Column, Table, is_sparse
from skvalue.data.rows import column
from skvalue.runtime.state import Versioned

CLASSIFICATION, REGRESSION = "classification", "regression"
Tame = Callable[[np.ndarray], np.ndarray]  # np.asarray where targets stay as they are


def _is_ragged(y: Column) -> bool:
    is_objects = isinstance(y, list | tuple) or getattr(y, "dtype", None) == np.dtype(object)
    return is_objects and any(
        isinstance(labels, set) or (isinstance(labels, list | tuple | np.ndarray) and np.size(labels) != 1)
        for labels in y
    )


def read_target(y: Column, name: str, n_rows: int) -> np.ndarray:
    """Return a target as a vector in its most specific dtype."""
    if y is None:
        raise ValueError(f"fit requires {name} to be passed, but the target {name} is None.")
    if is_sparse(y) or np.prod(getattr(y, "shape", ())[1:]) > 1 or _is_ragged(y):
        raise ValueError(
            f"{name} has several labels or targets a row, and skvalue takes one target: no multi-label or multi-output "
            "tasks. Fit once for each column. If the columns are annotators, pass them as votes."
        )
    vector = column(y, name, n_rows)
    if vector.dtype == object:
        specific = pd.Series(vector).infer_objects()
        if specific.dtype.kind in "biuf":
            vector = specific.to_numpy()
        elif pd.api.types.infer_dtype(vector).startswith("mixed"):
            raise ValueError(f"{name} mixes strings and numbers. Convert it to one type.")
    if vector.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} must hold labels or real numbers.")
    if vector.dtype.kind == "f" and np.isinf(vector).any():
        raise ValueError(f"Input {name} contains infinity. Replace those targets or drop their rows.")
    return vector


@dataclass(frozen=True)
class TargetCodec(Versioned):
    """Maps labels to 0..k-1, or numeric targets to a unit scale.

    ``classes`` is None in regression.
    """

    classes: np.ndarray | None = None
    centre: float = 0.0
    scale: float = 1.0

    @classmethod
    def fit(cls, y: np.ndarray, task: str) -> "TargetCodec":
        if task == CLASSIFICATION:
            classes = np.unique(y)
            if y.dtype.kind == "f" and len(classes) > 2 and (classes % 1 != 0).any():
                raise ValueError("Unknown label type: y is continuous. Use a regressor, or task='regression'.")
            return cls(classes)
        numbers = cls().encode(y)
        return cls(None, float(numbers.mean()), float(numbers.std()) or 1.0)

    @property
    def n_classes(self) -> int:
        """The number of classes; 0 in regression."""
        return 0 if self.classes is None else len(self.classes)

    def encode(self, y: np.ndarray) -> np.ndarray:
        """Return class codes, or the targets as floats on their own scale."""
        if self.classes is None:
            if y.dtype.kind not in "biuf":
                raise ValueError("y is not numeric, so it cannot be a regression target. Use task='classification'.")
            return y.astype(float)
        codes = pd.Index(self.classes).get_indexer(y)
        if (codes < 0).any():
            raise ValueError(
                f"y has classes that were not seen in fit: {np.unique(y[codes < 0]).tolist()}. "
                "Drop those rows, or fit on data that holds every class."
            )
        return codes

    def read_predictions(self, probabilities: Table, n_rows: int, n_padded: int) -> np.ndarray:
        """Return held-out predictions as a column for each class, or one column, padded with rows of NaN."""
        names = list(getattr(probabilities, "columns", ()))
        try:
            table = pd.DataFrame(np.asarray(probabilities)).to_numpy(float, na_value=np.nan)
        except (TypeError, ValueError) as error:
            raise ValueError("probabilities must be a table of numbers, with a line for each row of X.") from error
        if self.n_classes == 2 and table.shape[1] == 1:
            table = np.c_[1 - table, table]
        elif self.classes is not None and set(map(str, names)) == set(map(str, self.classes)):
            table = table[:, pd.Index(map(str, names)).get_indexer(list(map(str, self.classes)))]
        if table.shape != (shape := (n_rows, max(self.n_classes, 1))):
            columns = "a column for each class, in sorted order" if self.n_classes else "one predicted target each"
            raise ValueError(f"probabilities has shape {table.shape} but needs {shape}: the rows of X, with {columns}.")
        is_given = ~np.isnan(table).any(axis=1)
        if np.isinf(table).any() or not is_given.any():
            raise ValueError("probabilities holds infinity, or nothing but NaN. Pass finite held-out predictions.")
        if self.n_classes and ((table < 0).any() or not np.allclose(table[is_given].sum(axis=1), 1, atol=0.02)):
            raise ValueError("probabilities must be zero or more and sum to one in each row, as predict_proba's do.")
        return np.vstack([np.where(is_given[:, None], table, np.nan), np.full((n_padded - n_rows, shape[1]), np.nan)])

    def decode(self, y: np.ndarray) -> np.ndarray:
        return y if self.classes is None else self.classes[y]

    def matrix(self, y: np.ndarray) -> np.ndarray:
        """Return encoded targets as float32 columns: one-hot, or a single standardised one."""
        if self.classes is None:
            return ((y - self.centre) / self.scale).astype(np.float32)[:, None]
        return (y[..., None] == np.arange(self.n_classes)).astype(np.float32)

    def strata(self, y: np.ndarray, used: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return class codes, or the bins of a numeric target between the deciles of the ``used`` rows."""
        if self.classes is not None:
            return y
        return np.searchsorted(np.unique(np.quantile(y[used], np.linspace(0, 1, 11)[1:-1])), y)


class TamedTarget:
    """Standardises a numeric target, linearly in its bulk and ever more slowly in its tails."""

    def __init__(self, y: np.ndarray) -> None:
        self.middle = float(np.median(y))
        distances = np.abs(y - self.middle)
        self.unit = float(np.median(distances[distances > 0])) * 4 if distances.any() else 1.0
        self.centre, self.scale = 0.0, 1.0
        tamed = self(y)
        bulk = np.clip(tamed, *np.quantile(tamed, [0.1, 0.9]))
        self.centre, self.scale = float(bulk.mean()), max(1.2 * float(bulk.std()), float(tamed.std()) / 3) or 1.0

    def __call__(self, y: np.ndarray) -> np.ndarray:
        return (np.arcsinh(np.arcsinh((y - self.middle) / self.unit)) - self.centre) / self.scale
