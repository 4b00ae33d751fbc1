"""The rows as the user gave them."""

import warnings
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from skvalue._typing import Matrix, Params, Table
from skvalue.data.columns import Column, stored_kind
from skvalue.data.features import as_numbers, stack
from skvalue.data.records import is_records
from skvalue.data.rows import join, take
from skvalue.data.votes import Votes

CHECKED_CELLS = 5_000_000  # of X, for signs of a scaler


@dataclass(frozen=True, eq=False)
class Inputs:
    """The arguments of ``fit`` that are passed on as they are. Rows are numbered through X, then through ``X_val``."""

    X: Table
    X_val: Table | None
    tables: tuple[Matrix | pd.DataFrame, ...]  # of X and any X_val
    index: pd.Index
    sources: np.ndarray | None
    votes: Votes | None
    probabilities: np.ndarray | None  # held-out predictions made elsewhere; NaN for the rows of X_val
    score_params: Params

    @property
    def is_complete(self) -> bool:
        """Whether the rows hold numbers only, and none is missing."""
        return all(as_numbers(table) is not None for table in self.tables)

    @cached_property
    def numbers(self) -> Matrix | None:
        """The rows, if they are a complete matrix of numbers."""
        if is_records(self.X) or getattr(self.X, "ndim", 2) != 2 or not self.is_complete:
            return None
        return stack(list(map(as_numbers, self.tables)))

    def take(self, rows: np.ndarray) -> Table:
        """Return some rows in their container. Positions in X must come before those in ``X_val``."""
        inside = rows < len(self.index)
        if inside.all():
            return take(self.X, rows)
        outside = take(self.X_val, rows[~inside] - len(self.index))
        return join(take(self.X, rows[inside]), outside) if inside.any() else outside


def check_alike(table: Matrix | pd.DataFrame, held: Matrix | pd.DataFrame) -> None:
    """Refuse an ``X_val`` that cannot be the same kind of data as X, and warn of a scaler that it missed."""
    remedy = "Give X_val the preprocessing that X had (skvalue.make_pipeline does), or pass trusted rows instead."
    if table.shape[1] != held.shape[1]:
        raise ValueError(f"X_val has {held.shape[1]} features but X has {table.shape[1]}. {remedy}")
    frames = [part for part in (table, held) if isinstance(part, pd.DataFrame)]
    if len(frames) == 2 and list(frames[0].columns) != list(frames[1].columns):
        raise ValueError(f"The column names of X_val differ from those of X, or come in another order. {remedy}")
    kinds = [
        [stored_kind(values) for _, values in p.items()] if isinstance(p, pd.DataFrame) else ["number"]
        for p in (table, held)
    ]
    if {*kinds[0], *kinds[1]} != {"number"}:
        is_empty = held.isna().all().to_numpy() if isinstance(held, pd.DataFrame) else False
        for number in np.flatnonzero((np.array(kinds[0]) != np.array(kinds[1])) & ~np.array(is_empty)):
            own, other = (Column(number).fit(pd.DataFrame(p[:2000]).iloc[:, number], False).kind for p in (table, held))
            if own != other:
                raise ValueError(
                    f"The dtypes of X_val's columns differ from those of X, as at position {number}. {remedy}"
                )
        return
    if sparse.issparse(table) or sparse.issparse(held):
        return
    width = max(1, min(50, CHECKED_CELLS // len(table)))
    ours, theirs = (np.asarray(pd.DataFrame(p, copy=False).iloc[:, :width].astype(float)) for p in (table, held))
    spread = ours.std(axis=0)
    standardised = np.allclose(ours.mean(axis=0), 0, atol=1e-5) and np.allclose(spread[spread > 0], 1, atol=1e-4)
    if standardised and spread.any() and len(theirs) > 1:
        distance = np.abs(np.log(np.sqrt((theirs[:, spread > 0] ** 2).mean(axis=0)) + 1e-12))
        if np.median(distance) > np.log(3):
            warnings.warn(f"X is exactly standardised and X_val is far from it. {remedy}", stacklevel=2)
