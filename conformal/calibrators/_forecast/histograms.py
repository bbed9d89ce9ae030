"""Scores as a histogram for each horizon, and its quantiles.

A histogram takes fixed room, forgets by one product, and can give a revised score back.
"""

import numpy as np

from conformal._typing import Array

# Bins are 3% wide, from scores of 0.02 to about 10,000, on either side of zero.
_WIDTH, _SMALLEST, _BINS_A_SIDE = 0.03, 0.02, 440
N_BINS = 2 * _BINS_A_SIDE
_STEPS = np.arange(-_BINS_A_SIDE, _BINS_A_SIDE + 1)
_EDGES = np.sign(_STEPS) * _SMALLEST * np.expm1(_WIDTH * np.abs(_STEPS))
_EDGES[_BINS_A_SIDE - 1 : _BINS_A_SIDE + 2] = 0  # so that no error gives no width
# A skew may come of one event that all series shared, so the short side gains this share of it.
_MIRRORED = 0.1
# With too few scores for the conformal rank, take the largest that has this weight left.
_FORGOTTEN = 0.05


def add(histograms: Array, which: Array, scores: Array, weights: Array) -> None:
    """Count scores, in place. `which` numbers the histograms in their flat order."""
    scores = scores.clip(-_EDGES[-2], _EDGES[-2]).astype(np.float32)
    steps = np.copysign(np.log(np.abs(scores) / _SMALLEST + 1) / _WIDTH, scores)
    cells = (steps + _BINS_A_SIDE).astype(np.intp) + N_BINS * which
    np.add.at(histograms.reshape(-1), cells.ravel(), weights.ravel())


def joined(histograms: Array, wanted: float) -> Array:
    """Add its neighbours to each horizon, until it has a weight of scores."""
    histograms, columns = np.maximum(histograms, 0), np.arange(len(histograms))
    totals = np.r_[0, histograms.sum(axis=1).cumsum()]
    starts = np.maximum(columns[:, None] - columns, 0)
    stops = np.minimum(columns[:, None] + columns + 1, len(histograms))
    radius = (totals[stops] - totals[starts] < wanted).sum(axis=1)
    if not radius.any():
        return histograms
    return (np.abs(columns[:, None] - columns) <= radius[:, None]) @ histograms


def reaches(histograms: Array, tail: float, *, mirrored: bool) -> Array:
    """Return (2, H): how far below and above zero the scores reach, but for a tail on each side."""
    n = histograms.sum(axis=1)
    beyond = np.maximum(tail * (n + 1) - 1, _FORGOTTEN * np.minimum(tail * n, 1))
    reach = -np.stack([_quantile(histograms, beyond), _quantile(histograms[:, ::-1], beyond)])
    if mirrored:
        median = _quantile(histograms, n / 2)
        from_median = reach + np.stack([median, -median])
        reach += _MIRRORED * (from_median.max(axis=0) - from_median)
    return np.where(n > 0, reach, 0)


def _quantile(histograms: Array, weight_below: Array) -> Array:
    totals, rows = histograms.cumsum(axis=1), np.arange(len(histograms))
    at = np.minimum((totals <= weight_below[:, None]).sum(axis=1), N_BINS - 1)
    weight = histograms[rows, at]
    above = (totals[rows, at] - weight_below) / np.maximum(weight, 1e-300)
    # A bin that towers over its neighbours holds one value, as counts do. An end must not cut it.
    neighbours = histograms[rows, at - 1] + histograms[rows, (at + 1) % N_BINS]
    above = np.where(weight > 2 * neighbours, 1, above)
    return _EDGES[at + 1] - above * (_EDGES[at + 1] - _EDGES[at])
