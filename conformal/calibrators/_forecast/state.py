"""The fitted state of a `ForecastCalibrator`.

An actual is learned from only when an origin at or after its time is issued for its series. Until
then it waits, so that neither its order, a revision nor an early arrival can change an interval.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from conformal._format.header import Record, Saved
from conformal._typing import Array
from conformal.calibrators._forecast.actuals import Actuals
from conformal.calibrators._forecast.frames import Calendar
from conformal.calibrators._forecast.grid import (
    LONG_AGO,
    NEVER,
    FrameSchema,
    Grid,
    places_in_runs,
    run_lengths,
)
from conformal.calibrators._forecast.history import History
from conformal.calibrators._forecast.ledger import Page, bound, joined
from conformal.calibrators._forecast.model import Model
from conformal.calibrators._forecast.options import ForecastOptions
from conformal.calibrators._forecast.pools import N_BINS
from conformal.calibrators._forecast.scales import Typical
from conformal.calibrators._forecast.totals import Totals

# Of actuals that come before their forecasts, a series keeps this many, besides the last update's.
_MOST_AHEAD = 1000


class _ForecastRecord(Record):
    library: str
    calendar: Calendar
    horizons: list[int]
    lead: int
    series: list[Any]
    typical: tuple[float, float, float]
    clock: float
    pages: list[int]
    n_errors: int | None = None


@dataclass(frozen=True, eq=False)
class ForecastState:
    """The model, and the record of what was issued.

    Attributes:
        options: The calibrator's.
        library: That of the backtest's frame, which reports use too.
        schema: The kind of times, the horizons and the series.
        model: What has been learned.
        totals: How the intervals that have left the ledger fared.
        n_errors: How many the backtest had. Files of format 2 do not say.
        ledger: The intervals that have not left it.
        arrivals: The actuals that wait, oldest first.
    """

    options: ForecastOptions
    library: str
    schema: FrameSchema
    model: Model
    totals: Totals
    n_errors: int | None
    ledger: tuple[Page, ...] = ()
    arrivals: tuple[Actuals, ...] = ()

    @cached_property
    def waiting(self) -> Actuals:
        return Actuals.latest(self.arrivals)

    def with_series(self, numbering: Mapping[Any, int]) -> Self:
        if len(numbering) == len(self.schema.numbering):
            return self
        model = self.model._replace(history=self.model.history.grown(len(numbering)))
        return replace(self, schema=self.schema._replace(numbering=numbering), model=model)

    def with_actuals(self, actuals: Actuals) -> Self:
        """Add actuals. Piles of like size are joined, so that a step costs about its own rows."""
        older = self.arrivals
        while older and len(older[-1]) <= 2 * len(actuals):
            kept = older[-1].within(_MOST_AHEAD, self.model.history.last_origin)
            older, actuals = older[:-1], Actuals.latest([kept, actuals])
        return replace(self, arrivals=(*older, actuals))

    def bands(self, grid: Grid, *, keep: bool) -> tuple[Self, Array, Array]:
        """Return (n, H, levels) ends; and, if they are to be kept, the state with them issued."""
        state, turn = self, places_in_runs(run_lengths(grid.series))
        if len(turn) and not turn.any():
            return self._one_turn(grid, keep)
        lower, upper = np.empty((2, *grid.times.shape, len(self.options.alphas)))
        for rows in (turn == at for at in range(turn.max(initial=-1) + 1)):
            state, lower[rows], upper[rows] = state.bands(grid.take(rows), keep=True)
        return state, lower, upper

    def has_only_strays(self, actuals: Actuals) -> bool:
        """Whether no actual has yet met a forecast, although these come after some that wait."""
        if not self.ledger or self.model.corrections.any():
            return False
        first = np.full(len(self.schema.numbering), NEVER)
        for page in self.ledger:
            if len(page.match(self.waiting)[0]) or not page.is_awaited[page.times != NEVER].all():
                return False
            np.minimum.at(first, page.series, page.times.min(axis=1))
        return bool((actuals.times > first[actuals.series]).any())

    def is_fed_in_vain(self, grid: Grid) -> bool:
        """Whether actuals have come for the times before these origins, with nothing issued."""
        history, waiting = self.model.history, self.waiting
        if history.n_issued.any():
            return False
        known = history.known_until[grid.series]
        has_news = waiting.n_up_to(grid.series, grid.origin) > waiting.n_up_to(grid.series, known)
        return bool((has_news & (known != LONG_AGO)).any())

    def outcome(self) -> tuple[Totals, int]:
        """Return how all that was issued has fared, and how many intervals await their actual."""
        totals, n_awaited, n_issued = self.totals, 0, self.model.history.n_issued
        for page in (page.answered(self.waiting, n_issued)[0] for page in self.ledger):
            totals, n_awaited = totals.plus(page, self.options), n_awaited + page.is_awaited.sum()
        return totals, int(n_awaited)

    def dump(self) -> Saved:
        model, waiting = self.model, self.waiting
        record = _ForecastRecord(
            library=self.library,
            calendar=self.schema.calendar,
            horizons=self.schema.horizons.tolist(),
            lead=self.schema.lead,
            series=list(self.schema.numbering),
            typical=model.typical,
            clock=model.clock,
            pages=[len(page.series) for page in self.ledger],
            n_errors=self.n_errors,
        )
        arrays = {"pools": model.pools, "corrections": model.corrections}
        arrays |= _named("history", model.history._asdict()) | _named(
            "totals", self.totals._asdict()
        )
        arrays |= _named(
            "waiting", {name: getattr(waiting, name) for name in Actuals.__match_args__}
        )
        arrays |= _named("ledger", joined(self.ledger)._asdict()) if self.ledger else {}
        return Saved(dict(record), arrays)

    @classmethod
    def restore(cls, saved: Saved, options: ForecastOptions) -> Self:
        record = _ForecastRecord(**saved.record)
        n_horizons, n_levels = len(record.horizons), len(options.alphas)

        def parts(prefix: str, names: tuple[str, ...]) -> list[Array]:
            return [saved.arrays[f"{prefix}_{name}"] for name in names]

        history = History(*parts("history", History._fields))
        blank = History.of_new(len(record.series), n_horizons)
        if [(a.shape, a.dtype) for a in history] != [(a.shape, a.dtype) for a in blank]:
            raise ValueError("the series' arrays do not match the header")
        model = Model(
            Typical(*record.typical),
            history,
            saved.floats("pools", (n_levels, 2, n_horizons, N_BINS)),
            saved.floats("corrections", (n_horizons, n_levels)),
            record.clock,
        )
        pages = [Page(*parts("ledger", Page._fields))] if record.pages else []
        stops = np.cumsum(record.pages, dtype=int)
        numbering = {label: number for number, label in enumerate(record.series)}
        return cls(
            options,
            record.library,
            FrameSchema(record.calendar, np.array(record.horizons), record.lead, numbering),
            model,
            Totals(*parts("totals", Totals._fields)),
            record.n_errors,
            tuple(pages[0].take(slice(b - n, b)) for n, b in zip(record.pages, stops, strict=True)),
            (Actuals(*parts("waiting", Actuals.__match_args__)),),
        )

    def _one_turn(self, grid: Grid, keep: bool) -> tuple[Self, Array, Array]:
        """Answer for one origin of each of some series."""
        waiting, model, ledger = self.waiting, self.model, self.ledger
        origins = np.full(len(self.schema.numbering), LONG_AGO)
        origins[grid.series] = grid.origin
        is_due = waiting.times <= origins[waiting.series]
        model, ledger = _learned(model, ledger, waiting.take(is_due), self.options)
        # The other series lend their latest news, but keep it for origins of their own.
        first = grid.take([grid.origin.argmin()])
        now, span = first.origin[0], (first.times[first.times != NEVER] - first.origin).max()
        is_news = (now - span < waiting.times) & (waiting.times <= now)
        is_lent = is_news & (origins[waiting.series] == LONG_AGO)
        lent = _learned(model, ledger, waiting.take(is_lent), self.options)[0]
        bands = lent.bands(grid, self.options)
        if not keep:
            return self, *bands[1:]
        if (is_old := grid.origin <= model.history.last_origin[grid.series]).any():
            repeats = _as_cells(grid.take(is_old))
            ledger = tuple(page.without(repeats) for page in ledger)
        model, newest = model.after_issuing(grid, bands)
        totals, pages = self.totals, []
        for page in ledger:
            if (is_closed := page.closed_rows(model.history.clock)).any():
                totals = totals.plus(page.take(is_closed), self.options)
                page = page.take(~is_closed)
            pages.append(page)
        state = replace(
            self,
            model=model,
            totals=totals,
            ledger=tuple(bound([*pages, newest])),
            arrivals=(waiting.take(~is_due),),
        )
        return state, bands[1].copy(), bands[2].copy()


def _learned(
    model: Model, ledger: tuple[Page, ...], actuals: Actuals, options: ForecastOptions
) -> tuple[Model, tuple[Page, ...]]:
    if not (len(actuals) and ledger):
        return model, ledger
    answers = (page.answered(actuals, model.history.n_issued) for page in ledger)
    pages, by_page = zip(*answers, strict=True)
    outcomes = [each for some in by_page for each in some]
    return model.after_learning(joined(outcomes), options.alphas) if outcomes else model, pages


def _as_cells(grid: Grid) -> Actuals:
    rows, columns = np.nonzero(grid.times != NEVER)
    return Actuals.latest([Actuals(grid.series[rows], grid.times[rows, columns], columns)])


def _named(prefix: str, arrays: dict[str, Array]) -> dict[str, Array]:
    return {f"{prefix}_{name}": array for name, array in arrays.items()}
