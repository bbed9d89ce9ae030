"""Calibration scores sorted within cells, for thresholds and p-values by look-up."""

from functools import cached_property

import numpy as np

from conformal._stats.ranks import Target, p_value
from conformal._stats.search import first_true
from conformal._typing import Array, Widener


class SortedScores:
    """The scores of all cells in one array, each cell ascending and closed by +inf.

    That last entry is the test row's own place, so rank n + 1 needs no special case.
    """

    def __init__(self, scores: Array, cells: Array, n_cells: int) -> None:
        self._arrange(scores, cells, n_cells, np.argsort(scores))

    def thresholds(self, target: Target) -> Array:
        return self.of_rank(target.rank(self.sizes))

    def of_rank(self, ranks: Array) -> Array:
        """Return each cell's score of a rank: -inf below the first, and +inf beyond the last."""
        places = self._starts + np.clip(ranks - 1, 0, self.sizes)
        return np.where(ranks < 1, -np.inf, self._scores[places])

    def of_cell(self, cell: int) -> Array:
        return self._scores[self._starts[cell] : self._ends[cell]]

    def n_as_strange(self, scores: Array, cells: Array, widen: Widener | None) -> Array:
        return self._ends[cells] - self._places(scores, cells, widen)

    def p_values(
        self, scores: Array, cells: Array, weights: Array, shares: int, widen: Widener | None
    ) -> Array:
        as_strange = self.n_as_strange(scores, cells, widen)
        return np.minimum(p_value(as_strange, self.sizes[cells], shares), 1.0)

    def _arrange(
        self, scores: Array, cells: Array, n_cells: int, order: Array
    ) -> tuple[Array, ...]:
        """Return the rows in the order that they are stored in, and their places."""
        # NumPy sorts 16-bit keys by radix, so many cells cost little more than one.
        keys = cells[order].astype(np.min_scalar_type(n_cells))
        order = order[np.argsort(keys, kind="stable")]
        self.sizes = np.bincount(cells, minlength=n_cells)
        self._ends = np.cumsum(self.sizes + 1) - 1
        self._starts = self._ends - self.sizes
        places = np.arange(len(scores)) + np.repeat(np.arange(n_cells), self.sizes)
        self._scores = np.full(len(scores) + n_cells, np.inf)
        self._scores[places] = scores[order]
        return order, places

    def _places(self, scores: Array, cells: Array, widen: Widener | None) -> Array:
        """Return the first place in each score's cell that is at or above it."""
        if len(self.sizes) == 1 and widen is None:
            return np.minimum(np.searchsorted(self._scores, scores), self._ends[0])
        widened = widen or (lambda threshold: threshold)
        starts = np.broadcast_to(self._starts[cells], scores.shape)
        return first_true(
            lambda place: widened(self._scores[place]) >= scores, starts, self._ends[cells]
        )


class TwoRuns(SortedScores):
    """Two sets of sorted scores with the same cells, searched as if they were one."""

    def __init__(self, many: SortedScores, few: SortedScores) -> None:
        self._many, self._few, self.sizes = many, few, many.sizes + few.sizes

    def of_rank(self, ranks: Array) -> Array:
        many, few = self._many, self._few
        n_of_few = first_true(lambda n: few.of_rank(n + 1) >= many.of_rank(ranks - n), 0, few.sizes)
        return np.maximum(many.of_rank(ranks - n_of_few), few.of_rank(n_of_few))

    def of_cell(self, cell: int) -> Array:
        return np.sort(np.r_[self._many.of_cell(cell), self._few.of_cell(cell)], kind="stable")

    def n_as_strange(self, scores: Array, cells: Array, widen: Widener | None) -> Array:
        return sum(run.n_as_strange(scores, cells, widen) for run in (self._many, self._few))


class WeightedScores(SortedScores):
    """Sorted scores, each with the weight of those at or above it (Tibshirani et al., 2019)."""

    def __init__(self, scores: Array, cells: Array, n_cells: int, weights: Array) -> None:
        order, places = self._arrange(scores, cells, n_cells, np.argsort(scores, kind="stable"))
        self._tail_weights, self._units = np.zeros_like(self._scores), np.ones(n_cells)
        self._tail_weights[places] = weights[order]
        self._accumulate_weights()

    def weighted_thresholds(self, target: Target, cells: Array, weights: Array) -> Array:
        """Return the largest score whose p-value is above alpha, for test rows of these weights."""
        cells, weights = np.broadcast_arrays(cells, weights)
        ends = self._ends[cells]

        def rejected(place: Array) -> Array:
            return self._p(np.minimum(place, ends), cells, weights, target.shares) <= target.alpha

        return self._scores[first_true(rejected, self._starts[cells], ends + 1) - 1]

    def is_unbounded(self, target: Target, cells: Array, weights: Array) -> Array:
        """Whether `weighted_thresholds` is infinite, without searching for it."""
        return self._p(self._first_infinite[cells], cells, weights, target.shares) > target.alpha

    def p_values(
        self, scores: Array, cells: Array, weights: Array, shares: int, widen: Widener | None
    ) -> Array:
        return np.minimum(self._p(self._places(scores, cells, widen), cells, weights, shares), 1.0)

    @cached_property
    def _first_infinite(self) -> Array:
        return first_true(lambda place: self._scores[place] == np.inf, self._starts, self._ends)

    def _p(self, places: Array, cells: Array, weights: Array, shares: int) -> Array:
        """One expression serves sets and p-values, so that they agree to the last bit."""
        with np.errstate(over="ignore", invalid="ignore"):
            own = np.minimum(weights / self._units[cells], 1e300)
            total = own + self._tail_weights[self._starts[cells]]
            return np.where(total > 0, shares * (own + self._tail_weights[places]) / total, 1.0)

    def _accumulate_weights(self) -> None:
        """Sum from each cell's top down, in a unit that keeps equal or whole weights exact."""
        for cell in np.flatnonzero(self.sizes):
            weights = self._tail_weights[self._starts[cell] : self._ends[cell]]
            largest = weights.max()
            if largest > 0:
                equal = weights.min() == largest
                self._units[cell] = largest if equal else 2.0 ** (np.frexp(largest)[1] - 1)
                weights[::-1] = np.cumsum(weights[::-1] / self._units[cell])
