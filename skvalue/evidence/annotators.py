"""Each annotator's confusions between classes, by expectation maximisation under the experts' prior."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, log_softmax, logit, logsumexp, softmax

from skvalue.data.rows import sample
from skvalue.data.votes import Votes
from skvalue.evidence.experts import totals
from skvalue.evidence.hidden import Typicality, by_class
from skvalue.evidence.regression import ClassRegression, Terms

MAX_STEPS, SETTLED = 15, 1e-3  # the mean change of a row's probabilities at which the steps end
STRENGTHS = np.geomspace(2, 2000, 7)  # of a prior, in answers; the one that best predicts each answer is used
STACK_ROWS = 4000
STRENGTH_VOTES = 20_000


class Hearing(NamedTuple):
    """For each row and class: the log prior from the features, and the log likelihood of the answers."""

    prior: np.ndarray
    heard: np.ndarray
    lifts: np.ndarray  # the part of `heard` that comes from who answered, whatever they said


class _Stack:
    def __init__(self, views: np.ndarray, start: np.ndarray, seed: int) -> None:
        self.scores = [*by_class(views), Typicality(views.mean(axis=0))(views.mean(axis=0))]
        self.model = ClassRegression(Terms.of_classes(len(self.scores), start.mean(axis=0)))
        self.rows = sample(np.arange(len(start)), min(STACK_ROWS, 100 * STACK_ROWS // start.shape[1]), seed)

    def log_prior(self, truth: np.ndarray) -> np.ndarray:
        self.model.fit([scores[self.rows] for scores in self.scores], None, truth[self.rows])
        return np.asarray(log_softmax(self.model.logits(self.scores, None), axis=1))


class Annotators:
    """An annotator's confusions are shrunk towards the common ones at their own error rate, and that rate towards the
    common rate. No answer counts towards the confusions that it is judged by.

    Who answers may depend on the class, as with a rule that only ever fires for one, or a vendor of rare cases.
    """

    def __init__(self, votes: Votes, n_rows: int, n_classes: int, seed: int) -> None:
        self.votes, self.n_rows, self.n_classes, self.seed = votes, n_rows, n_classes, seed
        self.pairs = pd.factorize(votes.annotators * n_classes + votes.labels)[0]
        self.n_answers, self.n_votes = np.bincount(votes.annotators), np.bincount(votes.rows, minlength=n_rows)
        self.tried = sample(np.arange(len(votes.rows)), STRENGTH_VOTES, seed)

    def _strength(self, prior: np.ndarray, counts: np.ndarray, sizes: np.ndarray, centres: np.ndarray) -> float:
        """The weight of ``centres`` beside ``counts`` out of ``sizes`` that makes the tried answers likeliest."""
        heights = [np.log((prior * (counts + s * centres) / (sizes + s)).sum(axis=1)).sum() for s in STRENGTHS]
        return float(STRENGTHS[np.argmax(heights)])

    def _confusions(self, truth: np.ndarray, others: np.ndarray, is_named: bool) -> np.ndarray:
        """The probability of each answer under each true class. ``others`` is all else that is known of its row."""
        (rows, who, labels, _), k, tried = self.votes, self.n_classes, self.tried
        beliefs, said = truth[rows], (np.arange(len(rows)), labels)
        common = totals(labels, beliefs, k) + np.float32(1 / k)  # by label and true class
        right = common.diagonal().copy()
        np.fill_diagonal(common, 0)
        wrong, strays = 1 - beliefs[said], common.sum(axis=0)
        mean = wrong.mean().clip(1e-4, 1 - 1e-4)

        def at_rates(rates: np.ndarray, some: np.ndarray | slice) -> np.ndarray:
            odds = (rates / (1 - rates) * (1 - mean) / mean).astype(np.float32)[:, None] * (strays / right)
            chances, own = odds * (common / strays)[labels[some]], (np.arange(len(odds)), labels[some])
            chances[own] = 1
            return np.asarray(chances / (1 + odds))

        if not is_named:
            return at_rates(np.full(len(rows), mean), slice(None))
        errors, answers = (np.bincount(who, wrong)[who] - wrong).clip(min=0), self.n_answers[who] - 1
        rates = [(errors + s * mean) / (answers + s) for s in STRENGTHS]
        best = max(rates, key=lambda rates: np.log((others * at_rates(rates[tried], tried)).sum(axis=1)).sum())
        centres = at_rates(best, slice(None))
        counts, sizes = (
            (totals(keys, beliefs, keys.max() + 1)[keys] - beliefs).clip(min=0) for keys in (self.pairs, who)
        )
        strength = self._strength(others, counts[tried], sizes[tried], centres[tried])
        return np.asarray((counts + strength * centres) / (sizes + strength))

    def _lifts(self, truth: np.ndarray, others: np.ndarray) -> np.ndarray:
        """For each answer, the log of how much likelier its annotator is to answer for each class than for any."""
        rows, who, tried = self.votes.rows, self.votes.annotators, self.tried
        shares = truth.mean(axis=0) + np.float32(1e-6)
        counts = (totals(who, truth[rows], who.max() + 1)[who] - truth[rows]).clip(min=0) / shares
        sizes = (self.n_answers[who, None] - 1).astype(np.float32)
        strength = self._strength(others, counts[tried], sizes[tried], np.ones(1))
        return np.asarray(np.log((counts + strength) / (sizes + strength)))

    def _by_row(self, terms: np.ndarray) -> np.ndarray:
        return totals(self.votes.rows, terms, self.n_rows)

    def faultless(self, views: np.ndarray, given: np.ndarray) -> np.ndarray:
        """The log prior that fits best if no label is wrong."""
        return _Stack(views, given, self.seed).log_prior(given)

    def fit(self, views: np.ndarray, start: np.ndarray, checked: np.ndarray, is_named: bool = True) -> Hearing:
        """``start`` holds each row's probabilities to begin with, which stay as they are for the ``checked`` rows."""
        truth, rows, tried = start.astype(np.float32), self.votes.rows[self.tried], self.tried
        stack = _Stack(views, start, self.seed)
        rest = np.zeros((len(tried), self.n_classes), np.float32)  # what the row's other answers say
        for _ in range(MAX_STEPS):
            prior = stack.log_prior(truth)
            others = softmax(prior[rows] + rest, axis=1) + 1e-9
            lifts = self._lifts(truth, others)
            others = others * np.exp(lifts[tried])
            terms = np.log(self._confusions(truth, others, is_named) + 1e-9) + lifts
            heard = self._by_row(terms)
            rest = heard[rows] - terms[tried]
            # People find the same rows misleading, so any number of answers is worth at most half as many.
            heard *= ((self.n_votes + 1) / (2 * self.n_votes).clip(min=1)).astype(np.float32)[:, None]
            before, truth = truth, np.where(checked[:, None], truth, softmax(prior + heard, axis=1))
            if np.abs(truth - before).sum(axis=1).mean() < SETTLED:
                break
        return Hearing(prior, heard, self._by_row(lifts))


def chances_of_erring(votes: Votes, named: Hearing, faultless: np.ndarray) -> np.ndarray:
    """The probability that each annotator makes errors at all, where rows have one answer each.

    Bad annotators blur the ``faultless`` prior, and errors that are not shown sharpen the other one,
    so each annotator is given the best of what lies between the two.
    """
    who, said = votes.annotators, (votes.rows, votes.labels)
    erring = np.bincount(who, logsumexp(named.prior + named.heard, axis=1)[votes.rows])
    blends = (log_softmax(t * named.prior + (1 - t) * faultless, axis=1) + named.lifts for t in (0, 0.5, 1))
    evidence, share = erring - np.max([np.bincount(who, blend[said]) for blend in blends], axis=0), 0.5
    for _ in range(30):
        chances = expit(evidence + logit(share))
        share = (chances[np.unique(who)].sum() + 0.5) / (len(np.unique(who)) + 1)
    return np.asarray(chances)
