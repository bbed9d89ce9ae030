"""Quantile regression with one more row whose score is arbitrarily large.

That is a linear program for each new row, but each is close to the program without it. So the
simplex method starts from that one's solution, and follows it as the new row's weight grows.
"""

from typing import NamedTuple

import numpy as np

from conformal._typing import Array

# The new row weighs this much less than it should, which picks the lowest of equally good fits.
_LIGHTER = 1e-9
_NEGLIGIBLE = 1e-9
# An infinite score stands in as this many times the largest finite one.
_HUGE = 1e6
_REWEIGHTINGS = 30


class Span:
    """Well-scaled coordinates for the span of an intercept and some columns, collinear or not."""

    def __init__(self, features: Array) -> None:
        self._centre = features[0] + (features - features[0]).mean(axis=0)
        spread = np.abs(features - self._centre).max(axis=0)
        self._unit = np.where(spread > 0, spread, np.maximum(np.abs(self._centre), 1e-300))
        _, strengths, axes = np.linalg.svd(self._standard(features), full_matrices=False)
        keep = strengths > _NEGLIGIBLE * strengths[0]
        self._axes, self._strengths = axes[keep], strengths[keep] / np.sqrt(len(features))
        self.rows = self._standard(features) @ self._axes.T / self._strengths

    def locate(self, features: Array) -> Array | None:
        """Return one row's coordinates, or None if it lies outside the span."""
        with np.errstate(all="ignore"):
            row = self._standard(features[None])[0]
            along = self._axes @ row
            is_inside = np.abs(row - along @ self._axes).max() <= 1e-7 * np.abs(row).max() < np.inf
        return along / self._strengths if is_inside else None

    def _standard(self, features: Array) -> Array:
        return np.c_[np.ones(len(features)), (features - self._centre) / self._unit]


class _Vertex(NamedTuple):
    """A fit through as many rows as there are coordinates, with its dual weights.

    Attributes:
        basis: Those rows.
        weights: Theirs, between level - 1 and level.
        sides: +1 for a row above the fit, which weighs `level`; -1 for one below; 0 in the basis.
    """

    basis: Array
    weights: Array
    sides: Array


class PinballFit:
    """The quantile regression of some scores at one level (Gibbs, Cherian and Candès, 2025)."""

    def __init__(self, rows: Array, scores: Array, level: float) -> None:
        self._rows, self._columns, self._level = rows, np.ascontiguousarray(rows.T), level
        finite = np.isfinite(scores)
        huge = _HUGE * (np.abs(scores[finite]).max(initial=0) or 1)
        self._scores, self._infinite = np.clip(scores, -huge, huge), np.sign(scores) * ~finite
        self._ordered = np.sort(scores[finite])
        start = self._first_guess()
        pull = self._columns @ np.where(start.sides > 0, level, (level - 1) * np.abs(start.sides))
        optimum = self._follow(start, -pull)
        assert optimum is not None  # without a new row, the loss is bounded below by zero
        self._optimum = optimum

    def threshold(self, row: Array) -> float:
        """Return a new row's own fitted value, or infinity if nothing holds the fit down there."""
        vertex = self._follow(self._optimum, -(self._level - _LIGHTER) * row)
        if vertex is None:
            return np.inf
        shares = np.linalg.solve(self._rows[vertex.basis].T, row)
        if abs(pull := shares @ self._infinite[vertex.basis]) > _NEGLIGIBLE:
            return float(pull * np.inf)
        scores = np.where(self._infinite[vertex.basis], 0, self._scores[vertex.basis])
        # Rounding must not take the threshold off a tie. So it goes up, or onto that very score.
        fitted, error = shares @ scores, 1e-12 * np.abs(shares).sum() * np.abs(scores).max()
        below = np.searchsorted(self._ordered, fitted + error, "right")
        is_on_one = below and self._ordered[below - 1] >= fitted - error
        return float(self._ordered[below - 1] if is_on_one else fitted + error)

    def _first_guess(self) -> _Vertex:
        """Come near by reweighted least squares, and go through the nearest independent rows."""
        from scipy.linalg import qr

        rows, scores, level = self._rows, self._scores, self._level
        residuals = scores - np.quantile(scores, level)
        floor = 1e-4 * (np.median(np.abs(residuals)) or np.abs(residuals).max() or 1)
        for _ in range(_REWEIGHTINGS):
            weights = np.where(residuals > 0, level, 1 - level) / (np.abs(residuals) + floor)
            weighted = self._columns * weights
            residuals = scores - rows @ np.linalg.lstsq(weighted @ rows, weighted @ scores)[0]
        nearness = np.maximum(floor / (np.abs(residuals) + floor), 1e-5)
        basis = qr(self._columns * nearness, mode="r", pivoting=True)[1][: rows.shape[1]]
        sides = np.where(scores > rows @ np.linalg.solve(rows[basis], scores[basis]), 1.0, -1.0)
        sides[basis] = 0
        return _Vertex(basis, np.zeros(len(basis)), sides)

    def _follow(self, start: _Vertex, change: Array) -> _Vertex | None:
        """Keep the fit optimal while the weighted sum of the rows moves by `change`."""
        rows, scores, level = self._rows, self._scores, self._level
        basis, weights, sides = (part.copy() for part in start)
        left = 1.0
        with np.errstate(divide="ignore", invalid="ignore"):
            for _ in range(100 * len(rows) + 1000):
                inverse = np.linalg.inv(rows[basis])
                rates = change @ inverse
                room = (level - (rates < 0) - weights) / rates
                room[np.abs(rates) < 1e-12] = np.inf
                out = room.argmin()
                if room[out] >= left:
                    return _Vertex(basis, weights + left * rates, sides)
                step, side = max(room[out], 0), np.sign(rates[out])
                weights, left = weights + step * rates, left - step
                # That row's weight is at its limit, so the fit tilts off it until it meets another.
                gaps = np.abs(scores - (inverse @ scores[basis]) @ self._columns)
                speeds = (-side * inverse[:, out]) @ self._columns * sides
                met = np.where(speeds > _NEGLIGIBLE, (gaps + 1e-300) / speeds, np.inf).argmin()
                if not speeds[met] > _NEGLIGIBLE:
                    return None
                weights[out] = level - (sides[met] < 0)
                sides[basis[out]], sides[met], basis[out] = side, 0, met
        raise ArithmeticError("The quantile regression does not settle. Use fewer features.")
