"""Matches the names of columns with those seen before."""

from typing import Any


def match_names(names: tuple[Any, ...], wanted: tuple[Any, ...]) -> list[int] | None:
    """Return where each wanted label stands among column names, or None if one is absent."""
    positions = {name: position for position, name in enumerate(names)}
    # polars, and any CSV reader, names the column of class 1 "1".
    order = [positions.get(label, positions.get(str(label), -1)) for label in wanted]
    return order if sorted(order) == list(range(len(names))) else None
