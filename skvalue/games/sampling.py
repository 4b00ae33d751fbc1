"""Drawing subsets. Each block has its own seed, so a sample depends neither on the workers nor on interruptions."""

import numpy as np

from skvalue.games.game import Blocks, Game
from skvalue.games.learned.sample import Sample
from skvalue.games.learned.semivalues import Semivalue
from skvalue.utility.masks import pack

MAX_EXACT_PLAYERS = 20
SURE_TO_FINISH = {True: 12, False: 6}  # players enumerated despite a time limit, for a fast utility and a slow one
LARGE_SUBSET = 2000  # rows beyond which fits grow costly while their scores hardly vary


def block_size(n_players: int) -> int:
    return int(np.clip(2**22 // n_players, 32, 2048))


def _rng(game: Game, number: int) -> np.random.Generator:
    return np.random.default_rng([game.seed, number])


def all_utilities(game: Game) -> np.ndarray | None:
    """Return the utility of every subset, indexed by its bits; None when the budget or the time is too small."""
    n = game.n_players
    n_known = sum(map(len, game.ledger.scores.get("all", [])))
    if (
        n > MAX_EXACT_PLAYERS
        or 2**n - 2 > game.left + n_known
        or (np.isfinite(game.deadline) and n > SURE_TO_FINISH[game.is_fast])
    ):
        return None

    def blocks(number: int) -> np.ndarray:
        return pack(bits(1 + number * 2048 + np.arange(2048), n))

    empty, full = game.ends()
    return np.r_[empty, game.collect("all", blocks, 2**n - 2, whole=True)[1], full]


def bits(subsets: np.ndarray, n_players: int) -> np.ndarray:
    return (subsets[:, None] >> np.arange(n_players) & 1).astype(bool)


def size_chances(n: int, semivalue: Semivalue) -> np.ndarray:
    """Draw sizes in proportion to the error that each would leave: its factor times its likely spread."""
    sizes = np.arange(n + 1.0)
    spread = 1 / np.sqrt(sizes + 3) / np.sqrt(1 + sizes / LARGE_SUBSET)
    chances = semivalue.contrast_factors(n) * np.sqrt(sizes * (n - sizes)) * spread
    return chances / chances.sum()


def by_size(game: Game, chances: np.ndarray, first: int = 0) -> Blocks:
    """Uniform subsets whose sizes follow ``chances``, numbering the blocks from ``first``."""
    n, cumulative = game.n_players, np.cumsum(chances)

    def blocks(number: int) -> np.ndarray:
        rng, count = _rng(game, first + number), block_size(n)
        # The golden ratio spreads any run of draws evenly over the sizes.
        quantiles = (rng.random() + np.arange(count) * (5**0.5 - 1) / 2) % 1
        sizes = np.searchsorted(cumulative, quantiles * cumulative[-1], side="right").clip(1, n - 1)
        if n < 1000:
            return pack(rng.permuted(np.arange(n) < sizes[:, None], axis=1))
        masks = np.zeros((count, n), bool)
        for mask, size in zip(masks, sizes, strict=True):
            mask[rng.choice(n, size, replace=False, shuffle=False)] = True
        return pack(masks)

    return blocks


def _sample(game: Game, name: object, blocks: Blocks, chances: np.ndarray, dependent: int = 1) -> Sample:
    packed, scores = game.collect(name, blocks)
    return Sample(packed, scores, game.n_players, chances, np.arange(len(scores)) // dependent, game.device)


def sample_sizes(game: Game, semivalue: Semivalue) -> Sample:
    chances = size_chances(game.n_players, semivalue)
    return _sample(game, semivalue, by_size(game, chances), chances)


def sample_prefixes(game: Game) -> Sample:
    """The proper prefixes of random orders, as permutation sampling visits them."""
    n = game.n_players

    def blocks(number: int) -> np.ndarray:
        return pack(_rng(game, number).permutation(n) < np.arange(1, n)[:, None])

    return _sample(game, "prefixes", blocks, np.r_[0, np.full(n - 1, 1 / (n - 1)), 0], dependent=n - 1)


def sample_halves(game: Game) -> Sample:
    """Each player is in with probability one half."""
    n = game.n_players

    def blocks(number: int) -> np.ndarray:
        shape, players = (block_size(n), -(-n // 8)), np.packbits(np.ones(n, bool))
        words = _rng(game, number).bit_generator.random_raw(shape[0] * shape[1] // 8 + 1)
        return words.view(np.uint8)[: shape[0] * shape[1]].reshape(shape) & players

    return _sample(game, "halves", blocks, np.zeros(0))


def with_complements(blocks: Blocks, n_players: int) -> Blocks:
    def paired(number: int) -> np.ndarray:
        packed = blocks(number)
        return np.stack([packed, packed ^ np.packbits(np.ones(n_players, bool))], axis=1).reshape(2 * len(packed), -1)

    return paired
