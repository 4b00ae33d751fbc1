"""A problem laid out for one training run."""

from collections.abc import Callable

import numpy as np

from skvalue._typing import Table
from skvalue.adapters.feeds import Rows
from skvalue.data import Problem
from skvalue.data.features import stack
from skvalue.data.records import Records
from skvalue.data.rows import sample
from skvalue.gradients.objectives import Judges, Objective, add_noise, read_mix
from skvalue.gradients.reader import Reader

MAX_JUDGES = 5000  # whose gradient is the direction of the objective
WATCHED_JUDGES = 500  # whose losses the checkpoints have to explain

Perturbation = float | Callable[[Table], Table] | None


class Course:
    """A problem's rows as a network takes them, in ``X`` and ``y``, and its judges as an objective needs them."""

    def __init__(self, problem: Problem, reader: Reader, objective: Objective, perturbation: Perturbation) -> None:
        self.problem, self.reader, self.mix, self.perturbation = problem, reader, read_mix(objective), perturbation
        self.X, self.y = reader.rows(problem)

    def perturbed(self, rows: np.ndarray) -> Rows:
        if callable(self.perturbation):
            given = self.problem.inputs.take(rows)
            return self.reader.inputs(self.perturbation(given.gathered() if isinstance(given, Records) else given))
        return add_noise(self.X[rows], self.perturbation, self.problem.seed)

    def panel(self, rows: np.ndarray) -> Judges:
        problem, rows = self.problem, sample(rows, MAX_JUDGES, self.problem.seed)
        X, y, weights = self.X[rows], self.y[rows], problem.weights[rows] * problem.score_weights(rows)
        if "robustness" in self.mix:
            both = [X, self.perturbed(rows)]
            X, y = Records.of(*both) if isinstance(X, Records) else stack(both), np.r_[y, y]
        return Judges(X, y, weights, problem.y[rows] if problem.n_classes else None, problem.params_for(rows), self.mix)

    def watched(self, judges: Judges) -> tuple[Rows, np.ndarray]:
        """The few judges whose losses are traced while the network trains."""
        rows = sample(np.arange(len(judges.y)), WATCHED_JUDGES, self.problem.seed)
        return judges.X[rows], judges.y[rows]


class Panels:
    """The rows to ``train`` on, the ``judges`` of each panel, and for each row of the pool the number of its panel.

    With no reference, one fold is kept from the model, less its flagged rows. It judges the other rows, and its two
    halves judge each other.
    """

    def __init__(self, problem: Problem) -> None:
        (self.train, judges), panel_of = problem.splits[-1], np.zeros(len(problem.y), int)
        panels = [judges]
        for others, own in () if len(problem.reference) else problem.folds.deal(judges, 2):
            if len(others):
                panel_of[own] = len(panels)
                panels.append(others)
        sound = np.ones(len(problem.y), bool) if problem.audit is None else ~problem.audit.flagged
        self.judges = [rows[sound[rows]] if sound[rows].any() else rows for rows in panels]
        self.panel_of = panel_of[problem.pool]


class Roles(Panels):
    """The same, with the ``panels`` as a network takes them."""

    def __init__(self, course: Course) -> None:
        super().__init__(course.problem)
        self.panels = list(map(course.panel, self.judges))
