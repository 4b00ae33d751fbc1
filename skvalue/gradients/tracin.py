"""TracIn."""

from typing import Any, ClassVar

import numpy as np

from skvalue.audit import LabelAuditor
from skvalue.gradients.base import GradientValuator


class TracIn(GradientValuator):
    """The product of a row's gradient with the objective's, summed over evenly spaced checkpoints.

    Parameters
    ----------
    self_influence : bool, default=False
        Value each row by minus the squared norm of its own gradient instead, which is large for wrong labels.
    estimator, objective, perturbation, layers, n_checkpoints, max_iter
        As in :class:`~skvalue.gradients.base.GradientValuator`.
    auditor, cv, task, device, random_state, verbose
        As in :class:`~skvalue.gradients.base.GradientValuator`.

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

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **GradientValuator._parameter_constraints,
        "self_influence": ["boolean"],
    }

    def __init__(
        self,
        estimator: Any = None,
        *,
        self_influence: bool = False,
        objective: Any = "loss",
        perturbation: Any = None,
        layers: str = "last",
        n_checkpoints: int = 10,
        max_iter: int | None = None,
        auditor: LabelAuditor | str | None = "auto",
        cv: Any = None,
        task: str = "auto",
        device: Any = "cpu",
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self.estimator = estimator
        self.self_influence = self_influence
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

    def _measure(self, X: Any, y: np.ndarray, directions: list[Any]) -> np.ndarray:
        if not self.self_influence:
            return super()._measure(X, y, directions)
        return -self._trajectory.total(self._device(), lambda at, _: at.square_norms(X, y))[:, None]
