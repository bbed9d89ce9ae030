"""Outer and inner bounding boxes."""

from typing import Any, cast

import numpy as np

from conformal._arrays import to_numpy
from conformal._results.base import Basis, Measures, Result, fill
from conformal._results.ends import comparable, read_ends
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
        outer, inner = read_ends(outer, inner)
        if outer.shape[1:] != (4,):
            raise ValueError(f"Boxes must have shape (n, 4), not {outer.shape}.")
        fill(self, Basis(alpha, n_calibration), outer=outer, inner=inner)

    def contains(self, y: ArrayLike) -> BoolArray:
        """Check the outer boxes against the truth.

        Args:
            y: The (n, 4) true boxes.

        Returns:
            (n,) booleans, true where the outer box holds its true box.
        """
        true, outer = comparable(y, self.outer)
        inside = (outer[..., :2] <= true[..., :2]) & (true[..., 2:] <= outer[..., 2:])
        return cast(BoolArray, inside.all(axis=-1))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.outer, dtype, copy=copy)

    def __conformal_measures__(self) -> Measures[Any]:
        return _BoxMeasures(self, self._basis)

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
        true, outer = map(to_numpy, comparable(y_true, self.result.outer))
        sides = np.hstack([outer[:, :2] <= true[:, :2], true[:, 2:] <= outer[:, 2:]])
        return sides.all(axis=1, keepdims=True) if self.basis.joint else sides

    def sizes(self) -> Array:
        outer = to_numpy(self.result.outer).astype(float)
        sides = outer[:, 2:] - outer[:, :2]
        return np.where((sides > 0).all(axis=1, keepdims=True), sides, 0).prod(axis=1)

    def is_empty(self) -> Array:
        outer = to_numpy(self.result.outer)
        return (outer[:, :2] > outer[:, 2:]).any(axis=1)
