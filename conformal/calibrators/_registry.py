"""Calibrator classes by the names that files know them by."""

import importlib
from collections.abc import Callable
from typing import Any, TypeVar, cast

from conformal._errors import names_misspelt_keywords
from conformal._format.header import Header
from conformal._typing import File
from conformal.calibrators._base import BaseCalibrator, SavedName

Kind = TypeVar("Kind", bound=type[BaseCalibrator[Any]])

# A later built-in name is free for users, since one of them may have chosen it first.
_TAKEN = frozenset(
    "Calibrator CQRCalibrator ConditionalCalibrator CrossCalibrator DetectionCalibrator Rejector "  # noqa: SIM905
    "DriftMonitor ForecastCalibrator OnlineCalibrator OutlierDetector RiskCalibrator Selector "
    "VennAbers".split()
)

_classes: dict[SavedName, type[BaseCalibrator[Any]]] = {}


@names_misspelt_keywords
def register_calibrator(name: str, *, replace: bool = False) -> Callable[[Kind], Kind]:
    """Register a class, so that `load` can find it for the files that its objects save.

    Args:
        name: What those files call the class. Keep it, even if you rename or move the class.
        replace: Allow a name that is taken, as when you run a notebook's cell again.

    Returns:
        A decorator, which gives the class back.
    """
    if not isinstance(name, str) or not name:
        raise TypeError('register_calibrator needs a name first: @register_calibrator("name").')

    def register(cls: Kind) -> Kind:
        if not (isinstance(cls, type) and issubclass(cls, BaseCalibrator)):
            raise TypeError(f"{cls!r} must be a subclass of BaseCalibrator, or of a calibrator.")
        if vars(cls).get("__conformal_name__", SavedName(name, False)).built_in:
            raise ValueError(f"{cls.__name__} is built in. Register a subclass of it.")
        if (name in _TAKEN or SavedName(name, built_in=False) in _classes) and not replace:
            raise ValueError(
                f"A calibrator named {name!r} is registered already. Choose another name, or pass "
                "replace=True."
            )
        return _registered(cls, SavedName(name, built_in=False))

    return register


def built_in_calibrator(cls: Kind) -> Kind:
    return _registered(cls, SavedName(cls.__name__, built_in=True))


def saved_class(header: Header, path: File) -> type[Any]:
    """Return the class that a file names. A user's and a built-in are never mistaken."""
    name = SavedName(header.calibrator, header.built_in)
    if name in _classes:
        return _classes[name]
    if name == ("LearnedCalibrator", True):  # a scikit-learn estimator, which needs its extra
        return cast(type, importlib.import_module("conformal.sklearn").LearnedCalibrator)
    if name.built_in:
        raise ValueError(
            f"{path} holds a {name.name!r}, which this release lacks. Upgrade conformal."
        )
    raise ValueError(
        f"{path} holds the calibrator {name.name!r}, which is not registered here. Import the "
        f'module in which it has @register_calibrator("{name.name}") first.'
    )


def _registered(cls: Kind, name: SavedName) -> Kind:
    cls.__conformal_name__, _classes[name] = name, cls
    return cls
