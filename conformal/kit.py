"""What a calibrator of your own needs: to read its inputs, and to report on its promise."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from conformal._arrays import as_columns
from conformal._errors import preview, warn
from conformal._exports import publish
from conformal._inputs import labels
from conformal._inputs.containers import as_numbers
from conformal._inputs.finite import Finite, flag_column
from conformal._inputs.groups import Groups, read_groups
from conformal._inputs.lists import Lists, read_list_flags, read_lists
from conformal._inputs.names import column_order
from conformal._options import Level
from conformal._reports.coverage import coverage_report
from conformal._reports.promises import exact_promise, percent
from conformal._reports.rates import rate_report
from conformal._stats.findings import falls_with_label, warn_of_floor
from conformal._stats.ranks import Target
from conformal._typing import ArrayLike, BoolArray, FloatArray, IntArray, LabelArray

__all__ = [
    "Groups",
    "Level",
    "Lists",
    "conformal_ranks",
    "coverage_report",
    "exact_promise",
    "falls_with_label",
    "percent",
    "rate_report",
    "read_column",
    "read_flags",
    "read_groups",
    "read_labels",
    "read_list_flags",
    "read_lists",
    "read_table",
    "warn",
    "warn_of_floor",
]


def read_column(value: ArrayLike, name: str, *, n_rows: int | None = None) -> FloatArray:
    """Read one finite number a row, from any container.

    Args:
        value: What the user passed.
        name: What errors call it.
        n_rows: How many rows it must have.

    Returns:
        A new float64 array of shape (n,).
    """
    return Finite.column(value, name, n_rows).values


def read_table(
    value: ArrayLike,
    name: str,
    *,
    n_rows: int | None = None,
    columns: Sequence[Any] | None = None,
) -> tuple[FloatArray, tuple[Any, ...]]:
    """Read several finite numbers a row, from any container.

    Args:
        value: What the user passed.
        name: What errors call it.
        n_rows: How many rows it must have.
        columns: What this returned at `fit`. A frame's columns are then matched by name.

    Returns:
        A new float64 array of shape (n, d), and the names of its columns, or else their numbers.
    """
    numbers = as_numbers(value, name)
    values = Finite.read(numbers, name).values
    table, names = as_columns(values), numbers.names
    if columns is not None and not len(table):
        table = table.reshape(0, len(columns))
    wanted = (len(table) if n_rows is None else n_rows, len(columns or range(table.shape[1])))
    if values.ndim > 2 or table.shape != wanted:
        raise ValueError(f"{name} has shape {values.shape}, but must have shape {wanted}.")
    if columns is None:
        return table, names or tuple(range(table.shape[1]))
    return table[:, column_order(name, names, tuple(columns)) or slice(None)], tuple(columns)


def read_flags(value: ArrayLike, name: str, *, n_rows: int | None = None) -> BoolArray:
    """Read one boolean a row, from any container. Zeros and ones will do.

    Args:
        value: What the user passed.
        name: What errors call it.
        n_rows: How many rows it must have.

    Returns:
        A new boolean array of shape (n,).
    """
    return flag_column(value, name, n_rows)


def read_labels(value: ArrayLike, name: str, *, n_rows: int | None = None) -> LabelArray:
    """Read one label a row, such as its group, from any container. None may be missing.

    Args:
        value: What the user passed.
        name: What errors call it.
        n_rows: How many rows it must have.

    Returns:
        A new array of shape (n,). The rows of a table become tuples.
    """
    return np.array(labels.read_labels(value, name, n_rows))


def conformal_ranks(
    sizes: IntArray, alpha: float, delta: float | None, groups: Groups, counted: str, effect: str
) -> IntArray:
    """Find the rank of each group's threshold among its scores, and warn if it has too few.

    Args:
        sizes: The number of calibration rows in each group.
        alpha: The share of new scores that may exceed the threshold.
        delta: The chance of falling short, if the promise has one.
        groups: What `read_groups` returned.
        counted: What the warning calls the rows.
        effect: A sentence on what too few of them lead to.

    Returns:
        The ranks, from 1 for the least score. That of a group with too few rows is its size plus 1.
    """
    target = Target(alpha, delta, counted=f"calibration {counted}")
    if not groups.labels:
        target.warn_if_too_few(int(sizes[0]), effect)
    elif short := [groups.labels[at] for at in np.flatnonzero(sizes < target.rows_needed)]:
        warn(target.too_few(f"the groups {preview(short)} have fewer", effect))
    return target.rank(sizes)


publish(globals())
