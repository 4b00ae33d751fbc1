"""
Domain adaptation
=================

Most training digits come from a scanner that shifts them to the right. The target scanner does not, and only 150 of
its images have labels. Nothing tells the weighter which training rows came from where.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split

from skvalue import DVRLWeighter, ValuedClassifier
from skvalue.plotting import TrainingHistoryDisplay

X, y = load_digits(return_X_y=True)
X, X_target, y, y_target = train_test_split(X / 16, y, train_size=1200, random_state=0)
X_val, X_test, y_val, y_test = train_test_split(X_target, y_target, train_size=150, random_state=0)
shifted = np.random.default_rng(0).random(len(y)) < 0.95
X[shifted] = np.roll(X[shifted].reshape(-1, 8, 8), 2, axis=2).reshape(-1, 64)

model = LogisticRegression(max_iter=500)
valued = ValuedClassifier(DVRLWeighter(random_state=0), model).fit(X, y, X_val=X_val, y_val=y_val)
print(f"Unweighted: {model.fit(X, y).score(X_test, y_test):.3f}. Weighted: {valued.score(X_test, y_test):.3f}.")
print(valued.valuator_.report(by=np.where(shifted, "other scanner", "target scanner"))[["rows", "weight"]].round(2))
TrainingHistoryDisplay.from_estimator(valued.valuator_)
plt.show()

# %%
# If the labelled target rows may be trained on, mark them as trusted instead. Always compare with training on them
# alone, which is often hard to beat.
trusted = np.arange(len(y) + len(y_val)) >= len(y)
valued.fit(np.vstack([X, X_val]), np.r_[y, y_val], trusted=trusted)
alone = model.fit(X_val, y_val).score(X_test, y_test)
print(f"Target rows alone: {alone:.3f}. With the source rows: {valued.score(X_test, y_test):.3f}.")
