"""Turns scales and reaches into ends that y can take."""

import numpy as np

from conformal._typing import Array
from conformal.calibrators._forecast.options import ForecastOptions

# An end that is within this many scales of zero or a bound moves out to it, since values pile up
# there: a lower end of 0.001 would shut out every day without a sale.
_NEAR = 0.25


def find_ends(
    centre: Array, scales: Array, margins: Array, n_steps: Array, options: ForecastOptions
) -> tuple[Array, Array]:
    """Return (n, H, levels) ends, from (2, n, H, levels) margins below and above the centre.

    Each centre is a sum of `n_steps` steps.
    """
    domain, centre, near = options.domain, centre[..., None], _NEAR * scales[..., None]
    low, high = domain.low * n_steps[..., None], domain.high * n_steps[..., None]
    lower, upper = centre - margins[0], centre + margins[1]
    lower[(lower > 0) & (lower < near)] = 0
    upper[(upper < 0) & (upper > -near)] = 0
    if options.side == "upper":
        lower[:] = -np.inf
    if options.side == "lower":
        upper[:] = np.inf
    if options.bounds is None and not options.integer:
        return lower, upper
    lower = np.where(lower < low + near, low, lower)
    upper = np.where(upper > high - near, high, upper)
    if options.cover == "total" and domain.low >= 0:  # a longer lead time never needs less
        upper = np.maximum.accumulate(upper, axis=1)
    if options.integer:
        lower, upper, centre = np.ceil(lower), np.floor(upper), np.round(centre)
    if options.side == "both":  # so that no interval is empty
        lower, upper = np.minimum(lower, centre), np.maximum(upper, centre)
    return lower.clip(low, high) + 0.0, upper.clip(low, high) + 0.0  # adding zero turns -0 into 0
