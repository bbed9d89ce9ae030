"""Matches the names of columns with those seen before, however they are spelt."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from functools import lru_cache
from itertools import takewhile
from numbers import Real
from typing import Any, Literal, TypeAlias

from conformal._errors import preview, warn

Names: TypeAlias = tuple[Any, ...]
# What `y_true` and `y_pred` called several outputs at `fit`, and whether the latter have moved.
OutputNames: TypeAlias = tuple[Names | None, Names | None, bool]

_WORD = re.compile(r"[0-9]+(?:\.[0-9]+)?|[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+")
_WHICH_ROWS = re.compile(
    "cal(ib(ration)?)?|val(id(ation)?)?|train(ing)?|test|dev|eval|holdout|oof|new|live|prod|future"
)

BY_POSITION = "To read the columns by position, pass a plain array."


def column_order(
    argument: str,
    names: Names | None,
    at_fit: Names | None,
    aliases: Names | None = None,
    *,
    strict: bool = False,
) -> list[int] | None:
    """Return where the expected columns stand among `names`, or None to read them by position.

    Names that point to another order, but do not settle it, are refused. Names that point nowhere
    get a warning if `fit` saw others.

    Args:
        argument: What messages call the columns.
        names: Those that have come now.
        at_fit: Those that this argument had at `fit`.
        aliases: What else the columns may go by, such as the classes.
        strict: Refuse names that point nowhere, too.
    """
    if names is None or names == at_fit:
        return None
    named = None if at_fit is None or are_default(at_fit) else at_fit
    # Default names say where a column stands, so they are matched only with each other's moves.
    for wanted in (named,) if _are_numbered(names) else (named, aliases, at_fit):
        if wanted and (order := match_names(names, wanted)):
            if order != sorted(order) and _are_numbered(names):
                warn(
                    f"{argument} has the default column names, which were matched with those that "
                    f"fit saw: {preview(wanted)}. {BY_POSITION}"
                )
            return None if order == sorted(order) else order
    if not are_default(names):
        _report_unmatched(argument, names, named, aliases, strict)
    return None


def _report_unmatched(
    argument: str, names: Names, named: Names | None, aliases: Names | None, strict: bool
) -> None:
    found = f"{argument} has the columns {preview(names)}, but "
    for wanted, source in (named, "fit saw"), (aliases, "they stand for"):
        moves = _moves(names, wanted) if wanted else None
        if wanted is None or moves is None:
            continue
        found += f"{source} {preview(wanted)}"
        if wanted is not named and _count_up(names):
            warn(f"{found}. The numbers were taken for positions. {BY_POSITION}")
        elif wanted is not named and moves == "some":
            warn(f"{found}. They were read by position, but may have moved. {BY_POSITION}")
        else:
            raise ValueError(f"{found}, in another order. Give them those names. {BY_POSITION}")
        return
    if named and strict:
        raise ValueError(f"{found}fit saw {preview(named)}. Pass the same columns. {BY_POSITION}")
    if named and not (len(names) == 1 and _are_kin(names[0], named[0])):
        warn(
            f"{found}fit saw {preview(named)}. They were read by position, which loses coverage "
            f"if they hold something else. {BY_POSITION}"
        )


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


@lru_cache(maxsize=1 << 18, typed=True)
def spelling(name: Any) -> Any:
    """Reduce a name to what stays the same across spaces, underscores, case and a CSV."""
    if isinstance(name, Real) and not isinstance(name, bool):
        name = str(name)
    text = name.decode(errors="replace") if isinstance(name, bytes) else str(name)
    text = "".join(text.replace("\ufeff", "").split()).casefold()
    with suppress(InvalidOperation):
        if (number := Decimal({"true": "1", "false": "0"}.get(text, text))).is_finite():
            return number
    return text.replace("_", "")


def are_default(names: Names) -> bool:
    """Whether these are what pandas or polars calls columns that nobody has named."""
    return _are_numbered(names) or names == tuple(f"column_{i}" for i in range(len(names)))


def mentions(name: Any, label: Any) -> bool:
    """Whether a name is a label, alone or among other words, as "prob_cat" is "cat"."""
    own, wanted = words(name), words(label)
    spans = (own[at : at + len(wanted)] for at in range(len(own)))
    return spelling(name) == spelling(label) or (bool(wanted) and wanted in spans)


def words(name: Any) -> list[Any]:
    """Split a name at punctuation, at capitals and around numbers."""
    found = _WORD.findall(str(name))
    return [Decimal(word) if word[0].isdigit() else word.casefold() for word in found]


def _are_kin(first: Any, second: Any) -> bool:
    """Whether two names, as "pred_cal" and "pred_test", differ only in which rows they speak of."""
    mine, theirs = set(words(first)), set(words(second))
    return bool(mine & theirs) and all(_WHICH_ROWS.fullmatch(str(word)) for word in mine ^ theirs)


def _are_numbered(names: Names) -> bool:
    return names == tuple(range(len(names)))


@lru_cache(maxsize=16)
def _moves(names: Names, wanted: Names) -> Literal["all", "some"] | None:
    """Tell whether columns seem to have moved: by an order for "all", or by a word of "some"."""
    if len(names) != len(wanted):
        return None
    mine, theirs = _own_words(names), _own_words(wanted)
    pairs = {word: (mine[word], theirs[word]) for word in mine.keys() & theirs.keys()}
    links = set(pairs.values())
    if len(links) == len(dict(links)) == len(set(dict(links).values())) == len(names):
        return "all" if any(now != then for now, then in links) else None
    if (order := match_names(_stems(names), _stems(wanted))) is not None:
        return "all" if order != sorted(order) else None
    # A number that only some names share, as in stage1, stage2, stage4, is chance.
    moved = any(now != then for word, (now, then) in pairs.items() if isinstance(word, str))
    return "some" if moved else None


def _own_words(names: Names) -> dict[Any, int]:
    """Return the words that belong to one name alone, and its position."""
    by_name = [set(words(name)) for name in names]
    counts = Counter(word for own in by_name for word in own)
    return {word: at for at, own in enumerate(by_name) for word in own if counts[word] == 1}


def _stems(names: Names) -> Names:
    """Strip the prefix and the suffix that all the names share."""
    texts = ["".join(str(name).split()).casefold().replace("_", "") for name in names]
    prefix = _shared_start(texts)
    suffix = _shared_start([text[prefix:][::-1] for text in texts])
    return tuple(text[prefix : len(text) - suffix] for text in texts)


def _shared_start(texts: list[str]) -> int:
    return len(list(takewhile(lambda letters: len(set(letters)) == 1, zip(*texts, strict=False))))


def _count_up(names: Names) -> bool:
    stems = [spelling(stem) for stem in _stems(names)]
    return any(stems == list(range(first, first + len(stems))) for first in (0, 1))
