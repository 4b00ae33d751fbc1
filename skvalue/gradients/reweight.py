"""Learning to reweight examples."""

from skorch import NeuralNet
from skorch.callbacks import Callback
from skorch.dataset import unpack_data
from torch import Tensor

from skvalue._typing import CV, Device, Seed
from skvalue.adapters.batches import Weighting
from skvalue.adapters.feeds import Batch
from skvalue.audit import LabelAuditor
from skvalue.gradients.base import GradientValuator
from skvalue.gradients.callback import live_gradients
from skvalue.gradients.course import Course, Perturbation, Roles
from skvalue.gradients.networks import Network
from skvalue.gradients.objectives import Judges, Objective
from skvalue.gradients.products import Loaded
from skvalue.gradients.trajectory import Trajectory


class Reweighting(Callback):
    """Weighs the rows of each batch by their gradients' agreement with the judges'."""

    def __init__(self, judges: Judges, layers: str) -> None:
        self.judges, self.layers = judges, layers

    def on_train_begin(self, net: NeuralNet, **kwargs: object) -> None:
        self.gradients_ = live_gradients(net, self.layers, self.judges.X)
        self.held_ = self.gradients_.load(self.judges.X, self.judges.y)

    def products(self, batch: Batch) -> Tensor:
        direction = self.gradients_.direction(self.held_, None, self.judges)
        return self.gradients_.products(Loaded([unpack_data(batch)]), None, direction[None])[1][:, 0]

    def on_batch_begin(self, net: NeuralNet, batch: Batch, training: bool = False, **kwargs: object) -> None:
        if training:
            Weighting.of(net).scale(self.products(batch).relu())


class LearningToReweight(GradientValuator):
    """Train with each row of a batch weighted by how well its gradient agrees with the objective's.

    A step's weights are those products, cut off at zero and scaled to a fixed sum, so ``net_`` is itself the robust
    model of the paper. The paper keeps no value for a row; here it is the signed product, summed over checkpoints.

    Parameters
    ----------
    estimator : torch module or skorch net, default=None
        None is a small perceptron on skvalue's encoding of X. Your own network gets X as it is, also from a Dataset or
        a dict, and must end in a ``torch.nn.Linear`` layer, with or without a softmax. A copy of it is trained.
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
    Ren et al., "Learning to Reweight Examples for Robust Deep Learning", ICML 2018.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from skvalue import LearningToReweight
    >>> X, y = load_wine(return_X_y=True)
    >>> y[::10] = (y[::10] + 1) % 3
    >>> values = LearningToReweight(random_state=0).fit(X, y).values_
    >>> bool(values[::10].mean() < values.mean())
    True
    """

    def __init__(
        self,
        estimator: Network | None = None,
        *,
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
        callbacks = self._evenly(course, roles.panels[0], self.n_checkpoints), Reweighting(roles.panels[0], self.layers)
        return self._train(course, roles.train, *callbacks)
