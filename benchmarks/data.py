"""The public data sets, from OpenML or from local copies, and their splits."""

import time
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.ndimage import zoom
from sklearn.datasets import fetch_california_housing, fetch_openml
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import log_loss
from sklearn.preprocessing import StandardScaler
from xgboost import XGBClassifier

folder = None  # of the local copies; run.py sets it
OPENML = {
    "adult": 1590,
    "electricity": 151,
    "pol": 201,
    "fried": 564,
    "usps": 41082,
    "fashion_mnist": 40996,
    "mnist": 554,
}
TARGETS = {"adult": "income", "electricity": "class", "california_housing": "median_house_value"}


class Unavailable(Exception):
    """A data set that only a local copy provides."""


def local(name):
    if folder is None or not (path := Path(folder) / name).exists():
        raise Unavailable(f"needs {name} in --data-dir")
    return path


@cache
def raw(name):
    """A table as it comes, or images as rows of pixels between 0 and 1, with the target."""
    is_image = name in ("usps", "fashion_mnist", "mnist")
    if name == "blog":
        frame = pd.read_parquet(local("blog_feedback.parquet")).query("split == 'train'")
        return frame.filter(regex=r"^f\d"), frame["comments_24h"].to_numpy(float)
    if folder is None:
        fetched = fetch_openml(data_id=OPENML[name]) if name in OPENML else fetch_california_housing(as_frame=True)
        X, y = fetched.data, fetched.target.to_numpy()
    elif is_image:
        X, y = (np.load(local(f"{name}.npz"))[key] for key in ("X_train", "y_train"))
    else:
        X = pd.read_csv(local(f"{name}.csv.gz")).drop(columns=["split", "above_mean"], errors="ignore")
        y = X.pop(TARGETS.get(name, "target")).to_numpy()
    if is_image:
        pixels = np.asarray(X, np.float32).reshape(len(y), -1)
        return (pixels - pixels.min()) / np.ptp(pixels), np.unique(y.astype(int), return_inverse=True)[1]
    return X, y


def by_hand(frame):
    dummies = pd.get_dummies(frame, dtype=float)
    return dummies.fillna(dummies.median()).to_numpy(float)


@cache
def encoded(name, classes=True):
    """Numeric features, with images reduced to 50 components. Numeric targets become classes at their mean."""
    X, y = raw(name)
    if isinstance(X, np.ndarray):
        return PCA(50, random_state=0).fit_transform(X), y
    if y.dtype.kind in "if":
        return by_hand(X), (y > y.mean() * (name != "blog")).astype(int) if classes else y.astype(float)
    return by_hand(X), np.unique(y, return_inverse=True)[1]


def panel(name):
    """One of the small tables in panel.npz, or one of the larger ones."""
    if name in OPENML:
        return encoded(name)
    arrays = np.load(local("panel.npz"))
    return arrays[f"{name}_X"].astype(float), arrays[f"{name}_y"]


def split(X, y, seed, n=1000, n_val=200, n_test=3000, scale=True):
    rows = np.split(np.random.default_rng(1000 + seed).permutation(len(y))[: n + n_val + n_test], [n, n + n_val])
    X = StandardScaler().fit(X[rows[0]]).transform(X) if scale else X
    parts = [part for chosen in rows for part in (X.iloc[chosen] if hasattr(X, "iloc") else X[chosen], y[chosen])]
    return SimpleNamespace(**dict(zip(("X", "y", "X_val", "y_val", "X_test", "y_test"), parts, strict=True)), rows=rows)


def validation(task):
    return {"X_val": task.X_val, "y_val": task.y_val}


def pooled(task):
    """Training and validation rows together, and the mask of the latter."""
    X = sparse.vstack([task.X, task.X_val], "csr") if sparse.issparse(task.X) else np.vstack([task.X, task.X_val])
    return X, np.r_[task.y, task.y_val], np.arange(X.shape[0]) >= len(task.y)


def across(source, target, seed):
    """5,000 training rows from one domain, with validation and test rows from another."""
    task, training = split(*target, seed, n=0, scale=False), split(*source, seed, n=5000, scale=False)
    task.X, task.y = training.X, training.y
    return task


@cache
def digit_domains():
    X, y = raw("mnist")
    return (zoom(X[:20_000].reshape(-1, 28, 28), (1, 4 / 7, 4 / 7), order=1).reshape(-1, 256), y[:20_000]), raw("usps")


@cache
def spam_domains():
    frames = pd.read_parquet(local("enron_spam.parquet")), pd.read_csv(local("sms_spam.csv.gz")).drop_duplicates("text")
    words = TfidfVectorizer(max_features=5000).fit(frames[0]["text"])
    return [(words.transform(frame["text"]), (frame["label"] == "spam").to_numpy(int)) for frame in frames]


@cache
def rossmann():
    """The raw columns of the days with sales, and the log of those sales."""
    frame = pd.read_csv(local("rossmann.csv.gz"), dtype={"StateHoliday": str}, parse_dates=["Date"]).query("Sales > 0")
    return frame.drop(columns=["Sales", "Open", "Store"]), np.log(frame["Sales"].to_numpy(float))


def rossmann_by_hand(frame):
    return by_hand(frame.assign(month=frame["Date"].dt.month, day=frame["Date"].dt.day).drop(columns="Date"))


def timed(work, repeats=1):
    """Return the result and the best time."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return result, min(times)


def score_on(model, task, rows=slice(None), **params):
    return model.fit(task.X[rows], task.y[rows], **params).score(task.X_test, task.y_test)


def judged(model, task):
    """A fitted classifier's accuracy and log loss on the test rows."""
    known, classes = model.predict_proba(task.X_test), getattr(model, "clf", model).classes_  # cleanlab wraps its model
    proba = np.zeros((len(known), max(task.y_test.max(), classes.max()) + 1), known.dtype)
    proba[:, classes] = known  # a subset may lack a class
    loss = log_loss(task.y_test, proba, labels=range(proba.shape[1]))
    return {"accuracy": np.mean(proba.argmax(axis=1) == task.y_test), "log loss": loss}


def careful(kind=XGBClassifier):
    """XGBoost as one would regularise it for a small, noisy table."""
    shares = {"subsample": 0.7, "colsample_bytree": 0.5}
    return kind(n_estimators=120, max_depth=4, learning_rate=0.07, min_child_weight=3, max_bin=64, **shares)


def averaged(records, *keys):
    return pd.DataFrame(records).groupby(list(keys), sort=False).mean()


def paired(records, *keys):
    """A column for each ``way``, whose cells hold the mean accuracy and log loss."""
    means = averaged(records, *keys, "way")
    cells = means.apply(lambda line: f"{line['accuracy']:.3f} / {line['log loss']:.3f}", axis=1)
    return cells.unstack(sort=False)
