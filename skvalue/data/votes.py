"""Who said what about each row, as a list of answers. No table of rows by annotators is ever made."""

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse

from skvalue._sklearn import num_samples
from skvalue._typing import Table, is_sparse
from skvalue.data.rows import as_pandas
from skvalue.data.targets import TargetCodec

MAX_CELLS = 100_000_000
OWN_OPINION = 0.05  # if y is none of a row's votes more often than this, it was not made from them


class Votes(NamedTuple):
    """An entry for each answer: its row, its annotator's position in ``names``, and the encoded label."""

    rows: np.ndarray
    annotators: np.ndarray
    labels: np.ndarray
    names: pd.Index

    @property
    def is_crowd(self) -> bool:
        """Whether any two answers about one row differ."""
        return bool((pd.Series(self.labels).groupby(self.rows).transform("first") != self.labels).any())

    def within(self, rows: np.ndarray) -> Self:
        """The answers about some rows, which are numbered anew."""
        places = pd.Index(rows).get_indexer(self.rows)
        kept = places >= 0
        return self._replace(rows=places[kept], annotators=self.annotators[kept], labels=self.labels[kept])

    def shares(self, n_rows: int, n_classes: int) -> sparse.csr_array:
        """The share of each row's answers that name each class."""
        return sparse.csr_array((1 / np.bincount(self.rows)[self.rows], (self.rows, self.labels)), (n_rows, n_classes))


def votes_from_long(
    answers: pd.DataFrame,
    index: pd.Index | Sequence[Hashable] | int,
    *,
    row: Hashable = "row",
    annotator: Hashable = "annotator",
    label: Hashable = "label",
) -> pd.Series:
    """Turn a frame with a line for each answer into the ``votes`` of ``fit``.

    Parameters
    ----------
    answers : DataFrame
        Who said what about which row. Lines without a label, or about rows that are not in ``index``, are left out.
    index : Index, sequence or int
        The name of each row of X, such as ``X.index``; or the number of rows, if they go by position.
    row, annotator, label : column names, default="row", "annotator" and "label"
        Where ``answers`` has each.

    Returns
    -------
    votes : Series
        On ``index``, a dict from annotator to label for each row. Cross-validation can slice it.

    Examples
    --------
    >>> import pandas as pd
    >>> from skvalue import votes_from_long
    >>> answers = pd.DataFrame({"row": [0, 0, 2], "annotator": ["a", "b", "a"], "label": ["cat", "dog", "dog"]})
    >>> votes_from_long(answers, 3).tolist()
    [{'a': 'cat', 'b': 'dog'}, {}, {'a': 'dog'}]
    """
    answers = as_pandas(answers)
    if missing := [name for name in (row, annotator, label) if name not in answers]:
        raise ValueError(f"answers has no column {missing[0]!r}. Name its columns with row=, annotator= and label=.")
    index = pd.RangeIndex(index) if isinstance(index, int | np.integer) else pd.Index(index)
    answers = answers[answers[label].notna() & answers[row].isin(index)]
    if not len(answers):
        raise ValueError(f"No label in answers is about a row in index. Name the rows alike in {row!r} and in index.")
    if answers[annotator].isna().any():
        raise ValueError(f"{annotator!r} has missing entries. Give the unknown annotators names.")
    if len(twice := answers.loc[answers.duplicated([row, annotator]), [annotator, row]]):
        who, which = twice.iloc[0]
        raise ValueError(f"Annotator {who} answers twice for row {which}. Keep one answer, with drop_duplicates.")
    found: dict[Hashable, dict[Hashable, object]] = {}
    for name, who, what in zip(*(answers[column].tolist() for column in (row, annotator, label)), strict=True):
        found.setdefault(name, {})[who] = what
    return pd.Series([found.get(name, {}) for name in index], index, object, name="votes")


def _listed(votes: Table, n_rows: int) -> tuple[pd.DataFrame, bool]:
    """The ``row``, ``annotator`` and ``label`` of each answer; and whether ``votes`` is one vector of labels."""
    if is_sparse(votes):
        raise ValueError("A sparse matrix cannot tell a vote of 0 from none. Make votes with skvalue.votes_from_long.")
    if np.isscalar(votes) or isinstance(votes, Mapping) or num_samples(votes) != n_rows:
        found = 0 if np.isscalar(votes) else len(votes)
        raise ValueError(
            f"votes needs a line for each of the {n_rows} rows of X, and has {found}. "
            "For a frame with a line for each answer, use skvalue.votes_from_long."
        )
    table = as_pandas(votes)
    first = table.iloc[:, 0].dropna().head(1) if table.shape[1] == 1 else ()
    if any(isinstance(answers, Mapping) for answers in first):
        lines = enumerate(table.iloc[:, 0])
        listed = [(row, *pair) for row, answers in lines if isinstance(answers, Mapping) for pair in answers.items()]
        return pd.DataFrame(listed, columns=["row", "annotator", "label"]).dropna(subset="label"), False
    if not table.shape[1]:
        raise ValueError("votes has no columns. Pass one for each annotator.")
    columns = [column.dropna() for _, column in table.reset_index(drop=True).items()]
    names = table.columns.to_flat_index().repeat([len(column) for column in columns])
    rows, labels = (
        np.concatenate(part) for part in zip(*((c.index, c.to_numpy(object)) for c in columns), strict=True)
    )
    return pd.DataFrame({"row": rows, "annotator": names, "label": labels}), table.shape[1] == 1


def _encoded(answers: pd.DataFrame, codec: TargetCodec) -> np.ndarray:
    if codec.classes is None:
        labels = pd.to_numeric(answers["label"], errors="coerce").to_numpy(float, na_value=np.nan)
        is_known, kind = np.isfinite(labels), "finite number"
    else:
        kinds, distinct = pd.factorize(answers["label"])
        codes = {label: code for code, label in enumerate(codec.classes.tolist())}
        labels = np.array([codes.get(label, -1) for label in distinct.tolist()], int)[kinds]
        is_known, kind = labels >= 0, "class of y"
    if not is_known.all():
        row, annotator, label = answers[~is_known].astype(object).iloc[0]
        raise ValueError(
            f"votes holds {label!r}, from annotator {annotator!r} at position {row}, which is no {kind}. Write the "
            "votes as y is written, with NaN or None for no answer."
        )
    return labels


def read_votes(
    votes: Table | None, sources: np.ndarray | None, y: np.ndarray, trusted: np.ndarray, codec: TargetCodec
) -> Votes | None:
    """Gather all that was said of X's rows. An untrusted y is one more answer, unless it was made from the votes."""
    if votes is None and sources is None:
        return None
    answers, is_vector = _listed(np.full(len(y), np.nan) if votes is None else votes, len(y))
    rows, labels, names = answers["row"].to_numpy(int), _encoded(answers, codec), answers["annotator"].to_numpy(object)
    if votes is not None and not len(rows):
        raise ValueError("votes holds no answer. Pass at least one, or leave votes out.")

    def has(found: np.ndarray) -> np.ndarray:
        return np.bincount(rows[found], minlength=len(y)) > 0

    gaps = (labels - y[rows]) * ~np.isclose(labels, y[rows], 1e-6, 0)  # numbers may have been rounded on their way
    is_drawn = has(gaps == 0) if codec.n_classes else has(gaps <= 0) & has(gaps >= 0)
    voted = has(rows >= 0) & ~trusted
    is_own = (voted & ~is_drawn).sum() > OWN_OPINION * voted.sum()
    authors = np.full(len(y), "y", object) if sources is None else sources.astype(object)
    if is_vector:
        names = np.full(len(rows), "votes", object) if is_own else authors[rows]
    own = np.flatnonzero(~trusted & (is_own | ~is_drawn))
    if (len(rows) + len(own)) * codec.n_classes > MAX_CELLS:
        raise ValueError(
            f"votes and sources take at most {MAX_CELLS:,} answers times classes, and there are "
            f"{len(rows) + len(own):,} answers in {codec.n_classes} classes. Audit a part of the rows at a time."
        )
    annotators, distinct = pd.factorize(np.concatenate([names, authors[own]]))
    rows, labels = np.r_[rows, own], np.r_[labels, y[own]]
    order = np.lexsort((np.array(list(map(str, distinct))).argsort().argsort()[annotators], rows))  # however they came
    return Votes(rows[order], annotators[order], labels[order], pd.Index(distinct.tolist(), tupleize_cols=False))
