"""Thresholds under a weight for each row, for covariate shift."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from conformal._arrays import row_blocks
from conformal._errors import describe_rows, warn
from conformal._inputs.batch import Batch, Block
from conformal._results.basis import Basis
from conformal._stats.ranks import Target
from conformal._stats.sorted_scores import WeightedScores
from conformal._tasks.data import CalibrationData
from conformal._tasks.task import Task
from conformal._tasks.thresholds import Thresholds, ThresholdTable
from conformal._typing import Array
from conformal.calibrators._split.guarantee import Guarantee
from conformal.calibrators._split.quantiles import Quantiles, by_cell


class WeightedQuantiles(Quantiles):
    """Each new row has thresholds of its own. The table is for a row of mean weight."""

    def __init__(self, task: Task[Any], guarantee: Guarantee, data: CalibrationData) -> None:
        super().__init__(task, guarantee, data)
        self._weights = np.asarray(data.per_row.weights)
        if not self._weights.any():
            raise ValueError("weights are all zero. Give some calibration rows a positive weight.")

    @cached_property
    def effective_n(self) -> float:
        weights = self._weights / self._weights.max()
        return float(weights.sum() ** 2 / (weights**2).sum())

    def at(self, alpha: float) -> Thresholds:
        cells, levels = self.cells.spread(np.arange(self.cells.count)), self._class_levels(alpha)
        # Weighted thresholds only compare p-values with alpha, so it may be one for each class.
        own: Any = alpha if levels is None else np.array(levels)
        return _ByWeight(self.sorted, cells, self.target(own), self.table(alpha), self.effective_n)

    @cached_property
    def sorted(self) -> Any:
        weights = self._weights.repeat(self._task.n_components)
        return WeightedScores(*by_cell(self.data, self.cells), self.cells.count, weights)

    @cached_property
    def _cell_sizes(self) -> Any:
        cells = by_cell(self.data, self.cells)[1]
        weights = (self._weights / self._weights.max()).repeat(self._task.n_components)
        total, squares = (np.bincount(cells, weights**k, self.cells.count) for k in (1, 2))
        return self._by_group_and_class(total**2 / np.where(squares > 0, squares, 1))

    def _thresholds(self, target: Target) -> Array:
        mean = (self._weights / self._weights.max()).mean() * self._weights.max()
        return self.sorted.weighted_thresholds(target, np.arange(self.cells.count), mean)

    def _is_short(self, thresholds: Array, alpha: float) -> Array:
        return np.isinf(thresholds)

    def _n_infinite(self) -> tuple[Array, Array]:
        cells, sizes = np.arange(self.cells.count), np.ravel(self._cell_sizes)
        shares = self.sorted.p_values(np.full(len(cells), np.inf), cells, 0.0, 1, None)
        return shares * sizes, sizes


class _ByWeight(NamedTuple):
    scores: WeightedScores
    cells: Array
    target: Target
    usual: ThresholdTable
    effective_n: float

    @property
    def basis(self) -> Basis:
        return self.usual.basis

    def admit(self, batch: Batch) -> Batch:
        batch = self.usual.admit(batch.on_host("predict with weights"))
        heavy = np.zeros(batch.n_rows, bool)
        for rows in row_blocks(batch.n_rows, 8 * self.cells[[0]].size):
            groups, weights = self._groups_and_weights(batch.per_row.take(rows))
            unbounded = self.scores.is_unbounded(self.target, self.cells[groups], weights)
            heavy[rows] = (unbounded & np.isfinite(self.usual.values[groups])).any(axis=1)
        if heavy.any():
            warn(
                f"The weight is so large in {describe_rows(heavy)} that the threshold is infinite: "
                f"the calibration rows (effective size {self.effective_n:.0f}) say too "
                "little about them. Add calibration rows from that region, or raise alpha."
            )
        return batch

    def of(self, block: Block) -> Array:
        groups, weights = self._groups_and_weights(block.per_row)
        return self.scores.weighted_thresholds(self.target, self.cells[groups], weights)

    def _groups_and_weights(self, per_row: Any) -> tuple[Array, Array]:
        return [0] if per_row.groups is None else per_row.groups.codes, per_row.weights[:, None]
