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
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.preprocessing import MinMaxScaler
from sklearn.svm import SVC

from skvalue import DVRLWeighter, TrustedKFold, make_pipeline
from skvalue.datasets import corrupt_labels

X, X_test, y, y_test = train_test_split(*load_digits(return_X_y=True), random_state=0)
trusted = np.arange(len(y)) < 200
y[~trusted] = corrupt_labels(y[~trusted], 0.35, random_state=0)[0]

# %%
# With ``memory``, the rows of each fold are valued once, however many values of ``C`` are tried.
grid = {"dvrlweighter": [DVRLWeighter(random_state=0), "passthrough"], "svc__C": [0.3, 3, 30]}
with TemporaryDirectory() as folder, config_context(enable_metadata_routing=True):
    pipe = make_pipeline(MinMaxScaler(), DVRLWeighter(), SVC(), memory=folder)
    search = GridSearchCV(pipe, grid, cv=TrustedKFold(3)).fit(X, y, trusted=trusted)

print(pd.DataFrame(search.cv_results_)[["param_dvrlweighter", "param_svc__C", "mean_test_score"]].round(3))
print(f"Test accuracy of the best: {search.score(X_test, y_test):.3f}")
