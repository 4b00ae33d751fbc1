"""Influence functions."""

from typing import Any, ClassVar

import numpy as np
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression, Ridge

from skvalue.audit import LabelAuditor
from skvalue.base import POSITIVE
from skvalue.data import Problem
from skvalue.data.rows import sample
from skvalue.gradients.base import GradientValuator

HESSIAN_CELLS = 2**22  # input numbers that the Hessian is estimated from
DAMPING = {"last": 0.01, "all": 0.3}
MAX_SOLVER_STEPS = 200


class InfluenceFunction(GradientValuator):
    """The first-order rise of the objective if a row were left out and the model refitted.

    The inverse Hessian is applied by conjugate gradients and never formed.

    Parameters
    ----------
    estimator : torch module, skorch net, LogisticRegression or Ridge, default=None
        As in :class:`~skvalue.gradients.base.GradientValuator`. The two linear models, with their L2 penalty, are
        fitted to their optimum, where the values match real leave-one-out refits.
    damping : float, default=None
        Added to a network's Hessian, which is not at a minimum. None is 0.01 for the last layer and 0.3 for all, where
        the loss is not convex. A linear model has its own penalty instead.
    objective, perturbation, layers, max_iter, auditor, cv, task, device, random_state, verbose
        As in :class:`~skvalue.gradients.base.GradientValuator`.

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

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **{k: v for k, v in GradientValuator._parameter_constraints.items() if k not in ("n_checkpoints",)},
        "damping": [POSITIVE, None],
    }

    def __init__(
        self,
        estimator: Any = None,
        *,
        damping: float | None = None,
        objective: Any = "loss",
        perturbation: Any = None,
        layers: str = "last",
        max_iter: int | None = None,
        auditor: LabelAuditor | str | None = "auto",
        cv: Any = None,
        task: str = "auto",
        device: Any = "cpu",
        random_state: Any = None,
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

    def _train(self, problem: Problem, rows: np.ndarray, judges: Any, run: int = 0) -> Any:
        from skvalue.gradients.trajectory import Trajectory

        X, y = self._read_problem(problem)
        curved = sample(rows, max(HESSIAN_CELLS // int(np.prod(X.shape[1:])), 256), problem.seed)
        self._curved, total = (X[curved], y[curved]), problem.weights[rows].sum()
        if isinstance(self.estimator, LogisticRegression | Ridge):
            module, loss, self._damping = self._fit_linear(problem, rows)
        else:
            gradients, self._damping = super()._train(problem, rows, judges).gradients, None
            module, loss = gradients.module, gradients.loss
        return Trajectory(module, loss, self.layers, X[:2], [], np.array([1 / total]))

    def _fit_linear(self, problem: Problem, rows: np.ndarray) -> tuple[Any, Any, Any]:
        """Return the fitted model as a module, its loss, and the curvature that its penalty adds to each parameter."""
        import torch

        from skvalue.gradients.products import RowLoss
        from skvalue.utility.batched import reproducible_penalty
        from skvalue.utility.nets import seeded

        penalty = reproducible_penalty(self.estimator, problem)
        if penalty is None or (problem.n_classes and len(np.unique(problem.y[rows])) < problem.n_classes):
            raise ValueError("estimator needs a plain L2 penalty, a default solver and training rows of every class.")
        model = clone(self.estimator).fit(problem.numbers[rows], problem.y[rows], problem.weights[rows])
        self.n_iter_, slopes = 1, np.atleast_2d(model.coef_)
        intercepts = np.broadcast_to(model.intercept_, len(slopes))
        if problem.n_classes == 2:  # one logit is a softmax of two opposite halves, at twice the penalty
            slopes, intercepts = np.vstack([-slopes, slopes]) / 2, np.r_[-intercepts, intercepts] / 2
        with seeded(0):
            module = torch.nn.Linear(slopes.shape[1], len(slopes), bias=model.fit_intercept)
        for parameter, solved in zip(module.parameters(), (slopes, intercepts), strict=False):
            parameter.data = torch.tensor(solved).float()
        curvature = penalty * (2 if problem.n_classes <= 2 else 1) / problem.weights[rows].sum()
        damping = np.r_[np.full(slopes.size, curvature), np.full(len(slopes) * model.fit_intercept, 1e-6)]
        criterion = torch.nn.CrossEntropyLoss() if problem.n_classes else torch.nn.MSELoss()
        return module, RowLoss(criterion), torch.tensor(damping).float()

    def _directions(self, panels: list[Any]) -> list[Any]:
        import torch

        slopes = super()._directions(panels)[0]
        with self._trajectory.on(self._device()) as gradients:
            hessian, device = gradients.hessian(*self._curved), gradients.device
            damping = self.damping or DAMPING[self.layers] if self._damping is None else self._damping.to(device)
            solved = [conjugate_gradients(lambda v: hessian(v) + damping * v, slope) for slope in slopes.to(device)]
        return [torch.stack(solved).cpu()]


def conjugate_gradients(product: Any, target: Any) -> Any:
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
