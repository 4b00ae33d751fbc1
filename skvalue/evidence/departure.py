"""Where the labels at large depart from the trusted ones, as errors that follow the features make them do."""

import numpy as np
from scipy.special import log_softmax, softmax

from skvalue.data import Problem
from skvalue.data.rows import sample
from skvalue.evidence.annotators import Stack
from skvalue.evidence.kernel import cell_kernel, duals_of, factorise, held_out_residuals
from skvalue.evidence.labels import Seen
from skvalue.evidence.regression import MAX_CLASSES, ClassRegression, Terms

MIN_ROWS, MAX_ROWS = 30, 1500  # of the reference
EVIDENCE, EVIDENCE_A_ROW = 3.0, 0.005  # nats
CHUNK_ROWS = 4000


class Departure:
    """Predicts what the experts get wrong on reference rows from the other reference rows near them.

    The experts have learned the pool's errors, and held-out reference rows show that. The classes' shares and the
    experts' sureness are free, as the reference need be no fair sample, and errors at random blur every view.

    Attributes
    ----------
    exists : bool
        Whether that clearly predicts the reference better.
    """

    def __init__(self, problem: Problem, seen: Seen) -> None:
        known, pool = (
            seen.some(sample(np.flatnonzero(kind), MAX_ROWS, problem.seed)) for kind in (seen.known, ~seen.known)
        )
        k, self.exists = problem.n_classes, False
        if len(np.unique(problem.folds.units[known.rows])) < MIN_ROWS or k > MAX_CLASSES:
            return
        self.stack = Stack(pool.views[:-1], given := np.eye(k)[pool.y], problem.seed)
        self.stack.log_prior(given)
        logs, wanted, biases = self.stack.of_new(known.views[:-1]), np.eye(k)[known.y], (np.eye(k)[None], 0, 1)
        self.points, self.chances = problem.embedding[known.rows], np.exp(logs)
        self.plain = ClassRegression(Terms.of([(1, 0.5)], biases)).fit([logs], None, wanted)
        left = wanted - softmax(self.plain.logits([logs], None), axis=1)
        factor = factorise(self._kernel(self.points, logs), np.full(len(left), 0.5))
        self.duals = duals_of(factor, left)
        held_out = left - held_out_residuals(factor, self.duals.copy(), problem.folds.units[known.rows])
        self.duals, held_out = (part / (held_out.std() + 1e-6) for part in (self.duals, held_out))
        self.model = ClassRegression(Terms.of([(1, 0.5), (0, 0.5)], biases)).fit([logs, held_out], None, wanted)
        gain = self.model.evidence - self.plain.evidence
        self.exists = self.model.point[1] > 0 and gain > EVIDENCE + EVIDENCE_A_ROW * len(left)

    def _kernel(self, points: np.ndarray, logs: np.ndarray) -> np.ndarray:
        """Rows are alike if they lie near each other, and more so if the experts see the same class in them."""
        return np.asarray(cell_kernel(points, self.points) * (0.5 + np.exp(logs) @ self.chances.T), float)

    def log_ratios(self, views: np.ndarray, embedding: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The log of how much likelier each label is among trusted rows like its own than among the others."""
        ratios = np.empty(len(y))
        for rows in np.array_split(np.arange(len(y)), len(y) // CHUNK_ROWS + 1):
            logs = self.stack.of_new(views[:, rows])
            ours = self.model.logits([logs, self._kernel(embedding[rows], logs) @ self.duals], None)
            change = log_softmax(ours, axis=1) - log_softmax(self.plain.logits([logs], None), axis=1)
            ratios[rows] = change[np.arange(len(rows)), y[rows]]
        return ratios
