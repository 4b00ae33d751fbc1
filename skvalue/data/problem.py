"""One validated valuation problem: the rows to value and the rows that judge them."""

import warnings
from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from skvalue._sklearn import num_samples
from skvalue.data import folds
from skvalue.data.audit import Audit
from skvalue.data.features import FeatureEncoder, as_numbers, as_table, column_kinds, fingerprints, linear_view, stack
from skvalue.data.rows import (
    check_mask,
    check_weights,
    column,
    indexable,
    is_per_row,
    join,
    row_index,
    take,
    take_params,
)
from skvalue.data.targets import CLASSIFICATION, TamedTarget, TargetCodec, infer_task, read_target

WHOLE = 0.85  # a fair sample of a hundred rows may lack one decile, or a few rare classes


class Split(NamedTuple):
    """Rows to value, and the rows that they are scored on."""

    train: np.ndarray
    judges: np.ndarray


@dataclass
class Problem:
    """The arguments of ``fit``, validated.

    Rows are numbered through X and then on through ``X_val``. ``y``, ``weights`` and ``known`` cover both.
    """

    X: Any
    X_val: Any
    index: pd.Index
    tables: list[Any]
    y: np.ndarray
    codec: TargetCodec
    weights: np.ndarray
    trusted: np.ndarray
    groups: np.ndarray | None
    sources: np.ndarray | None
    cv: Any
    score_params: Mapping[str, Any]
    seed: int
    probabilities: np.ndarray | None = None  # held-out predictions made elsewhere; NaN for the rows of X_val
    audit: Audit | None = None
    is_tamed: bool = False

    @property
    def n_rows(self) -> int:
        """The number of rows in X."""
        return len(self.trusted)

    @property
    def n_classes(self) -> int:
        return self.codec.n_classes

    @cached_property
    def known(self) -> np.ndarray:
        """Mask of the rows with a right label: the trusted rows and ``X_val``."""
        return np.r_[self.trusted, np.ones(len(self.y) - self.n_rows, bool)]

    @cached_property
    def pool(self) -> np.ndarray:
        """Positions of the rows to value."""
        return np.flatnonzero(~self.known & (self.weights > 0))

    @cached_property
    def reference(self) -> np.ndarray:
        """Positions of the rows to value against; empty when cross-fitting."""
        return np.flatnonzero(self.known & (self.weights > 0))

    @cached_property
    def strata(self) -> np.ndarray:
        return self.codec.strata(self.y)

    @property
    def reference_is_whole(self) -> bool:
        """Whether the reference has rows of nearly all classes or deciles, so that it can judge a model alone."""
        is_covered = np.isin(self.strata[: self.n_rows], self.strata[self.reference])
        return bool(is_covered[self.weights[: self.n_rows] > 0].mean() >= WHOLE)

    @cached_property
    def arrays(self) -> Any:
        """The rows as they were given, in their own shape, if they are numeric and complete; else None."""
        blocks = [as_numbers(table) for table in self.tables]
        if any(block is None for block in blocks):
            return None
        return stack(blocks).reshape(-1, *self.X.shape[1:]) if getattr(self.X, "ndim", 2) > 2 else stack(blocks)

    @property
    def numbers(self) -> Any:
        """The same if they are a matrix; else None."""
        return self.arrays if getattr(self.X, "ndim", 2) == 2 else None

    @cached_property
    def encoder(self) -> FeatureEncoder:
        return FeatureEncoder(self.tables[0])

    @cached_property
    def features(self) -> Any:
        """The encoded rows, dense or CSR."""
        return stack([self.encoder.transform(table) for table in self.tables])

    @cached_property
    def embedding(self) -> np.ndarray:
        """The encoded rows, dense and of bounded width."""
        return self.encoder.embed(self.features)

    @property
    def linear_features(self) -> Any:
        """What the built-in predictor reads."""
        return linear_view(self.features, self.embedding)

    @cached_property
    def hashes(self) -> np.ndarray:
        return fingerprints(self.features)

    @cached_property
    def units(self) -> np.ndarray:
        """A number for each row; rows that share one never judge each other."""
        groups = None
        if self.groups is not None:
            codes = pd.factorize(self.groups)[0]
            groups = np.r_[codes, codes.max() + 1 + np.arange(len(self.y) - self.n_rows)]
        return folds.linked_rows(self.hashes, self.y, groups)

    @cached_property
    def given_splits(self) -> list[tuple[np.ndarray, np.ndarray]] | None:
        """The splits of X made by the user's splitter, if ``cv`` is one."""
        return folds.given_splits(self.cv, self.X, self.codec.decode(self.y[: self.n_rows]), self.groups)

    @property
    def is_in_order(self) -> bool:
        """Whether ``cv`` always trains on earlier rows than it tests, which says that they are in order of time."""
        splits = [split for split in self.given_splits or () if len(split[0]) and len(split[1])]
        return len(splits) > 1 and all(train.max() < test.min() for train, test in splits)

    @cached_property
    def tame(self) -> Any:
        """Maps encoded targets to those of :attr:`tamed`."""
        return np.asarray if self.n_classes else TamedTarget(self.y)

    @property
    def tamed(self) -> "Problem":
        """The same problem with a numeric target's tails pulled in, so that a few rows cannot decide a comparison."""
        return self if self.n_classes or self.is_tamed else self._tamed  # caching `self` would make a cycle

    @cached_property
    def _tamed(self) -> "Problem":
        return self.changed(y=self.tame(self.y), codec=TargetCodec(), is_tamed=True)

    def changed(self, **changes: Any) -> "Problem":
        """A copy with some members replaced, which shares the encoding and the units."""
        _ = self.embedding, self.units, self.given_splits
        other = copy(self)
        vars(other).pop("_tamed", None)
        vars(other).update(changes)
        return other

    def unweighted(self) -> "Problem":
        """The same problem with a weight of one for each row that has any."""
        return self.changed(weights=np.sign(self.weights))

    def with_cv(self, cv: Any) -> "Problem":
        """The same problem, held out in another way."""
        other = self.changed(cv=cv)
        for name in ("given_splits", "splits"):
            vars(other).pop(name, None)
        return other

    def seen_through(self, embedding: np.ndarray) -> "Problem":
        """The same problem with other features, such as a network's."""
        return self.changed(features=embedding, embedding=embedding)

    def deal(self, rows: np.ndarray, n_folds: int) -> list[Split]:
        """Split ``rows`` into stratified folds of whole units."""
        dealt = folds.deal(self.units[rows], self.strata[rows], n_folds, np.random.default_rng(self.seed))
        return [Split(rows[train], rows[test]) for train, test in folds.hold_out_each(dealt)]

    def runs(self, rows: np.ndarray, n_folds: int) -> list[Split]:
        """The same with folds of consecutive rows. In a time series, a row's neighbours would give its answer away."""
        dealt = folds.runs(self.units[rows], self.strata[rows], n_folds)
        return [Split(rows[train], rows[test]) for train, test in folds.hold_out_each(dealt)]

    def cross_splits(self, rows: np.ndarray) -> list[Split]:
        """Split ``rows`` as ``cv`` asks."""
        if self.given_splits is None:
            splits = self.deal(rows, self.cv or folds.DEFAULT_FOLDS)
        else:
            splits = [Split(*(part[np.isin(part, rows)] for part in split)) for split in self.given_splits]
        splits = [split for split in splits if len(split.train) and len(split.judges)]
        if not splits:
            raise ValueError("cv and groups leave no rows to hold out. Pass at least two groups, or trusted rows.")
        return splits

    @cached_property
    def splits(self) -> list[Split]:
        """What is valued against what: the pool against the reference, else fold against fold."""
        return [Split(self.pool, self.reference)] if len(self.reference) else self.cross_splits(self.pool)

    def take(self, rows: np.ndarray) -> Any:
        """Return rows as the user gave them. Positions in X must come before those in ``X_val``."""
        inside = rows < self.n_rows
        if inside.all():
            return take(self.X, rows)
        outside = take(self.X_val, rows[~inside] - self.n_rows)
        return join(take(self.X, rows[inside]), outside) if inside.any() else outside

    def params_for(self, judges: np.ndarray) -> dict[str, Any]:
        """Return ``score_params`` for these rows."""
        first = self.n_rows if self.X_val is not None and not self.trusted.any() else 0
        n_covered = len(self.y) - first
        for name, value in self.score_params.items():
            if np.ndim(value) and not is_per_row(value, n_covered):
                covered = "X_val" if first else "X" if self.X_val is None else "X and then of X_val"
                raise ValueError(f"score_params[{name!r}] needs one entry for each row of {covered} ({n_covered}).")
        return take_params(self.score_params, n_covered, judges - first)


def build_problem(
    X: Any,
    y: Any,
    *,
    task: str = "auto",
    trusted: Any = None,
    X_val: Any = None,
    y_val: Any = None,
    sample_weight: Any = None,
    groups: Any = None,
    sources: Any = None,
    probabilities: Any = None,
    score_params: Mapping[str, Any] | None = None,
    cv: Any = None,
    seed: int = 0,
    codec: TargetCodec | None = None,
) -> Problem:
    """Validate the arguments of ``fit``. A ``codec`` from an earlier fit allows only its own classes."""
    X = indexable(X)
    tables = [as_table(X)]
    n_rows = num_samples(X)
    targets = read_target(y, "y", n_rows)
    weights = check_weights(sample_weight, n_rows)
    mask = check_mask(trusted, "trusted", n_rows)
    if (X_val is None) != (y_val is None):
        raise ValueError("X_val and y_val go together. Pass both, or neither.")
    if task == "auto":
        task = CLASSIFICATION if isinstance(getattr(y, "dtype", None), pd.CategoricalDtype) else infer_task(targets)
    if codec is None:
        _check_enough(targets, task, mask, weights)
    if X_val is not None:
        X_val = indexable(X_val)
        tables.append(as_table(X_val, "X_val"))
        _check_alike(*tables)
        held = read_target(y_val, "y_val", num_samples(X_val))
        if (held.dtype.kind in "biuf") != (targets.dtype.kind in "biuf"):
            raise ValueError("Only one of y and y_val is numeric. Encode their labels in the same way.")
        targets, weights = np.concatenate([targets, held]), np.r_[weights, np.ones(len(held))]
    codec = codec or TargetCodec.fit(targets, task)
    groups = None if groups is None else column(groups, "groups", n_rows)
    sources = None if sources is None else column(sources, "sources", n_rows)
    encoded = codec.encode(targets)
    if probabilities is not None:
        probabilities = codec.read_predictions(probabilities, n_rows, len(encoded))
    per_row = weights, mask, groups, sources
    return Problem(
        X, X_val, row_index(X, y), tables, encoded, codec, *per_row, cv, score_params or {}, seed, probabilities
    )


def _check_enough(y: np.ndarray, task: str, trusted: np.ndarray, weights: np.ndarray) -> None:
    if len(y) == 1:
        raise ValueError("X has 1 sample, and a row can only be valued beside others. Pass more rows.")
    if task == CLASSIFICATION and len(pd.unique(y[weights > 0])) < 2:
        raise ValueError("y has only one class where sample_weight is not zero. Pass at least two classes.")
    if not weights[~trusted].any():
        raise ValueError("trusted marks every row, so none is left to value. Mark only the verified rows.")


def _check_alike(table: Any, held: Any) -> None:
    """Refuse an ``X_val`` that cannot be the same kind of data as X, and warn of a scaler that it missed."""
    remedy = "Give X_val the preprocessing that X had (skvalue.make_pipeline does), or pass trusted rows instead."
    if table.shape[1] != held.shape[1]:
        raise ValueError(f"X_val has {held.shape[1]} features but X has {table.shape[1]}. {remedy}")
    frames = [part for part in (table, held) if isinstance(part, pd.DataFrame)]
    if len(frames) == 2 and list(table.columns) != list(held.columns):
        raise ValueError(f"The column names of X_val differ from those of X, or come in another order. {remedy}")
    if frames:
        kinds = [column_kinds(p) if isinstance(p, pd.DataFrame) else ["number"] * p.shape[1] for p in (table, held)]
        empty = held.isna().all().to_numpy() if isinstance(held, pd.DataFrame) else False
        if ((np.array(kinds[0]) != np.array(kinds[1])) & ~np.array(empty)).any():
            raise ValueError(f"The dtypes of X_val's columns differ from those of X. {remedy}")
        if set(kinds[0]) != {"number"}:
            return
    if sparse.issparse(table) or sparse.issparse(held):
        return
    ours, theirs = (np.asarray(pd.DataFrame(part).iloc[:, :50].astype(float)) for part in (table, held))
    spread = ours.std(axis=0)
    standardised = np.allclose(ours.mean(axis=0), 0, atol=1e-5) and np.allclose(spread[spread > 0], 1, atol=1e-4)
    if standardised and spread.any() and len(theirs) > 1:
        distance = np.abs(np.log(np.sqrt((theirs[:, spread > 0] ** 2).mean(axis=0)) + 1e-12))
        if np.median(distance) > np.log(3):
            warnings.warn(f"X is exactly standardised and X_val is far from it. {remedy}", stacklevel=2)
