"""GraNd and EL2N."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from sklearn.frozen import FrozenEstimator
from torch import Tensor

from skvalue._sklearn import StrOptions
from skvalue._typing import CV, Column, Constraints, Device, Seed, Table
from skvalue.adapters.feeds import Rows
from skvalue.audit import LabelAuditor
from skvalue.base import COUNT
from skvalue.data import Problem
from skvalue.evidence.recall import Flagger
from skvalue.gradients.base import GradientValuator, without
from skvalue.gradients.course import Course, Roles
from skvalue.gradients.meters import Meter
from skvalue.gradients.networks import Network
from skvalue.gradients.products import Gradients, Loaded
from skvalue.gradients.trajectory import Trajectory
from skvalue.runtime.numerics import numerics
from skvalue.selection.base import Subsampler
from skvalue.selection.quotas import top_by_stratum


@dataclass(frozen=True)
class Norms(Meter):
    """The norm of each row's gradient, or of its error."""

    of_errors: bool

    def measure(self, X: Rows, y: np.ndarray, directions: list[Tensor], device: Device) -> np.ndarray:
        def norms(at: Gradients, _: int, block: Loaded) -> Tensor:
            return at.factors(block)[2].norm(dim=1) if self.of_errors else at.square_norms(block).sqrt()

        return self.trajectory.total(device, X, y, norms)[:, None]


class GraNdSubsampler(Subsampler, GradientValuator):
    """Keep the rows that a briefly trained network finds hardest.

    This measures difficulty and not benefit. It suits pruning up to about half of clean data; small subsets of the
    hardest rows train poor models, and :class:`CheckSelSubsampler` is the method for those.

    Parameters
    ----------
    estimator : torch module or skorch net, default=None
        None is a small perceptron on skvalue's encoding of X. Your own network gets X as it is, also from a Dataset or
        a dict, and must end in a ``torch.nn.Linear`` layer, with or without a softmax. A copy of it is trained.
        One in a ``FrozenEstimator`` is read as it stands.
    subset_size : float or int, default=0.5
        A share or a count of the untrusted rows. Trusted rows come on top.
    criterion : {"grand", "el2n"}, default="grand"
        The norm of the row's gradient, or of its error.
    n_runs : int, default=3
        Training runs whose scores are averaged. The paper uses ten.
    stratify : bool, default=True
        Keep each class, or each decile of a numeric target, at its share. False is the published form.
    drop_harmful : bool, default=True
        First drop the rows that the auditor flags, which are otherwise the hardest of all, and negate their values.
        False is the published form.
    layers : {"last", "all"}, default="last"
        Whose gradients to use. The last layer costs one inference pass a checkpoint, and all layers about five.
    max_iter : int, default=5
        Epochs of each run.
    auditor : "auto", LabelAuditor or None, default="auto"
        Finds the wrong labels, which are flagged. Its ``cv``, ``device`` and ``random_state`` follow this estimator's
        unless they are set. With None, no row is flagged.
    cv : int, splitter or iterable of splits, default=None
        How rows are held out from the auditor's experts. None is five stratified folds.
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
        How hard each row is, negated for the rows that ``drop_harmful`` drops.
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
    Paul, Ganguli and Dziugaite, "Deep Learning on a Data Diet", NeurIPS 2021.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from skvalue import GraNdSubsampler
    >>> len(GraNdSubsampler(subset_size=100, random_state=0).fit(*load_wine(return_X_y=True)).sample_indices_)
    100
    """

    _parameter_constraints: ClassVar[Constraints] = {
        **without("objective", "perturbation", "n_checkpoints"),
        **Subsampler._parameter_constraints,
        "criterion": [StrOptions({"grand", "el2n"})],
        "n_runs": [COUNT],
        "stratify": ["boolean"],
    }
    _takes_trained = True

    def __init__(
        self,
        estimator: Network | None = None,
        *,
        subset_size: float = 0.5,
        criterion: str = "grand",
        n_runs: int = 3,
        stratify: bool = True,
        drop_harmful: bool = True,
        layers: str = "last",
        max_iter: int | None = 5,
        auditor: LabelAuditor | str | None = "auto",
        cv: CV = None,
        task: str = "auto",
        device: Device = "cpu",
        random_state: Seed = None,
        verbose: int = 0,
    ) -> None:
        self.estimator = estimator
        self.subset_size = subset_size
        self.criterion = criterion
        self.n_runs = n_runs
        self.stratify = stratify
        self.drop_harmful = drop_harmful
        self.layers = layers
        self.max_iter = max_iter
        self.auditor = auditor
        self.cv = cv
        self.task = task
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    @property
    def _needs_evidence(self) -> bool:  # type: ignore[override]
        return self.drop_harmful

    def _signed(self, problem: Problem, scores: np.ndarray) -> np.ndarray:
        return np.where(self._harmful(problem, scores) & self.drop_harmful, -scores, scores)

    def _run(self, course: Course, roles: Roles) -> Trajectory:
        # The scores need no judges, so every row is trained on; a few rows only trace the loss.
        pool, n_runs = course.problem.pool, 1 if isinstance(self.estimator, FrozenEstimator) else self.n_runs
        watched = course.panel(pool[:100])
        runs = [self._train(course, pool, self._evenly(course, watched, 1), run=run) for run in range(n_runs)]
        return replace(runs[-1], states=[run.final for run in runs], weights=np.full(n_runs, 1 / n_runs))

    def _meter_for(self, problem: Problem, trajectory: Trajectory, roles: Roles) -> Meter:
        return Norms(trajectory, self.criterion == "el2n")

    def _appraise(self, problem: Problem) -> tuple[Problem, np.ndarray]:
        problem, scores = super()._appraise(problem)
        evidence = None if self.auditor_ is None else self.auditor_._evidence
        self._flagger = None if evidence is None else Flagger(problem, evidence)
        return problem, self._signed(problem, scores)

    def _appraise_new(self, problem: Problem) -> tuple[Problem, np.ndarray]:
        (course, problem), pool = self._new_course(problem), problem.pool
        scores = self._meter.measure(course.X[pool], course.y[pool], [], self._device())[:, 0]
        return problem, self._signed(problem, scores)

    def value_samples(self, X: Table, y: Column | None = None) -> np.ndarray:
        """Score rows with the trained networks.

        Parameters
        ----------
        X : table of length n_samples
            Rows with the columns seen in :meth:`fit`.
        y : array-like of shape (n_samples,)
            Their labels, of the classes seen in :meth:`fit`, or their targets. None takes them from a Dataset.

        Returns
        -------
        values : ndarray of shape (n_samples,)
            On the scale of ``values_``: with ``drop_harmful``, negated for the rows that the auditor would flag.
        """
        scores = super().value_samples(X, y)
        if self._flagger is None:
            return scores
        (table, codes), seen = self._read_new(X, y), None
        if self._reader.is_opaque:
            with numerics():
                seen = self._meter.trajectory.features(self._device(), *self._read_rows(X, y))
        return np.where(self._flagger(X, table, codes, seen), -scores, scores)

    def _choose(self, problem: Problem, rows: np.ndarray, values: np.ndarray, size: int) -> np.ndarray:
        return top_by_stratum(values, problem.folds.strata[rows] * self.stratify, size)
