"""Reads the columns of a long frame: series, times and numbers."""

import datetime
from collections.abc import Mapping
from itertools import repeat
from typing import Any, Literal, TypeAlias

import numpy as np

from conformal._errors import describe_rows, preview, warn
from conformal._inputs.containers import as_numbers
from conformal._inputs.names import find_names, spelling
from conformal._typing import Array

# Times are integers, or microseconds: on a clock without a zone, or in UTC.
Calendar: TypeAlias = Literal["integers", "dates without a time zone", "dates with a time zone"]


class LongFrame:
    """A frame with a row for each series and time. `argument` is what errors call it."""

    def __init__(self, native: Any, argument: str) -> None:
        import narwhals as nw

        frame = nw.from_native(native, pass_through=True, eager_only=True)
        if not isinstance(frame, nw.DataFrame):
            advice = "Call .collect() first." if hasattr(type(native), "collect") else "Pass one."
            raise TypeError(
                f"{argument} must be a pandas, polars or Arrow frame in memory, with a row for "
                f"each series and time, not {type(native).__name__}. {advice}"
            )
        self._frame, self.argument, self.n_rows = frame, argument, len(frame)
        self.library: str = frame.implementation.value

    def has(self, name: str) -> bool:
        return self._position(name) >= 0

    def require(self, **names_by_option: str | None) -> None:
        for option, name in names_by_option.items():
            if name is not None and not self.has(name):
                index = getattr(self._frame.to_native(), "index", None)
                advice = f"Rename one, or name it when you make the calibrator, with {option}=."
                if name in getattr(index, "names", ()):
                    advice = "It is in the index: call reset_index()."
                raise ValueError(
                    f"{self.argument} has no column {name!r}, only "
                    f"{preview(self._frame.columns, 12)}. {advice}"
                )

    def numbers(self, name: str) -> Array:
        """Return a column as floats, with NaN where it is missing."""
        values = as_numbers(self._column(name).to_native(), self.called(name)).values
        return np.asarray(values, float)

    def integers(self, name: str) -> Array:
        values = self._filled(name).to_numpy()
        if values.dtype.kind not in "iu":
            values = self.numbers(name)
            if (odd := values % 1 != 0).any():
                raise ValueError(
                    f"{self.called(name)} is not whole in {describe_rows(odd)}. Count in steps."
                )
        return values.astype(np.int64, copy=False)

    def times(self, name: str, like: Calendar | None = None) -> tuple[Array, Calendar]:
        """Return a column of times as integers, which must be of the kind of any earlier ones."""
        if not self.n_rows:
            return np.zeros(0, np.int64), like or "integers"
        column = self._filled(name)
        if hasattr(native := column.to_native(), "iloc") and hasattr(native.dtype, "freq"):
            values = native.dt.to_timestamp().to_numpy()  # pandas' periods
        else:
            values = column.to_numpy()
        calendar: Calendar
        if values.dtype.kind == "M" or type(values[0]) is datetime.date:
            is_zoned = getattr(column.dtype, "time_zone", None) is not None
            calendar = "dates with a time zone" if is_zoned else "dates without a time zone"
            ticks = values.astype("M8[us]", copy=False).view(np.int64)
        elif isinstance(values[0], int | float | np.integer | np.floating):
            calendar, ticks = "integers", self.integers(name)
        else:
            raise TypeError(
                f"{self.called(name)} must hold integers or dates, but holds {values[0]!r}. Parse "
                "it, as with pandas.to_datetime; for mixed time zones, with utc=True."
            )
        if like not in (None, calendar):
            raise ValueError(
                f"{self.called(name)} holds {calendar}, but the backtest's times are {like}. "
                "Give all times in one way."
            )
        return ticks, calendar

    def series(self, name: str, known: Mapping[Any, int]) -> tuple[Array, Mapping[Any, int]]:
        """Return the number of each row's series, and the numbering with any new ones added."""
        codes, labels = self._factorized(name)
        if new := set(labels).difference(known):
            self._warn_of_retyped(name, new, known)
            # Sorted, so that the order of the rows changes nothing.
            numbers = range(len(known), len(known) + len(new))
            known = {**known, **dict(zip(_in_order(new), numbers, strict=True))}
        numbering = np.fromiter(map(known.get, labels, repeat(-1)), np.intp, len(labels))
        return numbering[codes], known

    def with_columns(self, columns: Mapping[str, Array]) -> Any:
        """Return the user's own kind of frame, with the same rows and index."""
        import narwhals as nw

        backend = self._frame.implementation
        added = [nw.new_series(name, values, backend=backend) for name, values in columns.items()]
        return self._frame.with_columns(added).to_native()

    def refuse(self, problem: str, flags: Array, names: list[str], advice: str) -> None:
        """Raise if any row is flagged, and show the first by these columns."""
        if flags.any():
            row = int(flags.argmax())
            first = ", ".join(f"{n}={self._column(n)[row]}" for n in names if self.has(n))
            raise ValueError(
                f"{self.argument} has {problem} in {describe_rows(flags)}, such as {first}. "
                + advice
            )

    def called(self, name: str) -> str:
        return f"The column {name!r} of {self.argument}"

    def _position(self, name: str) -> int:
        names = self._frame.columns
        return names.index(name) if name in names else find_names(names, [name], spelling)[0]

    def _column(self, name: str) -> Any:
        return self._frame.get_column(self._frame.columns[self._position(name)])

    def _filled(self, name: str) -> Any:
        column = self._column(name)
        self._refuse_missing(name, column.is_null().to_numpy())
        return column

    def _refuse_missing(self, name: str, missing: Array) -> None:
        if missing.any():
            raise ValueError(
                f"{self.called(name)} is missing in {describe_rows(missing)}. Mend or remove "
                "those rows."
            )

    def _factorized(self, name: str) -> tuple[Array, list[Any]]:
        if hasattr(native := self._column(name).to_native(), "factorize"):
            codes, distinct = native.factorize()  # several times quicker than through narwhals
            self._refuse_missing(name, codes < 0)
            return codes, distinct.tolist()
        import narwhals as nw

        column = self._filled(name)
        if column.dtype in (nw.Categorical, nw.Enum):
            column = column.cast(nw.String)
        labels = column.unique().to_list()
        codes = column.replace_strict(labels, list(range(len(labels))), return_dtype=nw.Int64)
        return codes.to_numpy(), labels

    def _warn_of_retyped(self, name: str, new: set[Any], known: Mapping[Any, int]) -> None:
        label, other = next(iter(new)), next(iter(known), None)
        is_retyped = known and isinstance(label, str) != isinstance(other, str)
        if is_retyped and set(map(str, new)) & set(map(str, known)):
            warn(
                f"{self.called(name)} holds labels like {label!r}, but earlier ones were like "
                f"{other!r}, so these count as new series. Give them one type."
            )


def _in_order(labels: set[Any]) -> list[Any]:
    try:
        return sorted(labels)
    except TypeError:  # of several types
        return sorted(labels, key=repr)
