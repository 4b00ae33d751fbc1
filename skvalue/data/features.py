"""The numeric view of X that skvalue's own models see. A user's estimator never sees it."""

from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from skvalue._sklearn import num_samples
from skvalue._typing import Matrix, Table, is_sparse
from skvalue.data.columns import IDENTIFIER, Column, stored_kind
from skvalue.data.records import Records, is_records
from skvalue.data.rows import as_pandas, is_polars, sample, take
from skvalue.data.scales import Scale, row_numbers

SAMPLE_ROWS = 20_000  # enough to learn scales and directions; keeps fitting independent of n
CHUNK_ROWS = 50_000  # bounds the float64 temporaries
NARROW = 128  # a sparse matrix this narrow is no wider than its embedding would be
MAX_DENSE_WIDTH = 512  # wider tables are embedded in their leading directions


def as_table(X: Table, name: str = "X") -> Matrix | pd.DataFrame:
    """Return X as a CSR matrix, a 2-D numeric array or a pandas frame, and refuse what has no numeric view.

    Of a Dataset or a dict of inputs, return a sketch.
    """
    X = X.tocsr() if is_sparse(X) else X
    if isinstance(X, Mapping) or is_records(X):
        X = Records.of(X).sketch()
    if is_polars(X):
        X = as_pandas(X) if hasattr(X, "columns") else X.to_numpy()
    if isinstance(X, Sequence):
        X = np.asarray(X, dtype=object if len(X) and isinstance(X[0], str) else None)
    if X.ndim == 0 or (X.ndim == 1 and len(X) and pd.api.types.infer_dtype(X) != "string"):
        raise ValueError(
            f"{name} must be a table or a sequence of texts. Reshape your data with {name}.reshape(-1, 1) if it has "
            "a single feature."
        )
    if X.shape[0] == 0:
        raise ValueError(f"{name} has 0 samples. Pass at least one row.")
    if 0 in X.shape:
        raise ValueError(f"{name} has 0 feature(s) (shape={X.shape}) while a minimum of 1 is required.")
    if isinstance(X, np.ndarray) and X.dtype.kind in "OUSM":
        X = pd.DataFrame(X.reshape(len(X), -1)).infer_objects()
    elif isinstance(X, np.ndarray):
        X = X.reshape(len(X), -1)
    elif isinstance(X, pd.Series | pd.DataFrame):
        X = pd.DataFrame(X).infer_objects()
    parts = [X[c].to_numpy() for c in X.select_dtypes("number")] if isinstance(X, pd.DataFrame) else [X]
    for part in parts:
        numbers = np.asarray(part.data if is_sparse(part) else part)
        if numbers.dtype.kind == "c":
            raise ValueError(f"Complex data not supported: {name} must hold real numbers.")
        if numbers.dtype.kind == "f" and np.isinf(numbers).any():
            raise ValueError(f"Input {name} contains infinity. Replace it with NaN or a finite number.")
    return X


def as_numbers(table: Matrix | pd.DataFrame) -> Matrix | None:
    """Return a table as the numeric matrix that it is, or None if it holds strings, dates or missing values."""
    if isinstance(table, pd.DataFrame):
        if any(stored_kind(values) != "number" for _, values in table.items()):
            return None
        table = table.to_numpy(float, na_value=np.nan)
    return None if np.isnan((table.data if is_sparse(table) else table).sum()) else table


class FeatureEncoder:
    """Encodes any supported X as float32 features that do not depend on the units of its columns.

    ``transform`` gives a dense matrix, or a CSR matrix for text and wide sparse input. After ``learn_basis``,
    ``embed`` turns either into a dense matrix of bounded width.

    Attributes
    ----------
    readings : Series
        How each column is read.
    naming : ndarray
        Positions of the features that may only tell rows apart, as a row number or a time stamp does.
    """

    def __init__(self, table: Matrix | pd.DataFrame, by_rarity: bool = True) -> None:
        """``by_rarity`` weighs wide sparse columns as TF-IDF does, whose own factor the scaling would undo."""
        n_rows, width = table.shape
        some = take(table, sample(np.arange(n_rows), min(SAMPLE_ROWS, max(2000, 10_000_000 // width)), 0))
        self.columns = (
            [Column(name).fit(values, width == 1) for name, values in some.items()]
            if isinstance(some, pd.DataFrame)
            else []
        )
        self.is_wide = sparse.issparse(table) and width > NARROW
        numbers, _, origins = self._blocks(some)
        self.scale, self.peaks = Scale(numbers), None
        is_used = np.isin(np.arange(width), origins[self.scale.origins])
        if self.is_wide:
            sizes = abs(self._blocks(table)[1][0])
            peaks, counts = sizes.max(axis=0).toarray().ravel(), (sizes > 0).sum(axis=0)
            rarity = 1 + by_rarity * np.log((1 + n_rows) / (1 + counts))
            self.peaks, is_used = sparse.diags_array(rarity / np.where(peaks > 0, peaks, 1)), peaks > 0
        self.naming = np.flatnonzero(np.isin(origins[self.scale.origins], origins[row_numbers(numbers)]))
        self.readings = self._readings(getattr(table, "columns", None), is_used, origins)
        self.basis: np.ndarray | None = None

    def _readings(self, names: pd.Index | None, is_used: np.ndarray, origins: np.ndarray) -> pd.Series:
        kinds = np.array([column.kind for column in self.columns] or ["number"] * len(is_used), object)
        for side, number in np.argwhere(~np.isnan(self.scale.sentinels)):
            if kinds[origins[number]].startswith("number"):
                kinds[origins[number]] += f", {self.scale.sentinels[side, number]:g} as missing"
        kinds[~is_used & (kinds != "text") & (kinds != IDENTIFIER)] = "ignored: constant"
        return pd.Series(kinds, names, "category", name="read as")

    def _blocks(self, table: Matrix | pd.DataFrame) -> tuple[np.ndarray, list[sparse.csr_array], np.ndarray]:
        """A block of numbers, sparse blocks of words, and the column of the table that each number comes from."""
        if self.is_wide:
            matrix = sparse.csr_array(table, dtype=float, copy=True)
            np.nan_to_num(matrix.data, copy=False)
            return np.empty((table.shape[0], 0)), [matrix], np.zeros(0, int)
        if is_sparse(table):
            table = table.toarray()
        if not self.columns:
            if isinstance(table, pd.DataFrame):
                table = np.hstack([Column(name)(values) for name, values in table.items()])
            return table.astype(float), [], np.arange(table.shape[1])
        parts = [column(values) for column, (_, values) in zip(self.columns, pd.DataFrame(table).items(), strict=True)]
        numbers = [part for part in parts if not is_sparse(part)]
        origins = np.repeat(np.arange(len(parts)), [0 if is_sparse(part) else part.shape[1] for part in parts])
        return np.hstack([np.empty((table.shape[0], 0)), *numbers]), list(filter(is_sparse, parts)), origins

    def _encode(self, table: Matrix | pd.DataFrame) -> Matrix:
        numbers, words, _ = self._blocks(table)
        numbers = self.scale(numbers)
        if not words:
            return numbers if numbers.shape[1] else np.zeros((len(numbers), 1), np.float32)
        if self.peaks is not None:
            words = [normalize(words[0] @ self.peaks)]
        # Each block of words has rows of unit length; the numbers together get the same.
        blocks = [sparse.csr_array(numbers / np.sqrt(max(numbers.shape[1], 1))), *words]
        return sparse.hstack(blocks, format="csr", dtype=np.float32)

    def transform(self, table: Matrix | pd.DataFrame) -> Matrix:
        n_rows = num_samples(table)
        if n_rows <= CHUNK_ROWS:
            return self._encode(table)
        starts = range(0, n_rows, CHUNK_ROWS)
        return stack([self._encode(take(table, np.arange(s, min(s + CHUNK_ROWS, n_rows)))) for s in starts])

    def learn_basis(self, features: Matrix) -> Self:
        """Find the leading directions of encoded rows that are sparse or wide."""
        if sparse.issparse(features) or features.shape[1] > MAX_DENSE_WIDTH:
            some = features[sample(np.arange(features.shape[0]), SAMPLE_ROWS, 0)]
            rank = min(NARROW if sparse.issparse(features) else 2 * NARROW, *some.shape)
            _, lengths, directions = randomized_svd(some, rank, n_iter=2, random_state=0)
            unit = np.sqrt(np.mean(lengths**2) / some.shape[0]) or 1.0
            self.basis = np.ascontiguousarray(directions.T / unit, dtype=np.float32)
        return self

    def embed(self, features: Matrix) -> np.ndarray:
        """Project encoded rows on the leading directions, if any were needed."""
        return features if self.basis is None else np.asarray(features @ self.basis)


def linear_view(features: Matrix, embedding: np.ndarray) -> Matrix:
    """What a linear model reads: every word of sparse rows, and the embedding of dense ones."""
    return features if sparse.issparse(features) else embedding


def stack(blocks: list[Matrix]) -> Matrix:
    """Stack encoded blocks of rows."""
    if len(blocks) == 1:
        return blocks[0]
    if any(sparse.issparse(block) for block in blocks):
        return sparse.vstack([sparse.csr_array(block) for block in blocks], format="csr")
    return np.vstack(blocks)


def fingerprints(features: Matrix) -> np.ndarray:
    """Hash each encoded row to 64 bits; equal rows get equal hashes."""
    keys = np.random.default_rng(0).integers(0, 2**63, features.shape[1], dtype=np.uint64) * np.uint64(2) + np.uint64(1)
    if is_sparse(features):
        terms = np.r_[np.uint64(0), features.data.view(np.uint32) * np.take(keys, features.indices)]
        return np.diff(np.cumsum(terms)[features.indptr])
    chunks = np.array_split(features, len(features) // CHUNK_ROWS + 1)
    return np.concatenate([(np.ascontiguousarray(chunk).view(np.uint32) * keys).sum(axis=1) for chunk in chunks])
