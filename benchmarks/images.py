"""CIFAR-10N: real human label errors, with pretrained features."""

from copy import deepcopy

import pandas as pd
import torch
from data import judged, split, validation
from nets import cifar
from noise import cleanlab
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from torch.nn import functional as F

import skvalue as sv
from skvalue.datasets import corrupt_labels


@torch.no_grad()
def resnet_features(images):
    """The pooled features of ``timm/resnet18.a1_in1k``, computed straight from its weights."""
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))

    def layer(x, conv, norm, stride=1):
        kernel = weights[f"{conv}.weight"]
        statistics = (weights[f"{norm}.{name}"] for name in ("running_mean", "running_var", "weight", "bias"))
        return F.batch_norm(F.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2), *statistics)

    def forward(x):
        x = F.max_pool2d(layer(F.interpolate(x, 128, mode="bilinear"), "conv1", "bn1", 2).relu(), 3, 2, 1)
        for block in (f"layer{stage}.{number}" for stage in range(1, 5) for number in range(2)):
            stride = 1 + (f"{block}.downsample.0.weight" in weights)
            inner = layer(layer(x, f"{block}.conv1", f"{block}.bn1", stride).relu(), f"{block}.conv2", f"{block}.bn2")
            x = (inner + (layer(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if stride > 1 else x)).relu()
        return x.mean((2, 3))

    return torch.cat([forward(batch) for batch in torch.tensor(images).split(32)]).numpy()


def cifar_features():
    """Logistic regression on ResNet-18 features of 4,000 CIFAR-10 images at 128 pixels, with 1,000 validation rows.
    Cells are accuracy / log loss. With 40% uniform noise the DVRL paper reports 0.680 unweighted, 0.890 with DVRL and
    0.941 on the clean rows, for a deep network trained on the full set."""
    (images, frame), records = cifar(), []
    task = split(resnet_features(images[:7000]), frame["label"].to_numpy(int)[:7000], 0, n=4000, n_val=1000)
    human = {
        f"human, {name}": frame[column].to_numpy(int)[task.rows[0]]
        for name, column in (("one vote", "random1"), ("worst vote", "worst"))
    }
    for name, y in {"40% uniform": corrupt_labels(task.y, 0.4, random_state=0)[0], **human}.items():
        plain, right = LogisticRegression(C=0.1, max_iter=200), y == task.y
        ours = sv.ValuedClassifier(estimator=plain).fit(task.X, y, **validation(task))
        models = {
            "plain": deepcopy(plain).fit(task.X, y),
            "cleanlab": cleanlab(deepcopy(plain)).fit(task.X, y),
            "DVRL": ours,
        }
        models["clean rows only"] = plain.fit(task.X[right], y[right])
        scores = {label: "{:.3f} / {:.3f}".format(*judged(model, task).values()) for label, model in models.items()}
        records.append(
            {
                "labels": name,
                "wrong": 1 - right.mean(),
                "AUC, DVRL": roc_auc_score(right, ours.valuator_.values_),
                **scores,
            }
        )
    return pd.DataFrame(records).set_index("labels")
