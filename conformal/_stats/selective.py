"""Chooses the confidence below which to reject: by cost, by error rate or by reject rate."""

import math
from typing import NamedTuple

import numpy as np

from conformal._errors import warn
from conformal._stats.ranks import Target
from conformal._stats.search import column_thresholds
from conformal._typing import Array


class Cut(NamedTuple):
    """Accept a confidence that is `at_least` one bound and `above` the other.

    Two bounds, because an allowance for rounding must move each away from the tie that it is on.
    """

    at_least: float = -math.inf
    above: float = -math.inf

    @property
    def threshold(self) -> float:
        strict = self.above if math.isinf(self.above) else math.nextafter(self.above, math.inf)
        return max(self.at_least, strict)


class Tally:
    """How many rows, and how many errors, any threshold accepts. Costs one sort."""

    def __init__(self, confidence: Array, wrong: Array) -> None:
        order = np.argsort(confidence)
        self.confidence = confidence[order]
        self._errors_from = np.append(np.cumsum(wrong[order][::-1])[::-1], 0)

    def accepted(self, thresholds: Array) -> tuple[Array, Array]:
        first = np.searchsorted(self.confidence, thresholds)
        return len(self.confidence) - first, self._errors_from[first]

    def cheapest(self, thresholds: Array, cost_reject: float, cost_error: float) -> float:
        """Return the first threshold of least empirical Chow risk."""
        accepted, errors = self.accepted(thresholds)
        risk = cost_error * errors + cost_reject * (len(self.confidence) - accepted)
        # Equal risks can differ in their last bit, as 3 * 0.1 and 0.3 do.
        return float(thresholds[np.argmax(risk <= risk.min() * (1 + 1e-14))])


def cut_by_cost(tally: Tally, cost_reject: float, cost_error: float) -> Cut:
    return Cut(tally.cheapest(np.append(tally.confidence, np.inf), cost_reject, cost_error))


def cut_by_reject_rate(confidence: Array, max_reject: float) -> Cut:
    target, n = Target(max_reject), len(confidence)
    if n < target.rows_needed:
        warn(
            f"max_reject={max_reject:g} needs at least {target.rows_needed} calibration rows, but "
            f"there are {n}, so nothing is rejected. Add rows or raise max_reject."
        )
    return Cut(0.0 - float(column_thresholds(-confidence, target.rank(n))[0]))


def cut_by_error_rate(tally: Tally, max_error: float, delta: float) -> Cut:
    """Return the most accepting cut that an exact binomial test certifies.

    A candidate accepts what lies strictly above the confidence of a fixed rank. Given that
    confidence, those rows are a random sample of what it will accept, so their errors are
    binomial. The ranks depend on n alone and share delta equally, so nothing need be monotone.
    """
    from scipy.special import bdtr

    n = len(tally.confidence)

    def rows_needed(n_tests: int) -> int:
        return Target(max_error, delta / n_tests).rows_needed

    n_tests = min(max(5, math.isqrt(n) // 2), 100)
    while n_tests > 1 and n < rows_needed(n_tests) + n_tests:
        n_tests -= 1
    n_rejected = np.linspace(0, max(0, n - rows_needed(n_tests)), n_tests).astype(int)
    cuts = [Cut(above=bound) for bound in np.append(-np.inf, tally.confidence)[n_rejected].tolist()]
    accepted, errors = tally.accepted([cut.threshold for cut in cuts])
    certified = bdtr(errors, accepted, max_error) <= delta / n_tests
    if certified.any():
        return cuts[int(certified.argmax())]
    if n < rows_needed(1):
        reason = f"even without an error that needs {rows_needed(1)} rows, and there are {n}"
    else:
        best = np.argmin(np.where(accepted, errors / np.maximum(accepted, 1), np.inf))
        reason = f"the best one tried has {errors[best]} errors in {accepted[best]} accepted rows"
    warn(
        f"No threshold can be certified for max_error={max_error:g} at delta={delta:g}: {reason}. "
        "Every row will be rejected. Add calibration rows, or raise max_error or delta."
    )
    return Cut(math.inf)
