"""Domain adaptation, and what each part of DVRL adds."""

import warnings

import numpy as np
import pandas as pd
from data import (
    across,
    averaged,
    digit_domains,
    judged,
    pooled,
    rossmann,
    rossmann_by_hand,
    spam_domains,
    timed,
    validation,
)
from noise import noisy_task
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, balanced_accuracy_score
from sklearn.neural_network import MLPRegressor
from sklearn.preprocessing import MinMaxScaler
from xgboost import XGBRegressor

import skvalue as sv

PUBLISHED = {"marginal": "validation", "n_draws": 1, "network": (100, 100, 100, 10), "n_iter_no_change": None}
FORMS = {
    "published settings, 500 steps": {**PUBLISHED, "scoring": "accuracy", "max_iter": 500},
    "policy alone (auditor=None)": {"auditor": None},
    "marginal information alone": {"max_iter": 0},
    "default": {},
}
PAPER_ROSSMANN = {  # RMSPE unweighted and with DVRL, trained on all, the rest and the specific store type
    "XGBoost": {
        "a": ".174 → .159|.237 → .211|.145 → .143",
        "b": "|.772 → .361|.088 → .082",
        "c": ".184 → .150|.208 → .155|.119 → .117",
        "d": "|.192 → .154|.135 → .122",
    },
    "neural net": {
        "a": ".153 → .143|.312 → .201|.118 → .107",
        "b": ".153 → .098|.807 → .546|.068 → .068",
        "c": ".162 → .144|.215 → .180|.068 → .068",
        "d": ".146 → .130|.263 → .162|.076 → .071",
    },
}


def dvrl_parts():
    """Average precision for a fifth of wrong labels (mean of Adult and USPS), and logistic regression's balanced
    accuracy after training on 5,000 rows of the other domain, weighted against 200 rows of the target; one draw.
    Seconds are for MNIST to USPS. The paper runs the published settings for 2,000 steps."""
    records, tasks = [], {"MNIST to USPS": across(*digit_domains(), 0), "e-mail to SMS": across(*spam_domains(), 0)}
    for form, params in FORMS.items():
        weighter, record = sv.DVRLWeighter(random_state=0, **params), {"form": form}
        noisy = (noisy_task(name) for name in ("adult", "usps"))
        found = [average_precision_score(t.wrong, -weighter.fit(t.X, t.y, **validation(t)).values_) for t in noisy]
        record["wrong labels"] = np.mean(found)
        for name, task in tasks.items():
            model = sv.ValuedClassifier(weighter, LogisticRegression(max_iter=300))
            seconds = timed(lambda: model.fit(task.X, task.y, **validation(task)))[1]
            record[name] = balanced_accuracy_score(task.y_test, model.predict(task.X_test))
            record.setdefault("seconds", seconds)
        records.append(record)
    return averaged(records, "form")[["wrong labels", *tasks, "seconds"]]


def domain_shift():
    """Logistic regression with 5,000 source rows and 200 target rows, on another draw than above. In accuracy, the
    paper reports 0.308 unweighted and 0.472 with DVRL on MNIST to USPS, and 0.684 and 0.903 on e-mail to SMS, with
    naive Bayes for the spam and sizes that we could not confirm."""
    records = []
    for name, domains in (("MNIST to USPS", digit_domains), ("e-mail to SMS", spam_domains)):
        task, plain = across(*domains(), 1), LogisticRegression(max_iter=300)
        (X, y, trusted), valued = pooled(task), sv.ValuedClassifier(estimator=plain)
        ways = {
            "always the commonest class": lambda: DummyClassifier().fit(task.X_val, task.y_val),
            "source rows": lambda: plain.fit(task.X, task.y),
            "source rows, C=0.01": lambda: LogisticRegression(C=0.01, max_iter=300).fit(task.X, task.y),
            "source rows, DVRL": lambda: valued.fit(task.X, task.y, **validation(task)),
            "target rows": lambda: plain.fit(task.X_val, task.y_val),
            "both": lambda: plain.fit(X, y),
            "both, DVRL": lambda: valued.fit(X, y, trusted=trusted),
        }
        for way, fit in ways.items():
            balanced = balanced_accuracy_score(task.y_test, (model := fit()).predict(task.X_test))
            records.append({"task": name, "trained on": way, "balanced accuracy": balanced, **judged(model, task)})
    return averaged(records, "task", "trained on")


def store_types():
    """RMSPE on Rossmann, unweighted → with DVRL, with 5,000 training rows and 200 validation rows of one store type.
    The paper has all 1,115 stores, 667,027 training rows, 8,443 validation rows and the day's customer count as a
    feature; this copy has 100 stores and no customer count, so only the changes can be compared."""
    frame, y = rossmann()
    X, records = MinMaxScaler().fit_transform(rossmann_by_hand(frame.drop(columns="StoreType"))), []
    models = {
        "XGBoost": XGBRegressor(),
        "neural net": MLPRegressor(hidden_layer_sizes=(64, 64), max_iter=40, learning_rate_init=0.003, random_state=0),
    }
    for kind in "abcd":
        inside = (frame["StoreType"] == kind).to_numpy()
        held = inside & (np.random.default_rng(0).random(len(y)) < 0.3)
        for number, (name, rows) in enumerate({"all": ~held, "the rest": ~inside, "specific": inside & ~held}.items()):
            task, record = across((X[rows], y[rows]), (X[held], y[held]), 0), {"type": kind, "trained on": name}
            weights = sv.DVRLWeighter(random_state=0).fit(task.X, task.y, **validation(task)).sample_weight_
            for label, model in models.items():
                errors = []
                for w in (np.ones(len(weights)), weights):
                    with warnings.catch_warnings(action="ignore"):
                        model.fit(task.X[w > 0], task.y[w > 0] - y.mean(), sample_weight=w[w > 0])
                    errors.append(np.sqrt(np.mean(np.expm1(model.predict(task.X_test) + y.mean() - task.y_test) ** 2)))
                record[label] = " → ".join(f"{error:.3f}".lstrip("0") for error in errors)
                record[f"paper, {label}"] = PAPER_ROSSMANN[label][kind].split("|")[number]
            records.append(record)
    return pd.DataFrame(records).set_index(["type", "trained on"])
