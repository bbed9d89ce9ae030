"""Finds the interval of a regression score from its values alone."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from conformal._arrays import as_columns, read_only
from conformal._backends import backend_of, is_traced
from conformal._kernels.rounding import nudge_up
from conformal._stats.search import from_count, to_count
from conformal._typing import Array

# Steps are counted in floats, of which 2**52 lie between a number and its double.
_WIDE_STEP, _FINE_STEP = 1 << 46, 4
# The lowest score is looked for from 2**-50 to 2**50 times the prediction's size away from it.
_OCTAVES = 50


class Curve:
    """A score as a function of the true value, for a block of predictions.

    Args:
        score: Maps values of shape `shape` to scores.
        y_pred: The predictions, whose columns are the first guesses at the lowest score.
        shape: The shape of the true values.
        centred: Split the tails at the prediction itself, so that a signed score works too.
        nearest: Maps values to the nearest possible ones. The score is given no others.
    """

    def __init__(
        self,
        score: Callable[[Array], Array],
        y_pred: Array,
        shape: tuple[int, ...],
        *,
        centred: bool,
        nearest: Callable[[Array], Array],
    ) -> None:
        self._nearest = nearest
        self._score, self._y_pred, self._shape, self._centred = score, y_pred, shape, centred

    def ends(
        self, threshold: Array, formula: Callable[[Array], tuple[Array, Array] | None]
    ) -> tuple[Array, Array]:
        """Return the ends of {y: score(y) <= threshold}, rounded outward."""
        backend = backend_of(self._y_pred, threshold)
        xp = backend.xp
        limit = nudge_up(threshold)
        finite = xp.where(xp.isfinite(limit), limit, 1.0)[()]
        given = formula(finite)
        if given is None:
            low, high = self.searched_ends(finite)
        else:
            low, high = (backend.asarray(end, float).reshape(self._shape) for end in given)
            if backend.is_numpy:
                # A formula such as sqrt(q) has no answer for some thresholds; a search has.
                unknown = np.isnan(low) | np.isnan(high)
                low, high = self._settle(low, finite, -1), self._settle(high, finite, +1)
                if unknown.any():
                    low, high = np.where(unknown, self.searched_ends(finite), (low, high))
        unbounded = xp.isinf(limit)
        return xp.where(unbounded, -limit, low), xp.where(unbounded, limit, high)

    def searched_ends(self, threshold: Array) -> tuple[Array, Array]:
        start, lowest = self._best_guess
        if (lowest > threshold).any():
            start = np.where(lowest > threshold, self._bottom[0], start)
            lowest = self._at(start)
        low, high = (
            _edge(lambda y: self._at(y) <= threshold, start, direction, _WIDE_STEP)[1]
            for direction in (-1, +1)
        )
        # An empty interval has its ends just crossed, where a rounding allowance can reopen it.
        empty = lowest > threshold
        ends = np.where(empty, (high, low), (low, high))
        low, high = np.where(np.isnan(self.raw(start)), np.nan, ends)
        return low, high

    def tails(self, y: Array) -> tuple[Array, Array]:
        scores = self.raw(y)
        return self._tail(y, scores, -1), self._tail(y, scores, +1)

    def tail_end(self, threshold: Array, direction: int) -> Array:
        """Return the end of the half-line on which one tail's score is at or below a threshold."""
        limit, centre = nudge_up(threshold), self._fold[0]

        def inside(y: Array) -> Array:
            return self._tail(y, self._at(y), direction) <= limit

        outward = inside(centre)
        heading = np.where(outward, direction, -direction)
        last, beyond = _edge(lambda y: inside(y) == outward, centre, heading, _WIDE_STEP)
        return np.where(outward, beyond, last)

    def _tail(self, y: Array, scores: Array, direction: int) -> Array:
        """Keep one arm of the score's V, and flip the other down to make it monotone."""
        centre, lowest, is_signed = self._fold
        rise = np.where(is_signed, np.abs(scores - lowest), np.maximum(scores - lowest, 0))
        return lowest + np.where(y * direction >= centre * direction, rise, -rise)

    def raw(self, y: Array) -> Array:
        return np.asarray(self._score(read_only(self._nearest(y))), float).reshape(self._shape)

    def _at(self, y: Array) -> Array:
        scores = self.raw(y)
        return np.where(np.isnan(scores), np.inf, scores)

    def _settle(self, end: Array, threshold: Array, direction: int) -> Array:
        """Move an end from a formula outward, to the first float that the score rejects."""
        start = np.nan_to_num(end)
        moved = _edge(lambda y: self._at(y) <= threshold, start, direction, _FINE_STEP)[1]
        return np.where(np.isinf(end), end, moved)

    @cached_property
    def _best_guess(self) -> tuple[Array, Array]:
        if is_traced(self._y_pred):
            raise TypeError(
                "The ends of this score are found by a search, which cannot be traced. Register "
                "it with interval=, use both sides, or predict outside jit."
            )
        y_pred = np.asarray(self._y_pred, float)
        if y_pred.shape == self._shape:
            return self._nearest(y_pred), self._at(y_pred)
        columns = [*as_columns(y_pred).T, as_columns(y_pred).mean(axis=1)]
        best = self._nearest(np.broadcast_to(columns[0], self._shape[::-1]).T)
        lowest = self._at(best)
        for column in columns[1:]:
            best, lowest = self._better(best, lowest, np.broadcast_to(column, best.T.shape).T)
        return best, lowest

    @cached_property
    def _bottom(self) -> tuple[Array, Array]:
        """The value of lowest score, which need not be any column of the prediction."""
        best, lowest = self._best_guess
        if self._centred:
            return best, lowest
        size = np.where(best == 0, 1.0, np.abs(best))
        for octave in range(_OCTAVES, -_OCTAVES, -1):
            for trial in (best + size * 2.0**octave, best - size * 2.0**octave):
                best, lowest = self._better(best, lowest, trial)
        return best, lowest

    @cached_property
    def _fold(self) -> tuple[Array, Array, Array]:
        """Where the tails part, the score there, and whether it is signed and so has no bottom."""
        (guess, own), (bottom, lowest) = self._best_guess, self._bottom
        if self._centred:
            return guess, own, np.array(True)
        is_signed = lowest < np.minimum(own, 0)
        for further in 2.0**-20, 1.0:
            if is_signed.any():
                is_signed &= ~(self.raw(bottom + further * (bottom - guess)) > lowest)
        return np.where(is_signed, guess, bottom), np.where(is_signed, own, lowest), is_signed

    def _better(self, best: Array, lowest: Array, trial: Array) -> tuple[Array, Array]:
        scores = self._at(trial)
        return np.where(scores < lowest, self._nearest(trial), best), np.minimum(scores, lowest)


def _edge(
    holds: Callable[[Array], Array], start: Array, direction: Array, first_step: int
) -> tuple[Array, Array]:
    """Return the last float that holds, walking from `start`, and the first that does not.

    The walk counts floats instead of measuring distance, so it is the same at every scale. Its
    step doubles until a trial fails, and from then on it bisects.
    """
    inner = to_count(start * direction)
    outer = np.full_like(inner, to_count(np.array(np.inf)))
    step = np.full_like(inner, first_step)
    while (stride := np.minimum(step, (outer - inner) >> 1)).any():
        trial = inner + stride
        held = holds(from_count(trial) * direction) | (stride == 0)
        inner, outer = np.where(held, trial, inner), np.where(held, outer, trial)
        step = stride << 1
    return from_count(inner) * direction, from_count(outer) * direction
