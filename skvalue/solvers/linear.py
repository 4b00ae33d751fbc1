"""Logistic and ridge regression on many weightings of the same rows at once."""

from collections.abc import Iterator
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from skvalue._typing import Device, Matrix
from skvalue.runtime.devices import chunk_cells
from skvalue.solvers.coordinates import Coordinates
from skvalue.solvers.curvature import Preconditioner, WidePreconditioner, invert
from skvalue.solvers.design import Design, SparseDesign, to_tensor
from skvalue.solvers.grouping import groups
from skvalue.solvers.lbfgs import Operator, minimise

# On the Newton decrement for each row and parameter; in float32 about as tight as scikit-learn's default stop.
TOLERANCES = {torch.float32: 1e-8, torch.float64: 1e-15}
PRECISE_TOLERANCE = 1e-6  # of the decrement that leaving out a typical row causes
# Features up to which each subset's Gram matrix is factorised: where that beats iterating, or exactness is worth it.
DIRECT_RIDGE = {torch.float32: 32, torch.float64: 101}
ANCHOR_ROWS = 2000, 20_000  # within these bounds, a start is fitted to four times the rows of the subsets that use it
STEP_PRICE = 16  # the calls of one step, in chunks of multiplications
ABSENT = -1e4  # the logit of a class that a subset lacks


def mean_square_norm(features: Matrix) -> float:
    """The ridge penalty that counts as one row's worth of doubt, whatever the width and the encoding."""
    sample = features[:: features.shape[0] // 5000 + 1]
    return float((sample * sample).sum() / sample.shape[0]) or 1.0


class Anchor(NamedTuple):
    """Coefficients to start from, of shape (outputs, features), and the inverse Hessian there."""

    start: Tensor
    precondition: Preconditioner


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
    precise : bool
        The weightings differ by about one row, and those differences are wanted.
    """

    def __init__(
        self,
        X: Matrix,
        targets: np.ndarray,
        *,
        logistic: bool,
        penalty: float,
        intercept: bool = True,
        device: Device = "cpu",
        dtype: torch.dtype = torch.float32,
        precise: bool = False,
    ) -> None:
        self.logistic, self.device, self.dtype, self.precise = logistic, device, dtype, precise
        self.coordinates = Coordinates(X, penalty, intercept, device, dtype)
        self.design, self.penalty = self.coordinates.design(X), self.coordinates.penalties
        self.labels = to_tensor(targets.T, device, dtype)
        self.targets = self.labels[1:] if logistic and len(self.labels) == 2 else self.labels
        self.shape = len(self.targets), len(self.penalty)
        self.selections = [(torch.arange(len(targets), device=device), self.design)]
        self.space = self.penalty.new_empty(0)  # reused, because fresh memory costs as much as the product in it
        self.anchors: dict[int, Anchor] = {}
        self.centred: tuple[Tensor, Anchor] | None = None

    def predict(
        self,
        coefficients: Tensor,
        design: Design,
        offsets: Tensor | None = None,
        space: Tensor | None = None,
        dtype: torch.dtype | None = None,
    ) -> Tensor:
        """Return outputs of shape (batch, outputs, rows); two classes have one output, the second's probability."""
        if not self.logistic:
            return design.forward(coefficients, space)
        if len(self.targets) == 1:
            return design.forward(coefficients, space).to(dtype=dtype).sigmoid_()
        # A softmax in place and in base two, which takes a third of the time of torch's own.
        outputs = design.forward(coefficients / np.log(2), space).to(dtype=dtype)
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
        levels, order = (weights.sum(1) / self.labels.shape[1]).log2().round().int().sort(stable=True)
        for group, is_sparing in self._groups(weights, levels, order):
            members, used = order[group], rows
            is_whole = len(members) == len(weights) and levels[0] == levels[-1]
            part = weights if is_whole else weights.index_select(0, members)
            if is_sparing:
                columns = part.sum(0).nonzero()[:, 0]
                part, used = part[:, columns], rows[columns]
            design, targets = self.select(rows) if used is rows else self.design[used], self.targets[:, used]
            if not self.logistic and type(design) is Design and self.shape[1] <= DIRECT_RIDGE[self.dtype]:
                coefficients[members] = self._factorise(part, design, targets)
                continue
            distinct, kinds = levels[group].unique(return_inverse=True)
            anchors = [self._centre(i, weights, rows) if self.precise else self._anchor(i) for i in distinct.tolist()]
            anchors = [anchor if start is None else anchor._replace(start=start) for anchor in anchors]
            solved, done = self._iterate(part, design, targets, anchors, kinds)
            # A subset too unlike the rest for the shared preconditioner gets its own.
            for j in (~done).nonzero()[:, 0].tolist():
                own = self._at(solved[j], design, part[j])
                solved[j, None], done[j, None] = self._iterate(part[j, None], design, targets, [own])
            coefficients[members], converged[members] = solved, done
        return coefficients, converged

    def _groups(self, weights: Tensor, levels: Tensor, order: Tensor) -> Iterator[tuple[slice, bool]]:
        stretches, counts = levels.cpu().unique(return_inverse=True, return_counts=True)[1:]
        shares = stretches.bincount(weights.sign().mean(1)[order].cpu()) / counts
        one_pass = weights.shape[1] * self.shape[0] * (min(self.shape[1], 200) + 30)
        return groups(counts.tolist(), shares.tolist(), STEP_PRICE * chunk_cells(self.device) / one_pass, self.shape[0])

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
        self, weights: Tensor, design: Design, targets: Tensor, anchors: list[Anchor], kinds: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """``kinds`` numbers each weighting's anchor, in rising order."""
        kinds = weights.new_zeros(len(weights), dtype=torch.long) if kinds is None else kinds
        penalty, columns, offsets = self.penalty, None, self.offsets(weights @ targets.T)
        if isinstance(design, SparseDesign) and design.source.nnz < 4 * len(penalty):
            # The columns that these rows leave empty have no slope.
            wide = [(start, cast(WidePreconditioner, precondition)) for start, precondition in anchors]
            columns = design.filled(torch.cat([precondition.head for _, precondition in wide]))
            design, penalty = design.narrowed(columns), penalty[columns]
            anchors = [Anchor(start[:, columns], precondition.narrowed(columns)) for start, precondition in wide]
        shape, penalty = anchors[0].start.shape, penalty.expand(len(weights), 1, -1)
        if offsets is not None:
            # scikit-learn fits two classes with one logit, which a softmax matches at twice the penalty.
            penalty = penalty * (1 + ((offsets == 0).sum(1, keepdim=True) == 2))

        def problems(active: Tensor) -> tuple[Operator, Operator]:
            part = design.laid_out(weights if len(active) == len(weights) else weights.index_select(0, active))[:, None]
            shift, pull = (None, penalty[:1]) if offsets is None else (offsets[active], penalty[active])
            counts = kinds[active].bincount(minlength=len(anchors)).tolist()

            def gradient(flat: Tensor) -> Tensor:
                coefficients = flat.view(-1, *shape)
                residuals = self.predict(coefficients, design, shift, self.space).sub_(targets).mul_(part)
                return design.backward(residuals).addcmul_(coefficients, pull).flatten(1)

            def precondition(flat: Tensor) -> Tensor:
                runs = zip(anchors, flat.split_with_sizes(counts), strict=True)
                eased = [anchor.precondition(run) for anchor, run in runs if len(run)]
                return torch.cat(eased) if len(eased) > 1 else eased[0]

            return gradient, precondition

        size = min(shape.numel(), 500)
        tolerance = TOLERANCES[self.dtype] * weights.sum(1, keepdim=True) * size
        if self.precise:
            tolerance = tolerance.clamp(max=max(PRECISE_TOLERANCE * size / weights.shape[1], 1e-8))
        starts = torch.stack([anchor.start.flatten() for anchor in anchors]).index_select(0, kinds)
        solutions, converged = minimise(problems, starts, tolerance)
        solutions = solutions.view(-1, *shape)
        if columns is not None:
            solutions = solutions.new_zeros(len(weights), *self.shape).index_copy_(2, columns, solutions)
        return solutions, converged

    def _anchor(self, level: int) -> Anchor:
        """The fit with equal weights of ``2 ** level``."""
        if level not in self.anchors:
            n_rows = self.targets.shape[1]
            size = int(np.clip(4 * 2.0**level * n_rows, *ANCHOR_ROWS))
            rows = torch.tensor(np.random.default_rng(0).choice(n_rows, min(size, n_rows), False), device=self.device)
            design, weights = self.design[rows], self.penalty.new_full((len(rows),), 2.0**level * n_rows / len(rows))
            first = self._at(self.penalty.new_zeros(self.shape), design, weights)
            start = self._iterate(weights[None], design, self.targets[:, rows], [first])[0][0]
            self.anchors[level] = self._at(start, design, weights) if self.logistic else first._replace(start=start)
        return self.anchors[level]

    def _centre(self, level: int, weights: Tensor, rows: Tensor) -> Anchor:
        """The fit to all that the first weightings of ``rows`` held."""
        if self.centred is None or not torch.equal(self.centred[0], rows):
            whole, design = weights.amax(0, keepdim=True), self.select(rows)
            start = self._iterate(whole, design, self.targets[:, rows], [self._anchor(level)])[0][0]
            self.centred = rows, self._at(start, design, whole[0])
        return self.centred[1]

    def _at(self, coefficients: Tensor, design: Design, weights: Tensor) -> Anchor:
        outputs = self.predict(coefficients[None], design)[0] if self.logistic else None
        return Anchor(coefficients, invert(design, weights, self.penalty, outputs))
