"""Running work through joblib, on any back end."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice
from typing import TypeVar

from joblib.parallel import Parallel, ThreadingBackend, get_active_backend
from sklearn import config_context, get_config

from skvalue._typing import Params
from skvalue.runtime.numerics import numerics, torch_threads

MAX_LOSSES = 3  # cancellations in a row, without one result, before giving up
ROUND = 256  # tasks at a time, on a back end that cannot stream its results


Item = TypeVar("Item")
Result = TypeVar("Result")
Shared = TypeVar("Shared")
Task = tuple[Callable[..., Result], tuple[object, ...], Params]


def _configured(config: Params, work: Callable[..., Result], *arguments: object) -> Result:
    with config_context(**config):
        return work(*arguments)


def _task(config: Params, work: Callable[..., Result], *arguments: object) -> Task[Result]:
    """A task for joblib. scikit-learn's own ``delayed`` also resets the warning filters, which threads share."""
    return _configured, (config, work, *arguments), {}


def parallel_map(work: Callable[..., Result], cases: Iterable[tuple[object, ...]], n_jobs: int | None) -> list[Result]:
    """Return ``work(*case)`` for each case, under the caller's scikit-learn settings."""
    config = get_config()
    with numerics():
        return list(Parallel(workers(n_jobs))(_task(config, work, *case) for case in cases))


def workers(n_jobs: int | None) -> int | None:
    """Return ``n_jobs``, or one inside another parallel loop, which already has the cores."""
    return 1 if get_active_backend()[0].nesting_level else n_jobs


def threads(n_jobs: int | None) -> int:
    """The threads for skvalue's own work, on this machine. Unless joblib is told otherwise, None is torch's number."""
    wanted = n_jobs or get_active_backend()[1] or torch_threads()
    return int(ThreadingBackend().effective_n_jobs(workers(wanted)))


def threaded_map(work: Callable[[Item], Result], items: Iterable[Item], n_jobs: int | None) -> Iterator[Result]:
    """Yield ``work(item)`` in order. joblib's own threads are polled, which costs 10 ms a call."""
    if (n_threads := threads(n_jobs)) == 1:
        yield from map(work, items)
        return
    with ThreadPoolExecutor(n_threads) as pool:
        yield from pool.map(work, items)


@contextmanager
def meanwhile(work: Callable[[], Result], n_jobs: int | None) -> Iterator[Callable[[], Result]]:
    """Start some work on a thread of its own, if one is to spare, and yield a function that returns its result."""
    if threads(n_jobs) == 1:
        yield work
        return
    with ThreadPoolExecutor(1) as pool:
        yield pool.submit(work).result


def _answers(tasks: Iterator[Task[Result]], n_jobs: int | None) -> Iterator[Result]:
    if get_active_backend()[0].supports_return_generator:
        yield from Parallel(n_jobs, return_as="generator")(tasks)
        return
    with Parallel(n_jobs) as pool:
        while answers := pool(islice(tasks, ROUND)):
            yield from answers


def resilient_map(
    work: Callable[[Shared, Item], Result], shared: Shared, items: Iterator[Item], n_jobs: int | None
) -> Iterator[tuple[Item, Result]]:
    """Yield each item with ``work(shared, item)``, in order.

    A cluster cancels tasks when the worker that held ``shared`` is lost, so the unanswered ones are sent again.
    """
    unanswered: deque[Item] = deque()
    config = get_config()

    def tasks(again: list[Item]) -> Iterator[Task[Result]]:
        yield from (_task(config, work, shared, item) for item in again)
        for item in items:
            unanswered.append(item)
            yield _task(config, work, shared, item)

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
