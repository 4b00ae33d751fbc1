"""TracIn."""

from typing import ClassVar

import numpy as np
from sklearn.base import BaseEstimator
from torch import Tensor

from skvalue._typing import CV, Constraints, Device, Seed
from skvalue.adapters.feeds import Rows
from skvalue.audit import LabelAuditor
from skvalue.data import Problem
from skvalue.gradients.base import GradientValuator
from skvalue.gradients.course import Perturbation, Roles
from skvalue.gradients.meters import Meter
from skvalue.gradients.networks import Network
from skvalue.gradients.objectives import Objective
from skvalue.gradients.trajectory import Trajectory


class SelfInfluence(Meter):
    def measure(self, X: Rows, y: np.ndarray, directions: list[Tensor], device: Device) -> np.ndarray:
        return -self.trajectory.total(device, X, y, lambda at, _, block: at.square_norms(block))[:, None]


class TracIn(GradientValuator):
    """The product of a row's gradient with the objective's, summed over evenly spaced checkpoints.

    Parameters
    ----------
    estimator : torch module, skorch net or boosted trees, default=None
        None is a small perceptron on skvalue's encoding of X. Your own network gets X as it is, also from a Dataset or
        a dict, and must end in a ``torch.nn.Linear`` layer, with or without a softmax. A copy of it is trained.
        One in a ``FrozenEstimator`` is read as it stands, or at the checkpoints of its :class:`CheckpointSelector`.
        XGBoost, LightGBM and scikit-learn's gradient boosting get X as it is too, and in a ``FrozenEstimator`` are not
        trained again. ``layers``, ``max_iter`` and ``device`` do not concern them.
    self_influence : bool, default=False
        Value each row by minus the squared norm of its own gradient instead, which is large for wrong labels.
    centre : bool, default=True
        For boosted trees, leave out what a row does by shifting all predictions alike, which the next trees would undo.
        False is BoostIn as published.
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
        How many states of the network are kept, at which the rows are valued. Of trees, every one counts.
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
    Pruthi et al., "Estimating Training Data Influence by Tracing Gradient Descent", NeurIPS 2020.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from skvalue import TracIn
    >>> X, y = load_wine(return_X_y=True)
    >>> y[::10] = (y[::10] + 1) % 3
    >>> values = TracIn(random_state=0).fit(X, y).values_
    >>> bool(values[::10].mean() < values.mean())
    True
    """

    _parameter_constraints: ClassVar[Constraints] = {
        **GradientValuator._parameter_constraints,
        "self_influence": ["boolean"],
        "centre": ["boolean"],
    }
    _takes_trees = _takes_trained = True

    def __init__(
        self,
        estimator: Network | BaseEstimator | None = None,
        *,
        self_influence: bool = False,
        centre: bool = True,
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
        self.self_influence = self_influence
        self.centre = centre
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

    def _tree_form(self) -> dict[str, bool]:
        return {"is_own": self.self_influence, "centre": self.centre}

    def _meter_for(self, problem: Problem, trajectory: Trajectory, roles: Roles) -> Meter:
        return (SelfInfluence if self.self_influence else Meter)(trajectory)
