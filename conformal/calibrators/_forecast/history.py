"""What each series has shown so far."""

from typing import NamedTuple

import numpy as np

from conformal._typing import Array
from conformal.calibrators._forecast.grid import LONG_AGO, NEVER, Grid, steps_between
from conformal.calibrators._forecast.ledger import Outcomes
from conformal.calibrators._forecast.scales import NEW, Typical
from conformal.calibrators._forecast.sums import Sums, is_lively, latest_recency, recency


class History(NamedTuple):
    """A row for each series.

    Attributes:
        weights: As in `Sums`, at the series' clock.
        squares: Likewise.
        sizes: Likewise.
        lively: Likewise.
        latest: Of the last few steps: the weight, the sum of the absolute errors, and `lively`.
        kinds: That of the latest scale.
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
    lively: Array
    latest: Array
    kinds: Array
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
            lively=np.zeros((n_series, 1)),
            latest=np.zeros((n_series, 3)),
            kinds=np.full(n_series, NEW, np.int8),
            clock=np.zeros(n_series, np.int64),
            n_issued=np.zeros(n_series, np.int64),
            last_origin=np.full(n_series, LONG_AGO),
            last_times=np.full(wide, NEVER),
            last_steps=np.ones(n_series, np.int64),
            known_until=np.full(n_series, LONG_AGO),
        )

    @property
    def sums(self) -> Sums:
        return Sums(self.weights, self.squares, self.sizes, self.lively)

    def steps_to(self, grid: Grid) -> Array:
        series = grid.series
        return steps_between(self.last_origin[series], self.last_times[series], grid.origin)

    def seen_from(self, grid: Grid, typical: Typical) -> tuple[Sums, Array]:
        """Return the sums and the latest errors, as these origins see them."""
        steps = self.steps_to(grid)
        latest = self.latest[grid.series] * latest_recency(steps, grid.times.shape[1])[:, None]
        return typical.moved_on(self.sums.take(grid.series), steps), latest

    def with_known_origins(self, grid: Grid) -> Grid:
        """Recognise the latest origin by its times, since a frame need not name it."""
        is_same = (grid.times == self.last_times[grid.series]) & (grid.times != NEVER)
        origin = np.where(is_same.any(axis=1), self.last_origin[grid.series], grid.origin)
        return grid._replace(origin=origin)

    def grown(self, n_series: int) -> "History":
        more = History.of_new(n_series - len(self.clock), self.weights.shape[1])
        return History(*map(np.concatenate, zip(self, more, strict=True)))

    def after_issuing(self, grid: Grid, kinds: Array, typical: Typical) -> "History":
        """Move the series' clocks on to these origins."""
        is_later = grid.origin > self.last_origin[grid.series]
        later = grid if is_later.all() else grid.take(is_later)
        series, steps = later.series, self.steps_to(later)
        history = self._copied(*History._fields[:-1])
        moved, history.latest[series] = self.seen_from(later, typical)
        for sums, part in zip(history.sums, moved, strict=True):
            sums[series] = part
        history.kinds[series] = kinds[is_later, 0]
        history.clock[series] += steps
        history.n_issued[series] += 1
        history.last_origin[series] = later.origin
        history.last_times[series] = later.times
        history.last_steps[series] = steps
        return history

    def after_learning(self, outcomes: Outcomes, typical: Typical) -> "History":
        """Add what some actuals say, or with a negative sign take it back."""
        series, n_horizons = outcomes.series, self.weights.shape[1]
        history = self._copied(*Sums._fields, "latest", "known_until")
        profile, errors = typical.profile(n_horizons), np.abs(outcomes.actual - outcomes.forecast)
        lively = is_lively(errors, outcomes.actual, typical.rounding)
        most_error, most_size = outcomes.limits.T
        errors = np.minimum(errors / outcomes.spread, most_error * profile[outcomes.columns])
        sizes = np.minimum(typical.sizes(outcomes.forecast), most_size)
        age = self.clock[series] - outcomes.clock - outcomes.columns - 1
        # Each error goes to the horizon that now has its place in the cycle.
        columns = (-age - 1) % n_horizons
        weights, cells = outcomes.sign * recency(age, n_horizons), series * n_horizons + columns
        squares = (errors * profile[columns] / profile[outcomes.columns]) ** 2
        np.add.at(history.weights.ravel(), cells, weights)
        np.add.at(history.squares.ravel(), cells, weights * squares)
        np.add.at(history.sizes.ravel(), series, weights * sizes)
        np.add.at(history.lively.ravel(), series, weights * lively)
        weights = outcomes.sign * outcomes.share * latest_recency(age, n_horizons)
        for column, values in enumerate([1, errors, lively]):
            np.add.at(history.latest.ravel(), 3 * series + column, weights * values)
        np.maximum.at(history.known_until, series, outcomes.times)
        if (outcomes.sign < 0).any():  # rounding may take back more than was added
            for sums in *history.sums, history.latest:
                np.maximum(sums, 0, out=sums)
        return history

    def _copied(self, *names: str) -> "History":
        return self._replace(**{name: getattr(self, name).copy() for name in names})
