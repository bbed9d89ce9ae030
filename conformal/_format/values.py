"""Labels and options as JSON, with a tag on each value whose type JSON would lose."""

import datetime
import math
import sys
from typing import Any

import numpy as np

from conformal._errors import needs_extra

_TEXT_TYPES: dict[str, Any] = {"datetime": datetime.datetime, "date": datetime.date}


def encode(value: Any) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": str(value)}
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, list):
        return [encode(item) for item in value]
    if isinstance(value, tuple):
        return {"$tuple": [encode(item) for item in value]}
    if isinstance(value, dict):
        if all(type(key) is str and not key.startswith("$") for key in value):
            return {key: encode(item) for key, item in value.items()}
        return {"$dict": [encode(list(pair)) for pair in value.items()]}
    if isinstance(value, bytes):
        return {"$bytes": value.hex()}
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return {"$array": [value.dtype.name, encode(value.tolist())]}
    if isinstance(value, datetime.timedelta):
        return {"$timedelta": [value.days, value.seconds, value.microseconds]}
    if (pandas := sys.modules.get("pandas")) and isinstance(value, pandas.Interval):
        return {"$interval": encode([value.left, value.right, value.closed])}
    if pandas and isinstance(value, pandas.Period):
        return {"$period": [value.start_time.isoformat(), value.freqstr]}
    for tag, kind in _TEXT_TYPES.items():
        if isinstance(value, kind):
            return {f"${tag}": value.isoformat()}
    raise TypeError(
        f"Cannot save {value!r}, of type {type(value).__name__}. Labels and options must be "
        "numbers, strings, booleans, bytes, times or pandas bins, or tuples of those."
    )


def decode(value: Any) -> Any:
    if isinstance(value, list):
        return [decode(item) for item in value]
    if not isinstance(value, dict):
        return value
    if not any(key.startswith("$") for key in value):
        return {key: decode(item) for key, item in value.items()}
    ((tag, content),) = value.items()
    if tag == "$array":
        if np.dtype(content[0]).kind not in "biuf":
            raise ValueError(f"an option holds {content[0]}, not numbers")
        return np.array(decode(content[1]), content[0])
    if tag in ("$interval", "$period"):
        with needs_extra("pandas"):
            import pandas as pd
        return (pd.Interval if tag == "$interval" else pd.Period)(*decode(content))
    readers: dict[str, Any] = {"$float": float, "$tuple": tuple, "$dict": dict}
    readers |= {"$bytes": bytes.fromhex, "$timedelta": lambda parts: datetime.timedelta(*parts)}
    readers |= {f"${name}": kind.fromisoformat for name, kind in _TEXT_TYPES.items()}
    return readers[tag](decode(content))
