"""An error rate for each source, drawn from a distribution that is fitted too. It takes one answer a row."""

import numpy as np
from scipy.special import logsumexp, softmax

from skvalue.data.votes import Votes
from skvalue.evidence.annotators import SETTLED, STRENGTHS, Stack, of_others
from skvalue.evidence.experts import totals

RATES = np.linspace(0, 1, 25) ** 2 * 0.95 + 1e-4
EVIDENCE, EVIDENCE_A_ROW = 5.0, 0.0005  # nats by which rates of their own must beat a common one
N_STEPS = 20


class SourceRates:
    """``right`` and ``wrong`` are the likelihood of each answer if it is so, and ``who`` gave it.

    Attributes
    ----------
    rates : ndarray
        For each answer, its source's error rate as the other answers show it.
    erring : ndarray
        For each answer, whether its source may well err at all.
    differ : bool
        Whether the sources clearly have different rates.
    """

    def __init__(self, who: np.ndarray, right: np.ndarray, wrong: np.ndarray | float) -> None:
        likelihoods = (1 - RATES) * right[:, None] + RATES * np.reshape(wrong, (-1, 1)) + 1e-30
        who = np.unique(who, return_inverse=True)[1]
        heights = totals(who, np.log(likelihoods), who.max() + 1)
        # As for all the labels, a source is as likely as not to make no errors.
        prior = vague = np.r_[0.5, np.full(len(RATES) - 1, 0.5 / (len(RATES) - 1))]
        for _ in range(N_STEPS):
            posterior = softmax(heights + np.log(prior), axis=1)
            prior = (posterior.sum(axis=0) + vague) / (len(heights) + 1)
        gain = logsumexp(heights + np.log(prior), axis=1).sum() - heights.sum(axis=0).max()
        self.differ = gain > EVIDENCE + EVIDENCE_A_ROW * len(who)
        others = posterior[who] / likelihoods
        self.rates, self.erring = others @ RATES / others.sum(axis=1), (posterior[:, 0] < 0.9)[who]


def _by_source(who: np.ndarray, prior: np.ndarray, truth: np.ndarray, heard: np.ndarray) -> np.ndarray:
    """Tilt the prior towards the classes that a source supplies more often than its features would have it."""
    found, expected, shares = of_others(who, truth), of_others(who, prior), truth.mean(axis=0) + 1e-6

    def tilted(strength: float) -> np.ndarray:
        chances = prior * (found + strength * shares) / (expected + strength * shares)
        return np.asarray(chances / chances.sum(axis=1, keepdims=True))

    return max(map(tilted, STRENGTHS.tolist()), key=lambda chances: np.log((chances * heard).sum(axis=1)).sum())


def hear_sources(
    votes: Votes, views: np.ndarray, start: np.ndarray, seed: int
) -> tuple[SourceRates, np.ndarray, np.ndarray]:
    """Fit the rates along with the experts' stack and the classes that errors land on.

    Return them, with the log prior of each answered row's true class and the log likelihood of its answer.
    """
    truth, k, said = start[votes.rows].astype(np.float32), start.shape[1], (np.arange(len(votes.rows)), votes.labels)
    stack, heard = Stack(views[:, votes.rows], truth, seed), truth
    for _ in range(N_STEPS):
        prior = _by_source(votes.annotators, np.exp(stack.log_prior(truth)) + 1e-9, truth, heard)
        strays = totals(votes.labels, truth, k) + np.float32(1)  # by label and true class
        np.fill_diagonal(strays, 0)
        strays = (strays / strays.sum(axis=0))[votes.labels]
        rates = SourceRates(votes.annotators, prior[said], (prior * strays).sum(axis=1))
        heard = strays * rates.rates[:, None].astype(np.float32)
        heard[said] = 1 - rates.rates
        before, truth = truth, prior * heard / (prior * heard).sum(axis=1, keepdims=True)
        if np.abs(truth - before).sum(axis=1).mean() < SETTLED:
            break
    return rates, np.log(prior), np.log(heard)
