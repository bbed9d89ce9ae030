"""The built-in classification scores. Importing a file registers its scores."""

from conformal.scores._classification.ordinal import Ordinal
from conformal.scores._classification.prevalence import PAS
from conformal.scores._classification.probability import LAC, Margin
from conformal.scores._classification.prototype import LVQMargin
from conformal.scores._classification.ranked import APS, RAPS, SAPS, TopK

__all__ = ["APS", "LAC", "PAS", "RAPS", "SAPS", "LVQMargin", "Margin", "Ordinal", "TopK"]
