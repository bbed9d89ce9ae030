"""Pictures of results. Each function draws on the `ax` that it is given, or a new one."""

from conformal._errors import needs_extra
from conformal._exports import publish

with needs_extra("plots"):
    from conformal.plots._coverage import (
        accuracy_reject,
        coverage_by,
        coverage_curve,
        rolling_coverage,
    )
    from conformal.plots._decisions import drift, reliability, share_kept
    from conformal.plots._distributions import distribution, uniformity
    from conformal.plots._forecasts import fan
    from conformal.plots._regions import region
    from conformal.plots._results import boxes, intervals, set_sizes

__all__ = [
    "accuracy_reject",
    "boxes",
    "coverage_by",
    "coverage_curve",
    "distribution",
    "drift",
    "fan",
    "intervals",
    "region",
    "reliability",
    "rolling_coverage",
    "set_sizes",
    "share_kept",
    "uniformity",
]

publish(globals())
