"""Ellipsoids around predictions of several outputs."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from conformal._arrays import as_columns, to_numpy
from conformal._inputs.finite import Finite
from conformal._inputs.frames import names_of
from conformal._results.base import Result, fill
from conformal._results.basis import Basis
from conformal._results.ends import comparable
from conformal._results.measures import Measures
from conformal._typing import Array, ArrayLike, BoolArray, FloatArray


class Ellipsoids(Result):
    """For each row, the points whose Mahalanobis distance from its center is at most the radius.

    Args:
        center: (n, d) points.
        covariance: (d, d), for all rows. It must be positive definite.
        radius: One number for all rows.
        alpha: The miscoverage level.
        n_calibration: The number of calibration rows.
        names: Those of the outputs, by which the columns of a frame of true values are matched.

    Attributes:
        center: As above.

    >>> Ellipsoids([[0, 0]], [[4, 0], [0, 1]], 1).contains([[1.9, 0]])
    array([ True])
    """

    __match_args__ = ("center", "covariance", "radius")
    _row_fields = ("center",)

    center: FloatArray

    def __init__(
        self,
        center: ArrayLike,
        covariance: ArrayLike,
        radius: float,
        *,
        alpha: float | None = None,
        n_calibration: int | None = None,
        names: Sequence[Any] | None = None,
    ) -> None:
        points = as_columns(Finite.read(center, "center").values)
        matrix = as_columns(Finite.read(covariance, "covariance").values)
        if points.ndim != 2 or matrix.shape != (points.shape[1],) * 2 or not radius >= 0:
            raise ValueError(
                f"center has shape {points.shape}, covariance {matrix.shape}, and the radius is "
                f"{radius}. Pass (n, d), (d, d) and a number that is not negative."
            )
        outputs = None, names_of(center) if names is None else tuple(names), False
        ellipsoid = float(radius), tuple(map(tuple, matrix.tolist()))
        basis = Basis(alpha, n_calibration, output_names=outputs, ellipsoid=ellipsoid)
        fill(self, basis, center=points)

    @property
    def covariance(self) -> FloatArray:
        """(d, d), which gives all the ellipsoids their shape."""
        return np.array(self._basis.ellipsoid[1])

    @property
    def radius(self) -> float:
        """The largest Mahalanobis distance that is inside."""
        return float(self._basis.ellipsoid[0])

    @property
    def lower(self) -> FloatArray:
        """(n, d) lower ends of the box around each ellipsoid."""
        return self.center - self.radius * self._deviations

    @property
    def upper(self) -> FloatArray:
        """Its upper ends."""
        return self.center + self.radius * self._deviations

    @property
    def volume(self) -> FloatArray:
        """That of each ellipsoid, which is the same for all."""
        half = len(self._deviations) / 2
        with np.errstate(divide="ignore", over="ignore"):
            logs = np.log(self.radius * self._deviations * np.diag(self._root)).sum()
            return np.full(
                len(self), np.exp(logs + half * math.log(math.pi) - math.lgamma(half + 1))
            )

    def distance(self, y: ArrayLike) -> FloatArray:
        """Measure how far true values are from the centers.

        Args:
            y: (n, d) true values.

        Returns:
            The Mahalanobis distance of each row.
        """
        from scipy.linalg import solve_triangular

        center = self.center[:, 0] if self.center.shape[1] == 1 else self.center
        values = to_numpy(comparable(y, self._basis.output_names, center)[0])
        errors = as_columns(values - to_numpy(center)) / self._deviations
        whitened = solve_triangular(self._root, errors.T, lower=True)
        return np.asarray(np.linalg.norm(whitened, axis=0))

    def contains(self, y: ArrayLike) -> BoolArray:
        """Check the ellipsoids against the truth.

        Args:
            y: (n, d) true values.

        Returns:
            One boolean a row.
        """
        return self.distance(y) <= self.radius

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        raise TypeError("Ellipsoids are no array. Use center, or lower and upper for their boxes.")

    def __conformal_measures__(self) -> Measures[Any]:
        return _EllipsoidMeasures(self, self._basis, None)

    @property
    def _deviations(self) -> FloatArray:
        return np.sqrt(np.diag(self.covariance))

    @property
    def _root(self) -> Array:
        """That of the correlations, which stay well conditioned whatever the outputs' scales."""
        return np.linalg.cholesky(self.covariance / np.outer(self._deviations, self._deviations))

    def _columns(self) -> dict[Any, Array]:
        parts = {"center": self.center, "lower": self.lower, "upper": self.upper}
        outputs = range(self.center.shape[1])
        return {f"{name}_{j}": part[:, j] for j in outputs for name, part in parts.items()}

    def _describe(self, row: int) -> str:
        center = ", ".join(f"{value:.6g}" for value in self.center[row])
        return f"within {self.radius:.4g} of ({center})"


class _EllipsoidMeasures(Measures[Ellipsoids]):
    def covered(self, y_true: ArrayLike) -> Array:
        return self.result.contains(y_true)[:, None]

    def sizes(self) -> Array:
        return self.result.volume

    def is_empty(self) -> Array:
        return np.zeros(len(self.result), bool)

    def is_everything(self) -> Array:
        return np.full(len(self.result), self.result.radius == np.inf)
