"""Keeps the columns of X in the order that a model was trained on."""

from typing import Any

from sklearn.compose import ColumnTransformer
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing

from conformal._errors import warn
from conformal._inputs.frames import names_of
from conformal._inputs.names import are_default, column_order, match_names


def column_names(X: Any) -> tuple[Any, ...] | None:
    return names_of(X) if len(getattr(X, "shape", ())) == 2 else None


def in_order_of(X: Any, trained_on: Any, estimator: Any) -> Any:
    """Reorder a frame, since some estimators, such as LightGBM's, read one by position.

    Names that cannot be matched get a warning, and the estimator decides whether to refuse them.
    """
    names, trained_on = column_names(X), () if trained_on is None else tuple(trained_on)
    if not names or len(names) != len(trained_on):
        return X
    if _selects_by_name(estimator) or are_default(_lower_case(trained_on)):
        order = match_names(names, trained_on)
    else:
        try:
            order = column_order("X", names, trained_on)
        except ValueError as error:
            order = None
            warn(str(error))
    return _safe_indexing(X, order, axis=1) if order and order != sorted(order) else X


def _lower_case(names: tuple[Any, ...]) -> tuple[Any, ...]:
    """LightGBM calls the columns of a plain array Column_0, Column_1 and so on."""
    return tuple(name.lower() if isinstance(name, str) else name for name in names)


def _selects_by_name(estimator: Any) -> bool:
    while isinstance(estimator, Pipeline | FrozenEstimator):
        estimator = estimator[0] if isinstance(estimator, Pipeline) else estimator.estimator
    return isinstance(estimator, ColumnTransformer)
