"""scikit-learn estimators that fit a model and calibrate it in one call."""

from conformal._errors import needs_extra
from conformal._exports import publish

with needs_extra("sklearn"):
    import sklearn  # noqa: F401

from conformal.sklearn._classifier import ConformalClassifier
from conformal.sklearn._learned import LearnedCalibrator
from conformal.sklearn._regressor import ConformalRegressor
from conformal.sklearn._shift import shift_weights

__all__ = ["ConformalClassifier", "ConformalRegressor", "LearnedCalibrator", "shift_weights"]

publish(globals())
