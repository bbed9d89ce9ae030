"""The fitted state of a `ForecastCalibrator`.

An actual is learned from only when an origin at or after its time is issued for its series. Until
then it waits, so that neither its order, a revision nor an early arrival can change an interval.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from conformal._typing import Array
from conformal.calibrators._forecast.actuals import Actuals
from conformal.calibrators._forecast.columns import Numbering
from conformal.calibrators._forecast.feeds import warn_if_unmatched
from conformal.calibrators._forecast.grid import LONG_AGO, NEVER, Grid, places_in_runs, run_lengths
from conformal.calibrators._forecast.history import History
from conformal.calibrators._forecast.options import ForecastOptions
from conformal.calibrators._forecast.placing import FrameSchema, is_extra_hour
from conformal.calibrators._forecast.settled import Settled
from conformal.calibrators._forecast.track import Ends, Track

# Of actuals that come before their forecasts, a series keeps this many, besides the last update's.
_MOST_AHEAD = 1000


@dataclass(frozen=True, eq=False)
class ForecastState:
    """What has been learned, and the record of what was issued.

    Attributes:
        options: The calibrator's.
        library: That of the backtest's frame, which reports use too.
        schema: The kind of times, the horizons, the series and the groups.
        tracks: One for each model.
        n_errors: How many the backtest had. Files of format 2 do not say.
        naive_errors: Those of the backtest's series, which scale the report's scores.
        settled: The latest actuals that are final.
        arrivals: The actuals that wait, oldest first.
    """

    options: ForecastOptions
    library: str
    schema: FrameSchema
    tracks: tuple[Track, ...]
    n_errors: int | None
    naive_errors: Array
    settled: Settled
    arrivals: tuple[Actuals, ...] = ()

    @cached_property
    def waiting(self) -> Actuals:
        return Actuals.latest(self.arrivals)

    @property
    def history(self) -> History:
        """The first model's. All models have the same clocks and times."""
        return self.tracks[0].model.history

    def with_series(self, series: Numbering) -> Self:
        if len(series) == len(self.schema.series):
            return self
        return replace(
            self,
            schema=self.schema._replace(series=series),
            tracks=tuple(track.grown(len(series)) for track in self.tracks),
            settled=self.settled.grown(len(series)),
        )

    def with_actuals(self, actuals: Actuals) -> Self:
        """Add actuals. Piles of like size are joined, so that a step costs about its own rows."""
        older = self.arrivals
        while older and len(older[-1]) <= 2 * len(actuals):
            kept = older[-1].within(_MOST_AHEAD, self.history.last_origin)
            older, actuals = older[:-1], Actuals.latest([kept, actuals])
        return replace(self, arrivals=(*older, actuals))

    def answer(self, grids: list[Grid], *, keep: bool) -> tuple[Self, list[Ends]]:
        """Return each model's ends; and, if they are to be kept, the state with them issued."""
        turn = places_in_runs(run_lengths(grids[0].series))
        if len(turn) and not turn.any():
            return self._one_turn(grids, keep)
        state, shape = self, (*grids[0].times.shape, len(self.options.alphas))
        by_model = [
            Ends(np.empty(shape), np.empty(shape), np.empty(len(turn), bool)) for _ in grids
        ]
        for rows in (turn == at for at in range(turn.max(initial=-1) + 1)):
            state, parts = state._one_turn([grid.take(rows) for grid in grids], keep=True)
            for ends, part in zip(by_model, parts, strict=True):
                ends.lower[rows], ends.upper[rows], ends.sees_future[rows] = part
        if self.options.cover == "total":
            (extra,) = np.nonzero(is_extra_hour(grids[0]))
            for ends in by_model:
                ends.lower[extra] += ends.lower[extra - 1, -1:]
                ends.upper[extra] += ends.upper[extra - 1, -1:]
        return state, by_model

    def is_fed_in_vain(self, grid: Grid) -> bool:
        """Whether actuals have come for the times before these origins, with nothing issued."""
        history, waiting = self.history, self.waiting
        if history.n_issued.any():
            return False
        known = history.known_until[grid.series]
        has_news = waiting.n_up_to(grid.series, grid.origin) > waiting.n_up_to(grid.series, known)
        return bool((has_news & (known != LONG_AGO)).any())

    def _one_turn(self, grids: list[Grid], keep: bool) -> tuple[Self, list[Ends]]:
        """Answer for one origin of each of some series."""
        waiting, grid, options = self.waiting, grids[0], self.options
        origins = np.full(len(self.schema.series), LONG_AGO)
        origins[grid.series] = grid.origin
        is_due = waiting.times <= origins[waiting.series]
        # The other series lend their latest news, but keep it for origins of their own.
        first = grid.take([grid.origin.argmin()])
        now, span = first.origin[0], (first.times[first.times != NEVER] - first.origin).max()
        is_news = (now - span < waiting.times) & (waiting.times <= now)
        due, lent = (
            waiting.take(is_due),
            waiting.take(is_news & (origins[waiting.series] == LONG_AGO)),
        )
        answers = [
            track.answer(own, due, lent, options, keep)
            for track, own in zip(self.tracks, grids, strict=True)
        ]
        by_model = [ends for _, ends in answers]
        warn_if_unmatched(due, answers[0][0], self.schema)
        if not keep:
            return self, by_model
        tracks, closed = zip(
            *(t.closed(self.naive_errors, options) for t, _ in answers), strict=True
        )
        settled = self.settled
        for page in closed[0]:
            settled = settled.plus(page.series, page.times, page.actual)
        return replace(
            self, tracks=tracks, settled=settled, arrivals=(waiting.take(~is_due),)
        ), by_model
