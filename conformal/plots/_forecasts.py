"""The fan chart."""

from collections.abc import Iterator
from typing import Any

import narwhals as nw
import numpy as np
from matplotlib.axes import Axes

from conformal._errors import preview
from conformal._typing import Array
from conformal.calibrators._forecast.calibrator import ForecastCalibrator
from conformal.calibrators._forecast.frames import LongFrame
from conformal.calibrators._forecast.options import band_columns, bands_among
from conformal.plots._canvas import BLUE, INK, axes_or_new, finish

_USUAL = ForecastCalibrator()
_HORIZONS_OF_HISTORY = 4


def fan(
    bands: Any,
    series: Any,
    *,
    history: Any = None,
    forecast: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw one series' forecasts, with a band for each level.

    Of origins whose times overlap, the latest is drawn. Columns that do not have their default
    names are found by what they hold; integer times must be called "ds" and "cutoff".

    Args:
        bands: What `ForecastCalibrator.predict` or `issue` returned.
        series: The label of the series to draw: a tuple for several key columns, and None for a
            lone series.
        history: A long frame of actuals. The last few horizons before the forecasts are shown,
            and any during them.
        forecast: The column of the forecasts. Without it, none of several models gets a line.
            If several have bands, it says whose to draw.
        ax: Where to draw; a new figure by default.

    Returns:
        The axes.
    """
    rows = _Rows(bands, "bands", series)
    model, levels = _bands_of(forecast, rows.frame.columns)
    ax, origins = axes_or_new(ax), list(rows.by_origin())
    if history is not None or _USUAL.target in rows.frame.columns:
        known = rows if history is None else _Rows(history, "history", series)
        times, first = np.unique(known.times, return_index=True)
        start = np.searchsorted(times, rows.times[0]) - _HORIZONS_OF_HISTORY * len(origins[0])
        shown = slice(max(start, 0), np.searchsorted(times, rows.times[-1], "right"))
        ax.plot(times[shown], known.actuals()[first][shown], color=INK, linewidth=1, label="actual")
    ends = {level: [rows.numbers(name) for name in band_columns(level, model)] for level in levels}
    points = rows.forecast(forecast or model)
    values = np.hstack([np.ravel(list(ends.values())), *_drawn(ax)])
    values = values[np.isfinite(values)]
    margin = 0.06 * np.ptp(values) or 1.0
    limits = values.min() - margin, values.max() + margin
    for at in origins:
        named, times = at is origins[0], rows.times[at]
        for rank, (level, (lower, upper)) in enumerate(ends.items()):
            look = {"color": BLUE, "alpha": 0.15 + 0.3 * rank / len(levels)}
            band, label = np.clip([lower[at], upper[at]], *limits), f"{level:g}%" if named else ""
            if len(at) > 1:
                ax.fill_between(times, *band, linewidth=0, label=label, **look)  # type: ignore[arg-type]
            else:
                ax.vlines(times, *band, linewidth=6, label=label, **look)  # type: ignore[arg-type]
        if points is not None:
            marker = "." if len(at) == 1 else None
            ax.plot(times, points[at], color=BLUE, marker=marker, label="forecast" if named else "")
    ax.set_ylim(limits)
    ax.set_ylabel("" if series is None else str(series), parse_math=False)
    return finish(ax)


class _Rows:
    """One series' rows of a long frame, in time order."""

    def __init__(self, native: Any, argument: str, series: Any) -> None:
        LongFrame(native, argument)  # refuses what is no frame
        frame, self.argument = nw.from_native(native, eager_only=True), argument
        if isinstance(series, tuple):
            for label in series:
                frame = self._rows_with(frame, label, _possible_keys(frame))
        elif series is not None:
            is_usual = _USUAL.series in frame.columns
            frame = self._rows_with(frame, series, [_USUAL.series] if is_usual else frame.columns)
        dates = [name for name, kind in frame.schema.items() if kind in (nw.Date, nw.Datetime)]
        dates.sort(key=lambda name: frame[name].max(), reverse=True)
        self._time = _USUAL.time if _USUAL.time in frame.columns else self._first(dates, "time")
        others = [name for name in dates if name != self._time]
        self._origin = _USUAL.origin if _USUAL.origin in frame.columns else next(iter(others), None)
        if getattr(frame.schema[self._time], "time_zone", None):  # drawn as its clocks show it
            frame = frame.with_columns(nw.col(self._time).dt.replace_time_zone(None))
        ticks, calendar = LongFrame(frame.to_native(), argument).times(self._time)
        self.frame, self.times = frame[np.argsort(ticks)], np.sort(ticks)
        if calendar != "integers":
            self.times = self.times.view("M8[us]")

    def numbers(self, name: str) -> Array:
        return LongFrame(self.frame.to_native(), self.argument).numbers(name)

    def by_origin(self) -> Iterator[Array]:
        """Yield the rows of each origin that no later one overlaps, latest first."""
        origins = self.frame[self._origin].to_numpy() if self._origin else np.zeros(len(self.times))
        start = None
        for origin in np.unique(origins)[::-1]:
            at = np.flatnonzero(origins == origin)
            if start is None or self.times[at[-1]] < start:
                start = self.times[at[0]]
                yield at

    def actuals(self) -> Array:
        names = self._value_columns()
        if _USUAL.target in names:
            return self.numbers(_USUAL.target)
        return self.numbers(self._first(names if len(names) == 1 else [], "target"))

    def forecast(self, name: str | None) -> Array | None:
        LongFrame(self.frame.to_native(), self.argument).require(forecast=name)
        names = [name for name in self._value_columns() if name != _USUAL.target]
        if name or _USUAL.forecast in names:
            return self.numbers(name or str(_USUAL.forecast))
        return self.numbers(names[0]) if len(names) == 1 else None

    def _rows_with(self, frame: Any, label: Any, names: list[Any]) -> Any:
        """Keep the rows that have a label, and drop the first of those columns that it is in."""
        for name in names:
            if (is_own := frame[name].to_numpy().astype(object) == label).any():
                return frame[np.flatnonzero(is_own)].drop(name)
        known = preview(frame[names[0]].unique(maintain_order=True).to_list())
        raise ValueError(f"{self.argument} has no series {label!r}. Its {names[0]} are {known}.")

    def _value_columns(self) -> list[str]:
        by_model = bands_among(self.frame.columns)
        bands = (band_columns(level, model) for model in by_model for level in by_model[model])
        taken = {self._time, self._origin}.union(*bands)
        return [n for n, kind in self.frame.schema.items() if kind.is_numeric() and n not in taken]

    def _first(self, names: list[str], role: str) -> str:
        if not names:
            raise ValueError(
                f"Cannot tell which column of {self.argument} is the {role}. Rename it to "
                f"{getattr(_USUAL, role)!r}."
            )
        return names[0]


def _possible_keys(frame: Any) -> list[str]:
    others = _USUAL.time, _USUAL.origin, _USUAL.target, _USUAL.forecast
    return [name for name in frame.columns if name not in others]


def _bands_of(forecast: str | None, columns: list[str]) -> tuple[str | None, list[float]]:
    """Return what the names of the bands to draw start with, and their levels."""
    by_model = bands_among(columns)
    if not by_model:
        raise ValueError('bands has no columns like "lo-90". Pass what predict or issue returns.')
    # A model's own bands may stand beside ours, which then have no name in front.
    for model in None, forecast:
        if model in by_model:
            return model, by_model[model]
    if len(by_model) > 1 or forecast is not None:
        raise ValueError(f"bands has those of {preview(list(by_model))}. Name one, with forecast=.")
    return next(iter(by_model.items()))


def _drawn(ax: Axes) -> list[Array]:
    return [np.asarray(line.get_ydata(), float) for line in ax.lines]
