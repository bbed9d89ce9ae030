"""Learns for each group how errors grow with the forecast, by their likelihood under a Laplace law.

The evidence is a sum over errors, so a stream adds to the backtest's, and can take some back.
"""

import numpy as np

from conformal._typing import Array
from conformal.calibrators._forecast.grid import ratio
from conformal.calibrators._forecast.scales import WILDEST, size_factors

_POWERS, _OFFSETS = np.array([0.0, 0.25, 0.5, 0.75, 1.0]), np.array([1.0, 0.25])
# In log-likelihood: how much evidence it takes to move from a power of 1/2 to one of 0 or 1. It
# grows with the errors, since they depend on each other and so overstate a slight advantage.
_PRIOR, _PRIOR_AN_ERROR = 2.0, 0.01
# A group borrows the evidence of this many errors from all groups.
_BORROWED = 100


def no_evidence(n_groups: int) -> Array:
    """Return sums of the weights, the scores and the log factors, by group, offset and power."""
    return np.zeros((3, n_groups, len(_OFFSETS), len(_POWERS)))


def with_evidence(
    evidence: Array, groups: Array, weights: Array, scores: Array, sizes: tuple[Array, Array, Array]
) -> Array:
    """Add absolute errors over their series' usual one. `sizes` are as for `size_factors`."""
    evidence, n_groups = evidence.copy(), evidence.shape[1]
    evidence[0] += np.bincount(groups, weights, n_groups)[:, None, None]
    for row, offset in enumerate(_OFFSETS):
        logs = np.log(size_factors(*sizes, offset))
        evidence[2, :, row] += np.outer(np.bincount(groups, weights * logs, n_groups), _POWERS)
        for column, power in enumerate(_POWERS):
            scaled = np.minimum(scores * np.exp(-power * logs), WILDEST)
            evidence[1, :, row, column] += np.bincount(groups, weights * scaled, n_groups)
    return evidence


def likeliest_powers(evidence: Array) -> list[list[float]]:
    """Return the power and the offset of each group."""
    fits = _fits(evidence)
    if evidence.shape[1] > 1:
        of_all = evidence.sum(axis=1, keepdims=True)
        fits += _fits(of_all) * np.minimum(ratio(_BORROWED, of_all[0]), 1)
    best = (fits - _PRIOR * _distances()).reshape(len(fits), -1).argmax(axis=1)
    rows, columns = np.divmod(best, len(_POWERS))
    return [[float(_POWERS[c]), float(_OFFSETS[r])] for r, c in zip(rows, columns, strict=True)]


def _fits(evidence: Array) -> Array:
    n, scores, logs = evidence
    return (
        -n * (np.log(np.maximum(ratio(scores, n), 1e-300)) + _PRIOR_AN_ERROR * _distances()) - logs
    )


def _distances() -> Array:
    return (2 * _POWERS - 1) ** 2 + 1 - _OFFSETS[:, None]
