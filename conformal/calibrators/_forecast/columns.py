"""Reads and checks what each row says: its series, group, forecast, spread and actual."""

from collections.abc import Mapping
from itertools import repeat
from typing import Any, TypeAlias

import numpy as np

from conformal._errors import preview, warn
from conformal._inputs.checks import NOT_FINITE, InputRule, enforce, flag_rows
from conformal._inputs.names import spelling
from conformal._typing import Array
from conformal.calibrators._forecast.frames import LongFrame
from conformal.calibrators._forecast.options import ForecastOptions, listed

Numbering: TypeAlias = Mapping[Any, int]

# The squares of larger numbers could overflow.
_LARGEST = 1e100
_HUGE = InputRule(
    lambda values: np.abs(values) > _LARGEST,
    f"infinite values, or values beyond {_LARGEST:g},",
    "Mend or remove those rows.",
)


def read_series(
    frame: LongFrame, options: ForecastOptions, known: Numbering
) -> tuple[Array, Numbering]:
    """Return the number of each row's series, and the numbering with any new ones added."""
    frame.require(series=options.series)
    codes, labels = frame.labels(options.series)
    if new := set(labels).difference(known):
        _warn_if_respelt(frame, new, known.keys() - labels)
        known = _extended(known, new)
    return _numbers(labels, known)[codes], known


def read_groups(
    frame: LongFrame, options: ForecastOptions, known: Numbering | None
) -> tuple[Array | None, Numbering]:
    """Return the number of each row's group, if there are groups. The backtest has them all."""
    if options.groups is None:
        return None, {None: 0}
    frame.require(groups=options.groups)
    codes, labels = frame.labels(options.groups)
    known = _extended({}, set(labels)) if known is None else known
    groups = _numbers(labels, known)[codes]
    advice = f"It had {preview(list(known))}. Backtest that group too, or give it another's label."
    keys = [*options.keys, options.groups]
    frame.refuse("a group that the backtest did not have", groups < 0, keys, advice)
    return groups, known


def read_forecast(frame: LongFrame, options: ForecastOptions, model: str) -> Array:
    forecast, domain = _finite(frame, model), options.domain
    return forecast if options.bounds is None else forecast.clip(domain.low, domain.high)


def read_spread(frame: LongFrame, options: ForecastOptions) -> Array | None:
    """Return the model's own spread, if it has one."""
    if options.scale is None:
        return None
    frame.require(scale=options.scale)
    names = listed(options.scale)
    spread = _finite(frame, names[-1])
    if len(names) == 2:
        spread = spread - _finite(frame, names[0])
    keys = [*options.keys, *names]
    if frame.n_rows > 2 and np.mean(spread < 0) > 0.5:
        advice = "scale= takes a positive spread, or a lower and then an upper quantile."
        frame.refuse("a negative spread", spread < 0, keys, advice)
    advice = "They get a small one, which is a share of the others of their origin."
    frame.warn("a spread of zero or less", spread <= 0, keys, advice)
    return np.maximum(spread, 0)


def read_targets(frame: LongFrame, options: ForecastOptions) -> Array:
    """Return the actuals, with NaN for a missing one."""
    frame.require(target=options.target)
    values = frame.numbers(options.target)
    _refuse_huge(frame, options.target, values)
    return values


def check_domain(
    frame: LongFrame, options: ForecastOptions, values: Array, allowed: float = 1.0
) -> None:
    """Warn of actuals that the options rule out, such as returns. Refuse over a share of them."""
    is_known = ~np.isnan(values)
    for rule in options.domain.rules("float64"):
        flags, keys = flag_rows(rule, values) & is_known, [*options.keys, options.target]
        if flags.sum() > allowed * is_known.sum():
            frame.refuse(rule.problem, flags, keys, str(rule.advice))
        advice = "They are used as they are, and count as missed where no interval holds them."
        frame.warn(rule.problem, flags, keys, advice)


def _finite(frame: LongFrame, name: str) -> Array:
    values = frame.numbers(name)
    if not np.isfinite(values).all():
        enforce([NOT_FINITE], values, frame.called(name))
    _refuse_huge(frame, name, values)
    return values


def _refuse_huge(frame: LongFrame, name: str, values: Array) -> None:
    if max(np.fmax.reduce(values, initial=0), -np.fmin.reduce(values, initial=0)) > _LARGEST:
        enforce([_HUGE], values, frame.called(name))


def _numbers(labels: list[Any], known: Numbering) -> Array:
    return np.fromiter(map(known.get, labels, repeat(-1)), np.intp, len(labels))


def _extended(known: Numbering, new: set[Any]) -> Numbering:
    """Number new labels in sorted order, so that the order of the rows changes nothing."""
    try:
        in_order = sorted(new)
    except TypeError:  # of several types
        in_order = sorted(new, key=repr)
    numbers = range(len(known), len(known) + len(new))
    return {**known, **dict(zip(in_order, numbers, strict=True))}


def _warn_if_respelt(frame: LongFrame, new: set[Any], absent: set[Any]) -> None:
    if not absent:
        return
    earlier = {_spelt(label): label for label in absent}
    if respelt := sorted((label for label in new if _spelt(label) in earlier), key=repr):
        examples = ", ".join(f"{one!r} for {earlier[_spelt(one)]!r}" for one in respelt[:3])
        warn(
            f"{frame.argument} has {len(respelt):,} labels that look like those of known series, "
            f"such as {examples}. They count as new series, and match no earlier forecast or "
            "actual. Give each label one type and one spelling."
        )


def _spelt(label: Any) -> Any:
    return tuple(map(spelling, label)) if isinstance(label, tuple) else spelling(label)
