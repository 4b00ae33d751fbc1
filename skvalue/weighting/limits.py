"""What a step in scikit-learn's own Pipeline must refuse, as it can only choose which rows stand beside y."""

import numpy as np
import pandas as pd
from scipy.stats import ks_2samp
from sklearn.base import BaseEstimator

from skvalue._sklearn import enclosing_steps
from skvalue.adapters.kinds import is_skipped, parts
from skvalue.data import Problem
from skvalue.data.rows import as_pandas, indexable, is_per_row, sample, take_params

EXACT_WAYS = "Use skvalue.make_pipeline, ValuedClassifier or ValuedRegressor, which pass the weights on exactly."
UNLIKE = 0.3  # the gap between two distribution functions
FEW_REPEATS = 0.02  # of the rows; so few flatter no split by much


def check_has_all_columns() -> None:
    if any(step is None for step in enclosing_steps()):
        raise ValueError(
            "A valuator inside a ColumnTransformer or FeatureUnion would resample some columns and not the others. "
            "Make it a step of its own, after that one."
        )


def _is_unlike(problem: Problem) -> bool:
    """Whether a column of X_val is unlike X's, both in all the rows and in rows that have X_val's labels."""
    held, strata = sample(np.arange(problem.n_rows, len(problem.y)), 1000, 0), problem.folds.strata
    shares = np.bincount(strata[held], minlength=strata.max() + 1)[strata[problem.pool]] + 1e-9
    shares /= np.bincount(strata[problem.pool])[strata[problem.pool]]
    samples = (
        sample(problem.pool, 2000, 0),
        np.random.default_rng(0).choice(problem.pool, 2000, p=shares / shares.sum()),
    )
    tests = (ks_2samp(problem.embedding[rows, :64], problem.embedding[held, :64], method="asymp") for rows in samples)
    least = 2.7 * np.sqrt(1 / len(held) + 1 / min(len(problem.pool), 2000))  # once in a million by chance
    return bool(np.all([test.statistic > max(UNLIKE, least) for test in tests], axis=0).any())


def check_x_val(problem: Problem) -> None:
    if problem.X_val is not None and ((problem.audit and problem.audit.shifted) or _is_unlike(problem)):
        raise ValueError(
            "X_val is unlike X. Either it missed an earlier step, or it comes from another domain, and a step in "
            "scikit-learn's Pipeline cannot tell which. Use skvalue.make_pipeline, which preprocesses X_val; or "
            "ValuedClassifier or ValuedRegressor around the whole Pipeline; or add those rows to X as trusted."
        )


def _splits_rows(step: BaseEstimator, n_rows: int) -> bool:
    settings = step.get_params(deep=False) if hasattr(step, "get_params") else {}
    stops = settings.get("early_stopping", bool(settings.get("n_iter_no_change")))
    stops = settings.get("validation_fraction") and (stops is True or (stops == "auto" and n_rows > 10_000))
    return bool(
        settings.get("cv", "prefit") != "prefit"
        or stops
        or settings.get("oob_score")
        or settings.get("probability") is True
    )


def check_later_steps(donors: np.ndarray) -> None:
    n_rows, moved = len(donors), np.mean(donors != np.arange(len(donors)))
    for step, params in filter(None, enclosing_steps() if moved else ()):
        for name, taken in take_params(params, n_rows, donors).items():
            if is_per_row(given := params[name], n_rows) and not pd.DataFrame.equals(
                *(as_pandas(indexable(part)).reset_index(drop=True) for part in (given, taken))
            ):
                raise ValueError(
                    f"{type(step).__name__} gets {name} for each row, and after resampling those would belong to other "
                    f"rows. {EXACT_WAYS}"
                )
        for part in parts(step) if moved > FEW_REPEATS and not is_skipped(step) else ():
            if _splits_rows(part, n_rows):
                raise ValueError(
                    f"{type(part).__name__} holds some rows out, and resampling repeats {moved:.0%} of them, so that "
                    f"it would be judged on rows that it was trained on. {EXACT_WAYS}"
                )
