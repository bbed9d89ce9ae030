"""Takes the frames of `predict`, `issue` and `update` to the state, and the bands back."""

from dataclasses import replace
from typing import Any

import numpy as np

from conformal._errors import preview, warn
from conformal._typing import Array
from conformal.calibrators._forecast import feeds
from conformal.calibrators._forecast.actuals import Actuals
from conformal.calibrators._forecast.columns import check_domain, read_series, read_targets
from conformal.calibrators._forecast.frames import LongFrame
from conformal.calibrators._forecast.options import band_columns, listed
from conformal.calibrators._forecast.placing import Placed, place
from conformal.calibrators._forecast.state import ForecastState
from conformal.calibrators._forecast.track import Ends


def answer(
    state: ForecastState, frame: LongFrame, *, keep: bool
) -> tuple[ForecastState, Placed, list[Ends]]:
    placed = place(frame, state.options, state.schema)
    state = state.with_series(placed.schema.series)
    first = state.history.with_known_origins(placed.grids[0])
    if not keep and state.is_fed_in_vain(first):
        warn(
            "The actuals that update was given teach nothing, since no forecast has been issued. "
            "Call issue, and not predict, for intervals that adapt."
        )
    if not frame.has(state.options.origin) and state.options.horizon is None:
        feeds.warn_if_first_steps_are_missing(first, state.waiting, state.history, state.schema)
    state, by_model = state.answer(
        [grid._replace(origin=first.origin) for grid in placed.grids], keep=keep
    )
    if (sees_future := np.any([ends.sees_future for ends in by_model], axis=0)).any():
        frame.refuse(
            "an origin that is earlier than actuals which the calibrator has learned from",
            placed.cells.to_rows(sees_future[:, None]),
            state.options.keys,
            "Its interval would see the future. To judge past origins, fit on the windows before "
            "them, and issue them in order.",
        )
    return state, placed, by_model


def with_bands(state: ForecastState, forecasts: Any, *, keep: bool) -> tuple[ForecastState, Any]:
    options, frame = state.options, LongFrame(forecasts, "forecasts")
    state, placed, by_model = answer(state, frame, keep=keep)
    columns = {}
    for model, ends in zip(options.models, by_model, strict=True):
        for at, level in enumerate(options.levels):
            lower, upper = band_columns(level, options.prefix(model))
            columns[lower] = placed.cells.to_rows(ends.lower[..., at])
            columns[upper] = placed.cells.to_rows(ends.upper[..., at])
    _warn_if_overwritten(frame, columns)
    return state, frame.with_columns(columns)


def with_update(state: ForecastState, frame: LongFrame) -> ForecastState:
    options = state.options
    frame.require(time=options.time)
    series, numbering = read_series(frame, options, state.schema.series)
    times = frame.times(options.time, state.schema.timing.calendar)[0]
    given, state = (
        Actuals(series, times, read_targets(frame, options)),
        state.with_series(numbering),
    )
    distinct, history = Actuals.latest([given]), state.history
    if len(distinct) < len(given):
        kept = distinct.values[distinct.n_up_to(series, times) - 1]
        frame.refuse(
            "duplicate keys with different values",
            (given.values != kept) & (~np.isnan(given.values)),
            [*listed(options.series), options.time],
            "Keep one of each. To revise an actual, pass it in a later update.",
        )
    # A job may send its whole history each time, and need hear of a row only once.
    is_fresh = times > history.known_until[series]
    check_domain(frame, options, np.where(is_fresh, given.values, np.nan))
    feeds.warn_if_strangers(distinct, history, state.schema)
    feeds.warn_if_between_times(distinct, history, state.schema)
    if not is_fresh.all():
        is_old = distinct.times <= history.known_until[distinct.series]
        settled, too_late = state.settled.corrected(distinct.take(is_old))
        feeds.warn_if_too_late(too_late, state.schema)
        state = replace(state, settled=settled)
    return state.with_actuals(distinct)


def _warn_if_overwritten(frame: LongFrame, columns: dict[str, Array]) -> None:
    taken = [name for name in columns if name in frame.columns]
    if lost := [name for name in taken if (frame.numbers(name) != columns[name]).any()]:
        warn(
            f"forecasts already has the columns {preview(lost)}, and the result has other values "
            "there. Rename them to keep them. For several models, pass forecast= a list of their "
            "columns, and each gets bands of its own."
        )
