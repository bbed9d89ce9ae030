"""One model's stream: what has been learned, what has been issued, and how that has fared."""

from typing import NamedTuple

import numpy as np

from conformal._typing import Array
from conformal.calibrators._forecast.actuals import Actuals
from conformal.calibrators._forecast.grid import NEVER, Grid
from conformal.calibrators._forecast.ledger import Page, at_cells, bound
from conformal.calibrators._forecast.lessons import after_learning
from conformal.calibrators._forecast.model import Model
from conformal.calibrators._forecast.options import ForecastOptions
from conformal.calibrators._forecast.totals import Totals


class Ends(NamedTuple):
    """(n, H, levels) ends, and (n,) flags of the origins whose ends would see the future."""

    lower: Array
    upper: Array
    sees_future: Array


class Track(NamedTuple):
    """The model, the intervals that may still teach it, and the totals of all earlier ones."""

    model: Model
    totals: Totals
    ledger: tuple[Page, ...] = ()

    def grown(self, n_series: int) -> "Track":
        return self._replace(model=self.model._replace(history=self.model.history.grown(n_series)))

    def learned(self, actuals: Actuals, options: ForecastOptions) -> "Track":
        """Return the track with these actuals entered; itself, if they are no news."""
        if not len(actuals):
            return self
        answers = [page.answered(actuals, self.model.history.n_issued) for page in self.ledger]
        if not any(len(each.rows) for each in answers):
            return self
        model = after_learning(self.model, answers, options)
        return Track(model, self.totals, tuple(each.after for each in answers))

    def answer(
        self, grid: Grid, due: Actuals, lent: Actuals, options: ForecastOptions, keep: bool
    ) -> tuple["Track", Ends]:
        """Learn what is due, and answer for one origin of each of some series.

        The actuals that are `lent` count for this answer alone.
        """
        track = self.learned(due, options)
        model = track.learned(lent, options).model.aged_to(grid)
        bands = model.bands(grid, options)
        is_past = grid.origin < self.model.history.known_until[grid.series]
        ends = Ends(bands.lower, bands.upper, is_past)
        if keep:  # the ledger holds on to those arrays
            ends = Ends(bands.lower.copy(), bands.upper.copy(), is_past)
        is_old = grid.origin <= self.model.history.last_origin[grid.series]
        if is_old.any():
            is_recalled = _recall(track.ledger, grid, is_old if track is self else is_past, ends)
            ends.sees_future[is_recalled] = False
            grid, is_old = grid.take(~is_recalled), is_old[~is_recalled]
            bands = type(bands)(*(each[~is_recalled] for each in bands))
        if not keep or not len(grid.series):
            return track, ends
        ledger = track.ledger
        if is_old.any():
            repeats = _as_cells(grid, is_old)
            ledger = tuple(page.without(*_same_cells(page, repeats)[:2]) for page in ledger)
        model, newest = track.model.aged_to(grid).after_issuing(grid, bands)
        return Track(model, track.totals, tuple(bound([*ledger, newest]))), ends

    def closed(self, naive_errors: Array, options: ForecastOptions) -> tuple["Track", list[Page]]:
        """Move the origins that can no longer change to the totals. Return them too."""
        totals, kept, closed = self.totals, [], []
        for page in self.ledger:
            if (is_closed := page.closed_rows(self.model.history.clock)).any():
                closed.append(page.take(is_closed))
                totals = totals.plus(closed[-1], naive_errors, options)
                page = page.take(~is_closed)
            kept.append(page)
        return Track(self.model, totals, tuple(bound(kept))), closed


def _recall(ledger: tuple[Page, ...], grid: Grid, is_wanted: Array, ends: Ends) -> Array:
    """Put in the recorded ends of origins that come again as they were, and flag those."""
    repeats, is_found, found = _as_cells(grid, is_wanted), grid.times == NEVER, []
    for page in ledger:
        rows, columns, own = _same_cells(page, repeats)
        is_same = np.ones(len(rows), bool)
        for name in "forecast", "spread", "groups":
            then, now = getattr(page, name), getattr(grid, name)
            is_same &= at_cells(then, rows, columns) == at_cells(now, own, columns)
        is_found[own[is_same], columns[is_same]] = True
        found.append((page, rows, columns, own))
    is_recalled = is_wanted & is_found.all(axis=1)
    for page, *cells in found:
        rows, columns, own = (each[is_recalled[cells[2]]] for each in cells)
        ends.lower[own, columns] = page.lower[rows, columns]
        ends.upper[own, columns] = page.upper[rows, columns]
    return is_recalled


def _as_cells(grid: Grid, is_wanted: Array) -> Actuals:
    """Return some rows' cells by series and time. Their values are their flat places."""
    rows, columns = np.nonzero((grid.times != NEVER) & is_wanted[:, None])
    places = rows * grid.times.shape[1] + columns
    return Actuals.latest([Actuals(grid.series[rows], grid.times[rows, columns], places)])


def _same_cells(page: Page, cells: Actuals) -> tuple[Array, Array, Array]:
    """Return a page's rows and columns that have those times and horizons, and the grid's rows."""
    rows, columns, places = page.match(cells)
    own_rows, own_columns = np.divmod(places.astype(np.intp), page.times.shape[1])
    is_same = columns == own_columns
    return rows[is_same], columns[is_same], own_rows[is_same]
