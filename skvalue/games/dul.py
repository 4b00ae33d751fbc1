"""Data Utility Learning."""

from typing import ClassVar

from sklearn.base import BaseEstimator

from skvalue._sklearn import StrOptions
from skvalue._typing import CV, Constraints, Device, Scoring, Seed
from skvalue.audit import LabelAuditor
from skvalue.games.game import Estimate, Game
from skvalue.games.learned.base import Surrogate
from skvalue.games.learned.semivalues import SHAPLEY
from skvalue.games.learning import learned_values
from skvalue.games.permutations import check_orders, permutation_values
from skvalue.games.sampling import sample_prefixes, sample_sizes
from skvalue.games.semivalue import SemivalueGame

MAX_PREFIX_PLAYERS = 20_000


class DULShapley(SemivalueGame):
    """Shapley values from a learned utility (Data Utility Learning).

    The fits go to random subsets, a surrogate learns their scores, and the surrogate's Shapley values are corrected
    with its held-out residuals. The values sum to ``full_score_ - empty_score_``.

    Parameters
    ----------
    estimator : estimator, default=None
        The model whose score is shared out. Plain ``LogisticRegression`` and ``Ridge`` are solved in batches, as is the
        built-in predictor that None stands for: a linear model with a few kernel features. Any other is refitted
        through joblib.
    scoring : str or callable, default=None
        Any scikit-learn scorer. None is accuracy or R² for your own estimator. For the built-in one it is the Brier
        score, or R² on a target whose tails are pulled in, so that a few extreme rows do not decide every value.
    correct : bool, default=True
        Add the residual correction, without which the surrogate's bias stays at any budget. False is as published.
    sampler : {"sizes", "permutation"}, default="sizes"
        Independent subsets, mostly small; or, as published, the prefixes of random orders.
    surrogate : {"size_aware", "indicator", "deep_sets"}, surrogate or regressor, default="size_aware"
        The model of the utility. A bare regressor sees subsets as indicator vectors.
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
    Wang, Yang and Jia, "Improving Cooperative Game Theory-based Data Valuation via Data Utility Learning", 2022.

    Witter, Liu and Musco, "Regression-adjusted Monte Carlo Estimators for Shapley Values and Probabilistic
    Values", 2025.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from skvalue import DULShapley
    >>> X, y = load_iris(return_X_y=True)
    >>> y[::10] = (y[::10] + 1) % 3
    >>> game = DULShapley(random_state=0).fit(X, y)
    >>> bool(abs(game.values_.sum() - (game.full_score_ - game.empty_score_)) < 1e-9)
    True
    """

    _parameter_constraints: ClassVar[Constraints] = {
        **SemivalueGame._parameter_constraints,
        "correct": ["boolean"],
        "sampler": [StrOptions({"sizes", "permutation"})],
    }

    def __init__(
        self,
        estimator: BaseEstimator | None = None,
        *,
        scoring: Scoring = None,
        correct: bool = True,
        sampler: str = "sizes",
        surrogate: str | BaseEstimator = "size_aware",
        max_fits: int | None = None,
        max_time: float | None = None,
        warm_start: bool = False,
        sharing: str = "sources",
        auditor: LabelAuditor | str | None = "auto",
        cv: CV = None,
        task: str = "auto",
        n_jobs: int | None = None,
        device: Device = "cpu",
        random_state: Seed = None,
        verbose: int = 0,
    ) -> None:
        super().__init__(
            estimator,
            scoring=scoring,
            surrogate=surrogate,
            max_fits=max_fits,
            max_time=max_time,
            warm_start=warm_start,
            sharing=sharing,
            auditor=auditor,
            cv=cv,
            task=task,
            n_jobs=n_jobs,
            device=device,
            random_state=random_state,
            verbose=verbose,
        )
        self.correct = correct
        self.sampler = sampler

    def _check_size(self, n_players: int, budget: int) -> None:
        if self.surrogate is None:
            check_orders(n_players, budget)
        elif self.sampler == "permutation" and n_players > MAX_PREFIX_PLAYERS:
            raise ValueError(f"sampler='permutation' takes at most {MAX_PREFIX_PLAYERS} rows. Use sampler='sizes'.")

    def _sample(self, game: Game) -> Estimate:
        return permutation_values(game, SHAPLEY, tolerance=0)

    def _learn(self, game: Game, surrogate: Surrogate) -> Estimate:
        sample = sample_sizes(game, SHAPLEY) if self.sampler == "sizes" else sample_prefixes(game)
        return learned_values(game, sample, surrogate, SHAPLEY, self.correct)
