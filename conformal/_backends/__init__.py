"""One file for each array library. None is imported before the user has imported its library."""

import importlib
import sys
import threading
from collections.abc import Callable
from functools import cache, wraps
from typing import Any, ParamSpec, TypeVar

import numpy as np
from array_api_compat import is_jax_array, is_torch_array

from conformal._backends.base import Backend
from conformal._backends.numpy import NUMPY

__all__ = [
    "NUMPY",
    "Backend",
    "backend_named",
    "backend_of",
    "is_resident",
    "is_traced",
    "register_pytree",
    "under_any_settings",
]

P = ParamSpec("P")
T = TypeVar("T")

# The name of each file, and how to know its arrays.
_LIBRARIES: dict[str, Callable[[Any], bool]] = {"jax": is_jax_array, "torch": is_torch_array}

_pytrees: set[type] = set()
_registering = threading.Lock()


def backend_of(*values: object) -> Backend:
    """Return the back end of the first value that is not NumPy's."""
    for value in values:
        if (
            type(value) is not np.ndarray
            and hasattr(value, "dtype")
            and not isinstance(value, np.generic)
        ):
            for name, owns in _LIBRARIES.items():
                if owns(value):
                    return _finder(name)(value)
    return NUMPY


def backend_named(name: str) -> Backend:
    """Import a library, and return its back end on the default device."""
    return _finder(name)(None)


def is_traced(value: object) -> bool:
    return backend_of(value).is_traced(value)


def is_resident(value: object) -> bool:
    return backend_of(value).is_resident(value)


def under_any_settings(function: Callable[P, T]) -> Callable[P, T]:
    """Keep a user's strict settings, which are meant for their own arithmetic, out of ours."""

    @wraps(function)
    def relaxed(*args: P.args, **kwargs: P.kwargs) -> T:
        if "jax" not in sys.modules or not (backend := backend_named("jax")).is_strict():
            return function(*args, **kwargs)
        with backend.relaxed():
            return function(*args, **kwargs)

    return relaxed


def register_pytree(cls: type) -> None:
    """Tell JAX about a class, once, if the user has imported JAX by now."""
    if cls not in _pytrees and "jax" in sys.modules:
        import jax

        with _registering:
            if cls not in _pytrees:
                jax.tree_util.register_pytree_node_class(cls)
                _pytrees.add(cls)


@cache
def _finder(name: str) -> Callable[[Any], Backend]:
    finder: Callable[[Any], Backend] = importlib.import_module(f"{__name__}.{name}").backend_for
    return finder
