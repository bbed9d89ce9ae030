"""What a group or class goes by when it has too few rows for a threshold of its own."""

from typing import Any, NamedTuple

import numpy as np

from conformal._errors import warn
from conformal._stats.ranks import Target
from conformal._typing import Array

# How often small groups that are like the others draw a warning. Rows that are too few to pool
# cost little coverage overall, so they need clearer evidence.
_BY_CHANCE, _BY_CHANCE_IF_FEW = 0.01, 0.001


class Fallback(NamedTuple):
    """The fallback at one level.

    Attributes:
        is_small: A flag for each cell that falls back.
        n_small: The rows of those cells.
        scores: What they go by, with a cell for each component: their own pool, or all the rows.
        target: The strictest level of any cell.
        by_cell: The scores of every cell.
        is_pooled: Whether `scores` is their own pool.
        warning: Why it is not, if that was asked for.
    """

    is_small: Array
    n_small: int
    scores: Any
    target: Target
    by_cell: Any
    is_pooled: bool = False
    warning: str | None = None

    def warn_if_unfit(self, thresholds: Array) -> None:
        """Warn if the threshold of all rows stands in for a pool, or misses too many small ones."""
        from scipy.special import betainc

        if self.is_pooled or not self.n_small:
            return
        if self.warning:
            warn(self.warning)
            return
        cells = np.arange(len(thresholds))
        missed = self.by_cell.n_as_strange(np.nextafter(thresholds, np.inf), cells, None)
        n_missed = min(float(missed[self.is_small].sum()), self.n_small)
        can_pool = self.n_small >= self.target.rows_needed
        chance = (
            betainc(n_missed, self.n_small - n_missed + 1, self.target.alpha) if n_missed else 1
        )
        if chance < (_BY_CHANCE if can_pool else _BY_CHANCE_IF_FEW):
            remedy = 'Use fallback="pooled".' if can_pool else "Add rows of them: too few to pool."
            warn(
                f'With fallback="marginal", about {1 - n_missed / self.n_small:.0%} of the '
                f"{self.n_small} {self.target.counted} of small groups or classes are covered. "
                f"They are harder than the rest, so overall coverage suffers. {remedy}"
            )
