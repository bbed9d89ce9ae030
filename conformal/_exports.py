"""Gives public names their public address."""

from typing import Any


class _Address(str):
    """A class's `__module__`. It reads as the public module, and looks up the defining one.

    A pickle writes this text down, so it must name no file that a later release may move. But
    `inspect.getsource` looks it up in `sys.modules`, and must find the file that holds the class.
    """

    defined_in: str

    def __hash__(self) -> int:
        return hash(self.defined_in)

    def __eq__(self, other: object) -> bool:
        return other in (str(self), self.defined_in)

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


def publish(namespace: dict[str, Any]) -> None:
    """Make a module the home of what it exports from private ones."""
    for name in namespace["__all__"]:
        value = namespace[name]
        if "._" not in getattr(value, "__module__", "") or not hasattr(value, "__qualname__"):
            continue
        address = _Address(namespace["__name__"])
        address.defined_in, first_line = value.__module__, vars(value).get("__firstlineno__")
        value.__module__ = address
        if first_line:  # from Python 3.13 on, that assignment erases it
            value.__firstlineno__ = first_line
