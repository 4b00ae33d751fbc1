"""KNN-Shapley."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from scipy import sparse
from tqdm.auto import tqdm

from skvalue._sklearn import StrOptions
from skvalue.audit import LabelAuditor
from skvalue.base import COUNT
from skvalue.data import Problem, Split
from skvalue.data.rows import sample
from skvalue.games.base import GameValuator
from skvalue.games.dul import DULShapley
from skvalue.games.game import Estimate, Game
from skvalue.games.neighbours import Neighbours
from skvalue.utility.parallel import threaded_map

MAX_CELLS = 2e8  # when cross-fitting, only so many pairs are used; the folds' judges are then a sample
LIKE_SCALES = 10  # the largest column may spread this many times as far as the median one
SOURCE_SUBSETS = 4096  # exact up to twelve sources


class KNNShapley(GameValuator):
    """Exact Shapley values under a nearest-neighbour model, with no fits at all.

    The cost is one sort of the training rows for each validation row. With ``sources`` the same utility is
    enumerated for up to twelve of them, and learned as in :class:`DULShapley` for more.

    Parameters
    ----------
    n_neighbors : int, default=5
    variant : {"soft_label", "original"}, default="soft_label"
        In classification, a subset is worth the share of its up to k nearest rows that have the right label, and the
        empty set one over the number of classes; the original form divides by k and starts from zero. In regression
        it is worth minus the squared error of their mean, and the empty set predicts the mean target.
    features : {"auto", "raw", "encoded"}, default="auto"
        Measure Euclidean distance on X as it is, or on skvalue's unit-free encoding. "auto" takes X as it is when its
        columns are numeric, complete and of like scales.
    n_jobs : int, default=None
        Threads for the sorts. None is as many as torch has.
    auditor, cv, task, device, random_state, verbose
        As in :class:`~skvalue.games.base.SampledGame`. Cross-fitting on more than about 15,000 rows judges by a
        sample of each fold.

    References
    ----------
    Jia et al., "Efficient Task-Specific Data Valuation for Nearest Neighbor Algorithms", VLDB 2019.

    Wang and Jia, "A Note on Efficient Task-Specific Data Valuation for Nearest Neighbor Algorithms", 2023.

    Examples
    --------
    >>> from skvalue import KNNShapley
    >>> knn = KNNShapley(n_neighbors=1).fit([[0], [1], [9]], ["a", "b", "b"], X_val=[[0.2]], y_val=["a"])
    >>> knn.values_.round(3).tolist()
    [0.833, -0.167, -0.167]
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **GameValuator._parameter_constraints,
        "n_neighbors": [COUNT],
        "variant": [StrOptions({"soft_label", "original"})],
        "features": [StrOptions({"auto", "raw", "encoded"})],
        "n_jobs": [Integral, None],
    }

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        variant: str = "soft_label",
        features: str = "auto",
        auditor: LabelAuditor | str | None = "auto",
        cv: Any = None,
        task: str = "auto",
        n_jobs: int | None = None,
        device: Any = "cpu",
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.variant = variant
        self.features = features
        self.auditor = auditor
        self.cv = cv
        self.task = task
        self.n_jobs = n_jobs
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def _points(self, problem: Problem) -> Any:
        raw = problem.numbers if self.features != "encoded" else None
        if raw is None and self.features == "raw":
            raise ValueError("features='raw' needs numeric X without missing values. Use features='auto'.")
        if raw is None or sparse.issparse(raw):
            return (problem.features if raw is None else raw).astype(float)
        spread = raw[:: len(raw) // 2000 + 1].std(axis=0)
        if self.features == "auto" and spread.any() and spread.max() > LIKE_SCALES * np.median(spread[spread > 0]):
            return problem.features.astype(float)
        return raw - raw.mean(axis=0, dtype=float)

    def _play(self, problem: Problem, players: list[np.ndarray]) -> Iterator[tuple[Estimate, np.ndarray]]:

        points, self.n_fits_, self.n_failed_fits_ = self._points(problem), 0, 0
        for (train, judges), owners in zip(problem.splits, players, strict=True):
            if not len(problem.reference):
                judges = sample(judges, max(int(MAX_CELLS / len(train) / len(players)), 20), problem.seed)
            model = Neighbours(problem, points, Split(train, judges), self.n_neighbors, self.variant == "original")
            if problem.sources is not None:
                game = Game(owners.max() + 1, model.source_utility(owners), SOURCE_SUBSETS, problem.seed)
                yield DULShapley()._solve(game), game.ends()
                continue
            parts = threaded_map(model.values, model.chunks, self.n_jobs)
            values = sum(tqdm(parts, "KNNShapley", len(model.chunks), disable=not self.verbose), np.zeros(len(train)))
            empty = model.empty @ model.shares
            yield Estimate(values, np.zeros(len(train)), len(judges)), np.array([empty, empty + values.sum()])
