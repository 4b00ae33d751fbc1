"""What annotators and checked rows add to the experts' audit of numeric targets."""

import numpy as np
from scipy.special import expit, logit

from skvalue.evidence.case import Case
from skvalue.evidence.findings import Finding
from skvalue.evidence.rates import Judgement
from skvalue.evidence.ratings import Ratings
from skvalue.evidence.regression import ClassRegression, Terms
from skvalue.evidence.sources import SourceRates

N_DRAWS = 200


def rate_ratings(case: Case) -> tuple[Finding, np.ndarray]:
    """Return the consensus of answers that all err a little, and the probability that each answer is wrong."""
    scale, views = case.experts.scale, case.views
    assert scale is not None
    ratings = Ratings(case.votes, scale.targets(views[..., 0]), case.y, ~case.pool)
    if "auto" in case.experts.estimators:
        ratings = Ratings(case.votes, scale.targets(case.retaught(ratings.means)[1][..., 0]), case.y, ~case.pool)
    rivals = (ratings.judge(case.y, factor) for factor in (0.7, 1.4))
    finding = Finding.counted(ratings.judge(case.y), np.ones(len(case.y), bool), case.pool, *rivals)
    return finding, expit(-ratings.log_odds(case.votes.rows, case.votes.labels))


def _judged(case: Case, log_odds: np.ndarray) -> Judgement:
    right, predicted = expit(log_odds), case.finding.judgement.lesson
    return Judgement(log_odds, right, predicted + right[:, None] * (case.first[:, None] - predicted), predicted)


def rate_sources(case: Case, ratios: np.ndarray) -> Finding:
    """``ratios`` says how much likelier each target is for its own row than for any row, if it is right; or is NaN."""
    is_judged = ~np.isnan(ratios[case.votes.rows])
    rows, before = case.votes.rows[is_judged], case.finding
    if not (found := SourceRates(case.votes.annotators[is_judged], ratios[rows], 1)).differ:
        return before
    log_odds, doubted = before.judgement.log_odds.copy(), before.doubted.copy()
    log_odds[rows], doubted[rows] = np.log(ratios[rows]) - logit(found.rates), found.erring
    rivals = (_judged(case, log_odds + shift) for shift in (-0.5, 0.5))
    return Finding.counted(_judged(case, log_odds), doubted, case.pool, *rivals)


def check_targets(case: Case, finding: Finding) -> Finding:
    """Set a finding against its own odds, shifted and scaled to suit the checked rows."""
    own, checked = finding.judgement.log_odds.clip(-20, 20), case.checked
    scores = [np.c_[np.zeros(len(own)), own - np.median(own)]]
    is_right = case.first[checked] == case.y[checked]
    model = ClassRegression(Terms.of([(1, 0.5)], (np.eye(2)[None, :, 1:], 3, 3)))
    model.fit([scores[0][checked]], None, np.eye(2)[is_right.astype(int)])
    rival = Finding.counted(_judged(case, model.logits(scores, None)[:, 1]), np.ones(len(own), bool), case.pool)
    some = [scores[0][case.pool][:: len(own) // 5000 + 1]]
    rates = [expit(-model.logits(some, None, point)[:, 1]).mean() for point in model.draws(N_DRAWS, case.problem.seed)]
    low, high = np.quantile(rates, [0.025, 0.975]) + np.subtract(rival.share[1:3], rival.share.rate) / 2
    rival = rival._replace(share=rival.share._replace(low=max(low, 0), high=min(high, 1)))
    log_odds = model.evidence + np.logaddexp(0, np.where(is_right, -1, 1) * own[checked]).sum()
    return finding.beside(rival, case.rival_odds(finding, log_odds), rival.judgement.lesson)
