"""Scores: base classes, the registry, and the built-in scores as plain functions."""

from conformal._exports import publish
from conformal._inputs.checks import InputRule
from conformal._kernels.ranking import Standing
from conformal._kernels.rounding import Rounding
from conformal.scores._band import Band, BandScore
from conformal.scores._base import ClassificationScore, RegressionScore, Score, ScoreTags
from conformal.scores._contract import check_score
from conformal.scores._functions import (
    absolute_difference,
    cqr_score,
    difference,
    lvq_confidence,
    lvq_margin,
    raps_score,
    raps_score_builder,
    scaled_ad,
    scaled_bbox_difference,
)
from conformal.scores._ranked import RankedScore
from conformal.scores._registry import get_score, list_scores, register_score, restore_score

__all__ = [
    "Band",
    "BandScore",
    "ClassificationScore",
    "InputRule",
    "RankedScore",
    "RegressionScore",
    "Rounding",
    "Score",
    "ScoreTags",
    "Standing",
    "absolute_difference",
    "check_score",
    "cqr_score",
    "difference",
    "get_score",
    "list_scores",
    "lvq_confidence",
    "lvq_margin",
    "raps_score",
    "raps_score_builder",
    "register_score",
    "restore_score",
    "scaled_ad",
    "scaled_bbox_difference",
]

publish(globals())
