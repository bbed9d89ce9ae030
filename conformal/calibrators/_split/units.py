"""Split calibration where only units are exchangeable, and not the rows within one."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from conformal._arrays import as_columns, row_blocks
from conformal._stats.ranks import Target
from conformal._stats.shares import allowed_loss, share_thresholds
from conformal._stats.sorted_scores import SortedScores, WeightedScores
from conformal._tasks.data import CalibrationData
from conformal._tasks.task import Task
from conformal._typing import Array, Widener
from conformal.calibrators._split.guarantee import Guarantee
from conformal.calibrators._split.quantiles import Quantiles


class UnitQuantiles(Quantiles):
    """Each cell counts the units that have a row in it.

    The parts are never joined, since they may fill the memory. `data` has a row for each of their
    runs, with its largest score.
    """

    _counted = "calibration units"

    def __init__(
        self, task: Task[Any], guarantee: Guarantee, parts: Sequence[CalibrationData]
    ) -> None:
        runs = CalibrationData.join([part.by_run() for part in parts])
        super().__init__(task, guarantee, runs)
        self.parts, self._units = tuple(parts), runs.unit_codes()
        self.n_rows = int(np.count_nonzero(np.bincount(self._units)))

    def _scores_in(self, cells: Array, n_cells: int) -> Any:
        """`cells` has an entry for each component of each run."""
        keys = self._units.repeat(self._task.n_components) * n_cells + cells
        pairs, pair_of = np.unique(keys, return_inverse=True)
        if self._guarantee.per_unit == "all":
            largest = np.full(len(pairs), -np.inf)
            np.maximum.at(largest, pair_of, self.data.scores.ravel())
            return SortedScores(largest, pairs % n_cells, n_cells)
        lengths = np.concatenate([part.run_lengths() for part in self.parts])
        shares = 1 / np.bincount(pair_of, lengths.repeat(self._task.n_components))[pair_of]
        cells, shares = cells.reshape(len(lengths), -1), shares.reshape(len(lengths), -1)
        return _Shares(self.parts, cells, shares, np.bincount(pairs % n_cells, minlength=n_cells))

    def _thresholds(self, target: Target) -> Array:
        return self.sorted.thresholds(target)


class _Shares:
    """Answers as `SortedScores` does, for scores that each weigh their share of their unit."""

    def __init__(
        self, parts: Sequence[CalibrationData], cells: Array, shares: Array, sizes: Array
    ) -> None:
        self._parts, self._cells, self._shares, self.sizes = parts, cells, shares, sizes

    def thresholds(self, target: Target) -> Array:
        n_rows = sum(part.n_rows for part in self._parts)
        allowed = allowed_loss(target.alpha / target.shares, self.sizes)
        return share_thresholds(self._blocks, allowed, n_rows)

    def n_as_strange(self, scores: Array, cells: Array, widen: None) -> Array:
        """Sum the shares at or above one score for each cell, in one pass."""
        blocks = self._blocks()
        return sum(
            np.bincount(at, shares * (own >= scores[at]), len(cells)) for own, at, shares in blocks
        )

    def p_values(
        self, scores: Array, cells: Array, weights: Array, shares: int, widen: Widener | None
    ) -> Array:
        # A sum of shares that should equal alpha must not lie a last bit above it.
        return self._sorted.p_values(scores, cells, weights, shares, widen).round(12)

    @cached_property
    def _sorted(self) -> WeightedScores:
        scores, cells, shares = map(np.concatenate, zip(*self._blocks(), strict=True))
        return WeightedScores(scores, cells, len(self.sizes), shares)

    def _blocks(self) -> Iterator[tuple[Array, Array, Array]]:
        first = 0
        for part in self._parts:
            stops = part.run_lengths().cumsum()
            for rows in row_blocks(part.n_rows, 32 * self._cells.shape[1]):
                low, high = np.searchsorted(stops, [rows.start, rows.stop - 1], "right")
                lengths = np.diff(stops[low : high + 1].clip(max=rows.stop), prepend=rows.start)
                runs = slice(first + low, first + high + 1)
                yield (
                    as_columns(part.scores[rows]).ravel(),
                    self._cells[runs].repeat(lengths, axis=0).ravel(),
                    self._shares[runs].repeat(lengths, axis=0).ravel(),
                )
            first += len(stops)
