"""Forecasts with a row for each origin and a column for each horizon."""

from typing import Any, NamedTuple

import numpy as np

from conformal._typing import Array

# The time of a cell that has no forecast, and a time before all others.
NEVER, LONG_AGO = np.iinfo(np.int64).max, np.iinfo(np.int64).min


class Grid(NamedTuple):
    """One model's forecasts.

    Attributes:
        series: (n,) numbers, ascending.
        origin: (n,) times, ascending within a series. Of a frame that names none, the moment
            before its first time.
        named_origin: (n,) what the report calls them.
        times: (n, H), and `NEVER` where there is no forecast.
        forecast: (n, H), and zero there.
        spread: (n, H) the model's own, and positive; or (n, 1) ones, if it has none.
        groups: (n, H) numbers; or (n, 1), if each origin is in one group.
    """

    series: Array
    origin: Array
    named_origin: Array
    times: Array
    forecast: Array
    spread: Array
    groups: Array

    def take(self, rows: Any) -> "Grid":
        return Grid(*(array[rows] for array in self))


def steps_between(origin: Array, times: Array, later_origin: Array) -> Array:
    """Count the horizons of each origin that have passed by a later one, but at least one.

    All ages are counted in such steps, so that months of any length are alike.
    """
    has_passed = times <= later_origin[:, None]
    passed = times.shape[1] - has_passed[:, ::-1].argmax(axis=1)
    return np.where(has_passed.any(axis=1), passed, later_origin > origin)


def last_times(times: Array) -> Array:
    return np.where(times == NEVER, LONG_AGO, times).max(axis=1)


def places_in_runs(counts: Array) -> Array:
    """Return 0, 1, 2, ... for each of some runs in turn."""
    return np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)


def run_starts(ascending: Array) -> Array:
    is_first = np.ones(len(ascending), bool)
    is_first[1:] = ascending[1:] != ascending[:-1]
    return is_first.nonzero()[0]


def run_lengths(ascending: Array) -> Array:
    return np.diff(run_starts(ascending), append=len(ascending))


def run_sums(rows: Array, counts: Array) -> Array:
    """Add up the rows of each run."""
    if counts[0] > 1 and (counts == counts[0]).all():  # the usual case, and much quicker
        return np.einsum("nkh->nh", rows.reshape(len(counts), counts[0], -1))
    return np.add.reduceat(rows, counts.cumsum() - counts)


def ratio(top: Array, bottom: Array) -> Array:
    """Divide, with zero where there is nothing to divide by."""
    return np.divide(top, bottom, out=np.zeros(np.broadcast(top, bottom).shape), where=bottom > 0)
