"""Reads an option that gives each class a number, such as its share or its weight."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from conformal._errors import preview
from conformal._inputs.finite import Finite
from conformal._inputs.frames import columns_of
from conformal._inputs.labels import Labels, read_labels
from conformal._inputs.names import find_names, spelling
from conformal._typing import Array

ByClass: TypeAlias = tuple[float, ...] | dict[Any, float]


def read_by_class(given: Any, name: str) -> ByClass:
    """Return numbers by label, or in the order of the columns if they came without labels."""
    labels = None
    if isinstance(given, Mapping):
        labels, given = list(given), list(given.values())
    elif hasattr(given, "iloc") and not _is_bare(given):
        labels = given.index.tolist()  # value_counts sorts by count, and not by class
    elif (table := columns_of(given)) and len(table.columns) == 2:  # polars' value_counts
        labels, given = read_labels(table.columns[0], name).tolist(), table.columns[1]
    values = Finite.column(given, name).values
    if (values < 0).any() or not values.any():
        raise ValueError(f"{name} has negative values, or only zeros. Give each class its own.")
    if labels is None:
        return tuple(values.tolist())
    return dict(zip(Labels.of(labels).items, values.tolist(), strict=True))


def _is_bare(series: Any) -> bool:
    """Whether the index only numbers the values."""
    is_counts = getattr(series, "name", None) in ("count", "proportion")
    is_default = type(series.index).__name__ == "RangeIndex" and series.index.step == 1
    return is_default and not is_counts and series.index.start == 0


def in_class_order(by_class: ByClass, classes: tuple[Any, ...], name: str) -> Array:
    if not isinstance(by_class, dict):
        if len(by_class) != len(classes):
            raise ValueError(
                f"{name} has {len(by_class)} values, but there are {len(classes)} classes: "
                f"{preview(classes)}. Give each one, in that order or as a dict by label."
            )
        return np.array(by_class)
    positions = find_names(tuple(by_class), classes, None)
    if -1 in positions:  # a config file has made the labels text
        positions = find_names(tuple(by_class), classes, spelling)
    if lacking := [label for label, at in zip(classes, positions, strict=True) if at < 0]:
        raise ValueError(
            f"{name} has nothing for the classes {preview(lacking)}, but has "
            f"{preview(list(by_class))}. Give each class a value, or pass classes."
        )
    return np.array(list(by_class.values()))[positions]
