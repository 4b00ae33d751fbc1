"""How errors arise, learned from rows that were checked and whose first labels were kept.

The model says what is true given the features and the label, so it holds however those two picked the rows to check.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import expit, logit, softmax
from sklearn.utils.extmath import row_norms, safe_sparse_dot

from skvalue._typing import Matrix
from skvalue.data.rows import sample
from skvalue.evidence.hidden import Standardised, Typicality
from skvalue.evidence.kernel import RIDGE, duals_of, factorise, held_out_residuals
from skvalue.evidence.regression import MAX_CLASSES, MAX_PAIRED, ClassRegression, Terms

MAX_ROWS, MAX_CELLS = 2000, 400_000  # checked rows that are learned from, and the same times the classes
NEIGHBOUR_RIDGE = 5.0  # heavy, as what the first fit leaves is mostly chance
N_DRAWS = 40
EXTRAPOLATION = 1.75  # times the model's own error, as its form is then a guess too
CHUNK_ROWS = 4000


class Testimony(NamedTuple):
    """All that is known of some rows before they are checked."""

    views: np.ndarray
    features: Matrix
    said: sparse.csr_array  # the share of each label among the answers
    heard: np.ndarray | None  # their log likelihood under each class, given who answered

    def some(self, rows: np.ndarray | slice) -> "Testimony":
        heard = None if self.heard is None else self.heard[rows]
        return Testimony(self.views[:, rows], self.features[rows], self.said[rows], heard)


def _terms(n_views: int, shares: np.ndarray, is_heard: bool, has_neighbours: bool) -> Terms:
    """The priors say that the label and the features both count, and that classes differ a little in every respect."""
    k, logs = len(shares), np.log(shares * len(shares) + 1e-3)
    same, each = np.eye(k)[..., None], np.eye(k)[:, : k * (k <= MAX_CLASSES)]
    pairs = np.eye(k * k).reshape(k, k, -1) if k <= MAX_PAIRED else same[..., :0]
    scores: list[tuple[float, float]] = [
        (1, 0.5),
        (0, 0.3),
        (0, 0.3),
        *[(0, 0.3)] * n_views,
        *[(0, 0.3)] * each.shape[1],
    ]
    scores += [(0.8, 0.3)] * is_heard + [(0.2, 0.2)] * has_neighbours
    by_label = (same, np.log(k) * (not is_heard), 2), (same * logs[:, None], 0, 0.5), (same * each, 0, 0.7)
    return Terms.of(scores, *by_label, (logs[None, :, None], 0.5, 0.5), (each[None], 0, 0.5), (pairs, 0, 0.7))


class CheckedModel:
    """Regresses the true class on the experts' views and the answers; then again, with what that left unexplained in
    the checked rows that are most alike."""

    def __init__(self, rows: Testimony, checked: np.ndarray, truth: np.ndarray, units: np.ndarray, seed: int) -> None:
        """``checked`` holds positions in ``rows``, and ``truth`` each row's label, which is right for those."""
        k, self.seed, self.duals = rows.said.shape[1], seed, None
        self.checked = checked = sample(checked, min(MAX_ROWS, MAX_CELLS // k), seed)
        some = sample(np.arange(len(units)), CHUNK_ROWS, seed)
        self.overall, self.each = Typicality(rows.views[:, some], truth[some]), Standardised(rows.views[:, some])
        self.known, wanted = rows.some(checked), np.eye(k)[truth[checked]]
        form = len(rows.views), rows.said.mean(axis=0), rows.heard is not None
        scores, said = self._scores(self.known), self.known.said
        first = ClassRegression(_terms(*form, False)).fit(scores, said, wanted)
        self.evidence, left = first.evidence, wanted - softmax(first.logits(scores, said), axis=1)
        self.unit = float(row_norms(self.known.features, squared=True).mean()) or 1.0
        factor = factorise(self._kernel(self.known), np.full(len(checked), RIDGE / NEIGHBOUR_RIDGE))
        duals = duals_of(factor, left)
        self.held_out = left - held_out_residuals(factor, duals.copy(), units[checked])
        scale = self.held_out.std() + 1e-3
        self.duals, self.held_out = duals / scale, self.held_out / scale
        self.model = ClassRegression(_terms(*form, True)).fit([*scores, self.held_out], said, wanted)

    def _kernel(self, rows: Testimony) -> np.ndarray:
        """Rows are alike by their features, and twice so if they got the same label."""
        alike = safe_sparse_dot(rows.features, self.known.features.T, dense_output=True) / self.unit
        return np.asarray(alike * (1 + (rows.said @ self.known.said.T).toarray()), float)

    def _scores(self, rows: Testimony) -> list[np.ndarray]:
        typical, said = self.overall(rows.views), rows.said.toarray()
        k, clarity = typical.shape[1], typical.max(axis=1, keepdims=True) - np.log(typical.shape[1]) * 0.8
        own = [typical * (np.arange(k) == label) for label in range(k * (k <= MAX_CLASSES))]
        scores = [typical, said * typical, said * clarity, *self.each(rows.views), *own]
        scores += [] if rows.heard is None else [(rows.heard - rows.heard.max(axis=1, keepdims=True)).clip(min=-20)]
        return scores + ([] if self.duals is None else [self._kernel(rows) @ self.duals])

    def predict(self, rows: Testimony) -> np.ndarray:
        """The probability of each true class."""
        parts = (rows.some(slice(start, start + CHUNK_ROWS)) for start in range(0, rows.said.shape[0], CHUNK_ROWS))
        return np.vstack([softmax(self.model.logits(self._scores(part), part.said), axis=1) for part in parts])

    def interval(self, rows: Testimony, y: np.ndarray, rate: float, is_picked: bool) -> tuple[float, float]:
        """The 95% interval about the share of these labels that is wrong, which picked rows only extrapolate to."""
        some = sample(np.arange(len(y)), MAX_CELLS // rows.said.shape[1] // 10, self.seed)
        scores, said, given = self._scores(rows.some(some)), rows.said[some], (np.arange(len(some)), y[some])
        points = self.model.draws(N_DRAWS, self.seed)
        right = np.array([softmax(self.model.logits(scores, said, point), axis=1)[given] for point in points])
        rate, chance = float(np.clip(rate, 1e-6, 1 - 1e-6)), np.mean(right * (1 - right)) / len(y)
        error = np.sqrt(logit(right.mean(axis=1).clip(1e-6, 1 - 1e-6)).var() + chance / (rate * (1 - rate)) ** 2)
        error *= EXTRAPOLATION if is_picked else 1
        return float(expit(logit(rate) - 2 * error)), float(expit(logit(rate) + 2 * error))
