"""Callbacks that stay with a net for one fit, and the interrupts that skorch would swallow meanwhile."""

import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import FrameType

from skorch import NeuralNet
from skorch.callbacks import Callback


class Guest(Callback):
    """A callback that a net leaves behind when it is pickled in training, as by skorch's ``Checkpoint``."""

    def __reduce__(self) -> tuple[Callable[[], Callback], tuple[()]]:
        return Callback, ()


class Party(Guest):
    """Passes each event on to some callbacks, after the net's own have had it.

    skorch swallows a ``KeyboardInterrupt``, as that is how callbacks stop early. So one that came while ``is_busy``
    with a batch was no such stop.
    """

    def __init__(self, members: Sequence[Callback]) -> None:
        self.members, self.is_busy = members, False

    def _tell(self, event: str, net: NeuralNet, kwargs: dict[str, object], is_busy: bool) -> None:
        self.is_busy = True
        for member in self.members:
            getattr(member, event)(net, **kwargs)
        self.is_busy = is_busy

    def on_train_begin(self, net: NeuralNet, **kwargs: object) -> None:
        for member in self.members:
            member.initialize()
        self._tell("on_train_begin", net, kwargs, False)

    def on_epoch_begin(self, net: NeuralNet, **kwargs: object) -> None:
        self._tell("on_epoch_begin", net, kwargs, True)

    def on_batch_begin(self, net: NeuralNet, **kwargs: object) -> None:
        self._tell("on_batch_begin", net, kwargs, True)

    def on_batch_end(self, net: NeuralNet, **kwargs: object) -> None:
        self._tell("on_batch_end", net, kwargs, True)

    def on_epoch_end(self, net: NeuralNet, **kwargs: object) -> None:
        self._tell("on_epoch_end", net, kwargs, False)

    def on_train_end(self, net: NeuralNet, **kwargs: object) -> None:
        if self.is_busy:
            raise KeyboardInterrupt
        self._tell("on_train_end", net, kwargs, False)


class Usher(Guest):
    """Goes before the net's own callbacks, which may stop the training after a batch or an epoch."""

    def __init__(self, party: Party, warm_start: bool) -> None:
        self.party, self.warm_start = party, warm_start

    def on_train_begin(self, net: NeuralNet, **kwargs: object) -> None:
        net.warm_start = self.warm_start  # which was set only so that the net kept its initial weights

    def on_batch_end(self, net: NeuralNet, **kwargs: object) -> None:
        self.party.is_busy = False

    on_epoch_end = on_batch_end


@contextmanager
def interruptible() -> Iterator[None]:
    """Raise at the end of the block a Ctrl-C that was swallowed inside it, as in one of the user's callbacks."""
    presses = []

    def note(number: int, frame: FrameType | None) -> None:
        presses.append(number)
        raise KeyboardInterrupt

    is_ours = threading.current_thread() is threading.main_thread()
    if is_ours := is_ours and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, note)
    try:
        yield
    finally:
        if is_ours:
            signal.signal(signal.SIGINT, signal.default_int_handler)
    if presses:
        raise KeyboardInterrupt
