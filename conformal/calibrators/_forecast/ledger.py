"""The intervals that have been issued, kept until their actuals have come and can't be revised."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from conformal._arrays import row_blocks
from conformal._typing import Array
from conformal.calibrators._forecast.actuals import Actuals
from conformal.calibrators._forecast.grid import NEVER, places_in_runs

T = TypeVar("T", bound=tuple[Array, ...])

_CELLS_OF_A_SMALL_PAGE = 1 << 16


class Page(NamedTuple):
    """Issued origins, a row each. A ledger has several pages, so that a step copies only some.

    Attributes:
        series: As in `Grid`, like the next six, but in any order.
        origin: (n,).
        named_origin: (n,).
        times: (n, H).
        forecast: (n, H).
        spread: (n, H) or (n, 1).
        groups: Likewise.
        kinds: (n, 1), those of the scales.
        scales: (n, H), of steps or totals.
        scales_if_new: Likewise.
        limits: (n, 2), as in `Scales`.
        lower: (n, H, levels).
        upper: Likewise.
        actual: (n, H), of steps. NaN until it has come, or if it came as missing.
        is_awaited: (n, H) flags of the actuals that have not come.
        sharers: (n, H), how many series share in correcting a miss. Once the actual has come, it
            is multiplied by the origins issued meanwhile, since all will report the same fault.
        last_time: (n,), the latest of `times`.
        clock: (n,), that of the series at this origin.
        n_issued: (n,), the origins of the series up to this one.
        pool_clock: (n,), that of the pools at this origin.
        share: (n,), that of its times which the origin before it did not have.
    """

    series: Array
    origin: Array
    named_origin: Array
    times: Array
    forecast: Array
    spread: Array
    groups: Array
    kinds: Array
    scales: Array
    scales_if_new: Array
    limits: Array
    lower: Array
    upper: Array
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

    def answered(self, actuals: Actuals, n_issued: Array) -> "Answers":
        """Enter some actuals. `n_issued` counts each series' origins so far."""
        rows, columns, new = self.match(actuals)
        is_first = self.is_awaited[rows, columns]
        # A missing actual closes its interval, but does not erase one that came before.
        is_news = np.where(np.isnan(new), is_first, new != self.actual[rows, columns])
        rows, columns, new, is_first = (each[is_news] for each in (rows, columns, new, is_first))
        if not len(rows):
            return Answers(self, self, rows, columns)
        page = self._copied("actual", "is_awaited", "sharers")
        page.actual[rows, columns], page.is_awaited[rows, columns] = new, False
        meanwhile = n_issued[self.series[rows]] - self.n_issued[rows] + 1
        page.sharers[rows, columns] *= np.where(is_first, meanwhile, 1)
        return Answers(self, page, rows, columns)

    def without(self, rows: Array, columns: Array) -> "Page":
        if not len(rows):
            return self
        page, cells = self._copied("times", "actual", "is_awaited"), (rows, columns)
        page.times[cells], page.actual[cells], page.is_awaited[cells] = NEVER, np.nan, False
        return page.take((page.times != NEVER).any(axis=1))

    def closed_rows(self, clocks: Array) -> Array:
        """Flag the origins whose actuals have all come, and are a whole horizon old."""
        is_closed = clocks[self.series] >= self.clock + 2 * self.times.shape[1]
        is_closed[is_closed] = ~self.is_awaited[is_closed].any(axis=1)
        return is_closed

    def _copied(self, *names: str) -> "Page":
        return self._replace(**{name: getattr(self, name).copy() for name in names})


class Outcomes(NamedTuple):
    """Cells of pages that have an actual, a row each. A negative sign takes one back."""

    columns: Array
    sign: Array
    series: Array
    times: Array
    forecast: Array
    spread: Array
    groups: Array
    kinds: Array
    actual: Array
    limits: Array
    clock: Array
    share: Array


class Answers(NamedTuple):
    """A page before and after some actuals were entered, and the cells that changed."""

    before: Page
    after: Page
    rows: Array
    columns: Array

    def outcomes(self) -> Iterator[Outcomes]:
        for page, sign in (self.before, -1.0), (self.after, 1.0):
            is_known = ~np.isnan(page.actual[self.rows, self.columns])
            rows, columns = self.rows[is_known], self.columns[is_known]
            if len(rows):
                names = "times", "forecast", "spread", "groups", "kinds", "actual"
                yield Outcomes(
                    columns,
                    np.full(len(rows), sign),
                    page.series[rows],
                    *(at_cells(getattr(page, name), rows, columns) for name in names),
                    *(each[rows] for each in (page.limits, page.clock, page.share)),
                )


def at_cells(array: Array, rows: Array, columns: Array) -> Array:
    """Pick cells from an array, which may have one column for all."""
    return array[rows, columns if array.shape[1] > 1 else 0 * columns]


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
