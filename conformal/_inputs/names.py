"""Matches the names of columns with those seen before, however they are spelt."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from functools import lru_cache
from itertools import takewhile
from numbers import Real
from typing import Any, TypeAlias

from conformal._errors import preview, warn

Names: TypeAlias = tuple[Any, ...]

BY_POSITION = "To read the columns by position, pass a plain array."


def column_order(
    argument: str, names: Names | None, at_fit: Names | None, aliases: Names | None = None
) -> list[int] | None:
    """Return where the expected columns stand among `names`, or None to read them by position.

    Names that point to another order, but do not settle it, are refused. Names that point nowhere
    get a warning if `fit` saw others.

    Args:
        argument: What messages call the columns.
        names: Those that have come now.
        at_fit: Those that this argument had at `fit`.
        aliases: What else the columns may go by, such as the classes.
    """
    if names is None or names == at_fit:
        return None
    named = None if at_fit is None or are_default(at_fit) else at_fit
    # Default names say where a column stands, so they are matched only with each other's moves.
    for wanted in (named,) if _are_numbered(names) else (named, aliases, at_fit):
        if wanted and (order := match_names(names, wanted)):
            return None if order == sorted(order) else order
    if are_default(names):
        return None
    for wanted in filter(None, (named, aliases)):
        if _point_elsewhere(names, wanted):
            found = f"{argument} has the columns {preview(names)}, but "
            found += f"{'fit saw' if wanted is named else 'they stand for'} {preview(wanted)}"
            if wanted is named or not _count_up(names):
                raise ValueError(f"{found}, in another order. Give them those names. {BY_POSITION}")
            warn(f"{found}. The numbers were taken for positions. {BY_POSITION}")
    if named:
        warn(
            f"{argument} has the columns {preview(names)}, but fit saw {preview(named)}. They were "
            f"read by position, which loses coverage if they hold something else. {BY_POSITION}"
        )
    return None


def match_names(names: Names, wanted: Names) -> list[int] | None:
    """Return where each wanted label stands among column names, or None if one is absent."""
    if len(names) != len(wanted):
        return None
    for key in None, spelling:
        order = find_names(names, wanted, key)
        if len(set(order) - {-1}) == len(names):
            return order
    return None


def find_names(
    names: Sequence[Any], wanted: Sequence[Any], key: Callable[[Any], Any] | None
) -> list[int]:
    """Return the position of each wanted label among names, or -1 unless it is there just once."""
    keys = list(names if key is None else map(key, names))
    counts = Counter(keys)
    positions = {name: position for position, name in enumerate(keys) if counts[name] == 1}
    if key is None:  # polars, and any CSV reader, names the column of class 1 "1"
        return [positions.get(label, positions.get(str(label), -1)) for label in wanted]
    return [positions.get(key(label), -1) for label in wanted]


@lru_cache(maxsize=1 << 16, typed=True)
def spelling(name: Any) -> Any:
    """Reduce a name to what stays the same across spaces, letter case and a trip through a CSV."""
    if isinstance(name, Real) and not isinstance(name, bool):
        name = str(name)
    text = name.decode(errors="replace") if isinstance(name, bytes) else str(name)
    text = "".join(text.replace("\ufeff", "").split()).casefold()
    with suppress(InvalidOperation):
        if (number := Decimal({"true": "1", "false": "0"}.get(text, text))).is_finite():
            return number
    return text


def are_default(names: Names) -> bool:
    """Whether these are what pandas or polars calls columns that nobody has named."""
    return _are_numbered(names) or names == tuple(f"column_{i}" for i in range(len(names)))


def mentions(name: Any, label: Any) -> bool:
    """Whether a name is a label, alone or among other words, as "prob_cat" is "cat"."""
    own, wanted = _words(name), _words(label)
    spans = (own[at : at + len(wanted)] for at in range(len(own)))
    return spelling(name) == spelling(label) or (bool(wanted) and wanted in spans)


def _words(name: Any) -> list[Any]:
    text = "".join(c if c.isalnum() or c == "." else " " for c in str(name))
    return [spelling(word) for word in text.split()]


def _are_numbered(names: Names) -> bool:
    return names == tuple(range(len(names)))


@lru_cache(maxsize=16)
def _point_elsewhere(names: Names, wanted: Names) -> bool:
    """Whether a column seems to have moved, once what all the names share is set aside."""
    if len(names) != len(wanted):
        return False
    for mine, theirs in (names, wanted), (_stems(names), wanted), (names, _stems(wanted)):
        found = find_names(mine, theirs, spelling)
        if any(position not in (-1, expected) for expected, position in enumerate(found)):
            # Counting from 1 where the classes count from 0 is no move.
            return not (_count_up(names) and _count_up(wanted))
    order = match_names(_stems(names), _stems(wanted))
    return order is not None and order != sorted(order)


def _stems(names: Names) -> Names:
    """Strip the prefix and the suffix that all the names share."""
    texts = ["".join(str(name).split()).casefold() for name in names]
    prefix = _shared_start(texts)
    suffix = _shared_start([text[prefix:][::-1] for text in texts])
    return tuple(text[prefix : len(text) - suffix] for text in texts)


def _shared_start(texts: list[str]) -> int:
    return len(list(takewhile(lambda letters: len(set(letters)) == 1, zip(*texts, strict=False))))


def _count_up(names: Names) -> bool:
    stems = [spelling(stem) for stem in _stems(names)]
    return any(stems == list(range(first, first + len(stems))) for first in (0, 1))
