"""The likelihood model that turns the experts' held-out views into the odds that each class label is right."""

import numpy as np
import torch
from torch import Tensor

from skvalue.evidence.likelihood import Parameters, maximise

SHARPNESS = 5.0  # a score of one is worth about this many logits
ODDS_UNIT = 0.2  # puts the noise odds on the same scale as the other parameters
PAIR_COST = 4.0  # nats for each unit of odds between two classes: few pairs get confused, but those often
UNMIX = 0.5  # of the fitted confusions, taken out of the experts' scores; all of them overshoots on hard classes
SPILL = 0.1  # an annotator who confuses one pair also errs elsewhere, at this share of the rate
RATE_PULL = 0.012  # nats a row for each unit of odds; breaks the tie between noise and overlap on hard data
MINORITY_COST = 0.02  # nats a row for calling a rare class mostly wrong
KNOWN_WEIGHT = 2.0  # known rows are the only direct evidence, and the model is never exactly right


class LabelNoise:
    """The true class follows a softmax of the stacked views, and a transition matrix turns it into the given label.

    Known rows skip the matrix, so they tell wrong labels from classes that merely overlap.
    """

    def _joint(self, p: Parameters, views: Tensor) -> tuple[Tensor, Tensor]:
        """The probability of each true class for each row, and the transition matrix."""
        n_classes = views.shape[1]
        same = torch.eye(n_classes).double()
        pairs = ODDS_UNIT * p["pairs"] * (1 - same)
        common = (ODDS_UNIT * p["rate"] + SPILL * pairs.sum() / n_classes + 1e-3) / (n_classes - 1)
        transitions = same + pairs + common * (1 - same)
        # The experts learned the confusions too, so these are taken out of their scores.
        confusion = same + UNMIX * pairs / (pairs.sum(1, keepdim=True) / 0.8).clamp(min=1)
        unmix = torch.linalg.inv((confusion / confusion.sum(1, keepdim=True)).T)
        scores = unmix @ torch.tensordot(p["stack"] * SHARPNESS, views, 1) + p["bias"]
        return scores.softmax(0), transitions / transitions.sum(1, keepdim=True)

    def fit(self, views: np.ndarray, y: np.ndarray, known: np.ndarray, weights: np.ndarray) -> "LabelNoise":
        """Fit to views of shape (n_views, n_rows, n_classes)."""
        n_views, n_rows, k = views.shape
        data = torch.tensor(views).double().mT.contiguous()
        counts = torch.tensor(weights * np.where(known, KNOWN_WEIGHT, 1))
        columns = torch.tensor(y + k * known)
        rarity = torch.tensor(np.clip(1 - 2 * k * np.bincount(y, minlength=k) / n_rows, 0, 1))
        strength = min(n_rows, 1250)

        def log_posterior(p: Parameters) -> Tensor:
            truth, transitions = self._joint(p, data)
            likelihood = (truth * torch.cat([transitions, torch.eye(k)], 1)[:, columns]).sum(0)
            pairs, flows = ODDS_UNIT * p["pairs"], truth.mean(1)[:, None] * transitions
            pull = RATE_PULL * (1 - rarity.max()) * (ODDS_UNIT * p["rate"].sum() + pairs.sum() / (2 * k)).clamp(max=0.3)
            doubt = MINORITY_COST * (rarity * (1 - flows.diagonal() / flows.sum(0))).max()
            cost = p["stack"].square().sum() / 2 + p["bias"].square().sum() / 20
            cost = cost + PAIR_COST * (pairs + pairs.square()).sum() + strength * (doubt - pull)
            return counts @ (likelihood + 1e-12).log() - cost

        start = {"stack": np.full(n_views, 2.5 / n_views), "rate": np.full(1, 2.0), "pairs": np.zeros((k, k))}
        self.parameters = maximise(log_posterior, start | {"bias": np.zeros((k, 1))}, positive=list(start))[0]
        return self

    def judge(self, views: np.ndarray, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the log odds that each label is right, and how many of the rows truly belong to each class."""
        labels = torch.tensor(y)
        truth, transitions = self._joint(self.parameters, torch.tensor(views).double().mT)
        joint = truth * transitions[:, labels] + 1e-300
        odds = joint.gather(0, labels[None])[0] / joint.scatter(0, labels[None], 0).sum(0)
        return odds.log().numpy(), (joint / joint.sum(0)).numpy() @ weights
