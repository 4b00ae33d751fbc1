"""The value network, and the loss whose gradient is the policy gradient."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from skorch import NeuralNet
from torch import Tensor, nn

from skvalue._typing import Device
from skvalue.adapters.nets import perceptron, untrained

MEAN_RANGE = 0.1, 0.9  # of the selection probabilities; outside it the exploration penalty applies


class ValueNetwork(nn.Module):
    """Maps features, label and marginal information to a change of the selection logit, which starts at zero.

    The marginal information joins late, as in the paper, so that many features cannot drown it.
    """

    def __init__(self, n_inputs: int, n_marginal: int, hidden: tuple[int, ...]) -> None:
        super().__init__()
        self.sizes = [n_inputs - n_marginal, n_marginal]
        self.body = nn.Sequential(*perceptron([self.sizes[0], *hidden]))
        self.head = nn.Sequential(*perceptron([hidden[-1] + n_marginal, hidden[-1]]))
        self.output = nn.Linear(hidden[-1] + n_marginal, 1)
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)

    def forward(self, inputs: Tensor) -> Tensor:
        row, marginal = inputs.split(self.sizes, 1)
        return self.output(torch.cat([self.head(torch.cat([self.body(row), marginal], 1)), marginal], 1))


class PolicyLoss(nn.Module):
    """Takes the network's output, and each row's starting logit and group.

    ``ascent`` plays the policy and returns the reward's gradient for each logit.
    """

    ascent: Callable[[np.ndarray], np.ndarray] | None = None

    def __init__(self, exploration_weight: float) -> None:
        super().__init__()
        self.exploration_weight = exploration_weight

    def forward(self, change: Tensor, targets: tuple[Tensor, Tensor]) -> Tensor:
        assert self.ascent is not None
        start, groups = targets
        logits = start + change.reshape(-1)
        chances = logits.sigmoid()
        gradient = torch.as_tensor(self.ascent(chances.detach().cpu().double().numpy())).to(logits)
        members = nn.functional.one_hot(groups).to(logits)
        mean, usual = (part @ members / members.sum(0).clamp(min=1) for part in (chances, start.sigmoid()))
        # Where the evidence already starts outside the range, as on clean data, only going further is penalised.
        excess = (mean - usual.clamp(min=MEAN_RANGE[1])).relu() + (usual.clamp(max=MEAN_RANGE[0]) - mean).relu()
        return self.exploration_weight * excess @ members.mean(0) - gradient @ logits


def build_net(
    network: Sequence[int] | nn.Module | NeuralNet,
    n_inputs: int,
    n_marginal: int,
    learning_rate: float,
    exploration_weight: float,
    device: Device,
) -> NeuralNet:
    """Return an initialised skorch net from layer widths, a module or the user's own net."""
    if not isinstance(network, NeuralNet):
        module = ValueNetwork(n_inputs, n_marginal, tuple(network)) if isinstance(network, tuple | list) else network
        network = NeuralNet(module, nn.MSELoss, optimizer=torch.optim.Adam, lr=learning_rate)
    loss = {"criterion": PolicyLoss, "criterion__exploration_weight": exploration_weight}
    return untrained(network).set_params(**loss, device=device, train_split=None, verbose=0).initialize()


def network_output(net: NeuralNet, inputs: np.ndarray) -> np.ndarray:
    output = net.evaluation_step((torch.from_numpy(inputs), None))
    return np.asarray(output.reshape(-1).cpu().double().numpy())
