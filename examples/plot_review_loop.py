"""
A review that knows when to stop
================================

A careless rule has labelled one part of the digits. Such errors follow the features, so they hardly show by themselves.
Each round checks the rows that the auditor names, and teaches it how the errors arise and how many are left.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits

from skvalue import LabelAuditor
from skvalue.datasets import corrupt_labels
from skvalue.plotting import ReviewProgressDisplay, TransitionMatrixDisplay

X, right = load_digits(return_X_y=True)
given = corrupt_labels(right, 0.15, kind="by_feature", X=X, random_state=0)[0]

y, checked, order = given.copy(), np.zeros(len(X), bool), []
auditor = LabelAuditor(random_state=0).fit(X, y)
while auditor.noise_interval_[1] > 0.03 and len(order) < 500:
    order += list(auditor.next_to_review(50))
    y[order], checked[order] = right[order], True
    auditor.fit(X, y, trusted=checked, votes=given)
    low, high = auditor.noise_interval_
    print(f"{len(order)} reviewed: {low:.1%} to {high:.1%} left, and in truth {np.mean((y != right)[~checked]):.1%}")

_, axes = plt.subplots(1, 2, figsize=(11, 4.5), layout="constrained")
ReviewProgressDisplay.from_estimator(auditor, order, ax=axes[0])
TransitionMatrixDisplay.from_estimator(LabelAuditor(random_state=0).fit(X, given), ax=axes[1])
plt.show()
