"""One validated valuation problem: the rows to value and the rows that judge them."""

from dataclasses import dataclass, replace
from typing import Self, TypedDict

import numpy as np
import pandas as pd

from skvalue._sklearn import num_samples
from skvalue._typing import CV, Column, Matrix, Params, Table
from skvalue.data.audit import Audit
from skvalue.data.encoding import Encoding
from skvalue.data.features import as_table
from skvalue.data.folds import Folds, Split, linked_rows, read_cv
from skvalue.data.inputs import Inputs, check_alike
from skvalue.data.records import check_same_form, labels_of, lazily
from skvalue.data.rows import (
    check_mask,
    check_order,
    check_weights,
    column,
    indexable,
    is_per_row,
    row_index,
    take_params,
)
from skvalue.data.targets import CLASSIFICATION, Tame, TamedTarget, TargetCodec, read_target
from skvalue.data.tasks import infer_task
from skvalue.data.votes import read_votes

WHOLE = 0.85  # a fair sample of a hundred rows may lack one decile, or a few rare classes


@dataclass(frozen=True, eq=False)
class Problem:
    """The arguments of ``fit``, validated. It never changes; its variants share the parts that they leave alone.

    Rows are numbered through X and then on through ``X_val``, and every array covers both.
    """

    inputs: Inputs
    encoding: Encoding
    folds: Folds
    y: np.ndarray  # class codes, or numeric targets
    codec: TargetCodec
    tame: Tame  # from y to that of `tamed`
    weights: np.ndarray
    audit: Audit | None = None

    def __post_init__(self) -> None:
        self.y.setflags(write=False)
        self.weights.setflags(write=False)

    @property
    def X(self) -> Table:
        return self.inputs.X

    @property
    def X_val(self) -> Table | None:
        return self.inputs.X_val

    @property
    def n_rows(self) -> int:
        """The number of rows in X."""
        return len(self.inputs.index)

    @property
    def n_classes(self) -> int:
        return self.codec.n_classes

    @property
    def embedding(self) -> np.ndarray:
        return self.encoding.embedding

    @property
    def pool(self) -> np.ndarray:
        return self.folds.pool

    @property
    def reference(self) -> np.ndarray:
        return self.folds.reference

    @property
    def splits(self) -> list[Split]:
        return self.folds.splits

    @property
    def seed(self) -> int:
        return self.folds.seed

    @property
    def trusted(self) -> np.ndarray:
        """Mask over X."""
        return self.folds.known[: self.n_rows]

    @property
    def reference_is_whole(self) -> bool:
        """Whether the reference has rows of nearly all classes or deciles, so that it can judge a model alone."""
        is_covered = np.isin(self.folds.strata[: self.n_rows], self.folds.strata[self.reference])
        return bool(is_covered[self.weights[: self.n_rows] > 0].mean() >= WHOLE)

    def tamed(self) -> Self:
        """The same with a numeric target's tails pulled in, so that a few rows cannot decide a comparison."""
        return (
            self
            if self.tame is np.asarray
            else replace(self, y=self.tame(self.y), codec=TargetCodec(), tame=np.asarray)
        )

    def unweighted(self) -> Self:
        """The same with a weight of one for each row that has any."""
        return replace(self, weights=np.sign(self.weights))

    def with_audit(self, audit: Audit | None) -> Self:
        return replace(self, audit=audit)

    def with_seed(self, seed: int) -> Self:
        return replace(self, folds=replace(self.folds, seed=seed))

    def with_cv(self, cv: CV) -> Self:
        """The same, held out in another way."""
        n_folds, given = read_cv(cv, self.X, self.codec.decode(self.y[: self.n_rows]), self.folds.groups)
        return replace(self, folds=replace(self.folds, n_folds=n_folds, given=given))

    def seen_through(self, embedding: np.ndarray) -> Self:
        """The same with other features, such as a network's."""
        return replace(self, encoding=replace(self.encoding, features=embedding, embedding=embedding))

    def params_for(self, judges: np.ndarray) -> dict[str, object]:
        """Return ``score_params`` for these rows."""
        first = self.n_rows if self.X_val is not None and not self.trusted.any() else 0
        n_covered = len(self.y) - first
        for name, value in self.inputs.score_params.items():
            if np.asarray(value).ndim and not is_per_row(value, n_covered):
                covered = "X_val" if first else "X" if self.X_val is None else "X and then of X_val"
                raise ValueError(f"score_params[{name!r}] needs one entry for each row of {covered} ({n_covered}).")
        return take_params(self.inputs.score_params, n_covered, judges - first)

    def score_weights(self, judges: np.ndarray) -> np.ndarray:
        """The ``sample_weight`` in ``score_params`` for these rows, or one."""
        return np.asarray(self.params_for(judges).get("sample_weight", 1))


class FitData(TypedDict, total=False):
    """The keyword arguments of a valuator's ``fit``."""

    trusted: Column | None
    X_val: Table | None
    y_val: Column | None
    sample_weight: Column | None
    groups: Column | None
    sources: Column | None
    votes: Table | None
    probabilities: Table | None
    score_params: Params | None


def build_problem(
    X: Table,
    y: Column | None,
    *,
    task: str = "auto",
    trusted: Column | None = None,
    X_val: Table | None = None,
    y_val: Column | None = None,
    sample_weight: Column | None = None,
    groups: Column | None = None,
    sources: Column | None = None,
    votes: Table | None = None,
    probabilities: Table | None = None,
    score_params: Params | None = None,
    cv: CV = None,
    seed: int = 0,
    codec: TargetCodec | None = None,
    sketch: bool = False,
) -> Problem:
    """Validate the arguments of ``fit``. A ``codec`` from an earlier fit allows only its own classes.

    With ``sketch``, images and sequences are not copied: skvalue's own models see as little of them as of a Dataset.
    """

    def read(rows: Table, name: str) -> Matrix | pd.DataFrame:
        return as_table(lazily(rows) if sketch else rows, name)

    y, y_val, X = labels_of(X, y), labels_of(X_val, y_val), indexable(X)
    X_val = None if X_val is None else indexable(X_val)
    tables = [read(X, "X")] + ([] if X_val is None else [read(X_val, "X_val")])
    n_rows = num_samples(X)
    targets = read_target(y, "y", n_rows)
    weights = check_weights(sample_weight, n_rows)
    mask = check_mask(trusted, "trusted", n_rows)
    if (X_val is None) != (y_val is None):
        raise ValueError("X_val and y_val go together. Pass both, or neither.")
    per_row = {"trusted": trusted, "sample_weight": sample_weight, "groups": groups, "sources": sources, "votes": votes}
    check_order(X, y, {**per_row, "probabilities": probabilities, **({} if X_val is not None else score_params or {})})
    if X_val is not None:
        check_same_form(X, X_val)
        check_alike(*tables)
        held = read_target(y_val, "y_val", num_samples(X_val))
        if (held.dtype.kind in "biuf") != (targets.dtype.kind in "biuf"):
            raise ValueError("Only one of y and y_val is numeric. Encode their labels in the same way.")
        targets, weights = np.concatenate([targets, held]), np.r_[weights, np.ones(len(held))]
    encoding, used = Encoding.of(tables, weights[:n_rows] > 0), np.flatnonzero(weights)
    if codec is None:
        if task == "auto" and isinstance(getattr(y, "dtype", None), pd.CategoricalDtype):
            task = CLASSIFICATION
        elif task == "auto":
            task = infer_task(
                targets[used],
                encoding.embedding[used] if len(used) < len(targets) else encoding.embedding,
                encoding.hashes[used],
            )
        _check_enough(targets[:n_rows], task, mask, weights[:n_rows])
        codec = TargetCodec.fit(targets if task == CLASSIFICATION else targets[used], task)
    groups = None if groups is None else column(groups, "groups", n_rows)
    sources = None if sources is None else column(sources, "sources", n_rows)
    encoded = codec.encode(targets)
    if probabilities is not None:
        probabilities = codec.read_predictions(probabilities, n_rows, len(encoded))
    answers = read_votes(votes, sources, encoded[:n_rows], mask, codec)
    inputs = Inputs(X, X_val, tuple(tables), row_index(X, y), sources, answers, probabilities, score_params or {})
    held_out = read_cv(cv, X, codec.decode(encoded[:n_rows]), groups)
    known = np.r_[mask, np.ones(len(encoded) - n_rows, bool)]
    roles = known, np.flatnonzero(~known & (weights > 0)), np.flatnonzero(known & (weights > 0))
    families = encoding.families(used, encoded if codec.n_classes else None)
    units = linked_rows(families, encoding.hashes, encoded, groups)
    folds = Folds(*roles, units, families, codec.strata(encoded, used), groups, *held_out, seed)
    tame = np.asarray if codec.n_classes else TamedTarget(encoded[used])
    return Problem(inputs, encoding, folds, encoded, codec, tame, weights)


def _check_enough(y: np.ndarray, task: str, trusted: np.ndarray, weights: np.ndarray) -> None:
    if len(y) == 1:
        raise ValueError("X has 1 sample, and a row can only be valued beside others. Pass more rows.")
    if task == CLASSIFICATION and len(pd.unique(y[weights > 0])) < 2:
        raise ValueError("y has only one class where sample_weight is not zero. Pass at least two classes.")
    if not weights[~trusted].any():
        raise ValueError("trusted marks every row, so none is left to value. Mark only the verified rows.")
