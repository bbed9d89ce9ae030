"""Compares scores, and tunes one without spending the guarantee."""

from conformal._exports import publish
from conformal.tuning._compare import Comparison, ScoreSummary, compare
from conformal.tuning._tune import tune

__all__ = ["Comparison", "ScoreSummary", "compare", "tune"]

publish(globals())
