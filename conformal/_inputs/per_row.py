"""Arguments that hold one value for each row.

A new one is one field of `PerRow`. It is then read, required in every call or none, sliced with its
rows, joined and saved with the rest.
"""

import re
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Annotated, Any, NamedTuple

import numpy as np

from conformal._arrays import any_known, as_columns, namespace, to_numpy
from conformal._backends import is_traced
from conformal._errors import warn
from conformal._inputs.checks import NOT_FINITE, InputRule, enforce
from conformal._inputs.containers import as_array, as_column, as_numbers
from conformal._inputs.frames import Columns, columns_of, is_categorical, names_of
from conformal._inputs.labels import Coded, Labels, read_labels, refuse_unknown
from conformal._inputs.names import Names, column_order, find_names, spelling
from conformal._kernels.noise import hash_ids
from conformal._typing import Array, ArrayLike

_NEGATIVE = InputRule(
    lambda block: block < 0, "negative values", "A weight is a ratio of densities."
)


def read_groups(groups: ArrayLike, n_rows: int) -> Coded:
    return Coded.of(read_labels(groups, "groups", n_rows))


def known_groups(own: Coded, known: Labels, *, takes_unseen: bool = False) -> Coded:
    """Return groups as positions among the known ones, or just after them."""
    groups = own.among(known)
    if takes_unseen:
        if own.labels is not None and any_known(groups.codes < 0):
            _warn_if_respelt(own, known)
        codes = namespace(groups.codes).where(groups.codes < 0, len(known), groups.codes)
        return Coded(known, codes)
    if any_known(unknown := groups.codes < 0):
        advice = "Calibrate on rows of that group too, or pool rare groups under one label."
        refuse_unknown("groups", own.by_row(), unknown, known, "groups that fit saw", advice)
    return groups


def read_units(units: ArrayLike, n_rows: int) -> Coded:
    return Coded.of(read_labels(units, "units", n_rows))


def read_weights(weights: ArrayLike, n_rows: int) -> Array:
    if is_traced(weights):
        raise TypeError("weights cannot be traced. Predict with them outside jit.")
    column = as_column(as_numbers(weights, "weights").values, "weights", n_rows)
    values = to_numpy(column).astype(float)  # a copy, since the caller may reuse its buffer
    enforce([NOT_FINITE, _NEGATIVE], values, "weights")
    return values


def read_ids(ids: ArrayLike, n_rows: int) -> Array:
    return hash_ids(read_labels(ids, "ids", n_rows))


def read_features(features: ArrayLike, n_rows: int) -> Array:
    if is_traced(features):
        raise TypeError("features cannot be traced. Call this outside jit, vmap and grad.")
    try:
        if any(map(is_categorical, (columns_of(features) or Columns((), [features])).columns)):
            raise TypeError("features has a categorical column.")
        values = to_numpy(as_numbers(features, "features").values).astype(float)
    except TypeError as error:
        raise TypeError(f"{error} Give each category a column of zeros and ones.") from None
    if values.ndim not in (1, 2) or len(values) != n_rows:
        raise ValueError(
            f"features has shape {values.shape}. Pass a row for each of {n_rows} rows."
        )
    enforce([NOT_FINITE], values, "features")
    return as_columns(values)


def require_as_many_features(now: int, at_fit: int) -> None:
    if now != at_fit:
        raise ValueError(
            f"features has {now} columns, but fit saw {at_fit}. Pass the same columns."
        )


class PerRow(NamedTuple):
    """Each argument, annotated with its reader, or None if it was not given."""

    groups: Annotated[Coded | None, read_groups] = None
    weights: Annotated[Array | None, read_weights] = None
    ids: Annotated[Array | None, read_ids] = None
    features: Annotated[Array | None, read_features] = None
    units: Annotated[Coded | None, read_units] = None

    @classmethod
    def read(
        cls, given: Mapping[str, ArrayLike], n_rows: int, at_fit: Mapping[str, Names]
    ) -> "PerRow":
        """Read the arguments, with their columns in the order of the names that `fit` saw."""
        read = {}
        for name, value in given.items():
            if name in at_fit and (
                order := column_order(
                    name, names_of(value), at_fit[name], strict=name == "features"
                )
            ):
                table = columns_of(value) or Columns(at_fit[name], list(as_array(value, name).T))
                value = table.in_order(order)
            read[name] = cls.__annotations__[name].__metadata__[0](value, n_rows)
        return cls(**read)

    @classmethod
    def join(cls, parts: Sequence["PerRow"]) -> "PerRow":
        joined: dict[str, Any] = {}
        for name, first in parts[0].given():
            join: Any = Coded.join if isinstance(first, Coded) else np.concatenate
            columns: list[Any] = [getattr(part, name) for part in parts]
            joined[name] = join(_spelt_alike(columns) if name == "units" else columns)
        return cls(**joined)

    def given(self) -> Iterator[tuple[str, Any]]:
        return (pair for pair in zip(self._fields, self, strict=True) if pair[1] is not None)

    def take(self, rows: Any) -> "PerRow":
        return PerRow(*[None if column is None else column[rows] for column in self])

    def repeat(self, times: int) -> "PerRow":
        """Give each item's values to all its rows."""

        def repeated(column: Any) -> Any:
            if isinstance(column, Coded):
                return Coded(column.labels, repeated(column.codes))
            wide = namespace(column).broadcast_to(column[:, None], (column.shape[0], times))
            return wide.reshape(-1)

        return self._replace(**{name: repeated(column) for name, column in self.given()})


NOTHING_PER_ROW = PerRow()


def require_as_at_fit(given: Set[str], at_fit: Set[str]) -> None:
    if given != at_fit:
        name = min(given ^ at_fit)
        raise ValueError(
            f"{name} {'were not' if name in given else 'were'} passed to fit. Pass them to every "
            "call or to none: the guarantee needs all rows treated alike."
        )


def names_by_argument(given: Mapping[str, ArrayLike]) -> dict[str, Names]:
    """Return the names that later calls are held to. Those of a lone value do not matter."""
    fewest = {"groups": 1, "features": 1, "units": 2}
    found = {name: names_of(value) for name, value in given.items() if name in fewest}
    return {name: names for name, names in found.items() if names and len(names) >= fewest[name]}


def _spelt_alike(parts: list[Coded]) -> list[Coded]:
    """Make an id one id, if it is a number in some batches and text in others, as after a CSV."""
    if len({_form(label) for part in parts for label in part.distinct.items}) < 2:
        return parts
    keys = [[_as_number(label) for label in part.distinct.items] for part in parts]
    if any(len(set(own)) < len(own) for own in keys):  # one batch tells them apart
        return parts
    return [Coded(Labels.of(own), part.codes) for own, part in zip(keys, parts, strict=True)]


def _form(label: Any) -> Any:
    return tuple(map(_form, label)) if isinstance(label, tuple) else isinstance(label, str)


def _as_number(label: Any) -> Any:
    if isinstance(label, tuple):
        return tuple(map(_as_number, label))
    is_whole = isinstance(label, str) and re.fullmatch(r"\s*-?\d+(\.0*)?\s*", label)
    return int(label.partition(".")[0]) if is_whole else label


def _warn_if_respelt(own: Coded, known: Labels) -> None:
    unseen = [label for label in own.distinct.items if label not in known.positions]
    for label, at in zip(unseen, find_names(known.items, unseen, spelling), strict=True):
        if at >= 0:
            warn(
                f"groups has {label!r}, which falls back as an unseen group, but fit saw "
                f"{known.items[at]!r}. If they are one group, spell it as at fit."
            )
            return


def without_none(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if value is not None}
