"""Inputs as networks really have them: a Dataset that memory would not hold, and tokens for a transformer."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import torch
from data import timed
from nets import recipe
from scale import peak_memory
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import average_precision_score, roc_auc_score
from skorch.helper import SliceDict
from torch import nn

import skvalue as sv
from skvalue.datasets import corrupt_labels

MINILM = "sentence-transformers/all-MiniLM-L6-v2"


class Scenes(torch.utils.data.Dataset):
    """Images of 3 x 68 x 68 floats, made as they are read: one of ten patterns in noise."""

    def __init__(self, n, first=0):
        rng = np.random.default_rng(0)
        self.patterns = rng.standard_normal((10, 3, 17, 17), np.float32).repeat(4, 2).repeat(4, 3) / 8
        self.noise, self.first = rng.standard_normal(10**7, np.float32), first
        self.gold = np.arange(n) % 10
        self.y = self.gold if first else corrupt_labels(self.gold, 0.1, random_state=0)[0]

    def __len__(self):
        return len(self.y)

    def __getitem__(self, row):
        noise = self.noise[(self.first + row) * 47 :][: 3 * 68 * 68]
        return self.patterns[self.gold[row]] + noise.reshape(3, 68, 68), self.y[row]


def measure(method):
    rows, features = Scenes(200_000), (nn.Conv2d(3, 8, 4, 4), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 17 * 17, 32))
    valuator = getattr(sv, method)(nn.Sequential(*features, nn.ReLU(), nn.Linear(32, 10)), max_iter=1, random_state=0)
    seconds = timed(lambda: valuator.fit(rows, X_val=Scenes(500, 200_000)))[1]
    found = {"AUC": roc_auc_score(rows.y == rows.gold, valuator.values_), "flagged": valuator.flagged_.mean()}
    return {"seconds": seconds, "peak GiB": peak_memory(), **found}


def large_dataset():
    """A `Dataset` of 200,000 made-up images, which as an array would take 10.3 GiB; a tenth of the labels are wrong. A
    small convolutional net trains for one epoch, with default arguments. Memory is the whole process's."""
    methods = "TracIn", "CheckSelSubsampler"
    runs = {method: json.loads(subprocess.check_output([sys.executable, __file__, method])) for method in methods}
    return pd.DataFrame(runs).T.rename_axis("method")


class Sentences(nn.Module):
    def __init__(self):
        from transformers import AutoModel

        super().__init__()
        self.body, self.head = AutoModel.from_pretrained(MINILM), nn.Linear(384, 2)

    def forward(self, input_ids, attention_mask):
        longest = int(attention_mask.sum(1).max())
        states = self.body(input_ids[:, :longest], attention_mask[:, :longest])[0]
        mask = attention_mask[:, :longest, None]
        return self.head((states * mask).sum(1) / mask.sum(1))


def fine_tuned():
    """`sentence-transformers/all-MiniLM-L6-v2`, fine-tuned for two epochs on 2,000 film reviews of at most 32 tokens,
    each with one crowd worker's label. That one run, with a `CheckpointSelector` of four checkpoints on 200 validation
    rows, serves every method through `FrozenEstimator`. AP is for the wrong labels, and its chance level is their
    share. The last line reads the words alone."""
    from real import real_task
    from transformers import AutoTokenizer

    task, rows, judges = real_task("sentiment"), slice(2000), slice(2000, 2200)
    words = AutoTokenizer.from_pretrained(MINILM)(list(task.raw), max_length=32, padding=True, truncation=True)
    X = SliceDict(**{name: np.array(words[name]) for name in ("input_ids", "attention_mask")})
    y, wrong, held = task.y[rows], task.wrong[rows], {"X_val": X[judges], "y_val": task.gold[judges]}
    torch.manual_seed(0)
    net = recipe(Sentences, 2, lr=1e-4, batch_size=32, callbacks=[sv.CheckpointSelector(*held.values(), 4)])
    records = {"fine-tuning, and chance": {"AP": wrong.mean(), "seconds": timed(lambda: net.fit(X[rows], y))[1]}}
    for kind in (sv.CheckSelSubsampler, sv.TracIn, sv.InfluenceFunction):
        fitted, seconds = timed(lambda: kind(FrozenEstimator(net), random_state=0).fit(X[rows], y, **held))
        records[kind.__name__] = {
            "AP": average_precision_score(wrong, -fitted.values_),
            "AP of its auditor": average_precision_score(wrong, -fitted.auditor_.values_),
            "seconds": seconds,
        }
    auditor = sv.LabelAuditor(random_state=0)
    seconds = timed(lambda: auditor.fit(task.raw[rows], y, X_val=task.raw[judges], y_val=task.gold[judges]))[1]
    records["LabelAuditor"] = {"AP": average_precision_score(wrong, -auditor.values_), "seconds": seconds}
    return pd.DataFrame(records).T.rename_axis("method")[["AP", "AP of its auditor", "seconds"]]


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1])))
