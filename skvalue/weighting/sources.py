"""Whether a source should be left out whole."""

from collections.abc import Iterable
from itertools import islice

import numpy as np

from skvalue._typing import Device
from skvalue.data import Problem
from skvalue.utility.probe import advantage, probe
from skvalue.weighting.weights import Weighing, Weights

SURE = 2.0  # standard errors
MAX_TRIED = 10  # of the suspects, from the worst up


def drop_sources(problem: Problem, weighing: Weighing, suspects: Iterable[np.ndarray], device: Device) -> Weighing:
    """Drop each suspect, a mask over the pool, whose rows clearly raise the held-out loss and help no class.

    A source that supplies a rare class can lower a score such as accuracy, and the class still needs it.
    """
    problem = problem.tamed()
    classes = problem.y if problem.n_classes else np.zeros(len(problem.y), int)
    credit = 1 if problem.audit is None else problem.audit.credit
    for suspect in islice(suspects, MAX_TRIED):
        without = weighing._replace(weights=weighing.weights * ~suspect, flagged=weighing.flagged | suspect)
        if not np.isin(classes[problem.pool], classes[problem.pool][without.weights > 0]).all():
            continue
        weightings = np.zeros((2, len(problem.y)))
        weightings[:, : problem.n_rows] = [
            Weights(problem, w._replace(credit=None)).as_given(1) for w in (weighing, without)
        ]
        judges, losses, *_ = probe(problem, weightings, device)
        gains, shares = losses[0] - losses[1], (problem.weights * credit)[judges]
        is_judged = np.isin(classes[problem.pool][suspect], classes[judges]).all()
        if is_judged and advantage(gains, shares) > SURE and (np.bincount(classes[judges], gains * shares) >= 0).all():
            weighing = without
    return weighing
