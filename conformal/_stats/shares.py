"""Thresholds for rows that come in units, each row weighing its share of its unit."""

from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np

from conformal._stats.search import from_count, to_count
from conformal._typing import Array

# Goes through all the scores a block at a time, each with its cell and its share.
Blocks: TypeAlias = Callable[[], Iterator[tuple[Array, Array, Array]]]

# Absorbs the rounding of a sum of shares that equals its allowance exactly.
_SLACK = 1e-9


def share_thresholds(blocks: Blocks, n_units: Array, alpha: float, n_rows: int) -> Array:
    """Return each cell's least score q with (1 + the shares above q) / (units + 1) <= alpha.

    This is conformal risk control (Angelopoulos et al., 2024) of the share of a unit's rows that
    are missed. The scores may fill the memory, so they are not sorted: each pass finds some more
    bits of the answer.
    """
    n_cells, allowed = len(n_units), alpha * (n_units + 1) - 1 + _SLACK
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
