"""What an interval is about: one step, the total up to a step, or a whole path."""

import numpy as np

from conformal._typing import Array
from conformal.calibrators._forecast.grid import NEVER
from conformal.calibrators._forecast.options import Cover

# A path with fewer of its steps than this is too easy to cover to be learned from.
_LEAST_SHARE_OF_A_PATH = 0.75


def as_judged(by_step: Array, times: Array, cover: Cover) -> Array:
    """Return what the ends are for: the steps, or their totals. A total with a NaN in it is NaN."""
    if cover != "total":
        return by_step
    is_there = times != NEVER
    return np.where(is_there, np.where(is_there, by_step, 0).cumsum(axis=1), by_step)


def judged_scales(by_step: Array, times: Array, cover: Cover, cancelling: float) -> Array:
    if cover != "total":
        return by_step
    return as_judged(by_step, times, cover) * steps_summed(times, cover) ** -cancelling


def steps_summed(times: Array, cover: Cover) -> Array:
    if cover != "total":
        return np.ones((1, 1))
    return np.maximum((times != NEVER).cumsum(axis=1, dtype=float), 1)


def is_a_path(is_known: Array) -> Array:
    return is_known.mean(axis=1) >= _LEAST_SHARE_OF_A_PATH
