"""Turns whatever holds the user's data into an array, by position and without copying."""

import numbers
from collections.abc import Mapping, Set
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np

from conformal._arrays import namespace, squeeze_column, widest
from conformal._backends import NUMPY, Backend, backend_of, is_resident
from conformal._kernels.rounding import EPSILON, coarsest, precision_of
from conformal._typing import Array, ArrayLike


@dataclass(frozen=True, slots=True)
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
    names: tuple[Any, ...] | None = None
    origin: Backend = NUMPY


def as_numbers(value: ArrayLike, name: str, *, pair: bool = False) -> Numbers:
    """Read a numeric argument. Missing entries become NaN, for the checks to report."""
    if isinstance(value, Numbers):
        return value
    if type(value) is np.ndarray and (precision := value.dtype.type.__name__) in EPSILON:
        return Numbers(value, precision)
    if pair and isinstance(value, tuple) and len(value) == 2:
        return _join_columns([as_numbers(column, name) for column in value], name)
    names = column_names(value)
    if names and (len(set(value.dtypes)) > 1 or _has_nullable_columns(value)):
        columns = [column for _, column in value.items()] if hasattr(value, "iloc") else value
        joined = _join_columns([as_numbers(column, name) for column in columns], name)
        return Numbers(joined.values, joined.precision, names)
    values = _numeric(as_array(value, name), name)
    return Numbers(values, precision_of(values), names, origin_of(value))


def origin_of(value: object) -> Backend:
    backend = backend_of(value)
    return backend if backend.gets_results(value) else NUMPY


def as_delivered(value: ArrayLike) -> Array:
    """Return an array of the back end that results for this value would go to."""
    return backend_of(value).to_numpy(value) if origin_of(value) is NUMPY else value


def as_array(value: ArrayLike, name: str) -> Array:
    """Return a NumPy array of any dtype, or the array itself if it must stay where it is."""
    if type(value) is np.ndarray or is_resident(value):
        array = value
    else:
        _refuse_unsupported(value, name)
        array = _convert(value, name)
    if array.dtype == object and array.ndim == 1 and len(array) and _is_row(array[0]):
        return _from_sequence(list(array), name)
    return array


def column_names(value: ArrayLike) -> tuple[Any, ...] | None:
    is_frame = hasattr(value, "columns") and hasattr(value, "dtypes")
    is_frame = is_frame and getattr(value, "ndim", 2) == 2  # a Dask series has both too
    return tuple(value.columns) if is_frame else None


def is_missing(item: object) -> bool:
    if item is None or type(item).__name__ in ("NAType", "NaTType", "MaskedConstant"):
        return True
    return isinstance(item, float | np.floating) and bool(np.isnan(item))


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


def _refuse_unsupported(value: object, name: str) -> None:
    if hasattr(value, "__dask_graph__"):
        raise TypeError(
            f"{name} is a Dask collection, which may not fit in memory. Use conformal.dask.fit "
            "and conformal.dask.predict, or load it yourself with .compute()."
        )
    if hasattr(value, "toarray"):
        raise TypeError(f"{name} is a sparse matrix. Pass {name}.toarray().")
    is_array = hasattr(value, "__array__") or hasattr(value, "__len__")
    if isinstance(value, str | bytes | Mapping | Set) or not (is_array or _is_number(value)):
        raise TypeError(
            f"{name} has the unsupported type {type(value).__name__}. Pass a list, or an array "
            "or frame from NumPy, pandas, polars, PyTorch or JAX."
        )


def _convert(value: Any, name: str) -> Array:
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        return np.where(value.mask, np.array(None), value.data.astype(object))
    if isinstance(value, list | tuple):
        return _from_sequence(value, name)
    return backend_of(value).to_numpy(value)


def _from_sequence(items: Any, name: str) -> Array:
    if items and backend_of(items[0]) is not NUMPY:
        items = [as_array(item, name) for item in items]
    try:
        array = np.asarray(items)
    except ValueError as error:
        raise ValueError(f"{name} has rows of different lengths. Give each the same.") from error
    # NumPy would turn the 1 of [1, "a"], or the NaN of ["a", nan], into text.
    return np.asarray(items, dtype=object) if array.dtype.kind in "US" else array


def _numeric(values: Array, name: str) -> Array:
    if is_resident(values) or values.dtype.kind in "biuf" or precision_of(values) != "float64":
        return values
    if values.dtype.kind in "OUST":
        items = [np.nan if is_missing(item) else item for item in values.ravel().tolist()]
        odd = next((item for item in items if not _is_number(item)), None)
        if odd is None:
            array = np.asarray(items).reshape(values.shape)
            return array.astype(float) if array.dtype == object else array
        hint = ""
        if name == "y_pred":
            hint = (
                " If these are hard labels, pass the model's predict_proba output instead,"
                " and check that y_pred and y_true are not swapped."
            )
        raise TypeError(f"{name} must hold numbers, but holds {odd!r}.{hint}")
    raise TypeError(f"{name} has dtype {values.dtype}. Convert it to real numbers.")


def _join_columns(columns: list[Numbers], name: str) -> Numbers:
    parts = [squeeze_column(column.values) for column in columns]
    if any(part.ndim > 1 or part.shape != parts[0].shape for part in parts):
        shapes = " and ".join(str(part.shape) for part in parts)
        raise ValueError(f"{name} has columns of shapes {shapes}. Give each one value a row.")
    if len({part.dtype for part in parts}) > 1:
        parts = [widest(part) for part in parts]
    return Numbers(
        namespace(*parts).stack(parts, axis=-1),
        coarsest(*(column.precision for column in columns)),
        origin=next((column.origin for column in columns if column.origin is not NUMPY), NUMPY),
    )


def _has_nullable_columns(value: Any) -> bool:
    """pandas would hand these over as Python objects, and forget their precision."""
    return hasattr(value, "iloc") and not all(isinstance(dtype, np.dtype) for dtype in value.dtypes)


def _is_number(item: object) -> bool:
    return isinstance(item, numbers.Real | Decimal | np.bool_)


def _is_row(item: object) -> bool:
    return isinstance(item, list | np.ndarray)
