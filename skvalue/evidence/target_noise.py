"""The likelihood model that turns the experts' held-out views into the odds that each numeric target is right."""

import numpy as np
import torch
from scipy.ndimage import gaussian_filter1d
from torch import Tensor

from skvalue.evidence.likelihood import Parameters, maximise

FREEDOM = 3.0  # of the t: tails heavy enough that ordinary misfit is not an outlier
MAX_RATE = 0.45  # most targets are right; otherwise chance alone could explain them all
RATE_COST = 0.15  # nats a row for each unit of a small rate, so that a few hard rows do not pass for noise
FAR = 3.0  # a tamed target beyond this, about four standard deviations, may be a gross error


class TargetNoise:
    """A target is a Student's t about the stacked views, or else a draw from the targets at large.

    The last view is the typical error of a row's neighbours. The t's width follows that, the prediction and the
    experts' disagreement, so that hard regions are not taken for errors. Far targets have an error rate of their own.
    """

    def _parts(self, p: Parameters, views: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The log density of each target if right, and its log probability jointly with being right, and wrong."""
        views, spread = views[:-1], views[-1]
        level = views.mean(0).clamp(-3, 3)
        doubts = [(doubt.clamp(min=0) + 0.03).log() + 1.5 for doubt in (views.std(0), spread)]
        log_width = p["width"] @ torch.stack([torch.ones_like(level), level, level**2 / 2, *doubts])
        centre, width = p["stack"] @ views + p["bias"], log_width.clamp(max=3).exp() + self.resolution
        fit = torch.distributions.StudentT(FREEDOM, centre, width, validate_args=False).log_prob(y)
        rate, far_rate = 1e-3 + MAX_RATE * (p["rate"] / 2).tanh(), p["far"].tanh()
        at_large = torch.tensor(np.interp(y.numpy(), self.grid, self.log_density))
        wrong = at_large + (rate + (1 - rate) * far_rate * (y.abs() > FAR)).log()
        return fit, fit + ((1 - rate) * (1 - far_rate * self.far_share)).log(), wrong

    def fit(self, views: np.ndarray, y: np.ndarray, known: np.ndarray, weights: np.ndarray) -> "TargetNoise":
        """Fit to views of shape (n_views, n_rows, 1) and tamed targets."""
        # Tied targets are known only to within the gap to their neighbours, so no width may shrink below that.
        distinct, positions = np.unique(y, return_inverse=True)
        self.resolution = 0.02 + float(np.median(np.gradient(distinct)[positions])) / 2 if len(distinct) > 1 else 1.0
        bandwidth, self.far_share = max(0.25, 2 * self.resolution), float(np.mean(np.abs(y) > FAR))
        self.grid, step = np.linspace(y.min() - 4 * bandwidth, y.max() + 4 * bandwidth, 1000, retstep=True)
        counts = np.bincount(np.searchsorted(self.grid, y), minlength=len(self.grid)) / len(y)
        self.log_density = np.log(gaussian_filter1d(counts, bandwidth / step, mode="constant") / step + 1e-3)
        data, targets, certain = torch.tensor(views[..., 0]).double(), torch.tensor(y), torch.tensor(known)

        def log_posterior(p: Parameters) -> Tensor:
            fit, right, wrong = self._parts(p, data, targets)
            cost = 2 * p["width"][1:].square().sum() + RATE_COST * len(y) * (p["rate"] * MAX_RATE / 2).clamp(max=0.1)
            return torch.tensor(weights) @ torch.where(certain, fit, torch.logaddexp(right, wrong)) - cost.sum()

        start = {"stack": np.full(len(views) - 1, 1 / (len(views) - 1)), "rate": np.ones(1), "far": np.ones(1)}
        free = {"bias": np.zeros(1), "width": np.array([-1.5, 0, 0, 0, 0.5])}
        self.parameters = maximise(log_posterior, start | free, positive=list(start))[0]
        return self

    def judge(self, views: np.ndarray, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the log odds that each target is right; there are no classes to count."""
        _, right, wrong = self._parts(self.parameters, torch.tensor(views[..., 0]).double(), torch.tensor(y))
        return (right - wrong).numpy(), np.zeros(0)
