"""GraNd and EL2N."""

from typing import Any, ClassVar

import numpy as np

from skvalue._sklearn import StrOptions
from skvalue.audit import LabelAuditor
from skvalue.base import COUNT
from skvalue.data import Problem
from skvalue.gradients.base import GradientValuator
from skvalue.selection.base import Subsampler
from skvalue.selection.quotas import top_by_stratum


class GraNdSubsampler(Subsampler, GradientValuator):
    """Keep the rows that a briefly trained network finds hardest.

    This measures difficulty and not benefit. It suits pruning up to about half of clean data; small subsets of the
    hardest rows train poor models, and :class:`CheckSelSubsampler` is the method for those.

    Parameters
    ----------
    subset_size : float or int, default=0.5
        A share or a count of the untrusted rows. Trusted rows come on top.
    criterion : {"grand", "el2n"}, default="grand"
        The norm of the row's gradient, or of its error.
    n_runs : int, default=3
        Training runs whose scores are averaged. The paper uses ten.
    stratify : bool, default=True
        Keep each class, or each decile of a numeric target, at its share. False is the published form.
    drop_harmful : bool, default=True
        First drop the rows that the auditor flags, which are otherwise the hardest of all, and negate
        their values. False is the published form.
    max_iter : int, default=5
        Epochs of each run.
    estimator, layers, auditor, cv, task, device, random_state, verbose
        As in :class:`~skvalue.gradients.base.GradientValuator`.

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

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **{
            k: v
            for k, v in GradientValuator._parameter_constraints.items()
            if k not in ("objective", "perturbation", "n_checkpoints")
        },
        **Subsampler._parameter_constraints,
        "criterion": [StrOptions({"grand", "el2n"})],
        "n_runs": [COUNT],
        "stratify": ["boolean"],
    }

    def __init__(
        self,
        estimator: Any = None,
        *,
        subset_size: float = 0.5,
        criterion: str = "grand",
        n_runs: int = 3,
        stratify: bool = True,
        drop_harmful: bool = True,
        layers: str = "last",
        max_iter: int | None = 5,
        auditor: LabelAuditor | str | None = "auto",
        cv: Any = None,
        task: str = "auto",
        device: Any = "cpu",
        random_state: Any = None,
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

    def _roles(self, problem: Problem) -> tuple[np.ndarray, list[np.ndarray], np.ndarray]:
        """The scores need no judges, so every row is trained on; a few rows only trace the loss."""
        return problem.pool, [problem.pool[:100]], np.zeros(len(problem.y), int)

    def _train(self, problem: Problem, rows: np.ndarray, judges: Any, run: int = 0) -> Any:
        runs = [GradientValuator._train(self, problem, rows, judges, run) for run in range(self.n_runs)]
        runs[-1].states, runs[-1].weights = [run.final for run in runs], np.full(self.n_runs, 1 / self.n_runs)
        return runs[-1]

    def _measure(self, X: Any, y: np.ndarray, directions: list[Any]) -> np.ndarray:
        def norms(at: Any, _: int) -> Any:
            return at.square_norms(X, y).sqrt() if self.criterion == "grand" else at.factors(X, y)[2].norm(dim=1)

        return self._trajectory.total(self._device(), norms)[:, None]

    def _signed(self, problem: Problem, scores: np.ndarray) -> np.ndarray:
        return np.where(self._harmful(problem, scores) & self.drop_harmful, -scores, scores)

    def _value(self, problem: Problem) -> np.ndarray:
        scores, self.n_fits_ = GradientValuator._value(self, problem), self.n_runs
        return self._signed(problem, scores)

    def _appraise_new(self, problem: Problem) -> tuple[Problem, np.ndarray]:
        problem = self._in_own_terms(self._consult(problem)[1])
        return problem, self._value_new(problem)

    def _value_new(self, problem: Problem) -> np.ndarray:
        return self._signed(problem, GradientValuator._value_new(self, problem))

    def _choose(self, problem: Problem, rows: np.ndarray, values: np.ndarray, size: int) -> np.ndarray:
        return top_by_stratum(values, problem.strata[rows] * self.stratify, size)
