"""Subset selection, its objectives and its transfer."""

from copy import copy
from itertools import permutations, product

import numpy as np
import pandas as pd
from data import averaged, careful, encoded, judged, local, paired, raw, score_on, split, timed, validation
from noise import noisy_task
from sklearn.calibration import CalibratedClassifierCV
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import StandardScaler, normalize
from sklearn.svm import SVC

import skvalue as sv

LEARNERS = {"SVM": lambda: CalibratedClassifierCV(SVC(C=5), ensemble=False), "regularised XGBoost": careful}


def random_rows(n, size, draws=3):
    return [np.random.default_rng(draw).choice(n, size, replace=False) for draw in range(draws)]


def choices(share, seed=0, **network):
    """Each method as a function from the arguments of ``fit`` to rows. The peers are in their published form."""
    plain = {"subset_size": share, "stratify": False, "drop_harmful": False, "random_state": seed}

    def top(X, y, **held):
        return np.argsort(-sv.TracIn(random_state=seed, **network).fit(X, y, **held).values_)[: round(share * len(y))]

    def fitted(sampler):
        return lambda X, y, **held: sampler.fit(X, y, **held).sample_indices_

    return {
        "k-center": fitted(sv.KCenterSubsampler(**plain)),
        "GraNd": fitted(sv.GraNdSubsampler(**plain, **network)),
        "top TracIn": top,
        "HOST-CP, as published": fitted(sv.HOSTCPSubsampler(**plain, by_loss=False, **network)),
        "HOST-CP": fitted(sv.HOSTCPSubsampler(subset_size=share, random_state=seed, **network)),
        "CheckSel, SimSel only": fitted(
            sv.CheckSelSubsampler(subset_size=share, selection="simsel", random_state=seed, **network)
        ),
        "CheckSel": fitted(sv.CheckSelSubsampler(subset_size=share, random_state=seed, **network)),
    }


def safe_score(model, task, rows):
    return score_on(model, task, rows) if len(set(task.y[rows])) > 1 else np.mean(task.y_test == task.y[rows[0]])


def subset_sizes():
    """An SVM's accuracy on a subset of 4,000 rows; mean of USPS, Fashion-MNIST and Pol, with 200 validation rows.
    k-center and GraNd are in their published form. Seconds are for choosing a fifth."""
    records = []
    for name in ("usps", "fashion_mnist", "pol"):
        for labels, task in (("clean", split(*encoded(name), 0, n=4000)), ("a fifth wrong", noisy_task(name, n=4000))):
            records.append({"labels": labels, "method": "all rows", "50%": score_on(SVC(C=5), task)})
            for share in (0.01, 0.05, 0.2, 0.5):
                random = np.mean([score_on(SVC(C=5), task, rows) for rows in random_rows(4000, int(4000 * share))])
                records.append({"labels": labels, "method": "random", f"{share:.0%}": random})
                for method, choose in choices(share).items():
                    rows, seconds = timed(lambda: choose(task.X, task.y, **validation(task)))
                    record = {"labels": labels, "method": method, f"{share:.0%}": safe_score(SVC(C=5), task, rows)}
                    records.append(record | {"seconds": seconds if share == 0.2 else np.nan})
    table = averaged(records, "labels", "method")
    table["100%"] = table["50%"].where(table.index.get_level_values(1) == "all rows")
    return table.assign(**{"50%": table["50%"].where(table["100%"].isna())})[
        ["1%", "5%", "20%", "50%", "100%", "seconds"]
    ]


def subset_losses():
    """Accuracy / log loss on the same rows. The SVM's probabilities are calibrated on its own subset."""
    records = []
    for name, share in product(("usps", "fashion_mnist", "pol"), (0.05, 0.2)):
        for labels, task in (("clean", split(*encoded(name), 0, n=4000)), ("a fifth wrong", noisy_task(name, n=4000))):
            subsets = [(f"random {share:.0%}", rows) for rows in random_rows(4000, int(4000 * share))]
            subsets.append((f"CheckSel {share:.0%}", choices(share)["CheckSel"](task.X, task.y, **validation(task))))
            subsets += [("all rows", slice(None))] * (share == 0.2)
            for (label, learner), (way, rows) in product(LEARNERS.items(), subsets):
                model = learner().fit(task.X[rows], task.y[rows])
                records.append({"labels": labels, "learner": label, "way": way} | judged(model, task))
    return paired(records, "labels", "learner")


def checkpoints():
    """The share of the fall in validation loss that ten checkpoints leave unexplained, and the AUC of the values for a
    fifth of wrong labels; mean of the same three data sets."""
    forms = {
        "default": {},
        "no error penalty": {"error_penalty": 0},
        "evenly spaced": {"checkpoint_rule": "even"},
        "authors' swap rule": {"checkpoint_rule": "published"},
        "neither penalty nor centring": {"centre": False},
        "authors' rule, square and neighbours": {
            "checkpoint_rule": "published",
            "centre": False,
            "second_order": True,
            "assignment": "neighbour",
        },
    }
    records = []
    for task in (noisy_task(name, n=4000) for name in ("usps", "fashion_mnist", "pol")):
        for form, params in forms.items():
            fitted = sv.CheckSelSubsampler(selection="top", random_state=0, **params).fit(
                task.X, task.y, **validation(task)
            )
            records.append(
                {"form": form, "residual": fitted.residual_, "AUC": roc_auc_score(task.wrong, -fitted.values_)}
            )
    return averaged(records, "form")


def fairness():
    """Models of a fifth of 10,000 Adult rows, with 2,000 validation rows; mean of three draws. The gap is
    the larger of the differences between the sexes in true and in false positive rate."""
    sex, records = raw("adult")[0]["sex"].to_numpy(), []
    for seed in range(3):
        task = split(*encoded("adult"), seed, n=10_000, n_val=2000, n_test=20_000)
        held = validation(task) | {"score_params": {"sensitive_features": sex[task.rows[1]]}}
        subsets = [("random", rows) for rows in random_rows(10_000, 2000)]
        for name, objective in (
            ("loss", "loss"),
            ("fairness", "fairness"),
            ("half of each", {"loss": 1, "fairness": 1}),
        ):
            sampler = sv.CheckSelSubsampler(objective=objective, random_state=seed)
            subsets.append((name, sampler.fit(task.X, task.y, **held).sample_indices_))
        learners = {"logistic": LogisticRegression(max_iter=500), "regularised XGBoost": careful()}
        for (label, model), (name, rows) in product(learners.items(), subsets):
            predicted = model.fit(task.X[rows], task.y[rows]).predict(task.X_test)
            rates = pd.Series(predicted).groupby([task.y_test, sex[task.rows[2]]]).mean().unstack()
            gap = np.ptp(rates.to_numpy(), axis=1).max()
            records.append({"learner": label, "objective": name, **judged(model, task), "gap": gap})
    return averaged(records, "learner", "objective")


def robustness():
    """Accuracy / log loss from 5% of 4,000 USPS images, tested on clean ones and on ones with a random half of the rows
    of pixels blanked; the objective is given that same function. Mean of three draws."""
    records = []

    def blank(images):
        return (images.reshape(-1, 16, 16) * (np.random.default_rng(0).random((len(images), 16, 1)) < 0.5)).reshape(
            -1, 256
        )

    for seed in range(3):
        task = split(*raw("usps"), seed, n=4000, scale=False)
        subsets = [("random", rows) for rows in random_rows(4000, 200)]
        for objective in ("loss", "robustness"):
            sampler = sv.CheckSelSubsampler(
                subset_size=0.05, objective=objective, perturbation=blank, random_state=seed
            )
            subsets.append((objective, sampler.fit(task.X, task.y, **validation(task)).sample_indices_))
        blanked = copy(task)
        blanked.X_test = blank(task.X_test)
        for (label, learner), (name, rows) in product(LEARNERS.items(), subsets):
            model = learner().fit(task.X[rows], task.y[rows])
            for way, test in ("clean", task), ("perturbed", blanked):
                records.append({"learner": label, "objective": name, "way": way} | judged(model, test))
    return paired(records, "learner", "objective")


def transfer():
    """Accuracy / log loss of logistic regression on a fifth of a target domain, chosen with checkpoints from a source
    domain, over the twelve pairs of Office-Caltech (SURF features). The regularised model has `C=0.03`. The paper's
    means are for a ResNet on Office-Home."""
    arrays, records = np.load(local("office_caltech_surf.npz")), []
    X, y = StandardScaler().fit_transform(np.sqrt(normalize(arrays["X"].astype(float), "l1"))), arrays["y"].astype(int)
    plain = {"subset_size": 0.2, "stratify": False, "drop_harmful": False, "random_state": 0}
    for source, target in permutations(np.unique(arrays["domain"]), 2):
        known, new = ((X[rows], y[rows]) for rows in (arrays["domain"] == source, arrays["domain"] == target))
        task = split(*new, 0, n=len(new[1]) * 6 // 10, n_val=len(new[1]) // 10, scale=False)
        size = round(0.2 * len(task.y))
        samplers = {
            "k-center": sv.KCenterSubsampler(**plain),
            "GraNd": sv.GraNdSubsampler(**plain),
            "CheckSel": sv.CheckSelSubsampler(random_state=0),
        }
        subsets = {name: [s.fit(*known).select(task.X, task.y, **validation(task))] for name, s in samplers.items()}
        subsets["top TracIn"] = [
            np.argsort(-sv.TracIn(random_state=0).fit(*known, **validation(task)).value_samples(task.X, task.y))[:size]
        ]
        subsets["random"] = random_rows(len(task.y), size, 5)
        for way in ("random", "k-center", "GraNd", "top TracIn", "CheckSel"):
            for rows, C in product(subsets[way], (1, 0.03)):
                is_single = len(set(task.y[rows])) == 1
                model = DummyClassifier() if is_single else LogisticRegression(C=C, max_iter=1000)
                scores = judged(model.fit(task.X[rows], task.y[rows]), task)
                pairs = (f"{source} to {target}", "mean") if C == 1 else ("mean, regularised",)
                records += [{"pair": pair, "way": way} | scores for pair in pairs]
    table = paired(records, "pair").sort_index(key=lambda pairs: pairs.str.startswith("mean"), kind="stable")
    table.loc["paper's mean accuracy"] = [0.520, 0.530, 0.551, 0.341, 0.597]
    return table
