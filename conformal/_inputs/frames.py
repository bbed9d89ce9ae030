"""Finds the names of columns in whatever carries them. Data frames are read through narwhals."""

from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from conformal._inputs.names import Names, match_names
from conformal._typing import Array, ArrayLike


class Columns(NamedTuple):
    """Named columns, each in a container of its own, so that each keeps its dtype."""

    names: Names
    columns: list[ArrayLike]

    def in_order(self, order: list[int] | None) -> "Columns":
        if order is None:
            return self
        return Columns(tuple(self.names[i] for i in order), [self.columns[i] for i in order])


def names_of(value: ArrayLike) -> Names | None:
    """Return the names of the columns; for a named series, its one name."""
    if isinstance(value, np.ndarray):
        return tuple(value.dtype.names or ()) or None
    if isinstance(value, Columns):
        return value.names
    if is_series(value) and not _is_nested(value):
        return (tuple(next(iter(value)).index) if _holds_rows(value) else _own_name(value)) or None
    if isinstance(value, list | tuple):
        if value and isinstance(value[0], np.void):
            return names_of(np.array(value[:1]))
        return tuple(value[0].index) if _holds_rows(value) else _fields(value)
    if hasattr(type(value), "indexes") and value.ndim == 2:  # xarray
        index = value.indexes.get(value.dims[1])
        return None if index is None else tuple(index.tolist())
    frame = _as_frame(value)
    return None if frame is None else tuple(frame.columns)


def columns_of(value: ArrayLike) -> Columns | None:
    """Take a frame or a structured array apart. Anything else gives None."""
    if isinstance(value, Columns):
        return value
    if isinstance(value, list) and value and isinstance(value[0], np.void):
        value = np.array(value)
    if isinstance(value, np.ndarray):
        names = value.dtype.names
        return Columns(names, [value[name] for name in names]) if names else None
    frame = _as_frame(value)
    if frame is None:
        return None
    if not hasattr(frame, "iter_columns"):
        return Columns(tuple(value.columns), [column for _, column in value.items()])
    return Columns(tuple(frame.columns), [column.to_native() for column in frame.iter_columns()])


def has_several_dtypes(value: ArrayLike) -> bool:
    frame = _as_frame(value)
    if frame is None:
        return False
    # A library's own list is a hundred times quicker to get, for a thousand columns.
    return len(set(value.dtypes if hasattr(value, "dtypes") else frame.schema.dtypes())) > 1


def is_categorical(column: Any) -> bool:
    return "categ" in str(getattr(column, "dtype", "")).lower()


def series_values(series: Any) -> Array:
    if hasattr(series, "iloc") or not hasattr(series, "to_numpy"):
        return np.asarray(series)
    # Through NumPy's protocol, polars would pad every string to the length of the longest.
    return np.asarray(series.to_numpy())


def is_series(value: object) -> bool:
    if not hasattr(value, "name") or not hasattr(value, "to_frame"):
        return False
    from narwhals.dependencies import is_into_series, is_pandas_like_index

    return is_into_series(value) or is_pandas_like_index(value)


def aligned_rows(rows: Any) -> Any:
    """Give a sequence of pandas rows the order of names that its first has."""
    if not _holds_rows(rows):
        return rows
    rows = list(rows)
    names = tuple(rows[0].index)
    for at, row in enumerate(rows):
        if is_series(row) and not row.index.equals(rows[0].index):
            # Rows whose labels have nothing in common are no table, and go by position.
            if order := match_names(tuple(row.index), names):
                rows[at] = row.iloc[order]
            elif set(row.index) & set(names):
                raise ValueError(f"Row {at} has other names than row 0. Give all rows the same.")
    return rows


def _holds_rows(items: Any) -> bool:
    """Whether a sequence holds pandas series, each a row with its names."""
    if not isinstance(items, list | tuple) and str(items.dtype) != "object":
        return False
    first = next(iter(items), None)
    return hasattr(first, "iloc") and is_series(first)


def _fields(rows: Any) -> Names | None:
    """Return the names of named tuples. pandas makes up ones that start with an underscore."""
    names = getattr(rows[0], "_fields", None) if rows else None
    return None if names is None or all(name[0] == "_" for name in names) else tuple(names)


def _is_nested(series: Any) -> bool:
    """Whether a series holds several columns, as a polars struct or a pandas MultiIndex does."""
    return getattr(series, "nlevels", 1) > 1 or type(series.dtype).__name__ == "Struct"


def _own_name(series: Any) -> Names:
    name = series.name
    if name is None or name == "":
        return ()
    return (name if isinstance(name, Real) else str(name),)  # so that any name can be saved


def _as_frame(value: Any) -> Any:
    """Return a narwhals frame, or None if the value is no frame in memory."""
    if is_series(value) and _is_nested(value):
        value = value.struct.unnest() if hasattr(value, "struct") else value.to_frame(index=False)
    if not hasattr(type(value), "columns"):
        return None
    import narwhals as nw

    if hasattr(value, "to_struct_array") and not nw.dependencies.is_pyarrow_table(value):
        return nw.from_arrow(value, backend="pyarrow")  # a record batch
    try:
        frame = nw.from_native(value, pass_through=True, eager_only=True)
    except nw.exceptions.DuplicateError:
        return value  # only pandas allows a name twice
    return frame if isinstance(frame, nw.DataFrame) else None
