"""Frozen, validated options, with errors that say what to write instead."""

import numbers
from collections.abc import Iterable
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from typing import Annotated, Any, cast, get_type_hints

import numpy as np
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    with_config,
)
from typing_extensions import TypedDict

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
            raise _explained(error, type(self).__name__, type(self).model_fields) from None


def validated(owner: type, values: dict[str, Any]) -> dict[str, Any]:
    """Check and convert values by the annotations that a class has for their names."""
    try:
        return _validator(owner, tuple(values)).validate_python(values)
    except ValidationError as error:
        raise _explained(error, owner.__name__, values) from None


@lru_cache(maxsize=256)
def _validator(owner: type, names: tuple[str, ...]) -> TypeAdapter[dict[str, Any]]:
    hints = get_type_hints(owner, include_extras=True)
    if unknown := [name for name in names if name not in hints]:
        raise ValueError(f"{owner.__name__} has no field {unknown[0]!r}.")
    fields = cast(Any, TypedDict)(owner.__name__, {name: hints[name] for name in names})
    return TypeAdapter(with_config(ConfigDict(arbitrary_types_allowed=True))(fields))


def _explained(failure: ValidationError, owner: str, known: Iterable[str]) -> ValueError:
    sentences = []
    for error in failure.errors():
        name = str(error["loc"][0]) if error["loc"] else ""
        if error["type"] == "extra_forbidden":
            takes = f"takes {', '.join(known) or 'no options'}.{suggest(name, known)}"
            sentences.append(f"{name!r} is not an option of {owner}, which {takes}")
        elif error["type"] == "missing":
            sentences.append(f"{owner} needs the option {name!r}.")
        elif error["type"] == "value_error":
            sentences.append(str(error["ctx"]["error"]))
        else:
            sentences.append(f"{name}={error['input']!r} is not valid. {error['msg']}.")
    return ValueError(" ".join(sentences))


def only_one(owner: object, names: tuple[str, ...]) -> str:
    """Name the one of some alternative options that was given."""
    given = [name for name in names if getattr(owner, name) is not None]
    if len(given) != 1:
        found = " and ".join(given) or "none"
        raise ValueError(f"Pass exactly one of {', '.join(names)}; got {found}.")
    return given[0]


def changed_options(options: Options) -> dict[str, Any]:
    """Return the options that differ from their defaults."""
    fields = type(options).model_fields
    return {name: value for name, value in options if not is_same(value, fields[name].default)}


def is_same(value: Any, default: Any) -> bool:
    return np.array_equal(value, default) if isinstance(value, np.ndarray) else value == default


@lru_cache(maxsize=256)
def as_fraction(level: float) -> Fraction:
    """Return the fraction that a float was meant to be, so that 1 - 0.9 is one tenth."""
    return Fraction(level).limit_denominator(10**9)


def complement(level: float) -> float:
    return float(1 - as_fraction(level))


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


def asked_level(alpha: Any, own: float) -> float:
    """Read the level of one call, which is by default the calibrator's own."""
    level = own if alpha is None else read_level(alpha)
    if level != own:
        warn_if_confidence_level(level)
    return level


def asked_levels(alphas: Any) -> dict[Any, float]:
    """Read the levels of one call. A whole curve of them may well end near one."""
    levels = read_levels(alphas)
    warn_if_confidence_level(min(levels.values()))
    return levels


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
