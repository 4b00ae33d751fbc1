"""CIFAR-10N: real human label errors, with a convolutional net and with pretrained features."""

import io
from copy import deepcopy
from functools import cache

import numpy as np
import pandas as pd
import torch
from data import averaged, judged, local, split, timed, validation
from noise import cleanlab, noisy_task
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from subsets import random_rows
from torch import nn
from torch.nn import functional as F

import skvalue as sv
from skvalue.datasets import corrupt_labels
from skvalue.gradients.networks import make_net, train
from skvalue.gradients.objectives import Judges


@cache
def cifar():
    frame = pd.read_parquet(local("cifar10n.parquet")).query("split == 'train'")[:8000]
    pixels = np.stack([Image.open(io.BytesIO(jpeg)) for jpeg in frame["jpeg"]]).transpose(0, 3, 1, 2) / 255
    return np.ascontiguousarray((pixels - 0.45) / 0.225, np.float32), frame


def convnet():
    torch.manual_seed(0)
    widths = zip((3, 16, 32), (16, 32, 64), strict=True)
    blocks = [
        layer
        for a, b in widths
        for layer in (nn.Conv2d(a, b, 3, padding=1), nn.MaxPool2d(2), nn.BatchNorm2d(b), nn.ReLU())
    ]
    return nn.Sequential(*blocks, nn.Flatten(), nn.Linear(1024, 64), nn.ReLU(), nn.Linear(64, 10))


def trained(module, X, y, epochs=None):
    """A network trained just as the gradient methods train theirs, with nothing watching."""
    net = make_net(module, X, len(y), y.max() + 1, epochs, "cpu")
    train(net, X, y, np.ones(len(y)), [], 0)
    return net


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


def cifar_convnet():
    """A three-layer convolutional net on 5,000 CIFAR-10N images with the worst human votes (40% wrong), and 500
    validation rows. The same net is then trained from scratch on each subset, for about 300 steps, as it is and
    regularised by dropout of one half."""
    images, frame = cifar()
    task, records = split(images, frame["label"].to_numpy(int), 0, n=5000, n_val=500, scale=False), []
    y = frame["worst"].to_numpy(int)[task.rows[0]]
    sampler = sv.CheckSelSubsampler(convnet(), max_iter=8, random_state=0).fit(task.X, y, **validation(task))
    subsets = [("all rows", np.arange(5000))]
    for share in (0.2, 0.5):
        subsets += [(f"random {share:.0%}", rows) for rows in random_rows(5000, int(5000 * share), 1)]
        subsets.append(
            (f"CheckSel {share:.0%}", sampler.set_params(subset_size=share).select(task.X, y, **validation(task)))
        )
    for name, rows in subsets:
        record = {"subset": name, "wrong labels": np.mean(y[rows] != task.y[rows])}
        for label, dropout in ("", 0.0), (", dropout", 0.5):
            module = convnet()
            module.insert(-3, nn.Dropout(dropout))
            net = trained(module, task.X[rows], y[rows], max(8, 20_000 // len(rows)))
            record |= {key + label: score for key, score in judged(net, task).items()}
        records.append(record)
    return averaged(records, "subset")


def gradient_costs():
    """Seconds for 4,000 rows and 200 validation rows: USPS with the built-in network, and CIFAR-10 with the
    convolutional net for ten epochs. Captum's `TracInCPFast` reads the same ten checkpoints from memory, in batches of
    500, and leaves out the bias; skvalue's time includes the validation gradients."""
    from captum.influence import TracInCPFast

    images, frame = cifar()
    pictures, columns = split(images, frame["label"].to_numpy(int), 0, n=4000, scale=False), {}
    for name, task, module, epochs in (
        ("perceptron", noisy_task("usps", n=4000), None, None),
        ("convolutional", pictures, convnet(), 10),
    ):
        repeats, held = 3 if module is None else 1, validation(task)
        sampler = sv.CheckSelSubsampler(module, max_iter=epochs, random_state=0)
        tracin = sv.TracIn(module, max_iter=2, random_state=0).fit(task.X, task.y, **held)
        (X, y), (X_val, y_val) = (
            map(torch.tensor, tracin._read_rows(*rows)) for rows in ((task.X, task.y), held.values())
        )
        model = deepcopy(tracin.net_.module_).eval()

        def load(model, checkpoint):
            model.load_state_dict(checkpoint.state)
            return checkpoint.learning_rate

        rows, loss = torch.utils.data.TensorDataset(X, y), nn.CrossEntropyLoss(reduction="sum")
        captum = TracInCPFast(model, model[-1], rows, tracin.checkpoints_, load, loss, 500, vectorize=True)
        judges, meter = Judges(X_val.numpy(), y_val.numpy(), np.ones(len(y_val)), None, {}, {"loss": 1}), tracin._meter
        theirs, captum_seconds = timed(lambda: captum.influence((X_val, y_val)).mean(0), repeats)
        ours, seconds = timed(lambda: meter.measure(X, y, meter.directions([judges], "cpu"), "cpu")[:, 0], repeats)
        with torch.no_grad():
            inference = timed(lambda: [model(batch) for batch in X.split(200)], 3)[1]
        columns[name] = {
            "training alone": timed(lambda: trained(module, X.numpy(), task.y, epochs), repeats)[1],
            "CheckSelSubsampler.fit": timed(lambda: sampler.fit(task.X, task.y, **held), repeats)[1],
            "ten inference passes": 10 * inference,
            "TracIn values, skvalue": seconds,
            "TracIn values, Captum": captum_seconds,
            "correlation of the two": np.corrcoef(ours, theirs.detach())[0, 1],
        }
    return pd.DataFrame(columns).rename_axis("seconds")
