"""Logistic and ridge regression on many weightings of the same rows at once."""

import warnings
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from skvalue.utility.lbfgs import Gradient, minimise

# On the Newton decrement for each row and parameter; in float32 about as tight as scikit-learn's default stop.
TOLERANCES = {torch.float32: 1e-8, torch.float64: 1e-15}
FULL_HESSIAN = 700  # parameters up to which the preconditioner is the whole inverse Hessian
SHARED_HESSIAN = 2500  # features up to which the classes share one; beyond that it is diagonal
# Features up to which each subset's Gram matrix is factorised: where that beats iterating, or exactness is worth it.
DIRECT_RIDGE = {torch.float32: 32, torch.float64: 101}
ANCHOR_ROWS = 20_000  # rows that the preconditioner is estimated from
ABSENT = -1e4  # the logit of a class that a subset lacks


def to_tensor(matrix: Any, device: Any, dtype: torch.dtype = torch.float32) -> Tensor:
    """Copy a dense or sparse matrix to a device."""
    if not sparse.issparse(matrix):
        return torch.tensor(np.ascontiguousarray(matrix), dtype=dtype, device=device)
    csr = sparse.csr_array(matrix, copy=True)
    csr.sum_duplicates()
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # torch calls its CSR support beta
        starts, columns, values = (torch.tensor(part) for part in (csr.indptr, csr.indices, csr.data))
        return torch.sparse_csr_tensor(starts, columns, values, csr.shape, dtype=dtype, device=device)


def mean_square_norm(features: Any) -> float:
    """The ridge penalty that counts as one row's worth of doubt, whatever the width and the encoding."""
    sample = features[:: features.shape[0] // 5000 + 1]
    return float((sample * sample).sum() / sample.shape[0]) or 1.0


class Design:
    """A matrix of rows on a device, with the two products that a linear model needs."""

    def __init__(self, matrix: Any, device: Any, dtype: torch.dtype) -> None:
        self.source = matrix if sparse.issparse(matrix) else None
        self.rows = matrix if isinstance(matrix, Tensor) else to_tensor(matrix, device, dtype)
        self.columns = self.rows.T if self.source is None else to_tensor(matrix.T, device, dtype)

    def __getitem__(self, rows: Tensor) -> "Design":
        matrix = self.rows[rows] if self.source is None else self.source[rows.cpu().numpy()]
        return Design(matrix, self.rows.device, self.rows.dtype)

    def forward(self, coefficients: Tensor, space: Tensor | None = None) -> Tensor:
        """Map (batch, outputs, features) to (batch, outputs, rows), in the memory of ``space`` if it is given."""
        flat = coefficients.flatten(0, 1)
        product = flat.new_empty(0) if space is None else space
        product = product.resize_(len(flat), self.rows.shape[0])
        if self.source is None:
            torch.mm(flat, self.columns, out=product)
        else:
            product.copy_((self.rows @ flat.T.contiguous()).T)
        return product.view(*coefficients.shape[:2], -1)

    def backward(self, residuals: Tensor) -> Tensor:
        """Map (batch, outputs, rows) to (batch, outputs, features)."""
        flat = residuals.flatten(0, 1)
        product = flat @ self.rows if self.source is None else (self.columns @ flat.T.contiguous()).T.contiguous()
        return product.view(*residuals.shape[:2], -1)


class BatchedLinear:
    """Minimises ``sum(weight * loss) + penalty / 2 * |coefficients|^2`` for each row of a weight matrix.

    Parameters
    ----------
    X : array or sparse matrix of shape (n_rows, n_features)
    targets : array of shape (n_rows, n_outputs)
        One-hot rows for the logistic loss.
    logistic : bool
        The loss is the log loss, or else half the squared error.
    penalty : float
        ``alpha`` of ``Ridge``, or ``1 / C`` of ``LogisticRegression``. The intercept is not penalised.
    """

    def __init__(
        self,
        X: Any,
        targets: np.ndarray,
        *,
        logistic: bool,
        penalty: float,
        intercept: bool = True,
        device: Any = "cpu",
        dtype: torch.dtype = torch.float32,
    ) -> None:
        self.logistic, self.intercept, self.device, self.dtype = logistic, intercept, device, dtype
        # Columns are standardised for the sake of float32; the penalty is rescaled so that the optimum stays put.
        self.centre, self.spread = np.zeros(X.shape[1]), np.ones(X.shape[1])
        if not sparse.issparse(X):
            sample = np.asarray(X[:: len(X) // ANCHOR_ROWS + 1], float)
            self.centre = sample.mean(axis=0) * intercept
            self.spread = np.sqrt(((sample - self.centre) ** 2).mean(axis=0) + penalty / len(X))
        self.design = self.prepare(X)
        self.penalty = to_tensor(np.r_[penalty / self.spread**2, np.zeros(int(intercept))], device, dtype)
        self.labels = to_tensor(targets.T, device, dtype)
        self.targets = self.labels[1:] if logistic and len(self.labels) == 2 else self.labels
        self.shape = len(self.targets), len(self.penalty)
        self.selections = [(torch.arange(len(targets), device=device), self.design)]
        self.space = self.penalty.new_empty(0)  # reused, because fresh memory costs as much as the product in it
        self.anchors: dict[int, tuple[Tensor, Gradient]] = {}

    def prepare(self, X: Any) -> Design:
        """Put rows in the solver's coordinates."""
        if sparse.issparse(X):
            X = sparse.hstack([X, np.ones((X.shape[0], int(self.intercept)))], format="csr")
            return Design(X, self.device, self.dtype)
        rows = torch.ones(len(X), X.shape[1] + self.intercept, dtype=self.dtype, device=self.device)
        for start in range(0, len(X), ANCHOR_ROWS):
            chunk = slice(start, start + ANCHOR_ROWS)
            rows[chunk, : X.shape[1]] = to_tensor((X[chunk] - self.centre) / self.spread, self.device, self.dtype)
        return Design(rows, self.device, self.dtype)

    def original(self, coefficients: Tensor) -> tuple[np.ndarray, np.ndarray]:
        """Return the slopes and intercepts in the units of X."""
        solved = coefficients.cpu().double().numpy()
        slopes = solved[..., : len(self.spread)] / self.spread
        return slopes, solved[..., -1] * self.intercept - slopes @ self.centre

    def predict(
        self, coefficients: Tensor, design: Design, offsets: Tensor | None = None, space: Tensor | None = None
    ) -> Tensor:
        """Return outputs of shape (batch, outputs, rows); two classes have one output, the second's probability."""
        if not self.logistic:
            return design.forward(coefficients, space)
        if len(self.targets) == 1:
            return design.forward(coefficients, space).sigmoid_()
        # A softmax in place and in base two, which takes a third of the time of torch's own.
        outputs = design.forward(coefficients / np.log(2), space)
        outputs = outputs if offsets is None else outputs.add_(offsets)
        outputs.sub_(outputs.amax(1, keepdim=True)).clamp_(min=-100).exp2_()
        return outputs.mul_(outputs.sum(1, keepdim=True).reciprocal_())

    def offsets(self, counts: Tensor) -> Tensor | None:
        """Logits that rule out the classes with no weight in ``counts``; None when there are none."""
        if not self.logistic or len(self.targets) == 1 or counts.all():
            return None
        return (counts == 0)[:, :, None] * ABSENT

    def solve(self, weights: Tensor, rows: Tensor | None = None, start: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Fit each line of ``weights``, which has some weight, and in two classes if the loss is logistic.

        Parameters
        ----------
        weights : tensor of shape (batch, len(rows))
        rows : tensor of positions, default all
        start : tensor of shape (outputs, features), optional
            A guess that is better than the fit to equal weights.

        Returns
        -------
        coefficients : tensor of shape (batch, outputs, features)
        converged : boolean tensor of shape (batch,)
        """
        coefficients = weights.new_empty(len(weights), *self.shape)
        converged = torch.ones(len(weights), dtype=torch.bool, device=self.device)
        rows = torch.arange(weights.shape[1], device=self.device) if rows is None else rows
        # Weightings of about the same total share a start and a preconditioner.
        levels = (weights.sum(1) / self.labels.shape[1]).log2().round().int()
        for level in levels.unique().tolist():
            members = (levels == level).nonzero()[:, 0]
            part, used = weights if len(members) == len(weights) else weights[members], rows
            if 2.0**level * len(part) < 1:
                columns = part.sum(0).nonzero()[:, 0]
                part, used = part[:, columns], rows[columns]
            design, targets = self.select(used), self.targets[:, used]
            if not self.logistic and design.source is None and self.shape[1] <= DIRECT_RIDGE[self.dtype]:
                coefficients[members] = self._factorise(part, design, targets)
                continue
            anchor, precondition = self._anchor(level)
            offsets = self.offsets(part @ targets.T)
            guess = anchor if start is None else start.flatten()
            solved, done = self._iterate(part, design, targets, offsets, guess, precondition)
            # A subset too unlike the rest for the shared preconditioner gets its own.
            for j in (~done).nonzero()[:, 0].tolist():
                own = self._invert(solved[j, None], design, part[j])
                shift = None if offsets is None else offsets[j, None]
                solved[j, None], done[j, None] = self._iterate(
                    part[j, None], design, targets, shift, solved[j].flatten(), own
                )
            coefficients[members], converged[members] = solved, done
        return coefficients, converged

    def select(self, rows: Tensor) -> Design:
        """Return the design of these rows; the last two selections are kept, as training and judging alternate."""
        for kept, design in self.selections:
            if torch.equal(kept, rows):
                return design
        self.selections = [*self.selections[-1:], (rows, self.design[rows])]
        return self.selections[-1][1]

    def _factorise(self, weights: Tensor, design: Design, targets: Tensor) -> Tensor:
        n_outputs, width = self.shape
        moments = weights.new_zeros(len(weights), width * (width + n_outputs), dtype=torch.float64)
        for part, rows, wanted in zip(
            *(t.split(2**22 // width**2) for t in (weights.T, design.rows, targets.T)), strict=True
        ):
            moments += part.T @ (rows[:, :, None] * torch.cat([rows, wanted], 1)[:, None]).flatten(1)
        gram, products = moments.view(len(weights), width, -1).split([width, n_outputs], 2)
        return torch.linalg.solve(gram + self.penalty.diag(), products).mT.to(self.dtype)

    def _iterate(
        self,
        weights: Tensor,
        design: Design,
        targets: Tensor,
        offsets: Tensor | None,
        start: Tensor,
        precondition: Gradient,
    ) -> tuple[Tensor, Tensor]:
        penalty = self.penalty.expand(len(weights), 1, -1)
        if offsets is not None:
            # scikit-learn fits two classes with one logit, which a softmax matches at twice the penalty.
            penalty = penalty * (1 + ((offsets == 0).sum(1, keepdim=True) == 2))

        def gradient_of(active: Tensor) -> Gradient:
            part = (weights if len(active) == len(weights) else weights[active])[:, None]
            shift, pull = None if offsets is None else offsets[active], penalty[active]

            def gradient(flat: Tensor) -> Tensor:
                coefficients = flat.view(-1, *self.shape)
                residuals = self.predict(coefficients, design, shift, self.space).sub_(targets).mul_(part)
                return design.backward(residuals).addcmul_(coefficients, pull).flatten(1)

            return gradient

        tolerance = TOLERANCES[self.dtype] * weights.sum(1, keepdim=True) * min(start.numel(), 500)
        solutions, converged = minimise(gradient_of, start.expand(len(weights), -1), precondition, tolerance)
        return solutions.view(-1, *self.shape), converged

    def _anchor(self, level: int) -> tuple[Tensor, Gradient]:
        """The fit with equal weights of ``2 ** level``, and its inverse Hessian."""
        if level not in self.anchors:
            n_rows = self.targets.shape[1]
            rows = torch.randperm(n_rows, generator=torch.Generator().manual_seed(0))[:ANCHOR_ROWS].to(self.device)
            design, weight = self.design[rows], 2.0**level * n_rows / len(rows)
            start = self.penalty.new_zeros(1, *self.shape)
            weights = start.new_full((1, len(rows)), weight)
            first = self._invert(start, design, weights[0], whole=False)
            start = self._iterate(weights, design, self.targets[:, rows], None, start.flatten(1), first)[0]
            self.anchors[level] = start.flatten(1), self._invert(start, design, weights[0]) if self.logistic else first
        return self.anchors[level]

    def _invert(self, coefficients: Tensor, design: Design, weights: Tensor, whole: bool = True) -> Gradient:
        """Return a function that applies an approximate inverse Hessian at ``coefficients``."""
        n_outputs, width = self.shape
        outputs = self.predict(coefficients, design)[0]
        curvature = weights * (
            (outputs * (1 - outputs)).mean(0) + 1e-3 if self.logistic else torch.ones_like(outputs[0])
        )
        damping = self.penalty + 1e-4 * curvature.sum() * (self.penalty == 0)
        if design.source is not None or width > SHARED_HESSIAN:
            squares = design.rows**2 if design.source is None else design.source.power(2)
            diagonal = Design(squares, self.device, self.dtype).backward(curvature[None, None])[0, 0] + damping
            return lambda flat: (flat.view(-1, *self.shape) / diagonal).flatten(1)
        rows = design.rows.double()
        if whole and 1 < n_outputs <= FULL_HESSIAN / width:
            spread = (outputs.T[:, :, None] * rows[:, None]).flatten(1)
            blocks = ((spread.T * weights) @ rows).view(n_outputs, width, width)
            # Shifting every intercept alike changes no probability, so that direction needs its own curvature.
            blocks = blocks + (damping + 0.1 * curvature.sum() * (self.penalty == 0)).diag()
            hessian = torch.block_diag(*blocks) - (spread.T * weights) @ spread
        else:
            hessian = (rows.T * curvature) @ rows + damping.diag()
        hessian += 1e-7 * hessian.diag().diag()
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(hessian)).to(self.dtype)
        return lambda flat: (flat.reshape(-1, len(inverse)) @ inverse).view(len(flat), -1)
