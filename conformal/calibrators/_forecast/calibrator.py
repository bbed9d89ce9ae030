"""Intervals for the forecasts of many series at many horizons."""

from dataclasses import KW_ONLY
from typing import Any, Literal, Self, TypeVar, cast, final

import numpy as np

from conformal._format.header import Saved
from conformal._reports.promises import percent
from conformal._reports.report import Report, about
from conformal._tasks.options import Bounds, require_room
from conformal._typing import IntArray
from conformal.calibrators._base import BaseCalibrator, options_as
from conformal.calibrators._forecast import saving
from conformal.calibrators._forecast.calls import answer, with_bands, with_update
from conformal.calibrators._forecast.columns import read_targets
from conformal.calibrators._forecast.fitting import first_state
from conformal.calibrators._forecast.frames import LongFrame
from conformal.calibrators._forecast.options import (
    USUAL_ORIGIN,
    Cover,
    ForecastOptions,
    Levels,
    Names,
    OptionalNames,
    listed,
)
from conformal.calibrators._forecast.replay import replay_report
from conformal.calibrators._forecast.report import ForecastReport
from conformal.calibrators._forecast.reporting import report_on
from conformal.calibrators._forecast.state import ForecastState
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
        series: The column that names each row's series; or a list of several, or None for a lone
            series.
        time: That of the time which is forecast.
        origin: That of the last time which the model saw. A frame without it has one origin for
            each series.
        target: That of the actual values.
        forecast: That of the forecasts; or a list of several models', whose bands are then named
            like "Model-lo-90".
        horizon: That of the steps ahead. By default, the series' periods since the origin.
        side: "upper" or "lower" for a one-sided bound, at the full alpha.
        bounds: The known (low, high) range of y, of which either may be None. Ends stay inside.
        integer: y is a whole number, so the ends are too.
        cover: What an interval is for. "step" is its row's y. "total" is the sum of y from step 1
            to its row's step. "path" is all the steps of its series and origin at once.
        scale: The column of the model's own spread, or those of a lower and an upper quantile.
            Errors are then measured in that spread.
        groups: A column of labels. Each group has its own pool of errors.

    Attributes:
        horizons_: The horizons that the backtest had.
    """

    alpha: Levels = 0.1
    _: KW_ONLY
    series: OptionalNames = "unique_id"
    time: str = "ds"
    origin: str = USUAL_ORIGIN
    target: str = "y"
    forecast: Names = "forecast"
    horizon: str | None = None
    side: Literal["both", "lower", "upper"] = "both"
    bounds: Bounds = None
    integer: bool = False
    cover: Cover = "step"
    scale: OptionalNames = None
    groups: str | None = None

    def check_options(self) -> None:
        """Refuse options that do not go together. The constructor calls this."""
        require_room(self.bounds, self.integer)
        options = self._settings
        if len(listed(options.scale)) > 2:
            raise ValueError("scale takes one column of spreads, or a lower and an upper quantile.")
        names = [*options.keys, self.target, *options.models, *listed(self.horizon)]
        for some in names, [self.target, *listed(options.scale), *listed(self.groups)]:
            if twice := [name for name in some if some.count(name) > 1]:
                raise ValueError(
                    f"The column {twice[0]!r} has two roles. Name one column for each."
                )

    @property
    def promise(self) -> str:
        """What is promised, in one sentence."""
        levels = " and ".join(percent(1 - alpha) for alpha in self._settings.alphas)
        covered = {
            "step": "actuals are covered at each horizon",
            "total": "totals from step 1 are covered at each horizon",
            "path": "paths are covered at all their steps at once",
        }[self.cover]
        where = "" if self.groups is None else " in each group"
        return (
            f"Approximate: about {levels} of {covered}{where}, on average over series and times, "
            "if their scaled errors stay like the recent ones."
        )

    @property
    def answers_rows_alone(self) -> bool:
        """False, since series learn from each other."""
        return False

    @property
    def horizons_(self) -> IntArray:
        """The horizons that the backtest had."""
        return self.state_.schema.timing.horizons.copy()

    def fit(self, backtest: Any) -> Self:
        """Start afresh from past forecasts.

        Args:
            backtest: Forecasts with their actuals, as `cross_validation` returns them. A row
                whose actual is missing is left out.

        Returns:
            This calibrator.
        """
        self.state_ = first_state(LongFrame(backtest, "backtest"), self._settings)
        return self

    def predict(self, forecasts: Frame) -> Frame:
        """Put intervals around forecasts. This changes nothing.

        Args:
            forecasts: Those of any series, new ones too, at one origin each or several.

        Returns:
            The same rows and index, with "lo-90" and "hi-90" for each level.
        """
        return cast(Frame, with_bands(self.state_, forecasts, keep=False)[1])

    def issue(self, forecasts: Frame) -> Frame:
        """Predict, and remember the intervals until their actuals come.

        Args:
            forecasts: As for `predict`. An origin that is issued again replaces the first, and
                gets the same intervals unless its forecasts or the actuals have changed.

        Returns:
            What `predict` returns.
        """
        bands = []

        def advance(_: ForecastState | None) -> ForecastState:
            state, frame = with_bands(self.state_, forecasts, keep=True)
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
        frame = LongFrame(actuals, "actuals")
        self.update_state(lambda _: with_update(self.state_, frame))
        return self

    def report(self) -> ForecastReport:
        """Judge all that was issued by the actuals that have come.

        Returns:
            Coverage, widths and scores by level, horizon, series, origin and group.
        """
        return report_on(self.state_)

    def evaluate(self, backtest: Any) -> Report:
        """Measure the coverage of later windows: on a copy, issue each and then learn from it.

        Args:
            backtest: As for `fit`, with origins that are no earlier than what it has learned from.
                The first model is judged at the first level. Any others are among the `figures`.

        Returns:
            The report. The calibrator is not changed.
        """
        frame = LongFrame(backtest, "backtest")
        state, placed, by_model = answer(with_update(self.state_, frame), frame, keep=True)
        actual = placed.cells.to_grid(read_targets(frame, state.options), np.nan)
        return about(self, replay_report(state, placed.grids[0], actual, by_model), state.n_errors)

    @property
    def _settings(self) -> ForecastOptions:
        return options_as(ForecastOptions, self)

    def _dump_state(self, state: ForecastState) -> Saved:
        return saving.dump(state)

    def _restore_state(self, saved: Saved, task: Any) -> ForecastState:
        return saving.restore(saved, self._settings)
