"""Scorers, and the common ones as tensor operations on a batch of predictions."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.metrics import get_scorer, get_scorer_names, make_scorer
from torch import Tensor

from skvalue._typing import Column, Scoring, Table

RMSPE = "neg_root_mean_squared_percentage_error"
LOG_SCORES = "neg_log_loss", "d2_log_loss_score"  # which one probability of zero would decide
EPSILON = float(np.finfo(float).eps)

# Outputs of shape (batch, outputs, rows), targets, and weights that sum to one give scores of shape (batch,).
# Two classes have one output, the probability of the second.
Metric = Callable[[Tensor, Tensor, Tensor], Tensor]


def _rmspe(y_true: np.ndarray, y_pred: np.ndarray, sample_weight: Column | None = None) -> float:
    relative = (y_true - y_pred) / np.maximum(np.abs(y_true), EPSILON)
    return float(np.sqrt(np.average(relative**2, weights=sample_weight)))


def resolve_scorer(scoring: Scoring) -> Callable[..., float]:
    if scoring == RMSPE:
        return make_scorer(_rmspe, greater_is_better=False)
    if isinstance(scoring, str) and scoring not in get_scorer_names():
        raise ValueError(
            f"scoring={scoring!r} is not a known scorer. Use one of sklearn.metrics.get_scorer_names(), {RMSPE!r} "
            "or a callable."
        )
    return get_scorer(scoring)


def _quick_accuracy(model: BaseEstimator, X: Table, y: np.ndarray, sample_weight: Column | None = None) -> float:
    return float(np.average(np.ravel(model.predict(X)) == y, weights=sample_weight))


def _quick_log_loss(model: BaseEstimator, X: Table, y: np.ndarray, sample_weight: Column | None = None) -> float:
    chances = model.predict_proba(X)[np.arange(len(y)), np.searchsorted(model.classes_, y)]
    least = np.finfo(chances.dtype).eps
    return float(np.average(np.log(chances.clip(least, 1 - least), dtype=float), weights=sample_weight))


# scikit-learn's own spend as long on checking their input as a small model takes to fit.
QUICK_SCORERS = {"accuracy": _quick_accuracy, "neg_log_loss": _quick_log_loss}


def probabilities(outputs: Tensor) -> Tensor:
    return torch.cat([1 - outputs, outputs], 1) if outputs.shape[1] == 1 else outputs


def _guesses(outputs: Tensor) -> Tensor:
    return outputs[:, 0] > 0.5 if outputs.shape[1] == 1 else outputs.max(1).indices


def log_losses(outputs: Tensor, y: Tensor) -> Tensor:
    given = probabilities(outputs).gather(1, y.expand(len(outputs), 1, -1))[:, 0]
    return -given.double().clamp(EPSILON, 1 - EPSILON).log()


def squared_errors(outputs: Tensor, y: Tensor) -> Tensor:
    return (outputs[:, 0] - y) ** 2


def _accuracy(outputs: Tensor, y: Tensor, weights: Tensor) -> Tensor:
    return (_guesses(outputs) == y).double() @ weights


def _balanced_accuracy(outputs: Tensor, y: Tensor, weights: Tensor) -> Tensor:
    shares = y.bincount(weights)
    return _accuracy(outputs, y, weights / shares[y] / shares.count_nonzero())


def _brier(outputs: Tensor, y: Tensor, weights: Tensor) -> Tensor:
    wanted = y if outputs.shape[1] == 1 else y == torch.arange(outputs.shape[1], device=y.device)[:, None]
    return -(outputs - wanted.to(outputs.dtype)).square_().sum(1).double() @ weights


def _f1(outputs: Tensor, y: Tensor, weights: Tensor, macro: bool) -> Tensor:
    classes = torch.arange(max(outputs.shape[1], 2), device=y.device)[:, None]
    guessed, given = (_guesses(outputs)[:, None] == classes).double(), (y == classes).double()
    scores = 2 * (guessed * given) @ weights / ((guessed + given) @ weights)
    return scores.nanmean(1) if macro else scores[:, 1].nan_to_num()


def _auc(outputs: Tensor, y: Tensor, weights: Tensor) -> Tensor:
    negatives, order = outputs[:, 0, y == 0].sort(1)
    below = torch.nn.functional.pad(weights[y == 0][order].cumsum(1), (1, 0))
    positives = outputs[:, 0, y == 1].contiguous()
    beaten = [below.gather(1, torch.searchsorted(negatives, positives, right=right)) for right in (False, True)]
    return (beaten[0] + beaten[1]) / 2 @ weights[y == 1] / (weights[y == 0].sum() * weights[y == 1].sum())


def _r2(outputs: Tensor, y: Tensor, weights: Tensor) -> Tensor:
    errors = squared_errors(outputs, y) @ weights
    return 1 - errors / ((y - y @ weights) ** 2 @ weights) if (y != y[0]).any() else (errors == 0).double()


def _relative(outputs: Tensor, y: Tensor) -> Tensor:
    return (outputs[:, 0] - y).abs() / y.abs().clamp(min=EPSILON)


CLASSIFICATION_METRICS: dict[str, Metric] = {
    "accuracy": _accuracy,
    "balanced_accuracy": _balanced_accuracy,
    "f1_macro": partial(_f1, macro=True),
    "neg_brier_score": _brier,
    "neg_log_loss": lambda outputs, y, weights: -log_losses(outputs, y) @ weights,
}
BINARY_METRICS: dict[str, Metric] = {"f1": partial(_f1, macro=False), "roc_auc": _auc}
REGRESSION_METRICS: dict[str, Metric] = {
    "r2": _r2,
    "neg_mean_squared_error": lambda outputs, y, weights: -squared_errors(outputs, y) @ weights,
    "neg_root_mean_squared_error": lambda outputs, y, weights: -(squared_errors(outputs, y) @ weights).sqrt(),
    "neg_mean_absolute_error": lambda outputs, y, weights: -(outputs[:, 0] - y).abs() @ weights,
    "neg_mean_absolute_percentage_error": lambda outputs, y, weights: -_relative(outputs, y) @ weights,
    RMSPE: lambda outputs, y, weights: -(_relative(outputs, y) ** 2 @ weights).sqrt(),
}


def batched_metric(scoring: Scoring, classes: np.ndarray | None) -> Metric | None:
    """Return the tensor form of a scorer's name, if it has one for this kind of target."""
    if not isinstance(scoring, str):
        return None
    if classes is None:
        return REGRESSION_METRICS.get(scoring)
    has_binary_form = len(classes) == 2 and (scoring != "f1" or classes[1] == 1)
    return CLASSIFICATION_METRICS.get(scoring) or (BINARY_METRICS.get(scoring) if has_binary_form else None)
