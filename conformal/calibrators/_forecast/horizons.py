"""Gives each row its horizon: how many of the series' periods it lies after its origin."""

from typing import NamedTuple

import numpy as np

from conformal._arrays import row_blocks
from conformal._errors import preview, warn
from conformal._typing import Array
from conformal.calibrators._forecast.frames import Calendar, LongFrame
from conformal.calibrators._forecast.grid import NEVER, places_in_runs
from conformal.calibrators._forecast.options import ForecastOptions
from conformal.calibrators._forecast.periods import DAY, HOUR, Period, likely_periods
from conformal.calibrators._forecast.windows import Windows

_ROWS_THAT_SHOW_THE_PERIOD = 20_000
# Times are regular if their windows have at most this many horizons for each row of the longest.
_MOST_HORIZONS_A_ROW = 1.25
_FEWEST_OPENING_HOURS = 4


class Timing(NamedTuple):
    """What the backtest fixed about the times of all later frames.

    Attributes:
        calendar: The kind of its times.
        period: None if they are uneven. A row's horizon is then its place in its window.
        horizons: Those that it had.
        lead: The longest that it had from an origin to its first time.
    """

    calendar: Calendar
    period: Period | None
    horizons: Array
    lead: int

    @property
    def steps_an_hour(self) -> int:
        is_clock = self.calendar != "integers" and self.period and not self.period.weekdays
        return int(HOUR // self.period.length) if self.period and is_clock else 0


def find_timing(
    frame: LongFrame, options: ForecastOptions, windows: Windows, calendar: Calendar
) -> Timing:
    """Work out the period and the horizons of a backtest."""
    lead = NEVER
    if windows.origin is not None:
        lead = int((windows.times[windows.starts] - windows.origin).max())
    in_turn = np.arange(1, windows.counts.max() + 1)
    timing = Timing(calendar, None, in_turn, lead)
    sample = windows.first(int(np.searchsorted(windows.starts, _ROWS_THAT_SHOW_THE_PERIOD)))
    candidates = [timing._replace(period=p) for p in likely_periods(sample, calendar != "integers")]
    candidates.sort(key=lambda candidate: _untidiness(_counted(sample, candidate)))
    if options.horizon is not None:
        timing = candidates[0] if candidates else timing
        steps = windows.as_sorted(frame.integers(options.horizon))
        return timing._replace(horizons=_horizons(frame, options, windows, timing, steps))
    alike = _one_for_all(windows)
    for candidate in candidates:
        steps = _counted(alike, candidate)
        horizons = _horizons(frame, options, alike, candidate, steps)
        is_regular = len(horizons) <= _MOST_HORIZONS_A_ROW * len(in_turn)
        if horizons[-1] - horizons[0] >= len(horizons) and _has_opening_hours(sample, candidate):
            break
        if is_regular and not _is_crowded(alike, steps).any():
            return candidate._replace(horizons=horizons)
    return timing


def find_columns(
    frame: LongFrame, options: ForecastOptions, windows: Windows, timing: Timing
) -> tuple[Array, Array] | None:
    """Return each sorted row's column, and flag those in the hour that a clock change adds.

    Those take the last columns again. Return None if every window has just the backtest's horizons.
    """
    horizons, keys = timing.horizons, [*options.keys, *filter(None, [options.horizon])]
    if options.horizon is not None:
        steps = windows.as_sorted(frame.integers(options.horizon))
    else:
        alike = _one_for_all(windows)
        steps = _counted(alike, timing, is_backtest=False)
        _warn_of_first_holiday(alike, timing, steps)
        if len(alike.counts) == 1 and np.array_equal(steps, horizons):
            return None
        steps = steps if alike is windows else _counted(windows, timing, is_backtest=False)
        advice = "Its times must be as far apart as the backtest's, and on the same weekdays."
        is_crowded = windows.as_given(_is_crowded(windows, steps))
        frame.refuse("two times in one of the backtest's periods", is_crowded, keys, advice)
        _warn_if_steps_are_skipped(windows, timing)
    is_extra = _in_extra_hour(frame, options, windows, timing, steps, horizons[-1])
    steps = steps - is_extra * timing.steps_an_hour
    columns = np.searchsorted(horizons, steps).clip(max=len(horizons) - 1)
    advice = (
        f"It has only the horizons {preview(horizons.tolist())}, up to {horizons[-1]}. Drop those "
        "rows, or backtest as far. Skipped periods count as steps; to count in another way, name "
        "a column of steps ahead with horizon=."
    )
    is_unknown = windows.as_given(horizons[columns] != steps)
    frame.refuse("a horizon beyond the backtest's", is_unknown, keys, advice)
    return columns, is_extra


def _counted(windows: Windows, timing: Timing, *, is_backtest: bool = True) -> Array:
    if timing.period is None or not len(windows.times):
        return places_in_runs(windows.counts) + 1
    steps = timing.period.steps(windows, int(timing.horizons[0]))
    # A holiday is no working day, and spring has an hour that no clock shows. Neither is a skipped
    # period, and both leave a window with all its rows.
    n_horizons, starts = len(timing.horizons), windows.starts
    skipped = steps[starts + windows.counts - 1] - n_horizons
    if timing.period.weekdays:
        is_whole = (skipped <= 1 + n_horizons // 5) & (
            timing.period.has_holidays or not is_backtest
        )
    elif timing.calendar == "dates without a time zone" and n_horizons > 2:
        is_whole = (skipped == timing.steps_an_hour) & (steps[starts] == 1)
    else:
        return steps
    is_whole &= (windows.counts == n_horizons) & (timing.horizons[-1] == n_horizons)
    return np.where(is_whole.repeat(windows.counts), places_in_runs(windows.counts) + 1, steps)


def _has_opening_hours(windows: Windows, timing: Timing) -> bool:
    """Whether all times, origins too, fall in some hours of the day. Nights are then no steps."""
    if windows.origin is None or timing.period is None or timing.calendar == "integers":
        return False
    hours = np.unique(windows.times % DAY)
    is_part_of_the_day = _FEWEST_OPENING_HOURS <= len(hours) < DAY / timing.period.length
    return is_part_of_the_day and bool(np.isin(windows.origin % DAY, hours).all())


def _warn_of_first_holiday(windows: Windows, timing: Timing, steps: Array) -> None:
    period, starts = timing.period, windows.starts
    if not period or not period.weekdays or period.has_holidays or not len(starts):
        return
    if (period.steps(windows, int(timing.horizons[0]))[starts] > steps[starts]).any():
        warn(
            "Some forecasts skip the working days right after their origin, which the backtest "
            "never did. Those days were taken for holidays. If they are steps that you left out, "
            "the intervals are too narrow. To say which, name a column of steps with horizon=."
        )


def _untidiness(steps: Array) -> tuple[int, bool]:
    """The right period gives few horizons, and if it can, all those from the first on."""
    n_horizons = len(np.unique(steps))
    return n_horizons, bool(steps.max() > n_horizons)


def _one_for_all(windows: Windows) -> Windows:
    """Return the first window alone if all have its gaps, which spares counting in each."""
    if not len(windows.counts) or (windows.counts != windows.counts[0]).any():
        return windows
    times = windows.times.reshape(len(windows.counts), -1)
    origins = (times[:, 0] if windows.origin is None else windows.origin)[:, None]
    for rows in row_blocks(len(times), 64 * times.shape[1]):
        if (times[rows] - origins[rows] != times[0] - origins[0]).any():
            return windows
    return windows.first(1)


def _is_crowded(windows: Windows, steps: Array) -> Array:
    flags = np.diff(steps, prepend=0) <= 0
    flags[windows.starts] = False
    return flags


def _horizons(
    frame: LongFrame, options: ForecastOptions, windows: Windows, timing: Timing, steps: Array
) -> Array:
    usual = int(windows.counts.max()) - timing.steps_an_hour
    is_extra = _in_extra_hour(frame, options, windows, timing, steps, usual)
    if is_extra.any() and (steps[~is_extra] > usual).any():
        is_extra[:] = False  # other windows are as long without a clock change
    return np.unique(steps[~is_extra])


def _in_extra_hour(
    frame: LongFrame,
    options: ForecastOptions,
    windows: Windows,
    timing: Timing,
    steps: Array,
    last: int,
) -> Array:
    """Flag the rows up to an hour beyond the last step, if the clocks went back in their window."""
    flags = np.zeros(len(steps), bool)
    if timing.calendar == "dates with a time zone" and timing.steps_an_hour and len(steps):
        (rows,) = np.nonzero((last < steps) & (steps <= last + timing.steps_an_hour))
        firsts = windows.starts[np.searchsorted(windows.starts, rows, "right") - 1]
        then, now = (frame.utc_offsets(options.time, windows.given_rows(r)) for r in (firsts, rows))
        flags[rows] = now < then
    return flags


def _warn_if_steps_are_skipped(windows: Windows, timing: Timing) -> None:
    if timing.period is not None or windows.origin is None:
        return
    leads = windows.times[windows.starts] - windows.origin
    if (leads[windows.counts < len(timing.horizons)] > 1.5 * timing.lead).any():
        warn(
            "Some origins seem to lack their first steps, so their rows get the intervals of "
            "earlier horizons. Predict on the whole frame before you filter it, or name a column "
            "of steps ahead with horizon=."
        )
