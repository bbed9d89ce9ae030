"""Chooses the confidence below which to reject: by cost, by error rate or by reject rate."""

import math
from typing import Literal, NamedTuple

import numpy as np

from conformal._errors import warn
from conformal._stats.ranks import Target
from conformal._stats.search import column_thresholds
from conformal._typing import Array

# Where each chain of tests starts, from the fewest rows that could pass to all of them, and its
# share of delta. The late ones are for large ties, and the later plans for few rows.
_PLANS: tuple[dict[float, float], ...] = (
    {0: 0.25, 0.2: 0.4, 0.55: 0.3} | dict.fromkeys([0.7, 0.8, 0.9, 0.97, 1], 0.01),
    {0: 0.5, 1: 0.5},
    {1: 1},
)
_SLACK = 1 + 1e-12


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

    def accepted(
        self, thresholds: Array, side: Literal["left", "right"] = "left"
    ) -> tuple[Array, Array]:
        first = np.searchsorted(self.confidence, thresholds, side)
        return len(self.confidence) - first, self._errors_from[first]

    def cheapest(self, thresholds: Array, cost_reject: float, cost_error: float) -> float:
        """Return the first threshold of least empirical Chow risk."""
        accepted, errors = self.accepted(thresholds)
        risk = cost_error * errors + cost_reject * (len(self.confidence) - accepted)
        # Equal risks can differ in their last bit, as 3 * 0.1 and 0.3 do.
        return float(thresholds[np.argmax(risk <= risk.min() * (1 + 1e-14))])


def cut_by_cost(tally: Tally, cost_reject: float, cost_error: float) -> Cut:
    return Cut(tally.cheapest(np.append(tally.confidence, np.inf), cost_reject, cost_error))


def cut_by_share_lost(values: Array, target: Target, effect: str, asked: str) -> Cut:
    """Return the highest cut that loses at most the target's alpha of rows like these."""
    target.warn_if_too_few(len(values), effect, asked)
    return Cut(0.0 - float(column_thresholds(-values, int(target.rank(len(values))))[0]))


def cut_by_error_rate(tally: Tally, max_error: float, delta: float, asked: str) -> Cut:
    """Return the most accepting cut that chains of exact binomial tests certify.

    A chain starts at a rank that depends on n alone, and lowers the cut until a test fails. The
    page on rejection shows why it errs with at most its share of delta, monotone errors or not.
    `asked` is the user's own option, for the warning.
    """
    from scipy.special import bdtr

    n, bounds = len(tally.confidence), np.append(np.unique(tally.confidence)[-2::-1], -np.inf)
    accepted, errors = tally.accepted(bounds, "right")
    p_values, best = bdtr(errors, accepted, max_error), -1

    def rows_needed(share: float) -> int:
        return Target(max_error, delta * share).rows_needed

    plan = next(each for each in _PLANS if 0 not in each or rows_needed(each[0]) <= n)
    for place, share in plan.items():
        fewest = min(rows_needed(share), n)
        start = max(int(np.count_nonzero(accepted <= fewest + place * (n - fewest))) - 1, 0)
        if n_passed := np.argmin(np.append(p_values[start:] <= delta * share * _SLACK, False)):
            best = max(best, int(start + n_passed - 1))
    if best >= 0:
        return Cut(above=float(bounds[best]))
    warn(
        f"No threshold can be certified for {asked} at delta={delta:g}: "
        f"{_why_uncertified(tally, max_error, delta)}. No row will be accepted. Add calibration "
        "rows, allow more errors, or raise delta."
    )
    return Cut(math.inf)


def _why_uncertified(tally: Tally, max_error: float, delta: float) -> str:
    n, needed = len(tally.confidence), Target(max_error, delta).rows_needed
    if n < needed:
        return f"even without an error that needs {needed} rows, and there are {n}"
    accepted, errors = tally.accepted(tally.confidence[: n - needed + 1])
    best = np.argmin(errors / accepted)
    found = f"the best one has {errors[best]} errors in {accepted[best]} accepted rows"
    if len(np.unique(tally.confidence)) < n / 10:
        return f"{found}, and large ties can hide it from the tests"
    return found
