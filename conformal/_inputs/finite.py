"""Reads numbers that go to no score: only their order matters, and so their ties."""

from typing import NamedTuple

import numpy as np

from conformal._arrays import squeeze_column, to_numpy
from conformal._backends import Backend, is_traced
from conformal._inputs.checks import NOT_BINARY, NOT_FINITE, InputRule, enforce
from conformal._inputs.containers import as_column, as_numbers
from conformal._kernels.rounding import coarsest, round_to
from conformal._typing import Array, ArrayLike

_FINITE = NOT_FINITE._replace(advice="Mend or remove those rows; none is dropped silently.")
# For numbers among which an infinite one is simply the largest or the least.
ONLY_NAN = _FINITE._replace(flags=np.isnan, problem="NaN or missing values")


class Finite(NamedTuple):
    """Finite numbers in float64, with the float type and the back end that they came in."""

    values: Array
    precision: str
    origin: Backend

    @classmethod
    def read(cls, value: ArrayLike, name: str, rule: InputRule = _FINITE) -> "Finite":
        numbers = as_numbers(value, name)
        if is_traced(numbers.values):
            raise TypeError(f"{name} cannot be traced. Call this outside jit, vmap and grad.")
        values = squeeze_column(to_numpy(numbers.values)).astype(float)
        if not values.ndim:
            raise ValueError(f"{name} is a single number. Pass a batch of one, such as [value].")
        enforce([rule], values, name)
        return cls(values, numbers.precision, numbers.origin)

    @classmethod
    def column(
        cls, value: ArrayLike, name: str, n_rows: int | None = None, rule: InputRule = _FINITE
    ) -> "Finite":
        read = cls.read(value, name, rule)
        if read.values.ndim > 1:
            raise ValueError(
                f"{name} has shape {read.values.shape}. Pass one number a row, such as one column "
                "of predict_proba, or an anomaly model's score_samples."
            )
        as_column(read.values, name, n_rows)
        return read

    def require_rows(self) -> "Finite":
        if not len(self.values):
            raise ValueError("There are no calibration rows. Pass some held-out rows.")
        return self

    def beside(self, at_fit: str) -> tuple[Array, str]:
        """Return the values in the coarser of two precisions, in which both sides tie alike."""
        precision = coarsest(self.precision, at_fit)
        return rounded(self.values, precision), precision


def rounded(values: Array, precision: str) -> Array:
    return np.asarray(round_to(np.asarray(values, float), precision), float)


def flag_column(value: ArrayLike, name: str, n_rows: int | None) -> Array:
    try:
        flags = Finite.column(value, name, n_rows).values
    except TypeError as error:
        raise TypeError(f'{error} Pass booleans, such as {name} == "fraud".') from None
    enforce([NOT_BINARY], flags, name)
    return flags == 1
