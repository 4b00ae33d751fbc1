"""CheckSel."""

from dataclasses import replace
from numbers import Real
from typing import ClassVar

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator

from skvalue._sklearn import Interval, StrOptions
from skvalue._typing import CV, Constraints, Device, Seed
from skvalue.adapters.wrappers import outputs_of
from skvalue.audit import LabelAuditor
from skvalue.data import Problem
from skvalue.data.rows import sample
from skvalue.evidence import experts
from skvalue.evidence.kernel import KernelExpert
from skvalue.gradients.base import GradientValuator
from skvalue.gradients.boosted import train_booster
from skvalue.gradients.callback import CheckpointSelector
from skvalue.gradients.course import Course, Panels, Perturbation, Roles
from skvalue.gradients.networks import Network
from skvalue.gradients.objectives import Objective
from skvalue.gradients.pursuit import choose_rounds
from skvalue.gradients.simsel import Offer, contributions, diverse_subset, learnable, side_by_side, steer
from skvalue.gradients.trajectory import Trajectory
from skvalue.gradients.tree_subsets import tree_subset
from skvalue.gradients.values import CheckSelMeter
from skvalue.selection.base import Subsampler
from skvalue.selection.quotas import top_by_stratum
from skvalue.weighting.harm import weigh_values

ERROR_PENALTY = 2.0
STEERED = 0.8  # of the rows, by value, from which trees get their subset under another objective than the loss


class CheckSelSubsampler(Subsampler, GradientValuator):
    """Choose a small subset that trains nearly as well as all the rows, for about the price of one training run.

    While a network trains, :class:`CheckpointSelector` keeps the checkpoints that best explain the fall in validation
    loss. Rows are valued at those checkpoints, the harmful ones are dropped, and a diverse subset of the rest is
    chosen with the class shares kept.

    Parameters
    ----------
    estimator : torch module, skorch net or boosted trees, default=None
        None is a small perceptron on skvalue's encoding of X. Your own network gets X as it is, also from a Dataset or
        a dict, and must end in a ``torch.nn.Linear`` layer, with or without a softmax. A copy of it is trained.
        One in a ``FrozenEstimator`` is read as it stands, or at the checkpoints of its :class:`CheckpointSelector`.
        XGBoost, LightGBM and scikit-learn's gradient boosting get X as it is too, and in a ``FrozenEstimator`` are not
        trained again. ``layers``, ``max_iter`` and ``device`` do not concern them.
    subset_size : float or int, default=0.2
        A share or a count of the untrusted rows. Trusted rows come on top, and the others fill their gaps.
    selection : {"refined", "simsel", "contributions", "top"}, default="refined"
        "simsel" covers each class by facility location on the features and the network's hidden features. "refined"
        covers a quarter of the subset so, and adds the rows that most help a kernel model to predict all the others.
        "contributions" is the authors' SimSel, on the cosine of the rows' contributions to the validation losses. "top"
        is their plain choice of the highest values, which ignores class shares and trains poor models. For
        boosted trees, "refined" adds the rows that the full model predicts and a model of the subset does not yet.
    drop_harmful : bool, default=True
        Leave out the flagged rows; of images and tokens, also those whose labels the checkpoints do not predict, as far
        as the subset's size allows. False is the published form.
    checkpoint_rule : {"residual", "published", "even"}, default="residual"
        The ``rule`` of :class:`CheckpointSelector`.
    centre : bool, default=True
        Mostly remove from the last layer's products the part that all rows of a class share, which swings from step to
        step and hides wrong labels. False is the published form.
    error_penalty : float, default=None
        Lower each value by the row's own squared error at the checkpoints, over the median row's, scaled to this many
        times the spread of the products. None is 2. It is the published 0 under a domain shift, where the rows of the
        target domain are the hard ones, and if ``objective``, ``centre``, ``second_order`` or ``assignment`` is set.
    second_order : bool, default=False
        Add half the square of each gradient product, as the authors do. It hides wrong labels.
    assignment : {"all", "neighbour"}, default="all"
        Value each row at all checkpoints; or, as the authors do, at that of its nearest row in a checkpoint's batch.
    objective : {"loss", "robustness", "fairness"}, dict or callable, default="loss"
        What rows should lower on the validation rows: their loss; their loss when perturbed; the equalised-odds gap
        between the groups in ``score_params["sensitive_features"]``; a dict of these with weights; or a differentiable
        ``objective(outputs, y, **score_params)`` of tensors.
    perturbation : float or callable, default=None
        For robustness: Gaussian noise of this many standard deviations (None is 0.5), or a function that takes rows of
        X and returns them perturbed.
    layers : {"last", "all"}, default="last"
        Whose gradients to use. The last layer costs one inference pass a checkpoint, and all layers about five.
    n_checkpoints : int, default=10
        How many states of the network are kept, at which the rows are valued.
    max_iter : int, default=None
        Epochs. None is a skorch net's own ``max_epochs``, or else about 600 steps.
    auditor : "auto", LabelAuditor or None, default="auto"
        Finds the wrong labels, for the flags and the weights. Its ``cv``, ``n_jobs``, ``device`` and ``random_state``
        follow this estimator's unless they are set. With None, the flags come from the values alone.
    cv : int, splitter or iterable of splits, default=None
        With no trusted or validation rows, its last fold is kept from the network and judges the other rows. None is
        five stratified folds.
    task : {"auto", "classification", "regression"}, default="auto"
        "auto" follows ``estimator``, else y.
    device : str or torch.device, default="cpu"
        Where the network is trained and read.
    random_state : int or RandomState, default=None
        Makes the result repeatable.
    verbose : int, default=0
        Show a progress bar.

    Attributes
    ----------
    values_ : ndarray of shape (n_samples,)
        The value of each row; higher is more helpful. Trusted rows get the top value.
    residual_ : float
        The share of the fall in the validation rows' losses, as a norm, that the checkpoints leave unexplained.
    estimator_ : estimator
        With boosted trees, the fitted model. The attributes of a network's training are then absent.
    net_ : skorch.NeuralNet
        The trained network, on the CPU.
    checkpoints_ : list of Checkpoint
        Each has the ``step``, ``learning_rate``, ``state`` and ``batch`` of one training step.
    checkpoint_weights_ : ndarray
        What each checkpoint counts for; with trees, each round.
    loss_curve_ : Series
        The validation loss by training step.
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
        The epochs of a training run, and the number of runs.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray
        Their names, if they are strings.

    References
    ----------
    Das, Sagarkar, Bhattacharya and Bhattacharya, "CheckSel: Efficient and Accurate Data-valuation Through Online
    Checkpoint Selection", 2022.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sklearn.svm import SVC
    >>> from skvalue import CheckSelSubsampler
    >>> X, y = load_digits(return_X_y=True)
    >>> rows = CheckSelSubsampler(subset_size=0.1, random_state=0).fit(X, y).sample_indices_
    >>> len(rows), SVC(C=5).fit(X[rows], y[rows]).score(X, y) > 0.96
    (180, True)
    """

    _parameter_constraints: ClassVar[Constraints] = {
        **GradientValuator._parameter_constraints,
        **Subsampler._parameter_constraints,
        "selection": [StrOptions({"refined", "simsel", "contributions", "top"})],
        "checkpoint_rule": [StrOptions({"residual", "published", "even"})],
        "centre": ["boolean"],
        "error_penalty": [Interval(Real, 0, None, closed="left"), None],
        "second_order": ["boolean"],
        "assignment": [StrOptions({"all", "neighbour"})],
    }
    _meter: CheckSelMeter
    _takes_trees = _takes_trained = True

    def __init__(
        self,
        estimator: Network | BaseEstimator | None = None,
        *,
        subset_size: float = 0.2,
        selection: str = "refined",
        drop_harmful: bool = True,
        checkpoint_rule: str = "residual",
        centre: bool = True,
        error_penalty: float | None = None,
        second_order: bool = False,
        assignment: str = "all",
        objective: Objective = "loss",
        perturbation: Perturbation = None,
        layers: str = "last",
        n_checkpoints: int = 10,
        max_iter: int | None = None,
        auditor: LabelAuditor | str | None = "auto",
        cv: CV = None,
        task: str = "auto",
        device: Device = "cpu",
        random_state: Seed = None,
        verbose: int = 0,
    ) -> None:
        self.estimator = estimator
        self.subset_size = subset_size
        self.selection = selection
        self.drop_harmful = drop_harmful
        self.checkpoint_rule = checkpoint_rule
        self.centre = centre
        self.error_penalty = error_penalty
        self.second_order = second_order
        self.assignment = assignment
        self.objective = objective
        self.perturbation = perturbation
        self.layers = layers
        self.n_checkpoints = n_checkpoints
        self.max_iter = max_iter
        self.auditor = auditor
        self.cv = cv
        self.task = task
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def _run(self, course: Course, roles: Roles) -> Trajectory:
        X, y = course.watched(roles.panels[0])
        selector = CheckpointSelector(X, y, self.n_checkpoints, self.checkpoint_rule, self.second_order, self.layers)
        return self._train(course, roles.train, selector)

    def _weights_of(self, selector: CheckpointSelector) -> np.ndarray:
        """If training explained nothing, as on random labels, the checkpoints count alike."""
        self.residual_ = selector.residual_
        return selector.weights_ if selector.weights_.any() else super()._weights_of(selector)

    def _penalty(self, problem: Problem) -> float:
        if self.error_penalty is not None:
            return self.error_penalty
        is_default = self.objective == "loss" and self.centre and not self.second_order and self.assignment == "all"
        return ERROR_PENALTY * (is_default and not (problem.audit and problem.audit.shifted))

    def _meter_for(self, problem: Problem, trajectory: Trajectory, roles: Roles) -> CheckSelMeter:
        if self.assignment == "neighbour" and not self.checkpoints_:
            raise ValueError("assignment='neighbour' needs batches. Train the net with a CheckpointSelector.")
        batches = [checkpoint.batch for checkpoint in self.checkpoints_] if self.assignment == "neighbour" else None
        form = self.centre and self.layers == "last", self.second_order, batches, self._penalty(problem)
        return CheckSelMeter(trajectory, roles.panels[0], *form)

    def _check(self, problem: Problem) -> None:
        super()._check(problem)
        if self._has_trees() and (
            self.second_order or self.assignment != "all" or self.selection not in ("refined", "top")
        ):
            raise ValueError("Boosted trees take selection='refined' or 'top', and no second_order or assignment.")

    def _value(self, problem: Problem) -> np.ndarray:
        meter = self._read_trees(problem, panels := Panels(problem), centre=self.centre)
        losses = meter.falls(problem, panels.judges[0])
        meter.weights, self.residual_ = choose_rounds(
            -np.diff(losses, axis=0), self.n_checkpoints, self.checkpoint_rule
        )
        self.checkpoint_weights_ = meter.weights
        self.loss_curve_ = pd.Series(losses.mean(axis=1), name="validation loss").rename_axis("step")
        return meter.value_pool(problem, panels, self.objective)

    def _choose_for_trees(
        self, problem: Problem, rows: np.ndarray, values: np.ndarray, size: int
    ) -> tuple[np.ndarray, np.ndarray]:
        assert self._trees is not None
        kept = np.arange(len(rows))
        if self.objective != "loss":
            kept = np.sort(top_by_stratum(values, problem.folds.strata[rows], max(size, round(STEERED * len(rows)))))
        X, y, rows, given = problem.inputs.take(rows[kept]), problem.y[rows[kept]], rows[kept], self._given(problem)
        judges = problem.reference if len(problem.reference) else sample(rows, 1000, problem.seed)

        def student(some: np.ndarray, weights: np.ndarray) -> np.ndarray:
            lesson = np.r_[rows[some], given], np.r_[weights, np.ones(len(given))]
            return outputs_of(train_booster(self.estimator, problem, *lesson, judges), X, problem.codec.classes)

        teacher, is_frozen = (
            outputs_of(self.estimator_, X, problem.codec.classes),
            isinstance(self.estimator, FrozenEstimator),
        )
        chosen, weights = tree_subset(
            teacher,
            y,
            problem.folds.strata[rows],
            size,
            None if is_frozen else student,
            np.random.default_rng(problem.seed),
        )
        return kept[chosen], weights[chosen]

    def _choose_weighted(
        self, problem: Problem, rows: np.ndarray, values: np.ndarray, size: int
    ) -> tuple[np.ndarray, np.ndarray]:
        if self._trees is None or self.selection == "top":
            return super()._choose_weighted(problem, rows, values, size)
        return self._choose_for_trees(problem, rows, values, size)

    def _appraise_new(self, problem: Problem) -> tuple[Problem, np.ndarray]:
        if (trees := self._trees) is not None:
            pulls = trees.pulls(problem, problem.reference, self.objective) if len(problem.reference) else None
            return self._consult(problem)[1], trees.value_new(problem.X, problem.y[problem.pool], pulls)
        (course, problem), pool = self._new_course(problem), problem.pool
        meter = replace(self._meter, penalty=self._penalty(problem))
        return problem, meter.calibrate(course.X[pool], course.y[pool], self._aim_at(course), self._device())[1][:, 0]

    def _harmful(self, problem: Problem, values: np.ndarray) -> np.ndarray:
        if self.objective != "loss":  # a low value is then no sign of a wrong label
            return super()._harmful(problem, values)
        flagged = weigh_values(problem, values).flagged
        if problem.audit is None and self._trees is None and self._reader.is_opaque and problem.n_classes:
            return flagged & (self._margins(self._course(problem), problem.pool) < 0)  # the others are only hard
        return flagged

    def _margins(self, course: Course, rows: np.ndarray) -> np.ndarray:
        """By how much each label leads: at the checkpoints, and for a kernel model that has not seen its row.

        The latter learns from these rows, and so makes up for checkpoints from another domain.
        """
        problem, points = course.problem, self._points(course, rows, 0)[0]
        labels = problem.codec.matrix(problem.y[rows])
        data = experts.Rows(points, points, labels, np.ones(len(rows)), problem.folds.units[rows], [])
        votes = KernelExpert(np.ones(points.shape[1], np.float32), True, None).fit_predict(data)
        leads = (votes * labels).sum(axis=1) - np.where(labels, -np.inf, votes).max(axis=1)
        return np.asarray(leads + self._meter.trajectory.margins(self._device(), course.X[rows], course.y[rows]))

    def _choose(self, problem: Problem, rows: np.ndarray, values: np.ndarray, size: int) -> np.ndarray:
        if self.selection == "top":
            return np.argsort(-values, kind="stable")[:size]
        course, device, tamed = self._course(problem), self._device(), problem.tamed()
        judges = course.panel(problem.reference) if len(problem.reference) else self._meter.judges
        trajectory, X, y, strata = self._meter.trajectory, course.X, course.y, problem.folds.strata
        targets, kept, shares = tamed.codec.matrix(tamed.y), np.arange(len(rows)), np.bincount(strata[rows])
        if set(judges.mix) - {"loss", "robustness"}:
            wanted = targets[rows] if problem.n_classes else y[rows, None].astype(np.float32)
            kept = steer(trajectory, judges, X[rows], y[rows], wanted, values, strata[rows], size, device)
            shares = np.bincount(strata[rows[kept]])
        elif self._reader.is_opaque and self.drop_harmful and problem.n_classes:
            kept = learnable(self._margins(course, rows), strata[rows], size)
        rows = np.r_[rows[kept], self._given(problem)]
        points, judged = self._points(course, rows, judges.mix.get("robustness", 0) / sum(judges.mix.values()))

        def covered(some: np.ndarray) -> np.ndarray:
            if self.selection == "contributions":
                return contributions(trajectory, X[rows[some]], y[rows[some]], judges, device)
            if self._reader.is_opaque:
                return points[some]
            return side_by_side(points[some], trajectory.features(device, X[rows[some]], y[rows[some]]))

        offer = Offer(points, judged, targets[rows], strata[rows], len(kept), shares)
        return kept[diverse_subset(self.selection, covered, offer, size, problem.seed, device)]

    def _points(self, course: Course, rows: np.ndarray, perturbed_share: float) -> tuple[np.ndarray, np.ndarray]:
        """Where the rows lie, and where they will be met in use."""
        if not perturbed_share:
            points = course.problem.embedding[rows]
            if self._reader.is_opaque and course.X.ndim > 2:  # hidden features alone forget how rows of a class differ
                points = side_by_side(points, course.problem.inputs.tables[0][rows])
            return points, points
        clean, noisy = (
            np.asarray(X)
            if self.estimator is None
            else self._meter.trajectory.features(self._device(), X, course.y[rows])
            for X in (course.X[rows], course.perturbed(rows))
        )
        is_perturbed = np.random.default_rng(course.problem.seed).random((len(rows), 1)) < perturbed_share
        return clean, np.where(is_perturbed, noisy, clean)
