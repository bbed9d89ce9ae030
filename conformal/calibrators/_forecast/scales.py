"""Estimates how large each series' next errors will be, from its recent ones."""

from typing import NamedTuple

import numpy as np

from conformal._typing import Array
from conformal.calibrators._forecast.grid import NEVER, Grid

# In errors: the pull of a series on each of its horizons, and that of all series on each series.
_PULL_OF_SERIES, _PULL_OF_ALL = 8.0, 0.5
# A series with less than this weight of errors counts as new.
_LEAST_WEIGHT = 1.5
_SHORTEST_MEMORY = 12
# Origins that overlap repeat one another, so a horizon never counts for more than a few errors.
_MOST_AT_A_HORIZON = 3.0
# A larger forecast than usual errs more, though less than in proportion.
_POWER_OF_SIZE = 0.5
# Once a jump has passed, the scale falls to this many times the latest errors.
_MOST_OVER_LATEST, _PULL_ON_LATEST = 3.0, 0.2


class Sums(NamedTuple):
    """Known errors, weighted by their recency. Each array has a row for each series.

    Attributes:
        weights: (n, H) sums of the weights.
        squares: (n, H) weighted sums of the squared errors.
        sizes: (n, 1) weighted sums of the absolute forecasts.
    """

    weights: Array
    squares: Array
    sizes: Array

    def take(self, rows: Array | slice) -> "Sums":
        return Sums(*(array[rows] for array in self))

    def times(self, factors: Array) -> "Sums":
        return Sums(*(array * factors[:, None] for array in self))

    def mean_size(self) -> Array:
        return _ratio(self.sizes, _total(self.weights))


class Typical(NamedTuple):
    """What the backtest's series have in common.

    Attributes:
        relative_error: The median of r / (L + r), for errors of size r and forecasts of size L.
        floor: A small L, to stand in for that of forecasts that are all zero.
        growth: The power of the horizon by which squared errors grow.
    """

    relative_error: float
    floor: float
    growth: float

    @classmethod
    def of(cls, sums: Sums) -> "Typical":
        variance, size = _ratio(_total(sums.squares), _total(sums.weights)), sums.mean_size()
        error, errs = np.sqrt(variance), variance > 0
        if not errs.any():
            return cls(0.5, float(size.max() or 1), 0.0)
        by_horizon = _ratio(_ratio(1, variance[:, 0]) @ sums.squares, errs[:, 0] @ sums.weights)
        (columns,) = np.nonzero(by_horizon)
        growth = 0.0
        if len(columns) > 1:
            growth = np.polyfit(np.log(columns + 1), np.log(by_horizon[columns]), 1)[0]
        return cls(
            float(np.median(error[errs] / (size + error)[errs])),
            float(np.quantile((size + error)[errs], 0.1)),
            float(np.clip(growth, 0, 2)),
        )

    def own_scales(self, sums: Sums, forecast: Array, size: Array = None) -> Array:
        """Return (n, H) scales from each series' own errors; zero where it has too few, or none."""
        profile, weight = self.profile(forecast.shape[1]), _total(sums.weights)
        size = sums.mean_size() if size is None else size
        error = np.sqrt(_ratio(_total(sums.squares), _total(sums.weights, profile**2)))
        is_known = (weight >= _LEAST_WEIGHT) & (error > 0)
        usual = self.relative_error * (size + error)
        error = (weight * error + _PULL_OF_ALL * usual) / (weight + _PULL_OF_ALL)
        own = np.minimum(sums.weights, _MOST_AT_A_HORIZON)
        scales = own * np.sqrt(sums.squares / np.maximum(sums.weights, 1e-300))
        scales += _PULL_OF_SERIES * error * profile
        scales /= own + _PULL_OF_SERIES
        scales *= ((np.abs(forecast) + error) * _ratio(is_known, size + error)) ** _POWER_OF_SIZE
        return scales

    def scales_if_new(self, grid: Grid) -> Array:
        """Return (n, H) scales from nothing but the forecasts."""
        size = _ratio(_total(np.abs(grid.forecast)), _total(grid.times != NEVER))
        return self.relative_error * (size + self.floor) * self.profile(grid.times.shape[1])

    def moved_on(self, sums: Sums, steps: Array) -> Sums:
        """Return the sums as an origin some steps later sees them.

        Errors fade, and stay with their place in the cycle of horizons, which is often a season.
        """
        n_horizons = sums.weights.shape[1]
        sums = sums.times(recency(steps, n_horizons))
        if not (steps % n_horizons).any():
            return sums
        then = (np.arange(n_horizons) + steps[:, None]) % n_horizons
        growth = self.profile(n_horizons)
        weights, squares = (np.take_along_axis(a, then, 1) for a in (sums.weights, sums.squares))
        return Sums(weights, squares * (growth / growth[then]) ** 2, sums.sizes)

    def profile(self, n_horizons: int) -> Array:
        """Return the usual size of an error at each horizon, over that at all."""
        squares = np.arange(1.0, n_horizons + 1) ** self.growth
        return np.sqrt(squares / squares.mean())


def calming(sums: Sums, latest: Array) -> Array:
    """Return (n, 1) factors of at most 1, from the (weight, sum) of the latest absolute errors."""
    error = np.sqrt(_ratio(_total(sums.squares), _total(sums.weights)))
    share = (_ratio(latest[:, 1:], error) + _PULL_ON_LATEST) / (latest[:, :1] + _PULL_ON_LATEST)
    return np.minimum(_MOST_OVER_LATEST * share, 1)


def recency(age: Array | float, n_horizons: int) -> Array:
    """Weigh an error by its age in steps. The half-life is two horizons."""
    return np.exp2(np.divide(age, -2.0 * max(n_horizons, _SHORTEST_MEMORY)))


def pool_recency(age: Array | float, n_horizons: int) -> Array:
    """The shape of the errors changes more slowly than their size."""
    return recency(np.divide(age, 2), n_horizons)


def latest_recency(age: Array, n_horizons: int) -> Array:
    return recency(8 * age, n_horizons)


def _total(by_horizon: Array, factors: Array = None) -> Array:
    # Unlike a matrix product, this gives a row the same bits alone as in company.
    factors = np.ones(by_horizon.shape[1]) if factors is None else factors
    return np.einsum("nh,h->n", by_horizon, factors)[:, None]


def _ratio(top: Array, bottom: Array) -> Array:
    return np.divide(top, bottom, out=np.zeros(np.broadcast(top, bottom).shape), where=bottom > 0)
