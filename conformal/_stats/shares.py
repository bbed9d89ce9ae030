"""Thresholds for rows that come in units, each row weighing its share of its unit."""

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

from conformal._stats.search import from_count, to_count
from conformal._typing import Array

# Goes through all the scores a block at a time, each with its cell and its share.
Blocks: TypeAlias = Callable[[], Iterator[tuple[Array, Array, Array]]]

# Absorbs the rounding of a sum of shares that equals its allowance exactly.
_SLACK = 1e-9


def allowed_loss(alpha: float, n_units: Any) -> Any:
    """The most that n units may lose in all, by conformal risk control (Angelopoulos et al., 2024).

    That is the loss at which (1 + loss) / (n + 1) is alpha. It is negative if they are too few.
    """
    return alpha * (n_units + 1) - 1 + _SLACK


def least_threshold(scores: Array, shares: Array, allowed: float) -> float:
    """Return `share_thresholds` for one cell in memory."""
    block = scores, np.zeros(len(scores), int), shares
    return float(share_thresholds(lambda: iter([block]), np.array([allowed]), len(scores))[0])


def share_thresholds(blocks: Blocks, allowed: Array, n_rows: int) -> Array:
    """Return each cell's least score q at which the shares above q sum to at most `allowed`.

    The scores may fill the memory, so they are not sorted: each pass finds some more bits of q.
    """
    n_cells = len(allowed)
    bits = 16 if n_rows > n_cells << 15 else 8 if n_rows > n_cells << 4 else 4
    found, spare, every = np.zeros(n_cells, np.uint64), allowed.copy(), np.arange(n_cells)
    for shift in range(64 - bits, -1, -bits):
        by_digit = np.zeros((n_cells, 1 << bits))
        for scores, cells, shares in blocks():
            keys = to_count(scores) >> shift
            at = np.flatnonzero(keys >> bits == found[cells])
            digits = (keys[at] & ((1 << bits) - 1)).astype(np.intp)
            np.add.at(by_digit.ravel(), (cells[at] << bits) + digits, shares[at])
        above = np.zeros_like(by_digit)
        np.cumsum(by_digit[:, :0:-1], axis=1, out=above[:, -2::-1])
        digits = ((above <= spare[:, None]) & (by_digit > 0)).argmax(axis=1)
        found, spare = found << bits | digits.astype(np.uint64), spare - above[every, digits]
    return np.where(allowed < 0, np.inf, from_count(found))
