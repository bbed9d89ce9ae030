"""Tells a type checker which result each built-in score gives."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, NewType, TypeAlias

from conformal.scores._band import BandScore
from conformal.scores._base import ClassificationScore, RegressionScore, Score

SetScoreName: TypeAlias = Literal[
    "lac", "aps", "raps", "saps", "top_k", "margin", "lvq_margin", "ordinal", "pas"
]
IntervalScoreName: TypeAlias = Literal[
    "absolute_difference",
    "difference",
    "relative_difference",
    "log_difference",
    "scaled_ad",
    "scaled_difference",
    "cqr",
]
BoxScoreName: TypeAlias = Literal["bbox_difference", "scaled_bbox_difference"]

IntervalScore = NewType("IntervalScore", RegressionScore)
BoxScore = NewType("BoxScore", RegressionScore)

SetScoreLike: TypeAlias = SetScoreName | ClassificationScore
IntervalScoreLike: TypeAlias = IntervalScoreName | IntervalScore | BandScore
BoxScoreLike: TypeAlias = BoxScoreName | BoxScore
ScoreLike: TypeAlias = str | Score | Mapping[str, Any] | Callable[..., Any]
