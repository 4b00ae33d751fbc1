"""Greedy k-center selection."""

from typing import Any, ClassVar

import numpy as np

from skvalue.audit import LabelAuditor
from skvalue.data import Problem
from skvalue.data.rows import sample
from skvalue.selection.base import Subsampler
from skvalue.selection.quotas import choose_by_cell

EXACT_PAIRS = 2e7  # rows times centres; beyond this, space is cut into cells that are covered one by one
CELL_ROWS = 2000


def farthest_first(points: np.ndarray, size: int) -> np.ndarray:
    """Start from the most central point, and keep adding the one farthest from those chosen."""
    points = points - points.mean(axis=0)
    halves, chosen = (points**2).sum(axis=1) / 2, np.empty(size, int)
    nearest = np.full(len(points), np.inf, points.dtype)
    for step in range(size):
        chosen[step] = best = nearest.argmax() if step else halves.argmin()
        np.minimum(nearest, halves + halves[best] - points @ points[best], out=nearest)
        nearest[best] = -np.inf
    return chosen


class KCenterSubsampler(Subsampler):
    """Choose rows so that every row has a chosen one near it, on skvalue's encoding of X.

    It needs no training. It favours the edges of the data, so :class:`CheckSelSubsampler` usually trains better models.

    Parameters
    ----------
    subset_size : float or int, default=0.2
        A share or a count of the untrusted rows. Trusted rows come on top.
    stratify : bool, default=True
        Cover each class, or each decile of a numeric target, at its share. False is the published form.
    drop_harmful : bool, default=True
        First drop the rows that the auditor flags. False is the published form.
    auditor, cv, task, device, random_state, verbose
        As in :class:`DVRLWeighter`.

    Attributes
    ----------
    values_ : ndarray of shape (n_samples,)
        The distance from each row to the nearest of a sample of other rows, which is how little they cover it. It is
        negated for flagged rows.

    References
    ----------
    Sener and Savarese, "Active Learning for Convolutional Neural Networks: A Core-Set Approach", ICLR 2018.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from skvalue import KCenterSubsampler
    >>> X, y = load_iris(return_X_y=True)
    >>> y[KCenterSubsampler(6, random_state=0).fit(X, y).sample_indices_].tolist()
    [0, 0, 1, 1, 2, 2]
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {**Subsampler._parameter_constraints, "stratify": ["boolean"]}

    def __init__(
        self,
        subset_size: float = 0.2,
        *,
        stratify: bool = True,
        drop_harmful: bool = True,
        auditor: LabelAuditor | str | None = "auto",
        cv: Any = None,
        task: str = "auto",
        device: Any = "cpu",
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self.subset_size = subset_size
        self.stratify = stratify
        self.drop_harmful = drop_harmful
        self.auditor = auditor
        self.cv = cv
        self.task = task
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def _value(self, problem: Problem) -> np.ndarray:
        self.n_iter_, self.n_fits_ = 1, 0
        return self._value_new(problem)

    def _value_new(self, problem: Problem) -> np.ndarray:
        import torch

        points = torch.tensor(problem.embedding[problem.pool])
        others = sample(np.arange(len(points)), 256, problem.seed)
        nearest = [
            torch.cdist(part, points[others]).topk(min(2, len(others)), largest=False)[0] for part in points.split(8192)
        ]
        distances = torch.cat(nearest).double().numpy()
        distances[others, 0] = distances[others, -1]  # a sampled row's nearest is itself
        return np.where(self._harmful(problem, distances[:, 0]), -1, 1) * distances[:, 0]

    def _choose(self, problem: Problem, rows: np.ndarray, values: np.ndarray, size: int) -> np.ndarray:
        points, strata = problem.embedding[rows], problem.strata[rows] * self.stratify

        def choose(cell: np.ndarray, quotas: np.ndarray) -> np.ndarray:
            groups = [(cell[strata[cell] == stratum], quota) for stratum, quota in enumerate(quotas) if quota]
            return np.concatenate([group[farthest_first(points[group], quota)] for group, quota in groups])

        cell_rows = np.inf if len(rows) * size <= EXACT_PAIRS else max(CELL_ROWS, 100 * len(rows) / size)
        return choose_by_cell(points, strata, size, cell_rows, choose)
