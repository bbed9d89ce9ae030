"""Thresholds under a weight for each class (Podkopaev and Ramdas, 2021)."""

from typing import Any

import numpy as np

from conformal._errors import preview, warn
from conformal._inputs.batch import Block
from conformal._tasks.data import CalibrationData
from conformal._tasks.task import Task
from conformal._tasks.thresholds import Thresholds, ThresholdTable
from conformal._typing import Array, Widener
from conformal.calibrators._split.guarantee import Guarantee
from conformal.calibrators._split.weighted import WeightedQuantiles


class ClassWeightedQuantiles(WeightedQuantiles):
    """Each row has the weight of its label. A candidate label's own weight sets its threshold.

    Attributes:
        class_shares: (groups, classes), in the population that the promise is about.
    """

    def __init__(self, task: Task[Any], guarantee: Guarantee, data: CalibrationData) -> None:
        assert task.schema.classes is not None
        self._classes, groups = task.schema.classes, data.per_row.groups
        codes = np.zeros(data.n_rows, int) if groups is None else groups.codes
        counts = np.zeros((len(groups.distinct) if groups else 1, len(self._classes)))
        np.add.at(counts, (codes, np.asarray(data.labels)), 1)
        self._by_class = guarantee.weights_of(self._classes, counts)
        self.class_shares = self._by_class * np.maximum(counts, 1)
        weights = self._by_class[codes, data.labels]
        if not weights.any():
            raise ValueError("class_weights is zero for every calibration row. Add other classes.")
        weighted = data._replace(labels=None, per_row=data.per_row._replace(weights=weights))
        super().__init__(task, guarantee, weighted)
        self.parts = (data,)

    def at(self, alpha: float) -> Thresholds:
        return self.table(alpha)

    def table(self, alpha: float) -> ThresholdTable:
        cells = np.arange(self.cells.count)[:, None]
        by_class = self.sorted.weighted_thresholds(self.target(alpha), cells, self._by_class)
        return super().table(alpha)._replace(values=by_class)

    def p_values(self, block: Block, scores: Array, columns: Array, widen: Widener | None) -> Array:
        groups = block.per_row.groups
        cells = np.zeros((1, 1), int) if groups is None else groups.codes[:, None]
        return self.sorted.p_values(scores, cells, self._by_class[cells, columns], 1, widen)

    def warn_of_shortfalls(self, alpha: float) -> None:
        is_infinite = np.isposinf(self.table(alpha).values)
        if is_infinite.all(axis=1).any():
            super().warn_of_shortfalls(alpha)
        elif is_infinite.any():
            heavy = self._classes.array[is_infinite.any(axis=0)].tolist()
            warn(
                f"The classes {preview(heavy)} have so much weight, or so few calibration rows, "
                f"that they are in every set at alpha={alpha:g}. Add rows of those classes."
            )
