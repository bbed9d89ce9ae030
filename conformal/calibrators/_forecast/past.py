"""A backtest's errors, in blocks of whole series, with scales that did not see them."""

from collections.abc import Iterator
from itertools import count, pairwise
from typing import NamedTuple

import numpy as np

from conformal._typing import Array
from conformal.calibrators._forecast.grid import (
    Grid,
    ratio,
    run_lengths,
    run_starts,
    run_sums,
    steps_between,
)
from conformal.calibrators._forecast.scales import WILDEST, Scales, Typical
from conformal.calibrators._forecast.sums import Sums, is_lively, recency, total

_CELLS_AT_ONCE = 1 << 16
# An origin that holds more than this share of its series' errors is scaled half by half.
_MOST_LEFT_OUT = 0.75
# Two halves of one origin are more alike than two origins are, which makes their scores small.
_MARGIN_FOR_HALVES = 1.15
# An error may be wild if it dwarfs this share of its series' errors.
_LEAST_DWARFED = 0.6


class Block(NamedTuple):
    """All origins of some series.

    Attributes:
        grid: Their forecasts.
        clock: (n,) steps, which are 0 at each series' last origin.
        errors: (n, H), in the model's spread, with wild ones cut. Zero where there is no actual.
        sizes: (n, H), those of the forecasts, with wild ones cut.
        is_known: (n, H) flags of the cells that have an actual.
        is_lively: (n, H) flags of the real errors.
    """

    grid: Grid
    clock: Array
    errors: Array
    sizes: Array
    is_known: Array
    is_lively: Array

    def by_series(self) -> Sums:
        """Return each series' sums, at the time of its last actual."""
        weights, squares, sizes, lively = self._by_cell()
        counts = run_lengths(self.grid.series)
        parts = weights, squares, total(sizes), total(lively)
        return Sums(*(run_sums(part, counts) for part in parts))

    def scales(self, of_series: Sums, typical: Typical) -> Scales:
        """Scale each window by its series' other windows; a lone one, each half by the other."""
        own, n_horizons = self._by_cell(), self.errors.shape[1]
        others = self._without(of_series, own, 0, n_horizons)
        scales = typical.scales(self.grid, others, self.sizes)
        is_alone = total(others.weights) < (1 - _MOST_LEFT_OUT) * total(of_series.weights)
        if not is_alone.any():
            return scales
        kinds, in_use, columns = scales.kinds, scales.in_use, np.arange(n_horizons)
        for start, stop in pairwise([0, n_horizons // 2, n_horizons]):
            others = self._without(of_series, own, start, stop)
            half = typical.scales(self.grid, others, self.sizes, None, of_series.mean_size())
            is_inside = is_alone & (start <= columns) & (columns < stop)
            margin = np.where(half.own > 0, _MARGIN_FOR_HALVES, 1)
            kinds = np.where(is_inside, half.kinds, kinds)
            in_use = np.where(is_inside, half.in_use / margin, in_use)
        return scales._replace(kinds=kinds, in_use=in_use)

    def _by_cell(self) -> Sums:
        n_horizons = self.errors.shape[1]
        weights = np.outer(
            recency(-self.clock, n_horizons), recency(np.arange(n_horizons)[::-1], n_horizons)
        )
        weights *= self.is_known
        return Sums(
            weights, weights * self.errors**2, weights * self.sizes, weights * self.is_lively
        )

    def _without(self, of_series: Sums, own: Sums, start: int, stop: int) -> Sums:
        """Take out the errors at some of each origin's times, whichever origin made them."""
        columns, series, clock = np.arange(own.weights.shape[1]), self.grid.series, self.clock
        is_inside = (start <= columns) & (columns < stop)
        left_out = list(own) if is_inside.all() else [part * is_inside for part in own]
        for distance in count(1):
            gaps = clock[distance:] - clock[:-distance]
            (early,) = np.nonzero((series[distance:] == series[:-distance]) & (gaps < len(columns)))
            if not len(early):
                break
            left_out = [part.copy() for part in left_out] if distance == 1 else left_out
            for mine, theirs in (early, early + distance), (early + distance, early):
                steps = columns + (clock[theirs] - clock[mine])[:, None]
                for sums, part in zip(left_out, own, strict=True):
                    sums[mine] += part[theirs] * ((start <= steps) & (steps < stop))
        left_out[2:] = map(total, left_out[2:])
        # What rounding leaves of a difference must not pass for an error.
        rests = [(whole, whole - part) for whole, part in zip(of_series, left_out, strict=True)]
        return Sums(*(rest * (rest > 1e-12 * whole) for whole, rest in rests))


class Past(NamedTuple):
    """A backtest of one model. `actual` is (n, H), and NaN where there is none."""

    grid: Grid
    actual: Array
    clock: Array

    @classmethod
    def of(cls, grid: Grid, actual: Array) -> "Past":
        counts = run_lengths(grid.series)
        steps = steps_between(grid.origin[:-1], grid.times[:-1], grid.origin[1:])
        elapsed = np.r_[0, steps].cumsum()
        return cls(grid, actual, elapsed - elapsed[counts.cumsum() - 1].repeat(counts))

    def blocks(self, typical: Typical) -> Iterator[Block]:
        """Yield whole series, few enough at a time to stay in cache."""
        n_rows, n_horizons = self.actual.shape
        ends = run_lengths(self.grid.series).cumsum()
        wanted = np.arange(0, n_rows, _CELLS_AT_ONCE // n_horizons + 1)
        stops = np.unique(np.r_[0, ends[np.searchsorted(ends, wanted, "right")], n_rows])
        for start, stop in pairwise(stops):
            yield self.block(slice(start, stop), typical)

    def block(self, rows: Array | slice, typical: Typical) -> Block:
        grid, actual = self.grid.take(rows), self.actual[rows]
        errors, is_known = actual - grid.forecast, ~np.isnan(actual)
        errors[~is_known] = 0
        lively, sizes = is_lively(errors, actual, typical.rounding), typical.sizes(grid.forecast)
        if typical.has_spread:
            errors, actual = errors / grid.spread, actual / grid.spread
        limits = _limits(np.abs(errors), actual, is_known, grid.series)
        if limits is not None:
            sizes = np.where(np.abs(errors) > limits, np.fmin(sizes, abs(actual) + limits), sizes)
            errors = errors.clip(-limits, limits)
        return Block(grid, self.clock[rows], errors, sizes, is_known, lively)


def _limits(errors: Array, actual: Array, is_known: Array, series: Array) -> Array | None:
    """Return the (n, 1) most that an absolute error counts as, or None if none is wild."""
    starts, counts = run_starts(series) * errors.shape[1], run_lengths(series)

    def by_series(reduce: np.ufunc, cells: Array, kind: type = float) -> Array:
        return reduce.reduceat(cells.ravel(), starts, dtype=kind)

    largest = by_series(np.maximum, errors).repeat(counts)[:, None]
    is_small = (errors < largest / WILDEST) & is_known
    n_small = by_series(np.add, is_small, np.int32)
    is_suspect = n_small >= np.maximum(_LEAST_DWARFED * by_series(np.add, is_known, np.int32), 2)
    if not is_suspect.any():
        return None
    usual = ratio(by_series(np.add, errors * is_small), n_small)
    others = np.where(is_small, actual, np.nan)
    low, high = by_series(np.fmin, others), by_series(np.fmax, others)
    # Slow sellers have small errors and rare large sales, so the series' own range is allowed.
    limits = np.fmax(WILDEST * usual, np.where(high > low, 2 * (high - low), WILDEST * abs(high)))
    is_suspect &= (low != 0) | (high != 0)
    return np.where(is_suspect, limits, np.inf).repeat(counts)[:, None]
