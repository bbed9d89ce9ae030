"""Counts of covered rows, overall and by label."""

from typing import Any, NamedTuple

import numpy as np

from conformal._inputs.checks import NOT_BINARY, NOT_FINITE, enforce
from conformal._inputs.containers import as_numbers
from conformal._inputs.labels import Coded
from conformal._options import read_level
from conformal._results.base import Result
from conformal._typing import Array, ArrayLike


class Coverage(NamedTuple):
    """How many of some rows were covered.

    Attributes:
        covered: The rows that were.
        n: All the rows.
    """

    covered: int
    n: int

    @property
    def rate(self) -> float:
        """The share covered."""
        return self.covered / self.n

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


def tabulate(covered: Array, by: Coded) -> dict[Any, Coverage]:
    """Count (rows, outputs) flags under the label of each row."""
    codes, keys = np.broadcast_to(by.codes[:, None], covered.shape), by.distinct
    hits, counts = (np.bincount(c, minlength=len(keys)) for c in (codes[covered], codes.ravel()))
    pairs = zip(keys.items, hits.tolist(), counts.tolist(), strict=True)
    return {key: Coverage(hit, count) for key, hit, count in pairs if count}


def worst_first(parts: dict[Any, Coverage]) -> list[tuple[Any, Coverage]]:
    return sorted(parts.items(), key=lambda item: item[1].rate)


def read_flags(value: ArrayLike, name: str) -> Array:
    first = value[0] if isinstance(value, list) and value else value
    if isinstance(first, Result) and np.asarray(first[:0]).dtype != bool:
        raise TypeError(f"{name} must be booleans, such as result.contains(y), not results.")
    values = np.atleast_1d(as_numbers(value, name).values)
    enforce([NOT_FINITE, NOT_BINARY], values, name)
    return values != 0
