"""Helps to plan a calibration: how many rows it needs, and how to group them."""

import numpy as np

from conformal._inputs.checks import require_finite
from conformal._inputs.containers import as_column, as_numbers
from conformal._kernels.rounding import round_to
from conformal._options import read_level, warn_if_confidence_level
from conformal._stats.ranks import Target
from conformal._typing import Array, ArrayLike, IntArray

__all__ = ["difficulty_groups", "rows_needed"]

_MOST_ROWS = 10**7


def rows_needed(alpha: float, *, delta: float | None = None, tolerance: float | None = None) -> int:
    """Say how many calibration rows each threshold needs.

    Args:
        alpha: The miscoverage level.
        delta: The chance of falling short that you accept.
        tolerance: How far from 1 - alpha the coverage may lie.

    Returns:
        With `alpha` and `delta` alone, the fewest for a finite threshold. With `tolerance`, the
        fewest for which, with continuous scores, the coverage of a plain `Calibrator` lies within
        1 - alpha ± tolerance with probability 1 - delta (0.9 by default).

    >>> rows_needed(0.1), rows_needed(0.1, delta=0.05), rows_needed(0.1, tolerance=0.02)
    (9, 29, 602)
    """
    alpha, delta = read_level(alpha), None if delta is None else read_level(delta, "delta")
    warn_if_confidence_level(alpha)
    warn_if_confidence_level(delta or 0, "delta")
    if tolerance is None:
        return Target(alpha, delta).rows_needed
    from scipy.special import betainc

    target, tolerance = Target(alpha), read_level(tolerance, "tolerance")
    low, high = max(0, 1 - alpha - tolerance), min(1, 1 - alpha + tolerance)
    start = target.rows_needed
    # The probability is not monotone in n, since the rank is rounded, so no bisection.
    while start < _MOST_ROWS:
        n = np.arange(start, 2 * start)
        k = target.rank(n)
        enough = betainc(k, n + 1 - k, high) - betainc(k, n + 1 - k, low) >= 1 - (delta or 0.1)
        if enough.any():
            return int(n[enough.argmax()])
        start *= 2
    raise ValueError(f"tolerance={tolerance:g} needs over {_MOST_ROWS:,} rows. Raise it.")


def difficulty_groups(difficulty: ArrayLike, reference: ArrayLike, n_groups: int = 10) -> IntArray:
    """Group rows by where their difficulty falls among reference values.

    The groups hold about equal shares of the reference. Equal values always share a group, so
    there may be fewer than `n_groups`.

    Args:
        difficulty: One number a row, such as a predicted spread or the prediction itself.
        reference: The values that fix the borders. Pass the same ones at `fit` and `predict`.
            For an exact guarantee, take them from rows that are not used to calibrate.
        n_groups: The most groups to make.

    Returns:
        The group of each row, from 0 for the least difficult.

    >>> difficulty_groups([0.5, 1, 7, 99], reference=[1, 1, 1, 1, 5, 9], n_groups=3)
    array([0, 0, 1, 1])
    """
    if not isinstance(n_groups, int | np.integer) or n_groups < 1:
        raise ValueError(f"n_groups must be a positive integer, not {n_groups!r}.")
    values, known = as_numbers(difficulty, "difficulty"), as_numbers(reference, "reference")
    new, ordered = (
        _column(numbers.values, name, other.precision)
        for numbers, other, name in ((values, known, "difficulty"), (known, values, "reference"))
    )
    ordered = np.sort(ordered)
    if not len(ordered):
        raise ValueError("reference is empty. Pass the difficulty of some rows.")
    # A border is the largest value of its group, and none is put above the largest of all.
    borders = np.unique(ordered[-(-np.arange(1, n_groups) * len(ordered) // n_groups) - 1])
    return np.searchsorted(borders[borders < ordered[-1]], new)


def _column(values: Array, name: str, precision: str) -> Array:
    """Round to the other argument's precision, so that a value on a border stays on it."""
    column = np.asarray(as_column(values, name), float)
    require_finite(column, name)
    return round_to(column, precision).astype(float)
