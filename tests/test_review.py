"""The review loop, its spreadsheet and its displays."""

import matplotlib
import numpy as np
import openpyxl
import pandas as pd
import pytest
from conftest import blobs, curve, flip
from numpy.testing import assert_allclose, assert_array_equal
from test_votes import audit, by_region

import skvalue as sv
from skvalue.plotting import ReviewProgressDisplay, SourceValueDisplay, TransitionMatrixDisplay

matplotlib.use("agg")


def test_the_loop_finds_errors_and_learns_how_many_are_left():
    (X, truth, y), checked, order = by_region(1000), np.zeros(1000, bool), []
    auditor, wrong, rounds = audit(X, y), y != truth, []
    for _ in range(9):
        order += list(auditor.next_to_review(40))
        checked[order] = True
        auditor.fit(X, np.where(checked, truth, y), trusted=checked, votes=y)
        rounds.append((wrong[~checked].mean(), auditor.noise_rate_, *auditor.noise_interval_))
    left, estimate, low, high = np.transpose(rounds)
    assert checked.sum() == 360
    assert wrong[order[:160]].mean() > 2 * wrong.mean()
    assert (low[:4] < left[:4]).all()
    assert (left < high).all()  # so a review that stops by the interval never stops early
    assert high[-1] - low[-1] < high[0] - low[0]
    assert np.abs(estimate - left)[1:].mean() < 0.06  # the first round meets too few errors
    assert estimate[-1] == pytest.approx(left[-1], abs=0.01)
    assert (auditor.trusted_weight_, auditor.shifted_) == (1, False)
    table = ReviewProgressDisplay.from_estimator(auditor, order).table
    assert_array_equal(table["found"].dropna(), np.r_[0, wrong[order].cumsum()])
    assert table["expected"].iloc[-1] == pytest.approx(wrong[checked].sum() + 640 * auditor.noise_rate_)
    assert ReviewProgressDisplay.from_estimator(auditor).table["found"].max() == wrong[checked].sum()


def test_only_open_rows_are_chosen():
    X, y = blobs(50)
    auditor = audit(X, y, trusted=np.arange(50) < 10, sample_weight=np.arange(50) < 45)
    assert sorted(auditor.next_to_review(100)) == list(range(10, 45))
    with pytest.raises(ValueError, match="n == 0"):
        auditor.next_to_review(0)


def edit(path, change):
    book = openpyxl.load_workbook(path)
    lines = change(list(book.active.values)[1:])
    book.active.delete_rows(2, book.active.max_row)
    for number, line in enumerate(lines, 2):
        for column, value in enumerate(line, 1):
            cell = book.active.cell(number, column, value)
            cell.data_type = "s" if isinstance(value, str) else cell.data_type
    book.save(path)


TEXTS = ["=1+1", "007", "2024-01-02", "#N/A", "@SUM(A1)", "-3", "TRUE"]
INDEXES = [pd.RangeIndex(70)[::-1], pd.Index([f"={i:03}" for i in range(70)]), pd.date_range("2020", periods=70)]


@pytest.mark.parametrize(
    "index", [*INDEXES, pd.MultiIndex.from_product([range(35), ["a", "b"]]), pd.Index(10**17 + np.arange(70))]
)
@pytest.mark.parametrize("classes", [["=A1", "007"], ["NA", "None"], [False, True], [3, 10], None], ids=str)
def test_a_review_goes_out_as_text_and_comes_back_by_index(index, classes, tmp_path):
    X, codes = blobs(70) if classes else curve(70)
    truth, y = (np.array(classes)[part] if classes else part for part in (codes, np.r_[codes[5:10], codes[5:]]))
    auditor, path = audit(X, pd.Series(y, index)), tmp_path / "review.xlsx"
    auditor.write_review(path, pd.DataFrame({"label": TEXTS * 10, "=head": "a\x00b"}, index), 70)
    rows, sheet = auditor.next_to_review(70), openpyxl.load_workbook(path).active
    assert [cell.value for cell in sheet["F"]] == ["X label", *np.array(TEXTS * 10)[rows]]
    assert {cell.data_type for column in "AFG" for cell in sheet[column]} == {"s"}
    verdicts = [*truth[rows[:60]].tolist(), *[None] * 10]
    edit(path, lambda lines: [(*line[:4], verdict) for line, verdict in zip(lines, verdicts, strict=True)][::-1])
    corrected, trusted = auditor.read_review(path)
    assert corrected.index.equals(index)
    assert_array_equal(np.flatnonzero(trusted), np.sort(rows[:60]))
    (assert_array_equal if classes else assert_allclose)(corrected, np.where(trusted, truth, y))
    assert_array_equal(auditor.fit(X, corrected, trusted=trusted, votes=y).corrected_, trusted & (truth != y))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda line: [(*line[:4], "cta")], "'cta', which is no class"),
        (lambda line: [("99", *line[1:4], 0)], "'99', which is no row"),
        (lambda line: [(line[0], 1 - line[1], 0, 0, 1 - line[1])], "another label"),
        (lambda line: [(*line[:4], 0), (*line[:4], 1)], "two verdicts"),
    ],
)
def test_a_bad_review_is_named(change, message, tmp_path):
    auditor, path = audit(*blobs(40)), tmp_path / "review.xlsx"
    auditor.write_review(path, blobs(40)[0])
    edit(path, lambda lines: change(lines[0]))
    with pytest.raises(ValueError, match=message):
        auditor.read_review(path)
    with pytest.raises(FileExistsError):
        auditor.write_review(path, blobs(40)[0])


def test_a_review_that_could_not_come_back_is_not_written(tmp_path):
    X, y = blobs(40)
    with pytest.raises(ValueError, match="xlsx"):
        audit(X, y).write_review(tmp_path / "review.csv", X)
    with pytest.raises(ValueError, match="reset_index"):
        audit(X, pd.Series(y, np.arange(40) // 2)).write_review(tmp_path / "review.xlsx", X)
    with pytest.raises(ValueError, match="40 fitted rows"):
        audit(X, y).review_queue(X[1:])


def test_names_in_a_plot_stay_text():
    X, truth = blobs(300)
    names = np.array([r"$\nonsense$", "$5 to $9"])
    game = sv.KNNShapley().fit(X, names[flip(truth)[0]], sources=names[np.arange(300) % 2])
    matrix = TransitionMatrixDisplay.from_estimator(game)
    assert_array_equal(matrix.table, game.auditor_.transition_matrix_)
    for display in (matrix, SourceValueDisplay.from_estimator(game)):
        display.figure_.canvas.draw()
        assert {label.get_text() for label in display.ax_.get_yticklabels()} == set(names)
