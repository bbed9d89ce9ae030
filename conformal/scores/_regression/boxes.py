"""Scores for bounding boxes (x1, y1, x2, y2), after de Grancey et al. (2022)."""

from typing import ClassVar, final

from conformal._arrays import namespace
from conformal._inputs.checks import InputRule
from conformal._inputs.schema import InputKind
from conformal._typing import Array
from conformal.scores._band import Band
from conformal.scores._registry import built_in
from conformal.scores._regression.residual import SignedScore


@built_in("bbox_difference")
@final
class BoxDifference(SignedScore):
    """pred - true for each coordinate, which gives margins in pixels."""

    input: ClassVar[InputKind] = "box"


@built_in("scaled_bbox_difference")
@final
class ScaledBoxDifference(SignedScore):
    """(pred - true) / (w, h, w, h) of the predicted box, which gives larger boxes more margin."""

    input: ClassVar[InputKind] = "box"

    def predicted_band(self, y_pred: Array) -> Band:
        size = abs(y_pred[:, 2:] - y_pred[:, :2])
        return Band(y_pred, y_pred, namespace(y_pred).concat([size, size], axis=1))

    def input_rules(self) -> tuple[InputRule, ...]:
        advice = 'The scaled score divides by its size. Use "bbox_difference".'
        flat = InputRule(lambda block: block[:, 2:] == block[:, :2], "a zero-size box", advice)
        return (flat,)
