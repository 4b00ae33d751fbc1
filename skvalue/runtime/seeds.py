"""From ``random_state`` to a seed."""

import numpy as np
from sklearn.utils import check_random_state

from skvalue._typing import Seed


def draw_seed(random_state: Seed) -> int:
    """Return a seed; None takes fresh entropy and leaves numpy's global generator alone."""
    if random_state is None:
        return int(np.random.default_rng().integers(2**31))
    return int(check_random_state(random_state).randint(2**31, dtype=np.int64))
