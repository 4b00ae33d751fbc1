"""Each annotator's confusions between classes, by expectation maximisation under the experts' prior."""

import numpy as np
import pandas as pd
from scipy.special import log_softmax, softmax

from skvalue.data.rows import sample
from skvalue.data.votes import Votes
from skvalue.evidence.experts import totals
from skvalue.evidence.hidden import Typicality, by_class
from skvalue.evidence.regression import ClassRegression, Terms

MAX_STEPS, SETTLED = 15, 1e-3  # the mean change of a row's probabilities at which the steps end
STRENGTHS = np.geomspace(2, 2000, 7)  # of a prior, in answers; the one that best predicts each answer is used
STACK_ROWS = 4000
STRENGTH_VOTES = 20_000


def _strength(others: np.ndarray, counts: np.ndarray, sizes: np.ndarray, centres: np.ndarray | float) -> float:
    """The weight of ``centres``, beside ``counts`` out of ``sizes``, that makes the answers likeliest."""
    some = slice(None, None, len(counts) // STRENGTH_VOTES + 1)
    others, counts, sizes, centres = (part[some] for part in np.broadcast_arrays(others, counts, sizes, centres))
    return float(
        max(STRENGTHS, key=lambda s: np.log((others * (counts + s * centres) / (sizes + s)).sum(axis=1)).sum())
    )


def of_others(keys: np.ndarray, beliefs: np.ndarray) -> np.ndarray:
    """For each answer, the sum of the beliefs about the other answers that have its key."""
    return np.asarray((totals(keys, beliefs, keys.max() + 1)[keys] - beliefs).clip(min=0))


def class_lifts(who: np.ndarray, beliefs: np.ndarray, others: np.ndarray) -> np.ndarray:
    """For each answer, the log of how much likelier its annotator is to answer for each class than for any.

    A rule may only ever fire for one class, and a vendor may supply the rare ones. ``beliefs`` are the probabilities of
    the answer's true class, and ``others`` the same without this answer.
    """
    counts = of_others(who, beliefs) / (np.average(beliefs, axis=0) + np.float32(1e-6))
    sizes = (np.bincount(who)[who, None] - 1).astype(np.float32)
    strength = _strength(others, counts, sizes, 1)
    return np.asarray(np.log((counts + strength) / (sizes + strength)))


class Stack:
    """The prior of each row's true class, from the experts' views."""

    def __init__(self, views: np.ndarray, start: np.ndarray, seed: int) -> None:
        self.rows = sample(np.arange(len(start)), min(STACK_ROWS, 100 * STACK_ROWS // start.shape[1]), seed)
        self.typicality = Typicality(views[:, self.rows], start[self.rows].argmax(axis=1))
        self.scores = [*by_class(views), self.typicality(views)]
        self.model = ClassRegression(Terms.of_classes(len(self.scores), start.mean(axis=0)))

    def of_new(self, views: np.ndarray) -> np.ndarray:
        return np.asarray(log_softmax(self.model.logits([*by_class(views), self.typicality(views)], None), axis=1))

    def log_prior(self, truth: np.ndarray) -> np.ndarray:
        """Fit again, to these probabilities of each row's class."""
        self.model.fit([scores[self.rows] for scores in self.scores], None, truth[self.rows])
        return np.asarray(log_softmax(self.model.logits(self.scores, None), axis=1))


def _confusions(votes: Votes, pairs: np.ndarray, beliefs: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The probability of each answer under each true class.

    An annotator's confusions are shrunk towards the common ones at their own error rate, and that rate towards the
    common rate. No answer counts towards the confusions that it is judged by.
    """
    (_, who, labels, _), k, said = votes, beliefs.shape[1], (np.arange(len(beliefs)), votes.labels)
    common = totals(labels, beliefs, k) + np.float32(1 / k)  # by label and true class
    hits = common.diagonal().copy()
    np.fill_diagonal(common, 0)
    wrong, misses = 1 - beliefs[said], common.sum(axis=0)
    mean = float(wrong.mean().clip(1e-4, 1 - 1e-4))

    def at_rates(rates: np.ndarray, some: slice) -> np.ndarray:
        odds = (rates[some] / (1 - rates[some]) * (1 - mean) / mean).astype(np.float32)[:, None] * (misses / hits)
        chances = odds * (common / misses)[labels[some]]
        chances[np.arange(len(odds)), labels[some]] = 1
        return np.asarray(chances / (1 + odds))

    errors, answers, some = (
        of_others(who, wrong),
        np.bincount(who)[who] - 1,
        slice(None, None, len(who) // STRENGTH_VOTES + 1),
    )
    candidates = ((errors + s * mean) / (answers + s) for s in STRENGTHS)
    rates = max(candidates, key=lambda rates: np.log((others[some] * at_rates(rates, some)).sum(axis=1)).sum())
    centres, counts, sizes = at_rates(rates, slice(None)), of_others(pairs, beliefs), of_others(who, beliefs)
    strength = _strength(others, counts, sizes, centres)
    return np.asarray((counts + strength * centres) / (sizes + strength))


def hear_crowd(
    votes: Votes, views: np.ndarray, start: np.ndarray, known: np.ndarray, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the log prior of each row's true class, and the log likelihood of its answers.

    ``start`` holds the probabilities to begin with, which stay as they are for the ``known`` rows.
    """
    (n_rows, k), truth, stack = start.shape, start.astype(np.float32), Stack(views, start, seed)
    pairs, counts = pd.factorize(votes.annotators * k + votes.labels)[0], np.bincount(votes.rows, minlength=n_rows)
    # People find the same rows misleading, so many answers are worth half as many.
    worth = ((counts + 1) / (2 * counts).clip(min=1)).astype(np.float32)[:, None]
    rest = np.zeros((len(pairs), k), np.float32)  # what the row's other answers say
    for _ in range(MAX_STEPS):
        prior, beliefs = stack.log_prior(truth), truth[votes.rows]
        others = softmax(prior[votes.rows] + rest, axis=1) + 1e-9
        lifts = class_lifts(votes.annotators, beliefs, others)
        terms = np.log(_confusions(votes, pairs, beliefs, others * np.exp(lifts)) + 1e-9) + lifts
        heard = totals(votes.rows, terms, n_rows)
        rest = heard[votes.rows] - terms
        before, truth = truth, np.where(known[:, None], truth, softmax(prior + heard, axis=1))
        if np.abs(truth - before).sum(axis=1).mean() < SETTLED:
            break
    return prior, worth * heard
