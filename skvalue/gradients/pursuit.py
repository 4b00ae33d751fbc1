"""Online orthogonal matching pursuit: which few atoms best add up to a moving target."""

import numpy as np
from scipy.optimize import nnls


def fit_atoms(atoms: np.ndarray, target: np.ndarray, signed: bool) -> tuple[np.ndarray, float]:
    """Return the coefficient of each line of ``atoms``, and the norm of what they leave of ``target``."""
    if signed:
        coefficients = np.linalg.lstsq(atoms.T, target, rcond=1e-8)[0]
    else:
        coefficients = nnls(atoms.T, target, maxiter=100 * len(atoms))[0]
    return coefficients, float(np.linalg.norm(target - coefficients @ atoms))


def least_useful(atoms: np.ndarray, target: np.ndarray) -> int:
    """Return the atom whose removal leaves the smallest residual, so that a swap never raises it."""
    unused = np.flatnonzero(fit_atoms(atoms, target, signed=False)[0] == 0)
    if len(unused):
        return int(unused[np.argmin(atoms[unused] @ target)])
    return int(np.argmin([fit_atoms(np.delete(atoms, j, 0), target, signed=False)[1] for j in range(len(atoms))]))


def published_eviction(atoms: np.ndarray, target: np.ndarray) -> int:
    """Return the held atom that the last one beats by most on the residual without it; else the last one itself."""
    held, offered = atoms[:-1], atoms[-1]
    coefficients = fit_atoms(held, target, signed=True)[0]
    without = target - coefficients @ held + coefficients[:, None] * held
    leads = without @ offered - (without * held).sum(axis=1)
    return int(leads.argmax()) if leads.max() > 0 else len(held)


def choose_rounds(falls: np.ndarray, count: int, rule: str) -> tuple[np.ndarray, float]:
    """Weigh ``count`` rounds of boosting so that their falls in each judge's loss add up to all the rounds' falls.

    Also return the share of that which they leave. All the atoms are at hand, so the pursuit need not be online.
    """
    target, norms = falls.sum(axis=0), np.linalg.norm(falls, axis=1) + 1e-300
    atoms, weights = falls / norms[:, None], np.zeros(len(falls))
    chosen = np.unique(np.linspace(0, len(falls) - 1, count).astype(int)).tolist() if rule == "even" else []
    for _ in range(0 if chosen else min(count, len(falls))):
        leads = atoms @ (
            target - (fit_atoms(atoms[chosen], target, rule == "published")[0] @ atoms[chosen] if chosen else 0)
        )
        leads[chosen] = -np.inf
        chosen.append(int(leads.argmax()))
    coefficients, residual = fit_atoms(atoms[chosen], target, rule == "published")
    weights[chosen] = coefficients / norms[chosen] if coefficients.any() else 1
    return weights, residual / (float(np.linalg.norm(target)) or 1.0)
