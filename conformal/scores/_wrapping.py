"""Gives a plain function the interface of a score class."""

import inspect
import pickle
import secrets
import typing
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from pydantic import create_model

from conformal._inputs.schema import InputKind
from conformal._typing import Array
from conformal.scores._base import ClassificationScore, RegressionScore, Score


class _Definition(NamedTuple):
    name: str
    function: Callable[..., Any]
    task: str
    input: InputKind
    interval: Callable[..., Any] | None
    # Lets a score that returns from a worker be recognised as the one that was sent.
    token: str


_definitions: dict[type[Score], _Definition] = {}


class _FunctionScore(Score):
    def score(self, y_pred: Array, y_true: Array, u: Array) -> Array:
        return _definitions[type(self)].function(y_pred, y_true, **dict(self))


class _ClassificationFunction(_FunctionScore, ClassificationScore):
    pass


class _RegressionFunction(_FunctionScore, RegressionScore):
    def interval(self, y_pred: Array, threshold: Array, u: Array) -> tuple[Array, Array] | None:
        formula = _definitions[type(self)].interval
        if formula is None:
            return None
        wanted = list(inspect.signature(formula).parameters.values())[2:]
        takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in wanted)
        names = {parameter.name for parameter in wanted}
        options = {name: value for name, value in self if takes_all or name in names}
        low, high = formula(y_pred, threshold, **options)
        return low, high


def wrap_function(
    name: str,
    function: Callable[..., Any],
    task: str,
    kind: InputKind,
    interval: Callable[..., Any] | None,
) -> type[Score]:
    """Return a score class whose options are the function's arguments after the first two."""
    return _build(_Definition(name, function, task, kind, interval, secrets.token_hex(8)))


def _build(definition: _Definition) -> type[Score]:
    base = _ClassificationFunction if definition.task == "classification" else _RegressionFunction
    fields = _option_fields(definition.function)
    for option in fields:
        if option == "name" or option.startswith("_") or hasattr(base, option):
            raise ValueError(f"A score's option cannot be called {option!r}. Rename it.")
    cls: type[Score] = create_model(definition.name, __base__=base, **fields)
    cls.input, _definitions[cls] = definition.input, definition
    return cls


def _option_fields(function: Callable[..., Any]) -> dict[str, Any]:
    signature = inspect.signature(function)
    try:
        signature.bind_partial(None, None)
    except TypeError:
        raise TypeError(f"A score takes (y_pred, y_true), but this takes {signature}.") from None
    if [name.lower() for name in signature.parameters][:2] == ["y_true", "y_pred"]:
        raise TypeError("A score takes (y_pred, y_true), unlike a scikit-learn metric. Swap them.")
    fields = {}
    for parameter in list(signature.parameters.values())[2:]:
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            default = ... if parameter.default is parameter.empty else parameter.default
            fields[parameter.name] = (_option_type(function, parameter), default)
    return fields


def _option_type(function: Callable[..., Any], parameter: inspect.Parameter) -> Any:
    if parameter.annotation is parameter.empty:
        implied = {bool: bool, str: str, float: float, int: int | float}
        return implied.get(type(parameter.default), Any)

    # One annotation at a time, since those of the arrays may exist for type checkers only.
    def holder() -> None: ...

    holder.__annotations__ = {"option": parameter.annotation}
    scope = getattr(inspect.unwrap(function), "__globals__", {})
    return typing.get_type_hints(holder, scope, include_extras=True)["option"]


def pack(cls: type[Score]) -> dict[str, Any] | None:
    """Return what a pickle needs to find a wrapped function again; None for any other class."""
    if cls not in _definitions:
        return None
    definition, packed = _definitions[cls], None
    # As much as can be: lambdas and local functions need cloudpickle, which Dask has.
    with suppress(Exception):
        packed = pickle.dumps(definition.function)
    with suppress(Exception):
        import cloudpickle

        packed = cloudpickle.dumps(tuple(definition))
    return {"name": definition.name, "built_in": False, "token": definition.token, "packed": packed}


def find_class(token: str, packed: bytes | None) -> type[Score] | None:
    """Return the class that was packed, or None if it must be found by its name."""
    for cls, known in list(_definitions.items()):
        if known.token == token:
            return cls
    # Unpickling a function imports its module, which registers it again in this process.
    unpacked = pickle.loads(packed) if packed else None
    if not isinstance(unpacked, tuple):
        return None
    definition = _Definition(*unpacked)
    same = [cls for cls, known in list(_definitions.items()) if known[:2] == definition[:2]]
    return same[-1] if same else _build(definition)
