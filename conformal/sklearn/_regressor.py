"""Prediction intervals from a scikit-learn regressor."""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import check_array, get_tags
from sklearn.utils.validation import column_or_1d

from conformal._errors import warn
from conformal._inputs.containers import as_numbers
from conformal._results.intervals import Intervals
from conformal._tasks.spec import ScoreSpec
from conformal._typing import ArrayLike, FloatArray
from conformal.scores._names import ScoreLike
from conformal.scores._registry import name_of
from conformal.sklearn._base import ConformalEstimator, Estimators, Model, require_y
from conformal.sklearn._columns import call, column_names
from conformal.sklearn._estimators import holds_frozen_regressor, is_frozen
from conformal.sklearn._helpers import predictions, tail_of, train_regressor
from conformal.sklearn._learned import LearnedCalibrator


class ConformalRegressor(RegressorMixin, ConformalEstimator):  # type: ignore[misc]
    """Fits a regressor and calibrates its prediction intervals.

    For "cqr" it also fits the estimator at the quantiles alpha / 2 and 1 - alpha / 2, which
    scikit-learn's gradient boosting and `QuantileRegressor`, LightGBM, XGBoost and CatBoost can do.
    For "scaled_ad" it also fits the estimator to its own out-of-fold absolute errors. For
    "learned" it hands the held-out rows to a `LearnedCalibrator`.

    Args:
        estimator: Put any preprocessing inside it, so that it never sees the calibration rows.
        nonconformity: The score, in any form that `Calibrator` takes; or "learned".
        alpha: The share of new rows that may be missed.
        cv: The share of rows to hold out; "prefit" to calibrate fitted estimators on them all;
            or a number of folds or a splitter, for CV+.
        lower_estimator: Your own model of the low quantile.
        upper_estimator: Your own model of the high quantile.
        spread_estimator: Your own model of the absolute error.
        calibrator_params: More options for the calibrator, such as `side`.
        n_jobs: How many folds to fit at once.
        verbose: Show a progress bar. By default, only once several folds have taken ten seconds.
        random_state: For the split.

    Attributes:
        estimators_: The fitted point estimator of each split.
        calibrator_: A `Calibrator` or `LearnedCalibrator`; a `CrossCalibrator` for several folds.
    """

    _estimator_names = ("estimator", "lower_estimator", "upper_estimator", "spread_estimator")
    _learners: ClassVar[dict[str, type]] = {"learned": LearnedCalibrator}

    def __init__(
        self,
        estimator: Any,
        *,
        nonconformity: ScoreLike = "absolute_difference",
        alpha: float = 0.1,
        cv: Any = 0.25,
        lower_estimator: Any = None,
        upper_estimator: Any = None,
        spread_estimator: Any = None,
        calibrator_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        verbose: bool | None = None,
        random_state: Any = None,
    ) -> None:
        self.estimator = estimator
        self.nonconformity = nonconformity
        self.alpha = alpha
        self.cv = cv
        self.lower_estimator = lower_estimator
        self.upper_estimator = upper_estimator
        self.spread_estimator = spread_estimator
        self.calibrator_params = calibrator_params
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        *,
        groups: ArrayLike | None = None,
        coverage_groups: ArrayLike | None = None,
        **fit_params: Any,
    ) -> Self:
        """Fit the estimators, and calibrate them.

        Args:
            X: The rows, in any form that the estimator takes.
            y: Their values.
            groups: For the splitter, which keeps each group on one side.
            coverage_groups: A label for each row. Each such group is then covered by itself.
            **fit_params: For the estimators.

        Returns:
            This wrapper.
        """
        require_y(y, self)
        self._helpers()
        names = column_names(y)
        y = check_array(y, ensure_2d=False, input_name="y", estimator=self)
        if y.shape[1:] == (1,) and not get_tags(self).target_tags.multi_output:
            y = column_or_1d(y, warn=True)
        return self._fit(X, y, names, groups=groups, coverage_groups=coverage_groups, **fit_params)

    def predict(self, X: Any) -> FloatArray:
        """Predict points.

        Args:
            X: New rows.

        Returns:
            The estimator's predictions; with several folds, their mean.
        """
        points = self._by_model(lambda model, X: predictions(model["point"], X), X)
        return np.asarray(np.mean(points, axis=0))

    def predict_interval(
        self, X: Any, *, alpha: float | None = None, coverage_groups: ArrayLike | None = None
    ) -> Intervals | Any:
        """Predict intervals.

        Args:
            X: New rows.
            alpha: Another level, which needs no refit.
            coverage_groups: One for each row, if `fit` had them.

        Returns:
            `Intervals`, or `Boxes` for a box score.
        """
        return self._ask("predict", X, coverage_groups, alpha=alpha)

    def _helpers(self) -> tuple[str, ...]:
        """Return the roles of the models that the score needs besides the estimator."""
        spec = ScoreSpec.of(self._score())
        if spec.makes_sets:
            raise ValueError(f"{spec.score!r} is for classification. Use ConformalClassifier.")
        given = {role for role in ("lower", "upper", "spread") if self._given(role) is not None}
        roles: tuple[str, ...] = ()
        if spec.score.input == "pair":
            name = name_of(spec.score)
            scaled = name in ("scaled_ad", "scaled_difference") or (
                name != "cqr" and "spread" in given
            )
            roles = ("spread",) if scaled else ("lower", "upper")
        if unused := sorted(given - set(roles)):
            raise ValueError(f"{unused[0]}_estimator does not apply to the score {spec.score!r}.")
        names = " and ".join(f"{role}_estimator" for role in roles)
        if is_frozen(self.estimator) and not self._is_prefit and set(roles) - given:
            raise ValueError(
                f"A frozen estimator cannot be fitted to another target. Pass {names}."
            )
        if not self._is_prefit and set(roles) - given and holds_frozen_regressor(self.estimator):
            warn(f"The estimator's frozen part predicts y, whatever it is fitted to. Pass {names}.")
        if self._is_prefit and set(roles) - given:
            raise ValueError(f'With cv="prefit", {spec.score!r} needs a fitted {names}.')
        return roles

    def _given(self, role: str) -> Any:
        return getattr(self, f"{role}_estimator")

    def _prefit_model(self, estimators: Estimators) -> Model:
        helpers = {role: estimators[f"{role}_estimator"] for role in self._helpers()}
        return {"point": estimators["estimator"], **helpers}

    def _trainer(self) -> Callable[..., Model]:
        return partial(
            train_regressor, self._helpers(), tail_of(self.alpha, self.calibrator_params)
        )

    def _outputs(self, model: Model, X: Any) -> ArrayLike:
        if model.get("lower") is not None:
            return np.column_stack([predictions(model[role], X) for role in ("lower", "upper")])
        if model.get("spread") is None:
            return as_numbers(call(model["point"], "predict", X), "The model's predictions")
        spread = np.maximum(predictions(model["spread"], X), model.get("least_spread", -np.inf))
        return np.column_stack([predictions(model["point"], X), spread])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        if hasattr(self.estimator, "__sklearn_tags__"):
            takes_pair = self._score().input == "pair"
            multi_output = get_tags(self.estimator).target_tags.multi_output
            tags.target_tags.multi_output = multi_output and not takes_pair
        return tags
