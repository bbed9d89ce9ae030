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
_INFINITE = "The threshold is then infinite and excludes nothing."


@dataclass(frozen=True)
class Target:
    """What a threshold must achieve. `shares` components split alpha and delta equally."""

    alpha: float
    delta: float | None = None
    shares: int = 1
    counted: str = "calibration rows"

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

    def too_few(self, found: str, effect: str = _INFINITE, asked: str | None = None) -> str:
        """Say that rows are lacking. `asked` is the user's own option, if that is not alpha."""
        remedy = "raise alpha" if asked is None else "ask for less"
        asked = asked or f"alpha={self.alpha:g}"
        if self.delta:
            asked += f" with delta={self.delta:g}"
        if self.shares > 1:
            asked += f", shared by {self.shares} components,"
        return (
            f"{asked} needs at least {self.rows_needed} {self.counted}, but {found}. {effect} "
            f"Add {self.counted.split()[-1]} or {remedy}."
        )

    def warn_if_too_few(self, n: int, effect: str = _INFINITE, asked: str | None = None) -> None:
        if n < self.rows_needed:
            warn(self.too_few(f"there are {n}", effect, asked))


def p_value(n_as_strange: Array, n: Array | int, shares: int = 1) -> Array:
    """The conformal p-value of a row, given how many of n calibration rows are as strange."""
    return shares * (1 + n_as_strange) / (1 + n)
