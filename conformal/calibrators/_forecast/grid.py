"""Lays the rows of a long frame out by origin and horizon."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from conformal._errors import preview, warn
from conformal._inputs.checks import NOT_FINITE, InputRule, enforce
from conformal._typing import Array
from conformal.calibrators._forecast.frames import Calendar, LongFrame
from conformal.calibrators._forecast.options import USUAL_ORIGIN, ForecastOptions

# The time of a cell that has no forecast, and a time before all others.
NEVER, LONG_AGO = np.iinfo(np.int64).max, np.iinfo(np.int64).min

_INFINITE = InputRule(np.isinf, "infinite values", "Mend them, or mark them as missing.")


class Grid(NamedTuple):
    """Forecasts, with a row for each origin and a column for each horizon.

    Attributes:
        series: (n,) numbers, ascending.
        origin: (n,) times, ascending within a series.
        times: (n, H), and `NEVER` where there is no forecast.
        forecast: (n, H), and zero there.
    """

    series: Array
    origin: Array
    times: Array
    forecast: Array

    def take(self, rows: Any) -> "Grid":
        return Grid(*(array[rows] for array in self))


class FrameSchema(NamedTuple):
    """What the backtest fixed about all later frames, and the series seen so far.

    `lead` is the longest that it had from an origin to its first time.
    """

    calendar: Calendar
    horizons: Array
    lead: int
    numbering: Mapping[Any, int]


class Placed(NamedTuple):
    """A frame as a grid. `cells` is the flat place of each of its rows, or None if in order."""

    grid: Grid
    schema: FrameSchema
    cells: Array | None

    def to_grid(self, by_row: Array, filler: float) -> Array:
        return _spread(by_row, self.cells, self.grid.times.shape, filler)

    def to_rows(self, by_cell: Array) -> Array:
        return by_cell.ravel() if self.cells is None else by_cell.ravel()[self.cells]


def place(frame: LongFrame, options: ForecastOptions, schema: FrameSchema | None) -> Placed:
    """Check a frame of forecasts, and lay it out. Without a schema, it is the backtest."""
    frame.require(
        series=options.series, time=options.time, forecast=options.forecast, horizon=options.horizon
    )
    series, numbering = frame.series(options.series, schema.numbering if schema else {})
    times, calendar = frame.times(options.time, schema and schema.calendar)
    forecast, keys = frame.numbers(options.forecast), [options.series, options.origin, options.time]
    enforce([NOT_FINITE], forecast, frame.called(options.forecast))
    origin = None
    if not schema and (options.origin != USUAL_ORIGIN or frame.has("origin")):
        frame.require(origin=options.origin)  # or its windows would be read as one
    if frame.has(options.origin):
        origin = frame.times(options.origin, calendar)[0]
        advice = "The origin is the last time that the model saw. Are the two columns swapped?"
        frame.refuse("a time that is not after its origin", times <= origin, keys, advice)

    by_origin = [series] if origin is None else [series, origin]
    order = _order([*by_origin, times])
    starts, repeats = _runs(by_origin, times, order)
    advice = "Keep one forecast for each; of several models, calibrate each by itself."
    if origin is None:
        advice = f"For several origins, add the column {options.origin!r}. {advice}"
    frame.refuse("duplicate keys", repeats, keys, advice)
    firsts, counts = starts if order is None else order[starts], np.diff(starts, append=len(times))

    horizons, cells = _cells(frame, options, schema, order, counts)
    shape = len(starts), len(horizons)
    if options.domain.low > -np.inf or options.domain.high < np.inf:
        forecast = forecast.clip(options.domain.low, options.domain.high)
    grid = Grid(
        series[firsts],
        times[firsts] - 1 if origin is None else origin[firsts],
        _spread(times, cells, shape, NEVER),
        _spread(forecast, cells, shape, 0.0),
    )
    leads = times[firsts] - grid.origin
    if schema and options.horizon is None:
        _warn_if_steps_are_skipped(leads[counts < len(horizons)], schema.lead)
    lead = schema.lead if schema else NEVER if origin is None else int(leads.max())
    return Placed(grid, FrameSchema(calendar, horizons, lead, numbering), cells)


def read_targets(frame: LongFrame, options: ForecastOptions) -> Array:
    """Return the actuals, with NaN for a missing one."""
    frame.require(target=options.target)
    values = frame.numbers(options.target)
    rules = options.domain.rules("float64")
    known = (
        np.where(np.isnan(values), options.domain.nearest(np.zeros(1)), values) if rules else values
    )
    enforce([_INFINITE, *rules], known, frame.called(options.target))
    return values


def steps_between(origin: Array, times: Array, later_origin: Array) -> Array:
    """Count the horizons of each origin that have passed by a later one, but at least one.

    All ages are counted in such steps, so that months of any length are alike.
    """
    has_passed = times <= later_origin[:, None]
    passed = times.shape[1] - has_passed[:, ::-1].argmax(axis=1)
    return np.where(has_passed.any(axis=1), passed, later_origin > origin)


def places_in_runs(counts: Array) -> Array:
    """Return 0, 1, 2, ... for each of some runs in turn."""
    return np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)


def run_lengths(ascending: Array) -> Array:
    return np.diff(np.flatnonzero(np.diff(ascending, prepend=-1)), append=len(ascending))


def _warn_if_steps_are_skipped(leads: Array, at_fit: int) -> None:
    if (leads > 1.5 * at_fit).any():
        warn(
            "Some origins seem to lack their first steps, so their rows get the intervals of "
            "earlier horizons. Predict on the whole frame before you filter it, or name a column "
            "of steps ahead with horizon=."
        )


def _cells(
    frame: LongFrame,
    options: ForecastOptions,
    schema: FrameSchema | None,
    order: Array,
    counts: Array,
) -> tuple[Array, Array | None]:
    """Return the horizons, and the cell of each row."""
    keys = [options.series, options.origin, options.time, *filter(None, [options.horizon])]
    if options.horizon is None:
        horizons = schema.horizons if schema else np.arange(1, counts.max() + 1)
        if order is None and (counts == len(horizons)).all():
            return horizons, None
        column = _unsorted(places_in_runs(counts), order)
        is_unknown = column >= len(horizons)
    else:
        given = frame.integers(options.horizon)
        horizons = schema.horizons if schema else np.unique(given)
        column = np.searchsorted(horizons, given).clip(max=len(horizons) - 1)
        is_unknown = horizons[column] != given
    advice = f"It has only the horizons {preview(horizons.tolist())}, up to {horizons[-1]}."
    advice += " Drop those rows, or backtest as far."
    frame.refuse("a horizon beyond the backtest's", is_unknown, keys, advice)
    cells = _unsorted(np.repeat(np.arange(len(counts)) * len(horizons), counts), order) + column
    if options.horizon is not None:
        advice = "Give each time of an origin a horizon of its own."
        frame.refuse("duplicate horizons", np.bincount(cells)[cells] > 1, keys, advice)
    return horizons, cells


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


def _runs(by_origin: list[Array], times: Array, order: Array | None) -> tuple[Array, Array]:
    """Return where each origin starts among the sorted rows, and flag the rows that repeat one."""

    def changes(key: Array) -> Array:
        key = key if order is None else key[order]
        return np.r_[np.ones(min(len(key), 1), bool), key[1:] != key[:-1]]

    is_first = np.logical_or.reduce([changes(key) for key in by_origin])
    repeats = ~(is_first | changes(times))
    return np.flatnonzero(is_first), _unsorted(repeats, order) if repeats.any() else repeats


def _unsorted(values: Array, order: Array | None) -> Array:
    if order is None:
        return values
    restored = np.empty_like(values)
    restored[order] = values
    return restored


def _spread(by_row: Array, cells: Array | None, shape: tuple[int, ...], filler: float) -> Array:
    if cells is None:
        return by_row.reshape(shape)
    by_cell = np.full(shape, filler, by_row.dtype)
    by_cell.ravel()[cells] = by_row
    return by_cell
