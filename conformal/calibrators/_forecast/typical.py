"""Learns from a backtest what its series have in common. Quiet series have no say."""

import numpy as np

from conformal._typing import Array
from conformal.calibrators._forecast.grid import ratio
from conformal.calibrators._forecast.past import Block, Past
from conformal.calibrators._forecast.powers import likeliest_powers, no_evidence, with_evidence
from conformal.calibrators._forecast.scales import OWN, WILDEST, Typical, roughness
from conformal.calibrators._forecast.sums import Sums, total

# What takes a search is learned from about this many errors.
_SAMPLE = 40_000
# Fewer series than this cannot show how errors differ between series.
_FEWEST_SERIES = 20


def learn_typical(past: Past, sums: Sums, typical: Typical, n_groups: int) -> tuple[Typical, Array]:
    """Return what is typical, and the evidence for its powers."""
    is_lively = ~sums.is_quiet()[:, 0]
    if not is_lively.any():
        return typical._replace(floor=float(sums.mean_size().max() or 1)), no_evidence(n_groups)
    lively = sums if is_lively.all() else sums.take(is_lively)
    error, size = lively.root_mean_square(), lively.mean_size()
    relative_error = float(np.median(error / (size + error)))
    typical = typical._replace(
        relative_error=relative_error,
        error_if_new=relative_error,
        # A round number, so that it hardly ever depends on any one series.
        floor=float(10 ** np.rint(np.log10(np.quantile(size + error, 0.1)))),
        growth=_growth(lively),
    )
    n_cells = np.count_nonzero(is_lively[past.grid.series]) * past.actual.shape[1]
    is_sampled = np.zeros(len(is_lively), bool)
    is_sampled[np.flatnonzero(is_lively)[:: n_cells // _SAMPLE + 1]] = True
    block = past.block(is_sampled[past.grid.series], typical)
    of_series = sums.take(block.grid.series)
    evidence = _evidence_of_powers(typical, block, of_series, n_groups)
    typical = typical._replace(powers=likeliest_powers(evidence))
    typical = typical._replace(cancelling=_cancelling(typical, block, of_series))
    if is_sampled.sum() >= _FEWEST_SERIES:
        typical = _with_roughness(typical, block)
    return typical, evidence


def _growth(sums: Sums) -> float:
    relative = ratio(1, sums.root_mean_square()[:, 0] ** 2) @ sums.squares
    return float(np.clip(_slope(ratio(relative, sums.weights.sum(axis=0))), 0, 2))


def _evidence_of_powers(typical: Typical, block: Block, of_series: Sums, n_groups: int) -> Array:
    plain = block.scales(of_series, typical._replace(powers=[(0.0, 1.0)]))
    # Where nothing is sold the error is the forecast itself, which says nothing of a sale's size.
    is_used = block.is_lively & (plain.kinds == OWN)
    scores = np.abs(block.errors * block.grid.spread / plain.in_use)[is_used]
    groups, sizes, usual_size, error = (
        np.broadcast_to(each, is_used.shape)[is_used]
        for each in (
            block.grid.groups,
            block.sizes,
            of_series.mean_size(),
            of_series.root_mean_square(),
        )
    )
    weights = np.ones(len(scores))
    return with_evidence(no_evidence(n_groups), groups, weights, scores, (sizes, usual_size, error))


def _cancelling(typical: Typical, block: Block, of_series: Sums) -> float:
    scales = block.scales(of_series, typical)
    is_used = np.logical_and.accumulate(block.is_known & (scales.kinds == OWN), axis=1)
    scores = (block.errors * block.grid.spread).cumsum(axis=1) / scales.in_use.cumsum(axis=1)
    means = ratio((np.minimum(np.abs(scores), WILDEST) * is_used).sum(axis=0), is_used.sum(axis=0))
    return float(np.clip(-_slope(means), 0, 0.5))


def _with_roughness(typical: Typical, block: Block) -> Typical:
    """A model that draws a jagged line for a series has usually seen it jump about."""
    counts = total(block.is_known)
    size = ratio(total(block.sizes * block.is_known), counts)
    errors = ratio(total(np.abs(block.errors)), counts * size)
    found = roughness(block.grid, block.sizes, size)
    is_used = (found > typical.rounding) & (errors > 0)
    if is_used.mean() < 0.5:
        return typical
    least, usual = np.quantile(found[is_used], [0.05, 0.5]).tolist()
    logs = np.log(np.maximum(found[is_used], least)), np.log(errors[is_used])
    (variance, covariance), _ = np.cov(*logs)
    power = float(np.clip(covariance / (variance + 0.1), 0, 1))  # shrunk where all are alike
    return typical._replace(roughness=(least, usual), power_of_roughness=power)


def _slope(by_horizon: Array) -> float:
    """Return the power of the horizon that some positive figures follow."""
    (columns,) = np.nonzero(by_horizon)
    if len(columns) < 2:
        return 0.0
    return float(np.polyfit(np.log(columns + 1), np.log(by_horizon[columns]), 1)[0])
