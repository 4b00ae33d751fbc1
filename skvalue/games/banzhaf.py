"""Banzhaf values by maximum sample reuse."""

import numpy as np

from skvalue.games.game import Estimate, Game
from skvalue.games.learned.semivalues import BANZHAF, Semivalue
from skvalue.games.sampling import sample_halves
from skvalue.games.semivalue import SemivalueGame


class DataBanzhaf(SemivalueGame):
    """The mean score of random halves that hold a row, less that of those that do not.

    Every fit informs every row. The values do not sum to the full gain.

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
    Wang and Jia, "Data Banzhaf: A Robust Data Valuation Framework for Machine Learning", AISTATS 2023.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from skvalue import DataBanzhaf
    >>> X, y = load_iris(return_X_y=True)
    >>> y[::10] = (y[::10] + 1) % 3
    >>> game = DataBanzhaf(random_state=0).fit(X, y)
    >>> bool(game.values_[::10].mean() < game.values_.mean())
    True
    """

    def _semivalue(self) -> Semivalue:
        return BANZHAF

    def _sample(self, game: Game) -> Estimate:
        sample = sample_halves(game)
        scores = sample.scores - sample.scores.mean()
        inside, total = sample.player_sums(np.c_[np.ones(len(sample)), scores]).T
        outside = len(sample) - inside
        factors = 1 / np.maximum(inside, 1) + 1 / np.maximum(outside, 1)
        values = total * factors * (inside * outside > 0)
        return Estimate(values, np.maximum(scores.var() - values**2 / 4, 0) * factors, len(sample))
