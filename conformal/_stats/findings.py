"""Warns of what calibration rows show: a floor of misses, or scores that run the wrong way."""

import math
from typing import Any

import numpy as np

from conformal._arrays import sample_rows
from conformal._errors import warn
from conformal._typing import Array

_CONFIDENCE = 0.95
_MOST_RANKED = 5000
# How often scores that say nothing about the label are taken to fall with it.
_BY_CHANCE = 1e-4


def highest_floor(n_missed: Any, n: Any) -> Array:
    """Return the 95% upper confidence bound on a share of misses."""
    from scipy.special import betaincinv

    return np.where(n_missed < n, betaincinv(n_missed + 1, n - n_missed, _CONFIDENCE), 1.0)


def warn_of_floor(
    n_missed: Any, n: Any, allowed: float, cause: str, remedy: str, name: str = "alpha"
) -> None:
    """Warn unless the share of rows that no threshold covers is clearly within what is allowed.

    Coverage given the calibration rows is capped by that floor, which pulls its mean down. Of
    several counts, one for each threshold, the worst is named.

    Args:
        n_missed: How many calibration rows no threshold covers.
        n: How many there are.
        allowed: The share that may be missed.
        cause: Starts the sentence "... in 3% of 100 calibration cases".
        remedy: What to do about it.
        name: The option that `allowed` is.
    """
    n_missed, n = np.atleast_1d(n_missed, n)
    bounds = highest_floor(n_missed, n)
    if bounds.size and bounds.max() > allowed:
        worst = bounds.argmax()
        warn(
            f"{cause} in {n_missed[worst] / n[worst]:.1%} of {n[worst]:.0f} calibration cases. The "
            f"true share may be up to {bounds[worst]:.1%}. That is above {name}={allowed:g}, "
            f"so the promise may fall short. {remedy}"
        )


def falls_with_label(values: Array, is_positive: Array) -> bool:
    """Whether positives clearly rank below negatives, by a rank-sum test on a sample.

    Args:
        values: (n,) scores, which should be higher for positives.
        is_positive: (n,) booleans.

    Returns:
        True if they run the wrong way.
    """
    from scipy.special import ndtr

    rows = sample_rows(len(values), _MOST_RANKED)
    values, is_positive = values[rows], is_positive[rows]
    ordered = np.sort(values)
    ranks = ordered.searchsorted(values, "left") + ordered.searchsorted(values, "right")
    if not np.ptp(ranks) or is_positive.all() or not is_positive.any():
        return False
    return bool(ndtr(np.corrcoef(ranks, is_positive)[0, 1] * math.sqrt(len(rows))) < _BY_CHANCE)
