"""The contract that every valuator keeps."""

from abc import ABC, abstractmethod
from copy import copy
from numbers import Integral, Real
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin, is_classifier, is_regressor
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from skvalue._sklearn import HasMethods, Interval, StrOptions, fit_context, num_samples
from skvalue.data import Problem, build_problem
from skvalue.data.features import as_table
from skvalue.data.rows import column, indexable, row_index, take
from skvalue.data.targets import CLASSIFICATION, REGRESSION, read_target

COUNT = Interval(Integral, 1, None, closed="left")
POSITIVE = Interval(Real, 0, None, closed="neither")
REFIT_CONSTRAINTS: dict[str, Any] = {
    "estimator": [HasMethods(["fit"]), None],
    "scoring": [str, callable, None],
    "max_time": [POSITIVE, None],
    "n_jobs": [Integral, None],
}


class Weighing(NamedTuple):
    """The weight and the flag of each row of the pool.

    Weights that were fitted to the reference would flatter themselves on it, so ``unfitted`` holds ones that were not.
    """

    weights: np.ndarray
    flagged: np.ndarray
    unfitted: np.ndarray | None = None


def task_of(estimator: Any) -> str:
    """Return the task that an estimator is made for, or "auto"."""
    if not hasattr(estimator, "__sklearn_tags__"):
        return "auto"
    return CLASSIFICATION if is_classifier(estimator) else REGRESSION if is_regressor(estimator) else "auto"


def draw_seed(random_state: Any) -> int:
    """Return a seed; None takes fresh entropy and leaves numpy's global generator alone."""
    if random_state is None:
        return int(np.random.default_rng().integers(2**31))
    return int(check_random_state(random_state).randint(2**31, dtype=np.int64))


class BaseValuator(OneToOneFeatureMixin, TransformerMixin, BaseEstimator, ABC):
    """Base class of all valuators. A subclass stores its parameters and implements ``_value``.

    Attributes
    ----------
    values_ : ndarray of shape (n_samples,)
        The value of each row; higher is more helpful. Trusted rows get the top value, or 0 in the games.
    sample_weight_ : ndarray of shape (n_samples,)
        Non-negative weights of mean one, with the ``sample_weight`` of ``fit`` multiplied in.
    flagged_ : ndarray of shape (n_samples,)
        Mask of the rows judged harmful.
    sample_indices_ : ndarray
        Sorted positions of the rows with non-zero weight.
    trusted_ : ndarray of shape (n_samples,)
        Mask of the trusted rows.
    trusted_weight_ : float
        How many ordinary rows one trusted row counts for.
    donor_indices_ : ndarray of shape (n_samples,)
        After ``fit_transform``, the row of X that stands at each position of the output.
    task_ : str
        "classification" or "regression".
    n_iter_, n_fits_ : int
        Iterations run, and fits of ``estimator`` or the built-in predictor.
    """

    __metadata_request__fit: ClassVar = {"trusted": True, "X_val": True, "y_val": True}
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "cv": ["cv_object"],
        "task": [StrOptions({"auto", CLASSIFICATION, REGRESSION})],
        "device": "no_validation",
        "random_state": ["random_state"],
        "verbose": ["verbose"],
    }
    cv: Any
    task: str
    device: Any
    random_state: Any

    @abstractmethod
    def _value(self, problem: Problem) -> np.ndarray:
        """Return the value of each row of ``problem.pool``."""

    def _check(self, problem: Problem) -> None:
        """Refuse, before any long work, what the parameters cannot do on this data."""
        from skvalue.utility.scoring import resolve_scorer

        if (scoring := getattr(self, "scoring", None)) is not None:
            resolve_scorer(scoring)

    def _device(self) -> Any:
        """``device``, or the CPU for a model that was fitted on a GPU and loaded without one."""
        import torch

        return self.device if torch.cuda.is_available() or not str(self.device).startswith("cuda") else "cpu"

    def _weigh(self, problem: Problem, values: np.ndarray) -> Weighing:
        """Return the weight and the flag of each row of ``problem.pool``."""
        from skvalue.weighting.harm import find_harmful

        harmful = find_harmful(problem, values, self._device())
        return Weighing((~harmful).astype(float), harmful)

    def _unvalued(self, values: np.ndarray) -> tuple[float, float]:
        """The values shown for trusted rows, and for rows that the user gave no weight."""
        return values.max(), float(np.median(values))

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        trusted: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        score_params: dict[str, Any] | None = None,
    ) -> Self:
        """Value the rows of X: against the trusted and validation rows, or else against each other by cross-fitting.

        Parameters
        ----------
        X : array, sparse matrix, DataFrame or sequence of texts, of length n_samples
            The training rows. Strings, categories, dates and missing values are welcome.
        y : array-like of shape (n_samples,)
            Class labels or numeric targets.
        trusted : boolean array-like of shape (n_samples,), default=None
            Marks the rows whose labels are known to be right, or that come from the target domain.
        X_val, y_val : like X and y, default=None
            Rows to value against, on which the final model is never trained.
        sample_weight : array-like of shape (n_samples,), default=None
            The rows' own weights, which multiply into ``sample_weight_``.
        groups : array-like of shape (n_samples,), default=None
            Rows of one group never judge each other. A splitter in ``cv`` receives it.
        score_params : dict, default=None
            Arguments for ``scoring`` or ``objective``. An array has one entry for each row of ``X_val`` when that
            is the only reference, and otherwise one for each row of X followed by any of ``X_val``.

        Returns
        -------
        self
        """
        held = {"trusted": trusted, "X_val": X_val, "y_val": y_val}
        self._fit(X, y, sample_weight=sample_weight, groups=groups, score_params=score_params, **held)
        return self

    @fit_context(prefer_skip_nested_validation=False)
    def _fit(self, X: Any, y: Any, **data: Any) -> tuple[Problem, np.ndarray]:
        from skvalue.utility.base import numerics
        from skvalue.weighting.trusted import choose_multiplier, effective_rows, with_trusted

        task = task_of(getattr(self, "estimator", None)) if self.task == "auto" else self.task
        problem = build_problem(X, y, task=task, cv=self.cv, seed=self._seed(), **data)
        validate_data(self, problem.X, skip_check_array=True)
        self._check(problem)
        self._codec, self._fit_seed = problem.codec, problem.seed
        with numerics(self.device):
            values = self._value(problem)
            weighing = self._weigh(problem, values)
            weights, flagged = (self._spread(problem, part, 0) for part in weighing[:2])
            unfitted = weights if weighing.unfitted is None else self._spread(problem, weighing.unfitted, 0)
            # The trusted rows keep their share of the total, however many other rows the fitted weights drop.
            kept = effective_rows(weights) / effective_rows(unfitted)
            self.trusted_weight_ = max(1.0, kept * choose_multiplier(problem, unfitted, self.device))
        top, ordinary = self._unvalued(values)
        self.values_ = np.where(problem.trusted, top, self._spread(problem, values.astype(float), ordinary))
        self.sample_weight_ = with_trusted(problem, weights, self.trusted_weight_)
        self.sample_indices_ = np.flatnonzero(self.sample_weight_)
        self.flagged_, self.trusted_ = flagged, problem.trusted
        self.task_ = CLASSIFICATION if problem.n_classes else REGRESSION
        self._index, self._y, self._sources = row_index(X, y), problem.y[: problem.n_rows], copy(problem.sources)
        self.__dict__.pop("donor_indices_", None)
        return problem, weights

    def _seed(self) -> int:
        return draw_seed(self.random_state)

    @staticmethod
    def _spread(problem: Problem, part: np.ndarray, fill: float) -> np.ndarray:
        """Place numbers about the pool among all the rows of X."""
        whole = np.full(problem.n_rows, fill, part.dtype)
        whole[problem.pool] = part
        return whole

    def fit_transform(self, X: Any, y: Any = None, **params: Any) -> Any:
        """Fit, and return X with each down-weighted row replaced by an up-weighted row of the same label.

        This is how the weights reach the next step of scikit-learn's own Pipeline. It raises a ``ValueError`` where
        resampling cannot deliver what the weights gain.

        Parameters
        ----------
        X, y, **params
            As in :meth:`fit`.

        Returns
        -------
        X_resampled : like X
            Row ``i`` is row ``donor_indices_[i]`` of X, under X's own index.
        """
        from skvalue.utility.base import numerics
        from skvalue.weighting.resampling import resample

        problem, weights = self._fit(X, y, **params)
        with numerics(self.device):
            self.donor_indices_ = resample(problem, weights, self.device)
        resampled = take(problem.X, self.donor_indices_)
        return resampled.set_axis(X.index) if isinstance(X, pd.DataFrame | pd.Series) else resampled

    def transform(self, X: Any) -> Any:
        """Return X unchanged: no row is touched at prediction time."""
        return self._checked(X)

    def _checked(self, X: Any) -> Any:
        check_is_fitted(self, "values_")
        X = X if hasattr(X, "shape") else indexable(X)
        if isinstance(X, np.ndarray) and X.ndim == 1:
            as_table(X)
        return validate_data(self, X, skip_check_array=True, reset=False)

    def _read_new(self, X: Any, y: Any) -> tuple[Any, np.ndarray]:
        """Validate rows that come after ``fit``, and return them as a table and encoded targets."""
        table = as_table(indexable(self._checked(X)))
        return table, self._codec.encode(read_target(y, "y", num_samples(table)))

    def report(self, by: Any = None) -> pd.DataFrame:
        """Tabulate the valuation.

        Parameters
        ----------
        by : {"class", "source"} or array-like of shape (n_samples,), default=None
            Sum up by class (by decile in regression), by source, or by any key for each row.

        Returns
        -------
        report : DataFrame
            On the index of X, else of y: ``value``, ``stderr`` where known, ``weight``, ``flagged`` and ``trusted``.
            With ``by``, one line a key: ``rows``, the total ``value``, ``mean_value``, the mean ``weight``, and the
            counts of ``flagged`` and ``trusted`` rows.
        """
        check_is_fitted(self, "values_")
        errors = {"stderr": self.stderr_} if hasattr(self, "stderr_") else {}
        marks = {"weight": self.sample_weight_, "flagged": self.flagged_, "trusted": self.trusted_}
        table = pd.DataFrame({"value": self.values_, **errors, **marks}, index=self._index)
        if by is None:
            return table
        if not isinstance(by, str):
            keys = column(by, "by", len(table))
        elif by == "class":
            keys = self._codec.decode(self._y) if self._codec.n_classes else pd.qcut(self._y, 10, duplicates="drop")
        elif by == "source" and self._sources is not None:
            keys = self._sources
        else:
            raise ValueError(f"by={by!r} is not available. Use 'class', 'source' after fitting with sources, or keys.")
        summary = table.groupby(keys, observed=True).agg(
            rows=("value", "size"),
            value=("value", "sum"),
            mean_value=("value", "mean"),
            weight=("weight", "mean"),
            flagged=("flagged", "sum"),
            trusted=("trusted", "sum"),
        )
        if isinstance(by, str) and by == "source" and hasattr(self, "source_stderr_"):
            summary.insert(2, "stderr", self.source_stderr_)
        return summary.rename_axis(by if isinstance(by, str) else getattr(by, "name", None))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "values_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.sparse = tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
