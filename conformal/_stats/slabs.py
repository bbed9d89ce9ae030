"""Seeks the slab of feature space in which coverage is worst (Cauchois, Gupta and Duchi, 2021)."""

import math

import numpy as np

from conformal._typing import Array

_DIRECTIONS = 200
_MOST_SEARCHED = 20_000


def worst_slab_coverage(covered: Array, features: Array, share: float, seed: int) -> float:
    """Seek on half of the rows and measure on the rest, since the search itself finds bad luck."""
    rng, spread = np.random.default_rng(seed), features.std(axis=0)
    features = (features - features.mean(axis=0)) / np.where(spread > 0, spread, 1)
    seeking, measuring = np.split(
        rng.permutation(len(covered)), [min(len(covered) // 2, _MOST_SEARCHED)]
    )
    width = features.shape[1]
    directions = np.r_[
        np.eye(width)[:_DIRECTIONS], rng.normal(size=(_DIRECTIONS * (width > 1), width))
    ]
    rows, flags = features[seeking], covered[seeking]
    slabs = [_worst_range(rows @ direction, flags, share) for direction in directions]
    for at in np.argsort([rate for rate, _, _ in slabs], kind="stable"):
        places, (_, low, high) = features[measuring] @ directions[at], slabs[at]
        if (inside := (low <= places) & (places <= high)).any():
            return float(covered[measuring][inside].mean())
    return float(covered[measuring].mean())


def _worst_range(places: Array, covered: Array, share: float) -> tuple[float, float, float]:
    """Return the rate and the ends. A range of twice the least length holds a shorter, as bad."""
    order, least = np.argsort(places), math.ceil(share * len(places))
    places, totals = places[order], np.r_[0, np.cumsum(covered[order])]
    lengths = np.minimum([least, 3 * least // 2, 2 * least], len(places))
    starts = np.concatenate([np.arange(len(places) - length + 1) for length in lengths])
    stops = starts + lengths.repeat(len(places) - lengths + 1)
    # Equal places are inside or outside together.
    starts = places.searchsorted(places)[starts]
    stops = places.searchsorted(places, "right")[stops - 1]
    rates = (totals[stops] - totals[starts]) / (stops - starts)
    at = rates.argmin()
    return float(rates[at]), float(places[starts[at]]), float(places[stops[at] - 1])
