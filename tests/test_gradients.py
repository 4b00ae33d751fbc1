from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import blobs, curve, flip, noisy
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from scipy.special import entr
from sklearn import clone
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss, mean_squared_error, pairwise_distances, roc_auc_score
from sklearn.svm import SVC, SVR
from skorch import NeuralNetBinaryClassifier, NeuralNetClassifier
from torch import nn

import skvalue as sv
from skvalue.adapters import feeds
from skvalue.adapters.losses import RowLoss
from skvalue.gradients import hostcp
from skvalue.gradients.products import Gradients
from skvalue.gradients.pursuit import fit_atoms, least_useful
from skvalue.runtime.seeding import Seeded
from skvalue.selection import refine
from skvalue.selection.facility import facility_location
from skvalue.selection.k_center import farthest_first

SUBSAMPLERS = [sv.CheckSelSubsampler, sv.GraNdSubsampler, sv.HOSTCPSubsampler, sv.KCenterSubsampler]


def convnet(n_classes=3):
    with Seeded(0):
        layers = (
            nn.Conv2d(1, 6, 3),
            nn.BatchNorm2d(6),
            nn.ReLU(),
            nn.Flatten(),
            nn.Dropout(0.1),
            nn.Linear(216, n_classes),
        )
    return nn.Sequential(*layers)


def row_gradients(module, X, y, parameters):
    losses = nn.functional.cross_entropy(module.eval()(torch.as_tensor(X)), torch.as_tensor(y), reduction="none")
    rows = (torch.autograd.grad(loss, parameters, retain_graph=True) for loss in losses)
    return torch.stack([torch.cat([part.flatten() for part in row]) for row in rows])


@pytest.mark.parametrize("layers", ["last", "all"])
@pytest.mark.parametrize(("reduction", "cells"), [("mean", 2**19), ("sum", 1)])
def test_products_match_autograd(layers, reduction, cells, monkeypatch):
    monkeypatch.setattr(feeds, "CHUNK_CELLS", cells)
    module, X, y = convnet(), torch.randn(40, 1, 8, 8), torch.arange(40) % 3
    gradients = Gradients(module, RowLoss(nn.CrossEntropyLoss(reduction=reduction)), layers, X[:2])
    direction = gradients.direction(X, y)
    found = direction, gradients.products(X, y, direction[None])[1][:, 0], gradients.square_norms(X, y)
    assert module.training
    rows = row_gradients(module, X, y, gradients.parameters)
    for ours, expected in zip(found, (rows.mean(0), rows @ rows.mean(0), rows.square().sum(1)), strict=True):
        assert_allclose(ours.detach(), expected, rtol=1e-3, atol=1e-4)


def test_tracin_is_its_definition():
    X, y, _, held = noisy(30, 3, n_val=20)
    module = nn.Sequential(nn.Linear(5, 8), nn.Tanh(), nn.Linear(8, 3))
    fitted, expected, own = sv.TracIn(module, max_iter=6, n_checkpoints=3, random_state=0).fit(X, y, **held), 0, 0
    alone = clone(fitted).set_params(self_influence=True).fit(X, y, **held)
    for checkpoint in fitted.checkpoints_:
        module.load_state_dict(checkpoint.state)
        rows, judges = (
            row_gradients(module, a.astype("f"), b, list(module[2].parameters())) for a, b in ((X, y), held.values())
        )
        expected += checkpoint.learning_rate * rows.numpy() @ judges.numpy().mean(axis=0)
        own -= checkpoint.learning_rate * rows.square().sum(1).numpy()
    assert [checkpoint.step for checkpoint in fitted.checkpoints_] == [0, 2, 4]
    assert_allclose(fitted.values_, expected, rtol=1e-3, atol=1e-7)
    assert_allclose(alone.value_samples(X, y), own, rtol=1e-3)


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_influence_matches_leave_one_out_refits(n_classes):
    X, y = blobs(450, n_classes, sep=0.7) if n_classes else curve(450)
    model, rows = LogisticRegression(tol=1e-10, max_iter=1000) if n_classes else Ridge(), np.arange(300)

    def loss(rows):
        model.fit(X[rows], y[rows])
        measure, predict = (log_loss, model.predict_proba) if n_classes else (mean_squared_error, model.predict)
        return measure(y[300:], predict(X[300:]))

    rises = np.array([loss(np.delete(rows, row)) for row in range(40)]) - loss(rows)
    values = sv.InfluenceFunction(model).fit(X[:300], y[:300], X_val=X[300:], y_val=y[300:]).values_[:40]
    assert np.linalg.norm(values - rises) < 0.15 * np.linalg.norm(rises)


@pytest.mark.parametrize("kind", [sv.CheckSelSubsampler, sv.TracIn, sv.InfluenceFunction, sv.LearningToReweight])
@pytest.mark.parametrize("layers", ["last", "all"])
def test_old_and_new_wrong_labels_are_found(kind, layers):
    X, y, wrong, held = noisy(500, n_val=150)
    fitted = kind(layers=layers, max_iter=8, random_state=0).fit(X[:300], y[:300], **held)
    assert roc_auc_score(wrong[:300], -fitted.values_) > 0.85
    assert roc_auc_score(wrong[300:], -fitted.value_samples(X[300:], y[300:])) > 0.85
    assert_allclose(fitted.value_samples(X[:300], y[:300]), fitted.values_, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("layers", ["last", "all"])
def test_checksel_charges_rows_for_their_own_errors(layers):
    X, y, _, held = noisy(400, 4, n_val=60, sep=1)
    plain, charged = (
        sv.CheckSelSubsampler(nn.Linear(5, 4), layers=layers, max_iter=8, error_penalty=penalty, random_state=0)
        for penalty in (0, None)
    )
    charged.set_params(estimator=plain.fit(X, y, **held).estimator).fit(X, y, **held)
    module, errors = nn.Linear(5, 4), 0
    for checkpoint, weight in zip(plain.checkpoints_, plain.checkpoint_weights_, strict=True):
        module.load_state_dict(checkpoint.state)
        errors += weight * ((module(torch.tensor(X).float()).softmax(1).detach().numpy() - np.eye(4)[y]) ** 2).sum(1)
    expected = plain.values_ - 2 * plain.values_.std() * (errors - np.median(errors)) / errors.std()
    assert_allclose(charged.values_, expected, atol=1e-3 * expected.std())
    assert_allclose(charged.value_samples(X[:5], y[:5]), expected[:5], atol=1e-3 * expected.std())


def test_the_error_penalty_finds_wrong_labels_and_is_off_under_a_shift():
    def values(X, y, **held):
        return [sv.CheckSelSubsampler(error_penalty=p, random_state=0).fit(X, y, **held).values_ for p in (None, 0)]

    X, y = load_digits(return_X_y=True)
    labels, wrong = flip(y[:600])
    charged, plain = (roc_auc_score(wrong, -found) for found in values(X[:600], labels))
    assert charged > max(plain, 0.97)
    assert_array_equal(*values(X[:400], y[:400], X_val=16 - X[400:600], y_val=y[400:600]))


def test_reweighting_trains_a_better_net_through_noise():
    X, y = blobs(700, sep=1.5)
    labels = np.where(np.random.default_rng(0).random(400) < 0.7, 1, y[:400])
    module = nn.Sequential(nn.Linear(5, 16), nn.ReLU(), nn.Linear(16, 2))
    held = {"X_val": X[400:500], "y_val": y[400:500]}
    nets = (
        kind(module, random_state=0).fit(X[:400], labels, **held).net_ for kind in (sv.TracIn, sv.LearningToReweight)
    )
    plain, reweighted = (net.score(X[500:].astype("f"), y[500:]) for net in nets)
    assert reweighted > plain + 0.15


def test_a_swap_never_raises_the_residual():
    rng = np.random.default_rng(0)
    for _ in range(30):
        atoms, target = rng.normal(size=(5, 20)) + 0.5, rng.normal(size=20) + 1
        swapped = np.delete(atoms, least_useful(atoms, target), 0)
        assert fit_atoms(swapped, target, False)[1] <= fit_atoms(atoms[:-1], target, False)[1] + 1e-12


def test_the_callback_holds_copies_and_leaves_training_alone():
    X, y = load_digits(return_X_y=True)
    X, residuals, held = (X[:700] / 16).astype("f").reshape(-1, 1, 8, 8), {}, []

    class Counting(sv.CheckpointSelector):
        def on_batch_end(self, net, **kwargs):
            held.append(len(self.checkpoints_))

    def fit(*callbacks):
        with Seeded(0):
            net = NeuralNetClassifier(convnet(10), criterion=nn.CrossEntropyLoss, callbacks=list(callbacks), verbose=0)
            return net.set_params(lr=0.05, batch_size=32, max_epochs=6).fit(X[:500], y[:500])

    selectors = [Counting(X[500:], y[500:700], 5, rule) for rule in ("even", "published", "residual")]
    assert_array_equal(fit(*selectors).predict_proba(X), fit().predict_proba(X))
    assert max(held) == 5
    for selector in selectors:
        residuals[selector.rule] = selector.residual_
        assert len({checkpoint.state["5.weight"].sum().item() for checkpoint in selector.checkpoints_}) == 5
    assert residuals["residual"] < residuals["even"]


def test_lazy_facility_location_is_plain_greedy():
    similarity = -pairwise_distances(np.random.default_rng(0).normal(size=(150, 3)))
    covered, expected = np.full(150, similarity.min()), []
    for _ in range(12):
        expected.append(np.maximum(similarity, covered).sum(axis=1).argmax())
        covered = np.maximum(covered, similarity[expected[-1]])
    assert facility_location(similarity, 12).tolist() == expected


def test_k_center_always_takes_the_farthest_row():
    points = np.random.default_rng(0).normal(size=(80, 3))
    chosen, distances = farthest_first(points, 10), pairwise_distances(points)
    assert chosen[1:].tolist() == [distances[chosen[:step]].min(axis=0).argmax() for step in range(1, 10)]


def test_refinement_picks_what_refitting_would():
    rng = np.random.default_rng(0)
    points, targets = torch.tensor(rng.normal(size=(30, 2))).float(), rng.normal(size=(30, 2)).astype("f")
    kernel, expected = refine._kernel(points, points).numpy(), []

    def error(rows):
        duals = np.linalg.solve(kernel[np.ix_(rows, rows)] + refine.RIDGE * np.eye(len(rows)), targets[rows])
        return np.sum((targets - kernel[:, rows] @ duals) ** 2)

    for _ in range(6):
        expected.append(min(set(range(30)) - set(expected), key=lambda row: error([*expected, row])))
    state = kernel.copy(), kernel @ kernel, kernel @ targets, targets.copy()
    assert refine.pick(*state, np.zeros(30, int), np.array([6]), 6) == expected


@pytest.mark.parametrize("kind", SUBSAMPLERS)
@pytest.mark.parametrize("size", [1, 7, 50, 0.25])
def test_a_subset_has_exactly_the_asked_size(kind, size):
    trusted = np.arange(60) < 10
    for X, y in (noisy(60, 3)[:2], (np.ones((60, 2)), np.arange(60) % 2), curve(60)):
        chosen = kind(subset_size=size, random_state=0).fit(X, y, trusted=trusted).sample_indices_
        assert len(chosen) == 10 + (12 if size == 0.25 else size)


@pytest.mark.parametrize(("model", "data"), [(SVC(C=5), load_digits(return_X_y=True)), (SVR(C=30), curve(1700))])
def test_checksel_beats_random_subsets(model, data):
    (X, y), rng = data, np.random.default_rng(0)
    samplers = (sv.CheckSelSubsampler(subset_size=60, random_state=seed) for seed in range(3))
    subsets = [sampler.fit(X[:1200], y[:1200]).sample_indices_ for sampler in samplers]
    subsets += [rng.choice(1200, 60, replace=False) for _ in range(10)]
    scores = [model.fit(X[rows], y[rows]).score(X[1200:], y[1200:]) for rows in subsets]
    assert np.mean(scores[:3]) > np.mean(scores[3:]) + 0.02


@pytest.mark.parametrize(
    "params",
    [
        {"selection": "simsel"},
        {"selection": "contributions", "second_order": True, "assignment": "neighbour", "checkpoint_rule": "published"},
        {"selection": "top", "drop_harmful": False, "centre": False},
    ],
)
def test_published_parts_are_reachable(params):
    X, y, _, held = noisy(150, n_val=40)
    default = sv.CheckSelSubsampler(max_iter=5, random_state=0)
    fitted = clone(default).set_params(**params).fit(X, y, **held)
    assert len(fitted.sample_indices_) == 30
    assert set(fitted.sample_indices_) != set(default.fit(X, y, **held).sample_indices_)
    if params["selection"] == "top":
        assert set(fitted.sample_indices_) == set(np.argsort(-fitted.values_)[:30])


@pytest.mark.parametrize("kind", SUBSAMPLERS)
def test_select_needs_no_training(kind):
    X, y, wrong, held = noisy(500, n_val=60)
    fitted = kind(subset_size=0.2, random_state=0).fit(X[:250], y[:250], **held)
    assert_array_equal(fitted.select(X[:250], y[:250], **held), fitted.sample_indices_)
    chosen = fitted.set_params(subset_size=0.4).select(X[250:], y[250:])
    assert len(chosen) == 100
    assert wrong[250:][chosen].mean() < 0.05
    with pytest.raises(ValueError, match="not seen in fit"):
        fitted.select(X, y + 1)


def test_own_networks_are_copied_and_get_x_as_given():
    X, y = load_digits(n_class=3, return_X_y=True)
    module = convnet()
    before = deepcopy(module.state_dict())
    softmax = NeuralNetClassifier(nn.Sequential(module, nn.Softmax(1)), lr=0.05, max_epochs=3)
    for estimator in (module, softmax):
        fitted = sv.CheckSelSubsampler(estimator, max_iter=3, random_state=0).fit(
            X.reshape(-1, 1, 8, 8) / 16, y.astype(str)
        )
        assert fitted.loss_curve_.iloc[-1] < 0.7 * fitted.loss_curve_.iloc[0]
    assert all(torch.equal(value, before[name]) for name, value in module.state_dict().items())
    X, y, wrong, held = noisy(200, n_val=80)
    binary = NeuralNetBinaryClassifier(nn.Linear(5, 1), lr=0.1)
    assert roc_auc_score(wrong, -sv.TracIn(binary, random_state=0).fit(X, y, **held).values_) > 0.9


def test_explain_names_the_rows_behind_a_prediction():
    X, y, wrong, held = noisy(200, n_val=50)
    fitted = sv.CheckSelSubsampler(random_state=0).fit(pd.DataFrame(X, np.arange(200) + 1000), y, **held)
    table = fitted.explain(pd.DataFrame(held["X_val"][:4], list("abcd")), held["y_val"][:4], n_rows=3)
    assert table["query"].tolist() == sorted("abcd" * 6)
    assert_array_equal(table["row"], table["position"] + 1000)
    assert wrong[table.groupby("query").tail(3)["position"]].mean() > 0.7
    assert wrong[table.groupby("query").head(3)["position"]].mean() < 0.3


def test_the_fairness_objective_narrows_the_gap():
    rng = np.random.default_rng(0)
    group, merit = rng.integers(2, size=8000), rng.normal(size=(8000, 2))
    y = (merit.sum(axis=1) + 1.5 * group - 0.7 + rng.normal(size=8000) > 0).astype(int)
    X = np.c_[merit, group]

    def gap(objective):
        held = {"X_val": X[2000:3000], "y_val": y[2000:3000], "score_params": {"sensitive_features": group[2000:3000]}}
        rows = (
            sv.CheckSelSubsampler(objective=objective, random_state=0).fit(X[:2000], y[:2000], **held).sample_indices_
        )
        rates = pd.Series(LogisticRegression().fit(X[rows], y[rows]).predict(X)).groupby([y, group]).mean()
        return rates.unstack().diff(axis=1).abs().max(axis=None)

    assert gap("fairness") < gap("loss") / 2
    with pytest.raises(ValueError, match="sensitive_features"):
        sv.TracIn(objective="fairness").fit(X, y)


def test_objectives_mix_linearly_and_may_be_callables():
    X, y, _, held = noisy(80, n_val=40)

    def values(objective):
        return sv.TracIn(objective=objective, max_iter=3, random_state=0).fit(X, y, **held).values_

    assert_allclose(values(nn.functional.cross_entropy), values("loss"), atol=1e-6)
    assert_allclose(values({"loss": 1, "robustness": 2}), values("loss") + 2 * values("robustness"), atol=1e-5)
    assert not np.allclose(values("loss"), values("robustness"))


@pytest.mark.parametrize(
    "sampler",
    [
        sv.KCenterSubsampler(),
        sv.CheckSelSubsampler(),
        sv.CheckSelSubsampler(selection="simsel"),
        sv.HOSTCPSubsampler(by_loss=False, max_iter=1),
    ],
)
def test_a_subset_fills_the_gaps_that_the_trusted_rows_leave(sampler):
    rng, cluster = np.random.default_rng(1), np.arange(400) % 8
    X = 6 * rng.normal(size=(8, 6))[cluster] + 0.3 * rng.normal(size=(400, 6))
    trusted = (cluster < 4) & (np.arange(400) < 80)
    fitted = clone(sampler).set_params(subset_size=4, random_state=0).fit(X, cluster % 2, trusted=trusted)
    added = set(cluster[np.setdiff1d(fitted.sample_indices_, np.flatnonzero(trusted))])
    assert added <= {4, 5, 6, 7}
    assert len(added) >= 3


def test_the_assignment_solves_its_programme_and_has_its_gradient():
    costs = torch.tensor(np.random.default_rng(0).random(12), requires_grad=True)
    chosen, softness = hostcp.assign(costs, 3.0), hostcp.SOFTNESS * float(costs.detach().std(correction=0))

    def solved(costs):
        def total(z):
            return costs @ (1 - z) - softness * np.sum(entr(z) + entr(1 - z))

        limits = {"bounds": [(1e-9, 1 - 1e-9)] * 12, "constraints": {"type": "eq", "fun": lambda z: z.sum() - 3}}
        return minimize(total, np.full(12, 0.25), tol=1e-14, **limits).x

    assert_allclose(chosen.detach(), solved(known := costs.detach().numpy()), atol=1e-4)
    step = 1e-3 * np.random.default_rng(1).normal(size=12)
    slope = torch.autograd.grad(chosen[best := int((chosen - 0.5).abs().argmin())], costs)[0].numpy() @ step
    assert slope == pytest.approx((solved(known + step) - solved(known - step))[best] / 2, rel=0.02)


def test_host_cp_learns_to_pass_over_wrong_labels():
    X, y, wrong, held = noisy(600, 3, n_val=150)
    sampler = sv.HOSTCPSubsampler(auditor=None, max_iter=10, random_state=0).fit(X, y, **held)
    assert wrong[sampler.sample_indices_].mean() < 0.08
    assert wrong[sampler.set_params(by_loss=False).fit(X, y, **held).sample_indices_].mean() > 0.2


@pytest.mark.parametrize("curriculum", ["learned", "predefined"])
def test_a_mentor_keeps_its_student_from_wrong_labels(curriculum):
    X, y = load_digits(return_X_y=True)
    (labels, wrong), held = flip(y[:600], 0.4), {"X_val": X[600:750] / 16, "y_val": y[600:750]}
    module, X = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 10)), X.astype("f") / 16
    settings = {"auditor": None, "max_iter": 60, "random_state": 0}
    mentored = sv.MentorNet(module, curriculum=curriculum, percentile=60, **settings).fit(X[:600], labels, **held)
    plain = sv.TracIn(module, **settings).fit(X[:600], labels, **held)
    assert mentored.net_.score(X[750:], y[750:]) > plain.net_.score(X[750:], y[750:]) + 0.08
    assert np.mean((mentored.values_ < 0) == wrong) > 0.9


def test_a_learned_mentor_leaves_clean_labels_alone():
    X, y = blobs(700, 3, sep=0.8)
    fitted = sv.MentorNet(auditor=None, random_state=0).fit(X[:500], y[:500], X_val=X[500:], y_val=y[500:])
    assert np.mean(fitted.values_ < 0) < 0.03


def test_rows_that_no_checkpoint_predicts_stay_out_of_a_subset_of_images():
    X, y = load_digits(return_X_y=True)
    X, (labels, wrong) = X[:900].reshape(-1, 1, 8, 8) / 16, flip(y[:900], 0.4)
    sampler = sv.CheckSelSubsampler(convnet(10), subset_size=0.1, max_iter=12, auditor=None, random_state=0)
    assert wrong[sampler.fit(X, labels).sample_indices_].mean() < 0.12
    assert wrong[sampler.set_params(drop_harmful=False).select(X, labels)].mean() > 0.2
    assert np.ptp(np.bincount(labels[sampler.sample_indices_]) - np.bincount(labels) / 10) < 4
