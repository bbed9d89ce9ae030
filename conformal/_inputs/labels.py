"""Maps class and group labels of any type to positions, and back."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from numbers import Number
from typing import Any, NoReturn

import numpy as np

from conformal._arrays import any_in_row, any_known, namespace, read_only, to_numpy
from conformal._backends import backend_of, is_traced
from conformal._errors import describe_rows, preview
from conformal._inputs.containers import as_array, as_column, is_missing
from conformal._inputs.frames import columns_of, names_of
from conformal._inputs.names import Names, are_default, column_order, find_names, spelling
from conformal._typing import Array, ArrayLike

_LONG_LABEL = 256
_FINER_UNITS = ("ns", "ps", "fs", "as")
_FEW_LABELS = 1024
# What stands in place of a column for a label that is no class. -1 is for an unknown one.
PADDING, ABSENT = -2, -3
_USUAL_PADDING = (-100, 255, -1)


class Labels:
    """Distinct labels in a fixed order. Hashable, so that JAX can treat it as static."""

    def __init__(self, array: Array) -> None:
        self.array = read_only(array)
        self.items: tuple[Any, ...] = tuple(array.tolist())

    @classmethod
    def of(cls, items: Iterable[Any]) -> "Labels":
        return cls(label_array(items))

    @cached_property
    def positions(self) -> dict[Any, int]:
        return {label: position for position, label in enumerate(self.items)}

    @cached_property
    def are_positions(self) -> bool:
        return self.items == tuple(range(len(self)))

    def find(self, labels: Array) -> Array:
        """Return the position of each label, or -1 for an unknown one."""
        backend = backend_of(labels)
        xp = backend.xp
        if self.are_positions and backend.is_integer(labels):
            if backend.is_numpy and (
                not labels.size or 0 <= labels.min() <= labels.max() < len(self)
            ):
                return labels.astype(np.intp, copy=False)
            labels = backend.asarray(labels, int)
            return xp.where((labels >= 0) & (labels < len(self)), labels, -1)
        if backend.is_numpy:
            distinct, codes = factorize(labels)
            return self.positions_of(distinct)[codes]
        if not backend.holds(self.array):
            raise TypeError(
                f"Traced labels cannot tell {preview(self.items)} apart. Use small integers, or "
                "pass the labels as a NumPy array that is not an argument of the jitted function."
            )
        if len(self) <= _FEW_LABELS:  # needs no gather, so it suits any layout of the rows
            matches = labels[..., None] == backend.asarray(self.array)
            return xp.where(matches.any(axis=-1), backend.asarray(matches, int).argmax(axis=-1), -1)
        order = np.argsort(self.array)
        ordered = backend.asarray(self.array[order])
        at = xp.minimum(xp.searchsorted(ordered, labels), len(self) - 1)
        return xp.where(ordered[at] == labels, backend.asarray(order)[at], -1)

    def positions_of(self, others: "Labels") -> Array:
        """Return the position of each of some distinct labels, or -1 for an unknown one."""
        return np.array([self.positions.get(label, -1) for label in others.items], np.intp)

    def __len__(self) -> int:
        return len(self.items)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Labels) and self.items == other.items

    def __hash__(self) -> int:
        return hash(self.items)

    def __reduce__(self) -> tuple[Any, ...]:
        return Labels, (self.array,)


class Coded:
    """A label for each row, as a position among the distinct labels.

    Traced labels cannot be looked at. Their `labels` are None, and `codes` holds them as they came.
    """

    def __init__(self, labels: Labels | None, codes: Array) -> None:
        self.labels, self.codes = labels, codes

    @classmethod
    def of(cls, values: Array) -> "Coded":
        return cls(None, values) if is_traced(values) else cls(*factorize(values))

    @classmethod
    def join(cls, parts: Sequence["Coded"]) -> "Coded":
        seen = (label for part in parts for label in part.distinct.items)
        labels = factorize(label_array(dict.fromkeys(seen)))[0]
        return cls(labels, np.concatenate([part.among(labels).codes for part in parts]))

    @property
    def distinct(self) -> Labels:
        if self.labels is None:
            raise TypeError("These labels cannot be traced. Call this outside jit, vmap and grad.")
        return self.labels

    def by_row(self) -> Array:
        return self.distinct.array[self.codes]

    def among(self, known: Labels) -> "Coded":
        """Return the rows' positions among other labels, with -1 for an unknown one."""
        if self.labels is None:
            return Coded(known, known.find(self.codes))
        return Coded(known, known.positions_of(self.labels)[self.codes])

    def __getitem__(self, rows: Any) -> "Coded":
        return Coded(self.labels, self.codes[rows])


def refuse_unknown(
    name: str, labels: Array, unknown: Array, known: Labels, known_as: str, advice: str
) -> NoReturn:
    """Raise for the flagged rows, whose labels are not among the known ones."""
    strangers = factorize(labels[unknown])[0].items
    raise ValueError(
        f"{name} has {preview(strangers, 3)} in {describe_rows(unknown)}, which is not "
        f"among the {known_as}: {preview(known.items)}. {advice}"
    )


def label_array(items: Iterable[Any]) -> Array:
    """Return labels in a typed array if they share a type, and as objects otherwise."""
    plain = [_plain(item) for item in items]
    types = {type(item) for item in plain}
    # In a typed array, every string would take the room of the longest.
    is_long = types == {str} and max(map(len, plain)) > _LONG_LABEL
    if len(types) == 1 and types <= {bool, int, float, str} and not is_long:
        array = np.array(plain)
        if array.tolist() == plain:
            return array
    return np.fromiter(plain, object, len(plain))


def factorize(labels: Array) -> tuple[Labels, Array]:
    """Return the distinct labels, sorted if they can be, and each row's position among them."""
    if labels.dtype.kind == "i" and labels.size and 0 <= labels.min() <= labels.max() < labels.size:
        occurs = np.bincount(labels) > 0  # no sort, for labels that are codes already
        return Labels(np.flatnonzero(occurs)), (occurs.cumsum() - 1)[labels]
    if labels.dtype != object:
        distinct, codes = np.unique(labels, return_inverse=True)
        return Labels.of(distinct), codes
    items = labels.tolist()
    if any(map(_is_time_type, set(map(type, items)))):
        items = list(map(_plain, items))
    seen = list(dict.fromkeys(items))
    try:
        ordered = sorted(seen)
    except TypeError:
        ordered = seen
    positions = {label: position for position, label in enumerate(ordered)}
    return Labels.of(ordered), np.fromiter(map(positions.get, items), np.intp, len(items))


def read_labels(value: ArrayLike, name: str, n_rows: int | None = None) -> Array:
    """Read one label a row. The rows of a 2-D argument become tuples."""
    if (table := columns_of(value)) and len(table.columns) > 1:
        columns = [map(_plain, read_labels(column, name, n_rows)) for column in table.columns]
        return np.fromiter(zip(*columns, strict=True), object)
    labels = as_array(table.columns[0] if table and table.columns else value, name)
    if not is_traced(labels):
        labels = to_numpy(labels)
        _refuse_missing(labels, name)
        if labels.dtype.kind in "Mm" and labels.ndim == 2:
            labels = np.array([list(map(_plain, row)) for row in labels], object).reshape(
                labels.shape
            )
        if labels.ndim == 2 and labels.shape[1] > 1:
            labels = np.fromiter(map(tuple, labels.tolist()), object, len(labels))
    return as_column(labels, name, n_rows)


def read_classes(value: ArrayLike) -> Labels:
    if isinstance(value, Mapping):
        value = _by_column(value)
    classes = Labels.of(read_labels(value, "classes"))
    if len(classes) < 2 or len(classes.positions) < len(classes):
        raise ValueError(
            f"classes must name each of two or more columns once, but is {preview(classes.items)}."
        )
    return classes


def are_numbered(given: ArrayLike | None, classes: Labels | None) -> bool:
    """Whether the classes came as a mapping from columns, whose numbers then stand for them too."""
    labels = classes.items if classes else ()
    return isinstance(given, Mapping) and not any(isinstance(label, Number) for label in labels)


def read_true_labels(
    y_true: ArrayLike, classes: Labels, n_rows: int, special: Mapping[Any, int] | None = None
) -> Array:
    """Return the column of each true label, given as a label or as a one-hot row.

    `special` gives what stands in place of a column for some labels.
    """
    is_remote = backend_of(y_true).is_remote(y_true)  # which only a caller's choice leaves so
    values = y_true if is_remote else as_array(y_true, "y_true")
    if values.ndim == 2 and values.shape[1] > 1 and not isinstance(classes.items[0], tuple):
        values = to_numpy(values) if is_remote else values
        return as_column(_from_one_hot(values, names_of(y_true), classes), "y_true", n_rows)
    if is_remote:
        labels = as_column(values, "y_true", n_rows)
    else:
        labels = read_labels(y_true if values.ndim == 2 else values, "y_true", n_rows)
    columns = classes.find(labels)
    for label, code in (special or {}).items():
        columns = namespace(columns).where(_is_label(labels, label), code, columns)
    if not any_known(columns == -1):
        return columns
    labels, is_unknown = to_numpy(labels), to_numpy(columns == -1)
    advice = "Pass the label of each column, as in classes=model.classes_."
    if labels.dtype.kind in "iuf" and (first := labels[is_unknown][0]) in _USUAL_PADDING:
        advice += (
            f" If {first:g} is padding, give a Calibrator ignore_label={first:g}; if it says that "
            f"the truth is no candidate, absent_label={first:g}."
        )
    if labels.dtype.kind == "f" and (labels != np.floor(labels)).any():
        advice = (
            "These do not look like class labels. Are y_pred and y_true swapped? For real values, "
            'use a regression score such as "absolute_difference".'
        )
    refuse_unknown("y_true", labels, is_unknown, classes, "classes", advice)


def with_rejections(labels: Array, accepted: Array, classes: Labels, reject_label: Any) -> Array:
    """Return the labels, with `reject_label` where they are not accepted."""
    if reject_label in classes.positions:
        raise ValueError(
            f"reject_label={reject_label!r} is also a real class. Choose another, such as None."
        )
    filler = label_array([reject_label])
    kinds = {labels.dtype.kind, filler.dtype.kind}
    if kinds <= {"i"} or kinds == {"U"} or (labels.dtype.kind == "f" and kinds <= {"i", "f"}):
        return namespace(labels).where(accepted, labels, filler[0])
    if labels.dtype.kind == "u":
        return with_rejections(labels.astype(int), accepted, classes, reject_label)
    return np.where(accepted, np.asarray(labels).astype(object), filler.astype(object))


def _by_column(mapping: Mapping[Any, Any]) -> list[Any]:
    """Keys may be digits, as in JSON. ImageNet has two cranes, so a repeat gets its number."""
    by_column = {str(_plain(column)): label for column, label in mapping.items()}
    if by_column.keys() != set(map(str, range(len(mapping)))):
        raise ValueError(
            f"classes has the keys {preview(list(mapping))}. Map each column, from 0 up, to its "
            "label, as id2label does."
        )
    labels = [by_column[str(column)] for column in range(len(mapping))]
    counts = Counter(labels)
    return [
        f"{label} ({column})" if counts[label] > 1 and isinstance(label, str) else label
        for column, label in enumerate(labels)
    ]


def _is_label(labels: Array, label: Any) -> Array:
    backend = backend_of(labels)
    if backend.is_numpy:
        return labels == label
    return backend.asarray(labels, int) == label  # as a uint8, -100 would be 156


def _from_one_hot(values: Array, names: tuple[Any, ...] | None, classes: Labels) -> Array:
    backend = backend_of(values)
    if backend.is_numpy:
        _refuse_missing(values, "y_true")
    columns = np.arange(values.shape[1])
    # A frame may leave out the classes that no row has.
    present = [] if names is None or are_default(names) else _find_classes(names, classes)
    if present and -1 not in present and len(set(present)) == len(present):
        columns = np.array(present)
    elif values.shape[1] != len(classes):
        raise ValueError(
            f"y_true has shape {values.shape}, but there are {len(classes)} classes. Pass one "
            "label a row. Are y_pred and y_true swapped?"
        )
    else:
        column_order("y_true", names, None, classes.items)  # refuses names that point elsewhere
    hot = values == 1
    valid = (hot.sum(axis=1) == 1) & (hot | (values == 0)).all(axis=1)
    if any_known(~valid):
        raise ValueError(
            f"y_true has several columns, but is not one-hot in {describe_rows(~valid)}. Pass "
            "one label a row. Are y_pred and y_true swapped?"
        )
    return backend.xp.where(valid, backend.asarray(columns)[hot.argmax(axis=1)], -1)


def _find_classes(names: Names, classes: Labels) -> list[int]:
    exact = find_names(classes.items, names, None)
    return find_names(classes.items, names, spelling) if -1 in exact else exact


def _refuse_missing(labels: Array, name: str) -> None:
    if labels.dtype == object:
        missing = np.fromiter(map(is_missing, labels.flat), bool, labels.size)
    elif labels.dtype.kind in "fMm":
        missing = ~np.isfinite(labels)
    else:
        return
    if missing.any():
        rows = describe_rows(any_in_row(np.atleast_1d(missing)))
        raise ValueError(
            f"{name} has NaN, missing or infinite values in {rows}. Mend or remove those rows."
        )


def _is_time_type(kind: type) -> bool:
    return issubclass(kind, np.datetime64 | np.timedelta64) or hasattr(kind, "asm8")


def _plain(item: Any) -> Any:
    """Return the Python value that a label is, so that it is one label in every container."""
    if isinstance(item, tuple):
        return tuple(map(_plain, item))
    if getattr(item, "nanosecond", 0) or getattr(item, "nanoseconds", 0):
        item = item if getattr(item, "tzinfo", None) else item.asm8
    if isinstance(item, np.datetime64 | np.timedelta64):
        # Python's times end at microseconds, so a finer one stays as it is.
        coarse = item.astype(f"{item.dtype.kind}8[us]")
        return (
            item
            if np.datetime_data(item.dtype)[0] in _FINER_UNITS and coarse != item
            else coarse.item()
        )
    return item.item() if isinstance(item, np.generic) else item
