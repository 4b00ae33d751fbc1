"""Time and memory on large, wide, sparse and many-class data. Each case runs in a process of its own."""

import json
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.datasets import make_classification
from sklearn.metrics import roc_auc_score

import skvalue

METHODS = "LabelAuditor", "DVRLWeighter", "CheckSelSubsampler", "DULShapley"
CASES = "100,000 x 50", "1,000,000 x 50", "100,000 x 100,000 sparse", "10,000 x 50, 100 classes", "10,000 x 2,000"
MANY = "50,000 x 512, 1,000 classes"  # which the games refuse


def make(case):
    n_rows, width = (int(part.split()[0].replace(",", "")) for part in case.split(" x "))
    rng = np.random.default_rng(0)
    if "sparse" in case:  # Zipf-distributed words, some of which lean to one class
        y = rng.integers(2, size=n_rows)
        words = np.minimum(rng.zipf(1.2, (n_rows, 40)), width) * 7919 % (width // 2) * 2
        words += np.where(rng.random(words.shape) < 0.35, y[:, None], rng.integers(2, size=words.shape))
        return sparse.csr_array(
            (np.ones(words.size), (np.repeat(np.arange(n_rows), 40), words.ravel())), (n_rows, width)
        ), y
    if case == MANY:
        y = rng.integers(1000, size=n_rows)
        return (0.35 * rng.normal(size=(1000, width))[y] + rng.normal(size=(n_rows, width))).astype(np.float32), y
    if width == 2000:  # embeddings: a few dozen directions of signal in noise
        X, y = make_classification(n_rows, 40, n_informative=30, n_classes=10, class_sep=2, flip_y=0, random_state=0)
        return (X @ rng.normal(size=(40, width)) + 5 * rng.normal(size=(n_rows, width))).astype(np.float32), y
    shape = {"n_classes": 100, "n_informative": 40, "class_sep": 3} if "classes" in case else {"n_informative": 10}
    return make_classification(n_rows, width, flip_y=0, random_state=0, **shape)


def peak_memory():
    """In GiB, on Linux. ``getrusage`` would include the peak of the process that started this one."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 2**20


def measure(method, case):
    X, y = make(case)
    getattr(skvalue, method)().fit(X[:300], y[:300] % 2)  # imports
    rng = np.random.default_rng(1)
    wrong = rng.random(len(y)) < 0.1
    y = np.where(wrong, (y + rng.integers(1, y.max() + 1, len(y))) % (y.max() + 1), y)
    start = time.perf_counter()
    fitted = getattr(skvalue, method)(random_state=0).fit(X, y)
    return {
        "seconds": time.perf_counter() - start,
        "peak GiB": peak_memory(),
        "AUC": roc_auc_score(wrong, -fitted.values_),
        "flagged": fitted.flagged_.mean(),
    }


def scale():
    """Default arguments, a tenth of the labels wrong, no trusted rows. Memory is the whole process's, data included."""
    runs = {
        (case, method): json.loads(subprocess.check_output([sys.executable, __file__, method, case]))
        for case in (*CASES, MANY)
        for method in METHODS[: 3 if case == MANY else None]
    }
    return pd.DataFrame(runs).T.rename_axis(["data", "method"])


if __name__ == "__main__":
    print(json.dumps(measure(*sys.argv[1:])))
