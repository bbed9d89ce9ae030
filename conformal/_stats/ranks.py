"""The conformal rank, exactly."""

import math
from dataclasses import dataclass
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from conformal._errors import warn
from conformal._options import as_fraction
from conformal._stats.search import first_true
from conformal._typing import Array

# Absorbs the rounding of the binomial tail where it equals delta exactly.
_TAIL_SLACK = 1 + 1e-12


@dataclass(frozen=True)
class Target:
    """What a threshold must achieve. `shares` components split alpha and delta equally."""

    alpha: float
    delta: float | None = None
    shares: int = 1
    counted: str = "rows"

    @overload
    def rank(self, n: int) -> int: ...
    @overload
    def rank(self, n: NDArray[Any]) -> NDArray[Any]: ...
    def rank(self, n: Any) -> Any:
        """Return the rank of the threshold among n scores; n + 1 stands for infinity."""
        if self.delta is None:
            alpha = as_fraction(self.alpha) / self.shares
            return n + 1 - (n + 1) * alpha.numerator // alpha.denominator
        from scipy.special import betainc

        sizes, inverse = np.unique(n, return_inverse=True)
        coverage, delta = 1 - self.alpha / self.shares, self.delta / self.shares

        def rarely_short(k: Array) -> Array:
            return betainc(k, sizes + 1 - k, coverage) <= delta * _TAIL_SLACK

        return first_true(rarely_short, 1, sizes + 1)[inverse]

    @property
    def rows_needed(self) -> int:
        """The fewest rows for which the threshold is finite."""
        alpha = as_fraction(self.alpha) / self.shares
        if self.delta is None:
            return math.ceil(1 / alpha) - 1
        return math.ceil(math.log(self.delta / self.shares * _TAIL_SLACK) / math.log1p(-alpha))

    def warn_too_few(self, found: str) -> None:
        level = f"alpha={self.alpha:g}" + (f" with delta={self.delta:g}" if self.delta else "")
        if self.shares > 1:
            level += f", shared by {self.shares} components,"
        warn(
            f"{level} needs at least {self.rows_needed} calibration {self.counted}, but {found}. "
            f"The threshold is then infinite and excludes nothing. Add {self.counted} or raise "
            "alpha."
        )


def count_distribution(n: int, alpha: Array, n_calibration: float | None) -> Any:
    """The law of how many of n new rows a valid calibration covers, at its least favourable.

    Coverage given the calibration rows is Beta(k, n + 1 - k). The rank is left unrounded here, so
    that this also bounds thresholds by class, group or tail, which each round their own.
    """
    from scipy import stats

    if n_calibration is None:
        return stats.binom(n, 1 - alpha)
    return stats.betabinom(n, (1 - alpha) * (n_calibration + 1), alpha * (n_calibration + 1))
