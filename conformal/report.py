"""A report on how a result or a calibrator fared on labelled rows."""

from conformal._exports import publish
from conformal._reports.coverage import evaluate
from conformal._reports.report import Report

__all__ = ["Report", "evaluate"]

publish(globals())
