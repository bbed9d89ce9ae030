"""Scaled errors of all series together, as a histogram for each horizon.

A histogram takes fixed room, forgets by one product, and can give a revised score back.
"""

import numpy as np

from conformal._typing import Array

# Bins are 3% wide, from scores of 0.02 to about 10,000, on either side of zero.
_WIDTH, _SMALLEST, _BINS_A_SIDE = 0.03, 0.02, 440
N_BINS = 2 * _BINS_A_SIDE
_STEPS = np.arange(-_BINS_A_SIDE, _BINS_A_SIDE + 1)
_EDGES = np.sign(_STEPS) * _SMALLEST * np.expm1(_WIDTH * np.abs(_STEPS))
# A bias that series share may be one event, so each score counts a little for the other tail.
_MIRRORED = 0.1
# Neighbouring horizons are joined until this many scores are expected to be missed.
_MISSES_WANTED = 5


def by_both_scales(
    errors: Array, own: Array, if_new: Array, columns: Array, weights: Array, n_horizons: int
) -> Array:
    """Return (2, H, bins): the errors over their series' own scales, if any, and as if new."""
    has_own = own > 0
    by_own = _histogram(errors / np.where(has_own, own, 1), columns, weights * has_own, n_horizons)
    return np.stack([by_own, _histogram(errors / if_new, columns, weights, n_horizons)])


def reaches(pool: Array, alpha: float, tail: float) -> tuple[Array, Array]:
    """Return how far below and above zero each horizon's scores reach, but for a tail of each."""
    pool = _joined(np.maximum(pool, 0), _MISSES_WANTED / alpha)
    pool = (1 - _MIRRORED) * pool + _MIRRORED * pool[:, ::-1]
    n = pool.sum(axis=1)
    # The conformal rank; with too few scores for that, the largest that is not long forgotten.
    beyond = np.maximum(tail * (n + 1) - 1, _MIRRORED / 2 * np.minimum(tail * n, 1))
    return -_quantile(pool, beyond), -_quantile(pool[:, ::-1], beyond)


def _histogram(scores: Array, columns: Array, weights: Array, n_horizons: int) -> Array:
    sizes = np.minimum(np.abs(scores), _EDGES[-2]).astype(np.float32)
    steps = np.copysign(np.log(sizes / _SMALLEST + 1) / _WIDTH, scores, dtype=np.float32)
    cells = (steps + _BINS_A_SIDE).astype(np.intp) + N_BINS * columns
    counts = np.bincount(cells.ravel(), weights.ravel(), n_horizons * N_BINS)
    return counts.reshape(n_horizons, N_BINS)


def _joined(pool: Array, wanted: float) -> Array:
    columns = np.arange(len(pool))
    totals = np.r_[0, pool.sum(axis=1).cumsum()]
    starts = np.maximum(columns[:, None] - columns, 0)
    stops = np.minimum(columns[:, None] + columns + 1, len(pool))
    radius = (totals[stops] - totals[starts] < wanted).sum(axis=1)
    return (np.abs(columns[:, None] - columns) <= radius[:, None]) @ pool if radius.any() else pool


def _quantile(pool: Array, weight_below: Array) -> Array:
    totals, rows = pool.cumsum(axis=1), np.arange(len(pool))
    at = np.minimum((totals <= weight_below[:, None]).sum(axis=1), N_BINS - 1)
    above = (totals[rows, at] - weight_below) / np.maximum(pool[rows, at], 1e-300)
    return _EDGES[at + 1] - above * (_EDGES[at + 1] - _EDGES[at])
