"""Looks inside users' estimators, and keeps fitted ones from changing under the calibration."""

import copy
import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, is_regressor
from sklearn.compose import TransformedTargetRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from conformal._arrays import to_numpy
from conformal._inputs.containers import as_numbers
from conformal._typing import ArrayLike
from conformal.sklearn._splits import take

_WITNESS_ROWS = 3
# Outputs may move by this share of their range, and by a few roundings, and be the same model's.
_DRIFT, _ROUNDINGS = 1e-4, 16
# What scikit-learn and LightGBM call validation targets, and the rows that go with them.
_VALIDATION_ROWS = {"y_val": "X_val", "eval_y": "eval_X"}


def final_step(estimator: Any) -> Any:
    """Return the estimator whose predictions a pipeline, or a target transformer, passes on."""
    while isinstance(estimator, Pipeline | TransformedTargetRegressor):
        estimator = estimator[-1] if isinstance(estimator, Pipeline) else estimator.regressor
    return estimator


def is_frozen(estimator: Any) -> bool:
    return isinstance(final_step(estimator), FrozenEstimator)


def holds_frozen_regressor(estimator: Any) -> bool:
    parts = _parts(final_step(estimator))
    return any(isinstance(part, FrozenEstimator) and is_regressor(part) for part in parts)


def calls_out(estimator: Any) -> bool:
    """Whether it holds a function, which a copy shares, with whatever that function uses."""
    return any(map(inspect.isfunction, (*_parts(estimator), *vars(estimator).values())))


def is_from(estimator: Any, library: str) -> bool:
    return any(cls.__module__.split(".")[0] == library for cls in type(estimator).__mro__)


def own_copy(estimator: Any, *, prefit: bool) -> Any:
    """Copy what is fitted already, so that a later refit of the user's object changes nothing."""
    if not isinstance(estimator, BaseEstimator):
        return estimator
    if prefit or any(isinstance(part, FrozenEstimator) for part in _parts(estimator)):
        with suppress(TypeError, RuntimeError):  # it holds a lock, a session or a tensor's graph
            return copy.deepcopy(estimator)
    return estimator


def map_eval_sets(
    params: dict[str, Any],
    change: Callable[[str, Any, Any], tuple[Any, Any]],
    *,
    refuse_opaque: bool = False,
) -> dict[str, Any]:
    """Apply `change(name, X, y)` to each validation set among the arguments of a fit."""
    changed = dict(params)
    for name, value in params.items():
        step, _, own_name = name.rpartition("__")
        if own_name == "eval_set" and value is not None:
            pairs = value if isinstance(value, list) else [value]
            if all(isinstance(pair, list | tuple) for pair in pairs):
                changed[name] = [change(name, *pair) for pair in pairs]
            elif refuse_opaque:
                raise ValueError(f"The spread model cannot use this {name}. Pass (X, y) pairs.")
        elif own_name in _VALIDATION_ROWS and value is not None:
            other = (f"{step}__" if step else "") + _VALIDATION_ROWS[own_name]
            if isinstance(value, tuple):  # several sets
                sets = (change(name, *pair) for pair in zip(params[other], value, strict=True))
                changed[other], changed[name] = zip(*sets, strict=True)
            else:
                changed[other], changed[name] = change(name, params[other], value)
    return changed


def take_witness(
    outputs: Callable[[Any], ArrayLike], X: Any, of_all: ArrayLike
) -> dict[str, Any] | None:
    """Note the outputs for a few rows, by which to know a model that could not be copied.

    There is no witness if the model is random, or if it cannot take a part of X.
    """
    with suppress(Exception):
        values = to_numpy(as_numbers(of_all, "outputs").values)
        rows = take(X, np.arange(min(len(values), _WITNESS_ROWS)))
        then = as_numbers(outputs(rows), "outputs")
        rounding = np.finfo(np.float16 if "16" in then.precision else np.float32).eps
        finite = values[np.isfinite(values)]
        tolerance = _DRIFT * np.ptp(finite) + _ROUNDINGS * rounding * np.abs(finite).max()
        witness = {"rows": rows, "outputs": np.array(then.values), "tolerance": float(tolerance)}
        if is_unchanged(outputs, witness):
            return witness
    return None


def is_unchanged(outputs: Callable[[Any], ArrayLike], witness: dict[str, Any]) -> bool:
    now, then = as_numbers(outputs(witness["rows"]), "outputs").values, witness["outputs"]
    return now.shape == then.shape and np.allclose(now, then, 0, witness["tolerance"])


def _parts(estimator: Any) -> list[Any]:
    nested = estimator.get_params().values() if isinstance(estimator, BaseEstimator) else ()
    return [estimator, *nested]
