"""Scoring subsets by solving a linear model for hundreds of them at once."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge
from torch import Tensor

from skvalue._typing import Device, Matrix, Scoring, Table
from skvalue.adapters.wrappers import Predictions
from skvalue.data import Problem, Split
from skvalue.data.features import as_numbers, as_table, linear_view
from skvalue.data.rows import indexable
from skvalue.runtime.devices import chunk_cells
from skvalue.runtime.quiet import quiet
from skvalue.solvers.design import Design
from skvalue.solvers.linear import BatchedLinear, mean_square_norm
from skvalue.utility.base import Utility, score
from skvalue.utility.influence import linear_influence
from skvalue.utility.masks import sizes_of, unpack_on
from skvalue.utility.scoring import LOG_SCORES, batched_metric, log_losses, probabilities, squared_errors

MIN_CHUNK = 8  # below this, reading the rows costs more than the arithmetic
BUILT_IN_PENALTY = 0.2  # times the mean squared norm of a row
ROUGH_SCORES = (
    "accuracy",
    "balanced_accuracy",
    "f1",
    "f1_macro",
    "neg_brier_score",
)  # blind to a probability's last digits
INFLUENCE_WORK, MAX_INFLUENCES = 2e9, 1000  # multiplications, and fits, that go into the rows' influences
MAX_C = 1e3  # a weaker penalty leaves the answer to the solver's stopping rule


def reproducible_penalty(estimator: BaseEstimator, problem: Problem) -> float | None:
    """Return the L2 penalty if the batched solver would find the model that ``estimator`` finds on this data."""
    if type(estimator) is LogisticRegression and problem.n_classes:
        settings = estimator.get_params()
        is_plain = (
            settings.get("penalty", "l2") in ("l2", "deprecated")
            and not settings["l1_ratio"]
            and settings.get("multi_class", "auto")
            in ("auto", "deprecated")  # "multinomial" halves two classes' penalty
            and estimator.class_weight is None
            and estimator.solver in ("lbfgs", "newton-cg", "newton-cholesky")
            and estimator.max_iter >= 100
            and estimator.tol <= 1e-4
        )
        return 1 / estimator.C if is_plain and problem.inputs.numbers is not None and 0 < estimator.C <= MAX_C else None
    if type(estimator) is Ridge and not problem.n_classes:
        is_plain = np.isscalar(estimator.alpha) and not estimator.positive and estimator.max_iter is None
        is_plain = is_plain and estimator.solver in ("auto", "cholesky", "svd") and estimator.alpha >= 1 / MAX_C
        return float(estimator.alpha) if is_plain and problem.inputs.numbers is not None else None
    return None


def _at_least(blocks: Iterable[np.ndarray], size: int) -> Iterator[np.ndarray]:
    """Join small blocks."""
    waiting: list[np.ndarray] = []
    for block in blocks:
        waiting.append(block)
        if sum(map(len, waiting)) >= size:
            yield np.vstack(waiting)
            waiting = []
    if waiting:
        yield np.vstack(waiting)


class BatchedUtility(Utility):
    """``LogisticRegression`` or ``Ridge`` on X, or, with no estimator, the built-in predictor.

    The built-in predictor is the same pair of models on the encoded features, with a penalty that suits any width.
    ``lift`` may add features to those. ``precise`` solves tightly enough for differences as small as one row's.
    """

    def __init__(
        self,
        problem: Problem,
        estimator: BaseEstimator,
        scoring: Scoring,
        device: Device,
        built_in_penalty: float = BUILT_IN_PENALTY,
        precise: bool = False,
        lift: Callable[[Matrix], Matrix] | None = None,
    ) -> None:
        super().__init__(problem, scoring)
        self.device, self.is_built_in, self.lift = device, estimator is None, lift or (lambda features: features)
        if estimator is None:
            X = self.lift(problem.encoding.linear_features)
            penalty = built_in_penalty * mean_square_norm(problem.encoding.linear_features)
        else:
            X, penalty = problem.inputs.numbers, reproducible_penalty(estimator, problem) or 0.0
        logistic, self.intercept = problem.n_classes > 0, estimator is None or estimator.fit_intercept
        self.centre = problem.codec.centre * self.intercept
        self.solver = BatchedLinear(
            X,
            problem.codec.matrix(problem.y) if logistic else ((problem.y - self.centre) / problem.codec.scale)[:, None],
            logistic=logistic,
            penalty=penalty,
            intercept=self.intercept,
            device=device,
            dtype=torch.float32 if logistic or (estimator is None and not precise) else torch.float64,
            precise=precise,
        )
        self.y, self.weights = torch.tensor(problem.y, device=device), self.tensor(problem.weights.copy())
        self.n_unconverged = 0
        self.is_weighted = bool((problem.weights != 1).any())
        self.metric = batched_metric(scoring, problem.codec.classes)

    def tensor(self, array: np.ndarray | Tensor) -> Tensor:
        return torch.as_tensor(array, dtype=self.solver.dtype, device=self.device)

    def fit(self, weights: np.ndarray | Tensor, split: Split, start: Tensor | None = None) -> "Models":
        """Fit masks or weights over ``split.train``; the user's weights multiply in."""
        rows, weights = torch.as_tensor(split.train, device=self.device), self.tensor(weights)
        weights = weights * self.weights[rows] if self.is_weighted else weights
        counts = weights @ self.solver.labels[:, rows].T if self.solver.logistic else weights.sum(1, keepdim=True)
        n_present = (counts > 0).sum(1)
        self.n_fits += int(n_present.count_nonzero())
        solvable = n_present > self.solver.logistic
        coefficients = weights.new_zeros(len(weights), *self.solver.shape)
        coefficients[solvable], converged = self.solver.solve(
            weights if solvable.all() else weights[solvable], rows, start
        )
        self.n_unconverged += int((~converged).sum())
        constants = None
        if not solvable.all():
            empty = torch.tensor(self.empty_output(split), device=self.device)
            constants = torch.where(n_present[:, None] > 0, counts > 0, empty)[:, -self.solver.shape[0] :]
        models = Models(self, coefficients, self.solver.offsets(counts), solvable, constants)
        if self.scoring in LOG_SCORES and self.solver.logistic and not counts.all():
            sizes, shares = weights.count_nonzero(1)[:, None], self.tensor(self.empty_output(split))
            models.spare = shares * (counts == 0) * (sizes > 0) / (sizes + 1)
        return models

    def stream(self, blocks: Iterable[np.ndarray], split: Split) -> Iterator[np.ndarray]:
        cells = (max(len(split.train), len(split.judges), 10 * self.solver.shape[1])) * self.solver.shape[0]
        size = max(MIN_CHUNK, chunk_cells(self.device) // cells)
        for block in _at_least(blocks, size):
            scores, chunks = np.empty(len(block)), [np.arange(len(block))]
            if len(block) >= 2 * size:  # subsets of one size converge together
                chunks = np.array_split(np.argsort(sizes_of(block), kind="stable"), len(block) // size)
            for chunk in chunks:
                masks = unpack_on(block[chunk], len(split.train), self.device)
                scores[chunk] = self.score(models := self.fit(masks, split), split)
                self._note_influences(models, masks, split)
            yield scores

    def _note_influences(self, models: "Models", masks: Tensor, split: Split) -> None:
        solver, (n_outputs, width) = self.solver, self.solver.shape
        if self.influences is None or type(solver.design) is not Design or self.is_built_in:
            return
        n_left = (
            int(min(INFLUENCE_WORK / (len(split.train) * n_outputs * width**2), MAX_INFLUENCES))
            - self.influences.n_fits
        )
        rows, shares = np.r_[split.train, split.judges], self.tensor(self.judge_shares(split))
        kind = "smoothed" if self.counts_answers else "log" if solver.logistic else "squared"
        used = models.solved.nonzero()[:, 0]
        used = used[:: len(used) // max(n_left // 2, 1) + 1][: max(n_left, 0)]  # they are in order of size
        for some in used.split(max(1, 2**22 // (len(rows) * n_outputs * width))) if len(used) else ():
            design, weights = (
                solver.design[torch.as_tensor(rows, device=self.device)],
                self.tensor(masks[some]) * self.weights[split.train],
            )
            outputs = solver.predict(
                models.coefficients[some], design, None if models.offsets is None else models.offsets[some]
            )
            found = linear_influence(
                design.rows, outputs, solver.targets[:, rows], weights, solver.penalty, shares, kind
            )
            for size, influence in zip(masks[some].sum(1).tolist(), found.cpu().numpy(), strict=True):
                self.influences.add(size, influence)

    def score(self, models: "Models", split: Split) -> np.ndarray:
        outputs, params = models.outputs(split.judges, self.scoring not in ROUGH_SCORES), self.judge_params(split)
        if self.metric is not None and set(params) <= {"sample_weight"}:
            shares = torch.tensor(self.judge_shares(split), device=self.device)
            return self.check_finite(self.metric(outputs, self.y[split.judges], shares).cpu().numpy())
        X, y = self.problem.inputs.take(split.judges), self.problem.codec.decode(self.problem.y[split.judges])

        def answer(number: int, asked: Table) -> np.ndarray:
            found = outputs if asked is X else models.outputs(self._design(asked))
            found = probabilities(found[[number]].double()) if self.solver.logistic else found[[number]]
            return (found / found.sum(1) if self.solver.logistic else found)[0].T.cpu().numpy()

        stand_ins = (Predictions(partial(answer, number), self.problem.codec.classes) for number in range(len(outputs)))
        with quiet():
            return self.check_finite(np.array([score(self.scorer, model, X, y, params) for model in stand_ins]))

    def _design(self, X: Table) -> Design:
        table = as_table(indexable(X))
        if not self.is_built_in:
            return self.solver.coordinates.design(as_numbers(table))
        features = self.problem.encoding.encoder.transform(table)
        return self.solver.coordinates.design(
            self.lift(linear_view(features, self.problem.encoding.encoder.embed(features)))
        )

    def warn_of_failures(self) -> None:
        if self.n_unconverged > self.n_fits / 20:
            message = f"{self.n_unconverged} of {self.n_fits} fits did not converge. Scale X, or raise the penalty."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)


class Models:
    """A batch of fitted linear models, some of which may be constants."""

    def __init__(
        self,
        utility: BatchedUtility,
        coefficients: Tensor,
        offsets: Tensor | None,
        solved: Tensor,
        constants: Tensor | None,
    ) -> None:
        self.utility, self.coefficients, self.offsets = utility, coefficients, offsets
        self.solved, self.constants = solved, constants
        self.spare: Tensor | None = None  # the probability of each class that a subset lacks

    def outputs(self, rows: np.ndarray | Design, exact: bool = True) -> Tensor:
        """Predict rows of the problem, or a design: shape (batch, outputs, rows), in the units of y.

        Unless they are ``exact``, probabilities near one round to it.
        """
        utility, solver = self.utility, self.utility.solver
        design = solver.select(torch.as_tensor(rows, device=utility.device)) if isinstance(rows, np.ndarray) else rows
        outputs = solver.predict(self.coefficients, design, self.offsets, dtype=torch.float64 if exact else None)
        if not solver.logistic:
            outputs = outputs.double() * utility.problem.codec.scale + utility.centre
        if self.constants is not None:
            outputs[~self.solved] = self.constants[~self.solved, :, None].to(outputs.dtype)
        if self.spare is not None:
            spare = self.spare[:, :, None].to(outputs.dtype)
            outputs.mul_(1 - spare.sum(1, keepdim=True)).add_(spare[:, -outputs.shape[1] :])
        return outputs

    def losses(self, rows: np.ndarray) -> np.ndarray:
        """The training loss of each model on each row: the log loss, or half the standardised squared error."""
        outputs, y = self.outputs(rows, exact=False), self.utility.y[rows]
        if self.utility.solver.logistic:
            return log_losses(outputs, y).cpu().numpy()
        return (squared_errors(outputs, y) / (2 * self.utility.problem.codec.scale**2)).cpu().numpy()
