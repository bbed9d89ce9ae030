"""Outer and inner bounding boxes."""

from typing import Any, cast

import numpy as np

from conformal._arrays import any_in_row, any_known, to_numpy
from conformal._errors import warn
from conformal._inputs.checks import INVERTED_BOX, describe_fault
from conformal._results.base import Result, fill
from conformal._results.basis import Basis
from conformal._results.ends import comparable, read_ends
from conformal._results.measures import Measures
from conformal._typing import Array, ArrayLike, BoolArray, FloatArray


class Boxes(Result):
    """Two boxes (x1, y1, x2, y2) for each row, each right with probability 1 - alpha or more.

    Args:
        outer: (n, 4) boxes that hold the true box.
        inner: (n, 4) boxes that lie within it. An inverted one is empty.
        alpha: The miscoverage level.
        n_calibration: The number of calibration rows.

    Attributes:
        outer: As above. NaN where a traced row failed the input checks.
        inner: Likewise.
    """

    __match_args__ = ("outer", "inner")
    _row_fields = ("outer", "inner")

    outer: FloatArray
    inner: FloatArray

    def __init__(
        self,
        outer: ArrayLike,
        inner: ArrayLike,
        *,
        alpha: float | None = None,
        n_calibration: int | None = None,
    ) -> None:
        outer, inner, names = read_ends(outer, inner)
        if outer.shape[1:] != (4,):
            raise ValueError(f"Boxes must have shape (n, 4), not {outer.shape}.")
        fill(
            self,
            Basis(alpha, n_calibration, output_names=(None, names, False)),
            outer=outer,
            inner=inner,
        )

    def contains(self, y: ArrayLike) -> BoolArray:
        """Check the outer boxes against the truth.

        Args:
            y: The (n, 4) true boxes.

        Returns:
            (n,) booleans, true where the outer box holds its true box.
        """
        true, outer = comparable(y, self._basis.output_names, self.outer)
        if any_known(inverted := any_in_row(INVERTED_BOX.flags(true.reshape(-1, 4)))):
            warn(describe_fault(INVERTED_BOX, "y", to_numpy(inverted)))
        inside = (outer[..., :2] <= true[..., :2]) & (true[..., 2:] <= outer[..., 2:])
        return cast(BoolArray, inside.all(axis=-1))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(to_numpy(self.outer), dtype, copy=copy)

    def __conformal_measures__(self) -> Measures[Any]:
        return _BoxMeasures(self, self._basis, self._groups)

    def _columns(self) -> dict[Any, Array]:
        return {
            f"{box}_{side}": getattr(self, box)[:, j]
            for box in self._row_fields
            for j, side in enumerate(("x1", "y1", "x2", "y2"))
        }

    def _describe(self, row: int) -> str:
        return ", ".join(
            f"{box} ({', '.join(f'{side:.6g}' for side in getattr(self, box)[row])})"
            for box in self._row_fields
        )


class _BoxMeasures(Measures[Boxes]):
    def covered(self, y_true: ArrayLike) -> Array:
        if self.basis.joint:
            return to_numpy(self.result.contains(y_true))[:, None]
        true, outer = map(to_numpy, comparable(y_true, self.basis.output_names, self.result.outer))
        return np.hstack([outer[:, :2] <= true[:, :2], true[:, 2:] <= outer[:, 2:]])

    def sizes(self) -> Array:
        outer = to_numpy(self.result.outer).astype(float)
        sides = outer[:, 2:] - outer[:, :2]
        return np.where((sides > 0).all(axis=1, keepdims=True), sides, 0).prod(axis=1)

    def is_empty(self) -> Array:
        outer = to_numpy(self.result.outer)
        return (outer[:, :2] > outer[:, 2:]).any(axis=1)
