"""Truncated Monte Carlo: marginal contributions along random orders."""

import numpy as np

from skvalue.games.game import Estimate, Game
from skvalue.games.learned.semivalues import Semivalue
from skvalue.utility.masks import pack

MAX_COARSE_PLAYERS = 20_000  # beyond this, orders that are scored at only some prefixes say nothing about a row
WAVE = {True: 2**15, False: 512}  # prefixes in one wave of orders, for a fast utility and a slow one
FIRST_STAGE = 16  # prefixes before the first look at truncation; each later stage is half as long again


def check_orders(n: int, budget: int) -> None:
    if n > MAX_COARSE_PLAYERS and 2 * (n - 1) >= budget:
        raise ValueError(
            f"Permutation sampling needs about one fit a row for each order, and max_fits allows {budget} for {n} "
            "rows. Use DULShapley or KNNShapley, or pass surrogate='size_aware'."
        )


def _cuts(n: int, budget: int) -> np.ndarray:
    """The proper prefixes to score: all of them if two orders fit the budget, else a geometric choice."""
    if 2 * (n - 1) <= budget:
        return np.arange(1, n)
    return np.unique(np.geomspace(1, n - 1, max(min(budget // 2, int(budget**0.6)), 1)).round().astype(int))


def _wave(game: Game, orders: np.ndarray, cuts: np.ndarray, tolerance: float) -> np.ndarray:
    """Return the marginal contributions along each order. Players between two scored prefixes share their gain."""
    (empty, full), n = game.ends(), game.n_players
    ranks, scores = orders.argsort(axis=1), np.full((len(orders), len(cuts)), np.nan)
    active, start = np.arange(len(orders)), 0
    while start < len(cuts) and len(active) and not (start and game.is_late):
        stage = slice(start, start + int(np.clip(start // 2, FIRST_STAGE, max(FIRST_STAGE, 2**24 // n))))
        groups = np.array_split(active, min(len(active), len(active) * len(cuts[stage]) * n // 2**24 + 1))
        blocks = (pack((ranks[group, None] < cuts[stage, None]).reshape(-1, n)) for group in groups)
        scores[active, stage] = np.concatenate(list(game.scored(blocks))).reshape(len(active), -1)
        settled = np.abs(scores[active, stage][:, -FIRST_STAGE // 2 :] - full).max(axis=1) < tolerance * abs(
            full - empty
        )
        active, start = active[~settled], stage.stop
    known = ~np.isnan(scores)
    curves = [
        np.interp(np.arange(n + 1), np.r_[0, cuts[k], n], np.r_[empty, s[k], full])
        for s, k in zip(scores, known, strict=True)
    ]
    return np.diff(curves, axis=1)


def permutation_values(game: Game, semivalue: Semivalue, tolerance: float) -> Estimate:
    n = game.n_players
    cuts = _cuts(n, game.budget - 1)
    game.ends()
    # The ledger holds a wave's count, sums and sums of squares, taken about the mean marginal for precision.
    waves, centre = game.ledger.scores.setdefault((semivalue, tolerance), []), np.diff(game.ends())[0] / n
    while game.left >= len(cuts) and not (waves and game.is_late):
        n_orders = min(game.left // len(cuts), max(2, WAVE[game.is_fast and np.isinf(game.deadline)] // len(cuts)))
        orders = np.random.default_rng([game.seed, len(waves)]).permuted(np.tile(np.arange(n), (n_orders, 1)), axis=1)
        estimates = semivalue.along(orders, _wave(game, orders, cuts, tolerance)) - centre
        waves.append(np.stack([np.full(n, n_orders), estimates.sum(axis=0), (estimates**2).sum(axis=0)]))
    count, sums, squares = np.sum(waves, axis=0)
    variance = np.maximum(squares - sums**2 / count, 0) / np.maximum(count - 1, 1) / count
    # A few orders miss a row's rare large marginals, so its variance borrows from all the rows'.
    return Estimate(centre + sums / count, (count * variance + 30 * variance.mean()) / (count + 30), int(count[0]))
