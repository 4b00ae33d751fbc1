"""
Pricing vendors
===============

Twelve vendors sell labelled digits. Their Shapley values share out the accuracy that the data buys, and so a budget.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split

from skvalue import DULShapley
from skvalue.datasets import corrupt_labels
from skvalue.plotting import SourceValueDisplay

X, y = load_digits(return_X_y=True)
X, X_val, y, y_val = train_test_split(X / 16, y, train_size=720, random_state=0)
names = ["large", "careless", "fraudulent", *(f"vendor {letter}" for letter in "ABCDEFGHI")]
vendors = np.repeat(names, [170] + [50] * 11)
for vendor, share in (("careless", 0.4), ("fraudulent", 1.0)):
    y[vendors == vendor] = corrupt_labels(y[vendors == vendor], share, random_state=0)[0]

game = DULShapley(LogisticRegression(), max_fits=600, random_state=0)
game.fit(X, y, X_val=X_val, y_val=y_val, sources=vendors)
SourceValueDisplay.from_estimator(game)
plt.show()

# %%
# The values sum to the gain over a model without data.
print(f"{game.source_values_.sum():.3f} = {game.full_score_:.3f} - {game.empty_score_:.3f}")
earned = game.source_values_.clip(lower=0)
print((10_000 * earned / earned.sum()).round().sort_values(ascending=False).rename("pay"))
