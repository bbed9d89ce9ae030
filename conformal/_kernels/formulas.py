"""Records a ranked score's own Python formula, so that the compiled kernel can replay it.

Only operations that every machine rounds alike are recorded, so the replay has the same bits.
"""

import struct
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

# As in c/basics.h.
_CONSTANT, _WHERE, _N_INPUTS, _MOST_STEPS = 0, 10, 5, 64
_ARITHMETIC = np.add, np.subtract, np.multiply, np.divide, np.maximum, np.minimum
_COMPARISONS = np.less, np.less_equal, np.equal
_OPERATIONS = {ufunc: code for code, ufunc in enumerate(_ARITHMETIC + _COMPARISONS, 1)}
_MIRRORED = {np.greater: np.less, np.greater_equal: np.less_equal}


def record(formula: Callable[..., Any]) -> bytes | None:
    """Return the steps of `formula(mass, rank, p, top, u)`, or None if it takes any other kind."""
    steps: list[bytes] = []
    try:
        last = formula(*(_Value(steps, place) for place in range(_N_INPUTS)))
        if last.place != _N_INPUTS + len(steps) - 1 or not steps or steps[-1][0] == _CONSTANT:
            last = last * 1.0  # the score must be what the last step computes
    except Exception:  # any real fault shows again when NumPy runs the formula
        return None
    return b"".join(steps) if isinstance(last, _Value) and len(steps) <= _MOST_STEPS else None


class _Value(NDArrayOperatorsMixin):
    """Stands for an array, and notes what is done with it."""

    def __init__(self, steps: list[bytes], place: int, is_flag: bool = False) -> None:
        self.steps, self.place, self.is_flag = steps, place, is_flag

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        if ufunc is np.negative and not options:
            return self * -1.0
        if ufunc in _MIRRORED:
            ufunc, operands = _MIRRORED[ufunc], operands[::-1]
        if method != "__call__" or options or all(map(_is_flag, operands)):  # True + True is True
            return NotImplemented
        return self._step(_OPERATIONS[ufunc], operands, is_flag=ufunc in _COMPARISONS)

    def __array_function__(self, function: Any, types: Any, operands: Any, options: Any) -> Any:
        if function is np.zeros_like and len(operands) == 1 and not options:
            return self._step(_CONSTANT)
        if function is np.where and len(operands) == 3:
            return self._step(_WHERE, operands, is_flag=all(map(_is_flag, operands[1:])))
        return NotImplemented

    def __array__(self, *arguments: Any, **options: Any) -> Any:
        raise TypeError("The values are not known yet.")

    __bool__ = __array__

    def _step(
        self, code: int, operands: Any = (), *, constant: float = 0.0, is_flag: bool = False
    ) -> "_Value":
        values = [
            each if isinstance(each, _Value) else self._step(_CONSTANT, constant=_number(each))
            for each in operands
        ]
        places = [value.place for value in values] + [0] * (3 - len(values))
        self.steps.append(struct.pack("<4Hd", code, *places, constant))
        return _Value(self.steps, _N_INPUTS + len(self.steps) - 1, is_flag)


def _is_flag(value: Any) -> bool:
    return value.is_flag if isinstance(value, _Value) else np.result_type(value).kind == "b"


def _number(value: Any) -> float:
    if np.ndim(value) or np.result_type(value) in (np.float16, np.float32):
        raise TypeError("Only single numbers in full precision can be recorded.")
    return float(value)
