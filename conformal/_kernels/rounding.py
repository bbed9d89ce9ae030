"""Floating-point precisions, and the allowance made when `fit` and `predict` differ in theirs."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from conformal._backends import backend_of
from conformal._typing import Array

EPSILON = {"float64": 2.0**-52, "float32": 2.0**-23, "float16": 2.0**-10, "bfloat16": 2.0**-7}
# XLA flushes float32's subnormal numbers to zero.
_UNDERFLOW = {
    "float64": 2.0**-1022,
    "float32": 2.0**-126,
    "float16": 2.0**-24,
    "bfloat16": 2.0**-126,
}
_COMPUTABLE = (np.dtype(np.float32), np.dtype(np.float64))


class Rounding(NamedTuple):
    """Bounds on the relative error between two computations of one score, in two precisions.

    Attributes:
        inputs: From storing the inputs in another precision. One number, or one a row.
        arithmetic: From the operations of the score itself. Likewise.
        underflow: The absolute error of an input that is too small for its precision.
    """

    inputs: Array
    arithmetic: Array
    underflow: float

    @property
    def total(self) -> Array:
        """Both relative errors together."""
        return self.inputs + self.arithmetic


@lru_cache(maxsize=64)
def allowance(
    at_fit: frozenset[str], now: str, of_targets: str, arithmetic_in: tuple[str | None, ...]
) -> tuple[Rounding | None, str | None]:
    """Return the rounding between `fit` and some new rows, and a precision to round those to.

    Args:
        at_fit: The precisions that the calibration rows came in.
        now: That of the new rows.
        of_targets: That of the regression targets at `fit`.
        arithmetic_in: Float types whose operations may round differently, such as JAX's.
    """
    seen = at_fit | {now}
    inputs = [] if of_targets == "float64" else [of_targets]
    floats = [name for name in arithmetic_in if name]
    if len(seen) > 1:
        inputs.append(coarsest(*seen))
        floats.append("float32")
    if not inputs + floats:
        return None, None
    errors = (max((EPSILON[name] for name in names), default=0.0) for names in (inputs, floats))
    underflow = max(_UNDERFLOW[name] for name in inputs + floats)
    rounding = Rounding(next(errors), 4 * next(errors), underflow)
    return rounding, None if coarsest(*seen) == now else coarsest(*seen)


def precision_of(values: Array) -> str:
    """Name the values' precision. Integers are exact, so they count as float64."""
    name = backend_of(values).dtype_name(values)
    return name if name in EPSILON else "float64"


def coarsest(*precisions: str) -> str:
    return max(precisions, key=EPSILON.__getitem__)


def round_to(values: Array, precision: str) -> Array:
    """Round floats to a precision. One too large for it stays as it is."""
    backend = backend_of(values)
    with np.errstate(over="ignore"):
        rounded = backend.cast(values, precision)
    finite = backend.xp.isfinite(rounded)
    if backend.is_numpy and finite.all():
        return rounded
    return backend.xp.where(finite, backend.asarray(rounded, values.dtype), values)


def computable(values: Array) -> Array:
    """Return the values as float32 or float64, whichever holds them exactly."""
    if type(values) is np.ndarray and values.dtype in _COMPUTABLE and values.flags.c_contiguous:
        return values
    backend = backend_of(values)
    is_narrow = backend.dtype_name(values) in ("float32", "float16", "bfloat16")
    return backend.cast(values, "float32" if is_narrow else backend.precision or "float64")


def nudge_up(threshold: Array) -> Array:
    """Raise a threshold by the rounding of the few float64 operations in a score."""
    return threshold * (1 + backend_of(threshold).xp.sign(threshold) * 2.0**-50)
