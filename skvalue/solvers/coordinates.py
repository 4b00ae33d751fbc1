"""Changes of coordinates that make a ridge-penalised linear model cheaper to solve, and leave its optimum as it is."""

import numpy as np
import torch
from scipy import sparse
from sklearn.utils.extmath import safe_sparse_dot

from skvalue._typing import Device, Matrix, is_sparse
from skvalue.solvers.design import Design, SparseDesign, to_tensor

SAMPLE_ROWS = 20_000  # that set the scales, and that are converted at once
MAX_SPAN = 500  # rows up to which dense products in their span beat sparse ones
MAX_RANGE = 1e3  # of entries, in roots of the penalty; beyond it the rows' Gram matrix rounds away the small columns


class Coordinates:
    """The solver's view of a matrix, with a last column of ones if there is an intercept.

    The optimal slopes are a combination of the rows. So columns that are empty in every row are left out, and few rows
    of many columns are described by an orthonormal basis of their span. Dense columns are then standardised for the
    sake of float32, and ``penalties`` are rescaled to match.
    """

    def __init__(self, X: Matrix, penalty: float, intercept: bool, device: Device, dtype: torch.dtype) -> None:
        self.intercept, self.device, self.dtype, self.width = intercept, device, dtype, X.shape[1]
        self.used = np.flatnonzero(np.bincount(X.indices)) if is_sparse(X) and X.nnz else slice(None)
        self.span: tuple[Matrix, np.ndarray] | None = None
        X = X[:, self.used]
        if X.shape[0] <= min(MAX_SPAN, X.shape[1] / 2) and abs(X).max() <= MAX_RANGE * penalty**0.5:
            rows = X.astype(float)
            squares, axes = np.linalg.eigh(safe_sparse_dot(rows, rows.T, dense_output=True))
            kept = squares >= 1e-13 * squares[-1]
            self.span = rows, axes[:, kept] / np.sqrt(squares[kept] + 1e-300)
            X = axes[:, kept] * np.sqrt(squares[kept])
        self.is_sparse = sparse.issparse(X)
        self.centre, self.spread = np.zeros(X.shape[1]), np.ones(X.shape[1])
        if not self.is_sparse:
            sample = np.asarray(X[:: len(X) // SAMPLE_ROWS + 1], float)
            self.centre = sample.mean(axis=0) * intercept
            self.spread = np.sqrt(((sample - self.centre) ** 2).mean(axis=0) + penalty / len(X))
        self.penalties = to_tensor(np.r_[penalty / self.spread**2, np.zeros(int(intercept))], device, dtype)

    def design(self, X: Matrix) -> Design:
        """Put rows in these coordinates."""
        X, n_rows = X[:, self.used], X.shape[0]
        if self.is_sparse:
            blocks = sparse.csr_array(X), sparse.csr_array(np.ones((n_rows, int(self.intercept))))
            joined = sparse.hstack(blocks, "csr", np.result_type(X.dtype, np.float32))
            return SparseDesign(joined, self.device, self.dtype)
        rows = torch.ones(n_rows, len(self.penalties), dtype=self.dtype, device=self.device)
        for chunk in (slice(start, start + SAMPLE_ROWS) for start in range(0, n_rows, SAMPLE_ROWS)):
            part = X[chunk]
            if self.span is not None:
                part = safe_sparse_dot(part.astype(float), self.span[0].T, dense_output=True) @ self.span[1]
            rows[chunk, : len(self.spread)] = to_tensor((part - self.centre) / self.spread, self.device, self.dtype)
        return Design(rows)

    def original(self, coefficients: torch.Tensor) -> tuple[np.ndarray, np.ndarray]:
        """Return the slopes and intercepts in the units of X."""
        solved = coefficients.cpu().double().numpy()
        slopes = solved[..., : len(self.spread)] / self.spread
        intercepts, flat = solved[..., -1] * self.intercept - slopes @ self.centre, slopes.reshape(-1, len(self.spread))
        whole = np.zeros((len(flat), self.width))
        whole[:, self.used] = flat if self.span is None else flat @ self.span[1].T @ self.span[0]
        return whole.reshape(*slopes.shape[:-1], -1), intercepts
