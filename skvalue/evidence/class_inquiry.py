"""What annotators and checked rows add to the experts' audit of class labels."""

import numpy as np
from scipy import sparse
from scipy.special import logsumexp, softmax

from skvalue.evidence.annotators import Annotators, Hearing, chances_of_erring
from skvalue.evidence.case import Case
from skvalue.evidence.checked import CheckedModel, Testimony
from skvalue.evidence.experts import totals
from skvalue.evidence.findings import Finding, averaged, judged, rival_chance
from skvalue.evidence.hidden import Typicality
from skvalue.evidence.label_noise import SURE
from skvalue.evidence.rates import Judgement
from skvalue.evidence.views import NewRows

SURENESS = 0.5, 2.0  # how much answers repeat each other cannot be seen, so an interval spans these powers of the odds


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
        k, said = self.n_classes, case.said()
        finding, hearing = case.finding, None
        if case.votes.is_crowd or len(np.unique(case.votes.annotators)) > 1:
            if start is None:
                start = softmax(
                    Typicality(views.mean(axis=0))(views.mean(axis=0)) + np.log(2 * k) * said.toarray(), axis=1
                )
                start = np.where(case.pool[:, None], start, self._given(case))
            annotators = Annotators(case.votes, len(case.y), k, case.problem.seed)
            hearing = annotators.fit(views, start, ~case.pool)
            if case.votes.is_crowd:
                finding = self._consensus(case, hearing)
            elif (named := self._sources(case, annotators, hearing, views, start)) is None:
                hearing = None
            else:
                finding = named
        return self._check(case, finding, views, said, hearing) if case.is_informative else finding

    def _consensus(self, case: Case, hearing: Hearing) -> Finding:
        judgements = (
            judged(softmax(power * (hearing.prior + hearing.heard), axis=1), case.y) for power in (1, *SURENESS)
        )
        return Finding.counted(next(judgements), np.ones(len(case.y), bool), case.pool, *judgements)

    def _sources(
        self, case: Case, annotators: Annotators, hearing: Hearing, views: np.ndarray, start: np.ndarray
    ) -> Finding | None:
        """With one answer a row, names count only if they clearly help to predict the answers."""
        votes, nameless = case.votes, annotators.fit(views, start, ~case.pool, is_named=False)
        ours, theirs = (logsumexp(each.prior + each.heard, axis=1)[votes.rows].sum() for each in (hearing, nameless))
        if ours < theirs + SURE or np.bincount(votes.rows).max() > 1:
            return None
        chances, given = np.zeros((len(case.y), 1), np.float32), case.problem.codec.matrix(case.first)
        chances[votes.rows, 0] = chances_of_erring(votes, hearing, annotators.faultless(views, given))[votes.annotators]
        erring = (softmax(hearing.heard + power * hearing.prior, axis=1) for power in (1, *SURENESS))
        judgements = (judged(given + chances.clip(min=1e-3) * (truth - given), case.first) for truth in erring)
        return Finding.counted(next(judgements), chances[:, 0] > 0.5, case.pool, *judgements)

    def _check(
        self, case: Case, finding: Finding, views: np.ndarray, said: sparse.csr_array, hearing: Hearing | None
    ) -> Finding:
        problem, checked, pool = case.problem, np.flatnonzero(case.checked), case.pool
        rows = Testimony(views, problem.encoding.linear_features[case.rows], said, hearing and hearing.heard)
        self.model = model = CheckedModel(rows, checked, case.y, problem.folds.units[case.rows], problem.seed)
        if hearing is not None:
            counts = np.bincount(case.first, minlength=self.n_classes).clip(min=1)[:, None]
            self.typical_answer = totals(case.first, hearing.heard, self.n_classes) / counts
        rival = Finding.counted(judged(model.predict(rows), case.y), np.ones(len(pool), bool), pool)
        low, high = model.interval(rows.some(np.flatnonzero(pool)), case.y[pool], rival.share.rate)
        log_odds = model.evidence - np.log(finding.judgement.truth[model.checked, case.y[model.checked]] + 1e-9).sum()
        self.chance = rival_chance(log_odds)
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
