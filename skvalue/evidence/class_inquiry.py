"""What annotators and checked rows add to the experts' audit of class labels."""

import numpy as np
from scipy import sparse
from scipy.special import softmax

from skvalue.evidence.annotators import hear_crowd
from skvalue.evidence.case import Case
from skvalue.evidence.checked import CheckedModel, Testimony
from skvalue.evidence.experts import totals
from skvalue.evidence.findings import Finding, averaged, judged, rival_chance
from skvalue.evidence.hidden import HiddenErrors, Typicality, with_odds
from skvalue.evidence.rates import Judgement
from skvalue.evidence.sources import hear_sources
from skvalue.evidence.views import NewRows

SURENESS = (
    1 / 3,
    2.0,
)  # how much answers repeat each other cannot be seen, so an interval spans these powers of the odds
UNSHOWN = 0.3  # the hidden errors of a source that shows none, over those of one that does


class ClassInquiry:
    """Hears the annotators, then the checked rows; and once more, with experts that have learned from the result."""

    def __init__(self, case: Case) -> None:
        self.views, self.n_classes, self.chance = case.experts, case.problem.n_classes, 0.0
        self.typical_answer: np.ndarray | None = None

    def find(self, case: Case) -> Finding:
        finding = self._hear(case, case.views, None)
        if finding.judgement is not case.finding.judgement and "auto" in self.views.estimators:
            lesson = np.where((finding.doubted & case.pool)[:, None], finding.judgement.lesson, self._given(case))
            self.views, views = case.retaught(lesson)
            finding = self._hear(case, views, lesson)
        return finding

    def _given(self, case: Case) -> np.ndarray:
        return case.problem.codec.matrix(case.y)

    def _hear(self, case: Case, views: np.ndarray, start: np.ndarray | None) -> Finding:
        finding, heard = case.finding, None
        if case.votes.is_crowd:
            finding, heard = self._crowd(case, views, start)
        elif case.has_sources:
            finding, heard = self._sources(case, views, start)
        return self._check(case, finding, views, heard) if case.is_informative else finding

    def _crowd(self, case: Case, views: np.ndarray, start: np.ndarray | None) -> tuple[Finding, np.ndarray]:
        if start is None:
            start = softmax(
                Typicality(views, case.first)(views) + np.log(2 * self.n_classes) * case.said().toarray(), axis=1
            )
            start = np.where(case.pool[:, None], start, self._given(case))
        prior, heard = hear_crowd(case.votes, views, start, ~case.pool, case.problem.seed)
        judgements = (judged(softmax(power * (prior + heard), axis=1), case.y) for power in (1, *SURENESS))
        return Finding.counted(next(judgements), np.ones(len(case.y), bool), case.pool, *judgements), heard

    def _sources(self, case: Case, views: np.ndarray, start: np.ndarray | None) -> tuple[Finding, np.ndarray | None]:
        rows, before = case.votes.rows, case.finding
        rates, *parts = hear_sources(
            case.votes, views, before.judgement.truth if start is None else start, case.problem.seed
        )
        if not rates.differ:
            return before, None
        (prior, heard), doubted = np.zeros((2, len(case.y), self.n_classes), np.float32), before.doubted.copy()
        (prior[rows], heard[rows]), doubted[rows] = parts, rates.erring
        judgements = (judged(softmax(power * prior + heard, axis=1), case.first) for power in (1, *SURENESS))
        judgement, doubted, share = Finding.counted(next(judgements), doubted, case.pool, *judgements)
        # Where errors show, the experts have probably learned as many again. That ranks the rows of those sources.
        odds = (
            HiddenErrors(views, case.first, share.rate + 1e-6).odds(views, case.first)
            * np.where(doubted, 1, UNSHOWN)[:, None]
        )
        share = share._replace(high=max(share.high, before.share.high))
        return Finding(with_odds(judgement, case.first, odds), doubted, share), heard

    def _check(self, case: Case, finding: Finding, views: np.ndarray, heard: np.ndarray | None) -> Finding:
        problem, checked, pool = case.problem, np.flatnonzero(case.checked), case.pool
        rows = Testimony(views, problem.encoding.linear_features[case.rows], case.said(), heard)
        self.model = model = CheckedModel(rows, checked, case.y, problem.folds.units[case.rows], problem.seed)
        if heard is not None:
            counts = np.bincount(case.first, minlength=self.n_classes).clip(min=1)[:, None]
            self.typical_answer = totals(case.first, heard, self.n_classes) / counts
        rival = Finding.counted(judged(model.predict(rows), case.y), np.ones(len(pool), bool), pool)
        low, high = model.interval(rows.some(np.flatnonzero(pool)), case.y[pool], rival.share.rate, case.is_picked)
        log_odds = model.evidence - np.log(finding.judgement.truth[model.checked, case.y[model.checked]] + 1e-9).sum()
        self.chance = rival_chance(log_odds := case.rival_odds(finding, log_odds))
        return finding.beside(
            rival._replace(share=rival.share._replace(low=low, high=high)), log_odds, self._given(case)
        )

    def judge_new(self, new: NewRows, y: np.ndarray, judgement: Judgement) -> Judgement:
        """Amend the experts' judgement of new rows, each of which has one answer from a typical annotator."""
        if not self.chance:
            return judgement
        said = sparse.csr_array((np.ones(len(y)), (np.arange(len(y)), y)), (len(y), self.n_classes))
        heard = None if self.typical_answer is None else self.typical_answer[y]
        rows = Testimony(np.nan_to_num(self.views.predict(new)[:-1]), new.linear_features, said, heard)
        return averaged(judgement, judged(self.model.predict(rows), y), self.chance)
