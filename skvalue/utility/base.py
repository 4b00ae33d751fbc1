"""The utility of a subset: the held-out score of a model trained on it."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator

import numpy as np
from sklearn import config_context
from sklearn.base import BaseEstimator
from sklearn.exceptions import FitFailedWarning

from skvalue._typing import Params, Scoring, Table
from skvalue.data import Problem, Split
from skvalue.utility.influence import Influences
from skvalue.utility.masks import pack
from skvalue.utility.scoring import LOG_SCORES, resolve_scorer


def score(scorer: Callable[..., float], model: BaseEstimator, X: Table, y: np.ndarray, params: Params) -> float:
    """Call a scorer; scikit-learn's only pass on other arguments than ``sample_weight`` with routing on."""
    if not params:
        return float(scorer(model, X, y))
    with config_context(enable_metadata_routing=True):
        return float(scorer(model, X, y, **params))


class Utility(ABC):
    """Maps masks over ``split.train`` to scores on ``split.judges``.

    A one-class subset predicts that class. The empty set predicts the class shares, or the mean, of ``split.train``.
    By log loss, a class that a subset of m rows lacks keeps its share over m + 1 as its probability.

    Attributes
    ----------
    n_fits : int
        Subsets scored so far, the empty ones apart.
    failures : list of str
        The error of each fit that failed. Such a fit scores as the empty set does.
    """

    def __init__(self, problem: Problem, scoring: Scoring) -> None:
        self.problem, self.scoring, self.scorer = problem, scoring, resolve_scorer(scoring)
        self.n_fits = 0
        self.failures: list[str] = []
        self.influences: Influences | None = None  # where set, fits that can say how much each row helps them add to it

    @abstractmethod
    def stream(self, blocks: Iterable[np.ndarray], split: Split) -> Iterator[np.ndarray]:
        """Yield the scores of the packed masks in ``blocks``, in order, as they become known."""

    def __call__(self, masks: np.ndarray, split: Split) -> np.ndarray:
        return np.concatenate([np.zeros(0), *self.stream([pack(masks)], split)])

    def empty_output(self, split: Split) -> np.ndarray:
        """What a model without training rows predicts."""
        y, weights = self.problem.y[split.train], self.problem.weights[split.train]
        if self.problem.n_classes:
            return np.bincount(y, weights, self.problem.n_classes) / weights.sum()
        return np.array([np.average(y, weights=weights)])

    def judge_params(self, split: Split) -> dict[str, object]:
        """The scorer's arguments. Judges that come from X keep the weights that the user gave them."""
        weights = self.problem.weights[split.judges]
        return ({"sample_weight": weights} if np.ptp(weights) else {}) | self.problem.params_for(split.judges)

    def judge_shares(self, split: Split) -> np.ndarray:
        weights = np.asarray(self.judge_params(split).get("sample_weight", np.ones(len(split.judges))), float)
        return weights / weights.sum()

    @property
    def counts_answers(self) -> bool:
        """Whether the score is one of classes that a very wrong probability cannot ruin."""
        return bool(self.problem.n_classes) and self.scoring not in LOG_SCORES

    def check_finite(self, scores: np.ndarray) -> np.ndarray:
        if not np.isfinite(scores).all():
            raise ValueError(
                f"scoring={self.scoring!r} is undefined on the held-out rows, which may be too few or of one class. "
                "Pass more trusted or validation rows, or choose another scoring."
            )
        return scores

    def warn_of_failures(self) -> None:
        if self.failures:
            warnings.warn(
                f"{len(self.failures)} of {self.n_fits} fits failed and were scored as a model without training rows. "
                f"The first error: {self.failures[0]}",
                FitFailedWarning,
                stacklevel=2,
            )
