"""Isotonic fits with one more row in every possible place, all at once."""

from typing import NamedTuple

import numpy as np

from conformal._stats.search import first_true
from conformal._typing import Array


class Steps(NamedTuple):
    """A function that takes `heights[i]` above `knots[i - 1]`, up to and at `knots[i]`."""

    knots: Array
    heights: Array

    def at(self, values: Array) -> Array:
        return self.heights[np.searchsorted(self.knots, values)]


class TwoFits(NamedTuple):
    """The isotonic fits with a new negative, seen in a mirror, and with a new positive."""

    mirrored: Steps
    upper: Steps

    @classmethod
    def of(cls, values: Array, is_positive: Array) -> "TwoFits":
        return cls(
            fit_with_a_positive(-values, ~is_positive), fit_with_a_positive(values, is_positive)
        )

    def at(self, values: Array) -> tuple[Array, Array]:
        return 1 - self.mirrored.at(-values), self.upper.at(values)


def merged(lower: Array, upper: Array) -> Array:
    """Return the one probability whose log loss has the least regret against both."""
    return upper / (1 - lower + upper)


def fit_with_a_positive(values: Array, is_positive: Array) -> Steps:
    """Return the isotonic fit at a new value, as if that were added with the label 1.

    An isotonic fit is the slope of the lower hull of the points (rows, positives) so far. The new
    row moves the points on its left down and left by one. Its fit is then the steepest of their
    tangents to the old hull (Vovk, Petej and Fedorova, 2015).
    """
    from scipy.optimize import isotonic_regression

    distinct, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    hits = np.bincount(places[is_positive], minlength=len(distinct))
    hull = isotonic_regression(hits / counts, weights=counts).blocks
    rows, positives = np.r_[0, counts.cumsum()], np.r_[0, hits.cumsum()]

    def slope_to(corner: Array) -> Array:
        end = hull[np.minimum(corner, len(hull) - 1)]
        return (positives[end] - positives[:-1] + 1) / (rows[end] - rows[:-1] + 1)

    nearest = np.searchsorted(hull, np.arange(len(distinct)), "right")
    tangent = first_true(lambda at: slope_to(at) <= slope_to(at + 1), nearest, len(hull) - 1)
    heights = np.append(np.maximum.accumulate(slope_to(tangent)), 1.0)
    rises = np.diff(heights) > 0
    return Steps(distinct[rises], heights[np.append(rises, True)])
