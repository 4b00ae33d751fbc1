"""The label auditor."""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone

from skvalue._sklearn import Interval, StrOptions
from skvalue._typing import CV, Constraints, Device, Seed
from skvalue.adapters.copies import check_refittable
from skvalue.adapters.kinds import task_of
from skvalue.audit.error_rates import error_rates
from skvalue.audit.review import Reviewable
from skvalue.base import BaseValuator
from skvalue.data import Problem
from skvalue.data.audit import Audit
from skvalue.data.targets import CLASSIFICATION, REGRESSION
from skvalue.evidence.experts import totals
from skvalue.evidence.inquiry import Inquiry, before_checks
from skvalue.evidence.views import Views
from skvalue.runtime.devices import check_device
from skvalue.weighting.weights import Weighing


class LabelAuditor(Reviewable):
    """Estimate how many labels are wrong, which ones, and what they should be.

    Experts predict each row without having seen it. Their views are stacked under a model of the errors, whose rate
    is fitted with its uncertainty. A label that is merely unlikely is left alone: where the data cannot tell errors
    from chance, nothing is flagged, every weight is one, and ``noise_interval_`` is wide.

    Errors made by people and rules follow the features, and seldom show by themselves. Pass every annotator's answers
    as ``votes``, or check the rows that :meth:`next_to_review` names.

    Parameters
    ----------
    estimators : "auto" or list, default="auto"
        The experts. "auto" is a ridge regression, two kernel ridge regressions and a random forest. A list holds any
        estimators, and may hold "auto". They are cross-fitted on X as it is given. It may be empty if ``fit`` gets
        ``probabilities``.
    noise_rate : "auto" or float, default="auto"
        The share of the untrusted labels that you believe to be wrong. "auto" fits it.
    relabel : bool, default=True
        Let skvalue's Pipeline and meta-estimators move a row's weight to its likelier labels. ``sample_weight_`` is for
        y as given either way.
    cv : int, splitter or iterable of splits, default=None
        How rows are held out from the experts. None or an int uses shuffled, stratified folds and leave-one-out
        formulas that keep groups and copies together; a splitter binds every expert.
    task : {"auto", "classification", "regression"}, default="auto"
        "auto" follows ``estimators``, else y.
    n_jobs : int, default=None
        Workers for the experts. None is one for your estimators, and for the built-in ones as many threads as torch
        has.
    device : str or torch.device, default=None
        Where the linear models are solved. None is the device of the valuator that consults the auditor, or the CPU.
    random_state : int or RandomState, default=None
        Makes the result repeatable.

    Attributes
    ----------
    values_ : ndarray of shape (n_samples,)
        The probability that each label is right. It ranks the rows even when no error is shown.
    noise_rate_ : float
        The share of the untrusted rows whose labels are wrong; zero unless the data shows errors.
    noise_interval_ : tuple of float
        The 95% interval of that share.
    flagged_ : ndarray of shape (n_samples,)
        Mask of the likeliest errors, as many as ``noise_rate_`` says; fewer or none while it is in doubt whether there
        are errors at all.
    suggested_ : ndarray of shape (n_samples,)
        The likeliest label, or the expected target; with ``votes``, the consensus. Where no error is shown it is the
        given one.
    classes_ : ndarray of shape (n_classes,)
        In classification, the labels.
    label_proba_ : ndarray of shape (n_samples, n_classes)
        In classification, the probability of each true class, given the row's features and its label.
    transition_matrix_ : ndarray of shape (n_classes, n_classes)
        In classification, the share of the untrusted rows of each true class (line) that has each label (column).
    sample_weight_ : ndarray of shape (n_samples,)
        Weights of mean one under which the given labels teach the true probabilities, times your own weights.
    sample_indices_ : ndarray
        Sorted positions of the rows with non-zero weight.
    trusted_ : ndarray of shape (n_samples,)
        Mask of the trusted rows.
    checked_, corrected_ : ndarray of shape (n_samples,)
        Masks of the trusted rows that have ``votes``, and of those among them whose label differs from their votes'.
    trusted_weight_ : float
        How many ordinary rows one trusted row counts for.
    shifted_ : bool
        Whether the trusted and validation rows were found to come from another domain.
    columns_ : Series
        How skvalue's own models read each column of X, or why they ignore it.
    task_ : str
        "classification" or "regression".
    n_iter_, n_fits_ : int
        One, and the number of fits of your estimators.
    donor_indices_ : ndarray of shape (n_samples,)
        After ``fit_transform``, the row of X that stands at each position of the output.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray
        Their names, if they are strings.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from skvalue import LabelAuditor
    >>> X, y = load_digits(return_X_y=True)
    >>> wrong = y.copy()
    >>> wrong[::10] = (y[::10] + y[1::10] % 9 + 1) % 10
    >>> auditor = LabelAuditor(random_state=0).fit(X, wrong)
    >>> round(auditor.noise_rate_, 2), bool((auditor.suggested_ == y).mean() > 0.99)
    (0.1, True)
    """

    _parameter_constraints: ClassVar[Constraints] = {
        **{k: v for k, v in BaseValuator._parameter_constraints.items() if k not in ("auditor", "verbose")},
        "estimators": [StrOptions({"auto"}), list, tuple],
        "noise_rate": [StrOptions({"auto"}), Interval(Real, 0, 1, closed="left")],
        "relabel": ["boolean"],
        "n_jobs": [Integral, None],
    }

    def __init__(
        self,
        estimators: str | Sequence[BaseEstimator | str] = "auto",
        *,
        noise_rate: float | str = "auto",
        relabel: bool = True,
        cv: CV = None,
        task: str = "auto",
        n_jobs: int | None = None,
        device: Device | None = None,
        random_state: Seed = None,
    ) -> None:
        self.estimators = estimators
        self.noise_rate = noise_rate
        self.relabel = relabel
        self.cv = cv
        self.task = task
        self.n_jobs = n_jobs
        self.device = device
        self.random_state = random_state

    @property
    def auditor_(self) -> Self:  # type: ignore[override]
        """The fitted auditor itself, so that it can stand wherever another valuator does."""
        if not self.__sklearn_is_fitted__():
            raise AttributeError("auditor_ is set by fit.")
        return self

    def _experts(self) -> list[BaseEstimator | str]:
        return [self.estimators] if isinstance(self.estimators, str) else list(self.estimators)

    def _task(self) -> str:
        return next((task for task in map(task_of, self._experts()) if task != "auto"), "auto")

    def _check(self, problem: Problem) -> None:
        experts, task = self._experts(), CLASSIFICATION if problem.n_classes else REGRESSION
        for expert in experts:
            if not (expert == "auto" if isinstance(expert, str) else hasattr(expert, "fit")):
                raise ValueError(f"estimators must hold estimators or 'auto', and not {expert!r}.")
            if task_of(expert) not in ("auto", task):
                raise ValueError(f"estimators holds {expert!r}, but the task is {task}. Pass another, or set task.")
            if not isinstance(expert, str):
                check_refittable(expert)
        if not experts and problem.inputs.probabilities is None:
            raise ValueError("estimators is empty. Pass at least one, 'auto', or probabilities to fit.")
        if problem.n_classes and not isinstance(self.noise_rate, str) and self.noise_rate >= 1 - 1 / problem.n_classes:
            raise ValueError(
                f"noise_rate={self.noise_rate} is no better than guessing among {problem.n_classes} classes. Lower it."
            )

    def _audited(self, problem: Problem, keep_evidence: bool = False) -> Problem:
        rate = None if isinstance(self.noise_rate, str) else float(self.noise_rate)
        views = Views(self._experts(), self.n_jobs, self._device())
        audit = (inquiry := Inquiry(views, rate)).fit(problem, keep_evidence)
        self.n_iter_, self.n_fits_ = 1, views.n_fits
        self._evidence = inquiry if keep_evidence else None  # which holds the encoded rows
        return problem.with_audit(audit)

    def _serve(self, valuator: BaseValuator, problem: Problem) -> tuple[Self, Problem]:
        """Fit a copy to another valuator's problem. What is not set here follows that valuator."""
        auditor = clone(self).set_params(task=CLASSIFICATION if problem.n_classes else REGRESSION)
        if self.n_jobs is None:
            auditor.n_jobs = getattr(valuator, "n_jobs", None)
        auditor.device = self.device or valuator._device()
        check_device(auditor._device())
        own = problem if self.random_state is None else problem.with_seed(auditor._seed())
        own = own if self.cv is None else own.with_cv(self.cv)
        auditor._begin(own)
        own = auditor._audited(own, valuator._needs_evidence)
        auditor._conclude(own, auditor._value(own))
        return auditor, problem.with_audit(own.audit)

    def _value(self, problem: Problem) -> np.ndarray:
        audit = problem.audit
        assert audit is not None
        self.noise_rate_, self.noise_interval_, self.shifted_ = audit.rate, audit.interval, audit.shifted
        y, truth, doubted = (part[: problem.n_rows] for part in (problem.y, audit.truth, audit.doubted))
        self.suggested_ = problem.codec.decode(
            np.where(doubted, truth.argmax(1) if problem.n_classes else truth[:, 0], y)
        )
        if problem.codec.classes is not None:
            self.classes_, self.label_proba_ = problem.codec.classes, truth.astype(float)
            self.label_proba_ /= self.label_proba_.sum(axis=1, keepdims=True)
            self.transition_matrix_ = _transitions(y[problem.pool], truth[problem.pool], doubted[problem.pool])
        first = before_checks(problem)
        self.checked_, self.corrected_ = problem.trusted & ~first.trusted, first.y[: problem.n_rows] != y
        self._pool, self._error_rates = problem.pool, _rates_by_key(problem, audit)
        return audit.right[problem.pool]

    def _opinion(self) -> dict[str, np.ndarray]:
        """The columns of ``report()``. In regression the confidence is in the given target."""
        if self.task_ == REGRESSION:
            return {"suggested": self.suggested_, "confidence": self.values_}
        chosen = self._codec.encode(self.suggested_)
        return {"suggested": self.suggested_, "confidence": self.label_proba_[np.arange(len(chosen)), chosen]}

    def _weigh(self, problem: Problem, values: np.ndarray) -> Weighing:
        audit = problem.audit
        assert audit is not None
        return Weighing(np.ones(len(values)), audit.flagged[problem.pool], audit.credit[problem.pool])

    def _unvalued(self, values: np.ndarray) -> tuple[float, float]:
        return 1.0, float(np.median(values))


def _rates_by_key(problem: Problem, audit: Audit) -> dict[str, pd.DataFrame]:
    """The error rates for ``report``. A source answers for the label that a row had before it was checked."""
    votes, sources = problem.inputs.votes, problem.inputs.sources
    if votes is None or audit.vote_errors is None:
        return {}
    votes = votes.within(np.flatnonzero(problem.weights))
    found = dict.fromkeys(("source", "annotator"), error_rates(votes.names, votes.annotators, audit.vote_errors, audit))
    if sources is not None and set(sources) - set(votes.names) - set(sources[problem.trusted]):
        (who, names), wrong = pd.factorize(sources[problem.pool]), (1 - audit.right) * audit.doubted
        found["source"] = error_rates(pd.Index(names), who, wrong[problem.pool], audit)
    return found


def _transitions(y: np.ndarray, truth: np.ndarray, doubted: np.ndarray) -> np.ndarray:
    """The expected share of each true class that has each label. A class without rows is taken for itself."""
    k = truth.shape[1]
    counts = np.diag(np.bincount(y[~doubted], minlength=k) + 1e-9)
    counts += totals(y[doubted], truth[doubted], k).T
    return np.asarray(counts / counts.sum(axis=1, keepdims=True))
