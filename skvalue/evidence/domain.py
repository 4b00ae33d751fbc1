"""How the rows to value differ from the reference rows."""

import numpy as np
from scipy.special import expit

from skvalue._typing import Device, Matrix
from skvalue.data import Problem
from skvalue.data.audit import Adaptation
from skvalue.data.rows import sample
from skvalue.evidence.drift import is_one_more_stretch, is_serial
from skvalue.evidence.experts import BoostedExpert, LinearExpert, Rows
from skvalue.evidence.strays import Strays
from skvalue.evidence.target_domain import Agreement, Committee, choose_adaptation
from skvalue.utility.probe import advantage, judge_weights, probe

SAMPLE_ROWS = 1500  # of the pool, and of the reference
DEEP_ROWS = 10_000
MIN_REFERENCE = 20  # fewer rows cannot show a shift
LASTING = 0.5  # a series that has shifted once is as likely as not to move on
HANDICAP = 1 / 3  # the most reference rows that are set against one right row of the pool


def _balanced(problem: Problem, pool: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Weights for both sets of rows, under which their class shares are alike."""
    shares = judge_weights(problem, reference)
    return np.r_[np.ones(len(pool)), shares / shares.mean()]


def _comparable(problem: Problem, reference: np.ndarray) -> np.ndarray:
    """The rows of the pool with labels that the reference has too, as it may have been picked by its labels."""
    pool, y, known = problem.pool, problem.y[problem.pool], problem.y[reference]
    if problem.n_classes or not len(known):
        return pool[np.isin(y, known)]
    alike = pool[(y >= known.min()) & (y <= known.max())]
    # Targets that were picked by their size border on the others. Those of another domain may lie far off.
    is_far = max(known.min() - y.max(), y.min() - known.max()) > known.std()
    return pool if is_far else alike


class DomainEvidence:
    """Compares the pool with the reference.

    Attributes
    ----------
    strays : Strays or None
        Set when part of the pool has outlying features and less predictable labels.
    target : Agreement or None
        A model of the reference rows, set when it predicts them better than a model of the pool does: a shift.
    adaptation : Adaptation or None
        Under a shift, how to train for it.
    is_drifting : bool
        Whether the reference is one more stretch of a series that keeps changing, which is no shift.
    """

    def __init__(self, problem: Problem, right: np.ndarray, misfit: np.ndarray, device: Device) -> None:
        """``right`` is the chance that each row's label is right, and ``misfit`` its held-out error."""
        self.codec = problem.codec
        self.strays: Strays | None = None
        self.target: Agreement | None = None
        self.adaptation: Adaptation | None = None
        self.is_drifting = False
        self.likeness: LinearExpert | None = None
        reference = sample(problem.reference, SAMPLE_ROWS, problem.seed)
        self.covered = np.bincount(problem.y[reference], minlength=problem.n_classes) > 0 if problem.n_classes else None
        pool = sample(_comparable(problem, reference), SAMPLE_ROWS, problem.seed)
        if min(len(np.unique(problem.folds.units[rows])) for rows in (pool, reference)) < MIN_REFERENCE:
            return
        if (is_series := is_serial(problem)) and is_one_more_stretch(problem):
            self.is_drifting = True
            return
        weights = _balanced(problem, pool, reference)
        strays = Strays(problem, pool, reference, weights)
        ordinary = expit(strays.log_odds(problem.embedding[pool]))
        if strays.exist and advantage((ordinary.mean() - ordinary) * (misfit[pool] - misfit[pool].mean())) > 2:
            self.strays = strays
        if not np.ptp(problem.y[reference]):  # any model of one class predicts it well
            return
        # A model of the reference must not win just by having more right labels to learn from.
        few = sample(reference, max(int(right[pool].sum() * HANDICAP), MIN_REFERENCE), problem.seed)
        if len(np.unique(problem.folds.units[few])) < MIN_REFERENCE:  # one large group has crowded the others out
            few = np.union1d(
                few, reference[np.unique(problem.folds.units[reference], return_index=True)[1][:MIN_REFERENCE]]
            )
        if self._differs(problem, pool, reference, few, right, device):
            self._model_target(problem, pool, reference, few, right, device)
        if self.adaptation and is_series:
            self.adaptation = self.adaptation._replace(strength=self.adaptation.strength * LASTING)

    def _differs(
        self,
        problem: Problem,
        pool: np.ndarray,
        reference: np.ndarray,
        few: np.ndarray,
        right: np.ndarray,
        device: Device,
    ) -> bool:
        """A quick test: a linear model tells the two sets apart, or learns far more from the reference."""
        is_reference = np.repeat(np.arange(2, dtype=np.float32), [len(pool), len(reference)])
        likeness, weights = LinearExpert(device), _balanced(problem, pool, reference)
        scores = likeness.fit_predict(Rows.of(problem, np.r_[pool, reference], is_reference[:, None], weights))[:, 0]
        centred = [part - np.average(part, weights=weights) for part in (scores, is_reference)]
        if advantage(centred[0] * centred[1], weights) > 3:
            self.likeness, self.likeness_unit = likeness, float(scores.std())
            return True
        weightings = np.stack([right * ~problem.folds.known, problem.folds.known]) * problem.weights
        judges, losses, *_ = probe(problem, weightings, device, reference=few)
        return advantage(losses[0] - losses[1], judge_weights(problem, judges)) > 3

    def _model_target(
        self,
        problem: Problem,
        pool: np.ndarray,
        reference: np.ndarray,
        few: np.ndarray,
        right: np.ndarray,
        device: Device,
    ) -> None:
        wanted, shares = self.codec.matrix(problem.y[few]), judge_weights(problem, few)
        target = Committee(problem, few, shares, device)
        source = Committee(problem, pool, (right[pool] + 1e-3) * problem.weights[pool], device)
        predicted = source.predict(problem.encoding.features[few], problem.embedding[few])
        ours, theirs = (((outputs - wanted) ** 2).sum(axis=1) for outputs in (target.held_out, predicted))
        if not problem.n_classes:
            # The pool may hold rows of the target domain, which only a deep model of many rows can single out.
            rows, deep = sample(problem.pool, DEEP_ROWS, problem.seed), BoostedExpert(6, 60, 0.3)
            deep.fit_predict(Rows.of(problem, rows, self.codec.matrix(problem.y[rows]), right[rows] + 1e-3))
            errors = ((deep.predict(None, problem.embedding[few]) - wanted) ** 2).sum(axis=1)
            theirs = min(theirs, errors, key=np.mean)
        if advantage(theirs - ours, shares) > (1 if self.likeness is not None else 2):
            self.target = Agreement(problem, pool, reference, device)
            self.adaptation = choose_adaptation(problem, pool, reference, device) if problem.n_classes else Adaptation()

    def describe(self, features: Matrix, embedding: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the log odds that each row suits the target domain, and columns of marginal information."""
        odds, columns = np.full(len(y), np.inf), np.zeros((len(y), 2))
        if self.likeness is not None:
            columns[:, 0] = self.likeness.predict(features, embedding)[:, 0] / self.likeness_unit
        if self.strays is not None:
            odds = self.strays.log_odds(embedding)
        if self.target is not None:
            agreement, columns[:, 1] = self.target.describe(features, embedding, y)
            odds = both(odds, agreement)
        return (odds if self.covered is None else np.where(self.covered[y], odds, np.inf)), columns


def both(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The log odds that two independent things both hold."""
    return -np.logaddexp(np.logaddexp(-first, -second), -first - second)
