"""Turns a table with categories, times and gaps into the numbers that trees take."""

from collections import Counter
from collections.abc import Collection, Hashable
from datetime import date, timedelta
from numbers import Number
from typing import Any

import numpy as np

from conformal._arrays import as_columns, without_wild
from conformal._errors import describe_rows, preview, warn
from conformal._inputs.frames import columns_of, is_categorical, is_series, names_of, series_values
from conformal._inputs.names import Names, column_order, find_names, spelling
from conformal._inputs.per_row import require_as_many_features
from conformal._typing import Array, ArrayLike

_MOST_CATEGORIES = 32
# A warning needs the share of gaps or strange values to rise this much, and not by chance.
_LEAST_RISE, _BY_CHANCE = 0.05, 1e-5
# In standard deviations: what counts as strange, and where it is cut, since trees work in float32.
_FAR_OFF, _FURTHEST = 30, 1e6


class FeatureTable:
    """Columns as floats with NaN for gaps, or else as objects with None."""

    def __init__(
        self, features: ArrayLike, n_rows: int | None = None, name: str = "features"
    ) -> None:
        self.names: Names | None = names_of(features)
        if is_series(features):
            columns = [features]
        elif frame := columns_of(features):
            columns = frame.columns
        else:
            columns = list(_matrix(features, name).T)
        self.columns = [_read(column) for column in columns]
        self._kinds = [_kind(*pair) for pair in zip(columns, self.columns, strict=True)]
        for at, column in enumerate(self.columns):
            if n_rows is not None and column.shape != (n_rows,):
                raise ValueError(f"features has {len(column)} rows, but y_pred has {n_rows}.")
            if column.dtype != object and np.isinf(column).any():
                raise ValueError(
                    f"{name} has infinite values in column {self._name(at)!r}, in "
                    f"{describe_rows(np.isinf(column))}. Use NaN for a missing value."
                )

    def learn_coding(self, rows: Array) -> dict[str, Any]:
        """Return, as plain data, the shares of each column's main categories, or its scaling.

        The other rows show how many gaps and strange values are usual.
        """
        codings: list[Any] = []
        usual: list[dict[str, Any]] = []
        for column, kind in zip(self.columns, self._kinds, strict=True):
            others, seen = np.delete(column, rows), []
            if column.dtype == object:
                counts = Counter(column[rows])
                common, seen = counts.most_common(_MOST_CATEGORIES), list(counts)
                codings.append({category: count / len(rows) for category, count in common})
            else:
                known = without_wild(column[rows][~np.isnan(column[rows])])
                codings.append((known.mean(), known.std() or 1.0) if len(known) else None)
            own = {"kind": kind, "seen": seen, "n": len(others), "gaps": int(_gaps(others).sum())}
            usual.append(own | {"strange": int(_strange(others, codings[-1], own).sum())})
        return {"names": self.names, "columns": codings, "usual": usual}

    def coded(self, coding: dict[str, Any]) -> list[Array]:
        """Return columns of numbers. A rare or new category is zero in each of its columns."""
        require_as_many_features(len(self.columns), len(coding["columns"]))
        order = column_order("features", self.names, coding["names"], strict=True)
        coded: list[Array] = []
        for then, own in enumerate(coding["columns"]):
            if own is None:
                continue
            at = order[then] if order else then
            usual = coding["usual"][then] if "usual" in coding else _usual_in_format_2(own)
            if isinstance(own, dict):
                values = self._categories(at, own)
                codes = _codes(values, own)
                coded += [codes == code for code in range(len(own))]
            else:
                values = self._measures(at, usual["kind"])
                coded.append(np.clip((values - own[0]) / own[1], -_FURTHEST, _FURTHEST))
            self._warn_if_changed(at, values, _strange(values, own, usual), usual)
        return coded

    def _categories(self, at: int, shares: dict[Any, float]) -> Array:
        items = _objects(self.columns[at])
        held, given = (
            {isinstance(v, str) for v in each if v is not None} for each in (shares, items)
        )
        if held and given and not held & given:
            raise ValueError(
                f"features has other values in column {self._name(at)!r} than fit saw. Give it the "
                f"same type as then, when it held {preview(list(shares))}."
            )
        return items

    def _measures(self, at: int, kind_at_fit: str | None) -> Array:
        column, kind = self.columns[at], self._kinds[at]
        numbers = column if column.dtype != object else _numbers(column)
        if numbers is None or (kind and kind_at_fit and kind != kind_at_fit):
            raise ValueError(
                f"features has {'text' if numbers is None else kind} in column {self._name(at)!r}, "
                f"where fit saw {kind_at_fit or 'numbers'}. Pass the same columns and types."
            )
        return numbers

    def _warn_if_changed(self, at: int, values: Array, flags: Array, usual: dict[str, Any]) -> None:
        n, is_gap = usual["n"], _gaps(values)
        if _has_risen(is_gap, usual["gaps"], n):
            found, flags, before, remedy = (
                "missing values",
                is_gap,
                usual["gaps"],
                "Did a join fail?",
            )
        elif _has_risen(flags, usual["strange"], n):
            found, cause = (
                ("new or respelt categories", "spelling")
                if usual["seen"]
                else ("far-off numbers", "unit")
            )
            examples = preview(list(dict.fromkeys(values[flags].tolist())), 3)
            before, remedy = usual["strange"], f"Check their {cause}: {examples}."
        else:
            return
        warn(
            f"features has other values in column {self._name(at)!r} than fit saw: {found} in "
            f"{flags.mean():.0%} of the rows, against {before / n:.0%}. Such rows are unlike the "
            f"calibration rows. {remedy}"
        )

    def _name(self, at: int) -> Any:
        return self.names[at] if self.names else at


def as_finite_numbers(features: ArrayLike, n_rows: int) -> Array:
    """Return any table as standardised numbers, with a column for each category and for gaps."""
    table, rows = FeatureTable(features, n_rows), np.arange(n_rows)
    columns = table.coded(table.learn_coding(rows))
    gaps = [np.isnan(column) for column in columns if np.isnan(column).any()]
    return np.nan_to_num(np.column_stack([np.empty((n_rows, 0)), *columns, *gaps]))


def _codes(items: Array, categories: Collection[Any]) -> Array:
    """Return each item's position, or -1. Case and spaces do not matter if one category fits."""
    codes = {category: code for code, category in enumerate(categories)}
    respelt = [item for item in set(items) - codes.keys() if isinstance(item, str)]
    texts = [category if isinstance(category, str) else "\0" for category in categories]
    codes |= zip(respelt, find_names(texts, respelt, spelling), strict=True)
    return np.array([codes.get(item, -1) for item in items], int)


def _strange(values: Array, coding: Any, usual: dict[str, Any]) -> Array:
    """Flag the categories that were not learned from, or numbers far off. Dates may move on."""
    if isinstance(coding, dict):
        seen = set(usual["seen"])
        return np.array([value not in seen for value in values], bool)
    if coding is None or usual["kind"] != "numbers":
        return np.zeros(len(values), bool)
    return np.abs(values - coding[0]) > _FAR_OFF * coding[1]


def _gaps(column: Array) -> Array:
    return np.equal(column, np.array(None)) if column.dtype == object else np.isnan(column)


def _has_risen(flags: Array, n_before: int, of_rows: int) -> bool:
    """Whether a share has risen clearly, by Fisher's exact test."""
    if not (of_rows and flags.any()) or flags.mean() < n_before / of_rows + _LEAST_RISE:
        return False
    from scipy.stats import hypergeom

    n_now = int(flags.sum())
    chance = hypergeom.sf(n_now - 1, of_rows + len(flags), n_before + n_now, len(flags))
    return bool(chance < _BY_CHANCE)


def _usual_in_format_2(coding: Any) -> dict[str, Any]:
    """It kept no counts, so only the loss of half the known categories can be told."""
    shares = coding if isinstance(coding, dict) else {}
    strange = round(1000 * (1 - sum(shares.values()) / 2))
    return {"kind": None, "seen": list(shares), "n": 1000, "gaps": 1000, "strange": strange}


def _kind(given: Any, column: Array) -> str | None:
    """Say what a column of measures held. That of categories, or of gaps alone, is None."""
    if column.dtype == object or np.isnan(column).all():
        return None
    first = series_values(given)[np.argmin(np.isnan(column))]
    if isinstance(first, date | np.datetime64):
        return "dates"
    return "durations" if isinstance(first, timedelta | np.timedelta64) else "numbers"


def _matrix(features: Any, name: str) -> Array:
    if hasattr(features, "toarray"):
        features = features.toarray()
    elif np.ma.isMaskedArray(features):
        features = features.tolist()  # with None for what is masked
    values = np.asarray(features, object if isinstance(features, list | tuple) else None)
    if values.ndim not in (1, 2):
        raise ValueError(
            f"{name} is a {type(features).__name__} of shape {values.shape}. Pass a data frame "
            "or an array, with a row for each prediction."
        )
    return as_columns(values)


def _read(column: Any) -> Array:
    values = series_values(column)
    if is_categorical(column):
        return _objects(values)
    if values.dtype.kind in "biuf":
        return values.astype(float)
    if values.dtype.kind in "Mm":
        since = values - np.datetime64(0, "s") if values.dtype.kind == "M" else values
        return since / np.timedelta64(1, "s")
    objects = _objects(values)
    return objects if (numbers := _numbers(objects)) is None else numbers


def _objects(values: Array) -> Array:
    gaps = ("nan", "NaT", "<NA>")
    items = (None if not isinstance(v, str) and str(v) in gaps else v for v in values.tolist())
    objects = np.fromiter(items, object, len(values))
    if not all(isinstance(item, Hashable) for item in objects):
        raise TypeError("features holds lists or dicts. Pass a data frame with one value a cell.")
    return objects


def _numbers(objects: Array) -> Array | None:
    if not all(item is None or isinstance(item, Number | np.bool_ | date) for item in objects):
        return None
    return np.array([_seconds(item) if isinstance(item, date) else item for item in objects], float)


def _seconds(moment: Any) -> float:
    if getattr(moment, "tzinfo", None):
        return float(moment.timestamp())
    return float(np.datetime64(moment, "s").astype(np.int64))
