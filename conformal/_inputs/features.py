"""Turns a table with categories, times and gaps into the numbers that trees take."""

from collections import Counter
from collections.abc import Hashable
from datetime import date
from numbers import Number
from typing import Any

import numpy as np

from conformal._arrays import as_columns
from conformal._errors import describe_rows, preview, warn
from conformal._inputs.frames import columns_of, is_categorical, is_series, names_of, series_values
from conformal._inputs.names import Names, column_order
from conformal._inputs.per_row import require_as_many_features
from conformal._typing import Array, ArrayLike

_MOST_CATEGORIES = 32
# A warning needs this many fewer rows of the commonest categories than fit leads one to expect.
_SHORTFALL = 10
_FURTHEST = 1e6  # in standard deviations; trees work in float32


class FeatureTable:
    """Columns as floats with NaN for gaps, or else as objects with None."""

    def __init__(
        self, features: ArrayLike, n_rows: int | None = None, name: str = "features"
    ) -> None:
        self.names: Names | None = names_of(features)
        if is_series(features):
            columns = [features]
        elif frame := columns_of(features):
            columns = frame.columns
        else:
            columns = list(_matrix(features, name).T)
        self.columns = [_read(column) for column in columns]
        for at, column in enumerate(self.columns):
            if n_rows is not None and column.shape != (n_rows,):
                raise ValueError(f"features has {len(column)} rows, but y_pred has {n_rows}.")
            if column.dtype != object and np.isinf(column).any():
                raise ValueError(
                    f"{name} has infinite values in column {self._name(at)!r}, in "
                    f"{describe_rows(np.isinf(column))}. Use NaN for a missing value."
                )

    def learn_coding(self, rows: Array) -> dict[str, Any]:
        """Return, as plain data, the shares of each column's main categories, or its scaling."""
        codings: list[Any] = []
        for column in self.columns:
            if column.dtype == object:
                common = Counter(column[rows]).most_common(_MOST_CATEGORIES)
                codings.append({category: count / len(rows) for category, count in common})
            else:
                known = column[rows][~np.isnan(column[rows])]
                codings.append((known.mean(), known.std() or 1.0) if len(known) else None)
        return {"names": self.names, "columns": codings}

    def coded(self, coding: dict[str, Any]) -> list[Array]:
        """Return columns of numbers. A rare or new category is zero in each of its columns."""
        require_as_many_features(len(self.columns), len(coding["columns"]))
        order = column_order("features", self.names, coding["names"], strict=True)
        coded: list[Array] = []
        for at, own in zip(order or range(len(self.columns)), coding["columns"], strict=True):
            column = self.columns[at]
            if isinstance(own, dict):
                coded += self._one_hot(at, own)
            elif own is not None:
                numbers = column if column.dtype != object else _numbers(column)
                if numbers is None:
                    raise ValueError(
                        f"features has text in column {self._name(at)!r}, where fit saw numbers. "
                        "Pass the same columns."
                    )
                coded.append(np.clip((numbers - own[0]) / own[1], -_FURTHEST, _FURTHEST))
        return coded

    def _one_hot(self, at: int, shares: dict[Any, float]) -> list[Array]:
        items, codes = _objects(self.columns[at]), {item: code for code, item in enumerate(shares)}
        found = np.array([codes.get(item, -1) for item in items])
        held, given = (
            {isinstance(v, str) for v in each if v is not None} for each in (shares, items)
        )
        problem = f"features has other values in column {self._name(at)!r} than fit saw"
        if held and given and not held & given:
            raise ValueError(f"{problem}, such as {preview(list(shares))}. Give it the same type.")
        expected, known = sum(shares.values()) * len(items), np.count_nonzero(found >= 0)
        if known < min(expected / 2, expected - _SHORTFALL):
            warn(f"{problem}. Such rows are unlike the calibration rows. Check their spelling.")
        return [found == code for code in range(len(shares))]

    def _name(self, at: int) -> Any:
        return self.names[at] if self.names else at


def as_finite_numbers(features: ArrayLike, n_rows: int) -> Array:
    """Return any table as standardised numbers, with a column for each category and for gaps."""
    table, rows = FeatureTable(features, n_rows), np.arange(n_rows)
    columns = table.coded(table.learn_coding(rows))
    gaps = [np.isnan(column) for column in columns if np.isnan(column).any()]
    return np.nan_to_num(np.column_stack([np.empty((n_rows, 0)), *columns, *gaps]))


def _matrix(features: Any, name: str) -> Array:
    if hasattr(features, "toarray"):
        features = features.toarray()
    elif np.ma.isMaskedArray(features):
        features = features.tolist()  # with None for what is masked
    values = np.asarray(features, object if isinstance(features, list | tuple) else None)
    if values.ndim not in (1, 2):
        raise ValueError(
            f"{name} is a {type(features).__name__} of shape {values.shape}. Pass a data frame "
            "or an array, with a row for each prediction."
        )
    return as_columns(values)


def _read(column: Any) -> Array:
    values = series_values(column)
    if is_categorical(column):
        return _objects(values)
    if values.dtype.kind in "biuf":
        return values.astype(float)
    if values.dtype.kind in "Mm":
        since = values - np.datetime64(0, "s") if values.dtype.kind == "M" else values
        return since / np.timedelta64(1, "s")
    objects = _objects(values)
    return objects if (numbers := _numbers(objects)) is None else numbers


def _objects(values: Array) -> Array:
    gaps = ("nan", "NaT", "<NA>")
    items = (None if not isinstance(v, str) and str(v) in gaps else v for v in values.tolist())
    objects = np.fromiter(items, object, len(values))
    if not all(isinstance(item, Hashable) for item in objects):
        raise TypeError("features holds lists or dicts. Pass a data frame with one value a cell.")
    return objects


def _numbers(objects: Array) -> Array | None:
    if not all(item is None or isinstance(item, Number | np.bool_ | date) for item in objects):
        return None
    return np.array([_seconds(item) if isinstance(item, date) else item for item in objects], float)


def _seconds(moment: Any) -> float:
    if getattr(moment, "tzinfo", None):
        return float(moment.timestamp())
    return float(np.datetime64(moment, "s").astype(np.int64))
