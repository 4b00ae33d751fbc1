"""The whole audit: the experts judge the labels as they were first given, and votes and checks then amend that."""

from dataclasses import replace

import numpy as np

from skvalue.data import Problem
from skvalue.data.audit import Audit
from skvalue.data.votes import Votes
from skvalue.evidence.case import Case
from skvalue.evidence.class_inquiry import ClassInquiry
from skvalue.evidence.departure import Departure
from skvalue.evidence.domain import DomainEvidence
from skvalue.evidence.findings import Finding
from skvalue.evidence.labels import LabelEvidence, Seen
from skvalue.evidence.rates import Judgement
from skvalue.evidence.target_inquiry import check_targets, rate_ratings, rate_sources
from skvalue.evidence.target_noise import TargetNoise
from skvalue.evidence.verdicts import Verdicts
from skvalue.evidence.views import NewRows, Views


def before_checks(problem: Problem) -> Problem:
    """The problem in which each trusted row that has answers is in the pool again, with their commonest or mean."""
    votes, y = problem.inputs.votes, problem.y.copy()
    if votes is None or not len(checked := np.intersect1d(votes.rows, problem.reference)):
        return problem
    votes, known = votes.within(checked), problem.folds.known.copy()
    if problem.n_classes:
        y[checked] = votes.shares(len(checked), problem.n_classes).argmax(axis=1)
    else:
        means = np.bincount(votes.rows, votes.labels) / np.bincount(votes.rows)
        y[checked] = np.where(np.isclose(means, y[checked], 1e-6, 0), y[checked], means)
    known[checked] = False
    pool, reference = np.union1d(problem.pool, checked), np.setdiff1d(problem.reference, checked)
    return replace(problem, y=y, folds=replace(problem.folds, known=known, pool=pool, reference=reference))


class Inquiry:
    """Makes an audit, and keeps what it takes to judge new rows. ``rate`` fixes the share of wrong labels."""

    def __init__(self, views: Views, rate: float | None) -> None:
        self.labels, self.rate = LabelEvidence(views, rate), rate
        self.classes: ClassInquiry | None = None
        self.departure: Departure | None = None

    def fit(self, problem: Problem, is_for_policy: bool = False) -> Audit:
        """For a policy, also look for a ``departure``, and keep the ``log_ratios`` that it gives each row."""
        first, labels = before_checks(problem), self.labels
        audit, seen = labels.fit(first)
        self.domain = DomainEvidence(first.tamed().unweighted(), audit.right, labels.misfit, labels.views.device)
        if problem.inputs.votes is not None:
            audit = self._amended(self._case(problem, problem.inputs.votes, first, audit, seen), seen)
        is_alike = self.domain.adaptation is None and not self.domain.is_drifting and self.rate != 0
        if is_for_policy and problem.n_classes and is_alike and not audit.checked and seen.known.any():
            self._look_for_departure(first, seen)
        return replace(audit, adaptation=self.domain.adaptation, drifting=self.domain.is_drifting)

    def _look_for_departure(self, problem: Problem, seen: Seen) -> None:
        if (departure := Departure(problem, seen)).exists:
            self.departure, self.log_ratios = departure, np.zeros(len(problem.y))
            self.log_ratios[seen.rows] = departure.log_ratios(seen.views[:-1], problem.embedding[seen.rows], seen.y)

    def _case(self, problem: Problem, votes: Votes, first: Problem, audit: Audit, seen: Seen) -> Case:
        rows = np.flatnonzero(problem.weights)
        views = np.zeros((len(seen.views) - 1, len(rows), seen.views.shape[2]), np.float32)
        views[:, np.searchsorted(rows, seen.rows)] = seen.views[:-1]
        known, finding = problem.folds.known[rows], Finding.of(audit, rows, first.pool, problem.pool)
        labels = problem.y[rows], first.y[rows], ~known, known & ~first.folds.known[rows]
        return Case(problem, rows, votes.within(rows), *labels, self.labels.views, views, finding)

    def _amended(self, case: Case, seen: Seen) -> Audit:
        problem, finding, votes, errors = case.problem, case.finding, case.votes, None
        is_graded = not problem.n_classes and self.rate != 0 and (votes.is_crowd or _mostly_changed(case))
        if is_graded:
            finding, errors = rate_ratings(case)
        elif self.rate != 0 and isinstance(noise := self.labels.noise, TargetNoise):
            ratios = np.full(len(case.y), np.nan)  # a gross error has none
            ratios[np.searchsorted(case.rows, seen.rows)] = noise.ratios(seen.views, seen.y)
            finding = rate_sources(case, ratios) if case.has_sources else finding
            finding = check_targets(case, finding) if case.is_informative else finding
        elif self.rate != 0:
            self.classes = ClassInquiry(case)
            finding = self.classes.find(case)
        verdicts = Verdicts(problem)
        judgement = Judgement(*(part[case.pool] for part in finding.judgement))
        verdicts.record(case.rows[case.pool], judgement, finding.share, finding.doubted[case.pool])
        amended = verdicts.close(self.rate)
        errors = _vote_errors(case, amended) if errors is None else errors
        return replace(
            amended, graded=is_graded, checked=case.is_informative, picked=case.is_picked, vote_errors=errors
        )

    def judge_new(self, new: NewRows, y: np.ndarray) -> Judgement:
        """Judge rows that took no part in fitting."""
        judgement = self.labels.judge_new(new, y)
        return judgement if self.classes is None else self.classes.judge_new(new, y, judgement)


def _mostly_changed(case: Case) -> bool:
    """Whether checks change nearly every target a little, and not a few of them wholly."""
    changes = np.abs(case.first - case.y)[case.checked]
    return bool(len(changes) > 4 and 0 < np.median(changes) < case.y.std() * 0.8)


def _vote_errors(case: Case, audit: Audit) -> np.ndarray:
    """The probability that each answer is wrong, as far as errors are shown."""
    rows, labels = case.rows[case.votes.rows], case.votes.labels
    if case.problem.n_classes:
        return np.where(audit.doubted[rows], 1 - audit.truth[rows, labels], labels != case.problem.y[rows])
    return np.where(audit.doubted[rows], 1 - audit.right[rows], (case.first != case.y)[case.votes.rows])
