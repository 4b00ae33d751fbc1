"""Any regressor on the indicator vector of a subset, with exact values for linear models and trees."""

import json
from collections.abc import Iterator
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.ensemble import ExtraTreesRegressor, GradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import RidgeCV
from sklearn.tree import DecisionTreeRegressor
from sklearn.utils.validation import has_fit_parameter

from skvalue._sklearn import LinearModel
from skvalue.adapters.copies import repeatable
from skvalue.adapters.kinds import comes_from
from skvalue.games.learned.base import Players, Surrogate, values_by_orders
from skvalue.games.learned.sample import Sample
from skvalue.games.learned.semivalues import Semivalue

# For each node: its child without the player (-1 at a leaf), its child with the player, that player, and its output.
Tree = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


def _booster_tree(tree: dict[str, list[float]], missing: float) -> Tree:
    """XGBoost sends the value that it takes for missing the node's default way, wherever the threshold lies."""
    thresholds = np.array(tree["split_conditions"])
    goes_left = (np.array(tree["default_left"], bool) if value == missing else value < thresholds for value in (0, 1))
    absent, present = (np.where(side, tree["left_children"], tree["right_children"]) for side in goes_left)
    return absent, present, np.array(tree["split_indices"]), thresholds


def trees_of(model: BaseEstimator) -> list[Tree] | None:
    """Return the trees whose outputs add up to a model's prediction, up to a constant; None for other models."""
    if comes_from(model, "xgboost") and model.objective == "reg:squarederror" and model.booster in (None, "gbtree"):
        trees = json.loads(model.get_booster().save_raw("json"))["learner"]["gradient_booster"]["model"]["trees"]
        return [_booster_tree(tree, model.missing) for tree in trees]
    if isinstance(model, DecisionTreeRegressor):
        members, share = [model], 1.0
    elif isinstance(model, RandomForestRegressor | ExtraTreesRegressor):
        members, share = model.estimators_, 1 / len(model.estimators_)
    elif isinstance(model, GradientBoostingRegressor) and model.init is None:
        members, share = model.estimators_[:, 0], model.learning_rate
    else:
        return None
    return [(t.children_left, t.children_right, t.feature, t.value.ravel() * share) for t in (m.tree_ for m in members)]


def _leaves(tree: Tree) -> Iterator[tuple[float, tuple[int, ...], tuple[int, ...]]]:
    """Yield each leaf's output, the players that it needs present, and those that it needs absent."""
    left, right, features, outputs = (part.tolist() for part in tree)
    pending: list[tuple[int, tuple[int, ...], tuple[int, ...]]] = [(0, (), ())]
    while pending:
        node, present, absent = pending.pop()
        if left[node] < 0:
            yield outputs[node], present, absent
        else:
            pending += [
                (left[node], present, (*absent, features[node])),
                (right[node], (*present, features[node]), absent),
            ]


def tree_values(trees: list[Tree], n_players: int, semivalue: Semivalue) -> np.ndarray:
    """A leaf is a game among the players on its path, each of whom is pivotal for one subset of the others."""
    terms = [
        (player, sign * output, len(present) - (sign > 0), len(present) + len(absent))
        for tree in trees
        for output, present, absent in _leaves(tree)
        for sign, members in ((1, present), (-1, absent))
        for player in members
    ]
    players, outputs, others, involved = np.reshape(terms, (-1, 4)).T
    return np.bincount(players.astype(int), outputs * np.exp(semivalue.log_weight(others, involved)), n_players)


class IndicatorSurrogate(Surrogate):
    """A regressor that sees a subset as a vector of zeros and ones, as in the published Data Utility Learning.

    Parameters
    ----------
    regressor : regressor, default=None
        None is ridge regression. Linear models, decision trees, forests, ``GradientBoostingRegressor`` and XGBoost
        are valued exactly, and any other along random orders.
    detrend : bool, default=True
        Take out the mean utility of each size, and weigh sizes by their spread. False is the published form.
    """

    max_players = 5000

    def __init__(self, regressor: BaseEstimator | None = None, detrend: bool = True) -> None:
        self.regressor = regressor
        self.detrend = detrend

    def fit(self, sample: Sample, players: Players) -> Self:
        self.seed_, self.trend_ = [players.seed, *sample.draws[:5]], sample.trend * self.detrend
        regressor = RidgeCV(np.logspace(-1, 3, 9)) if self.regressor is None else self.regressor
        self.regressor_, targets, params = repeatable(regressor, players.seed), sample.scores, {}
        self.unit_ = float(sample.deviations.std()) or 1.0 if self.detrend else 1.0
        if self.detrend and has_fit_parameter(self.regressor_, "sample_weight"):
            weights = sample.spread[sample.sizes].mean() / sample.spread[sample.sizes]
            params = {"sample_weight": weights / weights.mean()}
        self.regressor_.fit(
            sample.masks().astype(np.float32), (targets - self.trend_[sample.sizes]) / self.unit_, **params
        )
        return self

    def _deviations(self, masks: np.ndarray) -> np.ndarray:
        return np.asarray(self.regressor_.predict(masks.astype(np.float32)), float) * self.unit_

    def predict(self, sample: Sample) -> np.ndarray:
        return self.trend_[sample.sizes] + self._deviations(sample.masks())

    def values(self, semivalue: Semivalue) -> tuple[np.ndarray, np.ndarray | float]:
        n = len(self.trend_) - 1
        if isinstance(self.regressor_, LinearModel):
            return np.ravel(self.regressor_.coef_) * self.unit_, 0.0
        if (trees := trees_of(self.regressor_)) is not None:
            return tree_values(trees, n, semivalue) * self.unit_, 0.0

        def prefix_scores(orders: np.ndarray) -> np.ndarray:
            masks = orders.argsort(axis=1)[:, None] < np.arange(n + 1)[:, None]
            return self._deviations(masks.reshape(-1, n)).reshape(len(orders), -1)

        return values_by_orders(prefix_scores, n, semivalue, self.seed_, cost=n)
