"""The continuous ranked probability score of an equal mixture of ascending points."""

import numpy as np

from conformal._typing import Array


def of_points(points: Array, y: Array, counts: Array) -> Array:
    """For (rows, m) points that each stand for a count of tied ones, in time proportional to m."""
    n, gaps = counts.sum(), points - y[:, None]
    mean_places = counts.cumsum() - counts / 2
    with np.errstate(invalid="ignore"):
        return 2 / n**2 * (counts * gaps * (n * (gaps > 0) - mean_places)).sum(axis=1)


def of_scaled_shape(
    shape: Array, origin: Array, unit: Array, bounds: tuple[float, float], y: Array
) -> Array:
    """For the points origin + unit x shape, clipped to bounds, from running sums of the shape."""
    n, origin = len(shape), origin - y
    low, high = (bound - y for bound in bounds)
    n_low, n_high = (np.searchsorted(shape, (bound - origin) / unit) for bound in (low, high))
    n_below = np.searchsorted(shape, -origin / unit)
    n_below = np.where(low > 0, 0, np.where(high < 0, n, n_below))

    def sum_up_to(stop: Array, weights: Array) -> Array:
        """Return the weighted sum of the first points' distances above y."""
        mass, moment = (np.r_[0, np.cumsum(terms)] for terms in (weights, weights * shape))
        inner = np.clip(stop, n_low, n_high)
        total = origin * (mass[inner] - mass[n_low]) + unit * (moment[inner] - moment[n_low])
        at_low = mass[np.minimum(stop, n_low)]
        at_high = mass[np.maximum(stop, n_high)] - mass[n_high]
        return (
            total + np.where(at_low > 0, low, 0) * at_low + np.where(at_high > 0, high, 0) * at_high
        )

    above = sum_up_to(n, np.ones(n)) - sum_up_to(n_below, np.ones(n))
    return 2 / n**2 * (n * above - sum_up_to(n, np.arange(n) + 0.5))
