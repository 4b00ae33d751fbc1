from conftest import VALUATORS
from sklearn import clone
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.utils.estimator_checks import parametrize_with_checks

import skvalue as sv

RESAMPLES = "fit_transform replaces rows, and transform never does"
IN_PLACE = "like scikit-learn's own, a Pipeline fits its steps in place"
IDLE = "on clean labels the policy takes no step"
REPEATS = "a repeated row is one row to a valuator, and a weighted one is valued by its weight"


def expected_failures(estimator):
    if isinstance(estimator, sv.Pipeline):
        return {"check_dont_overwrite_parameters": IN_PLACE, "check_estimators_overwrite_params": IN_PLACE}
    if isinstance(estimator, sv.DVRLWeighter):
        return {"check_transformer_data_not_an_array": RESAMPLES, "check_transformer_n_iter": IDLE}
    if hasattr(estimator, "transform"):
        is_subsampler = hasattr(estimator, "select")  # the others find nothing to replace in the first check's data
        return dict.fromkeys(
            ["check_transformer_data_not_an_array", *["check_transformer_general"] * is_subsampler], RESAMPLES
        )
    return {f"check_sample_weight_equivalence_on_{kind}_data": REPEATS for kind in ("dense", "sparse")}


@parametrize_with_checks(
    [
        *(clone(valuator) for valuator in VALUATORS),
        sv.ValuedClassifier(sv.KCenterSubsampler(0.9, random_state=0), LogisticRegression()),
        sv.ValuedRegressor(sv.KCenterSubsampler(0.9, random_state=0), Ridge()),
        sv.make_pipeline(sv.KCenterSubsampler(0.9, random_state=0), LogisticRegression()),
        sv.ValuedClassifier(),
        sv.ValuedRegressor(),
    ],
    expected_failed_checks=expected_failures,
)
def test_estimator_checks(estimator, check):
    check(estimator)
