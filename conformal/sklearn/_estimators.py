"""Looks inside users' estimators, and keeps fitted ones from changing under the calibration."""

import copy
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.compose import TransformedTargetRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from conformal._inputs.containers import as_numbers
from conformal._typing import ArrayLike
from conformal.sklearn._splits import take

_WITNESS_ROWS = 3
# What scikit-learn and LightGBM call validation targets, and the rows that go with them.
_VALIDATION_ROWS = {"y_val": "X_val", "eval_y": "eval_X"}


def final_step(estimator: Any) -> Any:
    """Return the estimator whose predictions a pipeline, or a target transformer, passes on."""
    while isinstance(estimator, Pipeline | TransformedTargetRegressor):
        estimator = estimator[-1] if isinstance(estimator, Pipeline) else estimator.regressor
    return estimator


def is_frozen(estimator: Any) -> bool:
    return isinstance(final_step(estimator), FrozenEstimator)


def is_from(estimator: Any, library: str) -> bool:
    return any(cls.__module__.split(".")[0] == library for cls in type(estimator).__mro__)


def own_copy(estimator: Any, *, prefit: bool) -> Any:
    """Copy what is fitted already, so that a later refit of the user's object changes nothing."""
    if not isinstance(estimator, BaseEstimator):
        return estimator
    if prefit or any(
        isinstance(part, FrozenEstimator) for part in (estimator, *estimator.get_params().values())
    ):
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
            other = f"{step}__" * bool(step) + _VALIDATION_ROWS[own_name]
            if isinstance(value, tuple):  # several sets
                sets = (change(name, *pair) for pair in zip(params[other], value, strict=True))
                changed[other], changed[name] = zip(*sets, strict=True)
            else:
                changed[other], changed[name] = change(name, params[other], value)
    return changed


def take_witness(outputs: Callable[[Any], ArrayLike], X: Any, n_rows: int) -> dict[str, Any] | None:
    """Note the outputs for a few rows, by which to know a model that could not be copied.

    There is no witness if the model is random, or if it cannot take a part of X.
    """
    with suppress(Exception):
        rows = take(X, np.arange(min(n_rows, _WITNESS_ROWS)))
        witness = {"rows": rows, "outputs": np.array(as_numbers(outputs(rows), "outputs").values)}
        if is_unchanged(outputs, witness):
            return witness
    return None


def is_unchanged(outputs: Callable[[Any], ArrayLike], witness: dict[str, Any]) -> bool:
    now, then = as_numbers(outputs(witness["rows"]), "outputs").values, witness["outputs"]
    scale = np.abs(then[np.isfinite(then)]).max(initial=0)
    return now.shape == then.shape and np.allclose(now, then, 1e-3, 1e-4 * scale)
