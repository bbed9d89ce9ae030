"""Actuals that have come, and wait for an origin that may know them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from conformal._errors import warn
from conformal._typing import Array
from conformal.calibrators._forecast.grid import LONG_AGO, places_in_runs, run_lengths


@dataclass(frozen=True, eq=False)
class Actuals:
    """One value for each series and time, in that order. A missing one is NaN."""

    series: Array
    times: Array
    values: Array

    @classmethod
    def latest(cls, parts: Sequence["Actuals"]) -> "Actuals":
        """Sort and join rows. Of several for one time, the last that is not missing holds."""
        series, times, values = (
            np.concatenate([np.zeros(0, kind), *(getattr(part, name) for part in parts)])
            for name, kind in (("series", np.intp), ("times", np.int64), ("values", float))
        )
        everything = cls(series, times, values).take(np.lexsort((~np.isnan(values), times, series)))
        return everything.take(~everything.is_repeated())

    def __len__(self) -> int:
        return len(self.series)

    def take(self, rows: Any) -> "Actuals":
        return Actuals(self.series[rows], self.times[rows], self.values[rows])

    def is_repeated(self) -> Array:
        """Flag the rows whose series and time the next one has too."""
        is_same = (self.series[1:] == self.series[:-1]) & (self.times[1:] == self.times[:-1])
        return np.append(is_same, np.zeros(min(len(self), 1), bool))

    def n_up_to(self, series: Array, times: Array) -> Array:
        """Count the rows that come before, or are, each of these series and times."""
        distinct, keys = self._keys
        ranks = np.searchsorted(distinct, times, "right")
        return np.searchsorted(keys, series * len(distinct) + ranks)

    def within(self, n_ahead: int, last_origins: Array) -> "Actuals":
        """Keep only the first that are later than their series' last origin.

        Of a series that has had no origin, keep the latest.
        """
        (ahead,) = np.nonzero(self.times > last_origins[self.series])
        counts = run_lengths(self.series[ahead])
        places, is_new = places_in_runs(counts), last_origins[self.series[ahead]] == LONG_AGO
        too_far = np.where(is_new, counts.repeat(counts) - 1 - places, places) >= n_ahead
        if (too_far & ~is_new).any():
            warn(
                f"Some series have over {n_ahead:,} actuals beyond their last origin, and the rest "
                "were dropped. Pass those again when their forecasts have been issued, and leave "
                "out series that are no longer forecast."
            )
        return self.take(np.delete(np.arange(len(self)), ahead[too_far])) if too_far.any() else self

    @cached_property
    def _keys(self) -> tuple[Array, Array]:
        distinct, ranks = np.unique(self.times, return_inverse=True)
        return distinct, self.series * len(distinct) + ranks
