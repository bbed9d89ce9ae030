"""A score for errors that multiply."""

from typing import ClassVar, final

from conformal._arrays import namespace
from conformal._inputs.checks import InputRule
from conformal._inputs.schema import InputKind
from conformal._typing import Array
from conformal.scores._base import RegressionScore, ScoreTags
from conformal.scores._registry import built_in


@built_in("log_difference")
@final
class LogDifference(RegressionScore):
    """log(pred + offset) - log(y + offset). Each tail gets its own threshold.

    Attributes:
        offset: Lets the values reach zero, as counts do.

    >>> LogDifference(offset=1)([3.0], [3.0])
    array([0.])
    """

    input: ClassVar[InputKind] = "points"
    score_tags: ClassVar[ScoreTags] = ScoreTags(verified=True)

    offset: float = 0

    @property
    def has_separate_tails(self) -> bool:
        return True

    def score(self, y_pred: Array, y_true: Array, u: Array) -> Array:
        xp = namespace(y_pred)
        return xp.log(y_pred + self.offset) - xp.log(y_true + self.offset)

    def score_tails(self, y_pred: Array, y_true: Array, u: Array) -> tuple[Array, Array]:
        score = self.score(y_pred, y_true, u)
        return score, -score

    def tail_end(self, y_pred: Array, threshold: Array, u: Array, sign: int) -> Array:
        xp = namespace(y_pred)
        centre, reach = xp.log(y_pred + self.offset), sign * threshold
        # A logarithm's rounding grows with its size. Taking the offset away only rounds once more.
        eps = 4 * float(xp.finfo(centre.dtype).eps)
        slack = eps * (1 + xp.abs(centre) + xp.clip(xp.abs(reach), None, 1e3))
        return xp.exp(centre + reach + sign * slack) - self.offset

    def input_rules(self) -> tuple[InputRule, ...]:
        advice = 'They have no logarithm. Raise offset, or use "difference".'
        edge = f"{0.0 - self.offset:g}"
        return (
            InputRule(lambda block: block <= -self.offset, f"values of {edge} or less", advice),
            InputRule(
                lambda y: y < -self.offset, f"values below {edge}", advice, argument="y_true"
            ),
        )
