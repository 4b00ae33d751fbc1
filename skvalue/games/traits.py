"""Cheap descriptions of each row that predict its value, so that a surrogate can share strength between rows."""

import numpy as np
import torch
from scipy import sparse
from scipy.stats import rankdata

from skvalue.data import Problem, Split
from skvalue.data.rows import sample
from skvalue.evidence.kernel import Landmarks, learn_metric
from skvalue.utility.batched import BatchedUtility

FITTED_ROWS = 20_000  # of the training rows, and of the judges, that the linear traits are measured on
NEIGHBOURS = 300  # judges that each row is compared with
TYPICAL_SIZES = 4, 20, 100, 1000  # of the subsets in which a row's influence is measured
MAX_LANDMARKS = 48
MAX_CLASS_TRAITS = 10


def _influences(utility: BatchedUtility, split: Split) -> list[np.ndarray]:
    """How much each row lowers the judges' loss, for models as unsure as those of small and large subsets."""
    train, rows = sample(split.train, FITTED_ROWS, 0), split.train
    sizes = np.unique(np.minimum(TYPICAL_SIZES, len(rows)))
    weights = np.zeros((len(sizes), 2, len(train) + len(split.judges)))
    weights[:, :, : len(train)] = sizes[:, None, None] / len(train)
    weights[:, 1, len(train) :] = 0.1 * sizes[:, None] / len(split.judges)
    fitted = Split(np.r_[train, split.judges], split.judges)
    models = utility.fit(weights.reshape(-1, weights.shape[2]), fitted)
    losses = np.hstack([models.losses(chunk) for chunk in np.array_split(rows, len(rows) // 50_000 + 1)])
    return [*(losses[::2] - losses[1::2]), losses[-2]]


def _neighbourhood(problem: Problem, split: Split) -> list[np.ndarray]:
    """How well each row's label agrees with the judges near it, at two bandwidths, and how central it is."""
    near = sample(split.judges, NEIGHBOURS, problem.seed)
    judges, targets = torch.tensor(problem.embedding[near]), torch.tensor(problem.codec.matrix(problem.y[near]))
    unit, columns = float(judges.var(0, correction=0).sum()) + 1e-9, []
    for rows in np.array_split(split.train, len(split.train) // 10_000 + 1):
        distances = torch.cdist(torch.tensor(problem.embedding[rows]), judges).square_() / unit
        own = torch.tensor(problem.codec.matrix(problem.y[rows]))
        errors = [((distances * -sharp).softmax(1) @ targets - own).square().sum(1) for sharp in (3, 12)]
        errors = [error - (targets.mean(0) - own).square().sum(1) for error in errors]
        columns.append(torch.stack([*errors, (distances.mean(1) + 1e-3).log()]).numpy())
    return list(np.hstack(columns))


def describe_rows(
    problem: Problem, utility: BatchedUtility, split: Split, own: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Return standardised traits of ``split.train``, with the model's ``own``, and those rows' features and labels."""
    split = Split(split.train, sample(split.judges, FITTED_ROWS, problem.seed))
    labels = problem.codec.matrix(problem.y[split.train])
    expert = utility.fit(np.ones((1, len(split.judges))), Split(split.judges, split.train))
    disagreement = np.log(expert.losses(split.train)[0] + 0.02)
    doubts = [] if problem.audit is None else [np.tanh(problem.audit.log_odds[split.train] / 2)]
    measures = [*_influences(utility, split), *doubts, disagreement, *_neighbourhood(problem, split)]
    measures += [rankdata(measures[i]) for i in (0, -4)]
    measures = [(measure - measure.mean()) / (measure.std() + 1e-12) for measure in measures]
    measures += [measures[-3] * measures[0], measures[-1] ** 2]
    if problem.n_classes:
        measures += list(labels.T[np.argsort(-labels.sum(axis=0))[: min(problem.n_classes - 1, MAX_CLASS_TRAITS)]])
    else:
        measures += [labels[:, 0], labels[:, 0] ** 2]
    traits = np.stack([*measures, *own], axis=1).astype(np.float32)
    traits = ((traits - traits.mean(axis=0)) / (traits.std(axis=0) + 1e-9)).clip(-5, 5)
    contents = np.hstack([problem.embedding[split.train[:20_000]], labels[:20_000]])
    return traits - traits.mean(axis=0), contents


def landmarks(problem: Problem) -> Landmarks | None:
    """The kernel features of the games' built-in predictor. Sparse rows are wide enough without."""
    rows = sample(problem.pool, min(MAX_LANDMARKS, len(problem.pool) // 20), problem.seed)
    if sparse.issparse(problem.encoding.features) or len(rows) < 8:
        return None
    metric = learn_metric(problem.embedding, problem.codec.matrix(problem.y), np.sign(problem.weights), problem.seed)
    return Landmarks(problem.embedding[rows], metric)
