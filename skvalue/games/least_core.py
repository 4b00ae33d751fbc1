"""The least core, by linear programming."""

import numpy as np
from scipy.optimize import nnls

from skvalue.games.game import Estimate, Game
from skvalue.games.learned.sample import Sample
from skvalue.games.learned.semivalues import SHAPLEY
from skvalue.games.learning import make_surrogate
from skvalue.games.sampling import all_utilities, bits, by_size, with_complements
from skvalue.games.semivalue import LearningGame

MAX_PLAYERS = 1000  # the programme is dense, and its time about cubic
FAR = 1e6  # in units of the largest need
PREDICTED_BLOCK = 2**30  # the block of 4,096 further subsets that a surrogate predicts; no real sample reaches it


def least_core(masks: np.ndarray, gains: np.ndarray, total: float) -> np.ndarray:
    """Share ``total`` so that the worst shortfall of a subset is least; of such shares, return the most even."""
    n = masks.shape[1]
    # In terms of the distances from equal shares, which sum to zero, the equality constraint goes away.
    members, needs = masks - masks.mean(axis=1, keepdims=True), gains - total * masks.mean(axis=1)
    unit = np.abs(needs).max(initial=0)
    if not unit:
        return np.full(n, total / n)
    # Of the points (distances, worst shortfall) that meet every need, the nearest to one far below zero has the least
    # shortfall, and then the least distances. Lawson and Hanson find it by least squares.
    system, aim = np.vstack([members.T, np.ones(len(needs)), needs / (unit * FAR) + 1]), np.eye(n + 2)[-1]
    tried = np.argsort(-needs)[: 3 * n]
    while True:  # few needs bind, so they are taken in only as they are broken
        residual = system[:, tried] @ nnls(system[:, tried], aim, maxiter=50 * len(tried))[0] - aim
        excess = -residual @ system
        broken = np.setdiff1d(np.flatnonzero(excess > 1e-8 / FAR), tried)
        if not len(broken):
            break
        tried = np.r_[tried, broken[np.argsort(-excess[broken])[:n]]]
    distances = -unit * FAR * residual[:n] / residual[-1]
    return total / n + distances - distances.mean()


class LeastCore(LearningGame):
    """Shares of the full gain that leave no subset much worse off than it would be alone.

    Each sampled subset is one constraint of a linear programme; a surrogate adds predicted ones. Ties go to the most
    even shares. It takes at most 1,000 players, and has standard errors only when it is exact.

    Parameters
    ----------
    estimator : estimator, default=None
        The model whose score is shared out. Plain ``LogisticRegression`` and ``Ridge`` are solved in batches, as is the
        built-in predictor that None stands for: a linear model with a few kernel features. Any other is refitted
        through joblib.
    scoring : str or callable, default=None
        Any scikit-learn scorer. None is accuracy or R² for your own estimator. For the built-in one it is the Brier
        score, or R² on a target whose tails are pulled in, so that a few extreme rows do not decide every value.
    surrogate : {"size_aware", "indicator", "deep_sets"}, surrogate or regressor, default=None
        Learn the utility with this model. A bare regressor sees subsets as indicator vectors.
    max_fits : int, default=None
        The most fits of ``estimator``, over all workers and folds. If every subset fits in it, values are exact. None
        is 2,000 for a batched model and 500 for another, and less on large data.
    max_time : float, default=None
        Seconds after which no further fits start. The values use the fits made so far.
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
    Yan and Procaccia, "If You Like Shapley Then You'll Love the Core", AAAI 2021.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from skvalue import LeastCore
    >>> X, y = load_iris(return_X_y=True)
    >>> y[::10] = (y[::10] + 1) % 3
    >>> game = LeastCore(random_state=0).fit(X, y)
    >>> bool(abs(game.values_.sum() - (game.full_score_ - game.empty_score_)) < 1e-9)
    True
    """

    def _budget(self, n_players: list[int], n_rows: int, is_fast: bool) -> int:
        if max(n_players) > MAX_PLAYERS:
            raise ValueError(
                f"LeastCore takes at most {MAX_PLAYERS} players, and there are {max(n_players)}. Use DULShapley, or "
                "pass sources."
            )
        return super()._budget(n_players, n_rows, is_fast)

    def _solve(self, game: Game) -> Estimate:
        n, (empty, full) = game.n_players, game.ends()
        if (utilities := all_utilities(game)) is not None:
            values = least_core(bits(np.arange(1, 2**n - 1), n), utilities[1:-1] - empty, full - empty)
            return Estimate(values, np.zeros(n), len(utilities))
        # Small subsets have the most to complain of, and their complements keep the programme bounded.
        chances = np.r_[0, 1 / np.arange(1, n), 0]
        packed, scores = game.collect("pairs", with_complements(by_size(game, chances), n))
        sample = Sample(packed, scores, n, chances, np.arange(len(scores)) // 2)
        masks, score = sample.masks(), None
        if self.surrogate is not None:
            surrogate = make_surrogate(self.surrogate, n)
            score = surrogate.cross_fit(sample, game, SHAPLEY).score(sample)
            packed = with_complements(by_size(game, chances, PREDICTED_BLOCK), n)(0)
            further = Sample(packed, np.zeros(len(packed)), n, chances, np.arange(len(packed)))
            predicted = surrogate.fit(sample, game).predict(further).clip(scores.min(), scores.max())
            masks, scores = np.vstack([masks, further.masks()]), np.r_[scores, predicted]
        return Estimate(least_core(masks, scores - empty, full - empty), None, len(sample), score)
