"""Intervals for the forecasts of many series at many horizons."""

import copy
from dataclasses import KW_ONLY
from typing import Any, Literal, Self, TypeVar, cast, final

import numpy as np

from conformal._errors import warn
from conformal._format.header import Saved
from conformal._reports.report import Report, about
from conformal._stats.ranks import Target
from conformal._tasks.options import Bounds, require_room
from conformal._typing import IntArray
from conformal.calibrators._base import BaseCalibrator, options_as
from conformal.calibrators._forecast.actuals import Actuals
from conformal.calibrators._forecast.backtest import learn_backtest
from conformal.calibrators._forecast.frames import LongFrame
from conformal.calibrators._forecast.grid import place, read_targets
from conformal.calibrators._forecast.options import (
    USUAL_ORIGIN,
    ForecastOptions,
    Levels,
    band_columns,
)
from conformal.calibrators._forecast.replay import replay_report
from conformal.calibrators._forecast.report import ForecastReport, report_on
from conformal.calibrators._forecast.state import ForecastState
from conformal.calibrators._forecast.totals import Totals
from conformal.calibrators._promises import percent
from conformal.calibrators._registry import built_in_calibrator

Frame = TypeVar("Frame")


@built_in_calibrator
@final
class ForecastCalibrator(BaseCalibrator[ForecastState]):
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

    alpha: Levels = 0.1
    _: KW_ONLY
    series: str = "unique_id"
    time: str = "ds"
    origin: str = USUAL_ORIGIN
    target: str = "y"
    forecast: str = "forecast"
    horizon: str | None = None
    side: Literal["both", "lower", "upper"] = "both"
    bounds: Bounds = None
    integer: bool = False

    def check_options(self) -> None:
        """Refuse options that do not go together. The constructor calls this."""
        require_room(self.bounds, self.integer)
        names = [self.series, self.time, self.origin, self.target, self.forecast, self.horizon]
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"The column {twice[0]!r} has two roles. Name one column for each.")

    @property
    def promise(self) -> str:
        """What is promised, in one sentence."""
        levels = " and ".join(percent(1 - alpha) for alpha in self._settings.alphas)
        return (
            f"Approximate: about {levels} of actuals are covered at each horizon, on average over "
            "series and times, if their scaled errors stay like the recent ones."
        )

    @property
    def answers_rows_alone(self) -> bool:
        """False, since series learn from each other."""
        return False

    @property
    def horizons_(self) -> IntArray:
        """The horizons that the backtest had."""
        return self.state_.schema.horizons.copy()

    def fit(self, backtest: Any) -> Self:
        """Start afresh from past forecasts.

        Args:
            backtest: Forecasts with their actuals, as `cross_validation` returns them. A row
                whose actual is missing is left out.

        Returns:
            This calibrator.
        """
        options, frame = self._settings, LongFrame(backtest, "backtest")
        actual = read_targets(frame, options)
        n_known = int(np.count_nonzero(~np.isnan(actual)))
        target = Target(min(options.alphas), counted="past errors")
        if not n_known:
            raise ValueError("backtest has no actuals. Pass past forecasts with what came of them.")
        placed, n_levels = place(frame, options, None), len(options.alphas)
        model = learn_backtest(placed.grid, placed.to_grid(actual, np.nan), n_levels)
        effect = "Intervals then reach only as far as the largest, and will cover too little."
        if n_known < target.rows_needed:
            warn(target.too_few(f"the backtest has {n_known}", effect))
        if not model.history.squares.any():
            warn("Every forecast of the backtest equals its actual. Is the right column named?")
        totals = Totals.of_nothing(len(placed.schema.horizons), n_levels)
        self.state_ = ForecastState(options, frame.library, placed.schema, model, totals, n_known)
        return self

    def predict(self, forecasts: Frame) -> Frame:
        """Put intervals around forecasts. This changes nothing.

        Args:
            forecasts: Those of any series, new ones too, at one origin each or several.

        Returns:
            The same rows and index, with "lo-90" and "hi-90" for each level.
        """
        return cast(Frame, self._with_bands(self.state_, forecasts, keep=False)[1])

    def issue(self, forecasts: Frame) -> Frame:
        """Predict, and remember the intervals until their actuals come.

        Args:
            forecasts: As for `predict`. One that is issued again replaces the first.

        Returns:
            What `predict` returns.
        """
        bands = []

        def advance(_: ForecastState | None) -> ForecastState:
            state, frame = self._with_bands(self.state_, forecasts, keep=True)
            bands.append(frame)
            return state

        self.update_state(advance)
        return cast(Frame, bands[0])

    def update(self, actuals: Any) -> Self:
        """Take in actuals: in any order, late, in part, or twice.

        Args:
            actuals: The series, the time and the target. One that comes again replaces the first,
                and a missing one counts neither way.

        Returns:
            This calibrator.
        """
        options, frame = self._settings, LongFrame(actuals, "actuals")
        frame.require(series=options.series, time=options.time)

        def advance(_: ForecastState | None) -> ForecastState:
            state = self.state_
            series, numbering = frame.series(options.series, state.schema.numbering)
            times = frame.times(options.time, state.schema.calendar)[0]
            given = Actuals(series, times, read_targets(frame, options))
            distinct, state = Actuals.latest([given]), state.with_series(numbering)
            if len(distinct) < len(given):
                kept = distinct.values[distinct.n_up_to(series, times) - 1]
                frame.refuse(
                    "duplicate keys with different values",
                    (given.values != kept) & (~np.isnan(given.values)),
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

        self.update_state(advance)
        return self

    def report(self) -> ForecastReport:
        """Judge all that was issued by the actuals that have come.

        Returns:
            The coverage and the Winkler score by level, horizon and series.
        """
        return report_on(self.state_)

    def evaluate(self, backtest: Any) -> Report:
        """Measure the coverage of later windows: on a copy, issue each and then learn from it.

        Args:
            backtest: As for `fit`, with origins that are no earlier than what it has learned from.
                Of several levels the first is judged, and the others are among the `figures`.

        Returns:
            The report. The calibrator is not changed.
        """
        bands = LongFrame(copy.copy(self).update(backtest).issue(backtest), "backtest")
        return about(self, replay_report(bands, self.state_), self.state_.n_errors)

    @property
    def _settings(self) -> ForecastOptions:
        return options_as(ForecastOptions, self)

    def _with_bands(
        self, state: ForecastState, forecasts: Any, *, keep: bool
    ) -> tuple[ForecastState, Any]:
        options, frame = self._settings, LongFrame(forecasts, "forecasts")
        placed = place(frame, options, state.schema)
        state = state.with_series(placed.schema.numbering)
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

    def _dump_state(self, state: ForecastState) -> Saved:
        return state.dump()

    def _restore_state(self, saved: Saved, task: Any) -> ForecastState:
        return ForecastState.restore(saved, self._settings)
