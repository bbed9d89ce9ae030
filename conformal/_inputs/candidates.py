"""Lays out lists of candidates that differ in length."""

from collections.abc import Iterable
from typing import Any, cast

import numpy as np

from conformal._arrays import namespace, squeeze_column
from conformal._backends import backend_of
from conformal._inputs.containers import as_numbers, in_place
from conformal._inputs.frames import columns_of, is_series
from conformal._kernels.rounding import coarsest
from conformal._typing import ArrayLike, FloatArray


def pad_candidates(rows: Iterable[ArrayLike], width: int | None = None) -> FloatArray:
    """Make one array of logits from rows of unequal length, for a score with `logits=True`.

    Args:
        rows: The logits of each row's candidates. A row's label is the position of its truth.
        width: How many columns to make; by default, as many as the longest row has, and two at
            least. Pass the same at `fit` and `predict`.

    Returns:
        Shape (n, width), filled with -inf. No set with a finite threshold holds those.

    >>> pad_candidates([[2.0, 1.0], [3.0]])
    array([[  2.,   1.],
           [  3., -inf]])
    """
    if width is not None and width < 2:
        raise ValueError(f"width={width} would be read as a binary model's column. Pass 2 or more.")
    read = [as_numbers(in_place(row), "rows") for row in _each_row(rows)]
    values: list[Any] = [squeeze_column(numbers.values) for numbers in read]
    for at, row in enumerate(values):
        if row.ndim != 1 or not len(row):
            raise ValueError(
                f"Row {at} has shape {tuple(row.shape)}. Give each row one logit for each of its "
                "candidates; one that has none, any single logit and the absent_label."
            )
        if width is not None and len(row) > width:
            raise ValueError(
                f"Row {at} has {len(row)} candidates, but width={width}. Raise it at fit and "
                "predict, or keep only the best, with absent_label for a truth that is cut off."
            )
    lengths = np.array([len(row) for row in values], int)
    is_real = np.arange(lengths.max(initial=2) if width is None else width) < lengths[:, None]
    if not values:
        return np.empty(is_real.shape)
    backend, precision = backend_of(*values), coarsest(*(numbers.precision for numbers in read))
    flat = namespace(*values).concat(
        [backend.cast(backend.asarray(row), precision) for row in values]
    )
    places = backend.asarray((is_real.cumsum() - 1).reshape(is_real.shape))
    padded: FloatArray = backend.xp.where(backend.asarray(is_real), flat[places], -np.inf)
    return backend.cast(padded, precision)


def _each_row(rows: Any) -> Iterable[ArrayLike]:
    """A loop over a frame would give its columns, or their names."""
    if table := columns_of(rows):
        if len(table.columns) > 1 or is_series(rows):
            return cast(Iterable[ArrayLike], as_numbers(rows, "rows").values)
        rows = table.columns[0]
    return cast(Iterable[ArrayLike], rows.to_pylist() if hasattr(rows, "to_pylist") else rows)
