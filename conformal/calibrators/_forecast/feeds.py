"""Notices forecasts and actuals that do not meet, since coverage would be lost in silence."""

import numpy as np

from conformal._arrays import row_blocks
from conformal._errors import preview, warn
from conformal._typing import Array
from conformal.calibrators._forecast.actuals import Actuals
from conformal.calibrators._forecast.grid import LONG_AGO, NEVER, Grid, last_times
from conformal.calibrators._forecast.history import History
from conformal.calibrators._forecast.placing import FrameSchema
from conformal.calibrators._forecast.track import Track
from conformal.calibrators._forecast.windows import Windows

# One or two actuals may simply be missing.
_FEWEST_PASSED_OVER = 3
_STAMP_ALIKE = (
    "Nothing is learned from them. Stamp forecasts and actuals alike (a month's start or its end, "
    "and one time zone), and pass them again."
)


def warn_if_strangers(actuals: Actuals, history: History, schema: FrameSchema) -> None:
    """Warn of an update for many series, of which none has had a forecast."""
    is_known = history.last_origin != LONG_AGO
    if len(actuals) and not is_known[actuals.series].any():
        series = np.unique(actuals.series)
        if 2 * len(series) >= is_known.sum():
            warn(
                f"No series among the actuals has had a forecast. They are {_named(series, schema)}"
                f", and the forecasts' are {_named(np.flatnonzero(is_known), schema)}. Name both "
                "alike."
            )


def warn_if_between_times(actuals: Actuals, history: History, schema: FrameSchema) -> None:
    """Warn if the actuals that lie within their series' latest window all miss its times."""
    if (np.diff(schema.timing.horizons) > 1).any():
        return
    times, series = actuals.times, actuals.series
    is_inside = (history.last_times[series, 0] <= times) & (times <= history.last_times[series, -1])
    inside, strays = actuals.take(is_inside & (history.n_issued[series] > 0)), []
    for rows in row_blocks(len(inside), history.last_times[:1].nbytes):
        windows = history.last_times[inside.series[rows]]
        if (windows == inside.times[rows, None]).any():
            return
        strays += inside.series[rows][windows.max(axis=1) != NEVER].tolist()
    if strays:
        warn(
            f"The actuals of {_named(np.unique(strays), schema)} fall between the times of the "
            f"forecasts that were issued. {_STAMP_ALIKE}"
        )


def warn_if_unmatched(due: Actuals, track: Track, schema: FrameSchema) -> None:
    """Warn of series whose latest actuals met no forecast, though earlier forecasts still wait."""
    known_until = track.model.history.known_until
    unmatched = due.take((due.times > known_until[due.series]) & ~np.isnan(due.values))
    if not len(unmatched):
        return
    latest, passed_over = np.full(len(known_until), LONG_AGO), np.zeros(len(known_until))
    np.maximum.at(latest, unmatched.series, unmatched.times)
    for page in track.ledger:
        start, stop = known_until[page.series, None], latest[page.series, None]
        is_passed = page.is_awaited & (start < page.times) & (page.times < stop)
        np.add.at(passed_over, page.series, is_passed.sum(axis=1))
    if len(series := np.flatnonzero(passed_over >= _FEWEST_PASSED_OVER)):
        warn(
            f"The latest actuals of {_named(series, schema)} have the time of no forecast, while "
            f"earlier forecasts still wait for theirs. {_STAMP_ALIKE}"
        )


def warn_if_first_steps_are_missing(
    grid: Grid, waiting: Actuals, history: History, schema: FrameSchema
) -> None:
    """Warn of short windows without an origin, which would fit the one at the latest actual."""
    period, horizons = schema.timing.period, schema.timing.horizons
    short = grid.take(grid.times[:, -1] == NEVER)
    if period is None or not len(short.series):
        return
    latest = history.known_until[short.series]
    if len(waiting):
        at = waiting.n_up_to(short.series, short.origin) - 1
        is_own = (at >= 0) & (waiting.series[at] == short.series)
        latest = np.where(is_own, np.maximum(latest, waiting.times[at]), latest)
    short, latest = short.take(latest != LONG_AGO), latest[latest != LONG_AGO]
    ends, n = np.c_[short.times[:, 0], last_times(short.times)].ravel(), len(latest)
    if not n:
        return
    windows = Windows(ends, 2 * np.arange(n), np.full(n, 2), short.series, latest, None)
    first, last = period.steps(windows, 1).reshape(n, 2).T
    if len(series := short.series[(first > horizons[0]) & (last <= horizons[-1])]):
        warn(
            f"The forecasts of {_named(series, schema)} are short, and start some steps after the "
            "latest actual. Their first row is read as the first step. If you filtered them, "
            "predict on the whole frame first, or add a column of origins."
        )


def warn_if_too_late(corrections: Actuals, schema: FrameSchema) -> None:
    if len(corrections):
        warn(
            f"{len(corrections):,} corrected actuals, of "
            f"{_named(np.unique(corrections.series), schema)}, come too late to count in full. An "
            "actual is final once two windows have passed since its origin, and the backtest's "
            "are final at once. The old values will fade; to be rid of them now, fit again."
        )


def _named(numbers: Array, schema: FrameSchema) -> str:
    labels = list(schema.series)
    if labels == [None]:
        return "the series"
    return preview([labels[number] for number in numbers.tolist()])
