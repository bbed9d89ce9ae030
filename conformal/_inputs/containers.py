"""Turns whatever holds the user's data into an array, by position and without copying."""

import math
import numbers
from collections.abc import Mapping, Set, Sized
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

import numpy as np

from conformal._arrays import namespace, squeeze_column, widest
from conformal._backends import NUMPY, Backend, backend_of, is_resident
from conformal._errors import describe_rows
from conformal._inputs import frames
from conformal._inputs.names import Names
from conformal._kernels.rounding import EPSILON, coarsest, precision_of
from conformal._typing import Array, ArrayLike

_PLAIN_NUMBERS = {bool, int, float}

ONE_OUTPUT = (
    "If this is the list that onnxruntime's session.run returns, pass its last entry: outputs[-1]."
)


@dataclass(slots=True)
class Numbers:
    """A numeric argument, with what its container said about it.

    Attributes:
        values: A NumPy array, or one that must stay with its own back end.
        precision: The float type that they came in.
        names: Those of the columns.
        origin: The back end that results go to.
    """

    values: Array
    precision: str
    names: Names | None = None
    origin: Backend = NUMPY

    def in_order(self, order: list[int] | None) -> "Numbers":
        if order is None or self.names is None:
            return self
        return replace(
            self, values=self.values[:, order], names=tuple(self.names[i] for i in order)
        )


def as_numbers(
    value: ArrayLike, name: str, *, pair: bool = False, at_fit: Names | None = None
) -> Numbers:
    """Read a numeric argument. Missing entries become NaN, for the checks to report.

    A `pair` may be a tuple of two columns. If only one is named, the other has its name `at_fit`.
    """
    if isinstance(value, Numbers):
        return value
    if type(value) is np.ndarray and (precision := value.dtype.type.__name__) in EPSILON:
        return Numbers(value, precision)
    if pair and type(value) is not frames.Columns and isinstance(value, tuple) and len(value) == 2:
        columns = [as_numbers(column, name) for column in value]
        names = tuple(column.names[0] for column in columns if column.names)
        if len(names) == 1 and at_fit:
            names = tuple(
                (column.names or [own])[0] for column, own in zip(columns, at_fit, strict=True)
            )
            return _join_columns(columns, name, names)
        return _join_columns(columns, name, names if len(set(names)) == 2 else None)
    _refuse_unsupported(value, name)
    values = None if _must_go_by_column(value) else as_array(value, name)
    if (values is None or values.dtype == object) and (table := frames.columns_of(value)):
        return _join_columns(
            [as_numbers(column, name) for column in table.columns], name, table.names
        )
    values = _numeric(values, name, value)
    return Numbers(values, precision_of(values), frames.names_of(value), origin_of(value))


def in_place(value: ArrayLike) -> ArrayLike:
    """Mark a tensor on an accelerator, or a pair of them, to be worked on where it is."""
    if isinstance(value, tuple):
        # A pair that is split between devices, or a device and the host, meets on the host.
        is_pair = type(value) is tuple and len(value) == 2
        devices = {str(getattr(column, "device", "cpu")) for column in value}
        is_together = is_pair and len(devices) == 1 and type(value[0]) is type(value[1])
        return tuple(map(in_place, value)) if is_together else value
    backend = backend_of(value)
    if backend is NUMPY or not backend.is_remote(value):
        return value
    return Numbers(backend.without_gradient(value), precision_of(value), None, backend)


def origin_of(value: object) -> Backend:
    backend = backend_of(value)
    return backend if backend.gets_results(value) else NUMPY


def as_delivered(value: ArrayLike, name: str) -> Array:
    """Return an array of the back end that results for this value would go to."""
    return as_array(value, name) if origin_of(value) is NUMPY else value


def as_array(value: ArrayLike, name: str) -> Array:
    """Return a NumPy array of any dtype, or the array itself if it must stay where it is."""
    if isinstance(value, Numbers):
        return value.values
    if type(value) is np.ndarray or is_resident(value):
        array = value
    else:
        _refuse_unsupported(value, name)
        array = _convert(value, name)
    if array.dtype == object and array.ndim == 1 and len(array) and _is_row(array[0]):
        return _from_sequence(list(array), name)
    return array


def take_rows(value: ArrayLike, rows: Array) -> ArrayLike:
    """Return some rows by position, in the container that they came in."""
    if isinstance(value, Numbers):
        return replace(value, values=value.values[rows])
    if isinstance(value, list | range):
        return [value[row] for row in rows]
    if isinstance(value, tuple):  # a pair of columns
        return tuple(take_rows(column, rows) for column in value)
    is_taken = hasattr(value, "iloc") or hasattr(value, "to_pylist")  # pandas and Arrow
    return value.take(rows) if is_taken else value[rows]


def is_missing(item: object) -> bool:
    if item is None or type(item).__name__ in ("NAType", "NaTType", "MaskedConstant"):
        return True
    if isinstance(item, np.datetime64 | np.timedelta64):
        return bool(np.isnat(item))
    return isinstance(item, float | np.floating | Decimal) and math.isnan(item)


def as_column(values: Array, name: str, n_rows: int | None = None) -> Array:
    """Return an argument that holds one value a row as (n,)."""
    values = squeeze_column(values)
    if values.ndim != 1 or n_rows not in (None, values.shape[0]):
        wanted = "n" if n_rows is None else n_rows
        raise ValueError(
            f"{name} has shape {values.shape}, but must have shape ({wanted},): "
            "one value for each row of y_pred."
        )
    return values


def _must_go_by_column(value: ArrayLike) -> bool:
    """One array of several dtypes would hide the coarsest of their precisions."""
    if isinstance(value, np.ndarray):
        return value.dtype.names is not None
    return isinstance(value, frames.Columns) or frames.has_several_dtypes(value)


def _refuse_unsupported(value: object, name: str) -> None:
    if is_resident(value):
        return
    if hasattr(value, "__dask_graph__") and value.__dask_graph__() is not None:
        raise TypeError(
            f"{name} is a Dask collection, which may not fit in memory. Use conformal.dask.fit "
            "and conformal.dask.predict, or load it yourself with .compute()."
        )
    if hasattr(type(value), "toarray"):
        raise TypeError(f"{name} is a sparse matrix. Pass {name}.toarray().")
    if hasattr(type(value), "collect"):
        raise TypeError(f"{name} is a lazy frame. Pass {name}.collect().")
    is_array = hasattr(value, "__array__") or hasattr(value, "__len__")
    if isinstance(value, str | bytes | Mapping | Set) or not (is_array or _is_number(value)):
        raise TypeError(
            f"{name} has the unsupported type {type(value).__name__}. Pass a list, or an array "
            "or frame from NumPy, pandas, polars, Arrow, PyTorch or JAX."
        )


def _convert(value: Any, name: str) -> Array:
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        return np.where(value.mask, np.array(None), value.data.astype(object))
    if isinstance(value, frames.Columns):
        return np.stack([as_array(column, name).astype(object) for column in value.columns], 1)
    if isinstance(value, list | tuple):
        return _from_sequence(value, name)
    if frames.is_series(value):
        return frames.series_values(value)
    return backend_of(value).to_numpy(value)


def _from_sequence(items: Any, name: str) -> Array:
    types = set(map(type, items))
    if types <= _PLAIN_NUMBERS:
        return np.asarray(items)
    # NumPy would drop the masks of rows, and cannot read a tensor that has a gradient.
    if any(map(_needs_converting, types)):
        items = [
            as_array(item, name)[()] if _needs_converting(type(item)) else item for item in items
        ]
    if name == "y_pred" and len(items) == 2 and _are_labels_and_probabilities(*items):
        raise ValueError(f"y_pred is a list of two unlike outputs. {ONE_OUTPUT}")
    items = frames.aligned_rows(items)
    if len({0 if isinstance(item, str | bytes) else _length(item) for item in items}) > 1:
        hint = " For lists of candidates, use pad_candidates." if name == "y_pred" else ""
        raise ValueError(f"{name} has rows of different lengths. Give each the same.{hint}")
    # As text, the 1 of [1, "a"] would become "1", and every entry as long as the longest.
    if not _holds_text(items, types):
        array = np.asarray(items)
        if array.dtype.kind not in "US":
            return array
    return np.asarray(items, dtype=object)


def _are_labels_and_probabilities(first: Any, second: Any) -> bool:
    if not isinstance(first, np.ndarray) or not first.ndim:
        return False
    holds_dicts = isinstance(second, list) and bool(second) and isinstance(second[0], Mapping)
    return holds_dicts or (first.ndim, getattr(second, "ndim", 0)) == (1, 2)


def _length(item: Any) -> int:
    return len(item) if isinstance(item, Sized) and getattr(item, "ndim", None) != 0 else 0


def _needs_converting(kind: type) -> bool:
    return issubclass(kind, np.ma.MaskedArray) or hasattr(kind, "detach")


def _holds_text(items: Any, types: set[type]) -> bool:
    if types <= {list, tuple} and items:
        types = set(map(type, items[0]))
    return any(issubclass(kind, str | bytes) for kind in types)


def _numeric(values: Array, name: str, given: ArrayLike) -> Array:
    if is_resident(values) or values.dtype.kind in "biuf" or precision_of(values) != "float64":
        return values
    if values.dtype.kind not in "OUST":
        raise TypeError(f"{name} has dtype {values.dtype}. Convert it to real numbers.")
    items = [np.nan if is_missing(item) else item for item in values.ravel().tolist()]
    if not all(map(_is_number, items)):
        raise TypeError(_not_numbers(items, values.shape, name, frames.names_of(given)))
    array = np.asarray(items).reshape(values.shape)
    return array.astype(float) if array.dtype == object else array


def _not_numbers(items: list[Any], shape: tuple[int, ...], name: str, names: Names | None) -> str:
    """One stray word makes a whole column text, so name that word and not a number beside it."""
    is_odd = np.array([not _is_number(item) for item in items])
    is_word = is_odd & [not _spells_a_number(item) for item in items]
    flags = is_word if is_word.any() else is_odd
    odd, rows = items[flags.argmax()], flags.reshape(shape[0] if shape else 1, -1).any(axis=1)
    if isinstance(odd, Mapping):
        remedy = f"For a dict of numbers a row, as onnxruntime gives, pass pd.DataFrame({name})."
    elif not is_word.any():
        remedy = "It is a number written as text. Convert it, as with astype(float)."
    else:
        remedy = "Mend or remove those rows."
    if name == "y_pred" and flags.mean() > 0.5 and not isinstance(odd, Mapping):
        remedy += (
            " If these are hard labels, pass the model's predict_proba output instead, and check "
            "that y_pred and y_true are not swapped, and that a frame holds no column of labels."
        )
    column = f" of column {names[0]!r}" if names and len(names) == 1 else ""
    return f"{name} must hold numbers, but holds {odd!r} in {describe_rows(rows)}{column}. {remedy}"


def _spells_a_number(item: object) -> bool:
    try:
        return isinstance(item, str | bytes) and not math.isnan(float(item))
    except ValueError:
        return False


def _join_columns(columns: list[Numbers], name: str, names: Names | None) -> Numbers:
    if len(columns) == 1 and columns[0].values.ndim == 2:  # one column that holds whole rows
        return columns[0]
    parts = [squeeze_column(column.values) for column in columns]
    if not parts or any(part.ndim > 1 or part.shape != parts[0].shape for part in parts):
        shapes = " and ".join(str(part.shape) for part in parts) or "none"
        raise ValueError(f"{name} has columns of shapes {shapes}. Give each one value a row.")
    if len({part.dtype for part in parts}) > 1:
        parts = [widest(part) for part in parts]
    return Numbers(
        namespace(*parts).stack(parts, axis=-1),
        coarsest(*(column.precision for column in columns)),
        names,
        next((column.origin for column in columns if column.origin is not NUMPY), NUMPY),
    )


def _is_number(item: object) -> bool:
    return isinstance(item, numbers.Real | Decimal | np.bool_)


def _is_row(item: object) -> bool:
    return isinstance(item, list | np.ndarray) or frames.is_series(item)
