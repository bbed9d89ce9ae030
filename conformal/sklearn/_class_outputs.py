"""Fits a classifier on some rows, and lays its outputs out with a column for every class."""

from itertools import combinations
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

from conformal._arrays import squeeze_column, to_numpy
from conformal._errors import preview, warn
from conformal._inputs.classes import check_single_column
from conformal._inputs.containers import as_numbers
from conformal._inputs.labels import Labels, read_labels
from conformal._inputs.names import are_default, column_order
from conformal._kernels.softmax import two_columns
from conformal._typing import Array
from conformal.sklearn._base import Estimators, FitParams, Model
from conformal.sklearn._columns import call
from conformal.sklearn._estimators import final_step, is_from, map_eval_sets
from conformal.sklearn._splits import take

_METHODS = {"distances": ["distances"], "logits": ["decision_function"]}


def train_classifier(estimators: Estimators, X: Any, y: Array, params: FitParams) -> Model:
    estimator, own = clone(estimators["estimator"]), params["estimator"]
    seen, codes = np.unique(y, return_inverse=True)
    _drop_weights_of_absent_classes(_searched(estimator), Labels(seen))
    # XGBoost takes only the labels 0 to k - 1, and a split may lack a rare one.
    if not is_from(_searched(estimator), "xgboost") or Labels(seen).are_positions:
        return {"point": estimator.fit(X, y, **_for_classes(own, Labels(seen), encode=False))}
    return {
        "point": estimator.fit(X, codes, **_for_classes(own, Labels(seen), encode=True)),
        "classes": seen,
    }


def classes_of(model: Model) -> Labels:
    """Return the label of each column of the model's outputs."""
    return Labels.of(
        model["classes"] if "classes" in model else np.asarray(model["point"].classes_)
    )


def output_method(estimator: Any, kind: str) -> str:
    """Name the method of a fitted estimator that gives what a score with this `input` takes."""
    methods = _METHODS.get(kind, ["predict_proba", "decision_function"])
    for method in methods:
        if hasattr(estimator, method):
            return method
    raise TypeError(
        f"{type(estimator).__name__} has no {' or '.join(methods)}, which this score needs. "
        "Choose another estimator or score."
    )


def class_outputs(model: Model, method: str, X: Any, classes: Labels, logits: bool) -> Array:
    """Return (n, classes) outputs. A rare class that this model never saw still has its column."""
    numbers, own = as_numbers(call(model["point"], method, X), method), classes_of(model)
    outputs = squeeze_column(to_numpy(numbers.values))
    if method == "distances":
        return outputs
    if len(own) == 1:
        outputs = np.full((len(outputs), 1), 0.0 if logits else 1.0)
    elif outputs.ndim == 1:
        if numbers.names and not are_default(numbers.names):
            check_single_column(numbers.names[0], own.items)
        outputs = two_columns(outputs, logits)
    elif method == "decision_function" and _is_one_vs_one(model["point"]):
        outputs = _one_vs_rest(outputs, len(own))
    elif order := column_order(method, numbers.names, None, own.items):
        outputs = outputs[:, order]
    if outputs.shape[1:] != (len(own),):
        raise ValueError(
            f"{method} returned shape {outputs.shape}, but the model's classes are "
            f"{preview(own.items)}. It must give a column for each."
        )
    if own == classes:
        return outputs
    padded = np.full(
        (len(outputs), len(classes)), -np.inf if logits else 0, np.result_type(outputs, np.float16)
    )
    padded[:, classes.positions_of(own)] = outputs
    return padded


def _searched(estimator: Any) -> Any:
    """Return the estimator that sees the labels, inside any pipelines and searches."""
    step = final_step(estimator)
    is_search = hasattr(step, "param_grid") or hasattr(step, "param_distributions")
    return _searched(step.estimator) if is_search else step


def _drop_weights_of_absent_classes(estimator: Any, seen: Labels) -> None:
    """LightGBM fails on the weight of a rare class that a split lacks."""
    weights = getattr(estimator, "class_weight", None)
    if is_from(estimator, "lightgbm") and isinstance(weights, dict):
        if absent := weights.keys() - seen.positions.keys():
            warn(f"class_weight has {preview(list(absent))}, which no training row has.")
        estimator.set_params(class_weight={label: weights.get(label, 1) for label in seen.items})


def _for_classes(params: dict[str, Any], seen: Labels, *, encode: bool) -> dict[str, Any]:
    """Keep the rows of any `eval_set` whose class the model will know, as boosters demand."""

    def known_rows(name: str, X: Any, y: Any) -> tuple[Any, Any]:
        codes = seen.find(read_labels(y, "eval_set"))
        rows = np.flatnonzero(codes >= 0)
        if len(rows) < len(codes):
            X, y = take(X, rows), take(y, rows)
        return X, codes[rows] if encode else y

    return map_eval_sets(params, known_rows)


def _is_one_vs_one(estimator: Any) -> bool:
    while True:
        estimator = final_step(estimator)
        if isinstance(estimator, FrozenEstimator):
            estimator = estimator.estimator
        elif inner := [
            n
            for n in ("best_estimator_", "final_estimator_", "estimator_")
            if n in getattr(estimator, "__dict__", ())
        ]:
            estimator = getattr(estimator, inner[0])
        else:
            return getattr(estimator, "decision_function_shape", None) == "ovo"


def _one_vs_rest(by_pair: Array, n_classes: int) -> Array:
    """Count each class's wins, and break ties by its margins, as scikit-learn's SVC does."""
    votes, margins = np.zeros((2, len(by_pair), n_classes))
    for margin, (first, second) in zip(by_pair.T, combinations(range(n_classes), 2), strict=True):
        votes[:, first] += margin >= 0
        votes[:, second] += margin < 0
        margins[:, first] += margin
        margins[:, second] -= margin
    return votes + margins / (3 * (np.abs(margins) + 1))
