"""Judges the bands of a replayed stream by their actuals."""

import math
from dataclasses import replace

import numpy as np

from conformal._reports.coverage import judge
from conformal._reports.report import Report
from conformal._reports.tallies import Terms
from conformal._results.base import assemble
from conformal._results.basis import Basis
from conformal._results.intervals import Intervals
from conformal._typing import Array
from conformal.calibrators._forecast.actuals import Actuals
from conformal.calibrators._forecast.covers import as_judged
from conformal.calibrators._forecast.grid import Grid
from conformal.calibrators._forecast.placing import is_extra_hour
from conformal.calibrators._forecast.state import ForecastState
from conformal.calibrators._forecast.track import Ends


def replay_report(state: ForecastState, grid: Grid, actual: Array, by_model: list[Ends]) -> Report:
    """Judge the first model at the first level, and give the others as figures."""
    options, n_horizons = state.options, actual.shape[1]
    judged = as_judged(actual, grid.times, options.cover)
    if options.cover == "total":
        (extra,) = np.nonzero(is_extra_hour(grid))
        judged[extra] += judged[extra - 1, -1:]
    rows, _ = cells = np.nonzero(~np.isnan(judged))
    if not len(rows):
        raise ValueError("backtest has no actuals. Pass forecasts with what came of them.")
    # The errors of a window depend on each other, and windows that overlap share their actuals.
    n_actuals = len(Actuals.latest([Actuals(grid.series[rows], grid.times[cells], actual[cells])]))
    terms = Terms(n_windows=math.ceil(n_actuals / n_horizons), in_each=("group",))
    n_behind = state.n_errors and math.ceil(state.n_errors / n_horizons / len(state.schema.groups))
    groups = None
    if options.groups is not None:
        labels = np.fromiter(state.schema.groups, object)
        groups = labels[np.broadcast_to(grid.groups, actual.shape)[cells]]
    is_path, side = options.cover == "path", None if options.side == "both" else options.side
    reports = {}
    for model, ends in zip(options.models, by_model, strict=True):
        for at, (alpha, level) in enumerate(zip(options.alphas, options.levels, strict=True)):
            basis = Basis(alpha, n_behind, side=side, per_unit="all" if is_path else None)
            lower, upper = ends.lower[..., at][cells], ends.upper[..., at][cells]
            result = assemble(Intervals, basis, lower=lower, upper=upper)
            name = f"coverage_at_{level:g}" + (f"_of_{model}" if options.prefix(model) else "")
            units = rows if is_path else None
            reports[name] = judge(result, judged[cells], terms, groups=groups, units=units)
    first = reports.pop(next(iter(reports)))
    return replace(first, figures={name: report.measured for name, report in reports.items()})
