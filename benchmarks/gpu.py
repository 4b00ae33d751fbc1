"""Subset fits a second on a GPU, beside a scikit-learn loop on all the cores of the same machine."""

import numpy as np
import pandas as pd
import torch
from data import timed
from joblib import Parallel, cpu_count, delayed
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression

from skvalue import DataBanzhaf


def loop(X, y, masks):
    return [LogisticRegression().fit(X[:-500][m], y[:-500][m]).score(X[-500:], y[-500:]) for m in masks]


def gpu():
    """`DataBanzhaf(LogisticRegression())` on 10,000 x 100 with 500 validation rows; the whole `fit` is timed."""
    X, y = make_classification(10_500, 100, n_informative=30, n_redundant=0, random_state=0)
    masks = np.array_split(np.random.default_rng(0).random((100 * cpu_count(), 10_000)) < 0.5, cpu_count())
    with Parallel(-1) as pool:
        rate = 100 * cpu_count() / timed(lambda: pool(delayed(loop)(X, y, part) for part in masks), 3)[1]
    rates = {f"scikit-learn loop, {cpu_count()} cores": rate}
    for device, name, fits in (
        ("cpu", f"{cpu_count()} cores", 20_000),
        ("cuda", torch.cuda.get_device_name(), 500_000),
    ):
        game = DataBanzhaf(LogisticRegression(), max_fits=fits, device=device)
        seconds = timed(lambda game=game: game.fit(X[:-500], y[:-500], X_val=X[-500:], y_val=y[-500:]), 3)[1]
        rates[f"skvalue, {name}, {fits:,} fits"] = fits / seconds
    return pd.DataFrame({"fits a second": rates}).assign(**{"over the loop": lambda table: table.iloc[:, 0] / rate})
