"""Training on clean and on wrong labels, counting the errors, and drift."""

from functools import cache

import numpy as np
import pandas as pd
from data import averaged, careful, encoded, judged, panel, split, timed
from noise import TABLES, cleanlab, noisy_task
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import average_precision_score, log_loss
from sklearn.model_selection import TimeSeriesSplit, cross_val_predict
from xgboost import XGBClassifier, XGBRegressor

import skvalue as sv
from skvalue.datasets import corrupt_labels

PANEL = (
    *TABLES,
    *["banana", "chess", "ring", "segment", "texture", "churn", "telco", "hpc", "email", "insurance", "loans"],
)
HARD = "opinions", "benefits"
SKEWED = "expenses", "visits", "tobacco", "wages", "computers"
LEARNERS = {
    "default XGBoost": lambda: XGBClassifier(max_bin=64),
    "regularised XGBoost": careful,
    "logistic": lambda: LogisticRegression(max_iter=300),
}


@cache
def rows_of(name, seed):
    return split(*panel(name), seed, n_val=0)


def valued(learner, seed, **auditor):
    return sv.ValuedClassifier(sv.DVRLWeighter(auditor=sv.LabelAuditor(**auditor), random_state=seed), learner())


def clean_labels():
    """`DVRLWeighter` on 1,000 rows whose labels nobody corrupted: the sixteen tables of the panel and two whose labels
    are hard to predict, two draws each. Each figure is a mean, but for the worst run's log loss over the plain one."""
    records = []
    for name in PANEL + HARD:
        for seed in range(2):
            task = rows_of(name, seed)
            for label, learner in LEARNERS.items():
                model = valued(learner, seed)
                plain, ours = (judged(m.fit(task.X, task.y), task) for m in (learner(), model))
                records.append(
                    {"learner": label, "flagged": model.valuator_.flagged_.mean()}
                    | {"accuracy, plain": plain["accuracy"], "accuracy, DVRL": ours["accuracy"]}
                    | {"log loss, plain": plain["log loss"], "log loss, DVRL": ours["log loss"]}
                    | {"worst ratio": ours["log loss"] / plain["log loss"]}
                )
    worst = pd.DataFrame(records).groupby("learner")["worst ratio"].max()
    return averaged(records, "learner").assign(**{"worst ratio": worst})


def clean_targets():
    """The same for numeric targets with many zeros or a long tail: the share flagged, and the largest change in the
    total that ridge regression or regularised XGBoost predicts for the test rows, over three draws."""
    records = []
    for name in SKEWED:
        for seed in range(3):
            task = rows_of(name, seed)
            for learner in (Ridge(), careful(XGBRegressor)):
                model = sv.ValuedRegressor(sv.DVRLWeighter(random_state=seed), learner)
                ours, plain = (m.fit(task.X, task.y).predict(task.X_test).sum() for m in (model, learner))
                flagged = model.valuator_.flagged_.mean()
                records.append(
                    {"data": name, "zeros": np.mean(task.y == 0), "flagged": flagged, "change": ours / plain - 1}
                )
    worst = pd.DataFrame(records).groupby("data")["change"].agg(lambda changes: changes.abs().max())
    return averaged(records, "data").assign(change=worst)


def through_noise():
    """1,000 rows of each table of the panel, a fifth with wrong labels; one draw. cleanlab is its `CleanLearning`
    around the same learner. The last DVRL line has a tenth of the rows corrected and trusted."""
    records, trusted = [], np.arange(1000) < 100
    for seed, name in enumerate(PANEL):
        task = rows_of(name, seed)
        y = corrupt_labels(task.y, 0.2, random_state=seed)[0]
        for label, learner in LEARNERS.items():
            models = {
                "plain": learner().fit(task.X, y),
                "cleanlab": cleanlab(learner()).fit(task.X, y),
                "DVRL, relabel=False": valued(learner, seed, relabel=False).fit(task.X, y),
                "DVRL": valued(learner, seed).fit(task.X, y),
                "DVRL, 100 trusted": valued(learner, seed).fit(task.X, np.where(trusted, task.y, y), trusted=trusted),
                "every label right": learner().fit(task.X, task.y),
            }
            for way, model in models.items():
                records.append({"training": way} | {f"{k}, {label}": v for k, v in judged(model, task).items()})
    return averaged(records, "training")


def noise_rates():
    """`LabelAuditor` on 1,000 rows of each table of the panel, with no trusted rows; three draws. The error is the mean
    distance of `noise_rate_` from the share of labels that were changed, and coverage is how often `noise_interval_`
    comes within half a point of it."""
    records = []
    for level in (0, 0.05, 0.2):
        for name in PANEL:
            for seed in range(3):
                task = rows_of(name, seed)
                auditor = sv.LabelAuditor(random_state=seed)
                low, high = auditor.fit(task.X, corrupt_labels(task.y, level, random_state=seed)[0]).noise_interval_
                found = {"estimate": auditor.noise_rate_, "error": abs(auditor.noise_rate_ - level)}
                interval = {"coverage": float(low - 0.005 <= level <= high + 0.005), "width": high - low}
                records.append({"wrong": f"{level:.0%}", **found, **interval, "flagged": auditor.flagged_.mean()})
    return averaged(records, "wrong")


def audit_speed():
    """Seconds to find a fifth of wrong labels in Electricity, on all cores; best of five. cleanlab is given five-fold
    predictions of default XGBoost, whose time is included. AP is the average precision of the ranking."""
    from cleanlab.filter import find_label_issues

    records = []
    for n in (1000, 30_000):
        task = noisy_task("electricity", n=n)

        def peer():
            proba = cross_val_predict(XGBClassifier(), task.X, task.y, method="predict_proba")
            find_label_issues(task.y, proba, n_jobs=1)
            return proba[np.arange(n), task.y]

        runs = {"LabelAuditor": lambda: sv.LabelAuditor(random_state=0).fit(task.X, task.y).values_, "cleanlab": peer}
        runs = {name: timed(work, 5) for name, work in runs.items()}
        found = {f"AP, {name}": average_precision_score(task.wrong, -values) for name, (values, _) in runs.items()}
        records.append({"rows": f"{n:,}"} | {name: seconds for name, (_, seconds) in runs.items()} | found)
    return averaged(records, "rows")


def drift():
    """Regularised XGBoost on 10,000 rows of Electricity in order of time, without the date, tested on the next four
    weeks; 16 windows. The fixed decay halves a row's weight every 2,000 rows. The latest rows are the last 1,000; as
    `X_val` they are not trained on. The last column is the worst window's log loss over the line's plain model's."""
    X, y = encoded("electricity")
    X, records, latest = X[:, 1:], [], np.arange(10_000) >= 9000
    decay = 0.5 ** (np.arange(10_000)[::-1] / 2000)
    for end in range(10_400, 43_000, 2100):
        past, labels, future = X[end - 10_000 : end], y[end - 10_000 : end], slice(end, end + 1344)
        older, held = (past[~latest], labels[~latest]), {"X_val": past[latest], "y_val": labels[latest]}
        in_order = sv.ValuedClassifier(sv.DVRLWeighter(cv=TimeSeriesSplit(), random_state=0), careful())
        models = {
            "plain": careful().fit(past, labels),
            "fixed decay": careful().fit(past, labels, sample_weight=decay / decay.mean()),
            "DVRL, cv=TimeSeriesSplit()": in_order.fit(past, labels),
            "DVRL, latest rows trusted": valued(careful, 0).fit(past, labels, trusted=latest),
            "plain, without the latest rows": careful().fit(*older),
            "DVRL, latest rows as X_val": valued(careful, 0).fit(*older, **held),
        }
        plain = np.nan
        for way, model in models.items():
            loss = log_loss(y[future], model.predict_proba(X[future]))
            plain = loss if way.startswith("plain") else plain
            scores = {"accuracy": model.score(X[future], y[future]), "log loss": loss}
            records.append({"training": way, **scores, "worst ratio": loss / plain})
    worst = pd.DataFrame(records).groupby("training")["worst ratio"].max()
    return averaged(records, "training").assign(**{"worst ratio": worst})
