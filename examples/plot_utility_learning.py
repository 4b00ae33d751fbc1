"""
Utility learning against sampling
=================================

For the same number of model fits, a learned utility gives far more accurate Shapley values than permutations do.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression

from skvalue import DataShapley, DULShapley

X, y = make_classification(280, 8, n_informative=5, flip_y=0.2, random_state=0)


def values(method, fits, seed=0):
    method.set_params(estimator=LogisticRegression(), max_fits=fits, random_state=seed)
    return method.fit(X[:80], y[:80], X_val=X[80:], y_val=y[80:]).values_


reference, budgets = values(DataShapley(tolerance=0), 400_000, seed=1), [250, 1000, 4000, 16_000]
methods = {
    "permutation sampling": DataShapley(tolerance=0),
    "indicator surrogate": DULShapley(surrogate="indicator"),
    "Deep Sets surrogate": DULShapley(surrogate="deep_sets"),
    "size-aware surrogate (default)": DULShapley(),
}
_, ax = plt.subplots(layout="constrained")
for name, method in methods.items():
    errors = [np.std(values(method, fits) - reference) / np.std(reference) for fits in budgets]
    ax.loglog(budgets, errors, marker="o", label=name)
ax.set(xlabel="model fits", ylabel="relative error of the values")
ax.legend()
plt.show()
