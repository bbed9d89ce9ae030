"""Prediction intervals from a scikit-learn regressor."""

from typing import Any, Self, TypedDict, cast

import numpy as np
from sklearn.base import RegressorMixin, clone
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.pipeline import Pipeline
from sklearn.utils import check_array, get_tags
from sklearn.utils.validation import check_is_fitted, column_or_1d

from conformal._results.intervals import Intervals
from conformal._tasks.spec import ScoreSpec
from conformal._typing import Array, ArrayLike, FloatArray
from conformal.scores._names import ScoreLike
from conformal.scores._registry import name_of, resolve_score
from conformal.sklearn._base import ConformalEstimator, require_prefit, require_y

# A fitted spread is kept above this share of the mean error, where a linear one would reach zero.
_SPREAD_FLOOR = 0.05


class _Model(TypedDict, total=False):
    """What one split fits. It is a plain dict, so that a pickle names no private class."""

    point: Any
    lower: Any
    upper: Any
    spread: Any
    least_spread: float


class ConformalRegressor(RegressorMixin, ConformalEstimator):  # type: ignore[misc]
    """Fits a regressor and calibrates its prediction intervals.

    For "cqr" it also fits the estimator at the quantiles alpha / 2 and 1 - alpha / 2, which
    scikit-learn's gradient boosting and `QuantileRegressor`, and LightGBM, can do. For
    "scaled_ad" it also fits the estimator to its own out-of-fold absolute errors.

    Args:
        estimator: Put any preprocessing inside it, so that it never sees the calibration rows.
        nonconformity: The score, in any form that `Calibrator` takes.
        alpha: The share of new rows that may be missed.
        cv: The share of rows to hold out; "prefit" to calibrate fitted estimators on them all;
            or a number of folds or a splitter, for CV+.
        lower_estimator: Your own model of the low quantile.
        upper_estimator: Your own model of the high quantile.
        spread_estimator: Your own model of the absolute error.
        calibrator_params: More options for the calibrator, such as `side`.
        n_jobs: How many folds to fit at once.
        verbose: Report each fold. By default, only once a fit has taken ten seconds.
        random_state: For the split.

    Attributes:
        estimators_: The fitted point estimator of each split.
        calibrator_: A `Calibrator`, or a `CrossCalibrator` for several folds.
    """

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
        self, X: Any, y: ArrayLike, *, groups: ArrayLike | None = None, **fit_params: Any
    ) -> Self:
        """Fit the estimators, and calibrate them.

        Args:
            X: The rows, in any form that the estimator takes.
            y: Their values.
            groups: For the splitter, which keeps each group on one side.
            **fit_params: For the estimators.

        Returns:
            This wrapper.
        """
        require_y(y, self)
        self._helpers()
        y = check_array(y, ensure_2d=False, input_name="y", estimator=self)
        if y.shape[1:] == (1,) and not get_tags(self).target_tags.multi_output:
            y = column_or_1d(y, warn=True)
        models, calibrator = self._calibrate(X, y, groups, fit_params)
        self._adopt(models, [model["point"] for model in models], calibrator)
        return self

    def predict(self, X: Any) -> FloatArray:
        """Predict points.

        Args:
            X: New rows.

        Returns:
            The estimator's predictions; with several folds, their mean.
        """
        check_is_fitted(self)
        return np.asarray(np.mean([model.predict(X) for model in self.estimators_], axis=0))

    def predict_interval(self, X: Any, *, alpha: float | None = None) -> Intervals | Any:
        """Predict intervals.

        Args:
            X: New rows.
            alpha: Another level, which needs no refit.

        Returns:
            `Intervals`, or `Boxes` for a box score.
        """
        return self._conformal(X, alpha)

    def _helpers(self) -> tuple[str, ...]:
        """Return the roles of the models that the score needs besides the estimator."""
        spec = ScoreSpec.of(resolve_score(self.nonconformity))
        if spec.makes_sets:
            raise ValueError(f"{spec.score!r} is for classification. Use ConformalClassifier.")
        given = {role for role in ("lower", "upper", "spread") if self._given(role) is not None}
        roles: tuple[str, ...] = ()
        if spec.score.input == "pair":
            name = name_of(spec.score)
            scaled = name == "scaled_ad" or (name != "cqr" and "spread" in given)
            roles = ("spread",) if scaled else ("lower", "upper")
        for role in given - set(roles):
            raise ValueError(f"{role}_estimator does not apply to the score {spec.score!r}.")
        if self._is_prefit and set(roles) - given:
            names = " and ".join(f"{role}_estimator" for role in roles)
            raise ValueError(f'With cv="prefit", {spec.score!r} needs a fitted {names}.')
        return roles

    def _given(self, role: str) -> Any:
        return getattr(self, f"{role}_estimator")

    def _prefit_model(self) -> _Model:
        helpers = {role: require_prefit(self._given(role)) for role in self._helpers()}
        return cast(_Model, {"point": require_prefit(self.estimator), **helpers})

    def _fit_model(self, X: Any, y: Array, fit_params: dict[str, Any]) -> _Model:
        helpers: dict[str, Any] = {}
        for role in self._helpers():
            given, target = self._given(role), y
            estimator = clone(self.estimator if given is None else given)
            if role == "spread":
                # Out of fold, since a flexible model has almost no error on its own rows.
                folds = KFold(min(3, len(y)), shuffle=True, random_state=0)
                guess = cross_val_predict(self.estimator, X, y, cv=folds, params=fit_params)
                target = np.abs(y - guess.reshape(y.shape))
                helpers["least_spread"] = _SPREAD_FLOOR * target.mean()
            elif given is None:
                one_sided = (self.calibrator_params or {}).get("side", "both") != "both"
                tail = min(self.alpha, 0.5) if one_sided else self.alpha / 2
                _aim_at_quantile(estimator, tail if role == "lower" else 1 - tail)
            helpers[role] = estimator.fit(X, target, **fit_params)
        return cast(_Model, {"point": clone(self.estimator).fit(X, y, **fit_params), **helpers})

    def _outputs(self, model: _Model, X: Any) -> Array:
        if model.get("lower") is not None:
            return np.column_stack([model["lower"].predict(X), model["upper"].predict(X)])
        points = np.asarray(model["point"].predict(X))
        if model.get("spread") is None:
            return points
        return np.column_stack(
            [points, np.maximum(model["spread"].predict(X), model.get("least_spread", -np.inf))]
        )

    def _calibrator_options(self) -> dict[str, Any]:
        return {}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        if hasattr(self.estimator, "__sklearn_tags__"):
            takes_pair = resolve_score(self.nonconformity).input == "pair"
            multi_output = get_tags(self.estimator).target_tags.multi_output
            tags.target_tags.multi_output = multi_output and not takes_pair
        return tags


def _aim_at_quantile(estimator: Any, quantile: float) -> None:
    while isinstance(estimator, Pipeline):
        estimator = estimator[-1]
    names = estimator.get_params(deep=False).keys()
    if "quantile" in names:
        estimator.set_params(quantile=quantile, **{"loss": "quantile"} if "loss" in names else {})
    elif {"loss", "alpha", "n_estimators"} <= names:
        estimator.set_params(loss="quantile", alpha=quantile)
    elif {"objective", "num_leaves"} <= names:
        estimator.set_params(objective="quantile", alpha=quantile)
    else:
        raise ValueError(
            f"{type(estimator).__name__} cannot be set to a quantile. Use "
            "HistGradientBoostingRegressor, pass lower_estimator and upper_estimator, or choose "
            'nonconformity="scaled_ad".'
        )
