"""The games over a plain function of a subset."""

import operator
import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence

import numpy as np
import pandas as pd
from sklearn.base import clone

from skvalue.games.base import SampledGame
from skvalue.games.dul import DULShapley
from skvalue.games.game import Game
from skvalue.runtime.numerics import numerics
from skvalue.runtime.parallel import resilient_map
from skvalue.runtime.seeds import draw_seed
from skvalue.utility.masks import unpack


def value_players(
    utility: Callable[[list[Hashable]], float], players: int | Sequence[Hashable], method: SampledGame | None = None
) -> pd.DataFrame:
    """Value the players of any game.

    Parameters
    ----------
    utility : callable
        Maps a list of players, which may be empty, to a finite number.
    players : int or sequence
        The players, or their number.
    method : game valuator, default=None
        Says which value to compute and how: its ``max_fits`` counts calls of ``utility`` on sets that are not empty,
        and its ``surrogate``, ``max_time``, ``n_jobs`` and ``random_state`` apply. None is :class:`DULShapley`.

    Returns
    -------
    values : DataFrame
        ``value`` and ``stderr``, indexed by player.

    Examples
    --------
    >>> from skvalue import value_players
    >>> pairs = lambda gloves: min(gloves.count("left"), len(gloves) - gloves.count("left"))
    >>> value_players(pairs, ["left", "right", "spare right"])["value"].round(3).tolist()
    [0.667, 0.167, 0.167]
    """
    names = list(range(players) if isinstance(players, int | np.integer) else players)
    if not names:
        raise ValueError("players is empty. Pass at least one.")
    if method is not None and not isinstance(method, SampledGame):
        raise ValueError("method must be a game that samples subsets, such as DULShapley() or DataBanzhaf().")
    solver = DULShapley() if method is None else clone(method)
    solver._validate_params()

    def stream(blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        subsets = ([names[i] for i in np.flatnonzero(mask)] for block in blocks for mask in unpack(block, len(names)))
        for _, score in resilient_map(operator.call, utility, subsets, solver.n_jobs):
            if not np.isfinite(score):
                raise ValueError(f"utility returned {score}. It must be finite for every subset, the empty one too.")
            yield np.array([score], float)

    budget, deadline = solver._budget([len(names)], len(names), True), time.perf_counter() + (solver.max_time or np.inf)
    game = Game(len(names), stream, budget, draw_seed(solver.random_state), deadline=deadline, device=solver._device())
    with numerics(solver._device()):
        values, variance, *_ = solver._solve(game)
    errors = np.nan if variance is None else np.sqrt(variance)
    return pd.DataFrame({"value": values, "stderr": errors}, index=pd.Index(names, name="player", tupleize_cols=False))
