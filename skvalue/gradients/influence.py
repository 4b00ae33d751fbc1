"""Influence functions."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import torch
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression, Ridge
from torch import Tensor, nn

from skvalue._typing import CV, Constraints, Device, Seed
from skvalue.adapters.feeds import Feed, Rows, row_cells
from skvalue.adapters.losses import RowLoss
from skvalue.audit import LabelAuditor
from skvalue.base import POSITIVE
from skvalue.data import Problem
from skvalue.data.rows import sample, take
from skvalue.gradients.base import GradientValuator, without
from skvalue.gradients.course import Course, Perturbation, Roles
from skvalue.gradients.meters import Meter
from skvalue.gradients.networks import Network
from skvalue.gradients.objectives import Judges, Objective
from skvalue.gradients.trajectory import Trajectory
from skvalue.runtime.seeding import Seeded
from skvalue.utility.batched import reproducible_penalty

HESSIAN_CELLS = 2**22  # input numbers that the Hessian is estimated from
OPAQUE_ROWS = {"last": 4000, "all": 256}  # at most, where a row may cost far more than its numbers suggest
DAMPING = {"last": 0.01, "all": 0.3}
MAX_SOLVER_STEPS = 200


@dataclass(frozen=True)
class InverseHessian(Meter):
    """Measures along the objective's gradient, solved against the damped Hessian of the loss on some rows."""

    X: Rows
    y: np.ndarray
    damping: Tensor

    def directions(self, panels: list[Judges], device: Device) -> list[Tensor]:
        slopes, damping = super().directions(panels, device)[0].to(device), self.damping.to(device)
        hessian = self.trajectory.on(device).curvature(self.X, self.y)
        return [torch.stack([conjugate_gradients(lambda v: hessian(v) + damping * v, slope) for slope in slopes]).cpu()]


class InfluenceFunction(GradientValuator):
    """The first-order rise of the objective if a row were left out and the model refitted.

    The inverse Hessian is applied by conjugate gradients and never formed. Over all layers the Gauss-Newton matrix
    stands for the Hessian, as the loss is not convex.

    Parameters
    ----------
    estimator : torch module, skorch net, boosted trees, LogisticRegression or Ridge, default=None
        None is a small perceptron on skvalue's encoding of X. Your own network gets X as it is, and must end in a
        ``torch.nn.Linear`` layer. The two linear models, with their L2 penalty, are fitted to their optimum, where the
        values match real leave-one-out refits. In XGBoost, LightGBM and scikit-learn's gradient boosting, a row's
        effect on each leaf is followed through the later trees. Trees or a network in a ``FrozenEstimator`` are not
        trained again.
    damping : float, default=None
        Added to a network's Hessian, which is not at a minimum. None is 0.01 for the last layer and 0.3 for all.
        A linear model has its own penalty instead.
    objective : {"loss", "robustness", "fairness"}, dict or callable, default="loss"
        What rows should lower on the validation rows: their loss; their loss when perturbed; the equalised-odds gap
        between the groups in ``score_params["sensitive_features"]``; a dict of these with weights; or a differentiable
        ``objective(outputs, y, **score_params)`` of tensors.
    perturbation : float or callable, default=None
        For robustness: Gaussian noise of this many standard deviations (None is 0.5), or a function that takes rows of
        X and returns them perturbed.
    layers : {"last", "all"}, default="last"
        Whose gradients to use. The last layer costs one inference pass a checkpoint, and all layers about five.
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
    estimator_ : estimator
        With boosted trees, the fitted model. The attributes of a network's training are then absent.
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
    Koh and Liang, "Understanding Black-box Predictions via Influence Functions", ICML 2017.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from skvalue import InfluenceFunction
    >>> X, y = load_wine(return_X_y=True)
    >>> y[::10] = (y[::10] + 1) % 3
    >>> values = InfluenceFunction(random_state=0).fit(X, y).values_
    >>> bool(values[::10].mean() < values.mean())
    True
    """

    _parameter_constraints: ClassVar[Constraints] = {
        **without("n_checkpoints"),
        "damping": [POSITIVE, None],
    }
    _takes_trees = _takes_trained = True

    def __init__(
        self,
        estimator: Network | LogisticRegression | Ridge | None = None,
        *,
        damping: float | None = None,
        objective: Objective = "loss",
        perturbation: Perturbation = None,
        layers: str = "last",
        max_iter: int | None = None,
        auditor: LabelAuditor | str | None = "auto",
        cv: CV = None,
        task: str = "auto",
        device: Device = "cpu",
        random_state: Seed = None,
        verbose: int = 0,
    ) -> None:
        self.estimator = estimator
        self.damping = damping
        self.objective = objective
        self.perturbation = perturbation
        self.layers = layers
        self.max_iter = max_iter
        self.auditor = auditor
        self.cv = cv
        self.task = task
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def _tree_form(self) -> dict[str, bool]:
        return {"follows": True}

    def _is_linear(self) -> bool:
        return isinstance(self.estimator, LogisticRegression | Ridge)

    def _check_estimator(self) -> None:
        if not self._is_linear():
            super()._check_estimator()

    def _run(self, course: Course, roles: Roles) -> Trajectory:
        problem, rows = course.problem, roles.train
        if self._is_linear():
            module, loss, self._damping = self._fit_linear(problem, rows)
            run = Trajectory.of(module, loss, self.layers, course.X, Feed(keeps=""))
        else:
            # Earlier states serve only the audit of opaque rows.
            run = self._train(course, rows, self._evenly(course, roles.panels[0], 5 if self._reader.is_opaque else 1))
            self._damping = torch.tensor(self.damping or DAMPING[self.layers])
        return replace(run, states=[run.final], weights=np.array([1 / problem.weights[rows].sum()]))

    def _meter_for(self, problem: Problem, trajectory: Trajectory, roles: Roles) -> Meter:
        X, y = self._reader.rows(problem)
        most = OPAQUE_ROWS[self.layers] if self._reader.is_opaque else np.inf
        curved = sample(roles.train, int(np.clip(HESSIAN_CELLS // row_cells(X), 256, most)), problem.seed)
        return InverseHessian(trajectory, X[curved], y[curved], self._damping)

    def _fit_linear(self, problem: Problem, rows: np.ndarray) -> tuple[nn.Module, RowLoss, Tensor]:
        """Return the fitted model as a module, its loss, and the curvature that its penalty adds to each parameter."""
        penalty = reproducible_penalty(self.estimator, problem)
        if penalty is None or (problem.n_classes and len(np.unique(problem.y[rows])) < problem.n_classes):
            raise ValueError("estimator needs a plain L2 penalty, a default solver and training rows of every class.")
        model = clone(self.estimator).fit(take(problem.inputs.numbers, rows), problem.y[rows], problem.weights[rows])
        self.n_iter_, self.n_fits_, slopes = 1, 1, np.atleast_2d(model.coef_)
        intercepts = np.broadcast_to(model.intercept_, len(slopes))
        if problem.n_classes == 2:  # one logit is a softmax of two opposite halves, at twice the penalty
            slopes, intercepts = np.vstack([-slopes, slopes]) / 2, np.r_[-intercepts, intercepts] / 2
        with Seeded(0):
            module = torch.nn.Linear(slopes.shape[1], len(slopes), bias=model.fit_intercept)
        for parameter, solved in zip(module.parameters(), (slopes, intercepts), strict=False):
            parameter.data = torch.tensor(solved).float()
        curvature = penalty * (2 if problem.n_classes <= 2 else 1) / problem.weights[rows].sum()
        damping = np.r_[np.full(slopes.size, curvature), np.full(len(slopes) * model.fit_intercept, 1e-6)]
        criterion = torch.nn.CrossEntropyLoss() if problem.n_classes else torch.nn.MSELoss()
        return module, RowLoss(criterion), torch.tensor(damping).float()


def conjugate_gradients(product: Callable[[Tensor], Tensor], target: Tensor) -> Tensor:
    """Solve ``product(x) = target``, stopping where the curvature is not positive."""
    solution, residual, direction = target * 0, target, target
    for step in range(MAX_SOLVER_STEPS):
        image, square = product(direction), residual @ residual
        if square <= 1e-7 * (target @ target) or direction @ image <= 0:
            return solution if step else target
        length = square / (direction @ image)
        solution, residual = solution + length * direction, residual - length * image
        direction = residual + (residual @ residual) / square * direction
    return solution
