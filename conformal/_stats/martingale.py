"""A test of exchangeability that may be looked at after every row (Vovk, 2021)."""

from typing import NamedTuple

import numpy as np

from conformal._arrays import stacked
from conformal._typing import Array

# Each bet is that the ranks' normal scores have moved to this mean and standard deviation.
_MEANS, _SPREADS = np.transpose(
    [(sign * mean, 1.0) for mean in (0.2, 0.5, 1.0, 2.0) for sign in (1, -1)]
    + [(0.0, spread) for spread in (0.3, 0.7, 1.3, 2.0)]
)
N_BETS = len(_MEANS)
# Rows of one block are compared pair by pair.
_BLOCK = 256


class Martingale(NamedTuple):
    """Bets against uniform p-values, mixed over the bet and over the row at which it begins.

    Attributes:
        runs: Every value so far, in a few sorted arrays.
        gains: For each bet, the log of what it has won since the first row.
        stakes: The log of the sum, over all beginnings, of the weight over the gain until then.
        n_bets: The rows that were bet on, which the reference rows are not.
    """

    runs: tuple[Array, ...]
    gains: Array
    stakes: Array
    n_bets: int = 0

    @classmethod
    def after(cls, reference: Array) -> "Martingale":
        return cls((np.sort(reference),), np.zeros(N_BETS), np.full(N_BETS, -np.inf))

    def extended(self, values: Array, noise: Array) -> tuple["Martingale", Array]:
        """Return the next state, and the log of the capital after each row."""
        state, evidence = self, np.empty(len(values))
        for start in range(0, len(values), _BLOCK):
            rows = slice(start, start + _BLOCK)
            state, evidence[rows] = state.after_bets(
                p_values(state.runs, values[rows], noise[rows])
            )
            state = state._replace(runs=stacked(state.runs, np.sort(values[rows]), _merged))
        # While all values are equal, any gain is the noise's. Hiding it can only prevent an alarm.
        low, high = min(run[0] for run in self.runs), max(run[-1] for run in self.runs)
        is_constant = np.logical_and.accumulate((values == low) & (values == high))
        return state, np.where(is_constant, np.minimum(evidence, 0), evidence)

    def after_bets(self, p: Array) -> tuple["Martingale", Array]:
        """All sums run from the first row on, so that batches of any size give the same bits."""
        from scipy.special import ndtri

        z, k = ndtri(p)[:, None], self.n_bets + np.arange(1.0, len(p) + 1)[:, None]
        won = (z**2 - ((z - _MEANS) / _SPREADS) ** 2) / 2 - np.log(_SPREADS)
        gains = np.cumsum(np.vstack([self.gains, won]), axis=0)
        # 1 / log2(k + 2) is kept back after row k: a tail so long that late changes lose little.
        kept = 1 / np.log2(k + 2)
        weight = kept * np.log1p(1 / (k + 1)) / np.log(k + 1)
        stakes = np.logaddexp.accumulate(np.vstack([self.stakes, np.log(weight) - gains[:-1]]))
        capital = np.hstack([gains[1:] + stakes[1:] - np.log(N_BETS), np.log(kept)])
        state = Martingale(self.runs, gains[-1], stakes[-1], self.n_bets + len(p))
        return state, np.logaddexp.reduce(capital, axis=1)


def p_values(runs: tuple[Array, ...], values: Array, noise: Array) -> Array:
    """Rank each value among all before it, which gives independent uniforms if nothing changes."""
    is_earlier = np.tri(len(values), k=-1, dtype=bool)
    below = ((values < values[:, None]) & is_earlier).sum(axis=1)
    up_to = ((values <= values[:, None]) & is_earlier).sum(axis=1)
    for run in runs:
        below += run.searchsorted(values, "left")
        up_to += run.searchsorted(values, "right")
    n_so_far = sum(map(len, runs)) + np.arange(1, len(values) + 1)
    return np.minimum((below + noise * (up_to - below + 1)) / n_so_far, 1 - 2.0**-53)


def _merged(runs: list[Array]) -> Array:
    return np.sort(np.concatenate(runs), kind="stable")  # which merges sorted runs in one pass
