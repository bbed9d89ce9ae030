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
from conformal.sklearn._estimators import is_from

# Where the boosters keep their features, if not as scikit-learn does.
_OWN_ATTRIBUTES = {
    "lightgbm": "feature_name",
    "catboost": "feature_names_",
    "xgboost": "feature_names",
}


def column_names(X: Any) -> Names | None:
    return names_of(X) if isinstance(X, list) or len(getattr(X, "shape", ())) == 2 else None


def call(estimator: Any, method: str, X: Any) -> Any:
    """Run a fitted estimator's method, with the columns as it was trained on them."""
    return getattr(estimator, method)(_taken(X, _training_order(column_names(X), estimator)))


def warn_unless_as_trained(X: Any, estimator: Any) -> None:
    """For a model that the user has fitted. No model keeps names that are not strings."""
    if all(isinstance(name, str) for name in column_names(X) or ()):
        in_order_of(X, _trained_on(estimator), estimator)


def warn_if_order_is_in_doubt(X: Any, at_fit: Names | None, estimator: Any) -> None:
    names = column_names(X)
    if (not names or are_default(names)) and _training_order(at_fit, estimator):
        warn(
            "X has no column names, so it was read in the order that the model was trained on. "
            "That is not the order of the frame that fit was given. Pass a frame."
        )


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
    return _taken(X, order)


def _training_order(names: Names | None, estimator: Any) -> list[int] | None:
    wanted = names and _trained_on(estimator)
    order = match_names(names, wanted) if names and wanted else None
    return order if order and order != sorted(order) else None


def _taken(X: Any, order: list[int] | None) -> Any:
    if not order or order == sorted(order):
        return X
    if isinstance(X, list):
        return [_safe_indexing(list(row), order) for row in aligned_rows(X)]
    return _safe_indexing(X, order, axis=1)


def _trained_on(estimator: Any) -> Names | None:
    reader = _first_reader(estimator)
    own = (attribute for library, attribute in _OWN_ATTRIBUTES.items() if is_from(reader, library))
    for attribute in "feature_names_in_", *own:
        if (found := getattr(reader, attribute, None)) is not None:
            names = tuple(map(str, found() if callable(found) else found))
            # What LightGBM and CatBoost call the columns of a plain array says nothing.
            numbers = tuple(name.removeprefix("Column_") for name in names)
            return None if numbers == tuple(map(str, range(len(names)))) else names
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
