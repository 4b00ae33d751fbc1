"""
Quick start
===========

A quarter of the labels of the breast cancer data are flipped. One step ahead of XGBoost finds them and trains
through them.
"""

from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split
from xgboost import XGBClassifier

from skvalue import DVRLWeighter, make_pipeline
from skvalue.datasets import corrupt_labels

X, y = load_breast_cancer(return_X_y=True, as_frame=True)
X, X_test, y, y_test = train_test_split(X, y, test_size=0.3, random_state=0)
y, wrong = corrupt_labels(y, 0.25, random_state=0)

plain = XGBClassifier().fit(X, y)
valued = make_pipeline(DVRLWeighter(random_state=0), XGBClassifier()).fit(X, y)

flagged = valued["dvrlweighter"].flagged_
print(f"{wrong.sum()} of {len(y)} labels are wrong. {flagged.sum()} rows are flagged, {wrong[flagged].sum()} rightly.")
print(f"Test accuracy: {plain.score(X_test, y_test):.3f} before, {valued.score(X_test, y_test):.3f} after.")
print("The rows to check first:")
print(valued["dvrlweighter"].report().assign(really_wrong=wrong).nsmallest(5, "value"))
