"""The DVRL estimator."""

import time
from collections.abc import Sequence
from numbers import Integral, Real
from typing import ClassVar

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.base import BaseEstimator
from skorch import NeuralNet
from torch import nn

from skvalue._sklearn import Interval, StrOptions
from skvalue._typing import CV, Column, Constraints, Device, Scoring, Seed, Table
from skvalue.adapters.nets import to_cpu
from skvalue.audit import LabelAuditor
from skvalue.base import COUNT, POSITIVE, REFIT_CONSTRAINTS, BaseValuator
from skvalue.data import Problem
from skvalue.data.audit import Adaptation
from skvalue.data.features import CHUNK_ROWS
from skvalue.data.targets import TargetCodec
from skvalue.dvrl.marginal import LOGIT_LIMIT, EvidenceMarginal, Marginal, ValidationMarginal
from skvalue.dvrl.network import build_net, network_output
from skvalue.dvrl.rewards import make_reward
from skvalue.dvrl.staleness import fit_half_life
from skvalue.dvrl.training import Trainer, capped, network_inputs
from skvalue.evidence.recall import Recall
from skvalue.evidence.views import NewRows
from skvalue.runtime.numerics import numerics
from skvalue.runtime.seeding import Seeded
from skvalue.weighting.trusted import can_judge
from skvalue.weighting.weights import Weighing

NEGLIGIBLE = 0.05  # a selection probability below this share of the top ones gives no weight


class DVRLWeighter(BaseValuator):
    """Weight rows by a selection policy that is trained on a validation reward (DVRL).

    A network gives each row a probability of being selected. It starts from cross-fitted evidence about the row's
    label and domain, and follows the policy gradient of a predictor's held-out score for as long as that helps.

    Parameters
    ----------
    estimator : estimator, default=None
        The predictor in the loop, refitted on each draw. None is a fast built-in linear model.
    scoring : str or callable, default=None
        The reward: any scikit-learn scorer, or ``"neg_root_mean_squared_percentage_error"``. None is the log loss or
        the squared error, and accuracy for a classifier without probabilities.
    network : tuple of int, torch module or skorch net, default=(64, 16)
        The hidden widths of the value network, or your own. That maps a float32 matrix (encoded features, then label,
        then marginal information) to one logit a row; ``torch.nn.LazyLinear`` spares you the width.
    marginal : {"evidence", "validation"}, default="evidence"
        The marginal information. "validation" is the published form: the errors of a predictor trained on the
        validation rows, a policy that starts at one half, and its probabilities as the weights.
    n_draws : int, default=None
        Selections drawn at each step, each baselined on the others. One draw is baselined, as published, on the score
        with all rows. None is 4 for the default reward of a linear predictor, 32 for its other rewards, and 8 for an
        estimator that has to be refitted.
    batch_size : int, default=2000
        Rows offered to the policy at each step.
    learning_rate : float, default=0.01
        Of Adam. A skorch net keeps its own optimiser.
    exploration_weight : float, default=1000
        Of the penalty on a mean probability outside 0.1 to 0.9.
    max_iter : int, default=200
        The most policy-gradient steps. With 0 the values are the marginal information alone. With the default predictor
        and reward, none is taken where the auditor's result cannot be bettered.
    n_iter_no_change : int or None, default=15
        Stop after this many steps without a gain on held-out judges, and keep the policy only if it clearly beats its
        start there. None trains for ``max_iter`` steps against every judge and keeps the result.
    max_fits : int, default=None
        The most fits of the predictor.
    max_time : float, default=None
        Seconds after which no further step starts.
    auditor : "auto", LabelAuditor or None, default="auto"
        Finds the wrong labels, which the policy starts from. Its ``cv``, ``n_jobs``, ``device`` and ``random_state``
        follow this estimator's unless they are set. With None, the policy starts even and its probabilities are the
        weights.
    cv : int, splitter or iterable of splits, default=None
        How rows are held out from the models that judge them. None or an int uses shuffled, stratified folds and
        leave-one-out formulas that keep groups and copies together; a splitter binds every model. With
        ``TimeSeriesSplit()``, older rows also lose weight as fast as they go stale.
    task : {"auto", "classification", "regression"}, default="auto"
        "auto" follows ``estimator``, else y.
    n_jobs : int, default=None
        Workers for the forest and for refits of ``estimator``. None is one for refits, and for the forest as many
        threads as torch has.
    device : str or torch.device, default="cpu"
        Where the network and the batched solvers run.
    random_state : int or RandomState, default=None
        Makes the result repeatable.
    verbose : int, default=0
        Show a progress bar.

    Attributes
    ----------
    values_ : ndarray of shape (n_samples,)
        Selection probabilities. Trusted rows get the top one.
    auditor_ : LabelAuditor or None
        The fitted auditor, with the share of wrong labels and the suggested ones.
    half_life_ : float
        The age in rows at which a row's value and weight are halved. It is infinite unless the rows go stale, and
        ``cv`` only ever tests later rows or the reference is the end of a series.
    history_ : DataFrame
        One line a step: the mean ``reward`` of the draws, the ``held_out`` reward where it was checked, and the
        ``mean_probability``.
    policy_used_ : bool
        Whether the trained policy was kept. If not, the values are those that it started from.
    shifted_ : bool
        Whether the reference rows were found to come from another domain.
    net_ : skorch.NeuralNet
        The value network, on the CPU.
    flagged_ : ndarray of shape (n_samples,)
        Mask of the rows judged harmful. One whose label may yet be right keeps some weight.
    sample_weight_ : ndarray of shape (n_samples,)
        Weights of mean one for y as given, with your own ``sample_weight`` multiplied in.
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
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray
        Their names, if they are strings.

    References
    ----------
    Yoon, Arik and Pfister, "Data Valuation using Reinforcement Learning", ICML 2020.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from skvalue import DVRLWeighter
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> y[::10] = 1 - y[::10]
    >>> weighter = DVRLWeighter(random_state=0).fit(X, y)
    >>> bool(weighter.flagged_[::10].mean() > 0.85)
    True
    """

    _parameter_constraints: ClassVar[Constraints] = {
        **BaseValuator._parameter_constraints,
        **REFIT_CONSTRAINTS,
        "network": "no_validation",
        "marginal": [StrOptions({"evidence", "validation"})],
        "n_draws": [COUNT, None],
        "batch_size": [COUNT],
        "learning_rate": [POSITIVE],
        "exploration_weight": [Interval(Real, 0, None, closed="left")],
        "max_iter": [Interval(Integral, 0, None, closed="left")],
        "n_iter_no_change": [COUNT, None],
        "max_fits": [COUNT, None],
    }

    def __init__(
        self,
        estimator: BaseEstimator | None = None,
        *,
        scoring: Scoring = None,
        network: Sequence[int] | nn.Module | NeuralNet = (64, 16),
        marginal: str = "evidence",
        n_draws: int | None = None,
        batch_size: int = 2000,
        learning_rate: float = 0.01,
        exploration_weight: float = 1000.0,
        max_iter: int = 200,
        n_iter_no_change: int | None = 15,
        max_fits: int | None = None,
        max_time: float | None = None,
        auditor: LabelAuditor | str | None = "auto",
        cv: CV = None,
        task: str = "auto",
        n_jobs: int | None = None,
        device: Device = "cpu",
        random_state: Seed = None,
        verbose: int = 0,
    ) -> None:
        self.estimator = estimator
        self.scoring = scoring
        self.network = network
        self.marginal = marginal
        self.n_draws = n_draws
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.exploration_weight = exploration_weight
        self.max_iter = max_iter
        self.n_iter_no_change = n_iter_no_change
        self.max_fits = max_fits
        self.max_time = max_time
        self.auditor = auditor
        self.cv = cv
        self.task = task
        self.n_jobs = n_jobs
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    @property
    def _needs_evidence(self) -> bool:  # type: ignore[override]
        return self.marginal == "evidence"

    def _value(self, problem: Problem) -> np.ndarray:
        deadline = time.perf_counter() + (self.max_time or np.inf)
        evidence = self.auditor_ and self.auditor_._evidence
        self._model = EvidenceMarginal(problem, evidence) if evidence else ValidationMarginal(problem, self._device())
        self.half_life_ = fit_half_life(problem, self.estimator, self.n_jobs, self._device())
        marginal = self._model.fitted
        width = network_inputs(problem.codec, problem.embedding[:1], problem.y[:1], marginal.columns[:1]).shape[1]
        with Seeded(problem.seed, self._device()) as stream:
            settings = self.learning_rate, self.exploration_weight, self._device()
            self.net_ = build_net(self.network, width, marginal.columns.shape[1], *settings)
        self._is_amending = self._model.departs and self.n_iter_no_change is not None and can_judge(problem)
        self.policy_used_, self.n_fits_, history = False, 0, []
        if n_steps := self._steps(problem):
            reward = make_reward(
                problem, self._model, self.estimator, self.scoring, self.n_draws, self.n_jobs, self._device()
            )
            limits = self.batch_size, n_steps, self.max_fits or np.inf, deadline
            trainer = Trainer(problem, marginal, reward, self.net_, stream, *limits, self.verbose, bool(evidence))
            self.policy_used_ = trainer.run(None if self._is_amending else self.n_iter_no_change)
            reward.utility.warn_of_failures()
            self.n_fits_, history = reward.utility.n_fits, trainer.history
        self.history_ = pd.DataFrame(history, columns=["reward", "held_out", "mean_probability"])
        self.history_.index = pd.RangeIndex(1, len(self.history_) + 1, name="iteration")
        self.n_iter_ = len(self.history_)
        self.shifted_, self._keeps_shares = self._model.is_shifted, self.scoring is None or not self.policy_used_
        values = self._probabilities(problem.codec, problem.embedding, problem.y, marginal)
        to_cpu(self.net_)
        self._encoder = problem.encoding.encoder
        self._recall = Recall(problem, values[problem.pool])
        return values[problem.pool] * self._freshness(problem)

    def _steps(self, problem: Problem) -> int:
        """The most steps that are worth taking."""
        if problem.audit is None or self.marginal != "evidence" or self.n_iter_no_change is None:
            return self.max_iter
        if len(problem.reference) and not can_judge(problem):
            return 0
        if self._is_amending:  # the departure is proof enough, so no judge is set aside
            return min(self.max_iter, 2 * self.n_iter_no_change)
        is_default = self.estimator is None and self.scoring is None and not problem.inputs.score_params
        is_untested = not problem.n_classes and len(problem.reference) and not problem.audit.checked
        return self.max_iter if problem.audit.shifted or is_untested or not is_default else 0

    def _freshness(self, problem: Problem) -> np.ndarray:
        return np.asarray(0.5 ** ((problem.n_rows - 1 - problem.pool) / self.half_life_))

    def _probabilities(
        self, codec: TargetCodec, embedding: np.ndarray, y: np.ndarray, marginal: Marginal
    ) -> np.ndarray:
        logits = marginal.start.copy()
        for start in range(0, len(y) * self.policy_used_, CHUNK_ROWS):
            rows = slice(start, start + CHUNK_ROWS)
            change = network_output(self.net_, network_inputs(codec, embedding[rows], y[rows], marginal.columns[rows]))
            if self._is_amending:  # no judge was left to say when to stop, so it goes half of a bounded way
                logits[rows] += change.clip(-LOGIT_LIMIT, LOGIT_LIMIT) / 2
            else:  # it was trained from capped logits; a trace of the rest still orders the rows that it ties
                logits[rows] = change + 0.99 * capped(logits[rows]) + 0.01 * logits[rows]
        return np.asarray(expit(logits))

    def _weigh(self, problem: Problem, values: np.ndarray) -> Weighing:
        audit, pool, freshness = problem.audit, problem.pool, self._freshness(problem)
        if audit is None or not isinstance(self._model, EvidenceMarginal):
            return Weighing(values + 1e-12, values < freshness / 2)
        # Agreement with a model of the reference teaches nothing new to a model that trains on those very rows.
        if self._is_amending:
            suited = np.minimum(values / freshness / (audit.right[pool] + 1e-12), 1)
            return Weighing(suited * freshness + 1e-12, audit.flagged[pool] | (suited < 0.5), audit.credit[pool])
        if self.policy_used_ or (self.shifted_ and problem.X_val is not None):
            weights = self._selected(problem, values / freshness)
            # A scoring of the user's has judged the policy by itself.
            strength, share = audit.adaptation if audit.adaptation and self._keeps_shares else Adaptation()
            mixed = strength * weights / weights.mean() + (1 - strength) * audit.credit[pool]
            return Weighing(mixed * freshness, audit.flagged[pool] | (weights == 0), trusted_share=share)
        suited = np.ones(len(pool)) if self.shifted_ else expit(self._model.fitted.suits[pool])
        return Weighing(suited * freshness + 1e-12, audit.flagged[pool] | (suited < 0.5), audit.credit[pool])

    def _selected(self, problem: Problem, chances: np.ndarray) -> np.ndarray:
        """The selection probabilities as weights, less the negligible ones, with each class at its true share."""
        y, shares = problem.y[problem.pool], self._model.class_shares
        tops = pd.Series(chances).groupby(y if problem.n_classes else 0 * y).transform("quantile", 0.95).to_numpy()
        weights = np.where(chances >= NEGLIGIBLE * tops, chances + 1e-12, 0)
        if shares is None or not self._keeps_shares:
            return weights
        return np.asarray(weights * (shares[y] + 1e-9) / np.bincount(y, weights * problem.weights[problem.pool])[y])

    def value_samples(self, X: Table, y: Column) -> np.ndarray:
        """Value rows without refitting.

        Parameters
        ----------
        X : table of length n_samples
            New rows, in the form given to :meth:`fit`. All count as fresh, whatever ``half_life_`` is.
        y : array-like of shape (n_samples,)
            Their labels, of the classes seen in :meth:`fit`, or their targets.

        Returns
        -------
        values : ndarray of shape (n_samples,)
            Selection probabilities. A copy of a training row gets that row's held-out value.
        """
        y, new = self._read_new(X, y)[1], NewRows.of(X, self._encoder)
        with numerics():
            values = self._probabilities(self._codec, new.embedding, y, self._model.of_new(new, y))
        return self._recall(new.features, y, values)
