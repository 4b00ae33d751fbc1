"""Wrong labels, wrong targets and raw data."""

from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from data import (
    averaged,
    by_hand,
    careful,
    encoded,
    judged,
    local,
    paired,
    pooled,
    raw,
    rossmann,
    rossmann_by_hand,
    score_on,
    split,
    timed,
    validation,
)
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import average_precision_score, f1_score, roc_auc_score
from xgboost import XGBClassifier, XGBRegressor

import skvalue as sv
from skvalue.datasets import corrupt_features, corrupt_labels, corrupt_targets
from skvalue.metrics import discovery_curve, removal_curve

TABLES = "adult", "electricity", "pol", "fried", "usps"
KINDS = "uniform", "one_way", "by_feature", "imbalanced", "noisy features"


def data_oob(X, y):
    votes = RandomForestClassifier(800, oob_score=True, n_jobs=-1, random_state=0).fit(X, y).oob_decision_function_
    return np.take_along_axis(votes, y[:, None], 1)[:, 0]


def cleanlab(model):
    from cleanlab.classification import CleanLearning

    return CleanLearning(model, seed=0, find_label_issues_kwargs={"n_jobs": 1})


def noisy_task(name, kind="uniform", seed=0, **sizes):
    X, y = encoded(name)
    kept = (y != 1) | (np.arange(len(y)) % 5 == 0) if kind == "imbalanced" else slice(None)
    task = split(X[kept], y[kept], seed, **sizes)
    if kind == "noisy features":
        task.X, task.wrong = corrupt_features(task.X, scale=1.5, random_state=seed)
    else:
        share, form = {"one_way": (0.4, kind), "imbalanced": (0.1, "uniform")}.get(kind, (0.2, kind))
        task.y, task.wrong = corrupt_labels(task.y, share, kind=form, X=task.X, random_state=seed)
    return task


def wrong_labels():
    """Means over Adult, Electricity, Pol, Fried and USPS, one draw each: 1,000 rows and 200 trusted rows. A fifth of
    the rows are corrupted (one way: 40% of one class; imbalanced: a tenth, after thinning one class to a fifth). The
    peers get the trusted rows too, but take no mask. AP is the average precision of the ranking, and F1 is that of
    the flags."""
    records = []
    for kind in KINDS:
        for seed, name in enumerate(TABLES):
            task = noisy_task(name, kind, seed)
            X, y, trusted = pooled(task)
            ours, peer = sv.DVRLWeighter(random_state=0).fit(X, y, trusted=trusted), cleanlab(XGBClassifier()).fit(X, y)
            records.append(
                {
                    "noise": kind.replace("_", " "),
                    "AP, Data-OOB": average_precision_score(task.wrong, -data_oob(X, y)[~trusted]),
                    "AP, DVRL": average_precision_score(task.wrong, -ours.values_[~trusted]),
                    "F1, cleanlab": f1_score(task.wrong, np.asarray(peer.label_issues_mask)[~trusted]),
                    "F1, DVRL": f1_score(task.wrong, ours.flagged_[~trusted]),
                }
            )
    return averaged(records, "noise")


def through_kinds():
    """Accuracy / log loss of XGBoost after training on the same rows. The oracle drops exactly the corrupted ones."""
    records = []
    for kind in KINDS:
        for seed, name in enumerate(TABLES):
            task = noisy_task(name, kind, seed)
            X, y, trusted = pooled(task)
            right = np.r_[~task.wrong, trusted[trusted]]
            for label, learner in (("default", XGBClassifier), ("regularised", careful)):
                models = {
                    "plain": learner().fit(X, y),
                    "cleanlab": cleanlab(learner()).fit(X, y),
                    "DVRL": sv.ValuedClassifier(estimator=learner()).fit(X, y, trusted=trusted),
                    "oracle": learner().fit(X[right], y[right]),
                }
                keys = {"noise": kind.replace("_", " "), "XGBoost": label}
                records += [keys | {"way": way} | judged(model, task) for way, model in models.items()]
    return paired(records, "noise", "XGBoost")


def every_method():
    """Each valuator with default arguments on the same five tables with uniform noise and 200 validation rows, with
    its auditor and alone (`auditor=None`). The AUC is that of the values, for the wrong labels. The other figures are
    changes from no weighting, for regularised XGBoost; the last two are on the same rows with clean labels. CheckSel
    keeps half."""
    games = sv.DULShapley(), sv.DataShapley(), sv.DataBanzhaf(), sv.KNNShapley()
    gradients = sv.TracIn(), sv.InfluenceFunction(), sv.LearningToReweight(), sv.MentorNet()
    gradients += sv.CheckSelSubsampler(subset_size=0.5), sv.HOSTCPSubsampler(subset_size=0.5)
    records = []
    for seed, name in enumerate(TABLES):
        tasks = {"noisy": noisy_task(name, seed=seed), "clean": split(*encoded(name), seed)}
        plain = {labels: judged(careful().fit(task.X, task.y), task) for labels, task in tasks.items()}
        for valuator, auditor in product((sv.DVRLWeighter(), *games, *gradients), ("auto", None)):
            model = sv.ValuedClassifier(valuator.set_params(auditor=auditor, random_state=0), careful())
            record = {"method": type(valuator).__name__, "auditor": str(auditor)}
            for labels, task in tasks.items():
                scores = judged(model.fit(task.X, task.y, **validation(task)), task)
                if labels == "noisy":
                    record["AUC"] = roc_auc_score(task.wrong, -model.valuator_.values_)
                    record |= {key: scores[key] - plain[labels][key] for key in scores}
            record["log loss, clean"] = scores["log loss"] - plain["clean"]["log loss"]
            records.append(record | {"flagged, clean": model.valuator_.flagged_.mean()})
    return averaged(records, "method", "auditor")


def wrong_targets():
    """R² of XGBoost on 1,000 rows, a fifth of which have swapped targets, and 200 trusted rows."""
    from cleanlab.regression.learn import CleanLearning

    records = []
    for name in ("california_housing", "fried", "pol"):
        task = split(*encoded(name, classes=False), 0)
        task.y, wrong = corrupt_targets(task.y, random_state=0)
        task.X, task.y, trusted = pooled(task)
        for label, learner in (("default", XGBRegressor), ("regularised", partial(careful, XGBRegressor))):
            records.append(
                {
                    "data": name,
                    "XGBoost": label,
                    "plain": score_on(learner(), task),
                    "cleanlab": score_on(CleanLearning(learner(), seed=0), task),
                    "DVRL": score_on(sv.ValuedRegressor(estimator=learner()), task, trusted=trusted),
                    "oracle": score_on(learner(), task, np.r_[~wrong, trusted[trusted]]),
                }
            )
    return averaged(records, "data", "XGBoost")


def dvrl_speed():
    """Seconds to value Electricity's rows, on all cores. cleanlab's time includes its last fit of XGBoost."""
    records = []
    for n in (1000, 30_000):
        task = noisy_task("electricity", n=n)
        X, y, trusted = pooled(task)
        ours, seconds = timed(lambda: sv.DVRLWeighter(n_jobs=-1, random_state=0).fit(X, y, trusted=trusted).values_, 2)
        theirs, peer = timed(lambda: data_oob(X, y))
        times = {"DVRL": seconds, "Data-OOB": peer, "cleanlab": timed(lambda: cleanlab(XGBClassifier()).fit(X, y))[1]}
        found = {
            f"AP, {k}": average_precision_score(task.wrong, -v[:n]) for k, v in (("DVRL", ours), ("Data-OOB", theirs))
        }
        records.append({"rows": f"{n:,}", **times, **found})
    return averaged(records, "rows")


def removal_and_discovery():
    """The DVRL paper's set-up: 1,000 rows, a fifth with wrong labels, and 400 validation rows; XGBoost stands in for
    its LightGBM. The paper gives curves only; its authors' notebook reaches 0.827 on Adult. Cells are accuracy / log
    loss after removing rows by value, and the share of the wrong labels that the lowest values hold."""
    records = []
    for name in ("adult", "blog"):
        task = noisy_task(name, n_val=400)
        values = sv.DVRLWeighter(random_state=0).fit(task.X, task.y, **validation(task))
        shares, rows = [0, 0.1, 0.2, 0.5], (task.X, task.y, task.X_test, task.y_test)
        for label, model in ("default", XGBClassifier()), ("regularised", careful()):
            accuracy, loss = (
                removal_curve(values, model, *rows, scoring=scoring, shares=shares, random_state=0)
                for scoring in ("accuracy", "neg_log_loss")
            )
            cells = accuracy.map("{:.3f} / ".format) + (-loss).map("{:.3f}".format)
            cells["discovered"] = discovery_curve(values, task.wrong, shares=shares)["lowest first"].to_numpy()
            records += [{"data": name, "XGBoost": label, "share": f"{s:.0%}", **line} for s, line in cells.iterrows()]
    return pd.DataFrame(records).set_index(["data", "XGBoost", "share"])


def validation_size():
    """Adult with a fifth of 1,000 labels wrong, mean of three draws, with regularised XGBoost. The paper reports that
    ten rows are usable."""
    records = []
    for seed in range(3):
        task = noisy_task("adult", seed=seed, n_val=400)
        for size in (0, 10, 50, 100, 400):
            held = {name: part[:size] for name, part in validation(task).items() if size}
            model = sv.ValuedClassifier(estimator=careful()).fit(task.X, task.y, **held)
            plain = judged(careful().fit(task.X, task.y), task)
            accuracy = judged(model, task) | {f"{key}, unweighted": score for key, score in plain.items()}
            records.append(
                {
                    "validation rows": size,
                    "AP": average_precision_score(task.wrong, -model.valuator_.values_),
                    **accuracy,
                }
            )
    return averaged(records, "validation rows")


def raw_data():
    """AUC for the wrong labels among 3,000 rows, with no trusted rows, from the columns as they come and from dummies,
    imputation or TF-IDF made by hand. The sentences have real errors by crowd workers; the others a fifth injected."""
    crowd = pd.read_csv(local("sentiment_crowd.csv.gz"))
    cases = {
        "Adult": (*raw("adult"), by_hand),
        "Rossmann": (*rossmann(), rossmann_by_hand),
        "BlogFeedback": (*raw("blog"), lambda frame: np.log1p(frame.abs().to_numpy())),
        "crowd-labelled sentences": (crowd["text"], crowd["label"].to_numpy(), TfidfVectorizer().fit_transform),
    }
    records = []
    for name, (X, y, encode) in cases.items():
        task = split(X, y, 0, n=3000, scale=False)
        y = (corrupt_targets if y.dtype.kind == "f" else corrupt_labels)(task.y, random_state=0)[0]
        y = crowd["label_single"].to_numpy()[task.rows[0]] if name.startswith("crowd") else y
        for form, rows in (("raw", task.X), ("by hand", encode(task.X))):
            kinds = sv.DVRLWeighter, sv.DULShapley, sv.CheckSelSubsampler
            found = {k.__name__: roc_auc_score(y != task.y, -k(random_state=0).fit(rows, y).values_) for k in kinds}
            records.append({"data": name, "form": form, **found})
    return averaged(records, "data", "form")
