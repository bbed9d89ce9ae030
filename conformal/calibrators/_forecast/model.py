"""What is known of the errors so far, the intervals that follow, and how an actual changes both."""

from typing import NamedTuple

import numpy as np

from conformal._arrays import row_blocks
from conformal._typing import Array
from conformal.calibrators._forecast import pools
from conformal.calibrators._forecast.grid import LONG_AGO, NEVER, Grid
from conformal.calibrators._forecast.history import History
from conformal.calibrators._forecast.ledger import Outcomes, Page
from conformal.calibrators._forecast.options import ForecastOptions
from conformal.calibrators._forecast.scales import Typical, calming, latest_recency, pool_recency

# How far the misses of one origin of all series move the log of the widths, and within what.
_STEP, _LEAST_CORRECTION, _MOST_CORRECTION = 0.4, -0.3, 4.0
# An origin weighs in the pools by the share of its times that are new, but at least by this.
_LEAST_SHARE = 0.2


class Model(NamedTuple):
    """All that intervals depend on.

    Attributes:
        typical: What the series have in common.
        history: What each has shown.
        pools: (levels, 2, H, bins) scores: by each series' own scale, and as if each were new.
        corrections: (H, levels) logs of the factors that past misses put on the widths.
        clock: The mean steps that the series have moved since the backtest.
    """

    typical: Typical
    history: History
    pools: Array
    corrections: Array
    clock: float

    def bands(self, grid: Grid, options: ForecastOptions) -> tuple[Array, Array, Array]:
        """Return the own scales, and (n, H, levels) ends, for one origin of each of some series."""
        n_horizons, (by_own, as_new) = grid.times.shape[1], self.pools[0]
        reaches = np.stack([self._reaches(self.pools[:, kind], options) for kind in (0, 1)])
        trusts_own = by_own.sum() >= min(1 / min(options.alphas), as_new.sum() / 2) > 0
        scales = np.empty(grid.times.shape)
        lower, upper = np.empty((2, *scales.shape, len(options.alphas)))
        for rows in row_blocks(len(scales), 64 * n_horizons):
            part = grid.take(rows)
            steps = self.history.steps_to(part)
            sums = self.typical.moved_on(self.history.sums.take(part.series), steps)
            latest = self.history.latest[part.series] * latest_recency(steps, n_horizons)[:, None]
            unit = self.typical.own_scales(sums, part.forecast) * calming(sums, latest)
            scales[rows] = unit
            is_new = ~(trusts_own & (unit[:, 0] > 0))
            reach = reaches[:1]
            if is_new.any():
                unit = np.where(is_new[:, None], self.typical.scales_if_new(part), unit)
                reach = reaches[is_new.astype(int)]
            centre, unit = part.forecast[..., None], unit[..., None]
            lower[rows], upper[rows] = _inside(
                centre - unit * reach[:, 0], centre + unit * reach[:, 1], centre, options
            )
        return scales, lower, upper

    def after_issuing(self, grid: Grid, bands: tuple[Array, Array, Array]) -> tuple["Model", Page]:
        """Move the clocks on to these origins. Return the page that records their intervals."""
        n_horizons, history = grid.times.shape[1], self.history
        is_later = grid.origin > history.last_origin[grid.series]
        later, steps = grid.take(is_later), history.steps_to(grid)[is_later]
        history = history.copied(*History._fields[:-1])
        moved = self.typical.moved_on(history.sums.take(later.series), steps)
        for sums, part in zip(history.sums, moved, strict=True):
            sums[later.series] = part
        history.latest[later.series] *= latest_recency(steps, n_horizons)[:, None]
        history.clock[later.series] += steps
        history.n_issued[later.series] += 1
        history.last_origin[later.series] = later.origin
        history.last_times[later.series] = later.times
        history.last_steps[later.series] = steps
        passed = float(steps.sum() / np.count_nonzero(history.last_origin != LONG_AGO))
        model = self._replace(
            history=history,
            pools=self.pools * pool_recency(passed, n_horizons),
            clock=self.clock + passed,
        )
        return model, Page(
            series=grid.series,
            origin=grid.origin,
            times=grid.times.copy(),  # these two may be the user's own columns
            forecast=grid.forecast.copy(),
            scales=bands[0],
            lower=bands[1],
            upper=bands[2],
            scales_if_new=self.typical.scales_if_new(grid),
            actual=np.full(grid.times.shape, np.nan),
            is_awaited=grid.times != NEVER,
            sharers=np.zeros(grid.times.shape, np.float32),
            last_time=np.where(grid.times == NEVER, LONG_AGO, grid.times).max(axis=1),
            clock=history.clock[grid.series],
            n_issued=history.n_issued[grid.series],
            pool_clock=np.full(len(grid.series), model.clock),
            share=history.last_steps[grid.series] / n_horizons,
        )

    def after_learning(self, outcomes: Outcomes, alphas: tuple[float, ...]) -> "Model":
        """Add what some actuals say, or with a negative sign take it back."""
        return self._replace(
            history=self.history.after_learning(outcomes, self.typical),
            pools=self.pools + self._scores(outcomes),
            corrections=self._corrected(outcomes, np.array(alphas)),
        )

    def _scores(self, outcomes: Outcomes) -> Array:
        n_horizons, columns = len(self.corrections), outcomes.columns
        weights = pool_recency(self.clock - outcomes.pool_clock - columns - 1, n_horizons)
        weights *= outcomes.sign * np.maximum(outcomes.share, _LEAST_SHARE)
        # A miss counts as one scale beyond the interval at most. Otherwise a jump that all series
        # share would fill the tail, and keep every interval as wide as itself.
        scales = outcomes.scales, outcomes.scales_if_new
        margin = np.where(scales[0] > 0, *scales)
        by_level = (
            outcomes.actual.clip(lower - margin, upper + margin) - outcomes.forecast
            for lower, upper in zip(outcomes.lower.T, outcomes.upper.T, strict=True)
        )
        return np.stack(
            [
                pools.by_both_scales(errors, *scales, columns, weights, n_horizons)
                for errors in by_level
            ]
        )

    def _corrected(self, outcomes: Outcomes, alphas: Array) -> Array:
        actual, steps = outcomes.actual[:, None], outcomes.sign * _STEP / outcomes.sharers
        surplus = ((actual < outcomes.lower) | (actual > outcomes.upper)) - alphas
        moves = [
            np.bincount(outcomes.columns, steps * one, len(self.corrections)) for one in surplus.T
        ]
        return np.clip(self.corrections + np.transpose(moves), _LEAST_CORRECTION, _MOST_CORRECTION)

    def _reaches(self, by_level: Array, options: ForecastOptions) -> Array:
        """Return (2, H, levels): how many scales the ends lie below and above the forecast."""
        tails = 2 if options.side == "both" else 1
        reach = np.stack(
            [
                pools.reaches(pool, a, a / tails)
                for pool, a in zip(by_level, options.alphas, strict=True)
            ],
            axis=-1,
        )
        reach = np.maximum(reach, 0) if tails == 2 else reach
        reach += np.abs(reach) * np.expm1(self.corrections)
        widening = np.argsort(options.alphas)[::-1]
        reach[..., widening] = np.maximum.accumulate(reach[..., widening], axis=-1)
        return reach


def _inside(
    lower: Array, upper: Array, forecast: Array, options: ForecastOptions
) -> tuple[Array, Array]:
    """Open the side that is not bounded, and keep to the values that y can take."""
    domain = options.domain
    lower = np.full_like(lower, -np.inf) if options.side == "upper" else lower
    upper = np.full_like(upper, np.inf) if options.side == "lower" else upper
    if options.bounds is None and not options.integer:
        return lower, upper
    lower, upper = map(domain.nearest, domain.narrow(lower, upper))
    if options.side != "both":
        return lower, upper
    nearest = domain.nearest(forecast) + 0.0  # so that no interval is empty
    return np.minimum(lower, nearest), np.maximum(upper, nearest)
