"""The base of scores that measure how far a value lies outside a predicted band."""

import math
from abc import abstractmethod
from typing import ClassVar, NamedTuple

from conformal._arrays import namespace
from conformal._inputs.schema import InputKind
from conformal._kernels.rounding import nudge_up
from conformal._typing import Array
from conformal.scores._base import RegressionScore


class Band(NamedTuple):
    """What a model expects of a value. Each array has the shape of `y_true`.

    Attributes:
        low: Distances below are taken from here.
        high: Distances above are taken from here. For a point prediction, it is `low` again.
        scale: The positive unit of those distances, if they have one.
    """

    low: Array
    high: Array
    scale: Array | None = None


class BandScore(RegressionScore):
    """max(low - y, y - high) / scale. Write only `predicted_band`.

    Both tails and both ends then follow by formula, so it is fast and works under `jax.jit`.
    """

    input: ClassVar[InputKind] = "points"

    @abstractmethod
    def predicted_band(self, y_pred: Array) -> Band:
        """Read a band from the model's outputs.

        Args:
            y_pred: A block of checked, read-only rows.

        Returns:
            The band of each row.
        """

    def score(self, y_pred: Array, y_true: Array, u: Array) -> Array:
        band, xp = _band_of(self, y_pred), namespace(y_pred)
        if band.low is band.high:
            return _in_units(band, xp.abs(y_true - band.high))
        return _in_units(band, xp.maximum(band.low - y_true, y_true - band.high))

    def score_tails(self, y_pred: Array, y_true: Array, u: Array) -> tuple[Array, Array]:
        band = _band_of(self, y_pred)
        return _in_units(band, band.low - y_true), _in_units(band, y_true - band.high)

    def tail_end(self, y_pred: Array, threshold: Array, u: Array, sign: int) -> Array:
        band = _band_of(self, y_pred)
        # The last addition needs no allowance: rounding never moves a sum past a float.
        reach = nudge_up(threshold) if band.scale is None else nudge_up(threshold) * band.scale
        return band.high + reach if sign > 0 else band.low - reach


def _band_of(score: BandScore, y_pred: Array) -> Band:
    """A negative scale would turn the interval inside out. As NaN, it is refused."""
    band = score.predicted_band(y_pred)
    if band.scale is None or score.score_tags.verified:
        return band
    return band._replace(scale=namespace(y_pred).where(band.scale < 0, math.nan, band.scale))


def _in_units(band: Band, distance: Array) -> Array:
    return distance if band.scale is None else distance / band.scale
