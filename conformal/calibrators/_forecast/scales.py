"""Estimates how large each series' next errors will be, from its recent ones."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from conformal._typing import Array
from conformal.calibrators._forecast.grid import NEVER, Grid, ratio
from conformal.calibrators._forecast.sums import Sums, recency, total

# A scale rests on a series' own errors; or on its forecasts, if it is new, or has had no real
# errors; or on nothing, if its forecasts are zero too. Each kind is calibrated by itself.
OWN, NEW, QUIET, BLANK = range(4)
N_KINDS = 4

# In errors: the pull of a series on each of its horizons, and that of all series on each series.
_PULL_OF_SERIES, _PULL_OF_ALL = 6.0, 1.0
# A series with less than this weight of errors counts as new.
_LEAST_WEIGHT = 1.5
# Origins that overlap repeat one another, so a horizon never counts for more than a few errors.
_MOST_AT_A_HORIZON = 2.0
# Once a jump has passed, the scale falls to this many times the latest errors.
_MOST_OVER_LATEST, _PULL_ON_LATEST = 3.0, 0.2
# A series has gone quiet once only this share of its latest errors are real ones.
_VANISHED = 0.01
# Forecasts of this share of the floor are as good as zero.
_NEGLIGIBLE = 1e-6
# A value counts as at most this many times the usual one.
WILDEST = 20.0


class Scales(NamedTuple):
    """How large the errors of some origins should be.

    Attributes:
        kinds: (n, 1), or in a backtest (n, H).
        in_use: (n, H) and positive, as each kind has it.
        own: (n, H), from the series' own errors, however small.
        if_new: (n, H), from nothing but the forecasts. Zero if those are negligible.
        limits: (n, 2), the most that an error and the size of a forecast will count as.
    """

    kinds: Array
    in_use: Array
    own: Array
    if_new: Array
    limits: Array


class Typical(NamedTuple):
    """What the backtest's lively series have in common.

    Attributes:
        has_spread: Whether errors are measured in the model's own spread.
        rounding: An error of this share of its actual is only rounding.
        relative_error: The median of r / (L + r), for errors of size r and forecasts of size L.
        floor: A small L, to stand in for that of forecasts that are all zero.
        growth: The power of the horizon by which squared errors grow.
        powers: A power and an offset for each group. Errors grow as that power of the forecast's
            size plus the offset times r.
        cancelling: The error of a total of k steps goes as their scales' sum over this power of k.
        error_if_new: What r / L is taken to be for a new series, of the usual roughness.
        roughness: The least and the usual one of a window of forecasts.
        power_of_roughness: That by which r / L grows with it.
        size_in_spreads: The L of every forecast, where errors are measured in a spread.
    """

    has_spread: bool
    rounding: float
    relative_error: float = 0.5
    floor: float = 1.0
    growth: float = 0.0
    powers: Sequence[Sequence[float]] = ((0.5, 1.0),)
    cancelling: float = 0.0
    error_if_new: float = 0.5
    roughness: tuple[float, float] = (1.0, 1.0)
    power_of_roughness: float = 0.0
    size_in_spreads: float = 1.0

    def sizes(self, forecast: Array) -> Array:
        if self.has_spread:
            return np.full(forecast.shape, self.size_in_spreads)
        return np.abs(forecast)

    def scales(
        self, grid: Grid, sums: Sums, sizes: Array, latest: Array = None, usual_size: Array = None
    ) -> Scales:
        """Return the scales of some origins, from what is known of their series.

        `latest` is as in `History`.
        """
        weight, is_quiet = total(sums.weights), sums.is_quiet()
        usual_size = sums.mean_size() if usual_size is None else usual_size
        own, error = self._own(sums, usual_size, ~is_quiet)
        own *= self.by_size(grid, sizes, usual_size, error)
        if latest is not None:
            n_latest, errors, n_lively = np.hsplit(latest, 3)
            recent = ratio(errors, sums.root_mean_square()) + _PULL_ON_LATEST
            own *= np.minimum(_MOST_OVER_LATEST * recent / (n_latest + _PULL_ON_LATEST), 1)
            is_quiet |= (n_latest > _LEAST_WEIGHT) & (n_lively < _VANISHED * n_latest)
        if_new, size = self._if_new(grid, sizes)
        is_new = (weight < _LEAST_WEIGHT) | (is_quiet & (size > WILDEST * (usual_size + error)))
        own[is_new[:, 0]] = 0
        kinds = np.where(is_new, NEW, np.where(is_quiet, QUIET, OWN)).astype(np.int8)
        is_blank = size + error * ~is_new <= _NEGLIGIBLE * self.floor
        kinds[is_blank & (kinds != OWN)] = BLANK
        in_use = own
        if (kinds != OWN).any():
            stand_in = self.error_if_new * self.floor * self.profile(own.shape[1])
            in_use = np.where(kinds == OWN, own, np.maximum(own, if_new))
            # A series that has had only zeros has no unit, and its forecast says little of a sale.
            has_no_unit = (kinds == BLANK) | (kinds == QUIET) & (2 * error > usual_size)
            in_use = np.where(has_no_unit, np.maximum(in_use, stand_in), in_use)
        if self.has_spread:
            in_use, own, if_new = (each * grid.spread for each in (in_use, own, if_new))
        limits = np.where(kinds == OWN, np.c_[error, usual_size + error], size + self.floor)
        return Scales(kinds, in_use, own, if_new, WILDEST * limits)

    def by_size(self, grid: Grid, sizes: Array, usual_size: Array, error: Array) -> Array:
        """Return how much more than usual forecasts of these sizes err."""
        power, offset = self.powers[0]
        if len(self.powers) > 1:
            power, offset = np.transpose(self.powers)[:, grid.groups]
        return size_factors(sizes, usual_size, error, offset) ** power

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
        return sums._replace(weights=weights, squares=squares * (growth / growth[then]) ** 2)

    def profile(self, n_horizons: int) -> Array:
        """Return the usual size of an error at each horizon, over that at all."""
        squares = np.arange(1.0, n_horizons + 1) ** self.growth
        return np.sqrt(squares / squares.mean())

    def _own(self, sums: Sums, size: Array, is_lively: Array) -> tuple[Array, Array]:
        """Return the (n, H) errors of forecasts of the usual size, and their (n, 1) level."""
        profile, weight = self.profile(sums.weights.shape[1]), total(sums.weights)
        error = np.sqrt(ratio(total(sums.squares), total(sums.weights, profile**2)))
        pull = is_lively * _PULL_OF_ALL / (weight + _PULL_OF_ALL)
        error = error ** (1 - pull) * (self.relative_error * (size + error)) ** pull
        own = np.minimum(sums.weights, _MOST_AT_A_HORIZON)
        scales = own * np.sqrt(sums.squares / np.maximum(sums.weights, 1e-300))
        scales += _PULL_OF_SERIES * error * profile
        scales /= own + _PULL_OF_SERIES
        return scales, error

    def _if_new(self, grid: Grid, sizes: Array) -> tuple[Array, Array]:
        """Return the (n, H) scales, and the (n, 1) mean size of the forecasts."""
        is_there = grid.times != NEVER
        size = ratio(total(sizes * is_there), total(is_there))
        error = self.error_if_new * size * (size > _NEGLIGIBLE * self.floor)
        if self.power_of_roughness:
            (least, usual), found = self.roughness, roughness(grid, sizes, size)
            # A flat forecast may be a stand-in for want of history, which says nothing.
            found = np.where(found > self.rounding, np.maximum(found, least), usual)
            error *= (found / usual) ** self.power_of_roughness
        scales = error * self.profile(sizes.shape[1])
        return scales * self.by_size(grid, sizes, size, error), size


def size_factors(sizes: Array, usual_size: Array, error: Array, offset: Array | float) -> Array:
    least = offset * error
    return (sizes + least) * ratio(1, usual_size + least)


def roughness(grid: Grid, sizes: Array, size: Array) -> Array:
    """Return the (n, 1) mean second difference of whole windows over their size, or else zero."""
    if sizes.shape[1] < 3:
        return np.zeros(size.shape)
    is_whole = total(grid.times == NEVER) == 0
    return is_whole * ratio(total(np.abs(np.diff(sizes, 2))), size * (sizes.shape[1] - 2))
