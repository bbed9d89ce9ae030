"""Finds the period of a backtest's times, such as a month or a working day, and counts in it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from conformal._typing import Array
from conformal.calibrators._forecast.windows import Windows

HOUR = 3_600_000_000
DAY = 24 * HOUR
_MONTH = 365.25 / 12 * DAY
# Months differ in length, and so do days when the clocks change. This share of a period allows it.
_SLACK = 0.2


class Period(NamedTuple):
    """One step of a series.

    Attributes:
        length: In the times' own unit, or in working days if there are `weekdays`.
        is_coded: Whether integers spell dates, as 202401 and 20240131 do.
        weekdays: The working days, as NumPy's week mask; or None if every day counts.
        day_start: The time of day at which a working day begins.
        has_holidays: Whether windows of the backtest skipped working days.
    """

    length: float
    is_coded: bool = False
    weekdays: str | None = None
    day_start: int = 0
    has_holidays: bool = False

    def steps(self, windows: Windows, first_step: int) -> Array:
        """Count the periods from each row's origin. Without origins, start at `first_step`."""
        starts, n_rows = windows.starts, len(windows.times)
        given = windows.times if windows.origin is None else np.r_[windows.times, windows.origin]
        positions = self._positions(given)
        # Each gap is rounded by itself, so that uneven periods do not add up to an error.
        gaps = np.rint(np.diff(positions[:n_rows], prepend=0) / self.length)
        gaps[starts] = first_step
        if windows.origin is not None:
            leads = positions[starts] - positions[n_rows:]
            gaps[starts] = np.maximum(np.ceil(leads / self.length - _SLACK), 1)
        steps = gaps.astype(np.int64).cumsum()
        return steps - np.repeat(np.r_[0, steps[starts[1:] - 1]], windows.counts)

    def before(self, times: Array, n_steps: int) -> Array:
        """Return the times that lie some periods before these."""
        if self.is_coded:
            return times - n_steps
        if self.weekdays:
            days, back = self._days(times), -n_steps * round(self.length)
            earlier = np.busday_offset(days, back, "forward", self.weekdays)
            return times - (days - earlier).astype(np.int64) * DAY
        if self.length % _MONTH:
            return times - round(n_steps * self.length)
        # A month's end counts with the start of the next, which is as far from the one before.
        months = (times + 4 * DAY).view("M8[us]").astype("M8[M]")
        earlier = months - n_steps * round(self.length / _MONTH)
        return times - (months.astype("M8[us]") - earlier.astype("M8[us]")).astype(np.int64)

    def _positions(self, times: Array) -> Array:
        if self.is_coded:
            times = _decoded(times)
        if self.weekdays:
            return np.busday_count("1970-01-01", self._days(times) + 1, self.weekdays)
        return times

    def _days(self, times: Array) -> Array:
        return ((times - self.day_start) // DAY).astype("M8[D]")


def likely_periods(windows: Windows, are_dates: bool) -> Iterator[Period]:
    """Yield the periods that a backtest may have. Every day counts in the first."""
    given = windows.times if windows.origin is None else np.r_[windows.times, windows.origin]
    is_coded = not are_dates and _code_of(given) is not None
    are_dates = are_dates or (is_coded and _code_of(given) == "day")
    plain = Period(1.0, is_coded)
    gaps = _gaps(plain, windows)
    if not len(gaps):
        return
    length = _length_of_dates(gaps) if are_dates else float(np.gcd.reduce(gaps))
    yield plain._replace(length=length)
    if are_dates and abs(length / DAY - 1) < _SLACK:
        ticks = _decoded(given) if is_coded else given
        day_start = int(ticks[0] - 2 * HOUR) % DAY  # early enough for a change of the clocks
        weekdays = ((ticks - day_start) // DAY + 3) % 7  # 1970 began on a Thursday
        mask = "".join("1" if day in weekdays else "0" for day in range(7))
        if mask.count("1") in (5, 6):
            working_days = Period(1.0, is_coded, mask, day_start)
            n_horizons = len(np.unique(working_days.steps(windows, 1)))
            yield working_days._replace(has_holidays=bool(n_horizons > windows.counts.max()))


def _gaps(period: Period, windows: Windows) -> Array:
    """Return the gaps between the neighbouring times of each series."""
    times, series = windows.times, windows.series.repeat(windows.counts)
    if windows.origin is not None and windows.counts.max() <= 2:  # too few to show the period
        times, series = np.r_[times, windows.origin], np.r_[series, windows.series]
    order = np.lexsort((times, series))
    gaps = np.diff((_decoded(times) if period.is_coded else times)[order])
    return gaps[(gaps > 0) & (np.diff(series[order]) == 0)]


def _length_of_dates(gaps: Array) -> float:
    single = gaps[gaps < (1 + 2 * _SLACK) * gaps.min()]
    length = float(single.mean() if single.min() > 7 * DAY + HOUR else np.median(single))
    months = round(length / _MONTH)
    if months and abs(length - months * _MONTH) < 1.7 * DAY:
        length = months * _MONTH
    multiples = gaps[gaps < 4 * length] / length
    is_whole = np.abs(multiples - np.rint(multiples)) <= _SLACK
    return length if is_whole.all() else float(np.gcd.reduce(gaps))


def _code_of(times: Array) -> str | None:
    """Name the last part of integers that all spell a date of the years 1900 to 2199."""
    for part, size, most in ("quarter", 10, 4), ("month", 100, 12), ("week", 100, 53):
        if _are_years(times // size) and ((times % size - 1) % size < most).all():
            return part
    is_day = ((times // 100 % 100 - 1) % 100 < 12) & ((times % 100 - 1) % 100 < 31)
    return "day" if _are_years(times // 10_000) and is_day.all() else None


def _are_years(years: Array) -> bool:
    return bool(years.min() >= 1900 and years.max() < 2200)


def _decoded(times: Array) -> Array:
    """Return coded days as dates, and other codes as a count of their periods."""
    code = _code_of(times)
    if code == "day":
        months = 12 * (times // 10_000 - 1970) + times // 100 % 100 - 1
        return (months.astype("M8[M]").astype("M8[D]").astype(np.int64) + times % 100 - 1) * DAY
    if code is None:
        return times
    years, parts = np.divmod(times, 10 if code == "quarter" else 100)
    long_years = np.unique(years[parts == 53])
    per_year = {"quarter": 4, "month": 12, "week": 52}[code]
    return per_year * years + parts + np.searchsorted(long_years, years)
