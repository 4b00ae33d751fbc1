"""CheckSel."""

from copy import copy
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from skvalue._sklearn import Interval, StrOptions
from skvalue.audit import LabelAuditor
from skvalue.data import Problem
from skvalue.gradients.base import GradientValuator
from skvalue.selection.base import Subsampler
from skvalue.weighting.harm import weigh_values

ERROR_PENALTY = 2.0
LEARNED_SHARE = 0.85  # of the fall in validation loss; a network memorises little before it gets that far


class CheckSelSubsampler(Subsampler, GradientValuator):
    """Choose a small subset that trains nearly as well as all the rows, for about the price of one training run.

    While a network trains, :class:`CheckpointSelector` keeps the checkpoints that best explain the fall in validation
    loss. Rows are valued at those checkpoints, the harmful ones are dropped, and a diverse subset of the rest is
    chosen with the class shares kept.

    Parameters
    ----------
    subset_size : float or int, default=0.2
        A share or a count of the untrusted rows. Trusted rows come on top.
    selection : {"refined", "simsel", "contributions", "top"}, default="refined"
        "simsel" covers each class by facility location on the features and the network's hidden features. "refined"
        covers a quarter of the subset so, and adds the rows that most help a kernel model to predict all the others.
        "contributions" is the authors' SimSel, on the cosine of the rows' contributions to the validation losses.
        "top" is their plain choice of the highest values, which ignores class shares and trains poor models.
    drop_harmful : bool, default=True
        Leave out the flagged rows. False is the published form.
    checkpoint_rule : {"residual", "published", "even"}, default="residual"
        The ``rule`` of :class:`CheckpointSelector`.
    centre : bool, default=True
        Mostly remove from the last layer's products the part that all rows of a class share, which swings from step
        to step and hides wrong labels. False is the published form.
    error_penalty : float, default=None
        Lower each value by the row's own squared error at the checkpoints, over the median row's, scaled to this many
        times the spread of the products. None is 2. It is the published 0 under a domain shift, where the rows of the
        target domain are the hard ones, and if ``objective``, ``centre``, ``second_order`` or ``assignment`` is set.
    second_order : bool, default=False
        Add half the square of each gradient product, as the authors do. It hides wrong labels.
    assignment : {"all", "neighbour"}, default="all"
        Value each row at all checkpoints; or, as the authors do, at that of its nearest row in a checkpoint's batch.
    estimator, objective, perturbation, layers, n_checkpoints, max_iter
        As in :class:`~skvalue.gradients.base.GradientValuator`.
    auditor, cv, task, device, random_state, verbose
        As in :class:`~skvalue.gradients.base.GradientValuator`.

    Attributes
    ----------
    checkpoints_ : list of Checkpoint
    checkpoint_weights_ : ndarray
    residual_ : float
        The share of the fall in the validation rows' losses, as a norm, that the checkpoints leave unexplained.

    References
    ----------
    Das, Sagarkar, Bhattacharya and Bhattacharya, "CheckSel: Efficient and Accurate Data-valuation Through Online
    Checkpoint Selection", 2022.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sklearn.svm import SVC
    >>> from skvalue import CheckSelSubsampler
    >>> X, y = load_digits(return_X_y=True)
    >>> rows = CheckSelSubsampler(subset_size=0.1, random_state=0).fit(X, y).sample_indices_
    >>> len(rows), SVC(C=5).fit(X[rows], y[rows]).score(X, y) > 0.96
    (180, True)
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **GradientValuator._parameter_constraints,
        **Subsampler._parameter_constraints,
        "selection": [StrOptions({"refined", "simsel", "contributions", "top"})],
        "checkpoint_rule": [StrOptions({"residual", "published", "even"})],
        "centre": ["boolean"],
        "error_penalty": [Interval(Real, 0, None, closed="left"), None],
        "second_order": ["boolean"],
        "assignment": [StrOptions({"all", "neighbour"})],
    }
    error_penalty: float | None = 0.0  # these three are what a fit stored by 0.1.0 means
    _error_price = _free_error = 0.0

    def __init__(
        self,
        estimator: Any = None,
        *,
        subset_size: float = 0.2,
        selection: str = "refined",
        drop_harmful: bool = True,
        checkpoint_rule: str = "residual",
        centre: bool = True,
        error_penalty: float | None = None,
        second_order: bool = False,
        assignment: str = "all",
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
        self.subset_size = subset_size
        self.selection = selection
        self.drop_harmful = drop_harmful
        self.checkpoint_rule = checkpoint_rule
        self.centre = centre
        self.error_penalty = error_penalty
        self.second_order = second_order
        self.assignment = assignment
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

    def _selector(self, X: Any, y: np.ndarray) -> Any:
        from skvalue.gradients.callback import CheckpointSelector

        return CheckpointSelector(X, y, self.n_checkpoints, self.checkpoint_rule, self.second_order, self.layers)

    def _checkpoint_weights(self, selector: Any) -> np.ndarray:
        self.residual_ = selector.residual_
        # If training explained nothing, as on random labels, the checkpoints count alike.
        return selector.weights_ if selector.weights_.any() else super()._checkpoint_weights(selector)

    def _directions(self, panels: list[Any]) -> list[Any]:
        directions, judges = super()._directions(panels), self._judges
        if not self.centre or self.layers != "last":
            return directions
        return list(self._trajectory.each(self._device(), lambda at, j: at.centred(directions[j], judges.X, judges.y)))

    def _terms(self, X: Any, y: np.ndarray, directions: list[Any]) -> list[np.ndarray]:
        from skvalue.gradients.values import value_terms

        batches = [checkpoint.batch for checkpoint in self.checkpoints_] if self.assignment == "neighbour" else None
        judges = self._judges if self.second_order else None
        return np.hsplit(value_terms(self._trajectory, X, y, directions, batches, judges, self._device()), [-1])

    def _charged(self, products: np.ndarray, errors: np.ndarray) -> np.ndarray:
        return products - self._error_price * (errors - self._free_error)

    def _measure(self, X: Any, y: np.ndarray, directions: list[Any]) -> np.ndarray:
        return self._charged(*self._terms(X, y, directions))

    def _measure_pool(self, problem: Problem, X: Any, y: np.ndarray, directions: list[Any]) -> np.ndarray:
        (products, errors), penalty = self._terms(X, y, directions), self.error_penalty
        if penalty is None:
            is_default = self.objective == "loss" and self.centre and not self.second_order and self.assignment == "all"
            penalty = ERROR_PENALTY * (is_default and not (problem.audit and problem.audit.shifted))
        self._error_price, self._free_error = (
            penalty * products[:, 0].std() / (errors.std() or np.inf),
            np.median(errors),
        )
        return self._charged(products, errors)

    def _value_new(self, problem: Problem) -> np.ndarray:
        return GradientValuator._value_new(copy(self), problem)  # a copy, as these rows set a price of their own

    def _hidden(self, X: Any, y: np.ndarray) -> np.ndarray:
        with self._trajectory.on(self._device()) as gradients:
            if X.ndim > 2:  # these features will judge the labels, so they must not have memorised them
                fall = self.loss_curve_.iloc[0] - self.loss_curve_
                learned = [c.state for c in self.checkpoints_ if fall[c.step] >= LEARNED_SHARE * fall.max()]
                gradients.module.load_state_dict(learned[0] if learned else self._trajectory.final)
            return gradients.hidden(X, y)

    def _has_images(self, problem: Problem) -> bool:
        """Images and sequences are audited as the network sees them, since their raw numbers say little of labels."""
        return self.estimator is not None and problem.arrays.ndim > 2

    def _seen(self, problem: Problem) -> Problem:
        return problem.seen_through(self._hidden(*self._read_problem(problem)))

    def _appraise(self, problem: Problem) -> tuple[Problem, np.ndarray]:
        if not self._has_images(problem):
            return super()._appraise(problem)
        learned = self._learn(problem)
        problem = self._audited(self._seen(problem))
        return problem, self._pool_values(problem, *learned)

    def _appraise_new(self, problem: Problem) -> tuple[Problem, np.ndarray]:
        problem = self._in_own_terms(self._consult(self._seen(problem) if self._has_images(problem) else problem)[1])
        return problem, self._value_new(problem)

    def _harmful(self, problem: Problem, values: np.ndarray) -> np.ndarray:
        if self.objective != "loss":  # a low value is then no sign of a wrong label
            return super()._harmful(problem, values)
        return weigh_values(problem, values).flagged

    def _choose(self, problem: Problem, rows: np.ndarray, values: np.ndarray, size: int) -> np.ndarray:
        from skvalue.gradients.simsel import contributions, diverse_subset, side_by_side, steer

        if self.selection == "top":
            return np.argsort(-values, kind="stable")[:size]
        (X, y), device, kept = self._read_problem(problem), self._device(), np.arange(len(rows))
        judges = self._panel(problem, problem.reference) if len(problem.reference) else self._judges
        targets = problem.tamed.codec.matrix(problem.tamed.y)
        if set(judges.mix) - {"loss", "robustness"}:
            wanted = targets[rows] if problem.n_classes else y[rows, None]
            hidden = self._hidden(X[rows], y[rows])
            kept = steer(self._trajectory, judges, hidden, wanted, values, problem.strata[rows], size, device)
            rows = rows[kept]
        points, judged = self._points(problem, rows, judges.mix.get("robustness", 0) / sum(judges.mix.values()))

        def covered(some: np.ndarray) -> np.ndarray:
            if self.selection == "contributions":
                return contributions(self._trajectory, X[rows[some]], y[rows[some]], judges, device)
            return (
                points[some] if X.ndim > 2 else side_by_side(points[some], self._hidden(X[rows[some]], y[rows[some]]))
            )

        labels = targets[rows], problem.strata[rows]
        return kept[diverse_subset(self.selection, covered, points, judged, *labels, size, problem.seed, device)]

    def _points(self, problem: Problem, rows: np.ndarray, perturbed_share: float) -> tuple[np.ndarray, np.ndarray]:
        """Where the rows lie, and where they will be met in use."""
        (X, y), is_built_in = self._read_problem(problem), self.estimator is None
        if not perturbed_share:
            points = problem.embedding[rows]
            return points, points
        clean, noisy = X[rows], self._perturbed(problem, rows)
        if not is_built_in:
            clean, noisy = self._hidden(clean, y[rows]), self._hidden(noisy, y[rows])
        return clean, np.where(
            np.random.default_rng(problem.seed).random((len(rows), 1)) < perturbed_share, noisy, clean
        )
