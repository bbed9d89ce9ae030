"""Frozen, validated options, with errors that say what to write instead."""

import numbers
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, ValidationInfo

from conformal._backends import is_traced
from conformal._errors import suggest, warn


class Options(BaseModel):
    """A frozen pydantic model whose errors are plain `ValueError`s."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        arbitrary_types_allowed=True,
        validate_default=True,
        defer_build=True,
    )

    def __init__(self, /, **options: Any) -> None:
        try:
            super().__init__(**options)
        except ValidationError as error:
            raise ValueError(" ".join(map(self._explain, error.errors()))) from None

    @classmethod
    def _explain(cls, error: Any) -> str:
        name = str(error["loc"][0]) if error["loc"] else ""
        if error["type"] == "extra_forbidden":
            known = ", ".join(cls.model_fields) or "no options"
            hint = suggest(name, cls.model_fields)
            return f"{name!r} is not an option of {cls.__name__}, which takes {known}.{hint}"
        if error["type"] == "missing":
            return f"{cls.__name__} needs the option {name!r}."
        if error["type"] == "value_error":
            return str(error["ctx"]["error"])
        return f"{name}={error['input']!r} is not valid. {error['msg']}."


def only_one(options: Options, names: tuple[str, ...]) -> str:
    """Name the one of some alternatives that was given."""
    given = [name for name in names if getattr(options, name) is not None]
    if len(given) != 1:
        found = " and ".join(given) or "none"
        raise ValueError(f"Pass exactly one of {', '.join(names)}; got {found}.")
    return given[0]


def changed_options(options: Options) -> dict[str, Any]:
    """Return the options that differ from their defaults."""
    fields = type(options).model_fields
    return {name: value for name, value in options if not _same(value, fields[name].default)}


def _same(value: Any, default: Any) -> bool:
    return np.array_equal(value, default) if isinstance(value, np.ndarray) else value == default


@lru_cache(maxsize=256)
def as_fraction(level: float) -> Fraction:
    """Return the fraction that a float was meant to be, so that 1 - 0.9 is one tenth."""
    return Fraction(level).limit_denominator(10**9)


def read_level(value: Any, name: str = "alpha") -> float:
    """Read a probability strictly between 0 and 1, as the float nearest its fraction."""
    if is_traced(value):
        raise TypeError(f"{name} must be static under jit. Close over it, or use static_argnames.")
    number = value
    if getattr(value, "shape", None) == ():
        number = np.asarray(value)[()]
        if number.dtype.kind not in "bO":
            number = float(str(number))  # the shortest decimal, also for float32
    is_number = isinstance(number, numbers.Real | Decimal) and not isinstance(number, bool)
    if is_number and 0 < float(number) < 1:
        level = as_fraction(float(number))
        if 0 < level < 1:
            return float(level)
    hint = " For 90% coverage, pass alpha=0.1." if name == "alpha" else ""
    raise ValueError(
        f"{name} must be a number strictly between 0 and 1 (and 1e-9 or more from both), "
        f"but is {value!r}.{hint}"
    )


def warn_if_confidence_level(level: float, name: str = "alpha") -> None:
    if level >= 0.8:
        meaning, aim = "share of rows that may be missed", "coverage"
        if "alpha" not in name:
            meaning, aim = "chance of a wrong answer", "confidence"
        warn(
            f"{name}={level:g} is the {meaning}, not the confidence level. "
            f"For {100 * level:.4g}% {aim}, pass {name}={1 - level:.3g}."
        )


def is_several(alpha: Any) -> bool:
    return alpha is not None and not isinstance(alpha, str) and np.ndim(alpha) == 1


def read_levels(alphas: Any) -> dict[Any, float]:
    """Map each of several levels, as the caller wrote it, to what it means."""
    if not len(alphas):
        raise ValueError("alpha is empty. Pass a level, or a list of some.")
    return {
        alpha if type(alpha) is float else read_level(alpha): read_level(alpha) for alpha in alphas
    }


def _read_level_field(value: Any, info: ValidationInfo) -> float:
    return read_level(value, str(info.field_name))


Level = Annotated[float, BeforeValidator(_read_level_field)]
