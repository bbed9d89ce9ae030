"""Learns a model from past forecasts."""

import numpy as np

from conformal._typing import Array
from conformal.calibrators._forecast import histograms
from conformal.calibrators._forecast.covers import as_judged, is_a_path, judged_scales
from conformal.calibrators._forecast.grid import LONG_AGO, NEVER, Grid, run_lengths, run_starts
from conformal.calibrators._forecast.history import History
from conformal.calibrators._forecast.model import Model
from conformal.calibrators._forecast.options import ForecastOptions
from conformal.calibrators._forecast.past import Block, Past
from conformal.calibrators._forecast.pools import Pools, Scored, find_paces
from conformal.calibrators._forecast.scales import N_KINDS, OWN, QUIET, Typical
from conformal.calibrators._forecast.sums import Sums, recency
from conformal.calibrators._forecast.typical import learn_typical

# Errors below this share of the actual are rounding: that of float32, unless no error is larger.
_ROUNDINGS = 1e-6, 1e-14
# No side of a path's shape is narrower than this share of the widest.
_NARROWEST = 0.1
_SIZE_OVER_ERROR = 3.0


def learn_backtest(grid: Grid, actual: Array, options: ForecastOptions, n_groups: int) -> Model:
    """Return the model. `actual` is (n, H), and NaN where there is none."""
    past, n_horizons = Past.of(grid, actual), actual.shape[1]
    typical, history = _summed(past, has_spread=options.scale is not None)
    if typical.has_spread and (is_lively := ~history.sums.is_quiet()).any():
        # A size in step with the errors makes the unit of the spread of no account.
        size = _SIZE_OVER_ERROR * float(np.median(history.sums.root_mean_square()[is_lively]))
        typical, history.sizes[:] = typical._replace(size_in_spreads=size), size * history.sizes
    typical, evidence = learn_typical(past, history.sums, typical, n_groups)
    history.kinds[:] = np.where(history.sums.is_quiet()[:, 0], QUIET, OWN)
    paces = _paces(grid, history.kinds == OWN, n_groups, options)
    pools = _pooled(past, history.sums, typical, Pools.empty(1, paces, n_horizons), options)
    if options.cover == "path":
        paths = Pools.empty(len(options.alphas), paces, n_horizons, _shapes(pools, options))
        pools = _pooled(past, history.sums, typical, paths, options)
    else:
        counts, corrections = (each.repeat(len(options.alphas), axis=0) for each in pools[:2])
        pools = pools._replace(counts=counts, corrections=corrections)

    # The model's clocks stand at the last origin, which is a horizon before its last actual.
    for sums in history.sums:
        sums *= recency(-n_horizons, n_horizons)
    history.latest[:, 2] = history.kinds == OWN  # so that a few steps with no sale are not quiet
    lasts = run_lengths(grid.series).cumsum() - 1
    history.last_origin[:], history.last_times[:] = grid.origin[lasts], grid.times[lasts]
    return Model(typical, history, pools.aged(-n_horizons)._replace(clock=0.0), evidence)


def _summed(past: Past, has_spread: bool) -> tuple[Typical, History]:
    n_horizons, found = past.actual.shape[1], []
    for rounding in _ROUNDINGS:
        typical = Typical(has_spread, rounding)
        history = History.of_new(past.grid.series[-1] + 1, n_horizons)
        for block in past.blocks(typical):
            series = slice(block.grid.series[0], block.grid.series[-1] + 1)
            for whole, part in zip(history.sums, block.by_series(), strict=True):
                whole[series] = part
            times = np.where(block.is_known, block.grid.times, LONG_AGO).ravel()
            starts = run_starts(block.grid.series) * n_horizons
            history.known_until[series] = np.maximum.reduceat(times, starts)
        if not history.sums.is_quiet().all():
            return typical, history
        found.append((typical, history))
    return found[0]


def _paces(grid: Grid, is_lively: Array, n_groups: int, options: ForecastOptions) -> Array:
    n_horizons, shares = grid.times.shape[1], np.ones(1)
    if n_groups > 1:
        is_counted = (grid.times != NEVER) & is_lively[grid.series, None]
        groups = np.broadcast_to(grid.groups, is_counted.shape)[is_counted]
        shares = np.bincount(groups, minlength=n_groups) / max(len(groups), 1)
    scores_a_step = shares * is_lively.sum() / (1 if options.cover == "step" else n_horizons)
    return find_paces(scores_a_step, n_horizons, min(options.alphas))


def _pooled(
    past: Past, sums: Sums, typical: Typical, pools: Pools, options: ForecastOptions
) -> Pools:
    for block in past.blocks(typical):
        scored = _scored(block, sums.take(block.grid.series), typical, pools, options)
        for level in range(len(pools.counts)):
            pools.add(level, scored, options.side)
    return pools


def _scored(
    block: Block, of_series: Sums, typical: Typical, pools: Pools, options: ForecastOptions
) -> Scored:
    grid, cover, scales = block.grid, options.cover, block.scales(of_series, typical)
    errors = block.errors * grid.spread if typical.has_spread else block.errors
    is_judged, kinds, columns = block.is_known, scales.kinds, np.arange(errors.shape[1])
    steps_ago = columns[::-1]
    if cover == "total":
        is_judged = is_judged & (as_judged(~is_judged, grid.times, cover) == 0)
    elif pools.shapes is not None:
        is_judged, kinds = is_a_path(is_judged)[:, None], kinds.max(axis=1, keepdims=True)
        columns = steps_ago = columns[:1]
    weights = pools.recency(-block.clock[:, None], grid.groups) * is_judged
    weights *= pools.recency(steps_ago, grid.groups if len(pools.paces) > 1 else slice(1))
    if_new = scales.if_new * ~of_series.is_quiet()
    return Scored(
        as_judged(errors, grid.times, cover),
        judged_scales(scales.in_use, grid.times, cover, typical.cancelling),
        judged_scales(if_new, grid.times, cover, typical.cancelling),
        kinds,
        grid.groups,
        columns,
        weights,
    )


def _shapes(steps: Pools, options: ForecastOptions) -> Array:
    """Return the (levels, kinds, 2, H) reaches of single steps, at about the level a path needs."""
    all_groups = steps._replace(counts=steps.counts.sum(axis=1, keepdims=True))
    n_horizons = steps.counts.shape[3]
    shapes = np.ones((len(options.alphas), N_KINDS, 2, n_horizons))
    for level, kind in np.ndindex(shapes.shape[:2]):
        alpha = options.alphas[level] / np.sqrt(n_horizons)
        # A shape must be steadier than one quantile, since a path is as bad as its worst step.
        pool = all_groups.filled(0, 0, kind, alpha / 4, alpha)
        reach = histograms.reaches(
            pool, alpha / 2 if options.side == "both" else alpha, mirrored=True
        )
        if reach.max() > 0:
            shapes[level, kind] = np.maximum(reach, _NARROWEST * reach.max())
    return shapes
