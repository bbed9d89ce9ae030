"""The built-in regression scores. Importing a file registers its scores."""

from conformal.scores._regression.boxes import BoxDifference, ScaledBoxDifference
from conformal.scores._regression.logarithmic import LogDifference
from conformal.scores._regression.residual import (
    CQR,
    AbsoluteDifference,
    Difference,
    RelativeDifference,
    ScaledAD,
    ScaledDifference,
)

__all__ = [
    "CQR",
    "AbsoluteDifference",
    "BoxDifference",
    "Difference",
    "LogDifference",
    "RelativeDifference",
    "ScaledAD",
    "ScaledBoxDifference",
    "ScaledDifference",
]
