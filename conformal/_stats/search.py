"""Searching and selecting, for many problems at once or in one long array."""

import math
from collections.abc import Callable

import numpy as np

from conformal._arrays import as_columns, row_blocks
from conformal._typing import Array

_SIGN_BIT = np.uint64(1 << 63)


def first_true(holds: Callable[[Array], Array], low: Array, high: Array) -> Array:
    """Bisect many ranges at once for the first integer in [low, high) that holds, or `high`."""
    low, high = np.broadcast_arrays(low, high)
    while (searching := low < high).any():
        middle = (low + high) // 2
        found = holds(middle)
        low = np.where(searching & ~found, middle + 1, low)
        high = np.where(searching & found, middle, high)
    return low


def column_thresholds(scores: Array, k: int) -> Array:
    """Return the k-th smallest of each column, or infinity where k is beyond the rows."""
    columns = as_columns(scores).T
    return np.array([kth_smallest(c, k) if k <= len(c) else np.inf for c in columns], float)


def kth_smallest(values: Array, k: int) -> Array:
    """Select without copying a long array: a sample brackets the answer, one pass finds it."""
    n = len(values)
    if n > 1 << 17:
        sample = np.sort(values[:: int(n ** (1 / 3)) // 2])
        centre, margin = (k - 1) * len(sample) // n, 3 * math.isqrt(len(sample))
        low = sample[centre - margin] if centre >= margin else -np.inf
        high = sample[centre + margin] if centre + margin < len(sample) else np.inf
        below = up_to_low = up_to_high = np.intp(0)
        between = []
        for rows in row_blocks(n, values.itemsize):
            block = values[rows]
            is_low = block < low
            near = block.compress(~is_low & (block <= high))
            n_low = np.count_nonzero(is_low)
            below += n_low
            up_to_low += n_low + np.count_nonzero(near == low)
            up_to_high += n_low + len(near)
            between.append(near[(near > low) & (near < high)])
        if below < k <= up_to_high:
            values, k = np.concatenate(between), k - int(up_to_low)
            if not 1 <= k <= len(values):
                return low if k < 1 else high
    return np.partition(values, k - 1)[k - 1]


def to_count(values: Array) -> Array:
    """Number the floats in ascending order."""
    bits = np.asarray(values, float).view(np.uint64)
    return np.where(bits & _SIGN_BIT, ~bits, bits | _SIGN_BIT)


def from_count(counts: Array) -> Array:
    return np.where(counts & _SIGN_BIT, counts ^ _SIGN_BIT, ~counts).view(float)
