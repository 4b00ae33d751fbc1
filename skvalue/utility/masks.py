"""Subsets travel packed, eight members a byte, and are unpacked where they are used."""

from typing import Any

import numpy as np

CHUNK_CELLS = {"cpu": 2**21, "cuda": 2**28}  # numbers worked on at once: within the cache, or filling a GPU


def chunk_cells(device: Any) -> int:
    return CHUNK_CELLS["cuda" if str(device).startswith("cuda") else "cpu"]


def pack(masks: np.ndarray) -> np.ndarray:
    return np.packbits(masks, axis=1)


def unpack(packed: np.ndarray, n_members: int) -> np.ndarray:
    return np.unpackbits(packed, axis=1, count=n_members)


def unpack_on(packed: np.ndarray, n_members: int, device: Any) -> Any:
    """Return the masks as a float32 tensor; only the packed bytes cross to a GPU."""
    import torch

    if str(device) == "cpu":
        return torch.from_numpy(unpack(packed, n_members)).float()
    shifts = torch.arange(7, -1, -1, dtype=torch.uint8, device=device)
    return (torch.tensor(packed, device=device)[:, :, None] >> shifts & 1).flatten(1)[:, :n_members].float()


def sizes_of(packed: np.ndarray) -> np.ndarray:
    return np.bitwise_count(packed).sum(axis=1, dtype=int)
