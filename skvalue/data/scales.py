"""Putting columns of numbers on one scale, whatever their units, gaps and sentinels."""

import numpy as np
import pandas as pd

APART = 10.0  # times the spread of the other values: a gap beyond which values no longer set the scale
MAX_APART = 0.4  # of a column, on one side


def _fence(values: np.ndarray) -> float:
    """The highest of the sorted values that is not cut off from the middle ones by a wide gap."""
    first = int(len(values) * (1 - MAX_APART))
    spreads = values[first:-1] - values[len(values) - 1 - first]
    is_cut = (np.diff(values[first:]) > APART * 2 * spreads) & (spreads > 0)
    return float(values[first + is_cut.argmax()] if is_cut.any() else np.inf)


def _outliers(block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The two fences of each column, and beyond each the value that stands for a gap, or NaN."""
    fences, sentinels = np.tile([[-np.inf], [np.inf]], block.shape[1]), np.full((2, block.shape[1]), np.nan)
    ordered = np.sort(block.T)
    for number, values in enumerate(ordered):
        values = values[: np.searchsorted(values, np.nan)]
        middle = values[int(len(values) * MAX_APART) :][: max(int(len(values) * (1 - 2 * MAX_APART)), 1)]
        if len(values) < 10 or values[-1] - values[0] <= 2 * APART * (middle[-1] - middle[0]):
            continue
        for side, sign in enumerate((-1, 1)):
            fences[side, number] = sign * _fence(sign * values[::sign])
        inside = values[(values >= fences[0, number]) & (values <= fences[1, number])]
        for side, beyond in enumerate((values[values < inside[0]], values[values > inside[-1]])):
            if not len(beyond) or np.abs(beyond - inside[-side]).min() <= APART * np.ptp(inside):
                fences[side, number] = np.inf * (2 * side - 1)
            elif len(beyond) > 1 and beyond[0] == beyond[-1]:
                sentinels[side, number] = beyond[0]
    return fences, sentinels


class Scale:
    """Imputes a dense block and divides each column by its robust range.

    A range, unlike a standard deviation, does not inflate rare dummies or the edge pixels of an image. One value that
    recurs far from all the others, such as -999, is a sentinel and counts as missing.
    """

    def __init__(self, block: np.ndarray) -> None:
        fences, self.sentinels = _outliers(block)
        given, is_outlying = block, (block < fences[0]) | (block > fences[1])
        missing, self.has_outliers = self._missing(block), bool(is_outlying.any())
        self.has_gaps = missing.any(axis=0) & ~missing.all(axis=0)
        block = np.where(unused := missing | is_outlying, np.nan, block)
        self.fill = np.nan_to_num(pd.DataFrame(block).median().to_numpy()) if unused.any() else block.mean(axis=0)
        block = np.where(unused, self.fill, block)
        self.low, high = np.quantile(block, [0.005, 0.995], axis=0) if block.size else (self.fill, self.fill)
        full_range = np.ptp(block, axis=0)
        self.varies = full_range > 1e-12 * np.abs(self.fill)
        self.range = np.where(high > self.low, high - self.low, np.where(self.varies, full_range, 1.0))
        self.mean, self.unit = np.zeros(1, np.float32), 1.0
        scaled = self(given)
        self.mean = scaled.mean(axis=0)
        self.unit = float(np.sqrt(scaled.var(axis=0).mean())) if scaled.size else 1.0

    @property
    def origins(self) -> np.ndarray:
        """The column of the block that each column of the result comes from."""
        return np.r_[np.flatnonzero(self.varies), np.flatnonzero(self.has_gaps)]

    def _missing(self, block: np.ndarray) -> np.ndarray:
        missing, some = np.isnan(block), np.flatnonzero(~np.isnan(self.sentinels).all(axis=0))
        missing[:, some] |= (block[:, some] == self.sentinels[0, some]) | (block[:, some] == self.sentinels[1, some])
        return missing

    def __call__(self, block: np.ndarray) -> np.ndarray:
        missing = self._missing(block)
        scaled = ((np.where(missing, self.fill, block) - self.low) / self.range)[:, self.varies]
        inside = np.clip(scaled := scaled.clip(-1e6, 1e6, out=scaled).astype(np.float32), 0, 1)
        scaled = inside + np.arcsinh(8 * (scaled - inside)) / 8  # far tails keep their order but not their leverage
        return (np.hstack([scaled, missing[:, self.has_gaps]]) - self.mean) / np.float32(self.unit)


def row_numbers(block: np.ndarray) -> np.ndarray:
    """Mask the columns that may only tell rows apart. No value repeats, and they are evenly spaced or stand out so."""
    if len(block) < 30:
        return np.zeros(block.shape[1], bool)
    gaps = np.diff(np.sort(block.T))
    is_distinct = (least := gaps.min(axis=1)) > 0
    is_spaced = (np.median(gaps, axis=1) < 1.5 * least) | (block == block.round()).all(axis=0)
    return np.asarray(is_distinct & (is_spaced | (is_distinct.sum() <= min(2, block.shape[1] / 3))))
