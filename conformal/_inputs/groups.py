"""Reads the group of each row, for a calibrator with a threshold for each."""

from typing import Any, NamedTuple

import numpy as np

from conformal._inputs.labels import Labels
from conformal._inputs.per_row import (
    PerRow,
    known_groups,
    names_by_argument,
    require_as_at_fit,
    without_none,
)
from conformal._typing import ArrayLike, IntArray


class Groups(NamedTuple):
    """The groups that `fit` saw. Keep it in the state.

    Attributes:
        labels: One for each group. Empty if there were no groups.
        columns: The names of their columns, if they had any.
    """

    labels: list[Any]
    columns: tuple[Any, ...] | None = None


def read_groups(
    value: ArrayLike | None, *, n_rows: int, known: Groups | None = None
) -> tuple[IntArray, Groups]:
    """Read the argument `groups`. Without any, all rows are in group 0.

    Args:
        value: What the user passed: None, one label a row, or a table of several.
        n_rows: How many rows it must have.
        known: What this returned at `fit`. Other groups than those are then refused.

    Returns:
        The number of each row's group, and the groups.
    """
    given = without_none({"groups": value})
    if known is not None:
        require_as_at_fit(given.keys(), {"groups"} if known.labels else set())
    names = without_none({"groups": known and known.columns})
    own = PerRow.read(given, n_rows, names).groups
    if own is None:
        return np.zeros(n_rows, int), Groups([])
    if known is None:
        return own.codes, Groups(list(own.distinct.items), names_by_argument(given).get("groups"))
    return known_groups(own, Labels.of(known.labels)).codes, known
