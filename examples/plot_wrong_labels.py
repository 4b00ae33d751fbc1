"""
Finding wrong labels, and seeing that it helped
===============================================
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split

from skvalue import DVRLWeighter, compare, plotting
from skvalue.datasets import corrupt_labels

X, y = load_digits(return_X_y=True)
X, X_test, y_right, y_test = train_test_split(X / 16, y, random_state=0)
y, wrong = corrupt_labels(y_right, 0.25, random_state=0)
weighter, model = DVRLWeighter(random_state=0).fit(X, y), LogisticRegression(C=10, max_iter=500)

# %%
# The flagged rows stand apart, inspecting from the lowest value up finds the wrong labels first, and removing them
# raises the test accuracy.
_, axes = plt.subplots(1, 3, figsize=(12, 3.4), layout="constrained")
plotting.ValueDistributionDisplay.from_estimator(weighter, ax=axes[0])
plotting.DiscoveryCurveDisplay.from_estimator(weighter, wrong, ax=axes[1])
plotting.RemovalCurveDisplay.from_estimator(weighter, model, X, y, X_test, y_test, random_state=0, ax=axes[2])

# %%
# The highest values mark the surest labels, and not the most informative rows: a small subset is a job for
# ``CheckSelSubsampler``.
plotting.AdditionCurveDisplay.from_estimator(weighter, model, X, y, X_test, y_test, random_state=0)
plt.show()

# %%
# In real life the wrong labels are unknown. Verify a few hundred rows, and ``compare`` tests on those.
trusted = np.arange(len(y)) < 250
print(compare(DVRLWeighter(), model, X, np.where(trusted, y_right, y), trusted=trusted, random_state=0).round(3))
