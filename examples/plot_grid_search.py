"""
A grid search that scores on right labels
=========================================

Scores on wrong labels are low and noisy. ``TrustedKFold`` tests only on the rows that have been verified, and with
metadata routing on, one ``trusted`` mask reaches both the splitter and the valuator.
"""

from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from sklearn import config_context
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.preprocessing import MinMaxScaler

from skvalue import DVRLWeighter, TrustedKFold, make_pipeline
from skvalue.datasets import corrupt_labels

X, X_test, y, y_test = train_test_split(*load_digits(return_X_y=True), random_state=0)
trusted = np.arange(len(y)) < 200
y[~trusted] = corrupt_labels(y[~trusted], 0.35, random_state=0)[0]

# %%
# The auditor's parameters are open to the search. A rate of zero turns the cleaning off, and "auto" fits the rate.
# With ``memory``, the rows of each fold are valued once for each rate, however many values of ``C`` are tried.
grid = {"dvrlweighter__auditor__noise_rate": [0, 0.1, "auto"], "logisticregression__C": [1, 10]}
with TemporaryDirectory() as folder, config_context(enable_metadata_routing=True):
    pipe = make_pipeline(MinMaxScaler(), DVRLWeighter(random_state=0), LogisticRegression(max_iter=500), memory=folder)
    search = GridSearchCV(pipe, grid, scoring="neg_log_loss", cv=TrustedKFold(3)).fit(X, y, trusted=trusted)

results = pd.DataFrame(search.cv_results_["params"]).assign(log_loss=-search.cv_results_["mean_test_score"])
print(results.round(3).to_string())
print(f"Test accuracy of the best: {search.best_estimator_.score(X_test, y_test):.3f}")
