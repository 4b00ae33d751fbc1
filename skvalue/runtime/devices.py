"""Where torch computes."""

import torch

from skvalue._typing import Device

CHUNK_CELLS = {"cpu": 2**21, "cuda": 2**28}  # numbers worked on at once: within the cache, or filling a GPU


def is_cuda(device: Device | None) -> bool:
    return str(device).startswith("cuda")


def chunk_cells(device: Device) -> int:
    return CHUNK_CELLS["cuda" if is_cuda(device) else "cpu"]


def check_device(device: Device) -> None:
    if str(device).startswith("mps"):
        raise ValueError(
            f"device={device!r} is not supported, as skvalue's solvers need float64, which Apple's GPUs lack. "
            "Use device='cpu'. A skorch net that you pass as the final estimator keeps its own device."
        )
    try:
        torch.empty(0, device=device)
    except (AssertionError, RuntimeError, TypeError) as error:
        raise ValueError(f"device={device!r} is not available to torch. Use device='cpu'.") from error


def reachable(device: Device) -> Device:
    """``device``, or the CPU for a model that was fitted on a GPU and loaded without one."""
    return "cpu" if is_cuda(device) and not torch.cuda.is_available() else device
