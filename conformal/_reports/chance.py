"""How far a valid calibration can fall short on new rows by chance, and the words for it."""

import math
from typing import Any

from conformal._reports.report import FALSE_ALARMS
from conformal._results.coverage import Coverage


def count_distribution(
    n: int, alpha: float, n_calibration: float | None, delta: float | None = None
) -> Any:
    """The law of how many of n new rows a valid calibration covers, at its least favourable.

    Coverage given the calibration rows is Beta(k, n + 1 - k). The rank is left unrounded here, so
    that this also bounds thresholds by class, group or tail, which each round their own.
    """
    from scipy import optimize, special, stats

    if n_calibration is None:
        return stats.binom(n, 1 - alpha)
    places = n_calibration + 1
    beyond = alpha * places
    if delta is not None:

        def excess(beyond: float) -> float:
            return float(special.betainc(places - beyond, beyond, 1 - alpha)) - delta

        beyond = optimize.brentq(excess, places * 1e-15, places * (1 - 1e-15))
    return stats.betabinom(n, places - beyond, beyond)


def whole_hits(part: Coverage) -> int:
    """Shares of units vary no more than hits and misses do, so they are judged as hits."""
    return math.ceil(part.covered - 1e-9)


def verdict_on(found: str, target: float, p_value: float, *, at_most: bool = False) -> str:
    """Finish a sentence such as "Coverage is 80.0% on 500 rows"."""
    if p_value > FALSE_ALARMS:
        bound = "at most" if at_most else "at least"
        return f"{found}: consistent with the target of {bound} {target:.1%}."
    return (
        f"{found}: too {'high' if at_most else 'low'} for the target of {target:.1%} "
        f"(p = {p_value:.2g}; a valid calibration gets this verdict at most {FALSE_ALARMS:.0%} of "
        "the time). Check that the model was not trained on the calibration rows, and that the "
        "data have not shifted."
    )
