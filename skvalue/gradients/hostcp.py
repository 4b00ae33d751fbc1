"""HOST-CP."""

from typing import ClassVar

import numpy as np
import torch
from scipy.optimize import brentq
from scipy.special import expit
from skorch import NeuralNet
from skorch.dataset import unpack_data
from torch import Tensor, nn

from skvalue._typing import CV, Constraints, Device, Seed
from skvalue.adapters.batches import Weighting
from skvalue.adapters.feeds import Batch
from skvalue.adapters.losses import labels_in
from skvalue.audit import LabelAuditor
from skvalue.data import Problem
from skvalue.data.rows import sample
from skvalue.gradients.base import GradientValuator, without
from skvalue.gradients.course import WATCHED_JUDGES, Course, Roles
from skvalue.gradients.networks import Network
from skvalue.gradients.objectives import Judges
from skvalue.gradients.products import Gradients, Loaded
from skvalue.gradients.reweight import Reweighting
from skvalue.gradients.trajectory import Trajectory
from skvalue.selection.base import Subsampler
from skvalue.selection.quotas import apportion, choose_by_cell, resolve_size

WIDTH = 32  # of the embedding
BATCH_ROWS = 40  # as published, in the pass that chooses the subset
REMEMBERED = 256  # chosen rows that a batch is compared with in training
TRAINED_SHARES = 0.2, 0.8  # of a batch; fewer rows would not train the network, and more would leave no choice
SOFTNESS = 0.3  # the weight of the entropy, in standard deviations of the costs
CELL_ROWS = 4000


def assign(costs: Tensor, quota: float) -> Tensor:
    """How far each row is chosen, where leaving it to a row that was chosen before has these costs.

    This minimises the total cost less some entropy, with ``quota`` rows chosen. The optimum is a sigmoid about a
    threshold, and one Newton step on that gives its gradient in the costs.
    """
    scaled = costs / (SOFTNESS * costs.detach().std(correction=0) + 1e-9)
    known = scaled.detach().cpu().double().numpy()
    threshold = brentq(lambda level: expit(known - level).sum() - quota, known.min() - 40, known.max() + 40)
    chosen = (scaled - threshold).sigmoid()
    slope = (chosen * (1 - chosen)).sum().detach() + 1e-9
    return (scaled - threshold - (chosen.sum() - quota) / slope).sigmoid()


class Embedding(nn.Module):
    """Places a row by its hidden features; and, ``by_loss``, weighs its distances by a function of its loss."""

    def __init__(self, width: int, by_loss: bool) -> None:
        super().__init__()
        self.place, self.by_loss = nn.Linear(width, WIDTH, bias=False), by_loss
        self.weigh = nn.Parameter(torch.zeros(8))  # the log weight at evenly spaced hardnesses

    def locate(self, signs: Tensor) -> tuple[Tensor, Tensor]:
        """The last of the signs is the hardness, between zero and one."""
        knots = torch.arange(len(self.weigh)).to(signs)
        nearness = (1 - (signs[:, -1:] * knots[-1] - knots).abs()).relu()
        return nn.functional.normalize(self.place(signs[:, :-1])), (nearness @ self.weigh * self.by_loss).exp()

    def forward(self, signs: Tensor, chosen: Tensor, may_serve: Tensor, quota: float) -> Tensor:
        points, weights = self.locate(signs)
        return assign(weights * gaps(points, self.locate(chosen)[0], may_serve), float(quota))


def gaps(points: Tensor, chosen: Tensor, may_serve: Tensor | None = None) -> Tensor:
    """The distance from each unit vector to the nearest chosen one that may stand for it."""
    cosines = points @ chosen.T if may_serve is None else (points @ chosen.T).where(may_serve, 0)
    nearest = cosines.amax(1) if len(chosen) else points.sum(1) * 0
    return ((2 - 2 * nearest).relu() + 1e-6).sqrt()


class Harm(nn.Module):
    """The rise of the validation loss, to first order, after a step on the chosen rows."""

    def forward(self, chosen: Tensor, products: Tensor) -> Tensor:
        return -chosen @ products / (products.norm() + 1e-30)


def signs_of(gradients: Gradients, rows: Loaded, unit: float) -> Tensor:
    losses, hidden, _ = gradients.factors(rows)
    return torch.cat([hidden, (losses.relu() / (losses.relu() + unit))[:, None]], 1).float().cpu()


class Choosing(Reweighting):
    """Trains on the rows that the assignment chooses from each batch, and moves the embedding through it."""

    def __init__(self, judges: Judges, share: float, by_loss: bool, by_class: bool) -> None:
        super().__init__(judges, "last")
        self.share, self.by_loss, self.by_class = share, by_loss, by_class

    def on_train_begin(self, net: NeuralNet, **kwargs: object) -> None:
        super().on_train_begin(net)
        self.embedding = Embedding(width := self.gradients_.last.in_features, self.by_loss).float()
        rates = {"lr": 1e-3, "optimizer__param_groups": [("weigh", {"lr": 0.03})]}
        self.chooser = NeuralNet(self.embedding, Harm, torch.optim.Adam, **rates).initialize()
        self.chosen, self.classes = torch.zeros(0, width + 1).float(), torch.zeros(0).long()
        self.unit = float(self.gradients_.outcomes(self.held_)[1].mean()) or 1.0  # the loss before any training

    def on_batch_begin(self, net: NeuralNet, batch: Batch, training: bool = False, **kwargs: object) -> None:
        if not training:
            return
        signs = signs_of(self.gradients_, Loaded([unpack_data(batch)]), self.unit)
        classes = labels_in(unpack_data(batch)[1]).long() * self.by_class
        inputs = {
            "signs": signs,
            "chosen": self.chosen,
            "may_serve": classes[:, None] == self.classes,
            "quota": self.share * len(signs),
        }
        chosen = self.chooser.train_step((inputs, self.products(batch).float().cpu()))["y_pred"].detach()
        self.chosen = torch.cat([signs[chosen > 0.5], self.chosen])[:REMEMBERED]
        self.classes = torch.cat([classes[chosen > 0.5], self.classes])[:REMEMBERED]
        Weighting.of(net).scale(chosen)


def one_pass(points: Tensor, weights: Tensor, given: Tensor, size: int) -> np.ndarray:
    """From each batch of the rows, choose those that would cost most if they were left to the rows chosen so far."""
    batches = np.array_split(np.arange(len(points)), min(size, -(-len(points) // BATCH_ROWS)))
    chosen: list[int] = []
    for rows, quota in zip(batches, apportion(np.array(list(map(len, batches))), size), strict=True):
        costs = weights[rows] * gaps(points[rows], torch.cat([given, points[chosen]]))
        chosen += rows[costs.topk(int(quota)).indices.numpy()].tolist()
    return np.array(chosen, int)


class HOSTCPSubsampler(Subsampler, GradientValuator):
    """Choose from each batch the rows that the earlier ones do not stand for, at distances that are learned.

    A convex assignment chooses part of each batch, the network takes a step on that part, and the embedding follows
    the gradient of the validation loss through the assignment. One more pass, in the learned embedding, gives the
    subset. A row's value is that gradient in its being chosen, summed over checkpoints.

    Parameters
    ----------
    estimator : torch module or skorch net, default=None
        None is a small perceptron on skvalue's encoding of X. Your own network gets X as it is, also from a Dataset or
        a dict, and must end in a ``torch.nn.Linear`` layer, with or without a softmax. A copy of it is trained.
    subset_size : float or int, default=0.2
        A share or a count of the untrusted rows. Trusted rows come on top, and the others fill their gaps.
    by_loss : bool, default=True
        Also learn, from a row's loss, how much its distances count. False is the published form.
    stratify : bool, default=True
        Keep the share of each class, or of each decile of a numeric target. False is the published form.
    drop_harmful : bool, default=True
        First drop the rows that the auditor flags. False is the published form.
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
    Das et al., "Finding High-Value Training Data Subset through Differentiable Convex Programming", 2021.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from skvalue import HOSTCPSubsampler
    >>> len(HOSTCPSubsampler(subset_size=30, random_state=0).fit(*load_wine(return_X_y=True)).sample_indices_)
    30
    """

    _parameter_constraints: ClassVar[Constraints] = {
        **without("objective", "perturbation", "layers"),
        **Subsampler._parameter_constraints,
        "by_loss": ["boolean"],
        "stratify": ["boolean"],
    }

    def __init__(
        self,
        estimator: Network | None = None,
        *,
        subset_size: float = 0.2,
        by_loss: bool = True,
        stratify: bool = True,
        drop_harmful: bool = True,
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
        self.by_loss = by_loss
        self.stratify = stratify
        self.drop_harmful = drop_harmful
        self.n_checkpoints = n_checkpoints
        self.max_iter = max_iter
        self.auditor = auditor
        self.cv = cv
        self.task = task
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def _run(self, course: Course, roles: Roles) -> Trajectory:
        problem, n_pool = course.problem, len(course.problem.pool)
        judges = course.panel(sample(roles.judges[0], WATCHED_JUDGES, problem.seed))
        share = float(np.clip(resolve_size(self.subset_size, n_pool) / n_pool, *TRAINED_SHARES))
        choosing = Choosing(judges, share, self.by_loss, self.stratify and problem.n_classes > 0)
        run = self._train(course, roles.train, self._evenly(course, judges, self.n_checkpoints), choosing)
        self._embedding, self._unit = choosing.embedding.requires_grad_(False), choosing.unit
        return run

    def _appraise_new(self, problem: Problem) -> tuple[Problem, np.ndarray]:
        (course, problem), pool = self._new_course(problem), problem.pool
        return problem, self._meter.measure(course.X[pool], course.y[pool], self._aim_at(course), self._device())[:, 0]

    def _choose(self, problem: Problem, rows: np.ndarray, values: np.ndarray, size: int) -> np.ndarray:
        (X, y), both = self._reader.rows(problem), np.r_[rows, self._given(problem)]
        gradients, rng = self._meter.trajectory.on(self._device()), np.random.default_rng(problem.seed)
        parts = (
            self._embedding.locate(signs_of(gradients, block, self._unit))
            for block in gradients.blocks(X[both], y[both])
        )
        (points, weights), strata = map(torch.cat, zip(*parts, strict=True)), problem.folds.strata[both] * self.stratify

        def choose(cell: np.ndarray, given: np.ndarray, quotas: np.ndarray) -> np.ndarray:
            groups = [
                (rng.permutation(cell[strata[cell] == s]), given[strata[given] == s], q)
                for s, q in enumerate(quotas)
                if q
            ]
            return np.concatenate([own[one_pass(points[own], weights[own], points[old], q)] for own, old, q in groups])

        return choose_by_cell(points.numpy(), strata[: len(rows)], size, CELL_ROWS, choose)
