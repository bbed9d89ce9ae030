"""Turns a class's annotated fields into its constructor, and a state's into a file's record."""

import dataclasses
import inspect
from collections.abc import Iterable
from contextlib import suppress
from inspect import Parameter
from typing import Any, cast, get_type_hints

import numpy as np

from conformal._errors import names_misspelt_keywords
from conformal._format.header import Saved
from conformal._options import validated

# NumPy could not write arrays of these names.
_RESERVED = ("header", "file", "allow_pickle")


class Option:
    """An option of the calibrator, which is fixed when it is made."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, calibrator: Any, owner: type | None = None) -> Any:
        if calibrator is None:
            return self
        return vars(calibrator).get(self.name, calibrator.__conformal_core__().options[self.name])

    def __set__(self, calibrator: Any, value: Any) -> None:
        # A user's plain subclass may have attributes of its own that are named like options.
        cls = type(calibrator)
        is_plain = "__conformal_options__" not in vars(cls) and cls.__module__ != "conformal"
        if not is_plain or self.name in ("alpha", "score", "false_alarm", "temperature"):
            raise AttributeError(f"{self.name} cannot be changed. Make a new {cls.__name__}.")
        vars(calibrator)[self.name] = value


def declare_options(cls: Any) -> None:
    """Give a class a constructor that takes its annotated fields, after any that it inherits."""
    parameters: dict[str, Parameter] = {}
    for base in reversed(cls.__mro__):
        parameters |= vars(base).get("__conformal_options__", {})
    annotations, kind = inspect.get_annotations(cls), cast(Any, Parameter.POSITIONAL_OR_KEYWORD)
    shown = annotations
    with suppress(NameError):  # a name may be defined further down
        shown = get_type_hints(cls)
    for name, annotation in annotations.items():
        if name == "_":
            kind = Parameter.KEYWORD_ONLY
        elif name.endswith("_"):
            raise TypeError(f"{cls.__name__}.{name} looks fitted. Make it a field of the state.")
        elif not name.startswith("_") and "ClassVar" not in str(annotation):
            parameters[name] = Parameter(name, kind, annotation=shown[name])
    for name in parameters.keys() & {*vars(cls), *annotations}:
        default = vars(cls).get(name, Parameter.empty)
        if isinstance(default, dataclasses.Field):
            raise TypeError(f"Give {cls.__name__}.{name} a plain default, such as () or None.")
        parameters[name] = parameters[name].replace(default=default)
        setattr(cls, name, Option(name))
    in_order = sorted(parameters.values(), key=lambda parameter: parameter.kind)
    signature = inspect.Signature([Parameter("self", Parameter.POSITIONAL_OR_KEYWORD), *in_order])

    def __init__(*arguments: Any, **keywords: Any) -> None:
        try:
            given = signature.bind(*arguments, **keywords)
        except TypeError as error:
            raise TypeError(f"{cls.__name__}: {error}.") from None
        given.apply_defaults()
        given.arguments.pop("self").__conformal_configure__(validated(cls, given.arguments))

    vars(__init__)["__signature__"], __init__.__qualname__ = signature, f"{cls.__name__}.__init__"
    cls.__init__ = names_misspelt_keywords(__init__)
    cls.__conformal_options__ = {parameter.name: parameter for parameter in in_order}


def dump_fields(state: Any, *, without: Iterable[str] = ()) -> Saved:
    """Take a named tuple or a dataclass apart. Fields that start with an underscore are caches."""
    record, arrays = {}, {}
    for name, parameter in inspect.signature(type(state)).parameters.items():
        value = getattr(state, name)
        if name.startswith("_") or name in without or (value is None and parameter.default is None):
            continue
        if is_numeric_array(value) and name not in _RESERVED:
            arrays[getattr(state, "SAVED_AS", {}).get(name, name)] = value
        elif hasattr(value, "_fields") and type(value) is parameter.annotation:
            record[name] = tuple(value)  # so that a pickle does not name its class
        else:
            record[name] = value
    _converted(type(state), record)  # so that no file is written that could not be read
    return Saved(record, arrays)


def restore_fields(kind: Any, saved: Saved, **given: Any) -> Any:
    fields = {there: name for name, there in getattr(kind, "SAVED_AS", {}).items()}
    arrays = {fields.get(name, name): array for name, array in saved.arrays.items()}
    return kind(**_converted(kind, saved.record), **arrays, **given)


def is_numeric_array(value: object) -> bool:
    return type(value) is np.ndarray and value.dtype.kind in "biuf"


def _converted(kind: type, record: dict[str, Any]) -> dict[str, Any]:
    """Check fields by their annotations. NumPy's own types are taken as they are."""
    annotations, converted = inspect.get_annotations(kind), dict(record)
    for name, value in record.items():
        declared = annotations.get(name)
        if isinstance(declared, type) and issubclass(declared, np.number):
            converted[name] = declared(value)
        elif not isinstance(value, np.ndarray):
            converted |= validated(kind, {name: value})
    return converted
