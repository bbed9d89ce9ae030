"""Adds up how issued intervals fared."""

from typing import NamedTuple

import numpy as np

from conformal._stats.winkler import interval_scores
from conformal._typing import Array
from conformal.calibrators._forecast.covers import as_judged
from conformal.calibrators._forecast.grid import NEVER, ratio
from conformal.calibrators._forecast.ledger import Page
from conformal.calibrators._forecast.options import ForecastOptions
from conformal.calibrators._forecast.sums import total

ORIGINS_KEPT = 1000


class Figures(NamedTuple):
    """What is summed. Format 2 had only the first three, so the others have counts of their own."""

    n: Array
    covered: Array
    winkler: Array
    n_detailed: Array
    above: Array
    below: Array
    width: Array
    n_scaled: Array
    scaled_winkler: Array


class Totals(NamedTuple):
    """Sums of `Figures`, as (figures, parts, levels) arrays. Only `by_horizon` splits a path.

    `origins` are the latest that have been judged, in order, and then `NEVER`.
    """

    by_horizon: Array
    by_series: Array
    by_group: Array
    by_origin: Array
    origins: Array

    @classmethod
    def of_nothing(cls, n_horizons: int, n_groups: int, n_levels: int) -> "Totals":
        sizes = n_horizons, 0, n_groups, ORIGINS_KEPT
        sums = (np.zeros((len(Figures._fields), size, n_levels)) for size in sizes)
        return cls(*sums, np.full(ORIGINS_KEPT, NEVER))  # type: ignore[call-arg]

    def plus(self, page: Page, naive_errors: Array, options: ForecastOptions) -> "Totals":
        """Add a page. `naive_errors` scale the scores of the backtest's series."""
        is_known = page.series < len(naive_errors)
        units = np.where(is_known, naive_errors[page.series * is_known], 0)
        by_cell = _by_cell(page, units, options)
        by_horizon = self.by_horizon + [each.sum(axis=0) for each in by_cell]
        if options.cover == "path":
            by_cell = _by_path(by_cell, is_complete=~page.is_awaited.any(axis=1))
        by_row = [each.sum(axis=1, dtype=float) for each in by_cell]
        if page.groups.shape[1] == 1:
            by_group = _added(self.by_group, page.groups[:, 0], by_row)
        else:
            flat = [each.reshape(page.groups.size, -1) for each in by_cell]
            by_group = _added(self.by_group, page.groups.ravel(), flat)
        origins = np.union1d(self.origins[self.origins != NEVER], page.named_origin)
        by_origin = np.zeros((len(by_row), len(origins) + ORIGINS_KEPT, len(options.alphas)))
        by_origin[:, np.searchsorted(origins, self.origins)] = self.by_origin
        by_origin = _added(by_origin, np.searchsorted(origins, page.named_origin), by_row)
        kept = slice(first := max(len(origins) - ORIGINS_KEPT, 0), first + ORIGINS_KEPT)
        return Totals(
            by_horizon,
            _added(self.by_series, page.series, by_row),
            by_group,
            by_origin[:, kept],
            np.r_[origins, np.full(ORIGINS_KEPT, NEVER)][kept],
        )


def find_naive_errors(series: Array, actual: Array) -> Array:
    """Return each series' mean absolute change from one actual of its backtest to the next."""
    if actual.shape[1] > 1:
        changes = np.diff(actual)
        np.abs(changes, out=changes)
    else:
        changes, series = np.abs(np.diff(actual, axis=0, append=np.nan)), np.r_[series, -1]
        changes[series[1:] != series[:-1]], series = np.nan, series[:-1]
    is_gap = np.isnan(changes)
    changes[is_gap] = 0
    sums, counts = total(changes)[:, 0], changes.shape[1] - np.count_nonzero(is_gap, axis=1)
    return ratio(np.bincount(series, sums), np.bincount(series, counts))


def _by_cell(page: Page, units: Array, options: ForecastOptions) -> Figures:
    actual, lower, upper = (
        as_judged(page.actual, page.times, options.cover)[..., None],
        page.lower,
        page.upper,
    )
    side = None if options.side == "both" else options.side
    is_judged = np.broadcast_to(~np.isnan(actual), lower.shape)
    scores = interval_scores(lower, upper, actual, np.array(options.alphas), side)
    scores = np.where(is_judged, scores, 0)
    centre = as_judged(page.forecast, page.times, options.cover)[..., None]
    widths = (centre if side == "lower" else upper) - (centre if side == "upper" else lower)
    return Figures(
        n=is_judged,
        covered=(lower <= actual) & (actual <= upper),
        winkler=scores,
        n_detailed=is_judged,
        above=actual > upper,
        below=actual < lower,
        width=widths * is_judged,
        n_scaled=is_judged & (units > 0)[:, None, None],
        scaled_winkler=scores * ratio(1, units)[:, None, None],
    )


def _by_path(by_cell: Figures, is_complete: Array) -> Figures:
    """Count each path once, when all its actuals have come. Scores are means over its steps."""
    sums = Figures(
        *(each.sum(axis=1, keepdims=True) * is_complete[:, None, None] for each in by_cell)
    )
    means = Figures(*(ratio(each, sums.n) for each in sums))
    is_covered = (sums.n > 0) & (sums.covered == sums.n)
    return means._replace(covered=is_covered, above=sums.above > 0, below=sums.below > 0)


def _added(sums: Array, parts: Array, figures: list[Array]) -> Array:
    sums = np.pad(sums, [(0, 0), (0, max(parts.max() + 1 - sums.shape[1], 0)), (0, 0)])
    for figure, level in np.ndindex(len(sums), sums.shape[2]):
        sums[figure, :, level] += np.bincount(parts, figures[figure][:, level], sums.shape[1])
    return sums
