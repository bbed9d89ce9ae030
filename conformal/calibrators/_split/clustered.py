"""Thresholds that like classes share."""

from functools import cached_property
from typing import Any

import numpy as np

from conformal._stats.sorted_scores import SortedScores
from conformal._typing import Array
from conformal.calibrators._split.cells import Cells
from conformal.calibrators._split.clustering import cluster_classes
from conformal.calibrators._split.quantiles import Quantiles, by_cell


class ClusteredQuantiles(Quantiles):
    """Like classes share a cell, filled with the rows that the clustering did not see."""

    _column_is = "the cluster of class"

    @property
    def effective_n(self) -> float:
        return float(self._clusters[1].sum())

    @cached_property
    def cells(self) -> Cells:
        return Cells(self._clusters[0][None], int(self._clusters[0].max()) + 1)

    @cached_property
    def sorted(self) -> Any:
        scores, cells = (part[self._clusters[1]] for part in by_cell(self.data, self.cells))
        return SortedScores(scores, cells, self.cells.count)

    @cached_property
    def _cell_sizes(self) -> Any:
        # A cluster's rows are counted once, by giving each class its own.
        labels = np.asarray(self.data.labels)[self._clusters[1]]
        return np.bincount(labels, minlength=len(self._clusters[0]))[None]

    @cached_property
    def _clusters(self) -> tuple[Array, Array]:
        n_classes, seed = len(self._task.schema.classes or ()), self._task.options.seed
        return cluster_classes(
            self.data.scores, self.data.labels, n_classes, self._guarantee.alpha, seed
        )
