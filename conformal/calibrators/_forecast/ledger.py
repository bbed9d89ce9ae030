"""The intervals that have been issued, kept until their actuals have come and can't be revised."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from conformal._arrays import row_blocks
from conformal._typing import Array
from conformal.calibrators._forecast.actuals import Actuals
from conformal.calibrators._forecast.grid import NEVER, places_in_runs

T = TypeVar("T", "Page", "Outcomes")

_CELLS_OF_A_SMALL_PAGE = 1 << 16
# A correction is shared as if there were this many more series, so that one alone does not jitter.
_MORE_SERIES = 6


class Page(NamedTuple):
    """Issued origins, a row each. A ledger has several pages, so that a step copies only some.

    Attributes:
        series: As in `Grid`, like the next three, but in any order.
        origin: (n,).
        times: (n, H).
        forecast: (n, H).
        scales: (n, H), from the series' own errors; zero if it was new.
        lower: (n, H, levels).
        upper: Likewise.
        scales_if_new: (n, H).
        actual: (n, H); NaN until it has come, or if it came as missing.
        is_awaited: (n, H) flags of the actuals that have not come.
        sharers: (n, H), how many intervals shared in correcting this one's miss; 0 until known.
        last_time: (n,), the latest of `times`.
        clock: (n,), that of the series at this origin.
        n_issued: (n,), the origins of the series up to this one.
        pool_clock: (n,), that of the model at this origin.
        share: (n,), that of its times which the origin before it did not have.
    """

    series: Array
    origin: Array
    times: Array
    forecast: Array
    scales: Array
    lower: Array
    upper: Array
    scales_if_new: Array
    actual: Array
    is_awaited: Array
    sharers: Array
    last_time: Array
    clock: Array
    n_issued: Array
    pool_clock: Array
    share: Array

    def take(self, rows: Any) -> "Page":
        return Page(*(array[rows] for array in self))

    def match(self, actuals: Actuals) -> tuple[Array, Array, Array]:
        """Return the row, the column and the actual of each cell that one of these is for."""
        starts, stops = (actuals.n_up_to(self.series, t) for t in (self.origin, self.last_time))
        rows = np.repeat(np.arange(len(starts)), stops - starts)
        at = starts[rows] + places_in_runs(stops - starts)
        columns = np.empty(len(rows), np.intp)
        for some in row_blocks(len(rows), self.times[:1].nbytes):
            columns[some] = (self.times[rows[some]] == actuals.times[at[some], None]).argmax(axis=1)
        is_found = self.times[rows, columns] == actuals.times[at]
        return rows[is_found], columns[is_found], actuals.values[at[is_found]]

    def answered(self, actuals: Actuals, n_issued: Array) -> tuple["Page", list["Outcomes"]]:
        """Enter some actuals. Return what each replaces, with a negative sign, and what it says.

        `n_issued` counts each series' origins so far.
        """
        rows, columns, new = self.match(actuals)
        old = self.actual[rows, columns]
        # A missing actual closes its interval, but does not erase one that came before.
        is_news = np.where(np.isnan(new), self.is_awaited[rows, columns], new != old)
        rows, columns, old, new = rows[is_news], columns[is_news], old[is_news], new[is_news]
        if not len(rows):
            return self, []
        page = self._copied("actual", "is_awaited", "sharers")
        page.actual[rows, columns], page.is_awaited[rows, columns] = new, False
        # Every origin issued meanwhile will report the same fault. A revision keeps its share.
        meanwhile = n_issued[self.series[rows]] - self.n_issued[rows] + 1
        sharers = meanwhile * (np.count_nonzero(n_issued) + _MORE_SERIES)
        page.sharers[rows, columns] = np.where(~np.isnan(old), self.sharers[rows, columns], sharers)
        return page, [
            each.outcomes(rows[known], columns[known], sign)
            for each, known, sign in ((self, ~np.isnan(old), -1.0), (page, ~np.isnan(new), 1.0))
            if known.any()
        ]

    def without(self, repeats: Actuals) -> "Page":
        """Drop the forecasts that are being issued again. Their values are their columns."""
        rows, columns, wanted = self.match(repeats)
        cells = rows[columns == wanted], columns[columns == wanted]
        if not len(cells[0]):
            return self
        page = self._copied("times", "actual", "is_awaited")
        page.times[cells], page.actual[cells], page.is_awaited[cells] = NEVER, np.nan, False
        return page.take((page.times != NEVER).any(axis=1))

    def closed_rows(self, clocks: Array) -> Array:
        """Flag the origins whose actuals have all come, and are a whole horizon old."""
        is_closed = clocks[self.series] >= self.clock + 2 * self.times.shape[1]
        is_closed[is_closed] = ~self.is_awaited[is_closed].any(axis=1)
        return is_closed

    def outcomes(self, rows: Array, columns: Array, sign: float) -> "Outcomes":
        fields = {name: getattr(self, name) for name in Outcomes._fields[2:]}
        picked = {n: a[rows] if a.ndim == 1 else a[rows, columns] for n, a in fields.items()}
        return Outcomes(columns, np.full(len(rows), sign), **picked)

    def _copied(self, *names: str) -> "Page":
        return self._replace(**{name: getattr(self, name).copy() for name in names})


class Outcomes(NamedTuple):
    """Cells of pages that have an actual, a row each. A negative sign takes one back."""

    columns: Array
    sign: Array
    series: Array
    times: Array
    forecast: Array
    scales: Array
    lower: Array
    upper: Array
    scales_if_new: Array
    actual: Array
    sharers: Array
    clock: Array
    pool_clock: Array
    share: Array


def joined(parts: Sequence[T]) -> T:
    return type(parts[0])(*map(np.concatenate, zip(*parts, strict=True)))


def bound(pages: Iterable[Page]) -> Iterator[Page]:
    """Drop empty pages, and join small neighbours."""
    last = None
    for page in (page for page in pages if len(page.series)):
        if last and last.times.size + page.times.size <= _CELLS_OF_A_SMALL_PAGE:
            page = joined([last, page])
        elif last:
            yield last
        last = page
    yield from [last] if last else []
