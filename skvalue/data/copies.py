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
CELL_ROWS = 1000
TRIED_PAIRS, TRIED_ROWS = 3e6, (48, 150)  # for a first look at whether there are any
MIN_CLASS_SHARE = 0.5  # a tight group that holds more of its class is that class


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


def _nearness(points: np.ndarray, rank: int) -> float:
    """The squared share of the ranked neighbour's distance within which a row is a copy; zero if there are none."""
    tried, norms = (
        sample(np.arange(len(points)), int(np.clip(TRIED_PAIRS / len(points), *TRIED_ROWS)), 0),
        row_norms(points, True),
    )
    parts = np.array_split(tried, min(len(tried), len(tried) * len(points) // 2**22 + 1))
    nearest = np.sort(
        np.vstack([np.partition(_squares(part, points, norms), 2 * rank)[:, : 2 * rank].copy() for part in parts])
    )
    # Twice as many rows lie within so much more of a distance, which shows in how many dimensions they spread.
    growth = np.median(np.log2(nearest[:, -1] / nearest[:, rank - 1]))
    strict, loose = np.minimum(NEAREST_SHARE**2, (np.array(BY_CHANCE) / rank) ** growth)
    return float(loose * (np.sum(nearest[:, 0] < strict * nearest[:, rank - 1]) > 1))


def near_copies(points: np.ndarray, hashes: np.ndarray, classes: np.ndarray | None) -> np.ndarray:
    """Number the families of rows that are equal, by their ``hashes``, or nearly so."""
    equal = pd.factorize(hashes)[0]
    if (n_distinct := equal.max() + 1) < len(equal):
        points = points[np.unique(equal, return_index=True)[1]]
    rank = min(RANK, n_distinct // 4)
    if rank < 10 or not (share := _nearness(points, rank)):
        return np.asarray(equal)
    links = []
    # A cut may part two copies, so many rows are cut up a second time, in another way.
    for turn in range(1 + (n_distinct > CELL_ROWS)):
        stretch = np.random.default_rng(0).lognormal(np.zeros(points.shape[1]), turn).astype(np.float32)
        for cell in Cells(points * stretch, CELL_ROWS).members:
            inside = points[cell] - points[cell].mean(axis=0)
            squares = _squares(np.arange(len(cell)), inside, row_norms(inside, True))
            reach = share * np.partition(squares, rank - 1)[:, rank - 1]
            links.append(cell[np.array(np.nonzero(squares < np.minimum(reach, reach[:, None])))])
    families = joined(n_distinct, *np.hstack(links))
    is_cluster = np.bincount(families) > rank  # a chain
    if classes is not None:
        of_class = pd.Series(classes).groupby([families[equal], classes]).transform("size").to_numpy()
        is_cluster[families[equal][(of_class > 2) & (of_class > MIN_CLASS_SHARE * np.bincount(classes)[classes])]] = (
            True
        )
    return np.asarray(pd.factorize(np.where(is_cluster[families], -1 - np.arange(n_distinct), families)[equal])[0])
