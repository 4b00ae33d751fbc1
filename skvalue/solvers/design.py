"""Matrices of rows on a device, with the two products that a linear model needs."""

from functools import cached_property

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from skvalue._typing import Device, Matrix
from skvalue.runtime.quiet import quiet

LONG_BATCH = 16  # enough for the batch axis to be the innermost of elementwise work


def to_tensor(matrix: Matrix, device: Device, dtype: torch.dtype = torch.float32) -> Tensor:
    """Copy a dense or sparse matrix to a device."""
    if not sparse.issparse(matrix):
        return torch.tensor(np.ascontiguousarray(matrix), dtype=dtype, device=device)
    csr = sparse.csr_array(matrix, copy=True)
    csr.sum_duplicates()
    with quiet():  # torch calls its CSR support beta
        starts, columns, values = (torch.tensor(part) for part in (csr.indptr, csr.indices, csr.data))
        return torch.sparse_csr_tensor(starts, columns, values, csr.shape, dtype=dtype, device=device)


class Design:
    """Dense rows."""

    def __init__(self, rows: Tensor) -> None:
        self.rows = rows

    def __getitem__(self, rows: Tensor) -> "Design":
        return Design(self.rows.index_select(0, rows))

    def dense(self, columns: Tensor) -> Tensor:
        """Return some of the columns as a dense matrix."""
        return self.rows[:, columns]

    def squared(self) -> "Design":
        return Design(self.rows**2)

    def laid_out(self, weights: Tensor) -> Tensor:
        """Return a (batch, rows) matrix in the memory order that :meth:`forward` gives."""
        return weights

    def forward(self, coefficients: Tensor, space: Tensor | None = None) -> Tensor:
        """Map (batch, outputs, features) to (batch, outputs, rows), perhaps in the memory of ``space``."""
        flat = coefficients.flatten(0, 1)
        product = (flat.new_empty(0) if space is None else space).resize_(len(flat), len(self.rows))
        return torch.mm(flat, self.rows.T, out=product).view(*coefficients.shape[:2], -1)

    def backward(self, residuals: Tensor) -> Tensor:
        """Map (batch, outputs, rows) to (batch, outputs, features)."""
        return (residuals.flatten(0, 1) @ self.rows).view(*residuals.shape[:2], -1)


def _times(matrix: Tensor, block: Tensor) -> Tensor:
    """Multiply the last axis of a block by a CSR matrix. The product is fastest with the batch axis innermost."""
    dense = block.permute(2, 1, 0).reshape(block.shape[2], -1).contiguous()
    if dense.is_cpu and dense.dtype == torch.float32:  # where this kernel is three times as fast
        parts = {"offsets": matrix.crow_indices()[:-1], "per_sample_weights": matrix.values()}
        product = torch.nn.functional.embedding_bag(matrix.col_indices(), dense, mode="sum", **parts)  # type: ignore[arg-type]
    else:
        product = matrix @ dense
    return product.view(-1, block.shape[1], len(block)).permute(2, 1, 0)


class SparseDesign(Design):
    """Sparse rows."""

    def __init__(self, source: sparse.csr_array, device: Device, dtype: torch.dtype) -> None:
        self.source, self.place = source, (device, dtype)

    @cached_property
    def _rows(self) -> Tensor:
        return to_tensor(self.source, *self.place)

    @cached_property
    def _columns(self) -> Tensor:
        return to_tensor(self.source.T, *self.place)

    def __getitem__(self, rows: Tensor) -> "SparseDesign":
        return SparseDesign(self.source[rows.cpu().numpy()], *self.place)

    def filled(self, further: Tensor) -> Tensor:
        """The sorted columns that have an entry, together with some others."""
        counts = np.bincount(np.r_[self.source.indices, further.cpu().numpy()])
        return torch.tensor(np.flatnonzero(counts), device=further.device)

    def narrowed(self, columns: Tensor) -> "SparseDesign":
        return SparseDesign(self.source[:, columns.cpu().numpy()], *self.place)

    def dense(self, columns: Tensor) -> Tensor:
        return to_tensor(self.narrowed(columns).source.toarray(), *self.place)

    def squared(self) -> "SparseDesign":
        return SparseDesign(self.source.power(2), *self.place)

    def laid_out(self, weights: Tensor) -> Tensor:
        return weights if len(weights) < LONG_BATCH else weights.T.contiguous().T

    def forward(self, coefficients: Tensor, space: Tensor | None = None) -> Tensor:
        product = _times(self._rows, coefficients)
        return product.contiguous() if len(product) < LONG_BATCH else product

    def backward(self, residuals: Tensor) -> Tensor:
        return _times(self._columns, residuals).contiguous()
