"""Reads the columns of a long frame: labels, times and numbers."""

import datetime
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from conformal._errors import describe_rows, preview, warn
from conformal._inputs.containers import as_numbers
from conformal._inputs.names import find_names, spelling
from conformal._typing import Array

# Times are integers, or microseconds: on a clock without a zone, or in UTC.
Calendar: TypeAlias = Literal["integers", "dates without a time zone", "dates with a time zone"]

_ROWS_SHOWN = 3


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
        self._given = self._frame = frame
        self.argument, self.n_rows = argument, len(frame)
        self.library: str = frame.implementation.value
        index = nw.maybe_get_index(frame)
        in_index = [name for name in getattr(index, "names", ()) if isinstance(name, str)]
        if in_index := [name for name in in_index if name not in frame.columns]:
            self._frame = nw.from_native(native.reset_index(in_index), eager_only=True)

    @property
    def columns(self) -> list[Any]:
        return self._given.columns

    def has(self, name: str) -> bool:
        return self._position(name) >= 0

    def require(self, **names_by_option: str | Sequence[str] | None) -> None:
        for option, names in names_by_option.items():
            for name in [names] if isinstance(names, str) else names or []:
                if not self.has(name):
                    lone = " For a lone series, pass series=None." if option == "series" else ""
                    raise ValueError(
                        f"{self.argument} has no column {name!r}, only "
                        f"{preview(self._frame.columns, 12)}. Rename one, or name it when you "
                        f"make the calibrator, with {option}=.{lone}"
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
        column = self._time_column(name)
        values = column.to_numpy()
        calendar: Calendar
        if values.dtype.kind == "M" or type(values[0]) is datetime.date:
            calendar = "dates with a time zone" if self.zone(name) else "dates without a time zone"
            ticks = _ticks(values)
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

    def zone(self, name: str) -> str | None:
        return getattr(self._time_column(name).dtype, "time_zone", None)

    def utc_offsets(self, name: str, rows: Array) -> Array:
        """Return how far the clocks of a column's time zone are ahead of UTC in some rows."""
        column = self._time_column(name)[rows]
        return _ticks(column.dt.replace_time_zone(None).to_numpy()) - _ticks(column.to_numpy())

    def labels(self, names: str | Sequence[str] | None) -> tuple[Array, list[Any]]:
        """Return a code for each row, and the label of each code: a tuple, for several columns."""
        if names is None:
            return np.zeros(self.n_rows, np.intp), [None] if self.n_rows else []
        if isinstance(names, str):
            return self._factorized(names)
        codes = np.zeros(self.n_rows, np.intp)
        labels: list[Any] = [()]
        for name in names:
            own_codes, own = self._factorized(name)
            pairs, codes = np.unique(codes * len(own) + own_codes, return_inverse=True)
            labels = [(*labels[pair // len(own)], own[pair % len(own)]) for pair in pairs.tolist()]
        return codes, labels

    def with_columns(self, columns: Mapping[str, Array]) -> Any:
        """Return the user's own kind of frame, with the same rows and index."""
        import narwhals as nw

        backend = self._given.implementation
        added = [nw.new_series(name, values, backend=backend) for name, values in columns.items()]
        return self._given.with_columns(added).to_native()

    def refuse(self, problem: str, flags: Array, names: list[str], advice: str) -> None:
        """Raise if any row is flagged, and show the first by these columns."""
        if flags.any():
            raise ValueError(self._finding(problem, flags, names, advice, 1))

    def warn(self, problem: str, flags: Array, names: list[str], advice: str) -> None:
        """Warn if any row is flagged, and show the first few by these columns."""
        if flags.any():
            warn(self._finding(problem, flags, names, advice, _ROWS_SHOWN))

    def called(self, name: str) -> str:
        return f"The column {name!r} of {self.argument}"

    def _finding(self, problem: str, flags: Array, names: list[str], advice: str, n: int) -> str:
        examples = "; ".join(
            ", ".join(f"{name}={self._column(name)[row]}" for name in names if self.has(name))
            for row in np.flatnonzero(flags)[:n].tolist()
        )
        return (
            f"{self.argument} has {problem} in {describe_rows(flags)}, such as {examples}. {advice}"
        )

    def _position(self, name: str) -> int:
        names = self._frame.columns
        return names.index(name) if name in names else find_names(names, [name], spelling)[0]

    def _column(self, name: str) -> Any:
        return self._frame.get_column(self._frame.columns[self._position(name)])

    def _filled(self, name: str) -> Any:
        column = self._column(name)
        self._refuse_missing(name, column.is_null().to_numpy())
        return column

    def _time_column(self, name: str) -> Any:
        import narwhals as nw

        column = self._filled(name)
        if not hasattr(native := column.to_native(), "iloc"):
            return column
        if hasattr(native.dtype, "freq"):  # pandas' periods
            native = native.dt.to_timestamp()
        return nw.from_native(native.infer_objects(), series_only=True)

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
        if hasattr(native, "dictionary_encode"):  # narwhals would change the type of Arrow's labels
            plain = native.cast(getattr(native.type, "value_type", native.type))
            encoded = plain.combine_chunks().dictionary_encode()
            return encoded.indices.to_numpy(), encoded.dictionary.to_pylist()
        if column.dtype in (nw.Categorical, nw.Enum):
            column = column.cast(nw.String)
        labels = column.unique()
        codes = column.to_native().replace_strict(labels.to_native(), np.arange(len(labels)))
        return codes.to_numpy().astype(np.intp), labels.to_list()


def _ticks(dates: Array) -> Array:
    return dates.astype("M8[us]", copy=False).view(np.int64)
