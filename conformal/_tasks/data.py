"""Calibration rows, once they are scores."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from conformal._arrays import stacked
from conformal._inputs.per_row import PerRow
from conformal._typing import Array

_LARGE_PART = 1 << 14


class CalibrationData(NamedTuple):
    """Labelled rows in their order, reduced to what thresholds depend on.

    Attributes:
        scores: (n,), or (n, components).
        labels: The column of each true class, where that matters.
        per_row: The arguments that came with the rows.
        suspects: The flags of `SoftRules`, until they have been judged.
        runs: If the rows came with a class axis, (m, 2) lengths of runs of them, each with a 1 if
            it starts an item. `labels` and `per_row` then have an entry for each run.
    """

    scores: Array
    labels: Array | None
    per_row: PerRow
    suspects: Array | None = None
    runs: Array | None = None

    @property
    def n_rows(self) -> int:
        return len(self.scores)

    @property
    def has_units(self) -> bool:
        return self.runs is not None or self.per_row.units is not None

    def run_lengths(self) -> Array:
        return np.ones(self.n_rows, np.intp) if self.runs is None else self.runs[:, 0]

    def unit_codes(self) -> Array:
        """Number the unit of each run."""
        if self.per_row.units is not None:
            return self.per_row.units.codes
        return np.asarray(self.runs)[:, 1].cumsum()

    def by_run(self) -> "CalibrationData":
        """Keep only the largest score of each run."""
        if self.runs is None or not self.n_rows:
            return self
        starts = self.runs[:, 0].cumsum() - self.runs[:, 0]
        return self._replace(scores=np.maximum.reduceat(self.scores, starts))

    def in_runs(self, items: Array) -> "CalibrationData":
        """Given each row's item, and `per_row` by item, keep what rows share only once."""
        scores, labels, keys = self.scores, self.labels, items
        if labels is not None:
            keys = items * (labels.max(initial=0) + 1) + labels
            order = np.argsort(keys, kind="stable")
            scores, labels, keys = scores[order], labels[order], keys[order]
        starts = np.flatnonzero(np.r_[True, keys[1:] != keys[:-1]][: len(keys)])
        runs = np.c_[np.diff(starts, append=len(keys)), np.diff(items[starts], prepend=-1) > 0]
        labels = None if labels is None else labels[starts]
        return CalibrationData(
            scores, labels, self.per_row.take(items[starts]), self.suspects, runs
        )

    @classmethod
    def join(cls, parts: Sequence["CalibrationData"]) -> "CalibrationData":
        if len(parts) == 1:
            return parts[0]

        def joined(name: str) -> Any:
            arrays = [getattr(part, name) for part in parts]
            return None if arrays[0] is None else np.concatenate(arrays)

        per_row = PerRow.join([part.per_row for part in parts])
        return cls(joined("scores"), joined("labels"), per_row, joined("suspects"), joined("runs"))


def piled(parts: tuple[CalibrationData, ...], new: CalibrationData) -> tuple[CalibrationData, ...]:
    """Append rows. Large parts are never copied, since they may fill the memory."""
    return stacked(parts, new, CalibrationData.join, lambda part: part.n_rows, _LARGE_PART)
