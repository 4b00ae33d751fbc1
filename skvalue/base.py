"""The contract that every valuator keeps."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from numbers import Integral, Real
from typing import TYPE_CHECKING, ClassVar, Self, Unpack

import numpy as np
import pandas as pd
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from skvalue._sklearn import HasMethods, Interval, StrOptions, fit_context, num_samples
from skvalue._typing import CV, Column, Constraints, Device, Matrix, Params, Seed, Table
from skvalue.adapters.copies import Holder, check_refittable, keep_splits
from skvalue.adapters.kinds import task_of
from skvalue.adapters.lesson import Corrections
from skvalue.data import Problem, build_problem
from skvalue.data.copies import first_rows
from skvalue.data.features import as_table
from skvalue.data.problem import FitData
from skvalue.data.records import Records, is_records, labels_of, lazily
from skvalue.data.rows import check_order, column, indexable, take
from skvalue.data.targets import CLASSIFICATION, REGRESSION, read_target
from skvalue.runtime.devices import reachable
from skvalue.runtime.numerics import numerics
from skvalue.runtime.seeds import draw_seed
from skvalue.runtime.state import all_or_nothing
from skvalue.utility.scoring import resolve_scorer
from skvalue.weighting.harm import weigh_values
from skvalue.weighting.limits import check_has_all_columns
from skvalue.weighting.resampling import resample
from skvalue.weighting.trusted import choose_multiplier
from skvalue.weighting.weights import Weighing, Weights

if TYPE_CHECKING:
    from skvalue.audit import LabelAuditor

COUNT = Interval(Integral, 1, None, closed="left")
POSITIVE = Interval(Real, 0, None, closed="neither")
REFIT_CONSTRAINTS: Constraints = {
    "estimator": [HasMethods(["fit"]), None],
    "scoring": [str, callable, None],
    "max_time": [POSITIVE, None],
    "n_jobs": [Integral, None],
}


def _default_auditor() -> "LabelAuditor":
    from skvalue.audit import LabelAuditor  # which is a valuator itself

    return LabelAuditor()


def _countable(X: Table) -> Table:
    """Return something whose columns scikit-learn can count, if it has any. It would count a Dataset's pair as two."""
    return Records.of(X) if is_records(X) else X


def _copies(problem: Problem) -> dict[str, np.ndarray]:
    """The columns of ``report()`` that link copies."""
    families, y = problem.folds.families, problem.y
    first = first_rows(families)[families]
    found = {
        "copy_of": np.where(np.bincount(families)[families] > 1, first, -1),
        "copies_disagree": np.bincount(families, y != y[first])[families] > 0,
    }
    return {name: part[: problem.n_rows] for name, part in found.items()}


def _borrowed(problem: Problem) -> np.ndarray:
    """Mask the rows of X that have a copy in another source, or in X_val."""
    sources = np.r_[pd.factorize(problem.inputs.sources)[0], np.full(len(problem.y) - problem.n_rows, -1)]
    return np.asarray(pd.Series(sources).groupby(problem.folds.families).transform("nunique") > 1)[: problem.n_rows]


class BaseValuator(OneToOneFeatureMixin, TransformerMixin, Holder, ABC):
    """Base class of all valuators. A subclass stores its parameters and implements ``_value``.

    Attributes
    ----------
    values_ : ndarray of shape (n_samples,)
        The value of each row; higher is more helpful. Trusted rows get the top value, or 0 in the games.
    sample_weight_ : ndarray of shape (n_samples,)
        Non-negative weights of mean one, with the ``sample_weight`` of ``fit`` multiplied in.
    flagged_ : ndarray of shape (n_samples,)
        Mask of the rows judged harmful. One whose label may yet be right keeps some weight.
    auditor_ : LabelAuditor or None
        The fitted auditor, with the share of wrong labels and the suggested ones.
    sample_indices_ : ndarray
        Sorted positions of the rows with non-zero weight.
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
    """

    __metadata_request__fit: ClassVar = dict.fromkeys(
        ("trusted", "X_val", "y_val", "sources", "votes", "probabilities"), True
    )
    _parameter_constraints: ClassVar[Constraints] = {
        "auditor": [StrOptions({"auto"}), HasMethods(["_serve"]), None],
        "cv": ["cv_object"],
        "task": [StrOptions({"auto", CLASSIFICATION, REGRESSION})],
        "device": "no_validation",
        "random_state": ["random_state"],
        "verbose": ["verbose"],
    }
    auditor: "LabelAuditor | str | None" = "auto"
    cv: CV
    task: str
    device: Device | None
    _weights: Weights
    random_state: Seed
    _needs_evidence = False  # whether the auditor keeps its experts, and with them the encoded rows, for new rows
    _outlasts_failure: tuple[str, ...] = ()  # attributes that keep what an unfinished fit put in them

    @abstractmethod
    def _value(self, problem: Problem) -> np.ndarray:
        """Return the value of each row of ``problem.pool``."""

    def _check(self, problem: Problem) -> None:
        """Refuse, before any long work, what the parameters cannot do on this data."""
        if (scoring := getattr(self, "scoring", None)) is not None:
            resolve_scorer(scoring)
        if hasattr(estimator := getattr(self, "estimator", None), "fit"):
            check_refittable(estimator)

    def _task(self) -> str:
        """The task that the parameters imply, or "auto"."""
        return task_of(getattr(self, "estimator", None))

    def _sketches(self) -> bool:
        """Whether a network reads images and sequences in place of skvalue's own models."""
        return False

    def set_params(self, **params: object) -> Self:
        """Set parameters. Setting one such as ``auditor__noise_rate`` turns ``auditor="auto"`` into an auditor."""
        if any(name.startswith("auditor__") for name in params) and params.get("auditor", self.auditor) == "auto":
            params["auditor"] = _default_auditor()
        return super().set_params(**params)

    def _consult(self, problem: Problem) -> tuple["LabelAuditor | None", Problem]:
        """Return a fitted copy of the auditor, and the problem with its audit."""
        if self.auditor is None:
            return None, problem
        auditor = _default_auditor() if isinstance(self.auditor, str) else self.auditor
        auditor._validate_params()
        return auditor._serve(self, problem)

    def _audited(self, problem: Problem) -> Problem:
        self.auditor_, problem = self._consult(problem)
        return problem

    def _appraise(self, problem: Problem) -> tuple[Problem, np.ndarray]:
        """Return the audited problem, and the values of its pool."""
        problem = self._audited(problem)
        return problem, self._value(problem)

    def _device(self) -> Device:
        return reachable(self.device or "cpu")

    def _weigh(self, problem: Problem, values: np.ndarray) -> Weighing:
        """Return the weight and the flag of each row of ``problem.pool``."""
        return weigh_values(problem, values)

    def _unvalued(self, values: np.ndarray) -> tuple[float, float]:
        """The values shown for trusted rows, and for rows that the user gave no weight."""
        return values.max(), float(np.median(values))

    def fit(
        self,
        X: Table,
        y: Column | None = None,
        *,
        trusted: Column | None = None,
        X_val: Table | None = None,
        y_val: Column | None = None,
        sample_weight: Column | None = None,
        groups: Column | None = None,
        sources: Column | None = None,
        votes: Table | None = None,
        probabilities: Table | None = None,
        score_params: Params | None = None,
    ) -> Self:
        """Value the rows of X: against the trusted and validation rows, or else against each other by cross-fitting.

        Parameters
        ----------
        X : array, sparse matrix, DataFrame or sequence of texts, of length n_samples
            The training rows. Strings, categories, dates and missing values are welcome. For a network of your own, X
            may also be a torch ``Dataset``, or a dict or ``SliceDict`` of inputs.
        y : array-like of shape (n_samples,)
            Class labels or numeric targets. None takes them from a ``Dataset``.
        trusted : boolean array-like of shape (n_samples,), default=None
            Marks the rows whose labels are known to be right, or that come from the target domain.
        X_val, y_val : like X and y, default=None
            Rows to value against, on which the final model is never trained.
        sample_weight : array-like of shape (n_samples,), default=None
            How much each row matters. It multiplies into ``sample_weight_``, and has no say in the audit.
        groups : array-like of shape (n_samples,), default=None
            Rows of one group never judge each other. A splitter in ``cv`` receives it.
        sources : array-like of shape (n_samples,), default=None
            The vendor, annotator or batch of each row. The auditor gives each its own error rate, and in a game each
            is one player.
        votes : DataFrame or array of shape (n_samples, n_annotators) or (n_samples,), default=None
            What each annotator or rule said, with NaN or None for no answer; or the result of
            :func:`~skvalue.votes_from_long`. For a trusted row y is the truth, and its votes are what was said before
            it was checked, which teaches the auditor how errors arise.
        probabilities : array-like of shape (n_samples, n_classes) or (n_samples,), default=None
            Predictions for the rows of X by a model that was not trained on them, as one more expert for the auditor:
            a column for each class in sorted order or by name, the probability of the second of two classes, or the
            predicted target. A row without one has NaN.
        score_params : dict, default=None
            Arguments for ``scoring`` or ``objective``. An array has one entry for each row of ``X_val`` when that
            is the only reference, and otherwise one for each row of X followed by any of ``X_val``.

        Returns
        -------
        self
        """
        data = FitData(trusted=trusted, X_val=X_val, y_val=y_val, sample_weight=sample_weight, groups=groups)
        data |= FitData(sources=sources, votes=votes, probabilities=probabilities, score_params=score_params)
        with self._fitting():
            self._fit(X, y, **data)
        return self

    @contextmanager
    def _fitting(self) -> Iterator[None]:
        """A fit that does not finish leaves the results of the one before it whole."""
        keep_splits(self)
        with all_or_nothing(self, self._outlasts_failure), numerics(self.device or "cpu"):
            yield

    @fit_context(prefer_skip_nested_validation=False)
    def _fit(self, X: Table, y: Column | None, **data: Unpack[FitData]) -> Problem:
        for name in ("probabilities", "votes") if self.auditor is None else ():
            if data.get(name) is not None:
                raise ValueError(f"{name} are for the auditor, and auditor is None. Pass one, or leave them out.")
        task = self._task() if self.task == "auto" else self.task
        problem = build_problem(X, y, task=task, cv=self.cv, seed=self._seed(), sketch=self._sketches(), **data)
        self._begin(problem)
        problem, values = self._appraise(problem)
        self._conclude(problem, values)
        return problem

    def _begin(self, problem: Problem) -> None:
        validate_data(self, _countable(problem.X), skip_check_array=True)
        self._check(problem)
        self._codec, self._fit_seed = problem.codec, problem.seed

    def _conclude(self, problem: Problem, values: np.ndarray) -> None:
        """Set the results that every valuator has."""
        self._index, self._y = problem.inputs.index, problem.y[: problem.n_rows]
        self._sources, self._votes = copy(problem.inputs.sources), problem.inputs.votes
        self.columns_, self._copies = problem.encoding.encoder.readings, _copies(problem)
        if is_records(lazily(problem.X) if self._sketches() else problem.X):  # which have no columns
            self.columns_ = self.columns_[:0]
        self._is_borrowed = None if problem.inputs.sources is None else _borrowed(problem)
        self.task_ = CLASSIFICATION if problem.n_classes else REGRESSION
        weighing, (top, ordinary) = self._weigh(problem, values), self._unvalued(values)
        self.values_ = np.where(problem.trusted, top, self._spread(problem, values.astype(float), ordinary))
        self.flagged_, self.trusted_ = self._spread(problem, weighing.flagged, 0), problem.trusted
        weights, auditor = Weights(problem, weighing), self.auditor_
        if weighing.trusted_share and problem.trusted @ problem.weights[: problem.n_rows]:
            self.trusted_weight_ = weights.multiplier_for(weighing.trusted_share)
        elif auditor is None or auditor is self:
            self.trusted_weight_ = choose_multiplier(problem, weights.as_given, self._device())
        else:
            # Weights that were fitted to the trusted rows would flatter themselves on them. So those rows keep the
            # share of the total that the auditor gave them, however many other rows are dropped.
            self.trusted_weight_ = max(
                1.0, round(auditor.trusted_weight_ * weights.n_rows / auditor._weights.n_rows, 6)
            )
        self.sample_weight_ = weights.as_given(self.trusted_weight_)
        self.sample_indices_ = np.flatnonzero(self.sample_weight_)
        self._weights = weights

    def _corrections(self) -> Corrections | None:
        """The labels and weights to train on in place of y and ``sample_weight_``, if any label is to change."""
        return self._weights.corrections(self.trusted_weight_) if self.auditor_ and self.auditor_.relabel else None

    def _seed(self) -> int:
        return draw_seed(self.random_state)

    @staticmethod
    def _spread(problem: Problem, part: np.ndarray, fill: float) -> np.ndarray:
        """Place numbers about the pool among all the rows of X."""
        whole = np.full(problem.n_rows, fill, part.dtype)
        whole[problem.pool] = part
        return whole

    def fit_transform(self, X: Table, y: Column | None = None, **params: object) -> Table:
        """Fit, and return X with each down-weighted row replaced by an up-weighted row of the same label.

        This is how the weights reach the next step of scikit-learn's own Pipeline. It raises a ``ValueError`` where
        resampling cannot deliver what the weights gain.

        Parameters
        ----------
        X : array, sparse matrix, DataFrame or sequence of texts, of length n_samples
            The training rows.
        y : array-like of shape (n_samples,)
            Class labels or numeric targets.
        **params
            The keyword arguments of :meth:`fit`, such as ``trusted``.

        Returns
        -------
        X_resampled : like X
            Row ``i`` is row ``donor_indices_[i]`` of X, under X's own index.
        """
        check_has_all_columns()
        with self._fitting():
            problem = self._fit(X, y, **params)
            self.donor_indices_ = resample(problem, self._weights, self._device())
        resampled = take(problem.X, self.donor_indices_)
        return (
            resampled.set_axis(problem.inputs.index) if isinstance(resampled, pd.DataFrame | pd.Series) else resampled
        )

    def transform(self, X: Table) -> Table:
        """Return X unchanged: no row is touched at prediction time.

        Parameters
        ----------
        X : table
            Rows with the columns seen in :meth:`fit`.

        Returns
        -------
        X : table
            The same rows.
        """
        return self._checked(X)

    def _checked(self, X: Table) -> Table:
        check_is_fitted(self, "values_")
        X = X if hasattr(X, "shape") or is_records(X) else indexable(X)
        if isinstance(X, np.ndarray) and X.ndim == 1:
            as_table(X)
        validate_data(self, _countable(X), skip_check_array=True, reset=False)
        return X

    def _read_new(self, X: Table, y: Column | None) -> tuple[Matrix | pd.DataFrame, np.ndarray]:
        """Validate rows that come after ``fit``, and return them as a table and encoded targets."""
        rows = indexable(self._checked(X))
        table = as_table(lazily(rows) if self._sketches() else rows)
        return table, self._codec.encode(read_target(labels_of(X, y), "y", num_samples(table)))

    def report(self, by: str | Column | None = None) -> pd.DataFrame:
        """Tabulate the valuation.

        Parameters
        ----------
        by : {"class", "source", "annotator"} or array-like of shape (n_samples,), default=None
            Sum up by class (by decile in regression), by source, by annotator of ``votes``, or by any key for each
            row. Without ``sources``, "source" is the annotator.

        Returns
        -------
        report : DataFrame
            On the index of X, else of y: ``value``, ``stderr`` where known, ``weight``, ``flagged``, ``trusted`` and
            the given ``label``; then the auditor's ``suggested`` label and its ``confidence``, the probability of that
            label. In regression these are the expected target, and the probability that the given one is right.
            A row with exact or near copies has the position of the first in ``copy_of``, and others have -1;
            ``copies_disagree`` says whether their labels differ.
            With ``by``, one line a key: ``rows``, the total ``value``, ``mean_value``, the mean ``weight``, and the
            counts of ``flagged`` and ``trusted`` rows. A source or an annotator also has the auditor's
            ``error_rate``, with its 95% interval from ``error_low`` to ``error_high``. A source has the share of its
            rows that have a copy in another source or in ``X_val``, as ``copied``.
        """
        check_is_fitted(self, "values_")
        errors = {"stderr": self.stderr_} if hasattr(self, "stderr_") else {}
        marks = {"weight": self.sample_weight_, "flagged": self.flagged_, "trusted": self.trusted_}
        labels = self._codec.decode(self._y)
        opinion = {"suggested": labels, "confidence": np.nan} if self.auditor_ is None else self.auditor_._opinion()
        table = pd.DataFrame(
            {"value": self.values_, **errors, **marks, "label": labels, **opinion, **self._copies}, index=self._index
        )
        if by is None:
            return table
        if not isinstance(by, str):
            check_order(table, None, {"by": by})
            keys = column(by, "by", len(table))
        elif by == "class":
            keys = labels if self._codec.n_classes else pd.qcut(self._y, 10, duplicates="drop")
        elif by == "source" and self._sources is not None:
            keys = self._sources
        elif by in ("source", "annotator") and self._votes is not None:
            table, keys = table.iloc[self._votes.rows], self._votes.names[self._votes.annotators]
        else:
            raise ValueError(
                f"by={by!r} is not available. Use 'class', keys, or 'source' after fitting with sources or votes."
            )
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
        if isinstance(by, str) and by == "source" and self._sources is not None:
            summary["copied"] = pd.Series(self._is_borrowed).groupby(keys).mean()
        if isinstance(by, str) and self.auditor_ is not None and by in self.auditor_._error_rates:
            summary = summary.join(self.auditor_._error_rates[by])
        return summary.rename_axis(by if isinstance(by, str) else getattr(by, "name", None))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "values_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.sparse = tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
