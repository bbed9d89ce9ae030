"""Checks that a backtest has enough to learn from, and makes the first state of it."""

import numpy as np

from conformal._errors import preview, warn
from conformal._stats.ranks import Target
from conformal._typing import Array
from conformal.calibrators._forecast.backtest import learn_backtest
from conformal.calibrators._forecast.columns import check_domain, read_targets
from conformal.calibrators._forecast.covers import as_judged, is_a_path
from conformal.calibrators._forecast.frames import LongFrame
from conformal.calibrators._forecast.options import ForecastOptions
from conformal.calibrators._forecast.placing import Placed, place
from conformal.calibrators._forecast.settled import Settled
from conformal.calibrators._forecast.state import ForecastState
from conformal.calibrators._forecast.totals import Totals, find_naive_errors
from conformal.calibrators._forecast.track import Track

# Each takes 28 kB for a level and a model.
_MOST_GROUPS_TIMES_HORIZONS = 10_000


def first_state(frame: LongFrame, options: ForecastOptions) -> ForecastState:
    by_row = read_targets(frame, options)
    n_known = int(np.count_nonzero(~np.isnan(by_row)))
    if not n_known:
        raise ValueError("backtest has no actuals. Pass past forecasts with what came of them.")
    placed = place(frame, options, None)
    check_domain(frame, options, by_row, allowed=max(options.alphas))
    actual, grid = placed.cells.to_grid(by_row, np.nan), placed.grids[0]
    n_horizons, n_groups = actual.shape[1], len(placed.schema.groups)
    if n_groups > 1 and n_groups * n_horizons > _MOST_GROUPS_TIMES_HORIZONS:
        raise ValueError(
            f"{frame.called(str(options.groups))} has {n_groups:,} groups, but with {n_horizons} "
            f"horizons there is room for {max(_MOST_GROUPS_TIMES_HORIZONS // n_horizons, 1):,}. "
            "Join some, or put numbers into bins. Each series has its own scale without groups."
        )
    _check_counts(placed, actual, options)
    naive_errors, tracks = find_naive_errors(grid.series, actual), []
    for name, own in zip(options.models, placed.grids, strict=True):
        model = learn_backtest(own, actual, options, n_groups)
        if model.history.sums.is_quiet().all():
            warn(
                f"Every actual of the backtest is zero or equals its forecast in {name!r}, so "
                "there is no error to learn from. Are the right columns named?"
            )
        tracks.append(Track(model, Totals.of_nothing(n_horizons, n_groups, len(options.alphas))))
    settled = Settled.of_backtest(grid.series, grid.times, actual)
    return ForecastState(
        options, frame.library, placed.schema, tuple(tracks), n_known, naive_errors, settled
    )


def _check_counts(placed: Placed, actual: Array, options: ForecastOptions) -> None:
    """Warn of too few errors, in all or in a group. A window's totals, or its path, count once."""
    grid, labels = placed.grids[0], list(placed.schema.groups)
    is_counted, counted = ~np.isnan(as_judged(actual, grid.times, options.cover)), "past errors"
    if options.cover != "step":
        is_counted, counted = is_counted & is_a_path(is_counted)[:, None], "whole windows"
        if not is_counted.any():
            raise ValueError(
                f"cover={options.cover!r} learns from whole windows, but every window of the "
                "backtest lacks over a quarter of its actuals, or for totals an early one. Pass "
                "windows whose actuals have come."
            )
        is_counted = is_counted / np.maximum(is_counted.sum(axis=1, keepdims=True), 1)
    target, n_in_all = Target(min(options.alphas), counted=counted), round(is_counted.sum())
    if n_in_all < target.rows_needed:
        effect = "Intervals then reach only as far as the largest, and will cover too little."
        warn(target.too_few(f"the backtest has {n_in_all}", effect))
    elif len(labels) > 1:
        groups = np.broadcast_to(grid.groups, actual.shape).ravel()
        counts = np.rint(np.bincount(groups, is_counted.ravel(), len(labels)))
        if small := [labels[at] for at in np.flatnonzero(counts < target.rows_needed).tolist()]:
            effect = "They borrow from the other groups until they have enough of their own."
            warn(target.too_few(f"the groups {preview(small)} have fewer", effect))
