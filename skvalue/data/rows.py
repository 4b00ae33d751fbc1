"""Row operations on arrays, sparse matrices, pandas and polars frames, lists, dicts of inputs and Datasets."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, TypeGuard

import numpy as np
import pandas as pd
from scipy import sparse

from skvalue._sklearn import num_samples, safe_indexing
from skvalue._typing import Column, Params, Table, is_dict, is_sparse
from skvalue.data.records import Records, as_arrays, is_records

if TYPE_CHECKING:
    import polars


def is_polars(X: object) -> TypeGuard["polars.DataFrame"]:
    return type(X).__module__.startswith("polars")


def as_pandas(table: Table) -> pd.DataFrame:
    """Return a frame, a vector or a list of either as a pandas frame. Polars needs no pyarrow for this."""
    if is_polars(table):
        return pd.DataFrame(
            {c: table[c].to_numpy() for c in table.columns} if hasattr(table, "columns") else table.to_numpy()
        )
    is_listed = isinstance(table, list | tuple) and not np.ndim(table[0])
    return pd.DataFrame(pd.Series(table) if is_listed else table)


def indexable(X: Table) -> Table:
    """Return X in a form whose rows can be selected, without a copy where it already is."""
    if is_sparse(X):
        return X.tocsr()
    if is_records(X):
        return as_arrays(X) if isinstance(X, Mapping) else Records.of(X)
    if isinstance(X, list | pd.DataFrame | pd.Series) or is_polars(X):
        return X
    return np.asarray(X)


def take(X: Table, rows: np.ndarray) -> Table:
    """Select rows by position, keeping the container."""
    if is_dict(X):
        return type(X)(**{name: part[rows] for name, part in X.items()})
    return X[rows] if isinstance(X, np.ndarray | Records) else safe_indexing(X, rows)


def sample(rows: np.ndarray, size: int, seed: int) -> np.ndarray:
    """Return at most ``size`` of some positions, drawn at random."""
    return rows if len(rows) <= size else np.sort(np.random.default_rng(seed).choice(rows, size, replace=False))


def join(top: Table, bottom: Table) -> Table:
    """Stack two tables in the container of the first."""
    if is_records(top) or is_records(bottom):
        return Records.of(top, bottom)
    if sparse.issparse(top):
        return sparse.vstack([top, sparse.csr_array(bottom)], format="csr")
    if isinstance(top, pd.DataFrame | pd.Series):
        return pd.concat([top, bottom])
    if is_polars(top) and is_polars(bottom):
        return top.clone().extend(bottom)
    return [*top, *bottom] if isinstance(top, list) else np.concatenate([top, bottom])


def is_per_row(value: object, n_rows: int) -> bool:
    """Tell whether a fit argument holds one entry for each row."""
    sized = isinstance(value, list) or len(getattr(value, "shape", ())) > 0
    return sized and num_samples(value) == n_rows


def take_params(params: Params, n_rows: int, rows: np.ndarray) -> dict[str, object]:
    """Select rows of the per-row arguments; held-out data and other arguments pass unchanged."""
    held_out = ("X_val", "y_val", "sample_weight_val", "eval_set", "eval_X", "eval_y")
    return {
        name: take(indexable(value), rows) if is_per_row(value, n_rows) and not name.endswith(held_out) else value
        for name, value in params.items()
    }


def row_index(X: Table, y: Column) -> pd.Index:
    """Return X's index, else y's, else positions."""
    for table in (X, y):
        if isinstance(table, pd.DataFrame | pd.Series):
            return table.index
    return pd.RangeIndex(num_samples(X))


def check_order(X: Table, y: Column, others: Params) -> None:
    """Refuse a pandas argument whose index names the rows in another order, which could mean either that or position.

    y goes by position, as it does for every model.
    """
    first, table = ("X", X) if isinstance(X, pd.DataFrame | pd.Series) else ("y", y)
    for name, other in others.items() if isinstance(table, pd.DataFrame | pd.Series) else ():
        index, own = row_index(X, y), other.index if isinstance(other, pd.DataFrame | pd.Series) else pd.Index([])
        if len(own) == len(index) and own.nlevels == index.nlevels and not own.equals(index):
            # A slice by position, as in cross-validation, leaves two orders only some of their rows in common.
            is_sliced = not any(each.equals(pd.RangeIndex(len(each))) for each in (index, own))
            if (shared := own.isin(index)).all() or (is_sliced and shared.any()):
                raise ValueError(
                    f"The index of {name} is in another order than that of {first}. Pass {name}.loc[{first}.index] to "
                    f"match them by index, or {name}.to_numpy() to match them by position."
                )


def column(values: Column, name: str, n_rows: int) -> np.ndarray:
    """Return a per-row argument as a vector, read by position."""
    vector = np.asarray(values)
    if vector.ndim == 2 and vector.shape[1] == 1:
        vector = vector[:, 0]
    if vector.shape != (n_rows,):
        raise ValueError(
            f"{name} has shape {vector.shape} but there are {n_rows} rows: these are inconsistent numbers of "
            f"samples. Pass {name} as a 1d array with one entry for each row."
        )
    if pd.isna(vector).any():
        raise ValueError(f"Input {name} contains NaN or missing entries. Fill them in or drop those rows.")
    return vector


def check_weights(sample_weight: Column, n_rows: int) -> np.ndarray:
    """Return the user's weights as floats, or ones."""
    if sample_weight is None:
        return np.ones(n_rows)
    weights = column(sample_weight, "sample_weight", n_rows).astype(float)
    if not np.isfinite(weights).all() or (weights < 0).any():
        raise ValueError("sample_weight has negative or infinite entries. Pass finite weights of zero or more.")
    if not weights.any():
        raise ValueError("sample_weight is all zero. Give at least one row a weight above zero.")
    return weights


def check_mask(mask: Column, name: str, n_rows: int) -> np.ndarray:
    """Return booleans or 0/1 integers as a boolean mask; None marks no row."""
    if mask is None:
        return np.zeros(n_rows, bool)
    vector = column(mask, name, n_rows)
    if not np.isin(vector, (0, 1)).all():
        raise ValueError(f"{name} must be a mask of booleans or 0/1, one for each row, and not a list of positions.")
    return vector.astype(bool)
