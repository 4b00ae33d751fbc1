"""Greedy k-center selection."""

from typing import ClassVar

import numpy as np
import torch
from sklearn.metrics import pairwise_distances_argmin_min

from skvalue._typing import CV, Constraints, Device, Seed
from skvalue.audit import LabelAuditor
from skvalue.data import Problem
from skvalue.data.rows import sample
from skvalue.selection.base import Subsampler
from skvalue.selection.quotas import choose_by_cell

EXACT_PAIRS = 2e7  # rows times centres; beyond this, space is cut into cells that are covered one by one
CELL_ROWS = 2000


def farthest_first(points: np.ndarray, size: int, given: np.ndarray | None = None) -> np.ndarray:
    """Keep adding the point that is farthest from those chosen. With none ``given``, start from the most central."""
    nearest, is_first = np.full(len(points), np.inf, points.dtype), given is None or not len(given)
    if not is_first:
        nearest = pairwise_distances_argmin_min(points, given)[1].astype(points.dtype) ** 2 / 2
    points = points - points.mean(axis=0)
    halves, chosen = (points**2).sum(axis=1) / 2, np.empty(size, int)
    for step in range(size):
        chosen[step] = best = halves.argmin() if is_first and not step else nearest.argmax()
        np.minimum(nearest, halves + halves[best] - points @ points[best], out=nearest)
        nearest[best] = -np.inf
    return chosen


class KCenterSubsampler(Subsampler):
    """Choose rows so that every row has a chosen one near it, on skvalue's encoding of X.

    It needs no training. It favours the edges of the data, so :class:`CheckSelSubsampler` usually trains better models.

    Parameters
    ----------
    subset_size : float or int, default=0.2
        A share or a count of the untrusted rows. Trusted rows come on top, and the others fill their gaps.
    stratify : bool, default=True
        Cover each class, or each decile of a numeric target, at its share. False is the published form.
    drop_harmful : bool, default=True
        First drop the rows that the auditor flags. False is the published form.
    auditor : "auto", LabelAuditor or None, default="auto"
        Finds the wrong labels, which are flagged. Its ``cv``, ``device`` and ``random_state`` follow this estimator's
        unless they are set. With None, no row is flagged.
    cv : int, splitter or iterable of splits, default=None
        How rows are held out from the auditor's experts. None is five stratified folds.
    task : {"auto", "classification", "regression"}, default="auto"
        "auto" follows y.
    device : str or torch.device, default="cpu"
        Where the auditor's linear models are solved.
    random_state : int or RandomState, default=None
        Makes the result repeatable.
    verbose : int, default=0
        Has no effect, as there is no long loop to report on.

    Attributes
    ----------
    values_ : ndarray of shape (n_samples,)
        The distance from each row to the nearest of a sample of other rows, which is how little they cover it. It is
        negated for flagged rows.
    flagged_ : ndarray of shape (n_samples,)
        Mask of the rows judged harmful. One whose label may yet be right keeps some weight.
    sample_weight_ : ndarray of shape (n_samples,)
        Weights of mean one for y as given, with your own ``sample_weight`` multiplied in.
    sample_indices_ : ndarray
        Sorted positions of the rows with non-zero weight.
    auditor_ : LabelAuditor or None
        The fitted auditor, with the share of wrong labels and the suggested ones.
    trusted_ : ndarray of shape (n_samples,)
        Mask of the trusted rows.
    trusted_weight_ : float
        How many ordinary rows one trusted row counts for.
    donor_indices_ : ndarray of shape (n_samples,)
        After ``fit_transform``, the row of X that stands at each position of the output.
    columns_ : Series
        How skvalue's own models read each column of X, or why they ignore it.
    task_ : str
        "classification" or "regression".
    n_iter_, n_fits_ : int
        Iterations run, and fits of ``estimator`` or the built-in predictor.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray
        Their names, if they are strings.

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

    _parameter_constraints: ClassVar[Constraints] = {**Subsampler._parameter_constraints, "stratify": ["boolean"]}

    def __init__(
        self,
        subset_size: float = 0.2,
        *,
        stratify: bool = True,
        drop_harmful: bool = True,
        auditor: LabelAuditor | str | None = "auto",
        cv: CV = None,
        task: str = "auto",
        device: Device = "cpu",
        random_state: Seed = None,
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
        return self._novelty(problem)

    def _appraise_new(self, problem: Problem) -> tuple[Problem, np.ndarray]:
        problem = self._consult(problem)[1]
        return problem, self._novelty(problem)

    def _novelty(self, problem: Problem) -> np.ndarray:
        points = torch.tensor(problem.embedding[problem.pool])
        others = sample(np.arange(len(points)), 256, problem.seed)
        nearest = [
            torch.cdist(part, points[others]).topk(min(2, len(others)), largest=False)[0] for part in points.split(8192)
        ]
        distances = torch.cat(nearest).double().numpy()
        distances[others, 0] = distances[others, -1]  # a sampled row's nearest is itself
        return np.where(self._harmful(problem, distances[:, 0]), -1, 1) * distances[:, 0]

    def _choose(self, problem: Problem, rows: np.ndarray, values: np.ndarray, size: int) -> np.ndarray:
        both = np.r_[rows, self._given(problem)]
        points, strata = problem.embedding[both], problem.folds.strata[both] * self.stratify

        def choose(cell: np.ndarray, given: np.ndarray, quotas: np.ndarray) -> np.ndarray:
            groups = [
                (cell[strata[cell] == s], q, points[given[strata[given] == s]]) for s, q in enumerate(quotas) if q
            ]
            return np.concatenate([group[farthest_first(points[group], *rest)] for group, *rest in groups])

        cell_rows = np.inf if len(rows) * size <= EXACT_PAIRS else max(CELL_ROWS, 100 * len(rows) / size)
        return choose_by_cell(points, strata[: len(rows)], size, cell_rows, choose)
