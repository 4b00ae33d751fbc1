"""Errors that people and labelling rules really made."""

from functools import cache
from itertools import product
from types import SimpleNamespace

import numpy as np
import pandas as pd
from data import averaged, by_hand, careful, judged, local, paired, timed
from images import resnet_features
from nets import cifar
from noise import TABLES, noisy_task
from sklearn.datasets import make_classification
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import average_precision_score, f1_score
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import skvalue as sv

CROWDS, TEXTS = ("music", "labelme", "sentiment"), ("sentiment", "agnews_crowd", "hausa_rules", "youtube_rules")
SETS = *CROWDS, *TEXTS[1:], "wilms_histology"


def answers_of(frame):
    """The ``annotator:label`` pairs of each row, as a long frame."""
    pairs = frame["votes"].reset_index(drop=True).str.split().explode().str.split(":", expand=True)
    return pairs.set_axis(["annotator", "label"], axis=1).reset_index(names="row").drop_duplicates(["row", "annotator"])


def stored(name):
    """The training rows' features and gold labels, the test rows', and the labels that were given or every answer."""
    if name in ("music", "labelme"):
        arrays = np.load(local(f"{name}_crowd.npz"))
        (rows, who), parts = np.nonzero(arrays["answers"] >= 0), ("X_train", "y_train", "X_test", "y_test")
        answers = pd.DataFrame({"row": rows, "annotator": who, "label": arrays["answers"][rows, who]})
        return *(arrays[key].astype(float if key[0] == "X" else int) for key in parts), None, answers
    if name == "sentiment":
        frame = pd.read_csv(local("sentiment_crowd.csv.gz")).sample(frac=1, random_state=0)
        parts = (part[key].to_numpy() for part in (frame[:3000], frame[3000:]) for key in ("text", "label"))
        return *parts, None, answers_of(frame[:3000]).astype({"label": int})
    frame = pd.read_csv(local(f"{name}.csv.gz"))
    code, is_train = pd.Index(np.unique(frame["gold"])).get_indexer, frame["split"].eq("train").to_numpy()
    X = frame["text"].to_numpy(object) if "text" in frame else by_hand(frame.drop(columns=["noisy", "gold", "split"]))
    train, gold = np.flatnonzero(is_train)[:3000], code(frame["gold"])
    answers = answers_of(frame.iloc[train]).assign(label=lambda a: code(a["label"])) if "votes" in frame else None
    return X[train], gold[train], X[~is_train], gold[~is_train], code(frame["noisy"])[train], answers


@cache
def real_task(name, seed=0):
    X, gold, X_test, y_test, y, answers = stored(name)
    task = SimpleNamespace(gold=gold, y=y, y_test=y_test, answers=answers, raw=X, seed=1000 + seed)
    if y is None:
        one = answers.groupby("row").sample(random_state=task.seed)
        task.y, task.annotator = one["label"].to_numpy(int), one["annotator"].to_numpy()
    encoder = TfidfVectorizer(sublinear_tf=True, min_df=2) if X.ndim == 1 else StandardScaler()
    task.X, task.X_test, task.wrong = encoder.fit_transform(X), encoder.transform(X_test), task.y != gold
    task.model = lambda: LogisticRegression(C=3 if X.ndim == 1 else 5 / X.shape[1], max_iter=300)
    return task


def checking(task, checked):
    return {"X": task.X, "y": np.where(checked, task.gold, task.y), "trusted": checked, "votes": task.y}


def some_checked(task, count):
    return checking(task, np.random.default_rng(task.seed).permutation(len(task.y)) < count)


def held_out(task, y):
    return cross_val_predict(task.model(), task.X, y, method="predict_proba")


def doubts(task):
    return -held_out(task, task.y)[np.arange(len(task.y)), task.y]


def cleanlab_flags(task, y):
    from cleanlab.filter import find_label_issues

    return find_label_issues(y, held_out(task, y), n_jobs=1)


def with_mean(table):
    return pd.concat([table, table.mean().to_frame("mean").T])


def real_errors():
    """Up to 3,000 rows of each set, two draws; where there are several answers, the label is one of them. AP is the
    average precision of the ranking with no help. For the other columns 100 random rows are checked, and the rest are
    flagged and counted. cleanlab gets held-out predictions of a logistic regression, and the corrected labels."""
    records = []
    for name, seed in product(SETS, range(2)):
        data = some_checked(task := real_task(name, seed), 100)
        alone, rest = sv.LabelAuditor(random_state=0).fit(task.X, task.y), ~data["trusted"]
        auditor, wrong = sv.LabelAuditor(random_state=0).fit(**data), task.wrong[rest]
        figures = {
            "AP, cleanlab": average_precision_score(task.wrong, doubts(task)),
            "AP, skvalue": average_precision_score(task.wrong, -alone.values_),
            "F1, cleanlab": f1_score(wrong, cleanlab_flags(task, data["y"])[rest]),
            "F1, skvalue": f1_score(wrong, auditor.flagged_[rest]),
        }
        records.append({"set": name, **figures, "wrong": wrong.mean(), "estimated": auditor.noise_rate_})
    return with_mean(averaged(records, "set"))


def real_training():
    """Accuracy / log loss of a regularised logistic regression on the same rows, with the same 100 checked."""
    records = []
    for name, seed in product(SETS, range(2)):
        data = some_checked(task := real_task(name, seed), 100)
        y, kept = data["y"], ~cleanlab_flags(task, data["y"]) | data["trusted"]
        models = {
            "plain": task.model().fit(task.X, y),
            "cleanlab": task.model().fit(task.X[kept], y[kept]),
            "skvalue": sv.ValuedClassifier(estimator=task.model()).fit(**data),
            "every label right": task.model().fit(task.X, task.gold),
        }
        for key, (way, model) in product((name, "mean"), models.items()):
            records.append({"set": key, "way": way} | judged(model, task))
    return paired(records, "set").loc[[*SETS, "mean"]]


def review_loop():
    """Four rounds of 50 rows from `next_to_review`, beside the first 200 of cleanlab's ranking, on one draw."""
    records = []
    for name in SETS:
        task = real_task(name)
        auditor, checked = sv.LabelAuditor(random_state=0).fit(task.X, task.y), np.zeros(len(task.y), bool)
        for _ in range(4):
            checked[auditor.next_to_review(50)] = True
            auditor.fit(**checking(task, checked))
        fixed = {
            "fixed, cleanlab": task.wrong[np.argsort(-doubts(task))[:200]].sum(),
            "fixed, skvalue": task.wrong[checked].sum(),
        }
        left = dict(zip(("estimated", "low", "high"), (auditor.noise_rate_, *auditor.noise_interval_), strict=True))
        records.append({"set": name, **fixed, "share left": task.wrong[~checked].mean(), **left})
    return with_mean(averaged(records, "set"))


def cifar_votes():
    images, frame = (part[:4000] for part in cifar())
    answers = frame[["random1", "random2", "random3"]].reset_index(drop=True).astype(int).rename_axis("row")
    answers = answers.melt(ignore_index=False, var_name="annotator", value_name="label").reset_index()
    task = SimpleNamespace(X=StandardScaler().fit_transform(resnet_features(images)), answers=answers)
    task.gold, task.model = frame["label"].to_numpy(int), lambda: LogisticRegression(C=0.01, max_iter=300)
    return task


def every_vote():
    """The share of wrong labels in each method's consensus, from every answer. CROWDLAB is cleanlab's, with the same
    logistic regression, and Dawid-Skene is crowd-kit's. YouTube's annotators are ten rules. CIFAR-10N has three answers
    for each of 4,000 images, seen through ResNet-18 features, and each of its three columns counts as one annotator."""
    from cleanlab.multiannotator import get_label_quality_multiannotator, get_majority_vote_label
    from crowdkit.aggregation import DawidSkene

    records = []
    for name in (*CROWDS, "youtube_rules", "cifar10n"):
        task = cifar_votes() if name == "cifar10n" else real_task(name)
        votes = task.answers.pivot(index="row", columns="annotator", values="label").astype(float)
        np.random.seed(0)  # noqa: NPY002 (cleanlab breaks ties with the global generator)
        majority, brief = get_majority_vote_label(votes), {"return_annotator_stats": False, "verbose": False}
        crowdlab = get_label_quality_multiannotator(votes, held_out(task, majority), **brief)["label_quality"]
        labels = {
            "majority": majority,
            "Dawid-Skene": DawidSkene()
            .fit_predict(task.answers.set_axis(["task", "worker", "label"], axis=1))
            .sort_index(),
            "CROWDLAB": crowdlab["consensus_label"],
            "skvalue": sv.LabelAuditor(random_state=0).fit(task.X, majority, votes=votes).suggested_,
        }
        records.append({"set": name} | {way: np.mean(np.asarray(found) != task.gold) for way, found in labels.items()})
    return with_mean(averaged(records, "set"))


def one_vote():
    """Average precision of the ranking from one answer a row, without and with `sources`; two draws."""
    records = []
    for name, seed in product(CROWDS, range(2)):
        task, record = real_task(name, seed), {"set": name}
        for way, sources in ("anonymous", None), ("named", task.annotator):
            values = sv.LabelAuditor(random_state=0).fit(task.X, task.y, sources=sources).values_
            record[way] = average_precision_score(task.wrong, -values)
        records.append(record)
    return averaged(records, "set")


def numeric_votes():
    """1,500 film reviews, rated from 0 to 1 by 135 people. The root-mean-square error of each consensus on the
    unchecked rows, and the test R² of a ridge regression on the words that is trained on it."""
    frame = pd.read_csv(local("movie_ratings_crowd.csv.gz"))
    (train, test), words = (
        (part for _, part in frame.groupby(frame["split"] != "train")),
        TfidfVectorizer(sublinear_tf=True, min_df=2),
    )
    X, gold, answers = (
        words.fit_transform(train["text"]),
        train["gold"].to_numpy(),
        answers_of(train).astype({"label": float}),
    )
    votes, by_row, checked = (
        sv.votes_from_long(answers, len(gold)),
        answers.groupby("row")["label"],
        np.arange(len(gold)) % 15 == 0,
    )
    mean, auditor = by_row.mean().to_numpy(), sv.LabelAuditor(random_state=0)
    found = {
        "mean": mean,
        "median": by_row.median().to_numpy(),
        "skvalue": auditor.fit(X, mean, votes=votes).suggested_,
        "skvalue, 100 rows checked": auditor.fit(
            X, np.where(checked, gold, mean), trusted=checked, votes=votes
        ).suggested_,
        "gold": gold,
    }
    scores = {way: Ridge(0.3).fit(X, y).score(words.transform(test["text"]), test["gold"]) for way, y in found.items()}
    return pd.DataFrame(
        {"error": {way: np.mean((y - gold)[~checked] ** 2) ** 0.5 for way, y in found.items()}, "R²": scores}
    )


def sentence_embeddings():
    """The raw texts as X, with the built-in experts, and with one more: a logistic regression on the embeddings of
    `sentence-transformers/all-MiniLM-L6-v2`, which knows no Hausa. AP is unaided, and F1 with 100 rows checked."""
    from sentence_transformers import SentenceTransformer

    encoder, records = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2"), []
    for name in TEXTS:
        task, record = real_task(name), {"set": name}
        vectors = dict(zip(task.raw, encoder.encode(list(task.raw)), strict=True))
        expert = make_pipeline(
            FunctionTransformer(lambda texts: np.array([vectors[t] for t in texts])), LogisticRegression()
        )
        data = some_checked(task, 100) | {"X": task.raw}
        for way, experts in ("built in", "auto"), ("with embeddings", ["auto", expert]):
            auditor, rest = sv.LabelAuditor(experts, random_state=0), ~data["trusted"]
            record[f"AP, {way}"] = average_precision_score(task.wrong, -auditor.fit(task.raw, task.y).values_)
            record[f"F1, {way}"] = f1_score(task.wrong[rest], auditor.fit(**data).flagged_[rest])
        records.append(record)
    return averaged(records, "set").sort_index(axis=1)


def policy_on_noise():
    """Errors that follow the features, with trusted rows whose first labels were not kept. Means over five tables of
    2,000 rows with a fifth corrupted `by_feature`, under regularised XGBoost, and four sets with real errors (LabelMe,
    AG News, Hausa, YouTube) under logistic regression. "Its start" is `max_iter=0`. The last line has
    the first labels."""
    tasks, records = [real_task(name) for name in ("labelme", *TEXTS[1:])], []
    for seed, name in enumerate(TABLES):
        tasks.append(task := noisy_task(name, "by_feature", seed, n=2000))
        task.gold, task.model, task.seed = noisy_task(name, "noisy features", seed, n=2000).y, careful, seed
    ways = {"auditor": sv.LabelAuditor(), "DVRL, its start": sv.DVRLWeighter(max_iter=0), "DVRL": sv.DVRLWeighter()}
    for count, task, (way, valuator) in product((100, 400), tasks, (ways | {"DVRL with votes": ways["DVRL"]}).items()):
        data = some_checked(task, count) | ({"votes": None} if way in ways else {})
        model, rest = (
            sv.ValuedClassifier(valuator.set_params(random_state=0), task.model()).fit(**data),
            ~data["trusted"],
        )
        wrong, found = task.wrong[rest], model.valuator_
        ranks = {
            "AP": average_precision_score(wrong, -found.values_[rest]),
            "F1": f1_score(wrong, found.flagged_[rest]),
        }
        records.append({"trusted": count, "way": way} | ranks | judged(model, task))
    return averaged(records, "trusted", "way")


def million_votes():
    """Five answers for each of 200,000 rows of 20 features in ten classes, from 10,000 simulated annotators. The time
    includes `votes_from_long`."""
    (X, gold), rng = (
        make_classification(200_000, n_informative=10, n_classes=10, random_state=0),
        np.random.default_rng(0),
    )
    rows, who = (
        np.arange(len(gold)).repeat(5),
        (rng.integers(10_000, size=(len(gold), 1)) + np.arange(5)).ravel() % 10_000,
    )
    labels = np.where(rng.random(len(rows)) < rng.beta(2, 4, 10_000)[who], rng.integers(10, size=len(rows)), gold[rows])
    answers, auditor = pd.DataFrame({"row": rows, "annotator": who, "label": labels}), sv.LabelAuditor(random_state=0)
    seconds = timed(lambda: auditor.fit(X, labels[::5], votes=sv.votes_from_long(answers, len(gold))))[1]
    wrong = {"wrong, one answer": np.mean(labels[::5] != gold), "wrong, consensus": np.mean(auditor.suggested_ != gold)}
    return pd.DataFrame({"seconds": seconds, **wrong}, ["LabelAuditor"])
