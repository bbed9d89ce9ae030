"""Tests of whether the expected value of a bounded loss is at most alpha."""

from typing import Any, Literal, Self

import numpy as np
from pydantic import model_validator

from conformal._options import Level, Options, as_fraction
from conformal._stats.search import first_true
from conformal._stats.shares import allowed_loss
from conformal._typing import Array

# A sum of losses such as thirds is off in its last bits.
SLACK = 1e-12


class RiskBound(Options):
    """What is promised of a loss in [0, 1]."""

    alpha: Level = 0.1
    method: Literal["crc", "rcps", "ltt"] = "crc"
    delta: Level | None = None

    @model_validator(mode="after")
    def _delta_applies(self) -> Self:
        if self.method == "crc" and self.delta is not None:
            raise ValueError('delta does not apply to method="crc". Pass method="rcps" with it.')
        return self

    @property
    def error_chance(self) -> Any:
        """The chance of falling short. None for a promise on average."""
        return None if self.method == "crc" else self.delta or 0.1

    def certifies(self, total_loss: Array, n: int) -> Array:
        """Test each summed loss of n rows by itself."""
        if self.method == "crc":
            return total_loss + 1 <= float(as_fraction(self.alpha) * (n + 1)) * (1 + SLACK)
        return self.p_values(total_loss, n) <= self.error_chance

    def allowed_loss(self, n: int) -> float:
        """Return the largest summed loss that is certified, or a negative one if there is none."""
        if self.method == "crc":
            return float(allowed_loss(self.alpha, n))
        if not self.certifies(0.0, n):
            return -1.0
        zero, most = np.array([0.0, n]).view(
            np.int64
        )  # positive floats are in the order of their bits
        steps = first_true(
            lambda steps: self.certifies((most - steps).view(float), n), zero, most // 2
        )
        return float((most - steps).view(float))

    def p_values(self, total_loss: Array, n: int) -> Array:
        """Hoeffding-Bentkus p-values for "the risk is above alpha" (Bates et al., 2021)."""
        from scipy.special import bdtr, rel_entr

        risk = np.minimum(total_loss / n, self.alpha)
        hoeffding = np.exp(-n * (rel_entr(risk, self.alpha) + rel_entr(1 - risk, 1 - self.alpha)))
        bentkus = np.e * bdtr(np.ceil(total_loss * (1 - SLACK)), n, self.alpha)
        return np.minimum(hoeffding, bentkus)
