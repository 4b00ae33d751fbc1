"""The numeric view of X that skvalue's own models see. A user's estimator never sees it."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import OneHotEncoder, normalize
from sklearn.utils.extmath import randomized_svd

from skvalue._sklearn import num_samples
from skvalue._typing import Matrix, Table, is_sparse
from skvalue.data.rows import is_polars, take

SAMPLE_ROWS = 20_000  # enough to learn scales and directions; keeps fitting independent of n
CHUNK_ROWS = 50_000  # bounds the float64 temporaries
MAX_CATEGORIES = 128  # rarer levels share one column
MAX_WORDS = 50_000
NARROW = 128  # a sparse matrix this narrow is no wider than its embedding would be
MAX_DENSE_WIDTH = 512  # wider tables are embedded in their leading directions


def as_table(X: Table, name: str = "X") -> Matrix | pd.DataFrame:
    """Return X as a CSR matrix, a 2-D numeric array or a pandas frame, and refuse what has no numeric view."""
    if is_polars(X):
        X = pd.DataFrame({c: X[c].to_numpy() for c in X.columns}) if hasattr(X, "columns") else X.to_numpy()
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
        X = _typed_frame(X.reshape(len(X), -1))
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


def _typed_frame(cells: np.ndarray) -> pd.DataFrame:
    """Recover the columns of mixed rows, which numpy stores as strings or objects."""
    frame = pd.DataFrame(cells)
    for name in frame.select_dtypes(exclude="datetime"):
        numbers = pd.to_numeric(frame[name], errors="coerce")
        if (numbers.notna() | frame[name].isna() | (frame[name] == "nan")).all():
            frame[name] = numbers
    return frame


def column_kinds(table: pd.DataFrame) -> list[str]:
    """Name the kind of each column of a frame: number, date or string."""
    kinds = []
    for _, values in table.items():
        if values.dtype.kind == "M" or pd.api.types.infer_dtype(values) in ("date", "datetime"):
            kinds.append("date")
        else:
            is_number = values.dtype.kind in "biufm" or pd.api.types.infer_dtype(values) in ("boolean", "decimal")
            kinds.append("number" if is_number else "string")
    return kinds


def as_numbers(table: Matrix | pd.DataFrame) -> Matrix | None:
    """Return a table as the numeric matrix that it is, or None if it holds strings, dates or missing values."""
    if isinstance(table, pd.DataFrame):
        if set(column_kinds(table)) != {"number"} or len(table.select_dtypes("timedelta").columns):
            return None
        table = table.to_numpy(float, na_value=np.nan)
    return None if np.isnan((table.data if is_sparse(table) else table).sum()) else table


def _strings(values: pd.Series) -> np.ndarray:
    return values.astype(object).fillna("").map(str).to_numpy(object)


class _Columns:
    """Turns a frame into a block of numbers and a sparse block of words."""

    def __init__(self, frame: pd.DataFrame) -> None:
        self.kinds = column_kinds(frame)
        self.encoders: dict[int, TfidfVectorizer | OneHotEncoder] = {}
        for position in (i for i, kind in enumerate(self.kinds) if kind == "string"):
            strings = _strings(frame.iloc[:, position])
            distinct = pd.Series(pd.unique(strings))
            is_prose = len(distinct) > len(strings) / 10 and distinct.str.count(r"\w\w\s+\w").mean() >= 1
            if is_prose:
                self.encoders[position] = TfidfVectorizer(max_features=MAX_WORDS, sublinear_tf=True).fit(strings)
            else:
                # A level seen once says nothing about other rows, so an ID column becomes a constant.
                encoder = OneHotEncoder(
                    min_frequency=2, max_categories=MAX_CATEGORIES, handle_unknown="infrequent_if_exist"
                )
                self.encoders[position] = encoder.set_output(transform="default").fit(strings[:, None])

    def __call__(self, frame: pd.DataFrame) -> tuple[np.ndarray, list[sparse.csr_array]]:
        numbers, words = [np.empty((len(frame), 0))], []
        for position, kind in enumerate(self.kinds):
            values, encoder = frame.iloc[:, position], self.encoders.get(position)
            if isinstance(encoder, TfidfVectorizer):
                words.append(encoder.transform(_strings(values)))
            elif encoder is not None:
                numbers.append(encoder.transform(_strings(values)[:, None]).toarray())
            elif kind == "date":
                dates = pd.to_datetime(values, utc=True)
                days = (dates - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)
                parts = days, dates.dt.month, dates.dt.day, dates.dt.day_of_week, dates.dt.hour
                numbers += [part.to_numpy(float, na_value=np.nan) for part in parts]
            else:
                values = values.dt.total_seconds() if values.dtype.kind == "m" else values
                numbers.append(values.to_numpy(float, na_value=np.nan))
        return np.column_stack(numbers), words


class _Scale:
    """Imputes a dense block and divides each column by its robust range.

    A range, unlike a standard deviation, does not inflate rare dummies or the edge pixels of an image.
    """

    def __init__(self, block: np.ndarray) -> None:
        missing = np.isnan(block)
        self.has_gaps = missing.any(axis=0) & ~missing.all(axis=0)
        self.fill = np.nan_to_num(pd.DataFrame(block).median().to_numpy()) if missing.any() else block.mean(axis=0)
        block = np.where(missing, self.fill, block)
        self.low, high = np.quantile(block, [0.005, 0.995], axis=0) if block.size else (self.fill, self.fill)
        full_range = np.ptp(block, axis=0)
        self.varies = full_range > 1e-12 * np.abs(self.fill)
        self.range = np.where(high > self.low, high - self.low, np.where(self.varies, full_range, 1.0))
        self.mean, self.unit = np.zeros(1, np.float32), 1.0
        scaled = self(np.where(missing, np.nan, block))
        self.mean = scaled.mean(axis=0)
        self.unit = float(np.sqrt(scaled.var(axis=0).mean())) if scaled.size else 1.0

    def __call__(self, block: np.ndarray) -> np.ndarray:
        missing = np.isnan(block)
        scaled = ((np.where(missing, self.fill, block) - self.low) / self.range)[:, self.varies].astype(np.float32)
        inside = np.clip(scaled, 0, 1)
        scaled = inside + np.arcsinh(8 * (scaled - inside)) / 8  # far tails keep their order but not their leverage
        return (np.hstack([scaled, missing[:, self.has_gaps]]) - self.mean) / np.float32(self.unit)


class FeatureEncoder:
    """Encodes any supported X as float32 features that do not depend on the units of its columns.

    ``transform`` gives a dense matrix, or a CSR matrix for text and wide sparse input. After ``learn_basis``,
    ``embed`` turns either into a dense matrix of bounded width.
    """

    def __init__(self, table: Matrix | pd.DataFrame) -> None:
        n_rows = num_samples(table)
        sample = take(table, _evenly(n_rows, min(SAMPLE_ROWS, max(2000, 10_000_000 // table.shape[1]))))
        self.columns = _Columns(sample) if isinstance(sample, pd.DataFrame) else None
        self.is_wide = sparse.issparse(table) and table.shape[1] > NARROW
        self.scale = _Scale(self._blocks(sample)[0])
        self.peaks = None
        if self.is_wide:
            sizes = abs(self._blocks(table)[1][0])
            peaks, counts = sizes.max(axis=0).toarray().ravel(), (sizes > 0).sum(axis=0)
            rarity = 1 + np.log((1 + n_rows) / (1 + counts))  # as in TF-IDF, whose own factor the peak has undone
            self.peaks = sparse.diags_array(rarity / np.where(peaks > 0, peaks, 1))
        self.basis: np.ndarray | None = None

    def _blocks(self, table: Matrix | pd.DataFrame) -> tuple[np.ndarray, list[sparse.csr_array]]:
        if self.is_wide:
            matrix = sparse.csr_array(table, dtype=float, copy=True)
            np.nan_to_num(matrix.data, copy=False)
            return np.empty((table.shape[0], 0)), [matrix]
        if sparse.issparse(table):
            table = table @ np.eye(table.shape[1])
        if self.columns is not None:
            return self.columns(pd.DataFrame(table))
        return (table.to_numpy(float, na_value=np.nan) if isinstance(table, pd.DataFrame) else table.astype(float)), []

    def _encode(self, table: Matrix | pd.DataFrame) -> Matrix:
        numbers, words = self._blocks(table)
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
            sample = features[_evenly(features.shape[0], SAMPLE_ROWS)]
            rank = min(NARROW if sparse.issparse(features) else 2 * NARROW, *sample.shape)
            _, lengths, directions = randomized_svd(sample, rank, n_iter=2, random_state=0)
            unit = np.sqrt(np.mean(lengths**2) / sample.shape[0]) or 1.0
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


def _evenly(n_rows: int, size: int) -> np.ndarray:
    """A fixed sample of positions; random, so that periodic data cannot alias it."""
    return np.arange(n_rows) if n_rows <= size else np.sort(np.random.default_rng(0).choice(n_rows, size, False))


def fingerprints(features: Matrix) -> np.ndarray:
    """Hash each encoded row to 64 bits; equal rows get equal hashes."""
    keys = np.random.default_rng(0).integers(0, 2**63, features.shape[1], dtype=np.uint64) * np.uint64(2) + np.uint64(1)
    if is_sparse(features):
        terms = np.r_[np.uint64(0), features.data.view(np.uint32) * np.take(keys, features.indices)]
        return np.diff(np.cumsum(terms)[features.indptr])
    chunks = np.array_split(features, len(features) // CHUNK_ROWS + 1)
    return np.concatenate([(np.ascontiguousarray(chunk).view(np.uint32) * keys).sum(axis=1) for chunk in chunks])
