"""Adds up how issued intervals fared."""

from typing import NamedTuple

import numpy as np

from conformal._stats.winkler import interval_scores
from conformal._typing import Array
from conformal.calibrators._forecast.ledger import Page
from conformal.calibrators._forecast.options import ForecastOptions


class Totals(NamedTuple):
    """The intervals judged, those covered, and their scores: (3, horizons or series, levels)."""

    by_horizon: Array
    by_series: Array

    @classmethod
    def of_nothing(cls, n_horizons: int, n_levels: int) -> "Totals":
        return cls(np.zeros((3, n_horizons, n_levels)), np.zeros((3, 0, n_levels)))

    def plus(self, page: Page, options: ForecastOptions) -> "Totals":
        actual, alphas = page.actual[..., None], np.array(options.alphas)
        side = None if options.side == "both" else options.side
        is_judged = np.broadcast_to(~np.isnan(actual), page.lower.shape)
        is_covered = (page.lower <= actual) & (actual <= page.upper)
        scores = np.where(
            is_judged, interval_scores(page.lower, page.upper, actual, alphas, side), 0
        )
        more = max(0, page.series.max() + 1 - self.by_series.shape[1])
        by_series = np.pad(self.by_series, [(0, 0), (0, more), (0, 0)])
        parts = is_judged, is_covered, scores
        for totals, part in zip(by_series, parts, strict=True):
            np.add.at(totals, page.series, part.sum(axis=1, dtype=float))
        return Totals(self.by_horizon + [part.sum(axis=0) for part in parts], by_series)
