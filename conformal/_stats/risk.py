"""Tests of whether the expected value of a bounded loss is at most alpha."""

import hashlib
import math
from typing import Any, Literal, Self, TypeAlias

import numpy as np
from pydantic import NonNegativeInt, model_validator

from conformal._arrays import row_blocks
from conformal._options import Level, Options
from conformal._stats.search import first_true, from_count, to_count
from conformal._stats.shares import allowed_loss
from conformal._typing import Array

# A sum of losses such as thirds is off in its last bits.
SLACK = 1e-12
# The stakes, in units of the best one for losses of 0 and 1. Steadier losses reward larger ones.
_STAKES = np.array([1.5, 2.25, 3.375])

Bound: TypeAlias = Literal["hoeffding-bentkus", "binomial", "betting"]


class RiskBound(Options):
    """What is promised of a loss in [0, 1], and by which test."""

    alpha: Level = 0.1
    method: Literal["crc", "rcps", "ltt"] = "crc"
    delta: Level | None = None
    bound: Bound = "hoeffding-bentkus"
    seed: NonNegativeInt = 0

    @model_validator(mode="after")
    def _options_apply(self) -> Self:
        if self.method == "crc" and (self.delta or self.bound != "hoeffding-bentkus"):
            name = "delta" if self.delta else "bound"
            raise ValueError(f'{name} does not apply to method="crc". Pass method="rcps" with it.')
        return self

    @property
    def error_chance(self) -> Any:
        """The chance of falling short. None for a promise on average."""
        return None if self.method == "crc" else self.delta or 0.1

    def allowed_loss(self, n: int) -> float:
        """Return the largest summed loss that is certified, or a negative one if there is none."""
        if self.method == "crc":
            return float(allowed_loss(self.alpha, n))
        if self.p_values_of_sums(0.0, n) > self.error_chance:
            return -1.0

        def fails(steps: Array) -> Array:
            return self.p_values_of_sums(from_count(steps), n) > self.error_chance

        # Floats are searched by their number, less that of zero, so that no sum overflows.
        zero, most = to_count(np.array([0.0, n]))
        first = first_true(lambda steps: fails(zero + steps), np.uint64(0), most - zero)
        return float(from_count(zero + first - np.uint64(1)))

    def p_values_of_sums(self, total_loss: Array, n: int) -> Array:
        """Test "the risk is above alpha": exactly, or by Hoeffding-Bentkus (Bates et al., 2021)."""
        from scipy.special import bdtr, rel_entr

        binomial = bdtr(np.ceil(total_loss * (1 - SLACK)), n, self.alpha)
        if self.bound == "binomial":
            return binomial
        risk = np.minimum(total_loss / n, self.alpha)
        hoeffding = np.exp(-n * (rel_entr(risk, self.alpha) + rel_entr(1 - risk, 1 - self.alpha)))
        return np.minimum(hoeffding, np.e * binomial)

    def shuffle(self, n_rows: int, *data: Array) -> Array:
        """Return an order of the rows for `p_values_by_betting`.

        The data go into the seed. One fixed order would be unlucky for everyone whose rows come
        sorted in the same way.
        """
        digest = hashlib.blake2b(b"".join(array.tobytes() for array in data)).digest()
        return np.random.default_rng([self.seed, *digest]).permutation(n_rows)

    def p_values_by_betting(self, losses: Array) -> Array:
        """Bet, row by row, that each column's risk is below alpha (Waudby-Smith and Ramdas, 2024).

        The stakes are fixed, so a smaller loss never gives a larger p-value.
        """
        from scipy.special import logsumexp

        (n, width), alpha = losses.shape, self.alpha
        level = self.error_chance / (width if self.method == "ltt" else 1)
        best = math.sqrt(-2 * math.log(level) / (n * alpha * (1 - alpha)))
        stakes = np.minimum(best * _STAKES, 0.99 / (1 - alpha))[:, None, None]
        p_values = np.empty(width)
        for columns in row_blocks(width, 24 * n):
            gains = np.log1p(stakes * (alpha - losses[:, columns])).cumsum(axis=1)
            p_values[columns] = np.exp(-logsumexp(gains, axis=0, b=1 / len(stakes)).max(axis=0))
        # A lucky order must not certify a mean that is too near alpha even for a normal test.
        return np.clip(p_values, _normal_p_values(losses, alpha), 1)


def _normal_p_values(losses: Array, alpha: float) -> Array:
    from scipy.special import ndtr

    means = losses.mean(axis=0)
    variances = losses.var(axis=0) * alpha / np.maximum(means, SLACK)  # as if the mean were alpha
    return ndtr((means - alpha) / np.maximum(np.sqrt(variances / len(losses)), SLACK))
