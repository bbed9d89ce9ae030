"""What is known of a regression's target: its range, and whether it is whole."""

import math
from typing import NamedTuple

import numpy as np

from conformal._arrays import namespace
from conformal._inputs.checks import InputRule
from conformal._kernels.rounding import round_to
from conformal._typing import Array


class Domain(NamedTuple):
    """The values that y can take. Leaving out all others costs no coverage."""

    low: float = -math.inf
    high: float = math.inf
    integer: bool = False

    @classmethod
    def of(cls, bounds: tuple[float | None, float | None] | None, integer: bool) -> "Domain":
        low, high = bounds or (None, None)
        low, high = -math.inf if low is None else low, math.inf if high is None else high
        return cls(float(np.ceil(low)), float(np.floor(high)), True) if integer else cls(low, high)

    def nearest(self, y: Array) -> Array:
        """Return the nearest possible values, which are the only ones that a score is given."""
        if self == _EVERYTHING:
            return y
        return np.clip(np.round(y) if self.integer else y, self.low, self.high)

    def narrow(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        """Move ends inward to possible values. They cross if there is none between them."""
        if self == _EVERYTHING:
            return lower, upper
        xp = namespace(lower)
        if self.integer:
            lower, upper = xp.ceil(lower) + 0.0, xp.floor(upper)  # adding zero turns -0 into 0
        return xp.clip(lower, self.low, None), xp.clip(upper, None, self.high)

    def rules(self, precision: str) -> list[InputRule]:
        """Return the checks of `y_true`. A value on a bound stays on it in its own precision."""
        rules = []
        if self.integer:
            advice = "Round them, or leave integer=True out."
            rules.append(InputRule(lambda y: y % 1 != 0, "values that are not whole", advice))
        if (self.low, self.high) != (-math.inf, math.inf):
            low, high = round_to(np.array([self.low, self.high]), precision).astype(float).tolist()
            problem = f"values outside the bounds [{self.low:g}, {self.high:g}]"
            advice = "No interval could hold them. Mend those rows, or widen the bounds."
            rules.append(InputRule(lambda y: (y < low) | (y > high), problem, advice))
        return [rule._replace(argument="y_true") for rule in rules]


_EVERYTHING = Domain()
