"""How each column of a frame is read. Numbers, dates and durations may arrive as text, as they do from a CSV file."""

import re
from collections.abc import Hashable
from itertools import pairwise
from typing import Self

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import OneHotEncoder

from skvalue.runtime.quiet import quiet

MAX_CATEGORIES = 128  # rarer levels share one column
MAX_WORDS = 50_000
FEW_LEVELS = 12  # up to here, numbers among words such as "1", "2" and "3 or more" lose nothing as categories
MAX_PLACEHOLDERS = 5  # distinct ones in a column, such as "?" and "n/a"
MOSTLY = 0.9
TRIED = 200  # distinct cells that decide how a column of text is read

UNSPACED = "\u0e00-\u0eff\u0f00-\u0fff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"  # Thai to Chinese
RUNS, WORDS = re.compile(f"[{UNSPACED}]+"), re.compile(r"[\w\u0300-\u036f\u0900-\u0dff]{2,}")
DRESSED_NUMBER = re.compile(r"[<>~≤≥(]?\s*[-+]?[$€£¥]?\s*[-+]?\d[\d,.' \u00a0]*(\)|\s*[%$€£¥]|\s*[a-zA-Z°/]{1,4})?")
DURATION = re.compile(r"(-?\d+ days?,? \+?)?\d+:\d\d:\d\d(\.\d+)?|-?\d+ days?")
IDENTIFIER = "ignored: no value repeats"
TRUTHS = {"true": "1", "false": "0"}


def tokens(text: str) -> list[str]:
    """Words; and for scripts that are written without spaces, single characters and pairs of them."""
    runs = RUNS.findall(text := text.lower())
    pairs = (a + b for run in runs for a, b in pairwise(run))
    return [*WORDS.findall(RUNS.sub(" ", text) if runs else text), *"".join(runs), *pairs]


def _strings(values: pd.Series) -> np.ndarray:
    return values.astype(object).fillna("").map(str).to_numpy(object)


def stored_kind(values: pd.Series) -> str:
    """What a column holds by its type: "number", "date", "duration" or "string"."""
    inferred = pd.api.types.infer_dtype(values)
    if values.dtype.kind == "M" or inferred in ("date", "datetime"):
        return "date"
    if values.dtype.kind == "m" or inferred == "timedelta":
        return "duration"
    return "number" if values.dtype.kind in "biuf" or inferred in ("boolean", "decimal") else "string"


def _parsed(cells: pd.Series, kind: str, form: str | None) -> pd.Series:
    if kind == "number":
        return pd.to_numeric(cells.str.lower().replace(TRUTHS), errors="coerce")
    return (
        pd.to_timedelta(cells, errors="coerce")
        if kind == "duration"
        else pd.to_datetime(cells, format=form, errors="coerce", utc=True)
    )


class Column:
    """Learns what a column holds, and turns it into numbers or words. ``kind`` says which way."""

    encoder: TfidfVectorizer | OneHotEncoder = None

    def __init__(self, name: Hashable) -> None:
        self.name, self.kind, self.form = name, "number", "ISO8601"

    def fit(self, values: pd.Series, is_alone: bool) -> Self:
        self.kind = stored_kind(values)
        if self.kind == "string":
            strings = _strings(values)
            distinct = pd.Series(pd.unique(strings), dtype=object).str.strip()
            if isinstance(values.dtype, pd.CategoricalDtype) or not self._is_written_out(distinct):
                self._fit_words(strings, distinct, is_alone)
        return self

    def _is_written_out(self, distinct: pd.Series) -> bool:
        """Tell whether the text stands for numbers, dates or durations, and refuse what could be read in two ways."""
        cells = distinct.head(10 * TRIED)
        is_written = cells.str.contains(r"\d") | cells.str.lower().isin(TRUTHS)
        cells, n_placeholders = cells[is_written].head(TRIED), (~is_written & (cells != "")).sum()
        if n_placeholders > min(MAX_PLACEHOLDERS, len(cells) - 1):
            return False
        with quiet():
            forms = list(dict.fromkeys(guess_datetime_format(cells.iloc[0], dayfirst) for dayfirst in (False, True)))
        forms = ["ISO8601"] if str(forms[0]).startswith("%Y-%m") else [form for form in forms if form]
        readings = [("number", "ISO8601"), *[("duration", "")] * bool(DURATION.fullmatch(cells.iloc[0]))]
        readings += [("date", form) for form in forms if re.search("%[mbB]|ISO", form) and not cells.iloc[0].isdigit()]
        shares = [_parsed(cells, *reading).notna().mean() for reading in readings]
        if max(shares) < (1 if len(distinct) <= FEW_LEVELS else MOSTLY):
            is_dressed = cells.map(DRESSED_NUMBER.fullmatch).notna()
            if len(distinct) > FEW_LEVELS and is_dressed.mean() >= MOSTLY:
                raise self._unreadable(cells[_parsed(cells, "number", None).isna()].iloc[0], "number")
            return False
        self.kind, self.form = readings[np.argmax(shares)]
        best = [reading for reading, share in zip(readings, shares, strict=True) if share == max(shares)]
        if self.kind == "date" and len(best) > 1:
            shares = [_parsed(distinct, *reading).notna().mean() for reading in best]
            if shares[0] == shares[1] and not _parsed(distinct, *best[0]).equals(_parsed(distinct, *best[1])):
                raise ValueError(
                    f"Column {self.name!r} holds dates such as {cells.iloc[0]!r}, in which the day or the month may "
                    "come first. Convert it with pandas.to_datetime and a format."
                )
            self.form = best[np.argmax(shares)][1]
        return True

    def _unreadable(self, cell: str, kind: str) -> ValueError:
        return ValueError(
            f"Column {self.name!r} holds {kind}s, and {cell!r} cannot be read as one. Convert the column, for instance "
            "with the thousands=, decimal= or na_values= of pandas.read_csv; or give it the dtype 'category'."
        )

    def _fit_words(self, strings: np.ndarray, distinct: pd.Series, is_alone: bool) -> None:
        tried, is_varied = distinct.head(10 * TRIED), len(distinct) > len(strings) / 10
        lengths = tried.map(lambda text: len(re.findall(r"\w\S\s+\w", text)) + len("".join(RUNS.findall(text))) / 4)
        counts = pd.Series(strings).value_counts()
        is_identifier = counts[counts > 1].sum() < len(strings) / 2
        if (is_varied and lengths.mean() >= 1) or (is_alone and is_identifier):
            # Strings that are neither words nor levels are all that there is to go by, if they stand alone.
            options = {"analyzer": tokens} if lengths.mean() >= 1 else {"analyzer": "char_wb", "ngram_range": (2, 4)}
            self.kind, self.encoder = (
                "text",
                TfidfVectorizer(max_features=MAX_WORDS, sublinear_tf=True, **options).fit(strings),
            )
            return
        # A level seen once says nothing about other rows, so an ID column becomes a constant.
        encoder = OneHotEncoder(min_frequency=2, max_categories=MAX_CATEGORIES, handle_unknown="infrequent_if_exist")
        self.encoder = encoder.set_output(transform="default").fit(strings[:, None])
        covered = counts[counts > 1].head(MAX_CATEGORIES - 1).sum() / len(strings)
        self.kind = "category" if covered >= MOSTLY else f"category, {1 - covered:.0%} too rare to use"
        self.kind = self.kind if covered else IDENTIFIER

    def _typed(self, values: pd.Series) -> pd.Series:
        """The column in the type that it was found to have. Cells without a digit are placeholders for a gap."""
        if (kind := stored_kind(values)) == self.kind:
            return values
        places, distinct = pd.factorize(_strings(values))
        parsed = _parsed(cells := pd.Series(distinct, dtype=object).str.strip(), self.kind, self.form)
        unread = cells[parsed.isna() & (cells != "")]
        if len(unread) > MAX_PLACEHOLDERS + 2 or unread.str.contains(r"\d").any() or (kind != "string" and len(unread)):
            raise self._unreadable(max(unread, key=lambda cell: bool(re.search(r"\d", cell))), self.kind)
        if self.kind == "number" and np.isinf(parsed.to_numpy(float)).any():
            raise ValueError(f"Column {self.name!r} contains infinity. Replace it with NaN or a finite number.")
        return parsed.iloc[places]

    def __call__(self, values: pd.Series) -> np.ndarray | sparse.csr_array:
        if self.kind == "text":
            return sparse.csr_array(self.encoder.transform(_strings(values)))
        if self.encoder is not None:
            return np.asarray(self.encoder.transform(_strings(values)[:, None]).toarray())
        parts = [values := self._typed(values)]
        if self.kind == "duration":
            parts = [pd.to_timedelta(values).dt.total_seconds()]
        elif self.kind == "date":
            dates = pd.to_datetime(values, utc=True)
            days = (dates - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)
            parts = [days, dates.dt.month, dates.dt.day, dates.dt.day_of_week, dates.dt.hour]
        return np.column_stack([part.to_numpy(float, na_value=np.nan) for part in parts])
