"""What subsets and reweighting do for a convolutional net, and what they cost."""

from copy import deepcopy
from itertools import product

import numpy as np
import pandas as pd
import torch
from data import averaged, digit_domains, judged, paired, split, timed, validation
from nets import convnet, perceptron, pictures, quick, recipe, student
from noise import noisy_task
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from torch import nn

import skvalue as sv
from skvalue.adapters.fitting import fit_weighted
from skvalue.datasets import corrupt_labels
from skvalue.gradients.simsel import Offer, diverse_subset


class NoNetwork(sv.KCenterSubsampler):
    """CheckSel's selection with the network's part removed: it sees the pixels, and the audit of those."""

    def _choose(self, problem, rows, values, size):
        points, strata = problem.embedding[rows], problem.folds.strata[rows]
        offer = Offer(points, points, problem.codec.matrix(problem.y[rows]), strata, len(rows), np.bincount(strata))
        return diverse_subset("refined", lambda some: points[some], offer, size, problem.seed, "cpu")


def subsets_of(task, size, seed, source=None):
    """Yield each way's name and rows. With a ``source``, the checkpoints are from a run on that."""
    data, held = (task.X, task.y), validation(task)
    selector = sv.CheckpointSelector(*((part[-300:] for part in source) if source else held.values()))
    net = recipe(quick(convnet(task.X.shape[1:], seed)), 8, decay=False, callbacks=[selector])
    net = FrozenEstimator(net.fit(*((part[:-300] for part in source) if source else data)))
    yield "random", np.random.default_rng(seed).choice(len(task.y), size, replace=False)
    for auditor, suffix in (None, ", no auditor"), ("auto", ""):
        settings = {"subset_size": size, "auditor": auditor, "random_state": seed}
        yield f"no network{suffix}", NoNetwork(**settings).fit(*data, **held).sample_indices_
        sampler = sv.CheckSelSubsampler(net, **settings)
        yield (
            f"CheckSel{suffix}",
            sampler.fit(*source).select(*data, **held) if source else sampler.fit(*data, **held).sample_indices_,
        )


def convnet_subsets():
    """Accuracy / log loss of a three-layer convolutional net, trained from scratch for 200 steps on a tenth of 5,000
    images; means over three draws of the rows, with 300 validation rows. CIFAR-10N has the worst human votes, of which
    40% are wrong. "No network" is CheckSel's own selection on the pixels, without values, checkpoints or hidden
    features. In transfer, 100 of 4,000 USPS digits are chosen with checkpoints from 5,000 of MNIST."""
    records, names = [], ("Fashion-MNIST", "Fashion-MNIST, 20% wrong", "CIFAR-10", "CIFAR-10N")
    for name, seed in product((*names, "MNIST to USPS", "MNIST to USPS, 20% wrong"), range(5, 8)):
        if name in names:
            task, source = pictures(name, seed), None
        else:
            source, target = ((X[:5300].reshape(-1, 1, 16, 16), y[:5300]) for X, y in digit_domains())
            task = split(*target, seed, n=4000, n_val=300, scale=False)
            task.y = corrupt_labels(task.y, 0.2, random_state=seed)[0] if "wrong" in name else task.y
        for way, rows in subsets_of(task, 100 if source else 500, seed, source):
            scores = judged(student(task, rows, seed + 10), task)
            records += [
                {"data": key, "way": way} | scores for key in (name, "mean of the first four")[: 2 - bool(source)]
            ]
    return paired(records, "data").sort_index(key=lambda keys: keys.str.startswith("mean"), kind="stable")


def subset_search():
    """A search over 20 settings (five learning rates, two batch sizes, dropout or none) of the convolutional net on
    6,000 Fashion-MNIST images, for five epochs each, scored on 1,000 validation rows; the best is then trained on all
    the rows. Seconds include the choosing and that final fit. Means over two draws."""
    records = []
    for seed in (5, 6):
        task = pictures("Fashion-MNIST", seed, 6000, 1000)
        grid = {"lr": [3e-4, 1e-3, 3e-3, 1e-2, 3e-2], "batch_size": [32, 128], "module__dropout": [0.0, 0.3]}
        net = recipe(lambda dropout=0.0: quick(convnet((1, 28, 28), seed, dropout)), 5)
        sampler = sv.CheckSelSubsampler(net, subset_size=0.1, random_state=seed)

        def search(choose):
            rows = choose()
            X, y = np.r_[task.X[rows], task.X_val], np.r_[task.y[rows], task.y_val]
            folds = PredefinedSplit(np.r_[np.full(len(rows), -1), np.zeros(1000)])
            best = GridSearchCV(net, grid, cv=folds, refit=False).fit(X, y).best_params_
            return deepcopy(net).set_params(**best).fit(task.X, task.y)

        for way, choose in {
            "all rows": lambda: np.arange(6000),
            "CheckSel's tenth": lambda: sampler.fit(task.X, task.y, **validation(task)).sample_indices_,
            "a random tenth": lambda: np.arange(600),
        }.items():
            torch.manual_seed(seed)
            model, seconds = timed(lambda: search(choose))
            records.append({"searched on": way, **judged(model, task), "seconds": seconds})
    return averaged(records, "searched on")


def robust_nets():
    """Accuracy / log loss of the convolutional net after twelve epochs on 5,000 images, with 300 validation rows; one
    draw. MentorNet and Learning to Reweight give their own `net_`. DVRL gives weights and labels to train it with: from
    the pixels, or from the hidden features of a net that was trained for three epochs."""
    records = []
    for name in ("Fashion-MNIST, 40% wrong", "CIFAR-10, 40% wrong", "CIFAR-10N", "Fashion-MNIST"):
        task = pictures(name, 5)
        data, held, right = (task.X, task.y), validation(task), task.y == task.gold

        def net(epochs=12):
            return recipe(quick(convnet(task.X.shape[1:], 5)), epochs)

        body = net(3).fit(*data).module_[:-1].eval()
        with torch.no_grad():
            hidden, hidden_val = (body(torch.tensor(X)).numpy() for X in (task.X, task.X_val))
        weights = sv.DVRLWeighter(random_state=0).fit(hidden, task.y, X_val=hidden_val, y_val=task.y_val).sample_weight_
        models = {"plain": net().fit(*data)}
        for way, method in {
            "MentorNet": sv.MentorNet(),
            "MentorNet, predefined": sv.MentorNet(curriculum="predefined"),
            "Learning to Reweight": sv.LearningToReweight(),
        }.items():
            models[way] = method.set_params(estimator=net(), auditor=None, random_state=0).fit(*data, **held).net_
        models["DVRL, pixels"] = sv.ValuedClassifier(estimator=net()).fit(*data, **held)
        models["DVRL, features"] = fit_weighted(net(), *data, weights, np.arange(10), 0)
        models["right rows only"] = net().fit(task.X[right], task.y[right])
        records += [{"method": way, "way": name} | judged(model, task) for way, model in models.items()]
    return paired(records, "method")


def gradient_costs():
    """Seconds for 4,000 rows, 200 validation rows and ten epochs: USPS with a perceptron, and CIFAR-10 with the
    convolutional net. skvalue lays images out with their channels last where it cuts the batches itself, which a net
    with callbacks, such as a schedule, rules out. Captum's `TracInCPFast` reads the same ten checkpoints from memory,
    in batches of 500, and leaves out the bias."""
    from captum.influence import TracInCPFast

    digits, columns = noisy_task("usps", n=4000), {}
    digits.X, digits.X_val = digits.X.astype(np.float32), digits.X_val.astype(np.float32)
    for name, task, module in (
        ("perceptron", digits, perceptron(50)),
        ("convolutional", pictures("CIFAR-10", 5, 4000, 200), convnet()),
    ):
        data, held, seconds = (task.X, task.y), validation(task), {}
        for label, decay in ("", False), (", with a schedule", True):
            net = recipe(module, 10, decay)
            sampler = sv.CheckSelSubsampler(net, random_state=0)
            seconds[f"plain skorch{label}"] = timed(lambda: deepcopy(net).fit(*data), 2)[1]
            seconds[f"CheckSelSubsampler.fit{label}"] = timed(lambda: sampler.fit(*data, **held), 2)[1]
        selector = sv.CheckpointSelector(*held.values(), rule="even")
        net = recipe(deepcopy(module), 2, callbacks=[selector]).fit(*data)
        tracin, model = sv.TracIn(FrozenEstimator(net), auditor=None), deepcopy(net.module_).eval()

        def load(model, checkpoint):
            model.load_state_dict(checkpoint.state)
            return checkpoint.learning_rate

        rows, loss = torch.utils.data.TensorDataset(*map(torch.tensor, data)), nn.CrossEntropyLoss(reduction="sum")
        captum = TracInCPFast(model, model[-1], rows, selector.checkpoints_, load, loss, 500, vectorize=True)
        ours, seconds["TracIn.fit, frozen"] = timed(lambda: tracin.fit(*data, **held).values_, 2)
        theirs, seconds["Captum"] = timed(lambda: captum.influence(tuple(map(torch.tensor, held.values()))).mean(0), 2)
        columns[name] = seconds | {"correlation of the two": np.corrcoef(ours, theirs.detach())[0, 1]}
    return pd.DataFrame(columns).rename_axis("seconds")
