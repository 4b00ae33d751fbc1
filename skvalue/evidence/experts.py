"""Cheap and different regressors, each of which predicts every training row without having seen it.

An expert's ``fit_predict`` returns its view, of shape (n_rows, n_outputs), with NaN for rows that it could not judge,
and its ``predict`` returns the same view of new rows.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from sklearn import config_context
from sklearn.tree import DecisionTreeRegressor
from sklearn.utils.extmath import safe_sparse_dot

from skvalue._sklearn import Tree
from skvalue._typing import Device, Matrix
from skvalue.data import Problem, Split
from skvalue.data.features import linear_view
from skvalue.data.folds import deal, hold_out_each, runs
from skvalue.runtime.parallel import threaded_map
from skvalue.solvers.design import to_tensor
from skvalue.solvers.linear import BatchedLinear, mean_square_norm

N_TREES, FEWEST_TREES = 48, 24  # each judges two rows in three; large data needs fewer, as its leaves are purer
N_BAGS = 3  # a tree is grown on one part of so many; all the parts then fill its leaves
BAG_CELLS = 1_000_000  # rows times features for one tree; bounds the time on large data
LEAF_ROWS = 3  # of the bag; a leaf of three can outvote one wrong label
ROUGH_LEAF_ROWS = 8
MAX_SPLIT_OUTPUTS = 8  # with more classes, each tree splits on this many random mixtures of them
MAX_TREE_OUTPUTS = 20_000_000  # numbers kept in all leaves, which matters with many classes


@dataclass
class Rows:
    """What experts learn from. ``custom`` says that ``splits`` bind every expert."""

    features: Matrix
    embedding: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    units: np.ndarray
    splits: list[Split]
    custom: bool = False

    @classmethod
    def of(
        cls, problem: Problem, rows: np.ndarray, targets: np.ndarray, weights: np.ndarray, in_runs: bool = False
    ) -> "Rows":
        """Some rows of a problem, in five folds. Folds of consecutive rows, ``in_runs``, bind every expert."""
        units = np.unique(problem.folds.units[rows], return_inverse=True)[1]
        strata = problem.folds.strata[rows]
        folds = runs(units, strata, 5) if in_runs else deal(units, strata, 5, np.random.default_rng(problem.seed))
        features = problem.encoding.features[rows], problem.embedding[rows]
        return cls(*features, targets, weights / weights.mean(), units, hold_out_each(folds), in_runs)


class Expert(Protocol):
    def fit_predict(self, rows: Rows) -> np.ndarray: ...

    def predict(self, features: Matrix, embedding: np.ndarray) -> np.ndarray: ...


def _mean(total: np.ndarray, count: np.ndarray) -> np.ndarray:
    return total / np.where(count > 0, count, np.nan).astype(np.float32)[:, None]


def totals(keys: np.ndarray, values: np.ndarray, size: int) -> np.ndarray:
    """Sum the lines of ``values`` by key."""
    members = sparse.csc_array((np.ones(len(keys), values.dtype), keys, np.arange(len(keys) + 1)), (size, len(keys)))
    return np.asarray(members @ values)


class _Judged(NamedTuple):
    tree: Tree
    means: np.ndarray  # of each leaf
    judged: np.ndarray
    predicted: np.ndarray  # zero where a row is not judged


class ForestExpert:
    """A random forest in which a tree judges the units that it was not grown on, each by the others in its leaf.

    ``rough`` is for a quantity that varies slowly.
    """

    def __init__(self, seed: int, n_jobs: int | None, rough: bool = False) -> None:
        self.seed, self.n_jobs, self.rough = seed, n_jobs, rough

    def _grow(self, rows: Rows, bag: np.ndarray, rng: np.random.Generator) -> Tree:
        targets, width = rows.targets[bag].astype(float), rows.embedding.shape[1]
        leaf = max(ROUGH_LEAF_ROWS if self.rough else LEAF_ROWS, targets.size * N_TREES // MAX_TREE_OUTPUTS)
        if targets.shape[1] > MAX_SPLIT_OUTPUTS:
            targets = targets @ rng.normal(size=(targets.shape[1], MAX_SPLIT_OUTPUTS))
        tried = max(width**0.5, min(width, 3), min(width / 3, 16) * (targets.shape[1] == 1))
        state = np.random.RandomState(rng.bit_generator)  # seeding one takes as long as growing a small tree
        tree = DecisionTreeRegressor(max_features=round(tried), min_samples_leaf=leaf, random_state=state)
        with config_context(skip_parameter_validation=True):
            return tree.fit(rows.embedding[bag], targets, rows.weights[bag] + 1e-9, check_input=False).tree_

    def _judge(self, rows: Rows, sums: np.ndarray, shared: np.ndarray, number: int) -> _Judged:
        """``sums`` holds the weighted targets and the weights, and ``shared`` the rows that are not alone in a unit."""
        n_rows, width = rows.embedding.shape
        share = min(1 / N_BAGS, max(BAG_CELLS / width, 5000) / n_rows)
        lots = np.random.default_rng([self.seed, number // N_BAGS]).random(rows.units.max() + 1)[rows.units]
        counted, bag = rows.weights > 0, (lots + number / N_BAGS) % 1 < share
        judged = ~bag
        if rows.custom or not (bag & counted).any():
            split = rows.splits[number % len(rows.splits)]
            counted, judged = (np.bincount(part, minlength=n_rows) > 0 for part in split)
            sums, bag = sums * counted[:, None], bag if (bag & counted).any() else counted
        tree = self._grow(rows, np.flatnonzero(bag & counted), np.random.default_rng([self.seed, number, 1]))
        leaves = tree.apply(rows.embedding)
        leaf_sums = totals(leaves, sums, tree.node_count) + 1e-9
        others = leaf_sums.take(leaves, axis=0) - sums
        if len(shared):
            mates, kinds = pd.factorize(rows.units[shared] * tree.node_count + leaves[shared])
            others[shared] = leaf_sums[leaves[shared]] - totals(mates, sums[shared], len(kinds))[mates]
        judged &= others[:, -1] > 1e-6 * leaf_sums[leaves, -1]
        predicted = others[:, :-1] * (judged / np.maximum(others[:, -1], 1e-9))[:, None]
        return _Judged(tree, leaf_sums[:, :-1] / leaf_sums[:, -1:], judged, predicted)

    def fit_predict(self, rows: Rows) -> np.ndarray:
        n_rows = len(rows.targets)
        n_trees = FEWEST_TREES if self.rough else np.clip(N_TREES * 15_000 // n_rows, FEWEST_TREES, N_TREES)
        n_trees = max(n_trees, rows.custom * len(rows.splits))
        sums = np.c_[rows.targets, np.ones(n_rows, np.float32)] * rows.weights.astype(np.float32)[:, None]
        judge = partial(self._judge, rows, sums, np.flatnonzero(np.bincount(rows.units)[rows.units] > 1))
        total, count, self.trees = np.zeros_like(rows.targets), np.zeros(n_rows), []
        # Small trees spend their time in Python, where threads only wait for each other.
        for part in threaded_map(judge, range(n_trees), self.n_jobs if rows.embedding.size > 50_000 else 1):
            self.trees.append((part.tree, part.means))
            total += part.predicted
            count += part.judged
        return _mean(total, count)

    def predict(self, features: Matrix, embedding: np.ndarray) -> np.ndarray:
        return np.asarray(sum(means[tree.apply(embedding)] for tree, means in self.trees)) / len(self.trees)


class LinearExpert:
    """Cross-fitted ridge regression on all the features, which for text are the words themselves."""

    def __init__(self, device: Device) -> None:
        self.device = device

    def fit_predict(self, rows: Rows) -> np.ndarray:
        X = linear_view(rows.features, rows.embedding)
        solver = BatchedLinear(X, rows.targets, logistic=False, penalty=mean_square_norm(X), device=self.device)
        total, count, fits = np.zeros_like(rows.targets), np.zeros(len(rows.targets)), []
        batch = max(1, 2**24 // rows.targets.size)
        for start in range(0, len(rows.splits), batch):
            splits = rows.splits[start : start + batch]
            weights = np.zeros((len(splits), len(count)), np.float32)
            for line, split in zip(weights, splits, strict=True):
                line[split.train] = rows.weights[split.train] + 1e-6
            fits.append(solver.solve(to_tensor(weights, self.device))[0])
            for predicted, split in zip(solver.design.forward(fits[-1]).cpu().numpy(), splits, strict=True):
                total[split.judges] += predicted.T[split.judges]
                count[split.judges] += 1
        self.slopes, self.intercepts = solver.coordinates.original(torch.cat(fits).mean(0))
        return _mean(total, count)

    def predict(self, features: Matrix, embedding: np.ndarray) -> np.ndarray:
        return linear_view(features, embedding) @ self.slopes.T + self.intercepts


class CentroidExpert:
    """Linear discriminant scores from cross-fitted class means: one product, however many classes there are."""

    def __init__(self, y: np.ndarray, n_classes: int) -> None:
        self.y, self.n_classes = y, n_classes

    def _fit(self, X: Matrix, y: np.ndarray) -> None:
        members = sparse.csr_array((np.ones(len(y), np.float32), (y, np.arange(len(y)))), (self.n_classes, len(y)))
        counts, centre = members.sum(axis=1)[:, None], np.ravel(X.mean(axis=0))
        self.slopes = means = (safe_sparse_dot(members, X, dense_output=True) - counts * centre) / (counts + 1)
        if not sparse.issparse(X):
            some = slice(None, None, len(y) // 20_000 + 1)
            within = np.atleast_2d(np.cov((X[some] - means[y[some]]).T))
            within.flat[:: len(within) + 1] += 0.1 * within.diagonal().mean() + 1e-9
            self.slopes = np.linalg.solve(within, means.T).T.astype(np.float32)
        lengths = np.einsum("kd,kd->k", self.slopes, means)
        self.slopes = self.slopes / (unit := np.median(lengths) + 1e-9)  # a row's own class leads by about one
        self.intercepts = -lengths / unit / 2 - self.slopes @ centre

    def _scores(self, X: Matrix) -> np.ndarray:
        scores = np.asarray(X @ self.slopes.T + self.intercepts, np.float32)
        return np.asarray(np.subtract(scores, scores.mean(axis=1, keepdims=True), out=scores))

    def fit_predict(self, rows: Rows) -> np.ndarray:
        X, predicted = linear_view(rows.features, rows.embedding), np.full_like(rows.targets, np.nan)
        for train, judges in rows.splits:
            self._fit(X[train], self.y[train])
            predicted[judges] = self._scores(X[judges])
        return predicted

    def predict(self, features: Matrix, embedding: np.ndarray) -> np.ndarray:
        return self._scores(linear_view(features, embedding))


class BoostedExpert:
    """Cross-fitted boosted trees, which follow sharp effects better than the smoother experts."""

    def __init__(self, depth: int, n_rounds: int, rate: float) -> None:
        self.depth, self.n_rounds, self.rate = depth, n_rounds, rate

    def fit_predict(self, rows: Rows) -> np.ndarray:
        import xgboost

        # Wide or many-class data gets a share of the columns for each tree, which bounds the time.
        share = min(1, 64 / (rows.embedding.shape[1] * rows.targets.shape[1]))
        settings = {"max_depth": self.depth, "eta": self.rate, "max_bin": 128, "nthread": 1, "colsample_bytree": share}
        predicted, self.boosters = np.full_like(rows.targets, np.nan), []
        for train, judged in rows.splits:
            data = xgboost.DMatrix(rows.embedding[train], rows.targets[train], weight=rows.weights[train], nthread=1)
            self.boosters.append(xgboost.train(settings, data, self.n_rounds))
            predicted[judged] = self.boosters[-1].inplace_predict(rows.embedding[judged]).reshape(len(judged), -1)
        return predicted

    def predict(self, features: Matrix, embedding: np.ndarray) -> np.ndarray:
        outputs = np.mean([booster.inplace_predict(embedding) for booster in self.boosters], axis=0)
        return outputs.reshape(len(embedding), -1)
