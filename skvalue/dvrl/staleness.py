"""How fast rows go stale, when they are in order of time."""

from functools import partial

import numpy as np
from scipy.special import softmax
from sklearn.base import BaseEstimator
from sklearn.model_selection import TimeSeriesSplit

from skvalue._typing import Device
from skvalue.adapters.copies import repeatable
from skvalue.adapters.fitting import fit_weighted
from skvalue.adapters.wrappers import outputs_of
from skvalue.data import Problem, Split
from skvalue.data.rows import sample
from skvalue.evidence.experts import BoostedExpert, LinearExpert, Rows
from skvalue.runtime.parallel import threaded_map
from skvalue.utility.probe import advantage

HALVINGS = 6  # the half-lives tried are all the rows, half of them, and so on
MAX_SPLITS = 5  # the latest ones
MAX_ROWS = 10_000  # that a built-in model is trained on or judged by
MAX_BOOSTED_CLASSES = 20  # boosting grows a tree for each class
N_SPELLS = 8  # into which a split's judges are cut; neighbours err together, so only whole spells count as evidence
SURE = 2.0  # standard errors
UNASKED = 0.2  # of the error must go for a decay that cv has not asked for; smaller gains come and go
RESTLESS = 2.0  # times the variance between spells that independent rows would have; chance gives it once in a thousand


def _errors(problem: Problem, estimator: BaseEstimator | None, device: Device, case: tuple[Split, float]) -> np.ndarray:
    """The squared error, of probabilities or targets, on each of a split's judges."""
    split, half_life = case
    train, judges = split if estimator is not None else (sample(rows, MAX_ROWS, problem.seed) for rows in split)
    weights = 0.5 ** ((train.max() - train) / half_life) * problem.weights[train] + 1e-9
    wanted = problem.codec.matrix(problem.y[judges])
    if estimator is not None:
        data = problem.inputs.take(train), problem.codec.decode(problem.y[train]), weights / weights.mean()
        model = fit_weighted(repeatable(estimator, problem.seed), *data, problem.codec.classes, problem.seed)
        predicted = outputs_of(model, problem.inputs.take(judges), problem.codec.classes)
        predicted = predicted if problem.n_classes else problem.codec.matrix(predicted[:, 0])
    else:
        rows, used = np.r_[train, judges], slice(problem.n_classes == 2, None)
        seen = problem.encoding.features[rows], problem.embedding[rows], problem.codec.matrix(problem.y[rows])[:, used]
        splits = [Split(*np.split(np.arange(len(rows)), [len(train)]))]
        sets = Rows(*seen, np.r_[weights / weights.mean(), np.zeros(len(judges))], problem.folds.units[rows], splits)
        expert = BoostedExpert(4, 50, 0.15) if problem.n_classes <= MAX_BOOSTED_CLASSES else LinearExpert(device)
        predicted, wanted = expert.fit_predict(sets)[len(train) :], wanted[:, used]
    return np.asarray(np.square(predicted - wanted).sum(axis=1) * problem.weights[judges])


def _spells(errors: np.ndarray) -> np.ndarray:
    return np.array([spell.mean() for spell in np.array_split(errors, min(N_SPELLS, len(errors)))])


def _forward_splits(problem: Problem) -> list[Split]:
    """Splits that test on later rows than they train on; none unless the rows are known to be in order of time."""
    rows = np.flatnonzero(problem.weights)
    if problem.folds.is_in_order:
        return problem.folds.cross_splits(rows[rows < problem.n_rows])
    if problem.audit is not None and problem.audit.drifting and problem.reference[0] > problem.pool[-1]:
        return [Split(rows[train], rows[test]) for train, test in TimeSeriesSplit(MAX_SPLITS).split(rows)]
    return []


def fit_half_life(problem: Problem, estimator: BaseEstimator | None, n_jobs: int | None, device: Device) -> float:
    """Return the half-life, in rows, under which earlier rows best predict later ones; infinite if nothing changes.

    The best half-life of the past is a noisy guide, so the candidates are averaged by their evidence.
    """
    splits = [split for split in _forward_splits(problem) if np.ptp(problem.y[split.train])][-MAX_SPLITS:]
    if not splits:
        return np.inf
    problem = problem.tamed() if estimator is None else problem
    halvings = np.arange(-1, HALVINGS)  # no decay at all counts as one step milder than the mildest
    half_lives = np.r_[np.inf, problem.n_rows / 2.0 ** halvings[1:]]
    cases = [(split, half_life) for half_life in half_lives for split in splits]
    errors = list(threaded_map(partial(_errors, problem, estimator, device), cases, n_jobs if estimator is None else 1))
    spells = np.concatenate([_spells(part) for part in errors]).reshape(len(half_lives), -1)
    gains, plain = spells[0] - spells, errors[: len(splits)]
    is_restless = sum(_spells(e).var() for e in plain) > RESTLESS * sum(e.var() * N_SPELLS / len(e) for e in plain)
    best = gains[gains.mean(axis=1).argmax()]
    is_clear = advantage(best) > SURE
    if not (
        (is_clear or is_restless)
        if problem.folds.is_in_order
        else (is_clear and best.sum() > UNASKED * spells[0].sum())
    ):
        return np.inf
    unit = np.median(gains.std(axis=1)) / np.sqrt(gains.shape[1]) + 1e-300
    return float(problem.n_rows / 2 ** (softmax(gains.mean(axis=1) / unit / SURE) @ halvings))
