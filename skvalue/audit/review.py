"""The review loop: which rows are worth a reviewer's time, and the way there and back."""

from numbers import Integral
from os import PathLike

import numpy as np
import pandas as pd
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted

from skvalue._sklearn import num_samples
from skvalue._typing import Table, is_sparse
from skvalue.audit.sheet import read_sheet, write_sheet
from skvalue.base import BaseValuator
from skvalue.data.records import is_records
from skvalue.data.rows import as_pandas, check_order, indexable, take

EXPLORED = 0.1  # of each round


class Reviewable(BaseValuator):
    """The methods of a valuator whose values are the probabilities that the labels are right."""

    _pool: np.ndarray

    def next_to_review(self, n: int) -> np.ndarray:
        """Choose untrusted rows to check: mostly the likeliest errors, and a tenth that keep the count honest.

        Correct their labels in y, and fit again with all of them as ``trusted``, whether they were right or wrong, and
        with the first labels as ``votes``.

        Parameters
        ----------
        n : int
            How many rows; all the untrusted ones if there are fewer.

        Returns
        -------
        rows : ndarray
            Positions in X, from the most suspect down.
        """
        check_is_fitted(self)
        check_scalar(n, "n", Integral, min_val=1)
        order, n_sure = self._pool[np.argsort(self.values_[self._pool], kind="stable")], n - int(EXPLORED * n)
        rest, rng = order[n_sure:], np.random.default_rng([self._fit_seed, len(order)])
        keys = rng.exponential(size=len(rest)) / np.sqrt(1 - self.values_[rest] + 1e-12)
        return np.r_[order[:n_sure], rest[np.sort(np.argsort(keys)[: n - n_sure])]]

    def review_queue(self, X: Table, n: int = 50) -> pd.DataFrame:
        """Tabulate the rows that :meth:`next_to_review` chooses.

        Parameters
        ----------
        X : table of length n_samples
            What a reviewer should see of each fitted row: X itself, some of its columns, or the texts behind it.
        n : int, default=50
            How many rows.

        Returns
        -------
        queue : DataFrame
            On the fitted index: the ``label``, the ``suggested`` one, its ``confidence``, an empty ``verdict``, and
            the row itself.
        """
        rows = self.next_to_review(n)
        if is_sparse(X) or is_records(X) or getattr(X, "ndim", 1) > 2 or num_samples(X) != len(self._index):
            raise ValueError(f"X must show each of the {len(self._index)} fitted rows in a line of texts or numbers.")
        check_order(None, report := self.report(), {"X": X})
        queue = report.iloc[rows][["label", "suggested", "confidence"]].assign(verdict=None)
        shown = as_pandas(take(indexable(X), rows)).set_axis(queue.index)
        return pd.concat([queue, shown.rename(columns={name: f"X {name}" for name in ("row", *queue)})], axis=1)

    def _named_labels(self) -> pd.Series:
        if not self._index.map(str).is_unique:
            raise ValueError("A review comes back by index, and the fitted rows share some. Fit after reset_index().")
        return pd.Series(self._codec.decode(self._y), self._index, name="label")

    def write_review(self, path: str | PathLike[str], X: Table, n: int = 50) -> None:
        """Write the :meth:`review_queue` to a new Excel workbook, for a reviewer to fill in each ``verdict``.

        Text stays text: no cell becomes a formula, a date or a number. It needs openpyxl.

        Parameters
        ----------
        path : str or path
            Of an ``.xlsx`` file that does not exist yet.
        X : table of length n_samples
            What a reviewer should see of each fitted row.
        n : int, default=50
            How many rows.
        """
        queue = self.review_queue(X, n)
        self._named_labels()
        write_sheet(queue, path)

    def read_review(self, path: str | PathLike[str]) -> tuple[pd.Series, pd.Series]:
        """Take in the verdicts of a workbook from :meth:`write_review`, by index and in any order.

        Parameters
        ----------
        path : str or path
            Of the ``.xlsx`` file. A ``verdict`` is the true label, changed or not; an empty one is no check.

        Returns
        -------
        y : Series
            The fitted labels, corrected.
        trusted : Series
            Mask of the rows with a verdict, and of those that were trusted before.
        """
        check_is_fitted(self)
        y, trusted = self._named_labels().copy(), pd.Series(self.trusted_, self._index, name="trusted", copy=True)
        rows, verdicts = read_sheet(path, y, self._codec.classes)
        y.iloc[rows], trusted.iloc[rows] = verdicts, True
        return y, trusted
