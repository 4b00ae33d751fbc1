"""Models of another domain, and how far it pays to prefer the rows that agree with them."""

import numpy as np
from scipy.special import expit

from skvalue._typing import Device, Matrix
from skvalue.data import Problem
from skvalue.data.audit import Adaptation
from skvalue.evidence.experts import BoostedExpert, Expert, ForestExpert, LinearExpert, Rows
from skvalue.evidence.kernel import KernelExpert, learn_metric
from skvalue.utility.probe import judge_weights, probe

AGREEMENT_WIDTH = 0.2  # in regression, as a share of the target model's own error
STRENGTHS = np.array([0, 0.25, 0.5, 0.7, 0.85, 0.95, 1])
SHARES = np.array([0.1, 0.3, 0.6, 0.9, 0.99, 0.9999])
N_FOLDS = 3


class Committee:
    """The mean of the experts, fitted to a sample of rows."""

    def __init__(self, problem: Problem, rows: np.ndarray, weights: np.ndarray, device: Device) -> None:
        data = Rows.of(
            problem, rows, problem.codec.matrix(problem.y[rows]), weights, bool(problem.folds.known[rows].all())
        )
        metric = learn_metric(data.embedding, data.targets, data.weights, problem.seed)
        self.experts: list[Expert] = [ForestExpert(problem.seed, 1), KernelExpert(metric, True, 1)]
        self.experts.append(LinearExpert(device) if problem.n_classes else BoostedExpert(3, 60, 0.15))
        self.shares = [1 / 3] * 3 if problem.n_classes else [0.2, 0.2, 0.6]
        views = [np.nan_to_num(expert.fit_predict(data)) for expert in self.experts]
        self.held_out = np.average(views, axis=0, weights=self.shares)

    def predict(self, features: Matrix, embedding: np.ndarray) -> np.ndarray:
        views = [expert.predict(features, embedding) for expert in self.experts]
        return np.average(views, axis=0, weights=self.shares)


class Agreement:
    """How well rows agree with a model of the reference, beside the other rows of the pool."""

    def __init__(self, problem: Problem, pool: np.ndarray, reference: np.ndarray, device: Device) -> None:
        self.codec, self.model = problem.codec, Committee(problem, reference, judge_weights(problem, reference), device)
        errors = ((self.model.held_out - self.codec.matrix(problem.y[reference])) ** 2).sum(axis=1)
        self.error, y = float(np.sqrt(errors.mean())) + 1e-6, problem.y[pool]
        margins = self._margins(problem.encoding.features[pool], problem.embedding[pool], y)
        self.sorted_margins = [np.sort(margins[y == label]) for label in range(problem.n_classes)]

    def _margins(self, features: Matrix, embedding: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The model's lead for each given class, or its residual in units of its error."""
        outputs, wanted = self.model.predict(features, embedding), self.codec.matrix(y)
        if not self.codec.n_classes:
            return (wanted - outputs)[:, 0] / self.error
        return (outputs * wanted).sum(axis=1) - (outputs - 9 * wanted).max(axis=1)

    def describe(self, features: Matrix, embedding: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the log odds that each row agrees, and a bounded measure of how well."""
        margins = self._margins(features, embedding, y)
        if not self.codec.n_classes:
            return -np.log(np.expm1(2 * np.log1p((margins / AGREEMENT_WIDTH) ** 2)) + 0.05), np.tanh(margins)
        ranks = np.zeros(len(y))  # within a class, so that every class keeps its most suitable rows
        for label, known in enumerate(self.sorted_margins):
            if len(known):
                ranks[y == label] = np.interp(margins[y == label], known, np.linspace(-1.75, 1.75, len(known)))
        return 2 * ranks - 1.5, ranks


def choose_adaptation(problem: Problem, pool: np.ndarray, reference: np.ndarray, device: Device) -> Adaptation:
    """Choose how to weigh the rows that agree, by proper scores on reference rows that the agreement did not see.

    Such rows make a model surer as well as better, which the log loss punishes.
    """
    by_strength, by_share, y = np.zeros(len(STRENGTHS)), np.zeros(len(SHARES)), problem.y[pool]
    for seen, held in problem.folds.runs(reference, N_FOLDS):
        odds = Agreement(problem, pool, seen, device).describe(
            problem.encoding.features[pool], problem.embedding[pool], y
        )[0]
        chosen = expit(odds) * np.bincount(y)[y] / np.bincount(y, expit(odds))[y]
        alone, joined = np.zeros((len(STRENGTHS), len(problem.y))), np.zeros((len(SHARES), len(problem.y)))
        alone[:, pool] = 1 + STRENGTHS[:, None] * (chosen - 1)
        trial = probe(problem, alone, device, reference=held, pool=pool)
        by_strength += trial.log_losses @ judge_weights(problem, trial.judges) * len(held)
        if problem.trusted.any():
            joined[:, pool], joined[:, seen] = (1 - SHARES[:, None]) * chosen, SHARES[:, None] * len(pool) / len(seen)
            trial = probe(problem, joined, device, reference=held, pool=np.r_[pool, seen])
            by_share += trial.losses @ judge_weights(problem, trial.judges) * len(held)
    return Adaptation(float(STRENGTHS[by_strength.argmin()]), float(SHARES[by_share.argmin()]))
