"""The library's exceptions, and the phrases that its messages share."""

import difflib
import functools
import inspect
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from types import FrameType
from typing import Any, ParamSpec, TypeVar

import numpy as np

P = ParamSpec("P")
T = TypeVar("T")


class NotFittedError(ValueError, AttributeError):
    """A calibrator was used before `fit`."""


class ConformalWarning(UserWarning):
    """The result is valid, but probably not what you hoped for."""


def warn(message: str) -> None:
    """Issue a `ConformalWarning` that points at the caller's line, outside this package.

    Args:
        message: What happened, and what to do about it.
    """
    level = 1
    frame: FrameType | None = inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").split(".")[0] in ("conformal", "functools"):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, ConformalWarning, stacklevel=level)


def describe_rows(flags: Any) -> str:
    """Return, say, '812 of 1000 rows (first: 0, 1, 3)' for one flag a row."""
    rows = np.flatnonzero(flags)
    return f"{len(rows)} of {len(flags)} rows (first: {', '.join(map(str, rows[:3]))})"


def preview(items: Sequence[Any], limit: int = 8) -> str:
    """Return the first few items, for a message."""
    shown = ", ".join(map(repr, items[:limit]))
    return shown if len(items) <= limit else f"{shown}, ... ({len(items)} in all)"


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return a sentence that names the nearest choices, or nothing if none is near."""
    nearest = difflib.get_close_matches(word.lower(), list(choices))
    return f" Did you mean {' or '.join(map(repr, nearest))}?" if nearest else ""


def names_misspelt_keywords(function: Callable[P, T]) -> Callable[P, T]:
    """Make an unknown keyword's error name the nearest known one."""
    known = [name for name in inspect.signature(function).parameters if name != "self"]

    @functools.wraps(function)
    def checked(*args: P.args, **kwargs: P.kwargs) -> T:
        for name in kwargs.keys() - set(known):
            hint = suggest(name, known) or f" It takes {', '.join(known)}."
            if name in ("groups", "weights", "ids", "units"):
                hint = f" {name} go with the rows, to the fit and predict of a Calibrator."
            elif name == "fdr":
                hint = " fdr goes to a Selector, or to the predict of an OutlierDetector."
            elif "score" in known:
                hint += " A score's own options go in score=get_score(name, option=value)."
            owner = function.__qualname__.removesuffix(".__init__")
            raise TypeError(f"{owner} has no option {name!r}.{hint}")
        return function(*args, **kwargs)

    return checked


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a failed import inside the block into advice on what to install."""
    try:
        yield
    except ImportError as error:
        raise ImportError(
            f"This needs the {extra!r} extra ({error}). "
            f'In a checkout of conformal, run: pip install ".[{extra}]"'
        ) from error
