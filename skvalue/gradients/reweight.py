"""Learning to reweight examples."""

from typing import Any

from skvalue.audit import LabelAuditor
from skvalue.gradients.base import GradientValuator


class LearningToReweight(GradientValuator):
    """Train with each row of a batch weighted by how well its gradient agrees with the objective's.

    A step's weights are those products, cut off at zero and scaled to a fixed sum, so ``net_`` is itself the robust
    model of the paper. The paper keeps no value for a row; here it is the signed product, summed over checkpoints.

    Parameters
    ----------
    estimator, objective, perturbation, layers, n_checkpoints, max_iter
        As in :class:`~skvalue.gradients.base.GradientValuator`.
    auditor, cv, task, device, random_state, verbose
        As in :class:`~skvalue.gradients.base.GradientValuator`.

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
        estimator: Any = None,
        *,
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

    def _callbacks(self, judges: Any) -> list[Any]:
        from skvalue.gradients.reweighting import Reweighting

        return [Reweighting(judges, self.layers)]
