"""The settings of the whole process that fits need, held from the start of the first to the end of the last."""

import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

import torch
from threadpoolctl import ThreadpoolController

from skvalue._typing import Device
from skvalue.runtime.devices import check_device


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def _runtimes_clash() -> bool:
    """On macOS the wheels of torch, XGBoost and scikit-learn each bring a libomp, whose threads crash one another."""
    return sys.platform == "darwin" and len(_thread_pools().select(user_api="openmp")) > 1


class _Settings:
    def __init__(self) -> None:
        self.lock, self.n_holders, self.undo = threading.Lock(), 0, ExitStack()
        self.torch_threads: int | None = None  # as they were, while torch is held to one

    def __enter__(self) -> None:
        with self.lock:
            if not self.n_holders:
                # Estimators that change the filters for a moment leave them changed when they run in threads.
                self.undo.enter_context(warnings.catch_warnings())
                # Idle BLAS workers would spin against torch's.
                self.undo.enter_context(_thread_pools().select(internal_api="openblas").limit(limits=1))
                if _runtimes_clash():
                    self.torch_threads = torch.get_num_threads()
                    self.undo.callback(torch.set_num_threads, self.torch_threads)
                    torch.set_num_threads(1)
            self.n_holders += 1

    def __exit__(self, *error: object) -> None:
        with self.lock:
            self.n_holders -= 1
            if not self.n_holders:
                self.undo.close()
                self.torch_threads = None


_SETTINGS = _Settings()


def torch_threads() -> int:
    """The number of threads that the user has given torch."""
    return _SETTINGS.torch_threads or torch.get_num_threads()


@contextmanager
def autograd() -> Iterator[None]:
    """Record gradients, also where the caller has switched that off."""
    with torch.inference_mode(False), torch.enable_grad():
        yield


@contextmanager
def numerics(device: Device = "cpu") -> Iterator[None]:
    """Check the device, and hold the settings. Blocks may nest, and may overlap in threads."""
    check_device(device)
    with _SETTINGS, autograd():
        yield
