"""Cheap and different regressors, each of which predicts every training row without having seen it.

An expert's ``fit_predict`` returns its view, of shape (n_rows, n_outputs), with NaN for rows that it could not judge,
and its ``predict`` returns the same view of new rows.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np
import torch
from sklearn import config_context
from sklearn.tree import DecisionTreeRegressor

from skvalue.data import Problem, Split
from skvalue.data.features import linear_view
from skvalue.data.folds import deal, hold_out_each
from skvalue.utility.design import to_tensor
from skvalue.utility.linear import BatchedLinear, mean_square_norm
from skvalue.utility.parallel import threaded_map

N_TREES = 96  # a row is out of bag for about 38, beyond which ranking hardly improves
ROUGH_TREES = 32
LARGE_DATA_SHARE = 0.5  # of the trees; large data needs fewer, as its leaves are purer
BAG_SHARE = 0.6
BAG_CELLS = 1_000_000  # rows times features for one tree; bounds the time on large data
LEAF_ROWS = 3  # a leaf of three can outvote one wrong label
FINE_ROWS = 1500  # in a bag, up to which a tree is grown in full detail
MAX_TREE_OUTPUTS = 20_000_000  # numbers kept in all leaves, which matters with many classes


@dataclass
class Rows:
    """What experts learn from. ``custom`` says that ``splits`` are the user's, and bind every expert."""

    features: Any
    embedding: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    units: np.ndarray
    splits: list[Split]
    custom: bool = False

    @classmethod
    def of(cls, problem: Problem, rows: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> "Rows":
        """Some rows of a problem, in five folds."""
        units = np.unique(problem.units[rows], return_inverse=True)[1]
        folds = deal(units, problem.strata[rows], 5, np.random.default_rng(problem.seed))
        splits = [Split(*split) for split in hold_out_each(folds)]
        return cls(problem.features[rows], problem.embedding[rows], targets, weights / weights.mean(), units, splits)


class Expert(Protocol):
    def fit_predict(self, rows: Rows) -> np.ndarray: ...

    def predict(self, features: Any, embedding: np.ndarray) -> np.ndarray: ...


def _mean(total: np.ndarray, count: np.ndarray) -> np.ndarray:
    return total / np.where(count > 0, count, np.nan).astype(np.float32)[:, None]


def _leaf_means(tree: Any, points: np.ndarray) -> np.ndarray:
    return np.asarray(tree.predict(points)).reshape(len(points), -1)


class ForestExpert:
    """Out-of-bag predictions of a random forest, bagged by unit. ``rough`` is for a quantity that varies slowly."""

    def __init__(self, seed: int, n_jobs: int | None, rough: bool = False) -> None:
        self.seed, self.n_jobs, self.rough = seed, n_jobs, rough

    def _grow(self, rows: Rows, targets: np.ndarray, number: int) -> tuple[Any, np.ndarray, np.ndarray]:
        rng = np.random.default_rng([self.seed, number])
        n_rows, width = rows.embedding.shape
        share = min(BAG_SHARE, max(BAG_CELLS / width, 5000) / n_rows)
        bag = (rng.random(rows.units.max() + 1) < share)[rows.units]
        train, judged = np.flatnonzero(bag), np.flatnonzero(~bag)
        if rows.custom or not rows.weights[train].any() or not len(judged):
            allowed, judged = rows.splits[number % len(rows.splits)]
            train = allowed[bag[allowed]] if rows.weights[allowed[bag[allowed]]].any() else allowed
        # With many rows, classes are told apart as well by larger leaves and from fewer features, in less time.
        coarse = 3 if self.rough else np.clip(len(train) / FINE_ROWS, 1, 2) if targets.shape[1] > 1 else 1
        leaf = int(max(LEAF_ROWS * coarse, len(train) * targets.shape[1] * N_TREES / MAX_TREE_OUTPUTS))
        tried = max(width**0.5, min(width / 3, 16)) if targets.shape[1] == 1 else width**0.5
        tried = max(tried / min(coarse, 2), min(tried, 3))
        tree = DecisionTreeRegressor(max_features=round(tried), min_samples_leaf=leaf, random_state=rng.integers(2**31))
        with config_context(skip_parameter_validation=True):
            tree.fit(rows.embedding[train], targets[train], rows.weights[train], check_input=False)
        return tree.tree_, judged, _leaf_means(tree.tree_, rows.embedding[judged])

    def fit_predict(self, rows: Rows) -> np.ndarray:
        n_rows = len(rows.targets)
        n_trees = (ROUGH_TREES if self.rough else N_TREES) * np.clip(10_000 / n_rows, LARGE_DATA_SHARE, 1)
        n_trees = max(int(n_trees), rows.custom * len(rows.splits))
        total, count, self.trees = np.zeros_like(rows.targets), np.zeros(n_rows), []
        targets = rows.targets.astype(float)
        # Small trees spend their time in Python, where threads only wait for each other.
        n_jobs = self.n_jobs if rows.embedding.size > 50_000 else 1
        for tree, judged, predicted in threaded_map(partial(self._grow, rows, targets), range(n_trees), n_jobs):
            self.trees.append(tree)
            total[judged] += predicted
            count[judged] += 1
        return _mean(total, count)

    def predict(self, features: Any, embedding: np.ndarray) -> np.ndarray:
        return np.asarray(sum(_leaf_means(tree, embedding) for tree in self.trees)) / len(self.trees)


class LinearExpert:
    """Cross-fitted ridge regression on all the features, which for text are the words themselves."""

    def __init__(self, device: Any) -> None:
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

    def predict(self, features: Any, embedding: np.ndarray) -> np.ndarray:
        return linear_view(features, embedding) @ self.slopes.T + self.intercepts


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

    def predict(self, features: Any, embedding: np.ndarray) -> np.ndarray:
        outputs = np.mean([booster.inplace_predict(embedding) for booster in self.boosters], axis=0)
        return outputs.reshape(len(embedding), -1)
