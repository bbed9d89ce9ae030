"""Arguments that hold one value for each row.

A new one is one field of `PerRow`. It is then read, required in every call or none, sliced with its
rows, joined and saved with the rest.
"""

from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Annotated, Any, NamedTuple

import numpy as np

from conformal._arrays import to_numpy
from conformal._backends import is_traced
from conformal._inputs.checks import NOT_FINITE, InputRule, enforce
from conformal._inputs.containers import as_column, as_numbers
from conformal._inputs.labels import Coded, read_labels
from conformal._kernels.noise import hash_ids
from conformal._typing import Array, ArrayLike

_NEGATIVE = InputRule(
    lambda block: block < 0, "negative values", "A weight is a ratio of densities."
)


def read_groups(groups: ArrayLike, n_rows: int) -> Coded:
    return Coded.of(read_labels(groups, "groups", n_rows))


def read_weights(weights: ArrayLike, n_rows: int) -> Array:
    if is_traced(weights):
        raise TypeError("weights cannot be traced. Predict with them outside jit.")
    column = as_column(as_numbers(weights, "weights").values, "weights", n_rows)
    values = to_numpy(column).astype(float)  # a copy, since the caller may reuse its buffer
    enforce([NOT_FINITE, _NEGATIVE], values, "weights")
    return values


def read_ids(ids: ArrayLike, n_rows: int) -> Array:
    return hash_ids(read_labels(ids, "ids", n_rows))


class PerRow(NamedTuple):
    """Each argument, annotated with its reader, or None if it was not given."""

    groups: Annotated[Coded | None, read_groups] = None
    weights: Annotated[Array | None, read_weights] = None
    ids: Annotated[Array | None, read_ids] = None

    @classmethod
    def read(cls, given: Mapping[str, ArrayLike], n_rows: int) -> "PerRow":
        readers = {name: cls.__annotations__[name].__metadata__[0] for name in given}
        return cls(**{name: read(given[name], n_rows) for name, read in readers.items()})

    @classmethod
    def join(cls, parts: Sequence["PerRow"]) -> "PerRow":
        joined: dict[str, Any] = {}
        for name, first in parts[0].given():
            join = Coded.join if isinstance(first, Coded) else np.concatenate
            joined[name] = join([getattr(part, name) for part in parts])
        return cls(**joined)

    def given(self) -> Iterator[tuple[str, Any]]:
        return (pair for pair in zip(self._fields, self, strict=True) if pair[1] is not None)

    def take(self, rows: Any) -> "PerRow":
        return PerRow(*[None if column is None else column[rows] for column in self])


NOTHING_PER_ROW = PerRow()


def require_as_at_fit(given: Set[str], at_fit: Set[str]) -> None:
    for name in sorted(given ^ at_fit):
        raise ValueError(
            f"{name} were {'not ' * (name in given)}passed to fit. Pass them to every call or to "
            "none: the guarantee needs all rows treated alike."
        )


def without_none(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if value is not None}
