"""Datasets and dicts of inputs give what arrays give, and are never gathered."""

import pickle
import tracemalloc

import numpy as np
import pytest
import torch
from conftest import flip, noisy
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import clone
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV
from skorch.helper import SliceDataset, SliceDict
from test_gradients import convnet
from test_networks import net, perceptron
from torch import nn
from torch.utils.data import Dataset, IterableDataset, TensorDataset

import skvalue as sv
from skvalue.data.records import Records
from skvalue.gradients import products
from skvalue.runtime.seeding import Seeded

KINDS = [sv.CheckSelSubsampler, sv.TracIn, sv.InfluenceFunction, sv.GraNdSubsampler]
KINDS += [sv.LearningToReweight, sv.MentorNet, sv.HOSTCPSubsampler]


def dataset(X, y):
    return TensorDataset(torch.tensor(X), torch.tensor(y))


def images(n, seed=0):
    rng, y = np.random.default_rng(seed), np.arange(n) % 3
    return rng.normal(size=(n, 1, 8, 8)) + 2 * (np.arange(8) // 3 == y[:, None])[:, None, None], y


def tokens(n, seed=0):
    """Each class has words of its own; 0 is padding."""
    rng, y = np.random.default_rng(seed), np.arange(n) % 2
    mask = np.arange(8) < rng.integers(4, 9, (n, 1))
    return {"ids": mask * (1 + y[:, None] + 2 * rng.integers(6, size=(n, 8))), "mask": mask}, y


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.head = nn.Embedding(13, 8), nn.Linear(8, 2)

    def forward(self, ids, mask=None):
        mask = ids > 0 if mask is None else mask
        return {"logits": self.head((self.words(ids) * mask[..., None]).sum(1) / mask.sum(1, keepdim=True))}


@pytest.mark.parametrize("kind", KINDS)
def test_a_dataset_of_images_is_valued_as_the_array_is(kind, monkeypatch):
    (X, y), held = images(90), images(45, 1)
    y, valuator = flip(y)[0], kind(convnet(), max_iter=3, random_state=0)
    expected = clone(valuator).fit(X, y, X_val=held[0], y_val=held[1])
    monkeypatch.setattr(products, "BLOCK_CELLS", 1)
    fitted = pickle.loads(pickle.dumps(valuator.fit(dataset(X, y), X_val=dataset(*held))))
    assert_allclose(fitted.values_, expected.values_, rtol=1e-3, atol=1e-5)
    assert_array_equal(fitted.sample_indices_, expected.sample_indices_)
    assert_allclose(fitted.value_samples(dataset(X, y)), expected.values_, rtol=1e-3, atol=1e-5)
    assert fitted.explain(dataset(*held))["position"].equals(expected.explain(*held)["position"])
    if hasattr(fitted, "select"):
        assert_array_equal(fitted.select(dataset(X, y), X_val=dataset(*held)), expected.sample_indices_)


@pytest.mark.parametrize("valuator", [sv.LabelAuditor(), sv.KNNShapley(features="encoded"), sv.TracIn(perceptron())])
def test_a_table_in_any_wrapping_is_the_same_table(valuator):
    X, y, _, _ = noisy(150)
    X, valuator = X.astype(np.float32), clone(valuator).set_params(random_state=0)
    expected = clone(valuator).fit(X, y)
    for data in ((dataset(X, y),), (dataset(X, 0 * y), y), (SliceDataset(dataset(X, y)), y), (torch.tensor(X), y)):
        assert_allclose(valuator.fit(*data).values_, expected.values_, atol=1e-4)
        assert_array_equal(valuator.flagged_, expected.flagged_)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("form", [dict, SliceDict, lambda ids, mask: ids], ids=["dict", "SliceDict", "ids alone"])
def test_tokens_are_audited_as_the_network_sees_them(kind, form):
    (X, y), (X_val, y_val) = tokens(240), tokens(60, 1)
    labels, wrong = flip(y)
    fitted = kind(Reader, max_iter=12, random_state=0).fit(form(**X), labels, X_val=form(**X_val), y_val=y_val)
    assert roc_auc_score(wrong, -fitted.values_) > 0.8
    assert np.mean(fitted.flagged_ == wrong) > 0.9


def pad(items):
    return nn.utils.rnn.pad_sequence([ids for ids, _ in items], True), torch.tensor([label for _, label in items])


class Sentences(Dataset):
    def __init__(self, X, y):
        self.rows = [(torch.tensor(ids[mask]), label) for ids, mask, label in zip(*X.values(), y, strict=True)]

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, row):
        return self.rows[row]


class Logits(Reader):
    def forward(self, ids, mask=None):
        return super().forward(ids, mask)["logits"]


def test_rows_of_any_length_go_through_the_users_collate_function():
    X, y = tokens(200)
    labels, wrong = flip(y)
    estimator = net(Logits, iterator_train__collate_fn=pad, train_split=None, lr=1)
    fitted = sv.CheckSelSubsampler(estimator, random_state=0).fit(Sentences(X, labels))
    assert wrong[fitted.sample_indices_].mean() < 0.03


@pytest.mark.parametrize("way", [sv.ValuedClassifier, sv.make_pipeline])
def test_a_net_trains_on_the_corrected_rows_of_a_dataset_or_a_dict(way):
    (X, y), held = images(150), images(90, 1)
    model = way(sv.TracIn(convnet(), max_iter=4, random_state=0), net(convnet(), lr=0.03)).fit(dataset(X, flip(y)[0]))
    assert np.mean(model.predict(dataset(*held)) == held[1]) > 0.9
    (X, y), model = tokens(200), way(sv.CheckSelSubsampler(Reader, subset_size=0.5, random_state=0), net(Logits, lr=1))
    assert model.fit(X, flip(y)[0]).score(*tokens(60, 1)) > 0.9
    assert GridSearchCV(model, {}, cv=2, refit=False).fit(SliceDict(**X), y).best_score_ > 0.8


class Drawn(Dataset):
    """Images that exist only while they are read, with a random transform."""

    def __init__(self, n):
        self.n = n

    def __len__(self):
        return self.n

    def __getitem__(self, row):
        image = np.random.default_rng(row).random((1, 96, 96), np.float32) + row % 2
        return image + float(torch.rand(1)) / 10, row % 2


def test_a_dataset_is_never_gathered_and_its_transforms_are_seeded(monkeypatch):
    monkeypatch.setattr(products, "BLOCK_CELLS", 2**19)
    with Seeded(0):
        module = nn.Sequential(nn.AvgPool2d(24), nn.Flatten(), nn.Linear(16, 2))
    valuator, state = (
        sv.TracIn(module, max_iter=1, n_checkpoints=2, auditor=None, random_state=0),
        torch.get_rng_state(),
    )
    assert_array_equal(*(valuator.fit(Drawn(60), X_val=Drawn(20)).values_ for _ in range(2)))
    assert torch.equal(torch.get_rng_state(), state)
    tracemalloc.start()
    valuator.fit(Drawn(2000), X_val=Drawn(20))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2000 * 96 * 96 * 4 / 2


def test_a_sketch_keeps_distances():
    rows = np.random.default_rng(0).normal(size=(40, 3, 20, 20))
    sketch = Records.of(rows).sketch()
    assert_allclose(
        *(np.linalg.norm((part[1:] - part[0]).reshape(39, -1), axis=1) for part in (sketch, rows)), rtol=0.2
    )


@pytest.mark.parametrize("perturbation", [0.5, np.negative])
def test_a_dataset_can_be_perturbed(perturbation):
    (X, y), valuator = images(60), sv.TracIn(convnet(), objective="robustness", max_iter=2, random_state=0)
    valuator.set_params(perturbation=perturbation)
    assert_allclose(clone(valuator).fit(dataset(X, y)).values_, valuator.fit(X, y).values_, atol=1e-6)


class Stream(IterableDataset):
    def __iter__(self):
        yield from dataset(*images(9))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ((Stream(),), "IterableDataset"),
        ((TensorDataset(torch.zeros(9, 2)),), "no labels"),
        ((TensorDataset(*torch.zeros(3, 9, 2)),), "3 things a row"),
        (({"a": np.zeros((9, 2)), "b": np.zeros(8)}, np.arange(9) % 2), "one entry for each row"),
        ((dataset(np.full((9, 5), np.nan), np.arange(9) % 2),), "numeric and complete"),
    ],
)
def test_bad_records_are_named(data, message):
    with pytest.raises(ValueError, match=message):
        sv.TracIn(perceptron()).fit(*data)


def test_x_val_needs_the_form_of_x():
    (X, y), (words, labels) = images(30), tokens(30)
    for data, X_val in ((X, y), X[:, :, :5]), ((X, y), dataset(X, y)), ((words, labels), {"ids": words["ids"]}):
        with pytest.raises(ValueError, match="in the same form"):
            sv.TracIn(convnet()).fit(*data, X_val=X_val, y_val=data[1])
