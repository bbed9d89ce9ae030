"""Sorts the rows of a long frame into windows: those of one series and origin, in time order."""

from typing import NamedTuple

import numpy as np

from conformal._typing import Array
from conformal.calibrators._forecast.grid import NEVER


class Windows(NamedTuple):
    """A frame's sorted rows.

    Attributes:
        times: That of each row.
        starts: The first row of each window.
        counts: The rows of each window.
        series: That of each window.
        origin: That of each window, or None if the frame names none.
        order: The frame's own number of each row, or None if it was in order.
    """

    times: Array
    starts: Array
    counts: Array
    series: Array
    origin: Array | None
    order: Array | None

    @classmethod
    def of(cls, series: Array, origin: Array | None, times: Array) -> "Windows":
        keys = [series] if origin is None else [series, origin]
        order = _order([*keys, times])
        if order is not None:
            keys, times = [key[order] for key in keys], times[order]
        is_first = np.ones(len(times), bool)
        is_first[1:] = np.logical_or.reduce([key[1:] != key[:-1] for key in keys])
        starts = np.flatnonzero(is_first)
        counts = np.diff(starts, append=len(times))
        origin = None if origin is None else keys[1][starts]
        return cls(times, starts, counts, keys[0][starts], origin, order)

    def first(self, n: int) -> "Windows":
        origin = None if self.origin is None else self.origin[:n]
        times = self.times[: self.counts[:n].sum()]
        return Windows(times, self.starts[:n], self.counts[:n], self.series[:n], origin, None)

    def is_repeated(self) -> Array:
        """Flag the frame's rows that repeat the time of another in their window."""
        flags = np.zeros(len(self.times), bool)
        flags[1:] = self.times[1:] == self.times[:-1]
        flags[self.starts] = False
        return self.as_given(flags) if flags.any() else flags

    def as_sorted(self, by_given_row: Array) -> Array:
        return by_given_row if self.order is None else by_given_row[self.order]

    def as_given(self, by_sorted_row: Array) -> Array:
        if self.order is None:
            return by_sorted_row
        restored = np.empty_like(by_sorted_row)
        restored[self.order] = by_sorted_row
        return restored

    def given_rows(self, rows: Array) -> Array:
        return rows if self.order is None else self.order[rows]


def _order(keys: list[Array]) -> Array | None:
    """Return the order that sorts rows by the keys in turn, or None if they are in it."""
    in_order = np.ones(max(len(keys[0]) - 1, 0), bool)
    for key in reversed(keys):
        in_order &= key[1:] == key[:-1]
        in_order |= key[1:] > key[:-1]
    if in_order.all():
        return None
    # One key sorts several times as fast as three.
    joined, room = np.zeros(len(keys[0]), np.int64), 1
    for key in keys:
        steps = key - key.min()
        if steps.max() >= len(key):
            steps //= np.gcd.reduce(steps)
        room *= int(steps.max()) + 1
        if room >= NEVER:
            return np.lexsort(keys[::-1])
        joined *= steps.max() + 1
        joined += steps
    return np.argsort(joined, kind="stable" if in_order.mean() > 0.9 else None)
