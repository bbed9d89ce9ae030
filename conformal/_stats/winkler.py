"""The score that judges an interval's width and its misses together."""

import numpy as np

from conformal._typing import Array


def interval_scores(lower: Array, upper: Array, y: Array, alpha: Array, side: str | None) -> Array:
    """Return Winkler scores; or, for the bounds on one `side`, quantile scores."""
    with np.errstate(invalid="ignore"):
        if side:
            margins = upper - y if side == "upper" else y - lower
            return np.where(margins >= 0, margins, margins * (1 - 1 / alpha))
        outside = np.maximum(lower - y, 0) + np.maximum(y - upper, 0)
        return np.where(lower < upper, upper - lower, 0) + 2 / alpha * outside
