"""Fits a regressor's helpers: its models of two quantiles, or of its own error."""

from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.dummy import DummyRegressor
from sklearn.model_selection import KFold

from conformal._arrays import to_numpy
from conformal._inputs.containers import as_numbers
from conformal._typing import Array
from conformal.sklearn._base import Estimators, FitParams, Model, is_pairwise
from conformal.sklearn._columns import call
from conformal.sklearn._estimators import final_step, is_from, map_eval_sets
from conformal.sklearn._splits import take, take_params

# A fitted spread is kept above this share of the mean error, where a linear one would reach zero.
_SPREAD_FLOOR = 0.05
# Arguments of fit that start a booster from predictions of y, which its errors are nothing like.
_HEAD_STARTS = {
    *("base_margin", "base_margin_eval_set", "xgb_model"),
    *("init_score", "eval_init_score", "init_model", "baseline"),
}
_OTHER_HELPERS = 'pass lower_estimator and upper_estimator, or choose nonconformity="scaled_ad"'
_LIGHTGBM_OBJECTIVE = {"objective", "objective_type", "app", "application", "loss"}
_LIGHTGBM_METRIC = {"metric", "metrics", "metric_types"}


def train_regressor(
    roles: tuple[str, ...], tail: float, estimators: Estimators, X: Any, y: Array, params: FitParams
) -> Model:
    """Fit the estimator, and a helper in each role. Quantiles leave out `tail` on their side."""
    base, base_params = estimators["estimator"], params["estimator"]
    model: Model = {"point": clone(base).fit(X, y, **base_params)}
    for role in roles:
        name = f"{role}_estimator"
        helper, own, target = clone(estimators.get(name, base)), params.get(name, base_params), y
        if role == "spread":
            target, own = _errors(base, X, y, base_params), _for_errors(model["point"], own)
            model["least_spread"] = _SPREAD_FLOOR * target.mean()
            if isinstance(helper, TransformedTargetRegressor):  # which may take a logarithm
                target = np.where(target > 0, target, model["least_spread"])
        elif name not in estimators:
            aim_at_quantile(helper, tail if role == "lower" else 1 - tail)
        model[role] = helper.fit(X, target, **own)
    return model


def tail_of(alpha: float, calibrator_params: dict[str, Any] | None) -> float:
    """Return the share of values that each quantile should leave out."""
    one_sided = (calibrator_params or {}).get("side", "both") != "both"
    return min(alpha, 0.5) if one_sided else alpha / 2


def predictions(estimator: Any, X: Any) -> Array:
    return to_numpy(as_numbers(call(estimator, "predict", X), "The model's predictions").values)


def aim_at_quantile(estimator: Any, quantile: float, remedy: str = _OTHER_HELPERS) -> None:
    step = final_step(estimator)
    names = set() if step is None else step.get_params(deep=False).keys()
    settings: dict[str, Any]
    if is_from(step, "lightgbm"):
        # An alias that is set wins over the name itself.
        aliases = names & (_LIGHTGBM_OBJECTIVE | _LIGHTGBM_METRIC)
        settings = dict.fromkeys(aliases, "quantile") | {"alpha": quantile}
    elif is_from(step, "xgboost"):
        settings = {
            "objective": "reg:quantileerror",
            "quantile_alpha": quantile,
            "eval_metric": None,
        }
    elif is_from(step, "catboost"):
        aliases = {"loss_function"} | (names & {"objective", "eval_metric"})
        settings = dict.fromkeys(aliases, f"Quantile:alpha={quantile}")
    elif isinstance(step, DummyRegressor):
        settings = {"strategy": "quantile", "quantile": quantile}
    elif "quantile" in names:
        settings = {"quantile": quantile} | ({"loss": "quantile"} if "loss" in names else {})
    elif {"loss", "alpha", "n_estimators"} <= names:
        settings = {"loss": "quantile", "alpha": quantile}
    else:
        raise ValueError(
            f"{type(step).__name__} cannot be set to a quantile. Use "
            f"HistGradientBoostingRegressor, {remedy}."
        )
    step.set_params(**settings)


def _errors(estimator: Any, X: Any, y: Array, params: dict[str, Any]) -> Array:
    """Out of fold, since a flexible model has almost no error on its own rows."""
    guess = np.empty(y.shape)
    for train, test in KFold(min(3, len(y)), shuffle=True, random_state=0).split(y):
        columns = train if is_pairwise(estimator) else None
        fitted = clone(estimator).fit(
            take(X, train, columns), y[train], **take_params(params, train, len(y))
        )
        guess[test] = predictions(fitted, take(X, test, columns)).reshape(guess[test].shape)
    return np.abs(y - guess)


def _for_errors(point: Any, params: dict[str, Any]) -> dict[str, Any]:
    """Make early stopping watch the errors on the validation rows, and not their values."""

    def errors(name: str, X: Any, y: Any) -> tuple[Any, Array]:
        # An argument for one step of a pipeline holds rows as that step takes them.
        step = point.get_params().get(name.rpartition("__")[0], point)
        return X, np.abs(np.ravel(y) - np.ravel(predictions(step, X)))

    kept = {name: params[name] for name in params if name.rpartition("__")[2] not in _HEAD_STARTS}
    return map_eval_sets(kept, errors, refuse_opaque=True)
