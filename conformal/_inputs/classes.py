"""Works out which class each column of a classifier's outputs stands for."""

import re
from collections.abc import Callable
from decimal import Decimal
from functools import partial
from typing import Any

import numpy as np

from conformal._arrays import squeeze_column, to_numpy
from conformal._backends import is_traced
from conformal._errors import preview, warn
from conformal._inputs.containers import Numbers, as_array
from conformal._inputs.frames import names_of
from conformal._inputs.labels import Labels, factorize, read_labels
from conformal._inputs.names import BY_POSITION, Names, find_names, mentions, spelling
from conformal._typing import Array, ArrayLike

_UNNAMED = re.compile(r"Unnamed: \d+|__index_level_\d+__")
# Fewer distinct whole numbers than this might be logits.
_ROWS_FOR_AN_INDEX = 10


def classes_of_prototypes(labels: Names, classes: Labels | None, values: Array) -> Labels:
    if values.shape[1:] != (len(labels),):
        raise ValueError(
            f"y_pred has shape {values.shape}, but there are {len(labels)} prototype labels. "
            "Pass one column for each prototype."
        )
    distinct = factorize(Labels.of(labels).array)[0]
    if classes is not None and set(classes.items) != set(distinct.items):
        raise ValueError(
            f"classes is {preview(classes.items)}, but the prototypes have the labels "
            f"{preview(distinct.items)}. Name the same classes in both, or leave classes out."
        )
    return classes or distinct


def classes_from_names(names: Names, y_true: ArrayLike | None) -> Labels | None:
    """Column names are the classes if the true labels are found among them, however spelt."""
    if len(set(names)) < len(names):
        return None
    if y_true is None:
        return Labels.of(names)
    seen = labels_seen(y_true)
    if seen and set(seen) <= set(names):
        return Labels.of(names)
    positions = find_names(names, seen, spelling)
    if seen and -1 not in positions and len(set(positions)) == len(seen):
        return _respelt(names, dict(zip(positions, seen, strict=True)))
    if set(seen) & set(names):
        return Labels.of(names)  # reading the labels will name the strangers among them
    if all(isinstance(name, str) and name.removeprefix("-").isdecimal() for name in names):
        numbers = [int(name) for name in names]
        return Labels.of(numbers) if set(seen) & set(numbers) else None
    return None


def refuse_saved_index(y_pred: Numbers) -> None:
    """A frame that was saved with its index comes back with one column too many."""
    if y_pred.names is None or y_pred.values.ndim != 2 or is_traced(y_pred.values):
        return
    suspects = [name for name in y_pred.names if _UNNAMED.fullmatch(str(name))]
    rows = to_numpy(y_pred.values[:1000]).astype(float)
    if not suspects and len(rows) >= _ROWS_FOR_AN_INDEX and np.isfinite(rows).all():
        whole = np.flatnonzero((rows == np.floor(rows)).all(axis=0))
        is_lone = len(whole) == 1 and rows.shape[1] > 2
        if is_lone and len(np.unique(rows[:, whole])) == len(rows):
            suspects = [y_pred.names[whole[0]]]
    if suspects:
        raise ValueError(
            f"y_pred has the columns {preview(y_pred.names)}, of which {suspects[0]!r} looks like "
            f"a saved index, and not a class. Drop it, or read the file with index_col=0. "
            + BY_POSITION
        )


def check_single_column(name: Any, *pairs: Names | None) -> None:
    """A single column is read as the second of two classes, so it must not be named the first."""
    for first, second in (pair for pair in pairs if pair and len(pair) == 2):
        if mentions(name, first) and not mentions(name, second):
            message = (
                f"A single column is read as the second class, but this one is {name!r}, the "
                f"first. Pass the other column, or both. {BY_POSITION}"
            )
            # 0 is also what a lone column is called by default, and "not_spam" mentions "spam".
            if spelling(name) == spelling(first) != 0:
                raise ValueError(message)
            warn(message)
            return


def labels_seen(y_true: ArrayLike) -> Names:
    values = squeeze_column(as_array(y_true, "y_true"))
    if values.ndim > 1 or is_traced(values):
        return names_of(y_true) or ()
    return factorize(read_labels(values, "y_true"))[0].items


def _respelt(names: Names, known: dict[int, Any]) -> Labels:
    """Spell the classes that no row has in the way that the others are spelt."""
    example = next(iter(known.values()))

    def as_number(name: Any) -> Any:
        number = spelling(name)
        return type(example)(number) if isinstance(number, Decimal) else name

    ways: list[Callable[[Any], Any]] = [as_number] if isinstance(example, int | float) else []
    ways += [partial(_recased, case) for case in (str, str.lower, str.upper, str.title)]
    fitting = (way for way in ways if all(way(names[at]) == label for at, label in known.items()))
    respell = next(fitting, lambda name: name)
    classes = Labels.of(
        known[at] if at in known else respell(name) for at, name in enumerate(names)
    )
    if len(classes.positions) < len(names):
        return Labels.of(known.get(at, name) for at, name in enumerate(names))
    return classes


def _recased(case: Callable[[str], str], name: Any) -> str:
    return case(str(name).strip())
