"""Every expert's held-out view of every row: the built-in experts, the user's estimators, and given predictions."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator

from skvalue._typing import Device, Matrix, Table
from skvalue.adapters.copies import repeatable
from skvalue.adapters.fitting import fit_weighted
from skvalue.adapters.wrappers import outputs_of
from skvalue.data import Problem, Split
from skvalue.data.features import FeatureEncoder, as_table, linear_view
from skvalue.data.rows import indexable
from skvalue.evidence.experts import CentroidExpert, Expert, ForestExpert, LinearExpert, Rows
from skvalue.evidence.kernel import KernelExpert, learn_metric
from skvalue.evidence.ranks import NormalScores
from skvalue.runtime.parallel import meanwhile, parallel_map, threads

LOG_FLOOR = 1e-3  # a held-out probability means little below this
VOTE_FLOOR = 0.02  # and a forest's below one vote in so few
MANY_CLASSES, MANY_CELLS = 30, 5_000_000  # beyond both, in classes and rows times classes, leaner experts serve
FILL_ROWS = 5000  # from which a missing view is learned from the others


class NewRows(NamedTuple):
    """Rows that took no part in fitting: as the user gave them, encoded, and embedded."""

    X: Table
    features: Matrix
    embedding: np.ndarray

    @classmethod
    def of(cls, X: Table, encoder: FeatureEncoder) -> "NewRows":
        features = encoder.transform(as_table(X := indexable(X)))
        return cls(X, features, encoder.embed(features))

    @property
    def linear_features(self) -> Matrix:
        return linear_view(self.features, self.embedding)


def _fit_fold(
    estimator: BaseEstimator, X: Table, y: np.ndarray, X_held: Table, classes: np.ndarray | None, seed: int
) -> tuple[BaseEstimator, np.ndarray]:
    model = fit_weighted(estimator, X, y, np.ones(len(y)), classes, seed)
    return model, outputs_of(model, X_held, classes)


class Views:
    """Cross-fits the experts. ``estimators`` may hold "auto" for the built-in ones.

    Views have the shape (n_views, n_rows, n_outputs). They are centred predictions of each class, of the second of two
    classes, or of a target's normal score. The last is the typical error of the row's neighbours.
    """

    def __init__(self, estimators: Sequence[BaseEstimator | str], n_jobs: int | None, device: Device) -> None:
        self.estimators, self.n_jobs, self.device = estimators, n_jobs, device
        self.experts: list[Expert] = []

    def prepare(self, problem: Problem, rows: np.ndarray) -> Rows:
        """Return some rows of a problem as the experts learn from them. A row's weight has no say in its label."""
        y, self.classes, self.seed = problem.y[rows], problem.codec.classes, problem.seed
        self.scale = None if problem.n_classes else NormalScores(y)
        targets = problem.codec.matrix(y) if self.scale is None else self.scale.scores(y)[:, None].astype(np.float32)
        targets = np.ascontiguousarray(targets[:, 1:]) if problem.n_classes == 2 else targets
        self.level, taken = targets.mean(axis=0), slice(None) if len(rows) == len(problem.y) else rows
        position = np.cumsum(np.bincount(rows)) - 1
        splits = [Split(position[train], position[judges]) for train, judges in problem.folds.cross_splits(rows)]
        features = problem.encoding.features if len(rows) == len(problem.y) else problem.encoding.features[rows]
        rest = np.ones(len(rows)), problem.folds.units[taken], splits, problem.folds.given is not None
        return Rows(features, problem.embedding[taken], targets - self.level, *rest)

    def fit_predict(self, problem: Problem, rows: np.ndarray, data: Rows) -> np.ndarray:
        """Return the held-out views of the prepared rows, with NaN for a row that no expert could judge."""
        views = self._built_in(data) if "auto" in self.estimators else []
        self.models: list[list[BaseEstimator]] = []
        for estimator in (estimator for estimator in self.estimators if not isinstance(estimator, str)):
            views += self._read(self._cross_fit(estimator, problem, rows, data.splits))
        self.n_fits = sum(map(len, self.models))
        if problem.inputs.probabilities is not None:
            views += self._read(problem.inputs.probabilities[rows])
        stacked = np.stack(views, dtype=np.float32)
        views.clear()  # with many classes each is large
        whole = np.flatnonzero(~np.isnan(stacked[..., 0]).any(axis=0))[:FILL_ROWS]
        sample = stacked[:, whole].reshape(len(stacked), -1).astype(float)
        self.moments = sample @ sample.T
        stacked = self._filled(stacked)
        return self._with_spread(stacked, self._fit_spread(stacked.mean(axis=0), data, problem.folds.known[rows]))

    def retaught(
        self, problem: Problem, rows: np.ndarray, lesson: np.ndarray, views: np.ndarray
    ) -> tuple[Self, np.ndarray]:
        """Return a copy whose built-in experts learn other targets or shares of classes, and ``views`` with theirs."""
        data, again = copy(self).prepare(problem, rows), copy(self)
        targets = lesson[:, -len(self.level) :] if self.scale is None else self.scale.scores(lesson)[:, None]
        found = again._built_in(replace(data, targets=np.ascontiguousarray(targets - self.level, np.float32)))
        return again, np.concatenate([np.nan_to_num(found), views[len(found) :]], dtype=np.float32)

    def choices(self, views: np.ndarray) -> np.ndarray:
        """The class that each view of each row favours."""
        leads = views + self.level
        return np.asarray(leads[..., 0] > 0.5 if leads.shape[-1] == 1 else leads.argmax(axis=-1))

    def _fit_spread(self, view: np.ndarray, data: Rows, known: np.ndarray) -> np.ndarray:
        """Predict the errors of the mean view. For classes only known rows give that a use."""
        self.spread: Expert | None = None
        if self.scale is not None:
            self.spread = ForestExpert(self.seed + 1, self.n_jobs, rough=True)
            data = replace(data, targets=np.sqrt(np.abs(np.nan_to_num(view - data.targets))))
        elif known.any():
            is_open = ~(known | np.isnan(view[:, 0]))
            self.spread, missed = LinearExpert(self.device), self.choices(view) != self.choices(data.targets)
            data = replace(data, targets=missed[:, None].astype(np.float32), weights=1.0 * is_open)
        else:
            return np.zeros((len(view), 1))
        return np.asarray(np.nan_to_num(self.spread.fit_predict(data), nan=data.targets.mean()))

    def _with_spread(self, views: np.ndarray, spread: np.ndarray) -> np.ndarray:
        spread = np.broadcast_to(spread if self.scale is None else spread**2, views.shape[1:])
        return np.concatenate([views, spread[None]], dtype=np.float32)

    def _built_in(self, data: Rows) -> list[np.ndarray]:
        if data.targets.shape[1] > MANY_CLASSES and data.targets.size > MANY_CELLS:
            metric = np.sqrt(learn_metric(data.embedding, data.targets, data.weights, self.seed))
            labels = data.targets.argmax(axis=1)
            self.experts = [CentroidExpert(labels, len(self.level)), KernelExpert(metric, True, self.n_jobs)]
            return [expert.fit_predict(data) for expert in self.experts]
        linear, forest = LinearExpert(self.device), ForestExpert(self.seed, threads(self.n_jobs))
        line = linear.fit_predict(data)  # first, as torch's threads would wait for the forest's
        with meanwhile(partial(forest.fit_predict, data), self.n_jobs) as trees:
            metric = learn_metric(data.embedding, data.targets, data.weights, self.seed)
            # Few rows can mislead the metric, so one kernel follows it only half-way.
            kernels = KernelExpert(np.sqrt(metric), True, self.n_jobs), KernelExpert(metric, False, self.n_jobs)
            self.experts = [linear, *kernels, forest]
            return [line, *(kernel.fit_predict(data) for kernel in kernels), *self._votes(trees())]

    def _votes(self, view: np.ndarray) -> list[np.ndarray]:
        """The forest's view. Its votes for classes are probabilities."""
        if self.scale is not None:
            return [view]
        votes = (view + self.level).clip(0, 1)
        return self._read(np.c_[1 - votes, votes] if votes.shape[1] == 1 else votes, VOTE_FLOOR)

    def _cross_fit(
        self, estimator: BaseEstimator, problem: Problem, rows: np.ndarray, splits: list[Split]
    ) -> np.ndarray:
        def task(train: np.ndarray, judges: np.ndarray) -> tuple[object, ...]:
            data = (
                problem.inputs.take(train),
                problem.codec.decode(problem.y[train]),
                problem.inputs.take(judges),
                self.classes,
            )
            return repeatable(estimator, self.seed), *data, self.seed

        splits = [Split(*map(np.sort, split)) for split in splits]
        fits = parallel_map(_fit_fold, (task(rows[train], rows[judges]) for train, judges in splits), self.n_jobs)
        self.models.append([model for model, _ in fits])
        total, count = np.zeros((len(rows), max(problem.n_classes, 1))), np.zeros((len(rows), 1))
        for split, (_, outputs) in zip(splits, fits, strict=True):
            total[split.judges] += outputs
            count[split.judges] += 1
        return total / np.where(count > 0, count, np.nan)

    def _read(self, outputs: np.ndarray, floor: float = LOG_FLOOR) -> list[np.ndarray]:
        """Turn a model's outputs into views. Probabilities give two, as some models mean their logarithms."""
        if self.scale is not None:
            return [np.where(np.isnan(outputs), np.nan, self.scale.scores(np.nan_to_num(outputs[:, 0]))[:, None])]
        logs, used = np.log(outputs + floor), slice(-len(self.level), None)
        logs = (logs - logs.mean(axis=1, keepdims=True)) / 4 + 1 / outputs.shape[1]  # on about the same scale
        return [outputs[:, used] - self.level, logs[:, used] - self.level]

    def _filled(self, views: np.ndarray) -> np.ndarray:
        """Replace a row's missing views, in place, by their regression on those that it has."""
        missing = np.isnan(views[..., 0])
        partly = np.flatnonzero(missing.any(axis=0) & ~missing.all(axis=0))
        for gaps in np.unique(missing[:, partly].T, axis=0):
            rows = partly[(gaps == missing[:, partly].T).all(axis=1)]
            slopes = np.linalg.lstsq(self.moments[np.ix_(~gaps, ~gaps)], self.moments[np.ix_(~gaps, gaps)])[0]
            views[np.ix_(gaps, rows)] = np.tensordot(slopes.T, views[np.ix_(~gaps, rows)], 1)
        return views

    def predict(self, new: NewRows) -> np.ndarray:
        views = [expert.predict(new.features, new.embedding) for expert in self.experts]
        if views and isinstance(self.experts[-1], ForestExpert):
            views += self._votes(views.pop())
        for models in self.models:
            views += self._read(np.mean([outputs_of(model, new.X, self.classes) for model in models], axis=0))
        views += [np.full((len(new.embedding), len(self.level)), np.nan)] * (len(self.moments) - len(views))
        stacked = self._filled(np.stack(views, dtype=np.float32))
        spread = np.zeros((1, 1)) if self.spread is None else self.spread.predict(new.features, new.embedding)
        return self._with_spread(stacked, spread)
