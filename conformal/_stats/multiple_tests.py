"""Decisions on many hypotheses at once."""

import numpy as np

from conformal._typing import Array


def holm(p_values: Array, level: float) -> Array:
    """Flag hypotheses to reject, so that any is rejected wrongly with at most this chance."""
    order = np.argsort(p_values, kind="stable")
    passed = p_values[order] <= level / np.arange(len(order), 0, -1)
    rejected = np.empty(len(order), bool)
    rejected[order] = np.logical_and.accumulate(passed)
    return rejected
