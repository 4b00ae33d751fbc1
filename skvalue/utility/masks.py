"""Subsets travel packed, eight members a byte, and are unpacked where they are used."""

import numpy as np
import torch
from torch import Tensor

from skvalue._typing import Device


def pack(masks: np.ndarray) -> np.ndarray:
    return np.packbits(masks, axis=1)


def unpack(packed: np.ndarray, n_members: int) -> np.ndarray:
    return np.unpackbits(packed, axis=1, count=n_members)


def unpack_on(packed: np.ndarray, n_members: int, device: Device) -> Tensor:
    """Return the masks as a float32 tensor; only the packed bytes cross to a GPU."""
    if str(device) == "cpu":
        return torch.from_numpy(unpack(packed, n_members)).float()
    shifts = torch.arange(7, -1, -1, dtype=torch.uint8, device=device)
    return (torch.tensor(packed, device=device)[:, :, None] >> shifts & 1).flatten(1)[:, :n_members].float()


def sizes_of(packed: np.ndarray) -> np.ndarray:
    return np.bitwise_count(packed).sum(axis=1, dtype=int)
