"""
Robust XGBoost regression
=========================

Targets that were swapped between rows look ordinary one by one, and gross outliers do not. Both lose their weight.
"""

import matplotlib.pyplot as plt
from sklearn.datasets import make_friedman1
from sklearn.model_selection import train_test_split
from xgboost import XGBRegressor

from skvalue import DVRLWeighter, ValuedRegressor
from skvalue.datasets import corrupt_targets

X, X_test, y_right, y_test = train_test_split(
    *make_friedman1(3000, noise=1, random_state=0), train_size=1000, random_state=0
)

_, axes = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
for ax, kind, share in zip(axes, ("swap", "outlier"), (0.25, 0.05), strict=True):
    y = corrupt_targets(y_right, share, kind=kind, random_state=0)[0]
    plain, valued = XGBRegressor().fit(X, y), ValuedRegressor(DVRLWeighter(random_state=0), XGBRegressor()).fit(X, y)
    flagged = valued.valuator_.flagged_
    ax.scatter(y_right[~flagged], y[~flagged], 8, label="kept")
    ax.scatter(y_right[flagged], y[flagged], 8, color="tab:red", label="flagged")
    title = f"{kind}: R² from {plain.score(X_test, y_test):.2f} to {valued.score(X_test, y_test):.2f}"
    ax.set(title=title, xlabel="right target", ylabel="given target")
    ax.legend()
plt.show()
