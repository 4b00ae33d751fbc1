"""
Fair selection
==============

In this made-up hiring data, past decisions favoured one group. A subset chosen for the fairness objective trains a
model whose error rates differ less between the groups.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

from skvalue import CheckSelSubsampler, ValuedClassifier

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(12_000, 3)), columns=["test", "interview", "experience"])
X["group"] = rng.integers(2, size=len(X))
y = (X @ [1, 0.7, 0.5, 1.2] - 0.6 + rng.normal(size=len(X)) > 0).astype(int)
train, val, test = slice(3000), slice(3000, 4000), slice(4000, None)

results = {}
for objective in ("loss", "fairness"):
    model = ValuedClassifier(CheckSelSubsampler(objective=objective, random_state=0), LogisticRegression())
    model.fit(X[train], y[train], X_val=X[val], y_val=y[val], score_params={"sensitive_features": X["group"][val]})
    hired = pd.Series(model.predict(X[test]), X[test].index)
    rates = hired.groupby([y[test], X["group"][test]]).mean().unstack()
    results[objective] = {"error": (hired != y[test]).mean(), "equalised-odds gap": (rates[1] - rates[0]).abs().max()}

print(pd.DataFrame(results).round(3))
pd.DataFrame(results).plot.bar(rot=0).legend(title="objective")
plt.show()
