"""Small operations on the arrays of any back end."""

import math
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from conformal._backends import backend_of
from conformal._typing import Array

T = TypeVar("T")

# Small enough to stay in cache between passes, and large enough to hide Python's overhead.
BLOCK_BYTES = 1 << 21


def namespace(*arrays: object) -> Any:
    """Return the array API namespace of the first array that is not NumPy's."""
    return backend_of(*arrays).xp


def to_numpy(values: Array) -> Array:
    return backend_of(values).to_numpy(values)


def widest(values: Array) -> Array:
    """Return the values in the widest float type of their back end."""
    return backend_of(values).asarray(values, float)


def pick(matrix: Array, columns: Array) -> Array:
    """Return one entry of each row."""
    return backend_of(matrix).pick(matrix, columns)


def positive_part(values: Array) -> Array:
    if type(values) is np.ndarray:
        return np.maximum(values, 0)
    backend = backend_of(values)
    return backend.xp.maximum(values, backend.asarray(0, getattr(values, "dtype", None)))


def isnan(values: Array) -> Array:
    return namespace(values).isnan(values)


def any_known(flags: Array) -> bool:
    """Whether a flag is set. Under a trace none is known to be, so no check can raise."""
    return not backend_of(flags).is_traced(flags) and bool(flags.any())


def any_in_row(flags: Array) -> Array:
    return flags if flags.ndim == 1 else as_columns(flags).any(axis=1)


def where_rows(keep: Array, values: Array, filler: float) -> Array:
    """Replace the whole of each row that is not to be kept."""
    return namespace(values).where(keep.reshape(-1, *[1] * (values.ndim - 1)), values, filler)


def as_columns(values: Array) -> Array:
    """Return (n,) as (n, 1), and any other shape with its trailing axes joined."""
    return values.reshape(values.shape[0], math.prod(values.shape[1:]))


def squeeze_column(values: Array) -> Array:
    return values[:, 0] if values.shape[1:] == (1,) else values


def read_only(values: Array) -> Array:
    """Return a view that cannot be written through. JAX arrays are immutable already."""
    if isinstance(values, np.ndarray):
        values = values.view()
        values.flags.writeable = False
    return values


def row_blocks(n_rows: int, row_bytes: int) -> Iterator[slice]:
    step = max(1, BLOCK_BYTES // max(1, row_bytes))
    return (slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step))


def sample_rows(n_rows: int, count: int = 24) -> Array:
    """Return a few rows, evenly spread."""
    count = min(n_rows, count)
    return np.arange(count) * n_rows // max(count, 1)


def stacked(
    parts: tuple[T, ...],
    new: T,
    join: Callable[[list[T]], T],
    size: Callable[[Any], int] = len,
    largest: float = math.inf,
) -> tuple[T, ...]:
    """Append a part. Those of like size, up to `largest`, are joined, so there are never many."""
    while parts and size(parts[-1]) <= min(2 * size(new), largest):
        parts, new = parts[:-1], join([parts[-1], new])
    return (*parts, new)


def without_wild(values: Array) -> Array:
    """Pull in the few values that lie far beyond all others, as a mistyped one does."""
    if len(values) < 20:
        return values
    few = math.ceil(math.sqrt(len(values)) / 4)
    low, high = np.sort(values)[[few, -few - 1]]
    return (
        np.clip(values, low - 3 * (high - low), high + 3 * (high - low)) if low < high else values
    )
