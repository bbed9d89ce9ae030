"""Sums of each series' errors, in which old errors fade."""

from typing import NamedTuple

import numpy as np

from conformal._typing import Array
from conformal.calibrators._forecast.grid import ratio

_SHORTEST_WINDOW = 12
# A series is quiet if no more than this share of its errors are real ones.
_LEAST_LIVELY = 0.01


class Sums(NamedTuple):
    """Known errors, weighted by their recency. Each array has a row for each series.

    Attributes:
        weights: (n, H) sums of the weights.
        squares: (n, H) weighted sums of the squared errors.
        sizes: (n, 1) weighted sums of the absolute forecasts.
        lively: (n, 1) sums of the weights of the errors that `is_lively` flags.
    """

    weights: Array
    squares: Array
    sizes: Array
    lively: Array

    def take(self, rows: Array | slice) -> "Sums":
        return Sums(*(array[rows] for array in self))

    def times(self, factors: Array) -> "Sums":
        return Sums(*(array * factors[:, None] for array in self))

    def mean_size(self) -> Array:
        return ratio(self.sizes, total(self.weights))

    def root_mean_square(self) -> Array:
        return np.sqrt(ratio(total(self.squares), total(self.weights)))

    def is_quiet(self) -> Array:
        return (self.lively <= _LEAST_LIVELY * total(self.weights)) | (total(self.squares) <= 0)


def is_lively(errors: Array, actual: Array, rounding: float) -> Array:
    """Flag the errors that show how a series varies: not rounding, nor a forecast of a zero."""
    return (np.abs(errors) > rounding * np.abs(actual)) & (actual != 0)


def window(n_horizons: int) -> int:
    """Return the steps in which memories are counted."""
    return max(n_horizons, _SHORTEST_WINDOW)


def recency(age: Array | float, n_horizons: int) -> Array:
    """Weigh an error by its age in steps. The half-life is two windows."""
    return np.exp2(np.divide(age, -2.0 * window(n_horizons)))


def latest_recency(age: Array, n_horizons: int) -> Array:
    return recency(8 * age, n_horizons)


def total(by_horizon: Array, factors: Array = None) -> Array:
    # Unlike a matrix product, this gives a row the same bits alone as in company.
    if factors is None:
        return np.einsum("nh->n", by_horizon.astype(float, copy=False))[:, None]
    return np.einsum("nh,h->n", by_horizon, factors)[:, None]
