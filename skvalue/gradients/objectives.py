"""What the gradient methods measure a row's help against."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from skvalue._typing import Params, is_sparse
from skvalue.adapters.feeds import Rows
from skvalue.data.records import Records

NAMES = "loss", "robustness", "fairness"
NOISE = 0.5  # the default perturbation, in standard deviations of the inputs

Part = str | Callable[..., Tensor]
Objective = Part | Mapping[Part, float]


def read_mix(objective: Objective) -> dict[Part, float]:
    """Return an objective as the weight of each of its parts."""
    mix = dict(objective) if isinstance(objective, Mapping) else {objective: 1.0}
    if (
        not all(callable(part) or part in NAMES for part in mix)
        or min(mix.values(), default=-1) < 0
        or not any(mix.values())
    ):
        raise ValueError(f"objective must be one of {NAMES}, a callable, or a dict of these with positive weights.")
    return {part: weight for part, weight in mix.items() if weight}


def add_noise(X: Rows, scale: float | None, seed: int) -> np.ndarray:
    """Add Gaussian noise in proportion to the spread of each column, or of all the pixels of images."""
    X = X.toarray() if is_sparse(X) else X.gathered() if isinstance(X, Records) else X
    if isinstance(X, dict):
        raise ValueError("Noise cannot be added to several inputs. Pass a function of them as perturbation.")
    X = X if X.dtype.kind == "f" else X.astype(np.float32)
    spread = X.std(axis=0 if X.ndim == 2 else None) * (scale or NOISE)
    return np.asarray(X + (spread * np.random.default_rng(seed).standard_normal(X.shape, np.float32)).astype(X.dtype))


def sensitive_groups(params: Params) -> np.ndarray:
    if "sensitive_features" not in params:
        raise ValueError(
            "objective='fairness' needs score_params={'sensitive_features': ...} in fit, one for each row."
        )
    return np.asarray(pd.factorize(np.asarray(params["sensitive_features"]).ravel(), use_na_sentinel=False)[0])


def odds_gap(errors: Tensor, classes: np.ndarray, groups: np.ndarray) -> Tensor:
    """For each class, the widest gap between two groups' mean errors; summed, so that every class has a gradient."""
    gap = errors.sum() * 0
    for label in np.unique(classes):
        cells = [(classes == label) & (groups == group) for group in np.unique(groups[classes == label])]
        means = torch.stack([errors[torch.as_tensor(cell)].mean() for cell in cells])
        gap = gap + means.max() - means.min()
    return gap


@dataclass
class Judges:
    """Validation rows in a network's terms, followed by perturbed copies if the objective needs them."""

    X: Rows
    y: np.ndarray
    weights: np.ndarray
    classes: np.ndarray | None
    params: Params
    mix: Mapping[Part, float]

    def __call__(self, outputs: Tensor, losses: Tensor) -> Tensor:
        """The objective, which is to be lowered."""
        n = len(self.weights)
        shares = torch.as_tensor(self.weights / self.weights.sum()).to(losses)

        def measure(part: Part) -> Tensor:
            if callable(part):
                kind = outputs.dtype if self.classes is None or outputs[0].numel() == 1 else None
                return part(
                    outputs[:n], torch.tensor(self.y[:n], dtype=kind, device=losses.device), **self.params
                ).mean()
            if part != "fairness":
                return (losses[:n] if part == "loss" else losses[n:]) @ shares
            if self.classes is None:
                return odds_gap(losses[:n], np.zeros(n), sensitive_groups(self.params))
            # One minus the probability of the right class is a smooth error rate.
            return odds_gap(-torch.expm1(-losses[:n]), self.classes, sensitive_groups(self.params))

        return torch.stack([weight * measure(part) for part, weight in self.mix.items()]).sum()
