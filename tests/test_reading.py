"""No ordinary input is misread in silence."""

import io

import numpy as np
import pandas as pd
import pytest
from conftest import blobs, flip, noisy
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import clone, pipeline
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, f1_score
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, StandardScaler, TargetEncoder, normalize
from test_votes import audit

import skvalue as sv
from skvalue.data import build_problem
from skvalue.data.encoding import Encoding
from skvalue.evidence import views

X, Y, WRONG, HELD = noisy(200, n_val=100)
FRAME = pd.DataFrame(X).add_prefix("x")
DAYS = pd.Series(pd.date_range("2021-03-01", periods=200, freq="2D"))


def through_csv(frame):
    return pd.read_csv(io.StringIO(frame.to_csv(index=False)), float_precision="round_trip")


def encoded(table, y=Y):
    return build_problem(table, y).embedding


@pytest.mark.parametrize("gap", ["?", " n/a ", "-", -999, 1e9])
def test_a_placeholder_or_a_sentinel_is_a_gap(valuator, gap):
    is_gap = (np.arange(200)[:, None] + np.arange(5)) % 40 == 0
    found = clone(valuator).fit(through_csv(FRAME.astype(object).mask(is_gap, gap))[:100], Y[:100])
    assert_allclose(found.values_, valuator.fit(FRAME.mask(is_gap)[:100], Y[:100]).values_, atol=1e-5)
    assert found.columns_.str.startswith("number").all()


@pytest.mark.parametrize(
    ("typed", "written"),
    [
        (DAYS, DAYS.astype(str)),
        (DAYS, DAYS.dt.strftime("%d/%m/%Y")),
        (DAYS, DAYS.dt.strftime("%m/%d/%Y")),
        (DAYS, DAYS.dt.strftime("%d %b %Y")),
        (DAYS - DAYS[0], (DAYS - DAYS[0]).astype(str)),
        (pd.Series(X[:, 0] > 0).astype("boolean").mask(Y == 0), pd.Series(X[:, 0] > 0).astype(str).mask(Y == 0, "?")),
    ],
)
def test_text_is_read_as_what_it_stands_for(typed, written):
    assert_allclose(encoded(FRAME.assign(new=written)), encoded(FRAME.assign(new=typed)), atol=1e-5)


@pytest.mark.parametrize(
    "column",
    [
        [f"{value:,}" for value in range(900, 1100)],
        [f"${value}" for value in range(200)],
        [f"{value},5" for value in range(200)],
        [*map(str, range(199)), ">200"],
        [f"0{1 + value % 9}/0{1 + value % 7}/2020" for value in range(200)],
    ],
    ids=["thousands", "currency", "comma", "bound", "day or month"],
)
def test_text_that_could_be_read_in_two_ways_is_refused_by_name(column):
    with pytest.raises(ValueError, match=r"Column 'price'.*pandas"):
        audit(FRAME.assign(price=column), Y)


def test_every_column_says_how_it_was_read():
    others = {
        "id": [f"r{i}" for i in range(200)],
        "one": 1,
        "size": np.resize(["1", "2", "3+"], 200),
        "day": DAYS.astype(str),
    }
    found = audit(FRAME[["x0"]].assign(**others, note=[f"row number {i}" for i in range(200)]), Y).columns_
    assert found.tolist() == ["number", "ignored: no value repeats", "ignored: constant", "category", "date", "text"]


def test_x_val_may_be_written_in_another_way():
    frame = FRAME.assign(wait=DAYS - DAYS[0])
    expected = audit(frame[:150], Y[:150], X_val=frame[150:], y_val=Y[150:]).values_
    assert_allclose(
        audit(frame[:150].astype(str), Y[:150], X_val=frame[150:], y_val=Y[150:]).values_, expected, atol=1e-4
    )


@pytest.mark.parametrize("is_numeric", [False, True])
def test_garbage_in_rows_without_weight_changes_nothing(valuator, is_numeric):
    y, is_used = X[:100, 1] + X[:100, 2] ** 2 if is_numeric else Y[:100], np.arange(100) % 10 > 0
    garbage = np.where(is_used[:, None], X[:100], np.random.default_rng(0).normal(size=(100, 5)) * 1e4)
    found = clone(valuator).fit(
        garbage, np.where(is_used | (not is_numeric), y, 1e7).astype(y.dtype), sample_weight=is_used
    )
    assert_array_equal(found.flagged_, valuator.fit(X[:100], y, sample_weight=is_used).flagged_)
    assert np.corrcoef(found.values_, valuator.values_)[0, 1] > 0.98


def test_wild_rows_blind_no_method(valuator):
    wild = np.r_[np.random.default_rng(0).normal(size=(4, 5)) * 1e4, X[4:]]
    assert valuator.fit(wild, Y).flagged_[4:][WRONG[4:]].mean() > 0.6


@pytest.mark.parametrize(
    "script",
    ["比赛球队冠军教练股票银行利率基金今天我们", "あいうえおかきくアイウエオカキクのはがを", "กขคงจฉชซดตถทนบปผมยรล"],
)
def test_text_without_spaces_is_text(script):
    rng, (y, wrong) = np.random.default_rng(0), flip(np.arange(300) % 2)
    texts = ["".join(rng.choice(list(script[i % 2 * 8 :][:8] + script[16:]), 9)) for i in range(300)]
    auditor = audit(pd.DataFrame({"text": texts, "noise": rng.random(300)}), y)
    assert auditor.columns_["text"] == "text"
    assert average_precision_score(wrong, -auditor.values_) > 0.9


@pytest.mark.parametrize("seed", range(3))
def test_whole_numbers_are_what_the_rows_show_them_to_be(seed):
    rng = np.random.default_rng(seed)
    ages, by_frequency = (
        rng.integers(18, 66, 800),
        rng.choice(30, 800, p=0.8 ** np.arange(30) / np.sum(0.8 ** np.arange(30))),
    )

    def task(X, y):
        return "classification" if build_problem(X, y).n_classes else "regression"

    for noise in (0.001, 0.3, 3):
        assert task(ages[:, None] / 10 + noise * rng.normal(size=(800, 4)), ages) == "regression"
    for labels in (by_frequency, ages * 137):
        kinds = np.unique(labels, return_inverse=True)[1]
        assert task(rng.normal(size=(50, 16))[kinds] + 0.8 * rng.normal(size=(800, 16)), labels) == "classification"
    with pytest.raises(ValueError, match="task="):
        task(rng.normal(size=(800, 4)), ages)
    with pytest.raises(ValueError, match="numbers as text"):
        task(X, X[:, 0].astype(str))


STAMPS = pd.Timestamp("2020") + pd.to_timedelta(np.random.default_rng(0).integers(10**8, size=600), "s")
DISGUISES = {
    "row number": lambda X, rng: np.c_[X, rng.permutation(len(X))],
    "scaled row number": lambda X, rng: StandardScaler().fit_transform(np.c_[X, np.arange(len(X))]),
    "time stamp": lambda X, rng: pd.DataFrame(X).add_prefix("x").assign(loaded=STAMPS),
    "jitter": lambda X, rng: X + 0.01 * rng.normal(size=X.shape),
    "both": lambda X, rng: np.c_[X + 0.01 * rng.normal(size=X.shape), np.arange(len(X))],
}


@pytest.mark.parametrize("disguise", DISGUISES)
def test_near_copies_are_linked_and_do_not_vouch(disguise):
    y = np.r_[Y, Y, 1 - Y[0], Y[1:]]
    report = audit(DISGUISES[disguise](np.tile(X, (3, 1)), np.random.default_rng(0)), y).report()
    assert np.mean(report["copy_of"] == np.arange(600) % 200) > 0.97
    assert report["flagged"][np.tile(WRONG, 3)].mean() > 0.8
    assert report["copies_disagree"][[0, 200, 400]].all()
    assert report["copies_disagree"].sum() < 10


def test_copies_are_found_among_many_rows_and_none_among_distinct_ones():
    X, y = blobs(8000, n_features=10)
    assert len(np.unique(build_problem(X, y).folds.families)) == 8000
    jittered = np.r_[X, X[:2000] + 0.01 * np.random.default_rng(0).normal(size=(2000, 10))]
    families = build_problem(jittered, np.r_[y, y[:2000]]).folds.families
    assert np.mean(families[8000:] == families[:2000]) > 0.98
    tight = np.random.default_rng(0).normal(size=(40, 10)).repeat(6, axis=0) + 0.01 * X[:240]
    assert len(np.unique(build_problem(tight, np.arange(240) // 6, task="classification").folds.families)) == 240


@pytest.mark.parametrize("name", ["trusted", "sources", "votes", "groups", "sample_weight", "probabilities"])
def test_an_index_in_another_order_is_refused(name):
    params = {name: pd.Series(Y).sample(frac=1, random_state=0)}
    pipe = sv.make_pipeline(StandardScaler(), sv.LabelAuditor(), LogisticRegression())
    for fit in (
        sv.LabelAuditor().fit,
        pipe.fit,
        lambda X, y, **params: cross_validate(pipe, X, y, cv=2, params=params),
    ):
        with pytest.raises(ValueError, match=rf"index of {name} .*\.loc\[X\.index\]"):
            fit(FRAME, Y, **params)


@pytest.mark.parametrize("y", [np.c_[Y, Y], pd.DataFrame({"a": Y, "b": Y}), [{0}, {0, 1}] * 100, [[0], [0, 1]] * 100])
def test_several_labels_a_row_are_refused(y):
    with pytest.raises(ValueError, match="multi-label"):
        audit(X, y)


@settings(max_examples=15, deadline=None, derandomize=True, database=None)
@given(
    seed=st.integers(0, 1000),
    ways=st.sets(st.sampled_from(["csv", "text", "columns", "rows", "index", "units"]), min_size=1),
)
def test_one_table_written_in_many_ways_gives_the_same_flags(seed, ways):
    (X, y, wrong, _), rng = noisy(300, 3, seed=seed), np.random.default_rng(seed)
    frame = pd.DataFrame(X).add_prefix("x").assign(word=np.where(X[:, 0] > 0, "up", "down"), flag=X[:, 1] > 0)
    expected, order = audit(frame, y).flagged_, rng.permutation(300) if "rows" in ways else np.arange(300)
    frame = frame.assign(x2=frame["x2"] * 1e6 - 3, x3=frame["x3"] / 1e4) if "units" in ways else frame
    frame = frame.iloc[order, rng.permutation(7) if "columns" in ways else slice(None)]
    frame = through_csv(frame) if "csv" in ways else frame
    frame = frame.astype(str) if "text" in ways else frame
    found = audit(frame.set_axis(rng.integers(9, size=300)) if "index" in ways else frame, y[order]).flagged_
    # Another order draws other folds and trees, which may move a row at the edge.
    assert np.sum(found != expected[order]) <= (wrong.sum() / 8 if ways & {"rows", "columns"} else 0)


def stock(*steps):
    return pipeline.make_pipeline(*steps[:-1], sv.LabelAuditor(random_state=0), steps[-1])


@pytest.mark.parametrize("step", [PCA(), MinMaxScaler(), FunctionTransformer(np.log)], ids=repr)
def test_the_stock_pipeline_refuses_an_x_val_that_missed_a_step(step):
    held = {"labelauditor__X_val": HELD["X_val"] + 8, "labelauditor__y_val": HELD["y_val"]}
    with pytest.raises(ValueError, match=r"X_val is unlike X.*skvalue\.make_pipeline"):
        stock(step, LogisticRegression()).fit(X + 8, Y, **held)


@pytest.mark.parametrize(
    "kept", [HELD["y_val"] >= 0, (HELD["y_val"] == 0) | (np.arange(100) < 20)], ids=["fair", "uneven"]
)
def test_the_stock_pipeline_takes_an_x_val_that_is_like_x(kept):
    pipe = stock(LogisticRegression()).fit(X, Y, **{f"labelauditor__{name}": part[kept] for name, part in HELD.items()})
    assert pipe.score(HELD["X_val"], HELD["y_val"]) > 0.9


@pytest.mark.parametrize("n_jobs", [None, 2])
def test_a_valuator_in_a_union_is_refused(n_jobs):
    inner = pipeline.make_pipeline(StandardScaler(), sv.LabelAuditor())
    columns = make_column_transformer((sv.LabelAuditor(), [0, 1]), remainder="passthrough", n_jobs=n_jobs)
    for union in (columns, pipeline.make_union(inner, PCA(), n_jobs=n_jobs)):
        with pytest.raises(ValueError, match="some columns and not the others"):
            union.fit_transform(X, Y)


def test_a_later_steps_weights_must_still_match_their_rows(routing):
    model = LogisticRegression().set_fit_request(sample_weight=True) if routing else LogisticRegression()
    pipe, name = stock(model), "sample_weight" if routing else "logisticregression__sample_weight"
    if routing:
        pipe[0].set_fit_request(sample_weight=False)
    assert pipe.fit(X, Y, **{name: 1.0 + Y}).score(HELD["X_val"], HELD["y_val"]) > 0.9
    with pytest.raises(ValueError, match="LogisticRegression gets sample_weight"):
        pipe.fit(X, Y, **{name: np.arange(200) % 3})


@pytest.mark.parametrize(
    "later",
    [
        GridSearchCV(LogisticRegression(), {"C": [1]}),
        RandomForestClassifier(20, oob_score=True),
        HistGradientBoostingClassifier(early_stopping=True, max_iter=2),
        pipeline.make_pipeline(TargetEncoder(), LogisticRegression()),
    ],
    ids=lambda step: type(step).__name__,
)
def test_repeats_reach_no_later_split(later):
    with pytest.raises(ValueError, match="holds some rows out"):
        stock(later).fit(X, Y)
    assert_array_equal(stock(later).fit(*blobs(200, sep=4))[0].donor_indices_, np.arange(200))


@pytest.mark.parametrize("is_lean", [False, True])
def test_many_classes(is_lean, monkeypatch):
    monkeypatch.setattr(views, "MANY_CELLS", 0 if is_lean else np.inf)
    rng, truth = np.random.default_rng(0), np.arange(2400) % 120
    X, (y, wrong) = rng.normal(size=(120, 24))[truth] + 0.7 * rng.normal(size=(2400, 24)), flip(truth, 0.1)
    weighter = sv.DVRLWeighter(random_state=0).fit(X, y)
    assert f1_score(wrong, weighter.flagged_) > 0.85
    assert average_precision_score(wrong, -weighter.value_samples(X + 1e-3, y)) > 0.9
    assert not audit(X, truth).flagged_.any()
    with pytest.raises(ValueError, match="120 classes"):
        sv.DULShapley().fit(np.tile(X, (4, 1)), np.tile(y, 4))


def test_rare_words_weigh_more_unless_another_domain_may_judge():
    words, used = sparse.csr_array(np.random.default_rng(0).random((50, 600)) < 0.2, dtype=float), np.ones(50, bool)
    alone, judged = (Encoding.of(tables, used).features[:50].toarray() for tables in ([words], [words, words[:5]]))
    assert_allclose(alone, TfidfTransformer().fit_transform(words).toarray(), atol=1e-6)
    assert_allclose(judged, normalize(words).toarray(), atol=1e-6)
