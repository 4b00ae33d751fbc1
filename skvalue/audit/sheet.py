"""The review queue as an Excel workbook, whose cells have types. In a CSV file, text can turn into a formula."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

MAX_COLUMNS = 2**14
EXACT = 10**15  # a spreadsheet rounds larger whole numbers


def _workbook(path: str | PathLike[str]) -> Path:
    if (path := Path(path)).suffix.lower() != ".xlsx":
        raise ValueError(f"The review goes to an .xlsx file, in which text stays text, and not to {path.name!r}.")
    return path


def _plain(value: object) -> object:
    """A number that a cell can hold exactly, None for a gap, or else text."""
    value = value.item() if isinstance(value, np.bool_ | np.integer | np.floating) else value
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return None
    return value if isinstance(value, int | float) and abs(value) < EXACT else str(value)


def write_sheet(queue: pd.DataFrame, path: str | PathLike[str]) -> None:
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

    if (path := _workbook(path)).exists():
        raise FileExistsError(f"{path.name} exists, and may hold a reviewer's work. Choose another name.")
    if queue.shape[1] >= MAX_COLUMNS:
        raise ValueError(f"A spreadsheet has only {MAX_COLUMNS} columns. Pass the columns of X that a reviewer needs.")
    sheet, lines = (book := Workbook()).active, zip(map(str, queue.index), queue.itertuples(index=False), strict=True)
    for number, line in enumerate([["row", *map(str, queue)], *([name, *line] for name, line in lines)], 1):
        for column, value in enumerate(map(_plain, line), 1):
            cell = sheet.cell(
                number, column, ILLEGAL_CHARACTERS_RE.sub(" ", value) if isinstance(value, str) else value
            )
            if isinstance(value, str):
                cell.data_type, cell.number_format = "s", "@"
        # What is typed as a verdict is then read as the label beside it is.
        sheet.cell(number, 2 + queue.columns.get_loc("verdict")).number_format = sheet.cell(number, 2).number_format
    sheet.freeze_panes = "B2"
    book.save(path)


def _positions(cells: list[object], known: Iterable[object], what: str) -> np.ndarray:
    """Find cells among known values, as they are or as text."""
    places: dict[object, int] = {str(value).strip(): place for place, value in enumerate(known)}
    places |= {value: place for place, value in enumerate(known)}
    found = [places.get(cell, places.get(str(cell).strip(), -1)) for cell in cells]
    if -1 in found:
        raise ValueError(f"The review holds {cells[found.index(-1)]!r}, which is no {what}.")
    return np.array(found, int)


def read_sheet(
    path: str | PathLike[str], labels: pd.Series, classes: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the positions in ``labels`` of the rows that have a verdict, and those verdicts."""
    sheet = pd.read_excel(_workbook(path), dtype=object, keep_default_na=False, engine="openpyxl")
    if missing := {"row", "label", "verdict"} - set(sheet):
        raise ValueError(f"The review has no column {missing.pop()!r}. Keep its first line as it was written.")
    sheet = sheet[sheet["verdict"].map(str).str.strip() != ""]
    rows = _positions(sheet["row"].tolist(), labels.index.map(str).tolist(), "row of the fitted data")
    if classes is None:
        shown, verdicts = (pd.to_numeric(sheet[name], errors="coerce").to_numpy(float) for name in ("label", "verdict"))
        if odd := sheet["verdict"][~np.isfinite(verdicts)].tolist():
            raise ValueError(f"The review holds {odd[0]!r}, which is no finite number.")
        is_known = np.isclose(labels.iloc[rows], [shown, verdicts], 1e-9, 0)
    else:
        shown, verdicts = (
            classes[_positions(sheet[name].tolist(), classes.tolist(), "class of y")] for name in ("label", "verdict")
        )
        is_known = labels.to_numpy()[rows] == np.array([shown, verdicts])
    if odd := sheet["row"][~is_known.any(axis=0)].tolist():
        raise ValueError(f"Row {odd[0]} has another label in the review than in the fitted data. Is it the same data?")
    if odd := sheet["row"][pd.Series(verdicts).groupby(rows).transform("nunique").to_numpy() > 1].tolist():
        raise ValueError(f"Row {odd[0]} has two verdicts in the review. Keep one.")
    return rows, verdicts
