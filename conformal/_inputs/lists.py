"""Reads lists of numbers that differ in length, such as the scores of each answer's claims."""

from collections.abc import Sized
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from conformal._arrays import squeeze_column, to_numpy
from conformal._errors import describe_rows
from conformal._inputs import frames
from conformal._inputs.containers import as_numbers
from conformal._inputs.finite import rounded
from conformal._inputs.labels import read_labels
from conformal._inputs.names import column_order
from conformal._kernels.noise import hash_ids, hash_items, hash_lists, uniform
from conformal._kernels.rounding import coarsest
from conformal._typing import Array, ArrayLike, BoolArray, FloatArray, IntArray


@dataclass(frozen=True, eq=False)
class Lists:
    """What `read_lists` returns: the items of all lists, one list after the other.

    Attributes:
        values: One float64 for each item.
        lengths: The number of items in each list.
        precision: The float type that they came in, such as "float32".
        is_table: Whether they came as a 2-D array or a frame.
        columns: The names of that frame's columns.
    """

    values: FloatArray
    lengths: IntArray
    precision: str
    is_table: bool
    columns: tuple[Any, ...] | None = None

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def owners(self) -> IntArray:
        """The number of each item's list."""
        return np.repeat(np.arange(len(self)), self.lengths)

    @cached_property
    def places(self) -> IntArray:
        """The place of each item in its list, from 0."""
        starts: IntArray = self.lengths.cumsum() - self.lengths
        return np.arange(len(self.values)) - starts.repeat(self.lengths)

    def count(self, flags: BoolArray) -> IntArray:
        """Count the flagged items of each list.

        Args:
            flags: One for each item.

        Returns:
            One number for each list.
        """
        return np.bincount(self.owners[flags], minlength=len(self))

    def noise(self, seed: int, ids: ArrayLike | None = None) -> FloatArray:
        """Hash the seed, each item's place, and its list's id or else its list's values.

        Args:
            seed: Any integer.
            ids: An integer or string for each list.

        Returns:
            A number in [0, 1) for each item, which is the same in any batch.
        """
        if ids is None:
            of_lists = hash_lists(self.values, self.places, self.lengths)
        else:
            of_lists = hash_ids(read_labels(ids, "ids", len(self)))
        return np.asarray(uniform(hash_items(of_lists[self.owners], self.places), seed), float)

    def compare(self, cuts: FloatArray, precision: str) -> tuple[BoolArray, BoolArray]:
        """Compare the values with cuts, so that ties survive a change of precision.

        Args:
            cuts: One for each item.
            precision: That of the lists at `fit`.

        Returns:
            Flags of the items that are above their cut, and of those that tie with it.
        """
        coarser = coarsest(self.precision, precision)
        values, cuts = rounded(self.values, coarser), rounded(cuts, coarser)
        # A tensor's tolist() turns 0.9 into 0.8999999761581421, with no dtype to show for it.
        is_tied = (values == rounded(cuts, "float32")) | (cuts == rounded(values, "float32"))
        is_tied |= values == cuts
        return (values > cuts) & ~is_tied, is_tied

    def split(self, by_item: Array) -> list[Array] | Array:
        """Give something of each item the form that the lists came in.

        Args:
            by_item: One entry for each item.

        Returns:
            A list of arrays, or a 2-D array if they came as one.
        """
        if self.is_table:
            return by_item.reshape(len(self), self.lengths.max(initial=0))
        stops = self.lengths.cumsum().tolist()
        return [by_item[start:stop] for start, stop in zip([0, *stops], stops, strict=False)]


def read_lists(value: ArrayLike, name: str) -> Lists:
    """Read a sequence of numbers for each row. They may differ in length, and may be infinite.

    Args:
        value: A list of lists or arrays, a column of lists, or a 2-D array or frame.
        name: What errors call it.

    Returns:
        The lists.
    """
    if hasattr(value, "ngroups"):
        raise ValueError(f"{name} is a group-by. Pass {name}.agg(list).")
    rows = _as_rows(value)
    if rows is None:
        numbers = as_numbers(value, name)
        table = to_numpy(numbers.values)
        if table.ndim != 2 and table.size:
            raise ValueError(f"{name} has shape {table.shape}. {_ONE_LIST_A_ROW}")
        lengths = np.full(len(table), table.shape[-1])
        lists = Lists(table.astype(float).ravel(), lengths, numbers.precision, True, numbers.names)
    else:
        lists = _joined(rows, name)
    _refuse(lists, np.isnan(lists.values), name, "NaN or missing values", _LEAVE_OUT)
    return lists


def read_list_flags(value: ArrayLike, name: str, *, like: Lists) -> BoolArray:
    """Read a boolean for each item of some lists. Zeros and ones will do.

    Args:
        value: As for `read_lists`.
        name: What errors call it.
        like: The lists whose lengths it must have.

    Returns:
        One boolean for each item.
    """
    advice = 'Pass booleans, such as label == "true", and check the order of the arguments.'
    try:
        lists = read_lists(value, name)
    except TypeError as error:
        raise TypeError(f"{error} {advice}") from None
    if len(lists) != len(like):
        raise ValueError(f"{name} has {len(lists)} lists, but needs one for each of {len(like)}.")
    if (is_other := lists.lengths != like.lengths).any():
        first = is_other.argmax()
        raise ValueError(
            f"{name} has a list of the wrong length in {describe_rows(is_other)}, such as "
            f"{lists.lengths[first]} labels for {like.lengths[first]} items. Give each item one."
        )
    _refuse(lists, ~np.isin(lists.values, [0, 1]), name, "values other than 0 and 1", advice)
    is_true: BoolArray = lists.values == 1
    if order := column_order(name, lists.columns, None, like.columns):
        is_true = is_true.reshape(len(lists), -1)[:, order].ravel()
    return is_true


_ONE_LIST_A_ROW = (
    "Pass a list of numbers for each answer or query: [items] for a single one, [] for one without "
    'items, and for a frame with a row for each item, frame.groupby("answer").score.agg(list).'
)
_LEAVE_OUT = "Mend or remove those items. Lists may differ in length, so they need no padding."


def _as_rows(value: Any) -> Any:
    """Return a sequence of the lists, or None for a table of numbers."""
    if (table := frames.columns_of(value)) and len(table.columns) == 1:
        value = table.columns[0]
    if frames.is_series(value):
        value = frames.series_values(value)
    elif hasattr(value, "to_pylist") and not table:  # an Arrow column
        value = value.to_numpy(zero_copy_only=False)
    is_objects = isinstance(value, np.ndarray) and value.dtype == object and value.ndim == 1
    return value if is_objects or isinstance(value, list | tuple) else None


def _joined(rows: Any, name: str) -> Lists:
    kinds = set(map(type, rows))
    if not kinds <= {list, tuple}:
        is_odd = [not isinstance(row, Sized) or getattr(row, "ndim", 1) == 0 for row in rows]
        if any(is_odd):
            raise ValueError(f"{name} holds no list in {describe_rows(is_odd)}. {_ONE_LIST_A_ROW}")
    lengths = np.fromiter(map(len, rows), int, len(rows))
    filled = [row for row in rows if len(row)]  # an empty one has no dtype to speak of
    try:
        if kinds <= {list, tuple}:
            parts = [as_numbers(list(chain.from_iterable(filled)), name)]
        elif kinds == {np.ndarray} and len({row.dtype for row in filled}) == 1:
            parts = [as_numbers(np.concatenate(filled), name)]
        else:
            parts = [as_numbers(row, name) for row in filled] or [as_numbers([], name)]
    except TypeError:
        _name_the_first_list_of_no_numbers(rows, name)
        raise
    values = [squeeze_column(to_numpy(part.values)) for part in parts]
    if any(part.ndim != 1 for part in values):
        raise ValueError(f"{name} has several numbers for an item. Combine them into one.")
    precision = coarsest(*(part.precision for part in parts))
    return Lists(np.concatenate([part.astype(float) for part in values]), lengths, precision, False)


def _name_the_first_list_of_no_numbers(rows: Any, name: str) -> None:
    for number, row in enumerate(rows):
        try:
            as_numbers(row, name)
        except TypeError:
            message = f"{name} must hold numbers, but its list {number} is {row!r:.60}."
            raise TypeError(message) from None


def _refuse(lists: Lists, is_faulty: Array, name: str, problem: str, advice: str) -> None:
    if is_faulty.any():
        rows = describe_rows(lists.count(is_faulty) > 0)
        raise ValueError(f"{name} has {problem} in {rows}. {advice}")
