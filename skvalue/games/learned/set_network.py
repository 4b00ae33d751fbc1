"""The network of the Deep Sets surrogate."""

from copy import deepcopy

import numpy as np
import torch
from skorch import NeuralNet
from torch import Tensor, nn

from skvalue.games.learned.base import Players
from skvalue.runtime.seeding import Seeded

BATCH = 512
WEIGHT_DECAY = 0.01  # utilities are mostly noise to a network this flexible


class SetNetwork(nn.Module):
    def __init__(self, members: Tensor, width: int, encoder: nn.Module | None) -> None:
        super().__init__()
        self.members = nn.Parameter(members, requires_grad=False)
        self.encoder = deepcopy(encoder) or nn.Sequential(nn.Linear(members.shape[1], width), nn.Tanh())
        self.reader = nn.Sequential(
            nn.Linear(self.encoder(members).shape[1] + 1, width), nn.SiLU(), nn.Linear(width, 1)
        )

    def _embed(self) -> Tensor:
        embedded = self.encoder(self.members)
        return embedded - embedded.mean(0)

    def _read(self, sums: Tensor, sizes: Tensor) -> Tensor:
        # Dividing by the root of the size keeps the pool's spread the same at every size.
        return self.reader(torch.cat([sums / sizes.clamp(min=1).sqrt(), sizes.log1p() / 2 - 1], -1))[..., 0]

    def forward(self, masks: Tensor) -> Tensor:
        masks = masks.float()
        return self._read(masks @ self._embed(), masks.sum(1, keepdim=True))

    @torch.no_grad()
    def along(self, orders: np.ndarray) -> np.ndarray:
        """Score every prefix of each order, the empty one included."""
        sums = nn.functional.pad(self._embed()[torch.as_tensor(orders)].cumsum(1), (0, 0, 1, 0))
        sizes = torch.arange(sums.shape[1]).to(sums).expand(len(sums), -1)[..., None]
        return self._read(sums, sizes).cpu().double().numpy()


def train_set_network(
    width: int,
    n_steps: int,
    learning_rate: float,
    encoder: nn.Module | None,
    players: Players,
    masks: np.ndarray,
    targets: np.ndarray,
) -> NeuralNet:
    members = torch.tensor(np.hstack([players.contents, players.traits])).float()
    with Seeded(players.seed, players.device):
        net = NeuralNet(
            SetNetwork(members, width, encoder),
            nn.MSELoss,
            optimizer=torch.optim.Adam,
            optimizer__weight_decay=WEIGHT_DECAY,
            lr=learning_rate,
            device=players.device,
        ).initialize()
        inputs, wanted = torch.tensor(masks), torch.tensor(targets).float()
        for _ in range(n_steps):
            rows = torch.randint(len(inputs), (min(BATCH, len(inputs)),))
            net.train_step((inputs[rows], wanted[rows]))
    return net
