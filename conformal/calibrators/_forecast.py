"""Intervals for the forecasts of many series at many horizons."""

from collections.abc import Sequence
from typing import Any, Literal, Self, TypeVar, cast, final

import numpy as np

from conformal._errors import names_misspelt_keywords, warn
from conformal._forecasts.actuals import Actuals
from conformal._forecasts.backtest import learn_backtest
from conformal._forecasts.frames import LongFrame
from conformal._forecasts.grid import place, read_targets
from conformal._forecasts.options import ForecastOptions, band_columns
from conformal._forecasts.report import ForecastReport, report_on
from conformal._forecasts.state import ForecastState
from conformal._forecasts.totals import Totals
from conformal._format.header import Saved
from conformal._stats.ranks import Target
from conformal._typing import IntArray
from conformal.calibrators._base import BaseCalibrator, require_fitted

Frame = TypeVar("Frame")


@final
class ForecastCalibrator(BaseCalibrator[ForecastOptions, ForecastState]):
    """Puts intervals around the forecasts of many series, from a few backtest windows.

    Each series' errors are scaled by its own recent ones, and pooled with those of the others.
    Misses then correct the widths. There is no finite-sample guarantee.

    All frames are long: pandas, polars or Arrow, with a row for each series, origin and time. Times
    are integers or dates.

    Args:
        alpha: The share of actuals that may be missed, or a list of several.
        series: The column that names each row's series.
        time: That of the time which is forecast.
        origin: That of the last time which the model saw. A frame without it has one origin for
            each series.
        target: That of the actual values.
        forecast: That of the forecasts.
        horizon: That of the steps ahead. By default, a row's place among its origin's times.
        side: "upper" or "lower" for a one-sided bound, at the full alpha.
        bounds: The known (low, high) range of y, of which either may be None. Ends stay inside.
        integer: y is a whole number, so the ends are too.

    Attributes:
        horizons_: The horizons that the backtest had.
    """

    _options_type = ForecastOptions

    @names_misspelt_keywords
    def __init__(
        self,
        alpha: float | Sequence[float] = 0.1,
        *,
        series: str = "unique_id",
        time: str = "ds",
        origin: str = "cutoff",
        target: str = "y",
        forecast: str = "forecast",
        horizon: str | None = None,
        side: Literal["both", "lower", "upper"] = "both",
        bounds: tuple[float | None, float | None] | None = None,
        integer: bool = False,
    ) -> None:
        options = ForecastOptions(
            alpha=cast(Any, alpha),
            series=series,
            time=time,
            origin=origin,
            target=target,
            forecast=forecast,
            horizon=horizon,
            side=side,
            bounds=bounds,
            integer=integer,
        )
        self._configure(options)

    @property
    def alpha(self) -> float | tuple[float, ...]:
        """The miscoverage level, or levels."""
        return self._options.alpha

    @property
    def horizons_(self) -> IntArray:
        """The horizons that the backtest had."""
        return self._fitted().layout.horizons.copy()

    def fit(self, backtest: Any) -> Self:
        """Start afresh from past forecasts.

        Args:
            backtest: Forecasts with their actuals, as `cross_validation` returns them. A row
                whose actual is missing is left out.

        Returns:
            This calibrator.
        """
        options, frame = self._options, LongFrame(backtest, "backtest")
        actual = read_targets(frame, options)
        n_known, target = np.count_nonzero(actual == actual), Target(min(options.alphas))
        if not n_known:
            raise ValueError("backtest has no actuals. Pass past forecasts with what came of them.")
        placed, n_levels = place(frame, options, None), len(options.alphas)
        model = learn_backtest(placed.grid, placed.to_grid(actual, np.nan), n_levels)
        if n_known < target.rows_needed:
            warn(
                f"alpha={target.alpha:g} needs at least {target.rows_needed} past errors, but the "
                f"backtest has {n_known}. Intervals then reach only as far as the largest, and "
                "will cover too little. Add windows or series, or raise alpha."
            )
        if not model.history.squares.any():
            warn("Every forecast of the backtest equals its actual. Is the right column named?")
        totals = Totals.of_nothing(len(placed.layout.horizons), n_levels)
        self._core.replace(ForecastState(options, frame.library, placed.layout, model, totals))
        return self

    def predict(self, forecasts: Frame) -> Frame:
        """Put intervals around forecasts. This changes nothing.

        Args:
            forecasts: Those of any series, new ones too, at one origin each or several.

        Returns:
            The same rows and index, with "lo-90" and "hi-90" for each level.
        """
        return cast(Frame, self._with_bands(self._fitted(), forecasts, keep=False)[1])

    def issue(self, forecasts: Frame) -> Frame:
        """Predict, and remember the intervals until their actuals come.

        Args:
            forecasts: As for `predict`. One that is issued again replaces the first.

        Returns:
            What `predict` returns.
        """
        bands = []

        def advance(state: ForecastState | None) -> ForecastState:
            state, frame = self._with_bands(require_fitted(state, self), forecasts, keep=True)
            bands.append(frame)
            return state

        self._core.update(advance)
        return cast(Frame, bands[0])

    def update(self, actuals: Any) -> Self:
        """Take in actuals: in any order, late, in part, or twice.

        Args:
            actuals: The series, the time and the target. One that comes again replaces the first,
                and a missing one counts neither way.

        Returns:
            This calibrator.
        """
        options, frame = self._options, LongFrame(actuals, "actuals")
        frame.require(series=options.series, time=options.time)

        def advance(state: ForecastState | None) -> ForecastState:
            state = require_fitted(state, self)
            series, numbering = frame.series(options.series, state.layout.numbering)
            times = frame.times(options.time, state.layout.calendar)[0]
            given = Actuals(series, times, read_targets(frame, options))
            distinct, state = Actuals.latest([given]), state.with_series(numbering)
            if len(distinct) < len(given):
                kept = distinct.values[distinct.n_up_to(series, times) - 1]
                frame.refuse(
                    "duplicate keys with different values",
                    (given.values != kept) & (given.values == given.values),
                    [options.series, options.time],
                    "Keep one of each. To revise an actual, pass it in a later update.",
                )
            state = state.with_actuals(distinct)
            if state.has_only_strays(distinct):
                warn(
                    "No actual has had the time of a forecast that was issued. Stamp both alike: "
                    "a month's start or its end, and one time zone."
                )
            return state

        self._core.update(advance)
        return self

    def report(self) -> ForecastReport:
        """Judge all that was issued by the actuals that have come.

        Returns:
            The coverage and the Winkler score by level, horizon and series.
        """
        return report_on(self._fitted())

    def _with_bands(
        self, state: ForecastState, forecasts: Any, *, keep: bool
    ) -> tuple[ForecastState, Any]:
        options, frame = self._options, LongFrame(forecasts, "forecasts")
        placed = place(frame, options, state.layout)
        state = state.with_series(placed.layout.numbering)
        grid = state.model.history.with_known_origins(placed.grid)
        if not keep and state.is_fed_in_vain(grid):
            warn(
                "The actuals that update was given teach nothing, since no forecast has been "
                "issued. Call issue, and not predict, for intervals that adapt."
            )
        if (is_past := grid.origin < state.model.history.known_until[grid.series]).any():
            frame.refuse(
                "an origin that is earlier than actuals which the calibrator has learned from",
                placed.to_rows(is_past.repeat(grid.times.shape[1])),
                [options.series, options.origin, options.time],
                "Its interval would see the future. To judge past origins, fit on the windows "
                "before them, and issue them in order.",
            )
        state, *ends = state.bands(grid, keep=keep)
        columns = {
            name: placed.to_rows(end[..., at])
            for at, level in enumerate(options.levels)
            for name, end in zip(band_columns(level), ends, strict=True)
        }
        return state, frame.with_columns(columns)

    def _restore(self, saved: Saved, task: Any) -> ForecastState:
        return ForecastState.restore(saved, self._options)
