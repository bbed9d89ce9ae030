"""Checks a long frame of forecasts, and lays it out by origin and horizon."""

from typing import NamedTuple

import numpy as np

from conformal._typing import Array
from conformal.calibrators._forecast.columns import (
    Numbering,
    read_forecast,
    read_groups,
    read_series,
    read_spread,
)
from conformal.calibrators._forecast.frames import LongFrame
from conformal.calibrators._forecast.grid import NEVER, Grid, ratio
from conformal.calibrators._forecast.horizons import Timing, find_columns, find_timing
from conformal.calibrators._forecast.options import USUAL_ORIGIN, ForecastOptions
from conformal.calibrators._forecast.windows import Windows

# A spread of zero becomes this share of the mean of its origin.
_STAND_IN_FOR_NO_SPREAD = 0.1


class FrameSchema(NamedTuple):
    """What the backtest fixed about all later frames, and the series seen so far."""

    timing: Timing
    series: Numbering
    groups: Numbering


class Cells(NamedTuple):
    """The flat place in a grid of each of a frame's rows, or None if they fill it in order."""

    places: Array | None
    shape: tuple[int, int]

    def to_grid(self, by_row: Array, filler: float) -> Array:
        if self.places is None:
            return by_row.reshape(self.shape)
        by_cell = np.full(self.shape, filler, by_row.dtype)
        by_cell.ravel()[self.places] = by_row
        return by_cell

    def to_rows(self, by_cell: Array) -> Array:
        flat = np.broadcast_to(by_cell, self.shape).ravel()
        return flat if self.places is None else flat[self.places]


class Placed(NamedTuple):
    """A frame as a grid for each model.

    The hour that a clock change adds has a row of its own, after that of its origin.
    """

    grids: list[Grid]
    schema: FrameSchema
    cells: Cells


def place(frame: LongFrame, options: ForecastOptions, schema: FrameSchema | None) -> Placed:
    """Lay a frame out. Without a schema, it is the backtest."""
    frame.require(time=options.time, forecast=options.forecast, horizon=options.horizon)
    series, numbering = read_series(frame, options, schema.series if schema else {})
    times, calendar = frame.times(options.time, schema.timing.calendar if schema else None)
    origin = None
    if not schema and (options.origin != USUAL_ORIGIN or frame.has("origin")):
        frame.require(origin=options.origin)  # or its windows would be read as one
    if frame.has(options.origin):
        origin = frame.times(options.origin, calendar)[0]
        advice = "The origin is the last time that the model saw. Are the two columns swapped?"
        frame.refuse("a time that is not after its origin", times <= origin, options.keys, advice)

    windows = Windows.of(series, origin, times)
    advice = "Keep one forecast for each. Give several models a column each, and list those."
    if origin is None:
        advice = f"For several origins, add the column {options.origin!r}. {advice}"
    frame.refuse("duplicate keys", windows.is_repeated(), options.keys, advice)
    timing = schema.timing if schema else find_timing(frame, options, windows, calendar)
    cells, of_window = _cells(frame, options, windows, timing)
    groups, known_groups = read_groups(frame, options, schema.groups if schema else None)

    origins, named_origins = _origins(windows, timing)
    times = cells.to_grid(times, NEVER)
    grid = Grid(
        windows.series[of_window],
        origins[of_window],
        named_origins[of_window],
        times,
        forecast=None,
        spread=_spread(read_spread(frame, options), cells, times),
        groups=_groups(frame, options, groups, cells),
    )
    grids = [
        grid._replace(forecast=cells.to_grid(read_forecast(frame, options, model), 0.0))
        for model in options.models
    ]
    if options.cover == "total":
        _refuse_gaps_in_totals(frame, options, grid, cells, timing)
    return Placed(grids, FrameSchema(timing, numbering, known_groups), cells)


def is_extra_hour(grid: Grid) -> Array:
    """Flag the rows that go on from the one before."""
    flags = np.zeros(len(grid.series), bool)
    flags[1:] = (grid.series[1:] == grid.series[:-1]) & (grid.origin[1:] == grid.origin[:-1])
    return flags


def _cells(
    frame: LongFrame, options: ForecastOptions, windows: Windows, timing: Timing
) -> tuple[Cells, Array]:
    """Return the cells, and the window of each row of the grid."""
    n_horizons, numbers = len(timing.horizons), np.arange(len(windows.counts))
    found = find_columns(frame, options, windows, timing)
    if found is None:
        places = None if windows.order is None else windows.as_given(np.arange(frame.n_rows))
        return Cells(places, (len(numbers), n_horizons)), numbers
    columns, is_extra = found
    window = numbers.repeat(windows.counts)
    of_window = np.sort(np.r_[numbers, np.unique(window[is_extra])])
    rows = np.searchsorted(of_window, numbers)[window] + is_extra
    places = windows.as_given(rows * n_horizons + columns)
    if options.horizon is not None:
        advice = "Give each time of an origin a horizon of its own."
        keys = [*options.keys, options.horizon]
        frame.refuse("duplicate horizons", np.bincount(places)[places] > 1, keys, advice)
    return Cells(places, (len(of_window), n_horizons)), of_window


def _origins(windows: Windows, timing: Timing) -> tuple[Array, Array]:
    if windows.origin is not None:
        return windows.origin, windows.origin
    firsts = windows.times[windows.starts]
    if timing.period is None:
        return firsts - 1, firsts - 1
    return firsts - 1, timing.period.before(firsts, int(timing.horizons[0]))


def _spread(by_row: Array | None, cells: Cells, times: Array) -> Array:
    if by_row is None:
        return np.ones((len(times), 1))
    spread = cells.to_grid(by_row, 0.0)
    means = ratio(spread.sum(axis=1), (times != NEVER).sum(axis=1))[:, None]
    return np.where(spread > 0, spread, np.where(means > 0, _STAND_IN_FOR_NO_SPREAD * means, 1))


def _groups(
    frame: LongFrame, options: ForecastOptions, by_row: Array | None, cells: Cells
) -> Array:
    if by_row is None:
        return np.zeros((cells.shape[0], 1), np.intp)
    groups = cells.to_grid(by_row, 0)
    if options.cover != "path":
        return groups
    groups = groups.max(axis=1, keepdims=True)
    advice = 'cover="path" is about all the steps of an origin, so give them all one group.'
    is_other = cells.to_rows(groups) != by_row
    frame.refuse("a path in several groups", is_other, [*options.keys, str(options.groups)], advice)
    return groups


def _refuse_gaps_in_totals(
    frame: LongFrame, options: ForecastOptions, grid: Grid, cells: Cells, timing: Timing
) -> None:
    is_gap = (grid.times == NEVER) & ~is_extra_hour(grid)[:, None]
    is_gap |= np.diff(timing.horizons, prepend=min(timing.horizons[0], 1) - 1) > 1
    follows_gap = cells.to_rows(np.logical_or.accumulate(is_gap, axis=1))
    advice = (
        'cover="total" adds up every step from the first, so pass them all, and filter the result. '
        "An actual that is not known may be NaN."
    )
    frame.refuse("a step that follows a skipped one", follows_gap, options.keys, advice)
