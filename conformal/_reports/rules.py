"""Writes a calibrator's rule as JSON data, to be applied in SQL or another language."""

import math
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from conformal._backends import NUMPY
from conformal._reports.report import as_json
from conformal._version import __version__

# Far more than float64 loses in a score, and far less than separates two scores that differ.
_SLACK = 1e-12


def rule_of(
    calibrator: Any, compares: str | None, cuts: Sequence[dict[str, Any]], **more: Any
) -> dict[str, Any]:
    """Build what `to_rule` returns.

    Args:
        calibrator: The one whose rule it is.
        compares: What stands on the left of each cut's operator, such as "score".
        cuts: What `cut` returned, each with any keys that say which rows it is for.
        **more: Any other entries.

    Returns:
        Strict JSON data.
    """
    options = dict(calibrator.__conformal_core__().options)
    rule = {
        "calibrator": type(calibrator).__name__,
        "version": __version__,
        "promise": calibrator.promise,
        "score": options.pop("score", None),
        "options": options,
        "compares": compares,
        "cuts": list(cuts),
    }
    return cast(dict[str, Any], as_json(rule | more))


def cut(operator: str, value: float, precision: str = "float64") -> dict[str, Any]:
    """Write one comparison. An infinite bound becomes "always" or "never", which JSON can hold.

    Args:
        operator: "<", "<=", ">" or ">=".
        value: The bound.
        precision: That in which `predict` compares. The bound then moves to where numbers start
            to round to it, so that 0.8 in float32 and in float64 fare alike.

    Returns:
        The "operator" and the "value".
    """
    if math.isinf(value):
        all_pass = (value < 0) == (">" in operator)
        return {"operator": "always" if all_pass else "never", "value": None}
    if precision == "float64":
        return {"operator": operator, "value": float(value)}
    # Equal numbers go with the higher ones for ">=" and "<", so those look at the number below.
    direction = -np.inf if operator in (">=", "<") else np.inf
    bound, end = NUMPY.cast(np.array([value, direction]), precision)
    middle = (float(bound) + float(np.nextafter(bound, end))) / 2
    is_in = (NUMPY.cast(np.array([middle]), precision)[0] == bound) == ("=" in operator)
    return {"operator": operator[0] + ("=" if is_in else ""), "value": middle}


def cut_with_slack(threshold: float) -> dict[str, Any]:
    """Write "score <= threshold" so that ties pass, in whatever order the score is computed."""
    if math.isinf(threshold):
        return cut("<=", threshold) | {"exact": None}
    return cut("<=", threshold + _SLACK * max(abs(threshold), 1)) | {"exact": threshold}


def refuse_noise(score: Any, way_out: str = "") -> None:
    if score.randomized:
        raise ValueError(
            f"{score!r} draws a noise for each row, which no rule of a few numbers can. Calibrate "
            f'with rand=False, as in {{"name": "raps", "rand": False}}{way_out}.'
        )
