"""Turns a classifier's outputs into what its score takes."""

import math
from typing import NamedTuple

import numpy as np

from conformal._arrays import namespace, widest
from conformal._kernels import compiled
from conformal._kernels.rounding import Rounding
from conformal._typing import Array

# As in c/basics.h. The first part of ln 2 is short, so that its multiples are exact.
_LOG2_E = float.fromhex("0x1.71547652b82fep0")
_LN_2 = float.fromhex("0x1.62e42feep-1"), float.fromhex("0x1.a39ef35793c76p-33")
_SERIES = [1 / math.factorial(power) for power in range(12, -1, -1)]
# Adding this rounds a float to a whole number, which its last bits then hold.
_ROUNDER = 1.5 * 2.0**52
_IN_CACHE = 1 << 14


class Softmax(NamedTuple):
    """How class outputs become the values that a score sees.

    Attributes:
        logits: Whether the outputs are logits.
        temperature: Divides the logits, or the log-probabilities.
        one_column: Whether `fit` had a binary model's single column.
        keeps_logits: Whether the score wants the logits themselves.
        masks: Whether they are logits, of which -inf rules a class out.
        is_portable: Whether to use `portable_softmax` on NumPy arrays.
    """

    logits: bool
    temperature: float
    one_column: bool
    keeps_logits: bool
    masks: bool
    is_portable: bool

    def apply(self, y_pred: Array, rounding: Rounding | None) -> tuple[Array, Rounding | None]:
        """Return the probabilities, and the rounding error that they inherit."""
        xp, temperature = namespace(y_pred), self.temperature
        if self.keeps_logits:
            return y_pred if temperature == 1 else widest(y_pred) / temperature, rounding
        with np.errstate(divide="ignore"):
            logits = y_pred if self.logits else xp.log(widest(y_pred))
        is_portable = self.is_portable and xp is np
        p = (portable_softmax if is_portable else _plain_softmax)(logits, temperature)
        if rounding:
            largest = widest(xp.max(logits, axis=1, keepdims=True))
            # A logit's error grows with its size, and the sum's with the number of classes.
            inputs = rounding.inputs * (1 + xp.abs(largest)) / temperature
            summing = rounding.arithmetic * (1 / temperature + math.log2(y_pred.shape[1]))
            rounding = rounding._replace(inputs=inputs + summing)
        if rounding and temperature > 1 and not self.logits:
            # A high temperature gives weight to probabilities that were too small to be stored.
            most = xp.exp((xp.log(widest(y_pred) + rounding.underflow) - largest) / temperature)
            gained = most - xp.exp((logits - largest) / temperature)
            lost = gained.sum(axis=1, keepdims=True) * xp.max(p, axis=1, keepdims=True)
            rounding = rounding._replace(arithmetic=rounding.arithmetic + lost)
        return p, rounding


def portable_softmax(logits: Array, temperature: float) -> Array:
    """A softmax with the same bits on every machine, compiled or not, so that ties are safe.

    A library's exp differs between processors, and a sum of floats depends on its order.
    """
    if (p := compiled.softmax(logits, temperature)) is not None:
        return p
    p = np.array(logits, float, order="C")
    with np.errstate(all="ignore"):
        p -= p.max(axis=1, keepdims=True)
        p /= temperature
        for start in range(0, p.size, _IN_CACHE):
            _exp_in_place(p.reshape(-1)[start : start + _IN_CACHE])
        coarse = _to_grid(p, 2.0**-30)
        p *= 1 / (coarse.sum(axis=1) + _to_grid(p - coarse, 2.0**-60).sum(axis=1))[:, None]
    return p


def _plain_softmax(logits: Array, temperature: float) -> Array:
    xp, logits = namespace(logits), widest(logits)
    with np.errstate(over="ignore"):
        weights = xp.exp((logits - xp.max(logits, axis=1, keepdims=True)) / temperature)
    return weights / weights.sum(axis=1, keepdims=True)


def _exp_in_place(x: Array) -> None:
    """Write x as k ln 2 + r, and take 2**k times the series of exp(r). x is at most zero."""
    shifted = x * _LOG2_E + _ROUNDER
    k, underflows = shifted - _ROUNDER, x < -708
    r = x - k * _LN_2[0] - k * _LN_2[1]
    x[:] = _SERIES[0]
    for coefficient in _SERIES[1:]:
        x *= r
        x += coefficient
    x.view(np.int64)[:] += shifted.view(np.int64) << 52
    x[underflows] = 0


def _to_grid(values: Array, step: float) -> Array:
    rounded = values + _ROUNDER * step
    rounded -= _ROUNDER * step
    return rounded


def two_columns(column: Array, logits: bool) -> Array:
    """Return a binary model's one column as two."""
    xp = namespace(column)
    # The zeros are made from the column, so that they are sharded as it is.
    return xp.stack(
        [xp.where(xp.isnan(column), column, 0) if logits else 1 - column, column], axis=1
    )
