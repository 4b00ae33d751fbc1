"""The types that recur in the package's signatures."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, TypeAlias, TypeGuard, Union

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.model_selection import BaseCrossValidator

if TYPE_CHECKING:
    import torch

Matrix: TypeAlias = np.ndarray | sparse.sparray | sparse.spmatrix
Table: TypeAlias = Matrix | pd.DataFrame | pd.Series | Sequence | Mapping  # or a polars frame, or a torch Dataset
Column: TypeAlias = np.ndarray | pd.Series | Sequence
Params: TypeAlias = Mapping[str, object]
Constraints: TypeAlias = dict[str, list[object] | str]  # of each parameter, as scikit-learn validates them

CV: TypeAlias = int | BaseCrossValidator | Iterable[tuple[Column, Column]] | None
Device: TypeAlias = Union[str, "torch.device"]
Scoring: TypeAlias = str | Callable[..., float] | None
Seed: TypeAlias = int | np.random.RandomState | None


def is_sparse(X: object) -> TypeGuard[sparse.csr_array]:
    return sparse.issparse(X)


def is_dict(X: object) -> TypeGuard[Mapping]:
    """Whether X holds several inputs by name. One of scipy's sparse formats is a dict too."""
    return isinstance(X, Mapping) and not sparse.issparse(X)
