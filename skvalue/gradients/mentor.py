"""MentorNet."""

from collections import deque
from collections.abc import Sized
from dataclasses import dataclass, replace
from numbers import Real
from typing import ClassVar

import numpy as np
import torch
from skorch import NeuralNet
from skorch.callbacks import Callback
from skorch.dataset import unpack_data
from torch import Tensor, nn

from skvalue._sklearn import Interval, StrOptions
from skvalue._typing import CV, Constraints, Device, Seed
from skvalue.adapters.batches import Weighting
from skvalue.adapters.feeds import Batch, Rows
from skvalue.adapters.losses import labels_in
from skvalue.audit import LabelAuditor
from skvalue.data import Problem
from skvalue.gradients.base import GradientValuator, without
from skvalue.gradients.callback import count_steps, live_gradients
from skvalue.gradients.course import Course, Roles
from skvalue.gradients.meters import Meter
from skvalue.gradients.networks import Network
from skvalue.gradients.products import Gradients, Loaded
from skvalue.gradients.trajectory import Trajectory

N_LESSONS = 4  # times that the mentor is fitted
MEMORY = 0.9  # of the moving percentile, from one batch to the next
RECENT_BATCHES = 20  # from which the share of right labels is estimated
PENALTY = 0.3  # on the mentor's squared parameters, beside the sum of its losses


class Mentor(nn.Module):
    """The log of how much likelier a row's loss, its excess, the progress and the label are if that label is right."""

    def __init__(self, n_labels: int) -> None:
        super().__init__()
        self.labels, self.layers = nn.Embedding(n_labels, 2), nn.Sequential(nn.Linear(5, 8), nn.Tanh(), nn.Linear(8, 1))
        nn.init.zeros_(self.labels.weight)

    def forward(self, signs: Tensor) -> Tensor:
        return self.layers(torch.cat([signs[:, :3], self.labels(signs[:, 3].long())], 1))[:, 0]


class MentorLoss(nn.Module):
    def __init__(self, mentor: Mentor) -> None:
        super().__init__()
        self.mentor = mentor

    def forward(self, logits: Tensor, is_right: Tensor) -> Tensor:
        penalty = sum(parameter.square().sum() for parameter in self.mentor.parameters()) * PENALTY / len(logits)
        return nn.functional.binary_cross_entropy_with_logits(logits, is_right) + penalty


@dataclass(frozen=True)
class Curriculum:
    """Scores rows by their losses at one moment of training. Until it has a ``mentor`` it is the predefined one."""

    n_classes: int
    unit: float = 0.0  # the loss before any training
    percentile: float = 0.0
    progress: float = 0.0
    mentor: Mentor | None = None
    prior: float = 0.0  # the log odds of a right label

    def signs(self, losses: Tensor, y: Tensor) -> Tensor:
        losses, labels = losses.float().cpu() / self.unit, labels_in(y)
        excess, progress = (losses - self.percentile / self.unit).asinh(), torch.full_like(losses, self.progress)
        return torch.stack(
            [(losses.clamp(min=0) + 0.05).log(), excess, progress, labels.to(losses) * bool(self.n_classes)], 1
        )

    @torch.no_grad()
    def scores(self, losses: Tensor, y: Tensor) -> Tensor:
        """Zero is half the full weight."""
        if self.mentor is None:
            return 0.5 - 2 * (losses.cpu() - self.percentile) / self.unit
        return self.mentor(self.signs(losses, y)) + self.prior

    def weights(self, losses: Tensor, y: Tensor) -> Tensor:
        scores = self.scores(losses, y)
        return (scores + 0.5).clamp(0, 1) if self.mentor is None else scores.sigmoid()


def right_share(log_ratios: Tensor) -> float:
    """The likeliest share of right labels, with one right and one wrong one added."""
    shares = torch.linspace(0.05, 0.995, 100)[:, None]
    heights = (
        torch.logaddexp(shares.log() + log_ratios, (1 - shares).log()).sum(1) + (shares * (1 - shares)).log()[:, 0]
    )
    return float(shares[heights.argmax()])


class Mentoring(Callback):
    """Weighs each batch by the curriculum. If it ``learns``, it fits a mentor to the judges, also mislabelled."""

    def __init__(
        self, n_classes: int, judges: tuple[Rows, np.ndarray], learns: bool, percentile: float, burn_in: float
    ) -> None:
        self.judges, self.learns, self.percentile, self.burn_in = judges, learns, percentile, burn_in
        self.course = [Curriculum(n_classes)]  # before the first step, and at each
        self.recent: deque[tuple[Tensor, Tensor]] = deque(maxlen=RECENT_BATCHES)
        self.examples: list[Tensor] = []

    def on_epoch_begin(self, net: NeuralNet, dataset_train: Sized, **kwargs: object) -> None:
        self.gradients, self.n_steps = live_gradients(net, "last", self.judges[0]), count_steps(net, dataset_train)
        self.lessons = np.ceil(np.linspace(self.burn_in, 1, N_LESSONS, endpoint=False) * self.n_steps).clip(min=1)

    def _taught(self, curriculum: Curriculum, X: Rows, y: np.ndarray) -> Curriculum:
        for labels in y, y[torch.randperm(len(y)).numpy()]:
            losses = self.gradients.outcomes(X, labels)[1]
            self.examples.append(curriculum.signs(losses, torch.tensor(labels)))
        mentor = Mentor(max(curriculum.n_classes, 1)).float()
        settings = {"optimizer": torch.optim.LBFGS, "optimizer__line_search_fn": "strong_wolfe", "lr": 1}
        net = NeuralNet(mentor, MentorLoss(mentor), **settings).initialize()
        is_right = torch.cat([torch.full_like(part[:, 0], 1 - j % 2) for j, part in enumerate(self.examples)])
        net.train_step((torch.cat(self.examples), is_right))
        curriculum = replace(curriculum, mentor=mentor, prior=0.0)
        share = right_share(torch.cat([curriculum.scores(*batch) for batch in self.recent]))
        return replace(curriculum, prior=float(np.log(share / (1 - share))))

    def on_batch_begin(self, net: NeuralNet, batch: Batch, training: bool = False, **kwargs: object) -> None:
        if not training:
            return
        step, last, (_, y) = len(self.course) - 1, self.course[-1], unpack_data(batch)
        losses = self.gradients.outcomes(Loaded([unpack_data(batch)]))[1]
        self.recent.append((losses, y))
        now = float(losses.float().quantile(self.percentile / 100))
        percentile, unit = MEMORY * last.percentile + (1 - MEMORY) * now, last.unit or float(losses.mean()) or 1.0
        curriculum = replace(last, unit=unit, percentile=percentile if step else now, progress=step / self.n_steps)
        if self.learns and step in self.lessons:
            curriculum = self._taught(curriculum, *self.judges)
        self.course.append(curriculum)
        if curriculum.progress >= self.burn_in:
            Weighting.of(net).scale(curriculum.weights(losses, y))


@dataclass(frozen=True)
class Mentored(Meter):
    """The mean score that the curriculum of each checkpoint gives a row."""

    curricula: list[Curriculum]

    def measure(self, X: Rows, y: np.ndarray, directions: list[Tensor], device: Device) -> np.ndarray:
        def scores(at: Gradients, number: int, block: Loaded) -> Tensor:
            return self.curricula[number].scores(at.outcomes(block)[1], torch.tensor(y[block.rows]))

        return self.trajectory.total(device, X, y, scores)[:, None]


class MentorNet(GradientValuator):
    """Train with each row of a batch weighted by a mentor that reads its loss.

    The mentor is a small network on a row's loss, the excess of that over a moving percentile, its label and the
    progress of training. ``net_`` is the robust student of the paper. A row's value is the mentor's mean score at the
    checkpoints: the log odds that its label is right, or under the predefined curriculum its weight, unclipped and
    less a half.

    Parameters
    ----------
    estimator : torch module or skorch net, default=None
        None is a small perceptron on skvalue's encoding of X. Your own network gets X as it is, also from a Dataset or
        a dict, and must end in a ``torch.nn.Linear`` layer, with or without a softmax. A copy of it is trained.
    curriculum : {"auto", "learned", "predefined"}, default="auto"
        "learned" fits the mentor to tell the trusted or validation rows from the same with shuffled labels, and
        estimates the share of right labels from the training rows. "predefined" is the paper's fixed rule, whose weight
        falls from one at the percentile to zero at half an untrained loss above it. "auto" learns where
        such rows cover the classes.
    percentile : float, default=75
        The percentile of each batch's losses whose moving average a row's loss is compared with.
    burn_in : float, default=0.2
        The share of the training in which all rows count alike.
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
    net_ : skorch.NeuralNet
        The trained network, on the CPU.
    checkpoints_ : list of Checkpoint
        Each has the ``step``, ``learning_rate``, ``state`` and ``batch`` of one training step.
    checkpoint_weights_ : ndarray
        What each checkpoint counts for.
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
    Jiang et al., "MentorNet: Learning Data-Driven Curriculum for Very Deep Neural Networks on Corrupted Labels",
    ICML 2018.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from skvalue import MentorNet
    >>> X, y = load_wine(return_X_y=True)
    >>> y[::10] = (y[::10] + 1) % 3
    >>> values = MentorNet(random_state=0).fit(X, y).values_
    >>> bool(values[::10].mean() < 0 < values[1::10].mean())
    True
    """

    _parameter_constraints: ClassVar[Constraints] = {
        **without("objective", "perturbation", "layers"),
        "curriculum": [StrOptions({"auto", "learned", "predefined"})],
        "percentile": [Interval(Real, 0, 100, closed="both")],
        "burn_in": [Interval(Real, 0, 1, closed="left")],
    }

    def __init__(
        self,
        estimator: Network | None = None,
        *,
        curriculum: str = "auto",
        percentile: float = 75,
        burn_in: float = 0.2,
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
        self.curriculum = curriculum
        self.percentile = percentile
        self.burn_in = burn_in
        self.n_checkpoints = n_checkpoints
        self.max_iter = max_iter
        self.auditor = auditor
        self.cv = cv
        self.task = task
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def _check(self, problem: Problem) -> None:
        super()._check(problem)
        if self.curriculum == "learned" and not len(problem.reference):
            raise ValueError("curriculum='learned' needs labels that are known to be right. Pass trusted or X_val.")

    def _run(self, course: Course, roles: Roles) -> Trajectory:
        problem, judges = course.problem, roles.panels[0]
        is_learned = self.curriculum == "learned" or (self.curriculum == "auto" and problem.reference_is_whole)
        mentoring = Mentoring(
            problem.n_classes and course.y.max() + 1, course.watched(judges), is_learned, self.percentile, self.burn_in
        )
        run = self._train(course, roles.train, self._evenly(course, judges, self.n_checkpoints), mentoring)
        curricula = [mentoring.course[checkpoint.step + 1] for checkpoint in self.checkpoints_]
        counts = np.array([c.progress >= self.burn_in and (c.mentor is not None or not is_learned) for c in curricula])
        if not counts.any():  # the training was too short, so the final state serves
            self._curricula, self.checkpoint_weights_ = [mentoring.course[-1]], counts * 0.0
            return replace(run, states=[run.final], weights=np.ones(1))
        self._curricula, self.checkpoint_weights_ = curricula, counts / counts.sum()
        return replace(run, weights=self.checkpoint_weights_)

    def _meter_for(self, problem: Problem, trajectory: Trajectory, roles: Roles) -> Meter:
        return Mentored(trajectory, self._curricula)
