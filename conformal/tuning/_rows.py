"""Labelled rows, read once and then split at random."""

from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from conformal import metrics
from conformal._inputs.containers import Numbers, as_numbers, take_rows
from conformal._inputs.labels import ABSENT
from conformal._inputs.per_row import NOTHING_PER_ROW, PerRow
from conformal._options import Level, Options
from conformal._results.base import Result
from conformal._tasks.spec import converted_once
from conformal._typing import Array, ArrayLike
from conformal.calibrators._split.calibrator import Calibrator

Objective: TypeAlias = Literal["size", "adaptivity"]

# The coverage of a smaller bin of sizes is mostly noise.
_ROWS_A_BIN = 30


class Splitting(Options):
    seed: NonNegativeInt
    n_splits: PositiveInt = 1
    share: Level = 0.5
    objective: Objective = "size"


class LabelledRows(NamedTuple):
    """Checked rows, in a form whose subsets all read alike."""

    y_pred: Numbers
    y_true: Any
    options: dict[str, Any]
    shares: int
    per_row: PerRow = NOTHING_PER_ROW

    @classmethod
    def read(cls, calibrator: Calibrator, y_pred: ArrayLike, y_true: ArrayLike) -> "LabelledRows":
        spec = calibrator.__conformal_core__().spec
        for name in "class_axis", "ignore_label":
            if getattr(spec.options, name) is not None:
                raise ValueError(
                    f"compare and tune split independent rows, so they do not support {name}. Fit "
                    "each candidate on some units, and evaluate it on others."
                )
        numbers, y_true = spec.read(y_pred), converted_once(y_true)
        # On all the rows first, so that an error names them as the user numbers them.
        task, data = spec.calibrate(numbers, y_true)
        classes = task.schema.classes
        if classes is None:
            return cls(numbers, as_numbers(y_true, "y_true"), {}, task.shares)
        labels = classes.array[np.maximum(data.labels, 0)]
        if spec.options.absent_label is not None:
            labels = np.where(
                data.labels == ABSENT, spec.options.absent_label, labels.astype(object)
            )
        return cls(numbers, labels, {"classes": classes.array}, 1)

    def split(self, share: float, rng: np.random.Generator) -> list["LabelledRows"]:
        order = rng.permutation(len(self.y_pred.values))
        return [
            self._replace(
                y_pred=take_rows(self.y_pred, rows),
                y_true=take_rows(self.y_true, rows),
                per_row=self.per_row.take(rows),
            )
            for rows in np.split(order, [round(share * len(order))])
        ]

    def result(self, calibrator: Calibrator, new: "LabelledRows") -> Any:
        return calibrator.fit(self.y_pred, self.y_true).predict(new.y_pred)


def rates_by_size(result: Result, y_true: ArrayLike) -> Array:
    parts = metrics.coverage_by_size(result, y_true).values()
    enough = min(_ROWS_A_BIN, max(part.n for part in parts))
    return np.array([part.rate for part in parts if part.n >= enough])
