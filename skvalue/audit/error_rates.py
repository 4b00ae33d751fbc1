"""The error rate of each annotator or source."""

import numpy as np
import pandas as pd
from scipy import special, stats

from skvalue.data.audit import Audit

STRENGTHS = np.geomspace(1, 1000, 13)  # of the common rate, in answers


def error_rates(names: pd.Index, who: np.ndarray, wrong: np.ndarray, audit: Audit) -> pd.DataFrame:
    """Each rate, shrunk towards the common one, with its 95% interval. ``wrong`` is a probability for each answer."""
    counts, errors, doubts = (np.bincount(who, part, len(names)) for part in (None, wrong, wrong * (1 - wrong)))
    rates, common = errors / counts.clip(min=1), float(np.clip(wrong.mean(), 1e-6, 1 - 1e-6))
    # An answer whose truth is in doubt tells less than a checked one.
    sizes = counts - doubts / (rates * (1 - rates) + 1e-12) / 2
    hits, misses = sizes * rates, sizes * (1 - rates)

    def evidence(strength: float) -> float:
        a, b = strength * common, strength * (1 - common)
        return float(np.sum(special.betaln(hits + a, misses + b) - special.betaln(a, b)))

    strength = max(STRENGTHS, key=evidence)
    hits, misses = hits + strength * common, misses + strength * (1 - common)
    rates, ends = hits / (hits + misses), stats.beta.ppf([[0.025], [0.975]], hits + 0.5, misses + 0.5)
    below, above = np.hypot(
        np.hypot(ends - rates, 2 * np.sqrt(doubts) / counts.clip(min=1)),
        np.subtract(audit.interval, audit.rate)[:, None],
    )
    found = {
        "error_rate": rates.round(5),
        "error_low": (rates - below).clip(0),
        "error_high": (rates + above).clip(max=1),
    }
    return pd.DataFrame(found, names)[counts > 0]
