"""Learns from past forecasts, scaling each origin's errors as if they were not yet known."""

from collections.abc import Iterator
from itertools import count, pairwise
from typing import NamedTuple

import numpy as np

from conformal._typing import Array
from conformal.calibrators._forecast import pools
from conformal.calibrators._forecast.grid import LONG_AGO, Grid, run_lengths, steps_between
from conformal.calibrators._forecast.history import History
from conformal.calibrators._forecast.model import Model
from conformal.calibrators._forecast.scales import Sums, Typical, pool_recency, recency

_CELLS_AT_ONCE = 1 << 15
# An origin that holds more than this share of its series' errors is scaled half by half.
_MOST_LEFT_OUT = 0.75
# Two halves of one origin are more alike than two origins are, which makes their scores small.
_MARGIN_FOR_HALVES = 1.15


class _Block(NamedTuple):
    """All origins of some series. `clock` counts steps, and is 0 at each series' last origin."""

    grid: Grid
    clock: Array
    errors: Array
    is_known: Array

    def sums(self) -> Sums:
        """Return each origin's share of its series' sums, at the time of its last actual."""
        n_horizons = self.errors.shape[1]
        weights = np.outer(
            recency(-self.clock, n_horizons), recency(np.arange(n_horizons)[::-1], n_horizons)
        )
        weights *= self.is_known
        return Sums(weights, weights * self.errors**2, weights * np.abs(self.grid.forecast))


def learn_backtest(grid: Grid, actual: Array, n_levels: int) -> Model:
    """Return the model. `actual` is (n, H), and NaN where there is none."""
    n_horizons, counts = actual.shape[1], run_lengths(grid.series)
    lasts = counts.cumsum() - 1
    elapsed = np.r_[0, steps_between(grid.origin[:-1], grid.times[:-1], grid.origin[1:])].cumsum()
    clock = elapsed - elapsed[lasts].repeat(counts)

    history = History.of_new(len(counts), n_horizons)
    for block in _blocks(grid, actual, clock, lasts):
        series = slice(block.grid.series[0], block.grid.series[-1] + 1)
        for whole, part in zip(history.sums, _by_series(block.sums(), block), strict=True):
            whole[series] = part
        times = np.where(block.is_known, block.grid.times, LONG_AGO).ravel()
        history.known_until[series] = np.maximum.reduceat(times, _starts(block) * n_horizons)
    typical, by_pool = Typical.of(history.sums), np.zeros((2, n_horizons, pools.N_BINS))
    for block in _blocks(grid, actual, clock, lasts):
        by_pool += _pooled(block, history.sums.take(block.grid.series), typical)

    # The model's clocks stand at the last origin, which is a horizon before its last actual.
    for sums in history.sums:
        sums *= recency(-n_horizons, n_horizons)
    by_pool *= pool_recency(-n_horizons, n_horizons)
    history.last_origin[:], history.last_times[:] = grid.origin[lasts], grid.times[lasts]
    return Model(
        typical, history, np.stack([by_pool] * n_levels), np.zeros((n_horizons, n_levels)), 0.0
    )


def _blocks(grid: Grid, actual: Array, clock: Array, lasts: Array) -> Iterator[_Block]:
    """Yield whole series, few enough at a time to stay in cache."""
    wanted = np.arange(0, len(actual), _CELLS_AT_ONCE // actual.shape[1] + 1)
    stops = np.unique(np.r_[0, lasts[np.searchsorted(lasts, wanted)] + 1, len(actual)])
    for rows in (slice(*span) for span in pairwise(stops)):
        errors = actual[rows] - grid.forecast[rows]
        is_known = ~np.isnan(errors)
        errors[~is_known] = 0
        yield _Block(grid.take(rows), clock[rows], errors, is_known)


def _pooled(block: _Block, of_series: Sums, typical: Typical) -> Array:
    """Return the histograms of a block's scores: by the series' own scales, and as if new."""
    own, forecast = block.sums(), block.grid.forecast
    n_horizons = forecast.shape[1]
    others = _without(of_series, own, block, 0, n_horizons)
    scales = typical.own_scales(others, forecast)
    left = others.weights.sum(axis=1) / (of_series.weights.sum(axis=1) + 1e-300)
    if (is_alone := left < 1 - _MOST_LEFT_OUT).any():
        for start, stop in pairwise([0, n_horizons // 2, n_horizons]):
            others = _without(of_series, own, block, start, stop)
            halves = typical.own_scales(others, forecast, of_series.mean_size())
            scales[is_alone, start:stop] = halves[is_alone, start:stop] / _MARGIN_FOR_HALVES
    columns = np.arange(n_horizons)
    weights = block.is_known * np.outer(
        pool_recency(-block.clock, n_horizons), pool_recency(columns[::-1], n_horizons)
    )
    return pools.by_both_scales(
        block.errors, scales, typical.scales_if_new(block.grid), columns, weights, n_horizons
    )


def _without(of_series: Sums, own: Sums, block: _Block, start: int, stop: int) -> Sums:
    """Take out the errors at some of each origin's times, whichever origin made them."""
    columns, series, clock = np.arange(own.weights.shape[1]), block.grid.series, block.clock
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
            for total, part in zip(left_out, own, strict=True):
                total[mine] += part[theirs] * ((start <= steps) & (steps < stop))
    left_out[2] = left_out[2].sum(axis=1, keepdims=True)
    # What rounding leaves of a difference must not pass for an error.
    rests = [(whole, whole - part) for whole, part in zip(of_series, left_out, strict=True)]
    return Sums(*(rest * (rest > 1e-12 * whole) for whole, rest in rests))


def _by_series(sums: Sums, block: _Block) -> Sums:
    sums = sums._replace(sizes=sums.sizes.sum(axis=1, keepdims=True))
    return Sums(*(np.add.reduceat(part, _starts(block)) for part in sums))


def _starts(block: _Block) -> Array:
    return np.flatnonzero(np.diff(block.grid.series, prepend=-1))
