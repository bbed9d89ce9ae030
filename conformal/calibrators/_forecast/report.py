"""How the intervals that were issued have fared."""

import html
from dataclasses import dataclass
from typing import Any

import numpy as np

from conformal._tables import TextTable

_ROWS_SHOWN = 5
# The columns of figures, with their headings and formats.
FIGURES = {
    "n": ("n", ","),
    "coverage": ("coverage", ".1%"),
    "winkler": ("Winkler", ".4g"),
    "below": ("below", ".1%"),
    "above": ("above", ".1%"),
    "width": ("width", ".4g"),
    "scaled_winkler": ("scaled", ".4g"),
}


@dataclass(frozen=True, repr=False, eq=False)
class ForecastReport:
    """What `ForecastCalibrator.report` returns. Print it, or read its frames.

    The frames are of the backtest's library. Each has `level` (in percent), `model` if there is a
    list of them, and these figures:

    - `n` and `coverage`. With `cover="path"` they count whole paths, except in `by_horizon`.
    - `below` and `above`: the shares of actuals that fell outside on each side.
    - `width`: the mean width; of a one-sided bound, its mean distance from the forecast.
    - `winkler`: the mean Winkler score; of a one-sided bound, the quantile score.
    - `scaled_winkler`: the mean of that score over its series' mean absolute change from one step
      to the next in the backtest. Series that had no change there are left out.

    Attributes:
        by_level: A row for each level.
        by_horizon: A row for each level and `horizon`.
        by_series: A row for each level and `series`, of those that have had an actual. Several key
            columns keep their own names.
        outstanding: How many issued forecasts still await their actual.
        by_origin: A row for each level and `origin`, of the latest 1,000. Zoned times are in UTC.
        by_group: A row for each level and `group`; None without `groups`.
        overdue: How many of the outstanding are for times that a later origin has passed.
    """

    by_level: Any
    by_horizon: Any
    by_series: Any
    outstanding: int
    by_origin: Any = None
    by_group: Any = None
    overdue: int = 0

    def __repr__(self) -> str:
        return "\n\n".join([self._summary(), *map(TextTable.text, self._tables())])

    def _repr_html_(self) -> str:
        return f"<p>{html.escape(self._summary())}</p>" + "".join(
            map(TextTable.html, self._tables())
        )

    def _summary(self) -> str:
        horizons = _columns(self.by_horizon)
        n_parts = len(set(horizons["level"])) * len(set(horizons.get("model", [None])))
        n_judged = sum(horizons["n"]) // max(n_parts, 1)
        if not n_judged + self.outstanding:
            return "Nothing has been judged. Call issue, and not predict, to keep a record."
        summary = (
            f"{n_judged:,} forecasts have had their actuals, and {self.outstanding:,} await them."
        )
        if self.overdue:
            summary += f" Of those, {self.overdue:,} are overdue, and the figures leave them out."
        return summary

    def _tables(self) -> list[TextTable]:
        frames = self.by_level, self.by_group, self.by_horizon, self.by_origin, self.by_series
        tables = (_table(_columns(frame)) for frame in frames if frame is not None)
        return [table for table in tables if table]


def _table(columns: dict[str, list[Any]]) -> TextTable | None:
    keys = [name for name in columns if name not in (*FIGURES, "level", "model")]
    if not columns["n"] or (keys and columns[keys[0]][0] is None):
        return None
    header, shown = [*keys], np.arange(len(columns["n"]))
    if keys:
        shortfalls = np.subtract(columns["coverage"], np.divide(columns["level"], 100))
        shown = np.argsort(shortfalls, kind="stable")[:_ROWS_SHOWN]
        header[-1] += ", worst first"
    if "model" in columns:
        keys, header = [*keys, "model"], [*header, "model"]
    rows = [
        [
            *(str(columns[key][at]) for key in keys),
            f"{columns['level'][at]:g}%",
            *(_shown(columns[name][at], style) for name, (_, style) in FIGURES.items()),
        ]
        for at in shown.tolist()
    ]
    return TextTable([*header, "level", *(heading for heading, _ in FIGURES.values())], rows)


def _shown(figure: float | None, style: str) -> str:
    return "" if figure is None or np.isnan(figure) else format(figure, style)


def _columns(frame: Any) -> dict[str, list[Any]]:
    import narwhals as nw

    columns: dict[str, list[Any]] = nw.from_native(frame, eager_only=True).to_dict(as_series=False)
    return columns
