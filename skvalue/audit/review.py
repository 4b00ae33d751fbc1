"""Which rows are worth a reviewer's time."""

import numpy as np

EXPLORED = 0.1  # of each round


def choose_for_review(wrong: np.ndarray, n: int, seed: int) -> np.ndarray:
    """The likeliest errors alone would say little of the other rows. So a few of those are drawn, by their doubt."""
    order, n_sure = np.argsort(-wrong, kind="stable"), n - int(EXPLORED * n)
    rest = order[n_sure:]
    keys = np.random.default_rng([seed, len(wrong)]).exponential(size=len(rest)) / (wrong[rest] + 1e-12) ** 0.5
    return np.r_[order[:n_sure], rest[np.sort(np.argsort(keys)[: n - n_sure])]]
