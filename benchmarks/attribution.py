"""How well values predict what a network learns from unseen halves of its rows, beside dattri's TRAK."""

import contextlib
import io
from copy import deepcopy
from functools import partial
from itertools import product

import numpy as np
import torch
from data import averaged, timed, validation
from nets import convnet, fashion, perceptron, quick, recipe
from scipy.stats import spearmanr
from sklearn.frozen import FrozenEstimator
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

import skvalue as sv
from skvalue.metrics.curves import _subset_scorer


def trak(module, task, dimensions):
    """Each validation row's scores, which are for its margin, count by the slope of its loss in that margin."""
    from dattri.algorithm.trak import TRAKAttributor
    from dattri.task import AttributionTask

    def log_chance(parameters, row):
        return -F.cross_entropy(torch.func.functional_call(module, parameters, row[0][None]), row[1][None])

    def margin(parameters, row):
        return (logs := log_chance(parameters, row)) - torch.log(1e-7 - torch.expm1(logs))

    module = deepcopy(module).eval()
    rows, judges = (TensorDataset(*map(torch.tensor, part)) for part in ((task.X, task.y), validation(task).values()))
    attributor = TRAKAttributor(
        AttributionTask(margin, module, module.state_dict()),
        lambda parameters, row: log_chance(parameters, row).exp(),
        {"proj_dim": dimensions, "device": "cpu"},
        regularization=1e-3,
    )
    with contextlib.redirect_stderr(io.StringIO()):
        scores = attributor.attribute(DataLoader(judges, 500), DataLoader(rows, 500))
    slopes = -torch.expm1(-F.cross_entropy(module(judges.tensors[0]), judges.tensors[1], reduction="none"))
    return (scores @ slopes).detach().numpy()


def attribution():
    """`datamodeling_score` over 200 halves of 1,000 Fashion-MNIST images, by the log loss on 500 validation rows; its
    standard error is about 0.07. Every method reads one trained net, and seconds are for the values alone, at their
    best of two runs. The perceptron sees 14 by 14 pixels. TRAK's scores for each validation row's margin are weighted
    by the slope of that row's loss."""
    records = []
    for name in ("perceptron", "convolutional"):
        task = fashion(5, 1000, 500)
        if name == "perceptron":
            task.X, task.X_val = (X[:, 0, ::2, ::2].reshape(len(X), -1).copy() for X in (task.X, task.X_val))
        net = recipe(perceptron(196), 20) if name == "perceptron" else recipe(quick(convnet((1, 28, 28))), 8)
        held, trained = validation(task), deepcopy(net)
        trained.set_params(callbacks=[*net.callbacks, sv.CheckpointSelector(*held.values(), rule="even")])
        trained.fit(task.X, task.y).module_.to(memory_format=torch.contiguous_format)

        def ours(kind, **params):
            return lambda: kind(FrozenEstimator(trained), auditor=None, **params).fit(task.X, task.y, **held).values_

        methods = {f"TRAK, {d:,} dimensions": partial(trak, trained.module_, task, d) for d in (512, 2048)}
        for kind, layers in product((sv.InfluenceFunction, sv.TracIn), ("last", "all")):
            methods[f'{kind.__name__}, layers="{layers}"'] = ours(kind, layers=layers)
        # These are the halves of datamodeling_score, which would train on them again for each method.
        masks = np.random.default_rng(1).permuted(np.tile(np.arange(1000) < 500, (200, 1)), axis=1)
        scores = _subset_scorer(net, task.X, task.y, *held.values(), "neg_log_loss", 2, 1)(list(masks))
        for method, work in methods.items():
            values, seconds = timed(work, 2)
            records.append({"method": method, name: spearmanr(masks @ values, scores)[0], f"{name}, s": seconds})
    return averaged(records, "method")
