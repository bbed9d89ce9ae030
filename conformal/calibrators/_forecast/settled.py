"""The latest actuals that can no longer be revised, kept to notice a late correction."""

from typing import NamedTuple

import numpy as np

from conformal._typing import Array
from conformal.calibrators._forecast.actuals import Actuals
from conformal.calibrators._forecast.grid import LONG_AGO, places_in_runs, run_lengths
from conformal.calibrators._forecast.sums import window

_WINDOWS_KEPT, _MOST_IN_ALL = 4, 2_000_000
_TOLERANCE = 1e-6


class Settled(NamedTuple):
    """A ring of (n, size) times and values for each series, and the (n,) count of all so far.

    Values are kept as their inverse hyperbolic sine, which fits any number in a float32.
    """

    times: Array
    values: Array
    counts: Array

    @classmethod
    def empty(cls, n_series: int, size: int) -> "Settled":
        shape = n_series, size
        return cls(np.full(shape, LONG_AGO), np.zeros(shape, "f4"), np.zeros(n_series, np.int64))

    @classmethod
    def of_backtest(cls, series: Array, times: Array, actual: Array) -> "Settled":
        counts = run_lengths(series) * times.shape[1]
        size = max(min(_WINDOWS_KEPT * window(times.shape[1]), _MOST_IN_ALL // len(counts)), 1)
        cells = counts.cumsum()[:, None] - np.minimum(np.arange(size, 0, -1), counts[:, None])
        values, times = _kept(actual.ravel()[cells]), times.ravel()[cells]
        times[np.isnan(values)] = LONG_AGO
        return cls(times, values, np.zeros(len(counts), np.int64))

    def grown(self, n_series: int) -> "Settled":
        more = Settled.empty(n_series - len(self.counts), self.times.shape[1])
        return Settled(*map(np.concatenate, zip(self, more, strict=True)))

    def plus(self, series: Array, times: Array, actual: Array) -> "Settled":
        """Add the actuals of some closed origins."""
        rows, columns = np.nonzero(
            ~np.isnan(actual) & (times > self.times.max(axis=1)[series, None])
        )
        new = Actuals.latest([Actuals(series[rows], times[rows, columns], actual[rows, columns])])
        slots = self.counts[new.series] + places_in_runs(run_lengths(new.series))
        cells = new.series, slots % self.times.shape[1]
        counts = self.counts + np.bincount(new.series, minlength=len(self.counts))
        settled = Settled(self.times.copy(), self.values.copy(), counts)
        settled.times[cells], settled.values[cells] = new.times, _kept(new.values)
        return settled

    def corrected(self, actuals: Actuals) -> tuple["Settled", Actuals]:
        """Take note of other values for these times, so that each is found once. Return those."""
        series = np.unique(actuals.series)
        rows, slots = np.nonzero(self.times[series] != LONG_AGO)
        cells = series[rows], slots
        at = actuals.n_up_to(cells[0], self.times[cells]) - 1
        is_found = (actuals.series[at] == cells[0]) & (actuals.times[at] == self.times[cells])
        old, new = self.values[cells], _kept(actuals.values[at])
        is_other = is_found & (np.abs(new - old) > _TOLERANCE * np.abs(old))
        if not is_other.any():
            return self, actuals.take(slice(0))
        values = self.values.copy()
        values[cells] = np.where(is_other, new, old)
        return self._replace(values=values), actuals.take(np.unique(at[is_other]))


def _kept(values: Array) -> Array:
    return np.arcsinh(values).astype(np.float32)
