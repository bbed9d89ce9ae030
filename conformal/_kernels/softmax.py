"""Turns a classifier's outputs into what its score takes."""

import math
from typing import NamedTuple

import numpy as np

from conformal._arrays import namespace, widest
from conformal._kernels.rounding import Rounding
from conformal._typing import Array


class Softmax(NamedTuple):
    """How class outputs become the values that a score sees.

    Attributes:
        logits: Whether the outputs are logits.
        temperature: Divides the logits, or the log-probabilities.
        one_column: Whether `fit` had a binary model's single column.
        keeps_logits: Whether the score wants the logits themselves.
        masks: Whether they are logits, of which -inf rules a class out.
    """

    logits: bool
    temperature: float
    one_column: bool
    keeps_logits: bool
    masks: bool

    def apply(self, y_pred: Array, rounding: Rounding | None) -> tuple[Array, Rounding | None]:
        """Return the probabilities, and the rounding error that they inherit."""
        xp, temperature = namespace(y_pred), self.temperature
        if self.keeps_logits:
            return y_pred if temperature == 1 else widest(y_pred) / temperature, rounding
        with np.errstate(divide="ignore", over="ignore"):
            logits = widest(y_pred) if self.logits else xp.log(widest(y_pred))
            largest = xp.max(logits, axis=1, keepdims=True)
            weights = xp.exp((logits - largest) / temperature)
        total = weights.sum(axis=1, keepdims=True)
        if rounding:
            # A logit's error grows with its size, and the sum's with the number of classes.
            inputs = rounding.inputs * (1 + xp.abs(largest)) / temperature
            summing = rounding.arithmetic * (1 / temperature + math.log2(y_pred.shape[1]))
            rounding = rounding._replace(inputs=inputs + summing)
        if rounding and temperature > 1 and not self.logits:
            # A high temperature gives weight to probabilities that were too small to be stored.
            most = xp.exp((xp.log(widest(y_pred) + rounding.underflow) - largest) / temperature)
            lost = (most - weights).sum(axis=1, keepdims=True) / total
            rounding = rounding._replace(arithmetic=rounding.arithmetic + lost)
        return weights / total, rounding


def two_columns(column: Array, logits: bool) -> Array:
    """Return a binary model's one column as two."""
    xp = namespace(column)
    # The zeros are made from the column, so that they are sharded as it is.
    return xp.stack(
        [xp.where(column == column, 0, column) if logits else 1 - column, column], axis=1
    )
