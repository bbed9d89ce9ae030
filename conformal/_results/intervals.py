"""Intervals of real values."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from conformal._arrays import as_columns, namespace, to_numpy
from conformal._results.base import Result, fill
from conformal._results.basis import Basis
from conformal._results.ends import comparable, read_ends
from conformal._results.measures import Measures, in_fifths
from conformal._stats.winkler import interval_scores
from conformal._typing import Array, ArrayLike, BoolArray, FloatArray


class Intervals(Result):
    """A closed interval for each row, or for each of a row's d outputs.

    Args:
        lower: (n,) or (n, d) lower ends.
        upper: The upper ends, likewise.
        alpha: The miscoverage level.
        n_calibration: The number of calibration rows.
        names: Those of several outputs, by which the columns of a frame of true values are matched.

    Attributes:
        lower: As above. NaN where a traced row failed the input checks.
        upper: Likewise.
    """

    __match_args__ = ("lower", "upper")
    _row_fields = ("lower", "upper")

    lower: FloatArray
    upper: FloatArray

    def __init__(
        self,
        lower: ArrayLike,
        upper: ArrayLike,
        *,
        alpha: float | None = None,
        n_calibration: int | None = None,
        names: Sequence[Any] | None = None,
    ) -> None:
        lower, upper, own_names = read_ends(lower, upper)
        names = own_names if names is None else tuple(names)
        fill(
            self,
            Basis(alpha, n_calibration, output_names=(None, names, False)),
            lower=lower,
            upper=upper,
        )

    @property
    def width(self) -> FloatArray:
        """The length of each interval: 0 if it is empty."""
        xp = namespace(self.lower)
        with np.errstate(invalid="ignore"):
            width: FloatArray = xp.where(self.is_empty, 0, self.upper - self.lower)
        return width

    @property
    def volume(self) -> FloatArray:
        """The product of each row's widths: 0 if any is 0."""
        xp, widths = namespace(self.lower), as_columns(self.width)
        with np.errstate(over="ignore"):
            volume: FloatArray = xp.prod(
                xp.where((widths == 0).any(axis=1)[:, None], 0, widths), axis=1
            )
        return volume

    @property
    def is_empty(self) -> BoolArray:
        """Whether the ends have crossed, so that no value is inside."""
        unreachable: BoolArray = (self.lower == np.inf) | (self.upper == -np.inf)
        return unreachable | (self.lower > self.upper)

    def contains(self, y: ArrayLike) -> BoolArray:
        """Check the intervals against the truth.

        Args:
            y: The true values, in the shape of `lower`.

        Returns:
            Booleans in that shape, true where the interval holds its value.
        """
        values, lower, upper = comparable(y, self._basis.output_names, self.lower, self.upper)
        return (lower <= values) & (values <= upper)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.stack([to_numpy(self.lower), to_numpy(self.upper)], axis=-1, dtype=dtype)

    def __conformal_measures__(self) -> Measures[Any]:
        return _IntervalMeasures(self, self._basis, self._groups)

    def _columns(self) -> dict[Any, Array]:
        ends = {"lower": self.lower, "upper": self.upper}
        if self.lower.ndim == 1:
            return ends
        return {f"{end}_{j}": ends[end][:, j] for j in range(self.lower.shape[1]) for end in ends}

    def _describe(self, row: int) -> str:
        ends = zip(*(to_numpy(end[row]).ravel() for end in (self.lower, self.upper)), strict=True)
        return " x ".join("empty" if a > b else f"[{a:.6g}, {b:.6g}]" for a, b in ends)


class _IntervalMeasures(Measures[Intervals]):
    def covered(self, y_true: ArrayLike) -> Array:
        inside = as_columns(to_numpy(self.result.contains(y_true)))
        return inside.all(axis=1, keepdims=True) if self.basis.joint else inside

    def sizes(self) -> Array:
        return as_columns(to_numpy(self.result.width).astype(float)).mean(axis=1)

    def is_empty(self) -> Array:
        return as_columns(to_numpy(self.result.is_empty)).any(axis=1)

    def mean_size(self, y_true: ArrayLike) -> float:
        if not self._side:
            return super().mean_size(y_true)
        return float(np.abs(self._margins(y_true)).mean())

    def is_everything(self) -> Array:
        return super().is_everything() if not self._side else (self._bounds == np.inf).any(axis=1)

    def own_figures(self, y_true: ArrayLike, alpha: float) -> dict[str, Any]:
        y, lower, upper = self._comparable(y_true)
        scores = interval_scores(lower, upper, y, alpha, self._side)
        return {"interval_score": float(scores.mean()), "side": self._side}

    def _binned_sizes(self) -> tuple[Array, Array]:
        if not self._side:
            return super()._binned_sizes()
        bounds = self._bounds.mean(axis=1)
        return bounds if self._side == "upper" else -bounds, in_fifths(bounds)

    @cached_property
    def _side(self) -> str | None:
        """The end that is bounded, if only one is. Intervals built by hand do not say."""
        if self.basis.side:
            return self.basis.side
        has_lower = (self.result.lower > -np.inf).any()
        has_upper = (self.result.upper < np.inf).any()
        return None if has_lower == has_upper else "upper" if has_upper else "lower"

    @property
    def _bounds(self) -> Array:
        """One-sided bounds, with the sign that makes a larger one looser."""
        bounds = self.result.upper if self._side == "upper" else -self.result.lower
        return as_columns(to_numpy(bounds).astype(float))

    def _margins(self, y_true: ArrayLike) -> Array:
        y, lower, upper = self._comparable(y_true)
        return upper - y if self._side == "upper" else y - lower

    def _comparable(self, y_true: ArrayLike) -> list[Array]:
        ends = self.result.lower, self.result.upper
        return [to_numpy(array) for array in comparable(y_true, self.basis.output_names, *ends)]
