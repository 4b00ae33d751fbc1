"""Running work through joblib, on any back end."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice
from typing import Any

from joblib.parallel import ThreadingBackend, get_active_backend
from sklearn.utils.parallel import Parallel, delayed

MAX_LOSSES = 3  # cancellations in a row, without one result, before giving up
ROUND = 256  # tasks at a time, on a back end that cannot stream its results


def workers(n_jobs: int | None) -> int | None:
    """Return ``n_jobs``, or one inside another parallel loop, which already has the cores."""
    return 1 if get_active_backend()[0].nesting_level else n_jobs


def threads(n_jobs: int | None) -> int:
    """The threads for skvalue's own work, on this machine. Unless joblib is told otherwise, None is torch's number."""
    import torch

    wanted = n_jobs or get_active_backend()[1] or torch.get_num_threads()
    return int(ThreadingBackend().effective_n_jobs(workers(wanted)))


def threaded_map(work: Callable[[Any], Any], items: Iterable[Any], n_jobs: int | None) -> Iterator[Any]:
    """Yield ``work(item)`` in order. joblib's own threads are polled, which costs 10 ms a call."""
    if (n_threads := threads(n_jobs)) == 1:
        yield from map(work, items)
        return
    with ThreadPoolExecutor(n_threads) as pool:
        yield from pool.map(work, items)


@contextmanager
def meanwhile(work: Callable[[], Any], n_jobs: int | None) -> Iterator[Callable[[], Any]]:
    """Start some work on a thread of its own, if one is to spare, and yield a function that returns its result."""
    if threads(n_jobs) == 1:
        yield work
        return
    with ThreadPoolExecutor(1) as pool:
        yield pool.submit(work).result


def _answers(tasks: Iterator[Any], n_jobs: int | None) -> Iterator[Any]:
    if get_active_backend()[0].supports_return_generator:
        yield from Parallel(n_jobs, return_as="generator")(tasks)
        return
    with Parallel(n_jobs) as pool:
        while answers := pool(islice(tasks, ROUND)):
            yield from answers


def resilient_map(work: Callable[..., Any], shared: Any, items: Iterator[Any], n_jobs: int | None) -> Iterator[Any]:
    """Yield each item with ``work(shared, item)``, in order.

    A cluster cancels tasks when the worker that held ``shared`` is lost, so the unanswered ones are sent again.
    """
    unanswered: deque[Any] = deque()

    def tasks(again: list[Any]) -> Iterator[Any]:
        yield from (delayed(work)(shared, item) for item in again)
        for item in items:
            unanswered.append(item)
            yield delayed(work)(shared, item)

    losses = 0
    while True:
        try:
            for answer in _answers(tasks(list(unanswered)), workers(n_jobs)):
                losses = 0
                yield unanswered.popleft(), answer
            return
        except CancelledError:
            if (losses := losses + 1) == MAX_LOSSES:
                raise
