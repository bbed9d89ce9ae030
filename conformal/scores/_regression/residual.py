"""Regression scores that measure how far a value lies outside a predicted band."""

from typing import ClassVar, final

from pydantic import NonNegativeFloat

from conformal._arrays import positive_part
from conformal._inputs.checks import InputRule
from conformal._inputs.schema import InputKind
from conformal._typing import Array
from conformal.scores._band import Band, BandScore
from conformal.scores._base import ScoreTags
from conformal.scores._registry import built_in


class VerifiedBandScore(BandScore):
    score_tags: ClassVar[ScoreTags] = ScoreTags(verified=True)


class SignedScore(VerifiedBandScore):
    """pred - y, in the band's units. Each tail gets its own threshold."""

    def score(self, y_pred: Array, y_true: Array, u: Array) -> Array:
        return self.score_tails(y_pred, y_true, u)[0]

    @property
    def has_separate_tails(self) -> bool:
        return True

    def predicted_band(self, y_pred: Array) -> Band:
        return Band(y_pred, y_pred)


@built_in("absolute_difference")
@final
class AbsoluteDifference(VerifiedBandScore):
    """|y - pred|, which gives every row an interval of the same width."""

    def __conformal_is_absolute_error__(self) -> bool:
        return type(self) is AbsoluteDifference  # a subclass may have another band

    def predicted_band(self, y_pred: Array) -> Band:
        return Band(y_pred, y_pred)


@built_in("difference")
@final
class Difference(SignedScore):
    """pred - y. Each tail gets its own threshold, so intervals follow skew and bias."""


@built_in("relative_difference")
@final
class RelativeDifference(VerifiedBandScore):
    """|y - pred| / |pred|, for errors that grow with the prediction."""

    def predicted_band(self, y_pred: Array) -> Band:
        return Band(y_pred, y_pred, abs(y_pred))

    def input_rules(self) -> tuple[InputRule, ...]:
        advice = 'The relative score divides by it. Use "absolute_difference" or "scaled_ad".'
        return (InputRule(lambda block: block == 0, "a zero prediction", advice),)


class SpreadScore(VerifiedBandScore):
    """A score in units of the model's own estimate of its error."""

    input: ClassVar[InputKind] = "pair"

    eps: NonNegativeFloat = 1e-12

    def predicted_band(self, y_pred: Array) -> Band:
        mean = y_pred[:, 0]
        return Band(mean, mean, positive_part(y_pred[:, 1]) + self.eps)

    def input_rules(self) -> tuple[InputRule, ...]:
        rule = InputRule(
            lambda block: block[:, 1] <= 0,
            "a zero or negative spread",
            "It counts as zero, which can make intervals tiny there and huge elsewhere. "
            "Raise eps, or give the spread model a floor.",
            "warn",
        )
        return (rule if self.eps else rule._replace(advice="Pass eps > 0.", effect="refuse"),)


@built_in("scaled_ad")
@final
class ScaledAD(SpreadScore):
    """|y - mean| / (max(spread, 0) + eps): the locally weighted score of Lei et al. (2018)."""


@built_in("scaled_difference")
@final
class ScaledDifference(SpreadScore, SignedScore):
    """(mean - y) / (max(spread, 0) + eps). Each tail gets its own threshold."""


@built_in("cqr")
@final
class CQR(VerifiedBandScore):
    """max(low - y, y - high): conformalized quantile regression, Romano et al. (2019).

    Attributes:
        symmetric: If false, each tail gets its own correction, at alpha / 2.
    """

    input: ClassVar[InputKind] = "pair"

    symmetric: bool = True

    @property
    def has_separate_tails(self) -> bool:
        return not self.symmetric

    def predicted_band(self, y_pred: Array) -> Band:
        return Band(y_pred[:, 0], y_pred[:, 1])

    def input_rules(self) -> tuple[InputRule, ...]:
        advice = "The columns look swapped: pass (low, high)."
        return (
            InputRule(
                lambda block: block[:, 0] > block[:, 1], "low above high", advice, "refuse_many"
            ),
        )
