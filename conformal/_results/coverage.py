"""Counts of covered rows, overall and by label."""

import math
from typing import Any, NamedTuple

import numpy as np

from conformal._inputs.checks import NOT_BINARY, NOT_FINITE, enforce
from conformal._inputs.containers import as_numbers
from conformal._inputs.labels import Coded, factorize
from conformal._options import read_level
from conformal._results.base import Result
from conformal._typing import Array, ArrayLike


class Coverage(NamedTuple):
    """How many of some rows were covered.

    Attributes:
        covered: The rows that were. Of units, the sum of their shares that were.
        n: All the rows, or units.
    """

    covered: float
    n: int

    @property
    def rate(self) -> float:
        """The share covered."""
        return self.covered / self.n if self.n else math.nan

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        """Say how well the rate is known.

        Args:
            level: The confidence level.

        Returns:
            The ends of the exact (Clopper-Pearson) confidence interval.
        """
        from scipy.special import betaincinv

        tail, missed = (1 - read_level(level, "level")) / 2, self.n - self.covered
        low = betaincinv(self.covered, missed + 1, tail) if self.covered else 0
        high = betaincinv(self.covered + 1, missed, 1 - tail) if missed else 1
        return float(low), float(high)


def tabulate(
    covered: Array, by: Coded | None, units: Array | None = None, per_unit: str | None = None
) -> dict[Any, Coverage]:
    """Count (rows, outputs) flags under the label of each row, if it has one.

    With the number of each row's unit, a label counts the units that have it.
    """
    if by is None:
        return {}
    keys, has_label = by.distinct, np.broadcast_to(by.codes[:, None] >= 0, covered.shape)
    codes, hits = np.broadcast_to(by.codes[:, None], covered.shape)[has_label], covered[has_label]
    if units is None:
        sums = np.bincount(codes[hits], minlength=len(keys))
    else:
        units = np.broadcast_to(units[:, None], covered.shape)[has_label]
        pairs, pair_of = factorize(units * len(keys) + codes)
        shares, codes = np.bincount(pair_of, hits) / np.bincount(pair_of), pairs.array % len(keys)
        sums = np.bincount(codes, shares == 1 if per_unit == "all" else shares, len(keys))
    found = zip(keys.items, sums.tolist(), np.bincount(codes).tolist(), strict=False)
    return {key: Coverage(hit, count) for key, hit, count in found if count}


def worst_first(parts: dict[Any, Coverage]) -> list[tuple[Any, Coverage]]:
    return sorted(parts.items(), key=lambda item: item[1].rate)


def read_flags(value: ArrayLike, name: str) -> Array:
    first = value[0] if isinstance(value, list) and value else value
    if isinstance(first, Result) and np.asarray(first[:0]).dtype != bool:
        raise TypeError(f"{name} must be booleans, such as result.contains(y), not results.")
    values = np.atleast_1d(as_numbers(value, name).values)
    enforce([NOT_FINITE, NOT_BINARY], values, name)
    return values != 0
