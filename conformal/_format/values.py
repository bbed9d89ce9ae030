"""Labels and options as JSON, with a tag on each value whose type JSON would lose."""

import datetime
import math
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from typing import Any

import numpy as np

from conformal._errors import needs_extra
from conformal._inputs.labels import label_array


@dataclass(frozen=True)
class Part:
    """Stands for a value that the file keeps as an array of this name."""

    name: str


def with_leaves_changed(value: Any, change: Callable[[Any], Any]) -> Any:
    """Apply a function to all that lies within lists, tuples and dictionaries."""
    if isinstance(value, dict):
        return {key: with_leaves_changed(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [with_leaves_changed(item, change) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return change(value)


def encode(value: Any) -> Any:
    """Return JSON data that `decode` turns into an equal value, or refuse."""
    if isinstance(value, np.generic) and value.dtype.kind not in "Mm":
        value = value.item()
    if isinstance(value, Enum) and isinstance(value, str | int):
        value = value.value  # which equals the member, and has its hash
    if value is None or type(value) in (bool, int, str):
        return value
    if type(value) is float:
        return value if math.isfinite(value) else {"$float": str(value)}
    if isinstance(value, list):
        return [encode(item) for item in value]
    if isinstance(value, tuple):
        return {"$tuple": [encode(item) for item in value]}
    if isinstance(value, dict):
        if all(type(key) is str and not key.startswith("$") for key in value):
            return {key: encode(item) for key, item in value.items()}
        return {"$dict": [encode(list(pair)) for pair in value.items()]}
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return {"$array": [value.dtype.name, encode(value.tolist())]}
    if isinstance(value, np.ndarray) and value.dtype.kind in "OU" and value.ndim == 1:
        return {"$labels": encode(value.tolist())}
    if isinstance(value, Part):
        return {"$part": value.name}
    tagged = _tagged(value)
    # A label is found again by its hash, so being equal is not enough.
    if tagged is None or not _reads_back(tagged, value):
        raise TypeError(
            f"Cannot save {value!r}, of type {type(value).__name__}. Labels, options and state "
            "must be numbers, strings, bytes, times, pandas bins or calibrators; lists, tuples or "
            "dicts of those; or arrays of real numbers or of labels. Convert it, or use pickle."
        )
    return tagged


def decode(value: Any) -> Any:
    if isinstance(value, list):
        return [decode(item) for item in value]
    if not isinstance(value, dict):
        return value
    if not any(key.startswith("$") for key in value):
        return {key: decode(item) for key, item in value.items()}
    ((tag, content),) = value.items()
    return _READERS[tag](decode(content))


def _tagged(value: Any) -> dict[str, Any] | None:
    if (pandas := sys.modules.get("pandas")) is not None:
        if isinstance(value, pandas.Interval):
            return {"$interval": encode([value.left, value.right, value.closed])}
        if isinstance(value, pandas.Period):
            return {"$period": [value.start_time.isoformat(), value.freqstr]}
        if isinstance(value, pandas.Timestamp) and (value.tzinfo or value.nanosecond):
            return {"$timestamp": [value.isoformat(), _zone(value)]}
        if isinstance(value, pandas.Timedelta) and value.nanoseconds:
            value = value.to_timedelta64()
    if isinstance(value, datetime.datetime) and (zone := _zone(value)):
        return {"$zoned": [value.replace(tzinfo=None).isoformat(), zone, value.fold]}
    if isinstance(value, datetime.timedelta):
        return {"$timedelta": [value.days, value.seconds, value.microseconds]}
    if isinstance(value, np.datetime64 | np.timedelta64):
        return {"$numpy_time": [value.dtype.name, int(value.astype(np.int64))]}
    for kind in datetime.datetime, datetime.date, datetime.time:
        if isinstance(value, kind):
            return {f"${kind.__name__}": value.isoformat()}
    if isinstance(value, bytes):
        return {"$bytes": value.hex()}
    tag = f"${type(value).__name__.lower()}"
    return {tag: str(value)} if tag in ("$decimal", "$fraction", "$uuid") else None


def _reads_back(tagged: dict[str, Any], value: Any) -> bool:
    try:
        return value in {decode(tagged)}
    except (ValueError, TypeError, KeyError):
        return False


def _zone(moment: datetime.datetime) -> str | None:
    """Name the time zone. A bare offset would not equal a moment in an hour that repeats."""
    name = getattr(moment.tzinfo, "key", None) or getattr(moment.tzinfo, "zone", None)
    # Before version 4, dateutil shows only the path of the zone's file.
    path = re.fullmatch(r"tzfile\('(?:.*zoneinfo/)?([^/].*)'\)", repr(moment.tzinfo))
    return name or (path[1] if path else None)


def _pandas() -> Any:
    with needs_extra("pandas"):
        import pandas
    return pandas


def _array(dtype: str, items: Any) -> Any:
    if np.dtype(dtype).kind not in "biuf":
        raise ValueError(f"an option holds {dtype}, not numbers")
    return np.array(items, dtype)


def _numpy_time(dtype: str, ticks: int) -> Any:
    if np.dtype(dtype).kind not in "Mm":
        raise ValueError(f"{dtype} is not a time")
    return np.int64(ticks).astype(dtype)


def _interval(left: Any, right: Any, closed: str) -> Any:
    pd = _pandas()
    if isinstance(left, datetime.datetime):
        left, right = pd.Timestamp(left), pd.Timestamp(right)
        # Format 1 kept only the offsets, which differ across a change of the clocks.
        right = right if left.tzinfo is None else right.tz_convert(left.tzinfo)
    elif isinstance(left, datetime.timedelta | np.timedelta64):
        left, right = pd.Timedelta(left), pd.Timedelta(right)
    return pd.Interval(left, right, closed)


def _timestamp(text: str, zone: str | None) -> Any:
    moment = _pandas().Timestamp(text)
    return moment.tz_convert(zone) if zone else moment


def _zoned(text: str, zone: str, fold: int) -> datetime.datetime:
    from zoneinfo import ZoneInfo

    return datetime.datetime.fromisoformat(text).replace(tzinfo=ZoneInfo(zone), fold=fold)


def _uuid(text: str) -> Any:
    from uuid import UUID

    return UUID(text)


_READERS: dict[str, Callable[[Any], Any]] = {
    "$float": float,
    "$tuple": tuple,
    "$dict": dict,
    "$part": Part,
    "$labels": label_array,
    "$bytes": bytes.fromhex,
    "$decimal": Decimal,
    "$fraction": Fraction,
    "$uuid": _uuid,
    "$date": datetime.date.fromisoformat,
    "$time": datetime.time.fromisoformat,
    "$datetime": datetime.datetime.fromisoformat,
    "$timedelta": lambda parts: datetime.timedelta(*parts),
    "$zoned": lambda parts: _zoned(*parts),
    "$numpy_time": lambda parts: _numpy_time(*parts),
    "$array": lambda parts: _array(*parts),
    "$timestamp": lambda parts: _timestamp(*parts),
    "$interval": lambda parts: _interval(*parts),
    "$period": lambda parts: _pandas().Period(*parts),
}
