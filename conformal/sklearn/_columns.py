"""Keeps the columns of X in the order that each model was trained on.

Some models, such as LightGBM's, read a frame by position.
"""

from typing import Any

from sklearn.compose import ColumnTransformer
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing

from conformal._errors import warn
from conformal._inputs.frames import aligned_rows, names_of
from conformal._inputs.names import Names, are_default, column_order, match_names

# Where scikit-learn, LightGBM's booster, CatBoost and XGBoost's booster keep their features.
_NAME_ATTRIBUTES = "feature_names_in_", "feature_name", "feature_names_", "feature_names"


def column_names(X: Any) -> Names | None:
    return names_of(X) if isinstance(X, list) or len(getattr(X, "shape", ())) == 2 else None


def call(estimator: Any, method: str, X: Any) -> Any:
    """Run a fitted estimator's method, with the columns as it was trained on them."""
    names = column_names(X)
    if names and all(isinstance(name, str) for name in names):  # no model keeps others as they are
        X = in_order_of(X, _trained_on(estimator), estimator)
    return getattr(estimator, method)(X)


def in_order_of(X: Any, wanted: Names | None, estimator: Any) -> Any:
    """Names that cannot be matched get a warning, and the estimator may then refuse them."""
    names = column_names(X)
    if not names or not wanted or len(names) != len(wanted):
        return X
    if isinstance(_first_reader(estimator), ColumnTransformer):  # which picks columns by name
        order = match_names(names, wanted)
    else:
        try:
            order = column_order("X", names, wanted)
        except ValueError as error:
            order = None
            warn(str(error))
    if not order or order == sorted(order):
        return X
    if isinstance(X, list):
        return [_safe_indexing(list(row), order) for row in aligned_rows(X)]
    return _safe_indexing(X, order, axis=1)


def _trained_on(estimator: Any) -> Names | None:
    reader = _first_reader(estimator)
    for attribute in _NAME_ATTRIBUTES:
        if (found := getattr(reader, attribute, None)) is not None:
            names = tuple(map(str, found() if callable(found) else found))
            # What LightGBM and CatBoost call the columns of a plain array says nothing.
            are_made_up = are_default(tuple(map(str.lower, names))) or "".join(names).isdecimal()
            return None if are_made_up else names
    return None


def _first_reader(estimator: Any) -> Any:
    """Return the estimator that X reaches first, inside any wrappers."""
    if isinstance(estimator, FrozenEstimator):
        return _first_reader(estimator.estimator)
    if isinstance(estimator, Pipeline):
        steps = (step for _, step in estimator.steps if step not in (None, "passthrough"))
        return _first_reader(next(steps, None))
    best = getattr(estimator, "__dict__", {}).get("best_estimator_")
    return estimator if best is None else _first_reader(best)
