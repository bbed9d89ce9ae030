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
from conformal.calibrators._forecast.actuals import Actuals
from conformal.calibrators._forecast.frames import LongFrame
from conformal.calibrators._forecast.grid import read_targets
from conformal.calibrators._forecast.options import band_columns
from conformal.calibrators._forecast.state import ForecastState


def replay_report(bands: LongFrame, state: ForecastState) -> Report:
    options, n_horizons = state.options, len(state.schema.horizons)
    actual = read_targets(bands, options)
    is_known = ~np.isnan(actual)
    if not is_known.any():
        raise ValueError("backtest has no actuals. Pass forecasts with what came of them.")
    # The errors of a window depend on each other, and windows that overlap share their actuals.
    series = bands.series(options.series, state.schema.numbering)[0]
    n_actuals = len(
        Actuals.latest([Actuals(series, bands.times(options.time)[0], actual).take(is_known)])
    )
    terms = Terms(n_windows=math.ceil(n_actuals / n_horizons))
    n_behind = state.n_errors and math.ceil(state.n_errors / n_horizons)
    reports = []
    for alpha, level in zip(options.alphas, options.levels, strict=True):
        lower, upper = (bands.numbers(name)[is_known] for name in band_columns(level))
        basis = Basis(alpha, n_behind, side=None if options.side == "both" else options.side)
        result = assemble(Intervals, basis, lower=lower, upper=upper)
        reports.append(judge(result, actual[is_known], terms))
    others = zip(options.levels[1:], reports[1:], strict=True)
    return replace(
        reports[0], figures={f"coverage_at_{level:g}": report.measured for level, report in others}
    )
