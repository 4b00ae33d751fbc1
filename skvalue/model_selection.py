"""Cross-validation that scores on right labels."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np
from sklearn.model_selection import BaseCrossValidator

from skvalue._sklearn import num_samples
from skvalue._typing import Column, Seed, Table
from skvalue.data.folds import deal
from skvalue.data.rows import check_mask
from skvalue.data.targets import REGRESSION, TargetCodec, read_target
from skvalue.data.tasks import task_by_values
from skvalue.runtime.seeds import draw_seed


class TrustedKFold(BaseCrossValidator):
    """K folds whose test sets hold trusted rows only; every other row is always trained on.

    A splitter only ever receives ``groups``, so pass the mask there. With metadata routing on, the splitter asks for
    ``trusted`` under that name, and ``trusted=mask`` is enough.

    Parameters
    ----------
    n_splits : int, default=5
        The number of folds, from two to the number of trusted rows.
    random_state : int or RandomState, default=0
        Shuffles the trusted rows, which are then dealt out evenly by class, or by decile of a numeric target.

    Examples
    --------
    >>> from skvalue import TrustedKFold
    >>> folds = TrustedKFold(2).split([[0]] * 4, [0, 1, 0, 1], groups=[False, False, True, True])
    >>> [test.tolist() for _, test in folds]
    [[2], [3]]
    """

    __metadata_request__split: ClassVar = {"groups": "trusted"}

    def __init__(self, n_splits: int = 5, *, random_state: Seed = 0) -> None:
        if n_splits != int(n_splits) or n_splits < 2:
            raise ValueError(f"n_splits must be a whole number of at least 2, not {n_splits!r}.")
        self.n_splits: int = int(n_splits)
        self.random_state: Seed = random_state

    def get_n_splits(self, X: Table | None = None, y: Column | None = None, groups: Column | None = None) -> int:
        """Return ``n_splits``."""
        return self.n_splits

    def split(
        self, X: Table, y: Column | None = None, groups: Column | None = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the training and test positions of each fold; ``groups`` is the mask of trusted rows."""
        if groups is None:
            raise ValueError("TrustedKFold needs the mask of trusted rows. Pass groups=trusted to fit or split.")
        n_rows = num_samples(X)
        trusted = np.flatnonzero(check_mask(groups, "groups (the trusted rows)", n_rows))
        if len(trusted) < self.n_splits:
            raise ValueError(f"n_splits={self.n_splits} exceeds the {len(trusted)} trusted rows. Lower n_splits.")
        targets = np.zeros(n_rows) if y is None else read_target(y, "y", n_rows)
        codec = TargetCodec.fit(targets, task_by_values(targets) or REGRESSION)
        strata = codec.strata(codec.encode(targets[trusted]))
        folds = deal(trusted, strata, self.n_splits, np.random.default_rng(draw_seed(self.random_state)))
        for fold in range(self.n_splits):
            yield np.setdiff1d(np.arange(n_rows), trusted[folds == fold]), trusted[folds == fold]
