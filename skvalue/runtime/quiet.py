"""Silencing warnings in one thread. ``warnings.catch_warnings`` would change the filters of all threads."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

_thread = threading.local()


class _AnyIfQuiet(type):
    def __subclasscheck__(cls, category: type) -> bool:
        return getattr(_thread, "is_quiet", False)


class Silenced(Warning, metaclass=_AnyIfQuiet):
    """A filter for this category matches every warning of a quiet thread, and no other."""


@contextmanager
def quiet() -> Iterator[None]:
    """Ignore the warnings that this thread gives inside the block."""
    if not warnings.filters or warnings.filters[0][2] is not Silenced:
        warnings.simplefilter("ignore", Silenced)
    before, _thread.is_quiet = getattr(_thread, "is_quiet", False), True
    try:
        yield
    finally:
        _thread.is_quiet = before
