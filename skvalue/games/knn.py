"""KNN-Shapley."""

from collections.abc import Iterator
from numbers import Integral
from typing import ClassVar

import numpy as np
from scipy import sparse
from tqdm.auto import tqdm

from skvalue._sklearn import StrOptions
from skvalue._typing import CV, Constraints, Device, Matrix, Seed
from skvalue.audit import LabelAuditor
from skvalue.base import COUNT
from skvalue.data import Problem, Split
from skvalue.data.rows import sample
from skvalue.games.base import GameValuator
from skvalue.games.game import Estimate, Game
from skvalue.games.learned import SizeAwareSurrogate
from skvalue.games.learned.semivalues import SHAPLEY
from skvalue.games.learning import exact_values, values_by_surrogate
from skvalue.games.neighbours import Neighbours
from skvalue.runtime.parallel import threaded_map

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
        How many of a subset's nearest rows vote.
    variant : {"soft_label", "original"}, default="soft_label"
        In classification, a subset is worth the share of its up to k nearest rows that have the right label, and the
        empty set one over the number of classes; the original form divides by k and starts from zero. In regression it
        is worth minus the squared error of their mean, and the empty set predicts the mean target.
    features : {"auto", "raw", "encoded"}, default="auto"
        Measure Euclidean distance on X as it is, or on skvalue's unit-free encoding. "auto" takes X as it is when its
        columns are numeric, complete and of like scales.
    sharing : {"sources", "rows"}, default="sources"
        With ``sources``, who the players are. "rows" pays each source the sum of its rows' values, which splitting it
        under several names cannot change. It needs many more fits.
    auditor : "auto", LabelAuditor or None, default="auto"
        Finds the wrong labels, for the flags and the weights. Its ``cv``, ``n_jobs``, ``device`` and ``random_state``
        follow this estimator's unless they are set. With None, the flags come from the values alone.
    cv : int, splitter or iterable of splits, default=None
        The folds to cross-fit over when there are no trusted or validation rows. None is five stratified folds. On more
        than about 15,000 rows, a sample of each fold judges.
    task : {"auto", "classification", "regression"}, default="auto"
        "auto" follows y.
    n_jobs : int, default=None
        Threads for the sorts. None is as many as torch has.
    device : str or torch.device, default="cpu"
        Where the auditor's linear models are solved.
    random_state : int or RandomState, default=None
        Makes the result repeatable.
    verbose : int, default=0
        Show a progress bar.

    Attributes
    ----------
    values_ : ndarray of shape (n_samples,)
        What each row adds to the score; trusted rows get 0.
    stderr_ : ndarray of shape (n_samples,)
        The standard error that sampling leaves in each value; zero where the value is exact.
    source_values_, source_stderr_ : Series
        With ``sources``, each source's value and its standard error. Where it is the player, its rows share them
        equally.
    full_score_, empty_score_ : float
        The utility of all the rows, and of none.
    n_failed_fits_ : int
        Fits that raised an error. They score as the empty set does.
    surrogate_score_ : float
        Where a surrogate was used, its R² on subsets that it had not seen.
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
    Jia et al., "Efficient Task-Specific Data Valuation for Nearest Neighbor Algorithms", VLDB 2019.

    Wang and Jia, "A Note on Efficient Task-Specific Data Valuation for Nearest Neighbor Algorithms", 2023.

    Examples
    --------
    >>> from skvalue import KNNShapley
    >>> knn = KNNShapley(n_neighbors=1).fit([[0], [1], [9]], ["a", "b", "b"], X_val=[[0.2]], y_val=["a"])
    >>> knn.values_.round(3).tolist()
    [0.833, -0.167, -0.167]
    """

    _parameter_constraints: ClassVar[Constraints] = {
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
        sharing: str = "sources",
        auditor: LabelAuditor | str | None = "auto",
        cv: CV = None,
        task: str = "auto",
        n_jobs: int | None = None,
        device: Device = "cpu",
        random_state: Seed = None,
        verbose: int = 0,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.variant = variant
        self.features = features
        self.sharing = sharing
        self.auditor = auditor
        self.cv = cv
        self.task = task
        self.n_jobs = n_jobs
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def _points(self, problem: Problem) -> Matrix:
        raw = problem.inputs.numbers if self.features != "encoded" else None
        if raw is None and self.features == "raw":
            raise ValueError("features='raw' needs numeric X without missing values. Use features='auto'.")
        if raw is None or sparse.issparse(raw):
            return (problem.encoding.features if raw is None else raw).astype(float)
        some = raw[problem.pool[:: len(problem.pool) // 2000 + 1]]
        spread = some.std(axis=0)
        is_uneven = spread.any() and spread.max() > LIKE_SCALES * np.median(spread[spread > 0])
        if self.features == "auto" and (is_uneven or problem.encoding.encoder.scale.has_outliers):
            return problem.encoding.features.astype(float)
        return raw - some.mean(axis=0, dtype=float)

    def _play(self, problem: Problem, players: list[np.ndarray]) -> Iterator[tuple[Estimate, np.ndarray]]:

        points, self.n_fits_, self.n_failed_fits_ = self._points(problem), 0, 0
        for (train, judges), owners in zip(problem.splits, players, strict=True):
            if not len(problem.reference):
                judges = sample(judges, max(int(MAX_CELLS / len(train) / len(players)), 20), problem.seed)
            model = Neighbours(problem, points, Split(train, judges), self.n_neighbors, self.variant == "original")
            if problem.inputs.sources is not None:
                game = Game(owners.max() + 1, model.source_utility(owners), SOURCE_SUBSETS, problem.seed)
                yield (
                    exact_values(game, SHAPLEY) or values_by_surrogate(game, SHAPLEY, SizeAwareSurrogate()),
                    game.ends(),
                )
                continue
            parts = threaded_map(model.values, model.chunks, self.n_jobs)
            values = sum(tqdm(parts, "KNNShapley", len(model.chunks), disable=not self.verbose), np.zeros(len(train)))
            empty = model.empty @ model.shares
            yield Estimate(values, np.zeros(len(train)), len(judges)), np.array([empty, empty + values.sum()])
