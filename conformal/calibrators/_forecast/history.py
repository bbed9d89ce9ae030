"""What each series has shown so far."""

from typing import NamedTuple

import numpy as np

from conformal._typing import Array
from conformal.calibrators._forecast.grid import LONG_AGO, NEVER, Grid, steps_between
from conformal.calibrators._forecast.ledger import Outcomes
from conformal.calibrators._forecast.scales import Sums, Typical, latest_recency, recency

# An error counts as at most this many scales, so that one wild actual is forgotten in time.
_WILDEST, _WILDEST_IF_NEW = 20, 1000


class History(NamedTuple):
    """A row for each series.

    Attributes:
        weights: As in `Sums`, at the series' clock.
        squares: Likewise.
        sizes: Likewise.
        latest: The weight and the sum of the absolute errors of the last few steps.
        clock: The steps from the backtest's last origin to the latest.
        n_issued: How many origins have been issued.
        last_origin: The latest origin.
        last_times: Its times.
        last_steps: How many steps it lay after the one before it.
        known_until: The time of the latest actual that has been learned from.
    """

    weights: Array
    squares: Array
    sizes: Array
    latest: Array
    clock: Array
    n_issued: Array
    last_origin: Array
    last_times: Array
    last_steps: Array
    known_until: Array

    @classmethod
    def of_new(cls, n_series: int, n_horizons: int) -> "History":
        wide = n_series, n_horizons
        return cls(
            weights=np.zeros(wide),
            squares=np.zeros(wide),
            sizes=np.zeros((n_series, 1)),
            latest=np.zeros((n_series, 2)),
            clock=np.zeros(n_series, np.int64),
            n_issued=np.zeros(n_series, np.int64),
            last_origin=np.full(n_series, LONG_AGO),
            last_times=np.full(wide, NEVER),
            last_steps=np.ones(n_series, np.int64),
            known_until=np.full(n_series, LONG_AGO),
        )

    @property
    def sums(self) -> Sums:
        return Sums(self.weights, self.squares, self.sizes)

    def steps_to(self, grid: Grid) -> Array:
        series = grid.series
        return steps_between(self.last_origin[series], self.last_times[series], grid.origin)

    def with_known_origins(self, grid: Grid) -> Grid:
        """Recognise the latest origin by its times, since a frame need not name it."""
        is_same = (grid.times == self.last_times[grid.series]) & (grid.times != NEVER)
        origin = np.where(is_same.any(axis=1), self.last_origin[grid.series], grid.origin)
        return grid._replace(origin=origin)

    def grown(self, n_series: int) -> "History":
        if n_series == len(self.clock):
            return self
        more = History.of_new(n_series - len(self.clock), self.weights.shape[1])
        return History(*map(np.concatenate, zip(self, more, strict=True)))

    def after_learning(self, outcomes: Outcomes, typical: Typical) -> "History":
        series, n_horizons = outcomes.series, self.weights.shape[1]
        history = self.copied(*Sums._fields, "latest", "known_until")
        wildest = np.where(
            outcomes.scales > 0,
            _WILDEST * outcomes.scales,
            _WILDEST_IF_NEW * outcomes.scales_if_new,
        )
        errors = np.minimum(np.abs(outcomes.actual - outcomes.forecast), wildest)
        age = self.clock[series] - outcomes.clock - outcomes.columns - 1
        # Each error goes to the horizon that now has its place in the cycle.
        columns, profile = (-age - 1) % n_horizons, typical.profile(n_horizons)
        weights, cells = outcomes.sign * recency(age, n_horizons), series * n_horizons + columns
        squares = (errors * profile[columns] / profile[outcomes.columns]) ** 2
        np.add.at(history.weights.ravel(), cells, weights)
        np.add.at(history.squares.ravel(), cells, weights * squares)
        np.add.at(history.sizes.ravel(), series, weights * np.abs(outcomes.forecast))
        weights = outcomes.sign * outcomes.share * latest_recency(age, n_horizons)
        np.add.at(history.latest.ravel(), 2 * series, weights)
        np.add.at(history.latest.ravel(), 2 * series + 1, weights * errors)
        np.maximum.at(history.known_until, series, outcomes.times)
        if (outcomes.sign < 0).any():  # rounding may take back more than was added
            for sums in history.sums:
                np.maximum(sums, 0, out=sums)
        return history

    def copied(self, *names: str) -> "History":
        return self._replace(**{name: getattr(self, name).copy() for name in names})
