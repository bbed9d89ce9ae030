"""Scores that read a label's probability directly: LAC and the margin."""

import bisect
from functools import lru_cache
from typing import ClassVar, final

import numpy as np

from conformal._arrays import namespace, pick, widest
from conformal._backends import backend_of
from conformal._inputs.schema import InputKind
from conformal._kernels import compiled
from conformal._kernels.rounding import Rounding
from conformal._typing import Array, Widener
from conformal.scores._base import ClassificationScore, ScoreTags
from conformal.scores._registry import built_in


class UnitScaleScore(ClassificationScore):
    """A built-in score that moves by about as much as its inputs do."""

    input: ClassVar[InputKind] = "probabilities"
    score_tags: ClassVar[ScoreTags] = ScoreTags(verified=True)

    def score(self, y_pred: Array, y_true: Array, u: Array) -> Array:
        return pick(self.score_all(y_pred, u), y_true)

    def threshold_widener(self, rounding: Rounding, y_pred: Array, u: Array) -> Widener:
        def widen(threshold: Array) -> Array:
            size = namespace(threshold).clip(abs(threshold), 1, 1e30)  # finite, for -inf's sake
            return threshold + rounding.inputs + rounding.arithmetic * size

        return widen


@built_in("lac")
@final
class LAC(UnitScaleScore):
    """1 - p: the least ambiguous classifier of Sadinle, Lei and Wasserman (2019).

    >>> LAC()([[0.75, 0.25]], [1])
    array([0.75])
    """

    def score(self, y_pred: Array, y_true: Array, u: Array) -> Array:
        return self.score_all(pick(y_pred, y_true), u)

    def score_all(self, y_pred: Array, u: Array) -> Array:
        return 1 - widest(y_pred)

    def select_labels(self, y_pred: Array, threshold: Array, u: Array) -> Array | None:
        if not backend_of(y_pred).is_numpy or threshold.size > 1:
            return None
        return y_pred >= _least_probability(threshold.item(), y_pred.dtype)

    def __conformal_formula__(self) -> bytes:
        return compiled.LAC

    def winner_confidence(self, y_pred: Array, lowest_score: Array) -> Array:
        return widest(namespace(y_pred).max(y_pred, axis=1))

    def threshold_widener(self, rounding: Rounding, y_pred: Array, u: Array) -> Widener:
        # A small probability has a small error. A flat allowance would let in every rare class.
        def widen(threshold: Array) -> Array:
            xp = namespace(threshold)
            p = xp.clip(1 - threshold, 1e-30, 1)
            return threshold + rounding.inputs * p * (1 - xp.log(p)) + rounding.arithmetic

        return widen


@built_in("margin")
@final
class Margin(UnitScaleScore):
    """The largest probability of any other class, minus p.

    >>> Margin()([[0.75, 0.25], [0.75, 0.25]], [0, 1])
    array([-0.5,  0.5])
    """

    score_tags: ClassVar[ScoreTags] = ScoreTags(verified=True, is_margin=True)

    def score_all(self, y_pred: Array, u: Array) -> Array:
        return widest(largest_other(y_pred)) - widest(y_pred)


def largest_other(values: Array) -> Array:
    """Return, for each entry, the largest of the other entries in its row."""
    backend = backend_of(values)
    xp, is_first = backend.xp, backend.arange(values.shape[1]) == values.argmax(axis=1)[:, None]
    second = xp.max(xp.where(is_first, -xp.inf, values), axis=1, keepdims=True)
    return xp.where(is_first, second, xp.max(values, axis=1, keepdims=True))


@lru_cache(maxsize=64)
def _least_probability(threshold: float, dtype: np.dtype[np.floating]) -> Array:
    """Return the smallest float whose LAC score is at or below the threshold."""
    integer = np.dtype(f"u{dtype.itemsize}").type

    def from_bits(bits: int) -> Array:
        return integer(bits).view(dtype)

    # Floats that are not negative are in the order of their bits.
    candidates = range(int(dtype.type(2).view(integer)))
    first = bisect.bisect_left(
        candidates, True, key=lambda bits: 1 - float(from_bits(bits)) <= threshold
    )
    return from_bits(first)
