"""Chooses the confidence below which to reject: by cost, by error rate or by reject rate."""

import math
from typing import Literal, NamedTuple

import numpy as np

from conformal._errors import warn
from conformal._stats.ranks import Target
from conformal._stats.search import column_thresholds
from conformal._typing import Array

# The shares of delta: for the first chain of tests, for a test of all the rows, and for many small
# chains that get past ties. The rest goes to chains that each start twice as late as the last,
# with half its share.
_FIRST_SHARE, _LAST_SHARE, _SMALL_SHARES, _N_SMALL = 0.3, 0.1, 0.05, 25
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

    @property
    def comparison(self) -> tuple[str, float]:
        """The operator and the value of the bound that decides."""
        return (">", self.above) if self.above >= self.at_least else (">=", self.at_least)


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

    A chain starts at a rank that depends on n alone, and lowers the cut until a test fails. One
    that reaches the next start hands its share of delta on. The page on rejection shows why this
    errs with probability at most delta, monotone errors or not. `asked` is for the warning.
    """
    from scipy.special import bdtr

    bounds = np.append(np.unique(tally.confidence)[::-1], -np.inf)
    accepted, errors = tally.accepted(bounds, "right")
    p_values = np.where(accepted > 0, bdtr(errors, accepted, max_error), 0) / _SLACK
    ranks, shares = _starts(len(tally.confidence), max_error, delta)
    starts, chain_of = np.unique(np.searchsorted(accepted, ranks, "right") - 1, return_inverse=True)
    best, level = 0, 0.0
    for start, stop, own in zip(
        starts, [*starts[1:], len(bounds)], np.bincount(chain_of, shares), strict=True
    ):
        if p_values[start] > max(level, own):
            level = 0.0
            continue
        level += own
        best = start + int(np.argmin(np.append(p_values[start + 1 : stop] <= level, False)))
        if best + 1 < stop:
            level = 0.0
    if best:
        return Cut(above=float(bounds[best]))
    warn(
        f"No threshold can be certified for {asked} at delta={delta:g}: "
        f"{_why_uncertified(tally, max_error, delta)}. No row will be accepted. Add calibration "
        "rows, allow more errors, or raise delta."
    )
    return Cut(math.inf)


def _starts(n: int, max_error: float, delta: float) -> tuple[Array, Array]:
    """Return the rank at which each chain starts, and its share of delta."""
    whole = delta / (1 + delta)  # the price of handing shares on

    def fewest(share: float) -> int:
        return Target(max_error, share * whole).rows_needed

    if n < fewest(0.5):
        return np.array([n]), np.array([delta])
    if n < 2 * fewest(_FIRST_SHARE):
        return np.array([fewest(0.5), n]), np.full(2, whole / 2)
    first = fewest(_FIRST_SHARE)
    doubled = first * 2 ** np.arange(1, int(math.log2(n / first)) + 1)
    evenly = n * (np.arange(_N_SMALL) + 0.5) / _N_SMALL
    small = np.r_[np.geomspace(first, n, _N_SMALL), evenly].round()
    of_doubled = (1 - _FIRST_SHARE - _LAST_SHARE - _SMALL_SHARES) / doubled / (1 / doubled).sum()
    of_small = np.full(len(small), _SMALL_SHARES / len(small))
    shares = np.r_[_FIRST_SHARE, _LAST_SHARE, of_doubled, of_small]
    return np.r_[first, n, doubled, small], whole * shares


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
