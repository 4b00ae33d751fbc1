"""
A review that knows when to stop
================================

A careless rule has called some fives, eights and nines threes. A model learns such errors, so they hardly show.
Each round checks the rows that the auditor names, and teaches it how the errors arise and how many are left.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits

from skvalue import LabelAuditor
from skvalue.plotting import ReviewProgressDisplay, TransitionMatrixDisplay

X, right = load_digits(return_X_y=True)
given = np.where(np.isin(right, [5, 8, 9]) & (X[:, 2] > 6), 3, right)

y, checked, order = given.copy(), np.zeros(len(X), bool), []
auditor = LabelAuditor(random_state=0).fit(X, y)
for _ in range(10):
    order += list(auditor.next_to_review(50))
    y[order], checked[order] = right[order], True
    auditor.fit(X, y, trusted=checked, votes=given)
    low, high = auditor.noise_interval_
    print(f"{len(order)} reviewed: {low:.1%} to {high:.1%} left, and in truth {np.mean((y != right)[~checked]):.1%}")
    if high < 0.03:
        break

_, axes = plt.subplots(1, 2, figsize=(11, 4.5), layout="constrained")
ReviewProgressDisplay.from_estimator(auditor, order, ax=axes[0])
TransitionMatrixDisplay.from_estimator(LabelAuditor(random_state=0).fit(X, given), ax=axes[1])
plt.show()
