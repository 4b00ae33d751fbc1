"""Finding rows that are copies of each other but for a little jitter, in about linear time."""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from sklearn.utils.extmath import row_norms

from skvalue.data.cells import Cells
from skvalue.data.rows import sample

RANK = 30  # a copy lies far nearer than the neighbour of this rank does, so larger families go unseen
NEAREST_SHARE = 0.25  # of that distance at most; in few dimensions less, to hold down the links that chance makes
BY_CHANCE = 0.001, 0.005  # those, for each row: while looking for any copies, and once there are some
COMMON = 0.03  # of the rows must have a copy; a few lie close in any data
CELL_ROWS = 1000
TRIED_PAIRS, TRIED_ROWS = 1.5e6, (48, 150)  # for a first look at whether there are any
MIN_CLASS_SHARE = 0.5  # a tight group that holds more of its class is that class


def first_rows(kinds: np.ndarray) -> np.ndarray:
    """The first row of each kind, where kinds are numbered in the order of their first rows."""
    return np.flatnonzero(np.diff(np.maximum.accumulate(kinds), prepend=-1))


def joined(n_nodes: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Number the groups that some links make, in the order of their first members."""
    graph = sparse.coo_array((np.ones(len(first), bool), (first, second)), shape=(n_nodes, n_nodes))
    return np.asarray(pd.factorize(connected_components(graph, directed=False)[1])[0])


def _squares(some: np.ndarray, points: np.ndarray, norms: np.ndarray) -> np.ndarray:
    """Squared distances from some of the points to all; infinite to itself, and never below the rounding error."""
    squares = (-2 * points[some]) @ points.T
    squares += norms
    squares += norms[some, None]
    squares[np.arange(len(some)), some] = np.inf
    return np.asarray(np.maximum(squares, 1e-6 * norms[some, None] + 1e-12, out=squares))


def _pairs(
    points: np.ndarray, some: np.ndarray, squares: np.ndarray, reach: np.ndarray, slack: np.ndarray
) -> np.ndarray:
    """Pair rows with those within their reach, if a gap parts them from the next ones and no feature differs much."""
    lines, others = np.nonzero(squares < reach[:, None])
    if not len(lines):
        return np.zeros((2, 0), int)
    busy, lines = np.unique(lines, return_inverse=True)
    nearest = np.sort(np.partition(squares[busy], RANK)[:, : RANK + 1])
    is_edge = (nearest[:, :-1] < NEAREST_SHARE**2 * nearest[:, 1:]) & (nearest[:, :-1] < reach[busy, None])
    is_inside = squares[busy[lines], others] <= (nearest[:, :-1] * is_edge).max(axis=1)[lines]
    pairs = np.array([some[busy[lines]], others])[:, is_inside]
    return np.asarray(pairs[:, (np.abs(points[pairs[0]] - points[pairs[1]]) <= slack).all(axis=1)])


def _nearness(points: np.ndarray, rank: int, slack: np.ndarray) -> float:
    """The squared share of the ranked neighbour's distance within which a row is a copy; zero if few rows have any."""
    tried = sample(np.arange(len(points)), int(np.clip(TRIED_PAIRS / len(points), *TRIED_ROWS)), 0)
    parts, norms = (
        np.array_split(tried, min(len(tried), len(tried) * len(points) // 2**22 + 1)),
        row_norms(points, True),
    )
    near = []
    for part in parts:
        near.append(np.unique(np.argpartition(_squares(part, points, norms), 2 * rank)[:, : 2 * rank]))
    around = np.union1d(tried, np.concatenate(near))
    points, tried = points[around], np.searchsorted(around, tried)
    nearest = np.sort(squares := _squares(tried, points, norms[around]))
    # Twice as many rows lie within so much more of a distance, which shows in how many dimensions they spread.
    growth = np.median(np.log2(nearest[:, 2 * rank - 1] / nearest[:, rank - 1]))
    strict, loose = np.minimum(NEAREST_SHARE**2, (np.array(BY_CHANCE) / rank) ** growth)
    n_copied = len(np.unique(_pairs(points, tried, squares, strict * nearest[:, rank - 1], slack)[0]))
    return float(loose * (n_copied >= max(COMMON * len(tried), 2)))


def near_copies(points: np.ndarray, hashes: np.ndarray, classes: np.ndarray | None) -> np.ndarray:
    """Number the families of rows that are equal, by their ``hashes``, or nearly so."""
    equal = pd.factorize(hashes)[0]
    if (n_distinct := equal.max() + 1) < len(equal):
        points = points[first_rows(equal)]
    rank = min(RANK, n_distinct // 4)
    spreads = points[:: len(points) // 2000 + 1].std(axis=0)
    slack = NEAREST_SHARE * np.maximum(spreads, np.median(spreads) / 4)
    if rank < 10 or not (share := _nearness(points, rank, slack)):
        return np.asarray(equal)
    links = []
    # A cut may part two copies, so many rows are cut up a second time, in another way.
    for turn in range(1 + (n_distinct > CELL_ROWS)):
        stretch = np.random.default_rng(0).lognormal(np.zeros(points.shape[1]), turn).astype(np.float32)
        for cell in Cells(points * stretch, CELL_ROWS).members:
            inside = points[cell] - points[cell].mean(axis=0)
            squares = _squares(np.arange(len(cell)), inside, row_norms(inside, True))
            reach = share * np.partition(squares, rank - 1)[:, rank - 1]
            links.append(cell[_pairs(inside, np.arange(len(cell)), squares, reach, slack)])
    families = joined(n_distinct, *np.hstack(links))
    is_cluster = np.bincount(families) > rank  # a chain
    if classes is not None:
        of_class = pd.Series(classes).groupby([families[equal], classes]).transform("size").to_numpy()
        is_cluster[families[equal][(of_class > 2) & (of_class > MIN_CLASS_SHARE * np.bincount(classes)[classes])]] = (
            True
        )
    return np.asarray(pd.factorize(np.where(is_cluster[families], -1 - np.arange(n_distinct), families)[equal])[0])
