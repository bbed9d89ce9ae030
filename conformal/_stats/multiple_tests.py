"""Decisions on many hypotheses at once."""

import math

import numpy as np

from conformal._errors import warn
from conformal._typing import Array

_RARE = 0.05


def holm(p_values: Array, level: float) -> Array:
    """Flag hypotheses to reject, so that any is rejected wrongly with at most this chance."""
    order = np.argsort(p_values, kind="stable")
    passed = p_values[order] <= level / np.arange(len(order), 0, -1)
    rejected = np.empty(len(order), bool)
    rejected[order] = np.logical_and.accumulate(passed)
    return rejected


def discoveries(p_values: Array, fdr: float, n_calibration: int) -> Array:
    """Flag conformal p-values by Benjamini-Hochberg, and warn if their floor kept it from any."""
    from scipy.stats import false_discovery_control

    if not (n_rows := len(p_values)):
        return np.zeros(0, bool)
    found = false_discovery_control(p_values) <= fdr * (1 + 1e-12)
    floor = 1 / (n_calibration + 1)
    # How likely it is that so many new rows are stranger than all the others by chance.
    left = n_rows - np.arange(np.count_nonzero(p_values <= floor))
    by_chance = np.prod(left / (left + n_calibration))
    needed = math.ceil(round(n_rows * floor / fdr, 9))
    if not found.any() and needed > 1 and (floor / fdr > _RARE or by_chance < _RARE):
        warn(
            f"{n_calibration} calibration rows are too few for fdr={fdr:g}, and nothing was found. "
            f"No p-value can be below 1/{n_calibration + 1}, so it takes {needed} clear cases "
            f"among {n_rows} rows. Add calibration rows, or raise fdr."
        )
    return np.asarray(found)
