"""How the rows to value differ from the reference rows."""

from typing import Any

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor
from torch.nn.functional import logsigmoid

from skvalue.data import Problem
from skvalue.data.features import CHUNK_ROWS
from skvalue.evidence.experts import BoostedExpert, Expert, ForestExpert, LinearExpert, Rows
from skvalue.evidence.kernel import KernelExpert
from skvalue.evidence.likelihood import Parameters, maximise
from skvalue.utility.probe import advantage, judge_weights, probe, sample

SAMPLE_ROWS = 1500  # of the pool, and of the reference
DEEP_ROWS = 10_000
MIN_REFERENCE = 20  # fewer rows cannot show a shift
HANDICAP = 1 / 3  # the most reference rows that are set against one right row of the pool
STRAY_EVIDENCE = 6.0  # nats; reached by chance about once in a thousand fits
MAX_STRAY_SHARE = 0.6  # more than this is a shift of the whole pool, not strays within it
AGREEMENT_WIDTH = 0.2  # in regression, as a share of the target model's own error


def _balanced(problem: Problem, pool: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Weights for both sets of rows, under which their class shares are alike."""
    shares = judge_weights(problem, reference)
    return np.r_[np.ones(len(pool)), shares / shares.mean()]


class Strays:
    """Finds rows whose features lie further out than the reference rows' do, as noisy features make them."""

    def __init__(self, problem: Problem, pool: np.ndarray, reference: np.ndarray, weights: np.ndarray) -> None:
        points = problem.embedding[np.r_[pool, reference]].astype(float)
        self.centre = points.mean(axis=0)
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(points.T)))
        self.whiten = (axes / np.sqrt(variances + 0.02 * variances.mean() + 1e-12)).astype(np.float32)
        self.level, self.unit = 0.0, 1.0
        distances = self.distances(points)
        self.level, self.unit = distances.mean(), distances.std() + 1e-9
        outlying, in_pool = torch.tensor(self.distances(points)), torch.arange(len(points)) < len(pool)

        def log_likelihood(p: Parameters) -> Tensor:
            # The pool is the reference's distribution plus strays; this is the log ratio of the two densities.
            ratio = torch.logaddexp(logsigmoid(p["ordinary"]), p["offset"] + p["slope"] * outlying)
            odds = ratio + np.log(len(pool) / len(reference))
            return (
                torch.tensor(weights) @ logsigmoid(torch.where(in_pool, odds, -odds)) - p["slope"].square().sum() / 50
            )

        start = {"ordinary": np.full(1, 1.5), "offset": np.full(1, -3.0), "slope": np.full(1, 2.0)}
        found, height = maximise(log_likelihood, start, positive=["slope"])
        alike = log_likelihood({"ordinary": torch.tensor(30.0), "offset": torch.tensor(-30.0), "slope": torch.zeros(1)})
        ordinary, self.offset, self.slope = (float(found[name]) for name in start)
        self.offset -= np.log(expit(ordinary))
        self.exist = height - float(alike) > STRAY_EVIDENCE and expit(-ordinary) < MAX_STRAY_SHARE

    def distances(self, embedding: np.ndarray) -> np.ndarray:
        """The standardised logarithm of each row's Mahalanobis distance."""
        chunks = np.array_split(embedding, len(embedding) // CHUNK_ROWS + 1)
        squares = np.concatenate([(((chunk - self.centre) @ self.whiten) ** 2).mean(axis=1) for chunk in chunks])
        return (np.log(squares + 0.1) - self.level) / self.unit

    def log_odds(self, embedding: np.ndarray) -> np.ndarray:
        """The log odds that each row is not a stray."""
        return -self.offset - self.slope * self.distances(embedding)


class Committee:
    """The mean of the experts, fitted to a sample of rows."""

    def __init__(self, problem: Problem, rows: np.ndarray, weights: np.ndarray, device: Any) -> None:
        self.experts: list[Expert] = [ForestExpert(problem.seed, 1), KernelExpert(problem.seed, device, adapt=True)]
        self.experts.append(LinearExpert(device) if problem.n_classes else BoostedExpert(3, 60, 0.15))
        self.shares = [1 / 3] * 3 if problem.n_classes else [0.2, 0.2, 0.6]
        data = Rows.of(problem, rows, problem.codec.matrix(problem.y[rows]), weights)
        views = [np.nan_to_num(expert.fit_predict(data)) for expert in self.experts]
        self.held_out = np.average(views, axis=0, weights=self.shares)

    def predict(self, features: Any, embedding: np.ndarray) -> np.ndarray:
        views = [expert.predict(features, embedding) for expert in self.experts]
        return np.average(views, axis=0, weights=self.shares)


class DomainEvidence:
    """Compares the pool with the reference.

    Attributes
    ----------
    strays : Strays or None
        Set when part of the pool has outlying features and less predictable labels.
    target : Committee or None
        A model of the reference rows, set when it predicts them better than a model of the pool does: a shift.
    """

    def __init__(self, problem: Problem, right: np.ndarray, misfit: np.ndarray, device: Any) -> None:
        """``right`` is the chance that each row's label is right, and ``misfit`` its held-out error."""
        self.codec = problem.codec
        self.strays: Strays | None = None
        self.target: Committee | None = None
        self.likeness: LinearExpert | None = None
        reference, pool = sample(problem.reference, SAMPLE_ROWS, problem.seed), problem.pool
        if problem.n_classes:  # a class that the reference lacks is not foreign for that
            self.covered = np.bincount(problem.y[reference], minlength=problem.n_classes) > 0
            pool = pool[self.covered[problem.y[pool]]]
        pool = sample(pool, SAMPLE_ROWS, problem.seed)
        if min(len(np.unique(problem.units[rows])) for rows in (pool, reference)) < MIN_REFERENCE:
            return
        weights = _balanced(problem, pool, reference)
        strays = Strays(problem, pool, reference, weights)
        ordinary = expit(strays.log_odds(problem.embedding[pool]))
        if strays.exist and advantage((ordinary.mean() - ordinary) * (misfit[pool] - misfit[pool].mean())) > 2:
            self.strays = strays
        # A model of the reference must not win just by having more right labels to learn from.
        few = sample(reference, max(int(right[pool].sum() * HANDICAP), MIN_REFERENCE), problem.seed)
        if len(np.unique(problem.units[few])) < MIN_REFERENCE:  # one large group has crowded the others out
            few = np.union1d(few, reference[np.unique(problem.units[reference], return_index=True)[1][:MIN_REFERENCE]])
        if self._differs(problem, pool, reference, few, right, device):
            self._model_target(problem, pool, reference, few, right, device)

    def _differs(
        self,
        problem: Problem,
        pool: np.ndarray,
        reference: np.ndarray,
        few: np.ndarray,
        right: np.ndarray,
        device: Any,
    ) -> bool:
        """A quick test: a linear model tells the two sets apart, or learns far more from the reference."""
        is_reference = np.repeat(np.arange(2, dtype=np.float32), [len(pool), len(reference)])
        likeness, weights = LinearExpert(device), _balanced(problem, pool, reference)
        scores = likeness.fit_predict(Rows.of(problem, np.r_[pool, reference], is_reference[:, None], weights))[:, 0]
        centred = [part - np.average(part, weights=weights) for part in (scores, is_reference)]
        if advantage(centred[0] * centred[1], weights) > 3:
            self.likeness, self.likeness_unit = likeness, float(scores.std())
            return True
        weightings = np.stack([right * ~problem.known, problem.known]) * problem.weights
        judges, losses, _ = probe(problem, weightings, device, reference=few)
        return advantage(losses[0] - losses[1], judge_weights(problem, judges)) > 3

    def _model_target(
        self,
        problem: Problem,
        pool: np.ndarray,
        reference: np.ndarray,
        few: np.ndarray,
        right: np.ndarray,
        device: Any,
    ) -> None:
        wanted, shares = self.codec.matrix(problem.y[few]), judge_weights(problem, few)
        target = Committee(problem, few, shares, device)
        source = Committee(problem, pool, (right[pool] + 1e-3) * problem.weights[pool], device)
        predicted = source.predict(problem.features[few], problem.embedding[few])
        ours, theirs = (((outputs - wanted) ** 2).sum(axis=1) for outputs in (target.held_out, predicted))
        if not problem.n_classes:
            # The pool may hold rows of the target domain, which only a deep model of many rows can single out.
            rows, deep = sample(problem.pool, DEEP_ROWS, problem.seed), BoostedExpert(6, 60, 0.3)
            deep.fit_predict(Rows.of(problem, rows, self.codec.matrix(problem.y[rows]), right[rows] + 1e-3))
            errors = ((deep.predict(None, problem.embedding[few]) - wanted) ** 2).sum(axis=1)
            theirs = min(theirs, errors, key=np.mean)
        if advantage(theirs - ours, shares) > (1 if self.likeness is not None else 2):
            if len(few) < len(reference):
                target = Committee(problem, reference, judge_weights(problem, reference), device)
            errors = ((target.held_out - self.codec.matrix(problem.y[reference])) ** 2).sum(axis=1)
            self.target, self.error = target, float(np.sqrt(errors.mean())) + 1e-6
            y, margins = (
                problem.y[pool],
                self._margins(problem.features[pool], problem.embedding[pool], problem.y[pool]),
            )
            self.sorted_margins = [np.sort(margins[y == label]) for label in range(problem.n_classes)]

    def _margins(self, features: Any, embedding: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The target model's lead for each given class, or its residual in units of its error."""
        assert self.target is not None
        outputs, wanted = self.target.predict(features, embedding), self.codec.matrix(y)
        if not self.codec.n_classes:
            return (wanted - outputs)[:, 0] / self.error
        return (outputs * wanted).sum(axis=1) - (outputs - 9 * wanted).max(axis=1)

    def describe(self, features: Any, embedding: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the log odds that each row suits the target domain, and columns of marginal information."""
        odds, columns = np.full(len(y), np.inf), np.zeros((len(y), 2))
        if self.likeness is not None:
            columns[:, 0] = self.likeness.predict(features, embedding)[:, 0] / self.likeness_unit
        if self.strays is not None:
            odds = self.strays.log_odds(embedding)
        if self.target is not None:
            margins = self._margins(features, embedding, y)
            if self.codec.n_classes:
                # Ranks within a class, so that every class keeps its most suitable rows.
                for label, known in enumerate(self.sorted_margins):
                    if len(known):
                        columns[y == label, 1] = np.interp(
                            margins[y == label], known, np.linspace(-1.75, 1.75, len(known))
                        )
                agreement = 2 * columns[:, 1] - 1.5
            else:
                columns[:, 1] = np.tanh(margins)
                agreement = -np.log(np.expm1(2 * np.log1p((margins / AGREEMENT_WIDTH) ** 2)) + 0.05)
            odds = both(odds, agreement)
        return (np.where(self.covered[y], odds, np.inf) if self.codec.n_classes else odds), columns


def both(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The log odds that two independent things both hold."""
    return -np.logaddexp(np.logaddexp(-first, -second), -first - second)
