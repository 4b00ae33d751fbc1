"""The state of an estimator: whole or absent, and tied to the version that made it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pickle import UnpicklingError

import skvalue


class Versioned:
    """Opens only the pickles that this version of skvalue wrote."""

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_skvalue_version": skvalue.__version__}

    def __setstate__(self, state: dict[str, object]) -> None:
        if (version := state.pop("_skvalue_version", "0.2.0 or earlier")) != skvalue.__version__:
            raise UnpicklingError(
                f"This object was pickled by skvalue {version}, and this is version "
                f"{skvalue.__version__}. Install the version that wrote it, or fit again."
            )
        vars(self).update(state)


@contextmanager
def all_or_nothing(estimator: object, spared: tuple[str, ...] = ()) -> Iterator[None]:
    """Clear an estimator's results for a new fit, and put them back if that fails. ``spared`` attributes stay new."""
    state = vars(estimator)
    before = dict(state)
    for name in before:
        if name.endswith("_") and not name.startswith("_"):
            del state[name]
    try:
        yield
    except BaseException:
        before |= {name: state[name] for name in spared if name in state}
        state.clear()
        state.update(before)
        raise
