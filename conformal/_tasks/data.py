"""Calibration rows, once they are scores."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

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
    """

    scores: Array
    labels: Array | None
    per_row: PerRow
    suspects: Array | None = None

    @property
    def n_rows(self) -> int:
        return len(self.scores)

    @classmethod
    def join(cls, parts: Sequence["CalibrationData"]) -> "CalibrationData":
        if len(parts) == 1:
            return parts[0]

        def joined(name: str) -> Any:
            arrays = [getattr(part, name) for part in parts]
            return None if arrays[0] is None else np.concatenate(arrays)

        per_row = PerRow.join([part.per_row for part in parts])
        return cls(joined("scores"), joined("labels"), per_row, joined("suspects"))


def piled(parts: tuple[CalibrationData, ...], new: CalibrationData) -> tuple[CalibrationData, ...]:
    """Append rows. Small parts of like size are joined, so that there are never many."""
    while parts and parts[-1].n_rows <= min(2 * new.n_rows, _LARGE_PART):
        parts, new = parts[:-1], CalibrationData.join([parts[-1], new])
    return (*parts, new)
