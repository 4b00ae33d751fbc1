"""Leave-one-out values."""

import time

import numpy as np
from joblib import effective_n_jobs

from skvalue.games.base import SampledGame
from skvalue.games.game import Estimate, Game
from skvalue.games.sampling import block_size
from skvalue.runtime.parallel import workers
from skvalue.utility.masks import pack

MAX_CELLS = 1e9  # fits times rows
MAX_SECONDS = 3600.0  # unless max_time allows more
INSTEAD = "Use InfluenceFunction, which approximates it from one fit, or DULShapley."


class LeaveOneOut(SampledGame):
    """The score of all the rows, less the score without one. Copies of a row all come out near zero.

    It needs one fit for each player and fold, and refuses at once when the limits do not allow that.

    Parameters
    ----------
    estimator : estimator, default=None
        The model whose score is shared out. Plain ``LogisticRegression`` and ``Ridge`` are solved in batches, as is the
        built-in predictor that None stands for: a linear model with a few kernel features. Any other is refitted
        through joblib.
    scoring : str or callable, default=None
        Any scikit-learn scorer. None is accuracy or R² for your own estimator. For the built-in one it is the Brier
        score, or R² on a target whose tails are pulled in, so that a few extreme rows do not decide every value.
    max_fits : int, default=None
        Refuse to start if more fits are needed.
    max_time : float, default=None
        Refuse to go on if the first fit shows that more seconds are needed. None is an hour.
    warm_start : bool, default=False
        Keep the fits of the last run, finished or interrupted, if the data, ``estimator`` and ``scoring`` are the same.
        With your own ``estimator`` and a reference, also keep those of sources whose rows are unchanged.
    sharing : {"sources", "rows"}, default="sources"
        With ``sources``, who the players are. "rows" pays each source the sum of its rows' values, which splitting it
        under several names cannot change. It needs many more fits.
    auditor : "auto", LabelAuditor or None, default="auto"
        Finds the wrong labels, for the flags and the weights. Its ``cv``, ``n_jobs``, ``device`` and ``random_state``
        follow this estimator's unless they are set. With None, the flags come from the values alone.
    cv : int, splitter or iterable of splits, default=None
        The folds to cross-fit over when there are no trusted or validation rows. None is five stratified folds.
    task : {"auto", "classification", "regression"}, default="auto"
        "auto" follows ``estimator``, else y.
    n_jobs : int, default=None
        Workers for refits, on any joblib back end. The result does not depend on it.
    device : str or torch.device, default="cpu"
        Where batched fits and networks run.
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

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from skvalue import LeaveOneOut
    >>> X, y = load_iris(return_X_y=True)
    >>> y[::10] = (y[::10] + 1) % 3
    >>> game = LeaveOneOut(random_state=0).fit(X, y)
    >>> bool(game.values_[::10].mean() < game.values_.mean())
    True
    """

    _precise = True

    def _budget(self, n_players: list[int], n_rows: int, is_fast: bool) -> int:
        needed = sum(n_players) + len(n_players)
        if needed > (self.max_fits or MAX_CELLS / n_rows):
            raise ValueError(
                f"LeaveOneOut needs {needed} fits here, more than max_fits or its default allows. {INSTEAD}"
            )
        self._n_needed = needed
        return needed

    def _share(self, budget: int, n_players: list[int], number: int) -> int:
        return n_players[number] + 1

    def _solve(self, game: Game) -> Estimate:
        n, (empty, full) = game.n_players, game.ends()
        if n == 1:
            return Estimate(np.array([full - empty]), np.zeros(1), 1)

        def blocks(number: int) -> np.ndarray:
            return pack(np.arange(n) != number * block_size(n) + np.arange(block_size(n))[:, None])

        start = time.perf_counter()
        game.collect("without", blocks, most=1, whole=True)
        seconds = (time.perf_counter() - start) * self._n_needed / effective_n_jobs(workers(self.n_jobs))
        if not game.is_fast and seconds > (self.max_time or MAX_SECONDS):
            raise ValueError(f"LeaveOneOut would take about {seconds:.0f} s, more than max_time allows. {INSTEAD}")
        return Estimate(full - game.collect("without", blocks, most=n, whole=True)[1], np.zeros(n), n)
