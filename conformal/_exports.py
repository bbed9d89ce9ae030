"""Gives public names their public address."""

from typing import Any


def publish(namespace: dict[str, Any]) -> None:
    """Make a module the home of what it exports from private ones.

    A pickle names a class by its home, so it then holds no path that a later release may move.
    """
    for name in namespace["__all__"]:
        if "._" in getattr(namespace[name], "__module__", ""):
            namespace[name].__module__ = namespace["__name__"]
