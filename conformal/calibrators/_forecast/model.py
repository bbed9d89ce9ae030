"""What is known of one model's errors so far, and the intervals that follow."""

from typing import NamedTuple

import numpy as np

from conformal._arrays import row_blocks
from conformal._typing import Array
from conformal.calibrators._forecast.covers import as_judged, judged_scales, steps_summed
from conformal.calibrators._forecast.ends import find_ends
from conformal.calibrators._forecast.grid import LONG_AGO, NEVER, Grid, last_times, ratio
from conformal.calibrators._forecast.history import History
from conformal.calibrators._forecast.ledger import Page
from conformal.calibrators._forecast.options import ForecastOptions
from conformal.calibrators._forecast.pools import Pools
from conformal.calibrators._forecast.scales import N_KINDS, NEW, OWN, QUIET, Scales, Typical

# A correction is shared as if there were this many more series, so that one alone does not jitter.
_MORE_SERIES = 6


class Bands(NamedTuple):
    """Intervals, and what went into them. `Page` describes the fields."""

    kinds: Array
    scales: Array
    scales_if_new: Array
    limits: Array
    lower: Array
    upper: Array


class Model(NamedTuple):
    """All that intervals depend on: what the series share, what each has shown, and the pools.

    `evidence` is that for the powers in `typical`.
    """

    typical: Typical
    history: History
    pools: Pools
    evidence: Array

    def aged_to(self, grid: Grid) -> "Model":
        """Let the pools forget for the time that passes up to these origins."""
        history = self.history
        is_counted = history.last_origin != LONG_AGO
        if (is_lively := is_counted & (history.kinds < QUIET)).any():
            is_counted = is_lively
        passed = history.steps_to(grid) @ is_counted[grid.series] / np.count_nonzero(is_counted)
        return self._replace(pools=self.pools.aged(float(passed)))

    def bands(self, grid: Grid, options: ForecastOptions) -> Bands:
        """Return the intervals of one origin of each of some series."""
        (n_rows, n_horizons), n_levels = grid.times.shape, len(options.alphas)
        bands = Bands(
            kinds=np.empty((n_rows, 1), np.int8),
            scales=np.empty((n_rows, n_horizons)),
            scales_if_new=np.empty((n_rows, n_horizons)),
            limits=np.empty((n_rows, 2)),
            lower=np.empty((n_rows, n_horizons, n_levels)),
            upper=np.empty((n_rows, n_horizons, n_levels)),
        )
        reaches = _Reaches(self.pools, options, n_horizons)
        for rows in row_blocks(n_rows, 64 * n_horizons):
            for whole, part in zip(
                bands, self._bands(grid.take(rows), reaches, options), strict=True
            ):
                whole[rows] = part
        return bands

    def after_issuing(self, grid: Grid, bands: Bands) -> tuple["Model", Page]:
        """Move the series on to these origins. Return the page that records their intervals."""
        history = self.history.after_issuing(grid, bands.kinds, self.typical)
        return self._replace(history=history), Page(
            **grid._replace(times=grid.times.copy(), forecast=grid.forecast.copy())._asdict(),
            **bands._asdict(),
            actual=np.full(grid.times.shape, np.nan),
            is_awaited=grid.times != NEVER,
            sharers=self._peers(grid, bands.kinds, history),
            last_time=last_times(grid.times),
            clock=history.clock[grid.series],
            n_issued=history.n_issued[grid.series],
            pool_clock=np.full(len(grid.series), self.pools.clock),
            share=history.last_steps[grid.series] / grid.times.shape[1],
        )

    def _bands(self, grid: Grid, reaches: "_Reaches", options: ForecastOptions) -> Bands:
        typical, cover = self.typical, options.cover
        sums, latest = self.history.seen_from(grid, typical)
        found: Scales = typical.scales(grid, sums, typical.sizes(grid.forecast), latest)
        in_use, if_new = (
            judged_scales(each, grid.times, cover, typical.cancelling)
            for each in (found.in_use, found.if_new)
        )
        scales, kinds = in_use, found.kinds
        if not reaches.has_own_scores:
            is_untried = (kinds == OWN) & (if_new > 0).any(axis=1, keepdims=True)
            scales, kinds = np.where(is_untried, if_new, in_use), np.where(is_untried, NEW, kinds)
        margins = reaches.of(grid.groups, kinds) * scales[..., None]
        centre = as_judged(grid.forecast, grid.times, cover)
        if (is_quiet := kinds[:, 0] >= QUIET).any():
            # Their pool is mostly zeros, which must not hide the small errors that each does make.
            least = as_judged(found.own, grid.times, cover) + typical.rounding * np.abs(centre)
            margins[:, is_quiet] = np.maximum(margins[:, is_quiet], least[is_quiet, :, None])
        ends = find_ends(centre, scales, margins, steps_summed(grid.times, cover), options)
        return Bands(found.kinds, in_use, if_new, found.limits, *ends)

    def _peers(self, grid: Grid, kinds: Array, history: History) -> Array:
        """Return how many series share each cell's correction."""
        pools = np.broadcast_to(grid.groups * N_KINDS + kinds, grid.groups.shape)
        counts = np.bincount(pools.ravel(), minlength=N_KINDS * len(self.pools.paces))
        counts = counts.reshape(-1, N_KINDS)
        of_kind = np.bincount(history.kinds[history.n_issued > 0], minlength=N_KINDS)
        peers = (ratio(counts, counts.sum(axis=0)) * of_kind).ravel()[pools] + _MORE_SERIES
        return np.broadcast_to(peers, grid.times.shape).astype(np.float32, order="C")


class _Reaches:
    """The reaches of each pool, worked out when it is first needed."""

    def __init__(self, pools: Pools, options: ForecastOptions, n_horizons: int) -> None:
        self._pools, self._options = pools, options
        self._found = np.full(
            (2, len(pools.paces) * N_KINDS, n_horizons, len(options.alphas)), np.nan
        )
        self.has_own_scores = pools.has_own_scores(min(options.alphas))

    def of(self, groups: Array, kinds: Array) -> Array:
        """Return (2, n, H, levels)."""
        pools = groups * N_KINDS + kinds
        for pool in np.flatnonzero(np.bincount(pools.ravel())).tolist():
            if np.isnan(self._found[0, pool, 0, 0]):
                self._found[:, pool] = self._pools.reaches(*divmod(pool, N_KINDS), self._options)
        if pools.shape[1] == 1:
            return self._found[:, pools[:, 0]]
        return self._found[:, pools, np.arange(pools.shape[1])]
