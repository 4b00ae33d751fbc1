"""How likely each label is to be right, from models that have not seen it."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from skvalue.data import Problem
from skvalue.data.audit import Audit
from skvalue.data.folds import independent
from skvalue.data.rows import sample
from skvalue.evidence.experts import LinearExpert, Rows
from skvalue.evidence.gross import fences
from skvalue.evidence.hidden import HiddenErrors, with_odds
from skvalue.evidence.label_noise import LabelNoise
from skvalue.evidence.rates import Judgement, Share
from skvalue.evidence.regions import MIN_ROWS, Region, find_region
from skvalue.evidence.target_noise import TargetNoise
from skvalue.evidence.verdicts import Verdicts
from skvalue.evidence.views import NewRows, Views

NOISE_ROWS = 4000  # fit a noise model; with more, the model's own flaws would pass for evidence
NOISE_CELLS = 400_000  # rows times classes, which lowers that for many classes
CHUNK_CELLS = 100_000  # rows times classes that are judged at once
MAX_REGIONS = 3
OWN_RULE = 8.0  # nats that a region's own model must gain: it has about six parameters, and the region was picked
BENEFIT = 0.5  # of the common rate is assumed in a region, as a model of so few rows is surer than it should be
GROSS_LOG_ODDS = -10.0

Noise = LabelNoise | TargetNoise


class Seen(NamedTuple):
    """Some rows of a problem, with their views, their labels, and masks of the known and the independent ones."""

    rows: np.ndarray
    views: np.ndarray
    y: np.ndarray
    known: np.ndarray
    independent: np.ndarray

    def some(self, chosen: np.ndarray) -> "Seen":
        return Seen(self.rows[chosen], self.views[:, chosen], *(part[chosen] for part in self[2:]))

    def sample(self, seed: int) -> "Seen":
        """Rows that count as evidence of their own, as far as there are any."""
        parts, most = [], int(np.clip(NOISE_CELLS / self.views.shape[2], NOISE_ROWS / 5, NOISE_ROWS))
        for kind, size in (self.known, most // 2), (~self.known, most):
            best = kind & self.independent
            parts.append(sample(np.flatnonzero(best if best.any() else kind), size, seed))
        return self.some(np.concatenate(parts))

    def with_view(self, view: np.ndarray) -> "Seen":
        return self._replace(views=np.concatenate([view[None], self.views]))

    def in_chunks(self, judge: Callable[[np.ndarray, np.ndarray], Judgement]) -> Judgement:
        """Apply a function of views and labels to a few rows at a time."""
        n_rows, width = self.views.shape[1:]
        size, whole = max(CHUNK_CELLS // width, width), None  # each call builds a table of classes by classes
        for rows in (slice(start, start + size) for start in range(0, n_rows, size)):
            part = judge(self.views[:, rows], self.y[rows])
            kind = np.float32 if width > 1 else float
            whole = whole or Judgement(*np.empty((2, n_rows)), *np.empty((2, n_rows, part.truth.shape[1]), kind))
            for target, found in zip(whole, part, strict=True):
                target[rows] = found
        assert whole is not None
        return whole

    def judged_by(self, noise: Noise) -> Judgement:
        return self.in_chunks(noise.judge)


class LabelEvidence:
    """Cross-fitted experts, stacked under a model of the errors. ``rate`` fixes the share of wrong labels."""

    noise: Noise

    def __init__(self, views: Views, rate: float | None) -> None:
        self.views, self.rate = views, rate
        self.hidden: HiddenErrors | None = None

    def fit(self, problem: Problem) -> tuple[Audit, Seen]:
        """Return the audit and the views. Keep the experts' squared held-out error on each row as ``misfit``."""
        self.seed, self.bounds = problem.seed, (-np.inf, np.inf)
        self.regions: list[tuple[Region, LinearExpert, Noise]] = []
        rows, rate = np.flatnonzero(problem.weights > 0), self.rate
        (seen, targets), verdicts = self._fit_experts(problem, rows, rate), Verdicts(problem)
        if isinstance(self.noise, TargetNoise) and rate != 0:
            affinity, predicted = self.noise.affinity(seen.views, seen.y), seen.views[:-1, :, 0].mean(axis=0)
            self.bounds = fences(seen.y, targets[:, 0], predicted, affinity, seen.known)
        gross = problem.pool[self._is_gross(problem.y[problem.pool])]
        if len(gross):  # these have misled the experts, and moved the ranks of all the others
            rate = rate and max(rate * len(problem.pool) - len(gross), 0) / (len(problem.pool) - len(gross))
            seen, targets = self._fit_experts(problem, np.setdiff1d(rows, gross), rate)
            new = NewRows(problem.inputs.take(gross), problem.encoding.features[gross], problem.embedding[gross])
            verdicts.record(gross, self.judge_new(new, problem.y[gross]), Share(1, 1, 1, 1))
        everything = seen
        while len(self.regions) < MAX_REGIONS and self.noise.belief.rate:
            if (rest := self._set_apart(problem, seen, targets, verdicts)) is None:
                break
            seen, targets = seen.some(rest), targets[rest]
            self.noise = self._fit_noise(seen, rate)
        if problem.n_classes and self.rate is None:
            typical = seen.sample(self.seed)
            self.hidden = HiddenErrors(typical.views[:-1], typical.y)
        shown: list[np.ndarray] = []
        judgement, pool = seen.in_chunks(partial(self._judge, shown=shown)), ~seen.known
        share = self.noise.belief.share_of(expit(-np.concatenate(shown)[pool]))
        verdicts.record(
            seen.rows[pool], judgement if pool.all() else Judgement(*(part[pool] for part in judgement)), share
        )
        return verdicts.close(self.rate), everything

    def _judge(self, views: np.ndarray, y: np.ndarray, shown: list[np.ndarray] | None = None) -> Judgement:
        """Judge with the hidden errors added. ``shown`` gathers the log odds without them."""
        judgement = self.noise.judge(views, y)
        if shown is not None:
            shown.append(judgement.log_odds)
        if self.hidden is None:
            return judgement
        amended = with_odds(judgement, y, self.hidden.odds(views[:-1], y))
        if self.noise.belief.chance < 1 - 1e-9:
            return amended
        return amended._replace(credit=expit(amended.log_odds), lesson=amended.truth)

    def _fit_experts(self, problem: Problem, rows: np.ndarray, rate: float | None) -> tuple[Seen, np.ndarray]:
        """Fit the experts and the noise. Return the rows that could be judged, and what the views predict of them."""
        data = self.views.prepare(problem, rows)
        views = self.views.fit_predict(problem, rows, data)
        errors = np.square(views[:-1].mean(axis=0) - data.targets).sum(axis=1)
        self.misfit = np.bincount(rows, np.nan_to_num(errors), len(problem.y))
        seen = Seen(rows, views, problem.y[rows], problem.folds.known[rows], independent(data.units, errors, self.seed))
        is_judged = ~np.isnan(seen.views[0, :, 0])
        if seen.known[is_judged].all():
            raise ValueError("cv holds out no untrusted row, so none can be judged. Pass a cv that does.")
        seen = seen if is_judged.all() else seen.some(is_judged)
        self.noise = self._fit_noise(seen, rate)
        return seen, data.targets if is_judged.all() else data.targets[is_judged]

    def _is_gross(self, y: np.ndarray) -> np.ndarray:
        return np.asarray((y < self.bounds[0]) | (y > self.bounds[1]))

    def _fit_noise(self, seen: Seen, rate: float | None) -> Noise:
        data = *seen.sample(self.seed)[1:4], rate
        return LabelNoise(*data) if self.views.scale is None else TargetNoise(*data, self.views.scale)

    def _suspect(self, problem: Problem, seen: Seen) -> Region | None:
        """The small group in which most labels seem wrong, or the experts favour different classes."""
        seen = seen.sample(self.seed)
        seen = seen.some(~seen.known)
        trouble = expit(-seen.judged_by(self.noise).log_odds)
        if problem.n_classes:
            choices = self.views.choices(seen.views[:-1])
            trouble[(choices != choices[0]).any(axis=0)] = 1
        return find_region(problem.embedding[seen.rows], trouble)

    def _set_apart(self, problem: Problem, seen: Seen, targets: np.ndarray, verdicts: Verdicts) -> np.ndarray | None:
        """Judge a group with a rule of its own by a model of its own, and return the mask of the other rows."""
        if (region := self._suspect(problem, seen)) is None:
            return None
        inside = region.holds(problem.embedding)[seen.rows]
        group, expert, common = seen.some(inside), LinearExpert(self.views.device), self.noise.belief
        if len(np.unique(problem.folds.units[group.rows])) < MIN_ROWS:
            return None
        own = group.with_view(expert.fit_predict(Rows.of(problem, group.rows, targets[inside], np.ones(len(group.y)))))
        noise, pool = self._fit_noise(own, common.rate * BENEFIT), ~group.known
        gains = noise.affinity(own.views, own.y) - self.noise.affinity(group.views, group.y)
        if gains[pool].sum() < OWN_RULE:
            return None
        if self.rate is None and (free := self._fit_noise(own, None)).belief.interval[0] > common.rate:
            noise = free
        self.regions.append((region, expert, noise))
        judgement = own.some(pool).judged_by(noise)
        verdicts.record(own.rows[pool], judgement, noise.belief.share_of(expit(-judgement.log_odds)))
        return ~inside

    def judge_new(self, new: NewRows, y: np.ndarray) -> Judgement:
        """Judge rows that took no part in fitting."""
        seen = Seen(np.arange(len(y)), np.nan_to_num(self.views.predict(new)), y, *np.zeros((2, len(y)), bool))
        judgement = seen.in_chunks(self._judge)
        for region, expert, noise in reversed(self.regions):  # a row belongs to the first region that holds it
            if (inside := region.holds(new.embedding)).any():
                own = seen.with_view(expert.predict(new.features, new.embedding)).some(inside)
                for whole, some in zip(judgement, own.judged_by(noise), strict=True):
                    whole[inside] = some
        gross = self._is_gross(y)
        judgement.log_odds[gross] = np.minimum(judgement.log_odds[gross], 0) + GROSS_LOG_ODDS
        judgement.credit[gross], judgement.truth[gross] = 0, judgement.lesson[gross]
        return judgement
