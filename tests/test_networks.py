"""Whatever plain skorch trains, skvalue trains to the same parameters, and values."""

import pickle
import signal
from copy import deepcopy

import numpy as np
import pytest
import torch
from conftest import noisy
from numpy.testing import assert_allclose
from sklearn import clone
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import roc_auc_score
from skorch import NeuralNet, NeuralNetBinaryClassifier, NeuralNetClassifier, NeuralNetRegressor, callbacks
from skorch.dataset import Dataset, ValidSplit
from skorch.helper import predefined_split
from torch import nn
from torch.utils.data import BatchSampler, SubsetRandomSampler, WeightedRandomSampler, default_collate

import skvalue as sv
from skvalue.adapters.losses import RowLoss
from skvalue.adapters.nets import AnyDataNet
from skvalue.gradients.products import Gradients
from skvalue.runtime.seeding import Seeded

X, Y, WRONG, HELD = noisy(120, n_val=60)
X32 = X.astype(np.float32)


def perceptron(outputs=2, *last, input_dim=5):
    with Seeded(0):
        return nn.Sequential(nn.Linear(input_dim, 8), nn.ReLU(), nn.Linear(8, outputs), *last)


def net(module=None, kind=NeuralNetClassifier, **params):
    settings = {"criterion": nn.CrossEntropyLoss, "max_epochs": 4, "lr": 0.1, "batch_size": 32, "verbose": 0}
    return kind(module or perceptron(), **settings | params)


class Sized(nn.Sequential):
    def __init__(self, input_dim=1):
        super().__init__(nn.Linear(input_dim, 8), nn.BatchNorm1d(8), nn.Dropout(0.2), nn.Linear(8, 2))


class TwoHeads(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.rebuild = perceptron(), nn.Linear(5, 5)

    def forward(self, X):
        return self.body(X), self.rebuild(X)


class FirstHead(NeuralNetClassifier):
    def get_loss(self, y_pred, y_true, *args, **kwargs):
        return super().get_loss(y_pred[0], y_true, *args, **kwargs)


class Focal(nn.Module):
    def forward(self, logits, y):
        losses = nn.functional.cross_entropy(logits, y, reduction="none")
        return (losses * (1 - torch.exp(-losses)) ** 0.5).mean()


class Negating(Dataset):
    def transform(self, X, y):
        return super().transform(-X, y)


def negate(items):
    inputs, labels = default_collate(items)
    return -inputs, labels


NETS = {
    "class weights": lambda: net(criterion__weight=torch.tensor([1.0, 3])),
    "sum": lambda: net(criterion__reduction="sum", lr=0.003),
    "smoothing": lambda: net(criterion__label_smoothing=0.1, optimizer=torch.optim.Adam, lr=0.02),
    "softmax": lambda: net(perceptron(2, nn.Softmax(1)), criterion=nn.NLLLoss),
    "no reduction": lambda: net(criterion=Focal),
    "base class": lambda: net(kind=NeuralNet),
    "base class, logs": lambda: net(perceptron(2, nn.LogSoftmax(1)), NeuralNet, criterion=nn.NLLLoss),
    "one output": lambda: net(perceptron(1), NeuralNetBinaryClassifier, criterion=nn.BCEWithLogitsLoss, lr=0.3),
    "float64": lambda: net(perceptron().double()),
    "tuple": lambda: net(TwoHeads, FirstHead),
    "shape setter": lambda: net(Sized, callbacks=[callbacks.InputShapeSetter()]),
    "early stopping": lambda: net(
        callbacks=[callbacks.EarlyStopping(patience=2, threshold=0.5, load_best=True)], lr=0.3
    ),
    "schedule": lambda: net(
        callbacks=[callbacks.LRScheduler("StepLR", step_size=2), callbacks.GradientNormClipping(1)]
    ),
    "scoring": lambda: net(callbacks=[("auc", callbacks.EpochScoring("roc_auc", on_train=True, use_caching=False))]),
    "freezer": lambda: net(callbacks=[callbacks.Freezer("0.*")], lr=0.3),
    "disabled": lambda: net(callbacks="disable"),
    "predefined": lambda: net(train_split=predefined_split(Dataset(X32[:30], Y[:30]))),
    "sampler": lambda: net(iterator_train__sampler=WeightedRandomSampler(1.0 + Y, 200), train_split=None),
    "transform": lambda: net(dataset=Negating),
    "collate": lambda: net(iterator_train__collate_fn=negate, iterator_valid__collate_fn=negate),
}


def parameters(fitted):
    return nn.utils.parameters_to_vector(fitted.module_.parameters()).detach()


@pytest.mark.parametrize("name", NETS)
@pytest.mark.parametrize("jitter", [0, 1e-7], ids=["equal weights", "all but equal"])
def test_the_parameters_are_plain_skorchs(name, jitter):
    with Seeded(3):
        plain = NETS[name]().fit(X if name == "float64" else X32, Y.astype(np.float32) if name == "one output" else Y)
    ours = AnyDataNet(NETS[name](), 3, 2).fit(X, Y, 1 + jitter * np.arange(120) / 120)
    assert_allclose(parameters(ours.estimator), parameters(plain), atol=1e-5)
    assert ours.estimator.get_params(deep=False).keys() == plain.get_params(deep=False).keys()
    assert not ours.estimator.warm_start


@pytest.mark.parametrize("name", NETS)
def test_any_net_finds_wrong_labels_and_learns_through_them(name):
    assert roc_auc_score(WRONG, -sv.InfluenceFunction(NETS[name](), random_state=0).fit(X, Y, **HELD).values_) > 0.9
    model = sv.ValuedClassifier(sv.LabelAuditor(random_state=0), NETS[name]()).fit(X, np.array(["no", "yes"])[Y])
    assert model.score(HELD["X_val"], np.array(["no", "yes"])[HELD["y_val"]]) > 0.9
    assert_allclose(model.predict_proba(X).sum(axis=1), 1, rtol=1e-5)


@pytest.mark.parametrize("name", ["sum", "no reduction", "class weights", "one output"])
def test_a_weight_counts_as_repeats_do(name):
    estimator, counts = NETS[name]().set_params(batch_size=-1, train_split=None), 1 + np.arange(120) % 3
    weighted = AnyDataNet(estimator, 0, 2).fit(X, Y, counts * 1.0).estimator
    estimator.set_params(lr=estimator.lr / (2 if name == "sum" else 1))
    repeated = AnyDataNet(estimator, 0, 2).fit(X.repeat(counts, 0), Y.repeat(counts)).estimator
    assert_allclose(parameters(weighted), parameters(repeated), atol=0.01 if name == "class weights" else 1e-5)


@pytest.mark.parametrize("kind", [NeuralNet, NeuralNetRegressor])
def test_regression_nets_take_integer_tables(kind):
    X = np.random.default_rng(0).integers(-2, 3, (200, 5))
    y, estimator = X[:, 0] - X[:, 1] / 2, net(nn.Linear(5, 1), kind, criterion=nn.MSELoss)
    assert sv.ValuedRegressor(sv.KCenterSubsampler(0.9), estimator).fit(X, y).score(X, y) > 0.95
    own = sv.TracIn(estimator, self_influence=True, random_state=0).fit(X, y + 20 * (np.arange(200) == 7))
    assert own.values_.argmin() == 7


@pytest.mark.parametrize(
    "module",
    [perceptron(1), perceptron(1, nn.Sigmoid()), perceptron(1, nn.Flatten(0)), TwoHeads, perceptron().double()],
)
def test_bare_modules_get_their_criterion(module):
    fitted = sv.InfluenceFunction(module, random_state=0).fit(X, Y, **HELD)
    assert roc_auc_score(WRONG, -fitted.values_) > 0.9
    assert fitted.loss_curve_.iloc[-1] < 0.45


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize("split", [None, ValidSplit(5, stratified=True)])
def test_a_sampler_names_the_same_rows_when_others_are_left_out(batched, split):
    seen, sampler = set(), SubsetRandomSampler(range(0, 96, 2))

    def collate(items):
        seen.update(float(row[0]) for row, _ in items)
        return default_collate(items)

    draws = {"iterator_train__batch_sampler": BatchSampler(sampler, 16, False), "iterator_train__batch_size": 1}
    estimator = net(train_split=split, iterator_train__collate_fn=collate)
    estimator.set_params(**draws if batched else {"iterator_train__sampler": sampler})
    clone(estimator).fit(X32, Y)
    plain = seen.copy()
    seen.clear()
    sv.TracIn(estimator, random_state=0).fit(X, Y)
    sv.ValuedClassifier(sv.KCenterSubsampler(0.5), estimator).fit(X, Y)
    assert len(seen) > 30
    assert seen <= plain
    with pytest.raises(ValueError, match="sampler names rows by position"):
        sv.DataBanzhaf(estimator).fit(X, Y)


@pytest.mark.parametrize("split", [ValidSplit(5, stratified=True), ValidSplit(0.2, stratified=True)])
@pytest.mark.filterwarnings("ignore:The least populated")
def test_early_stopping_with_rare_classes(split):
    estimator = net(perceptron(3), callbacks=[callbacks.EarlyStopping()], train_split=split)
    for rows in (slice(None), slice(6), slice(3)):
        fitted = AnyDataNet(estimator, 0, 3).fit(X[rows], np.r_[2, Y[1:]][rows])
        assert np.isfinite(fitted.estimator.history[-1, "valid_loss"])


def test_a_pickled_checkpoint_is_a_plain_net_without_the_rows(tmp_path):
    estimator = net(callbacks=[callbacks.Checkpoint(None, f_pickle="net.pkl", dirname=tmp_path)])
    fitted = sv.LearningToReweight(estimator, verbose=1).fit(X, Y, sample_weight=1 + Y, **HELD)
    saved = (tmp_path / "net.pkl").read_bytes()
    assert b"skvalue" not in saved
    assert_allclose(pickle.loads(saved).predict_proba(X32), fitted.net_.predict_proba(X32))


def test_a_trained_module_starts_afresh_in_clones():
    trained = net(max_epochs=20).fit(X32, Y).set_params(max_epochs=1, lr=1e-5)
    game = sv.DataBanzhaf(trained, scoring="neg_log_loss", max_fits=8, auditor=None, random_state=0)
    assert clone(clone(game)).fit(X, Y, **HELD).full_score_ == game.fit(X, Y, **HELD).full_score_ < -0.5
    assert trained.score(HELD["X_val"].astype(np.float32), HELD["y_val"]) > 0.9


@pytest.mark.parametrize("place", ["loading", "callback"])
def test_ctrl_c_is_not_taken_for_an_early_stop(place):
    class Slow(callbacks.Callback):
        def on_epoch_end(self, net, **kwargs):
            if place == "callback":
                signal.raise_signal(signal.SIGINT)

    class Loading(Dataset):
        def __getitem__(self, row):
            if place == "loading" and row == 100:
                raise KeyboardInterrupt
            return super().__getitem__(row)

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            AnyDataNet(net(callbacks=[Slow()], dataset=Loading), 0, 2).fit(X, Y)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, handler)


@pytest.mark.parametrize("setting", ["float64", "inference"])
def test_torchs_global_settings_change_nothing(valuator, setting):
    expected = clone(valuator).fit(X, Y, **HELD)
    torch.set_default_dtype(torch.float64 if setting == "float64" else torch.float32)
    try:
        with torch.inference_mode(setting == "inference"):
            model = sv.ValuedClassifier(valuator, net(lr=0.3)).fit(X, Y, **HELD)
            assert model.score(*HELD.values()) > 0.9
            if hasattr(valuator, "value_samples"):
                assert np.isfinite(model.valuator_.value_samples(X, Y)).all()
    finally:
        torch.set_default_dtype(torch.float32)
    assert np.mean(model.valuator_.flagged_ == expected.flagged_) > 0.95


class Sequences(nn.Module):
    def __init__(self, kind):
        super().__init__()
        attention = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
        self.layer = attention if kind == "attention" else getattr(nn, kind)(4, 4, batch_first=True)
        self.head = nn.Linear(4, 2)

    def forward(self, X):
        states = self.layer(X)
        return self.head((states[0] if isinstance(states, tuple) else states).mean(1))


@pytest.mark.parametrize("kind", ["attention", "LSTM", "GRU"])
def test_all_layers_match_autograd_through_attention_and_recurrence(kind):
    with Seeded(0):
        module, rows, labels = Sequences(kind).eval(), torch.randn(9, 5, 4), torch.arange(9) % 2
    gradients = Gradients(module, RowLoss(nn.CrossEntropyLoss()), "all", rows[:2])
    losses = nn.functional.cross_entropy(module(rows), labels, reduction="none")
    own = [torch.autograd.grad(loss, gradients.parameters, retain_graph=True) for loss in losses]
    own, direction = torch.stack(list(map(nn.utils.parameters_to_vector, own))), gradients.direction(rows, labels)
    assert_allclose(direction, own.mean(0), atol=1e-5)
    assert_allclose(gradients.products(rows, labels, direction[None])[1][:, 0], own @ direction, atol=1e-5)
    assert_allclose(gradients.square_norms(rows, labels), own.square().sum(1), rtol=1e-3)
    jacobian = [torch.autograd.grad(logit, gradients.parameters, retain_graph=True) for logit in module(rows).flatten()]
    jacobian = torch.stack(list(map(nn.utils.parameters_to_vector, jacobian)))
    bends = torch.block_diag(*(p.diag() - p.outer(p) for p in module(rows).softmax(1).detach()))
    assert_allclose(
        gradients.curvature(rows, labels)(direction), jacobian.T @ bends @ jacobian @ direction / 9, atol=1e-5
    )


def test_a_trained_net_is_valued_at_the_checkpoints_of_its_own_run():
    own = net(callbacks=[sv.CheckpointSelector(*HELD.values(), 4)], train_split=None).fit(X32, Y)
    before, selector, module = parameters(own).clone(), own.callbacks[0], perceptron()
    fitted, expected = clone(sv.CheckSelSubsampler(FrozenEstimator(own), centre=False)).fit(X, Y, **HELD), 0

    def factors(X, y):
        hidden = module[:2](torch.tensor(X).float()).detach()
        return np.c_[hidden, np.ones(len(y))], module[2](hidden).softmax(1).detach().numpy() - np.eye(2)[y]

    for checkpoint, weight in zip(selector.checkpoints_, selector.weights_, strict=True):
        module.load_state_dict(checkpoint.state)
        (a, b), (c, d) = factors(X, Y), factors(*HELD.values())
        expected += weight * (a @ c.T * (b @ d.T)).mean(axis=1)
    assert_allclose(fitted.values_, expected, atol=1e-4)
    assert (fitted.n_fits_, len(own.history), fitted.residual_) == (0, 4, selector.residual_)
    assert torch.equal(parameters(own), before)


@pytest.mark.parametrize("kind", [sv.TracIn, sv.InfluenceFunction, sv.CheckSelSubsampler, sv.GraNdSubsampler])
def test_a_trained_net_or_module_needs_no_checkpoints(kind):
    own = net(perceptron(3), max_epochs=10).fit(X32, 2 * Y)  # the rows lack class 1
    held, served = HELD | {"y_val": 2 * HELD["y_val"]}, deepcopy(own.module_).requires_grad_(False)
    first, second = (
        kind(FrozenEstimator(part), layers="all", random_state=0).fit(X, 2 * Y, **held) for part in (own, served)
    )
    assert roc_auc_score(WRONG, -first.values_) > 0.9
    assert_allclose(first.values_, second.values_, atol=1e-5)
    assert first.n_fits_ == 0


@pytest.mark.parametrize(
    ("valuator", "message"),
    [
        (sv.TracIn(FrozenEstimator(net())), "has not been trained"),
        (sv.MentorNet(FrozenEstimator(perceptron())), "steers a network's training"),
        (sv.CheckSelSubsampler(FrozenEstimator(perceptron()), assignment="neighbour"), "CheckpointSelector"),
        (sv.MentorNet(curriculum="learned"), "known to be right"),
    ],
)
def test_what_cannot_work_is_named(valuator, message):
    with pytest.raises(ValueError, match=message):
        valuator.fit(X, Y)
