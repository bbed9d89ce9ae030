"""Turns the state into a record and plain arrays, and back."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from conformal._format.header import Record, Saved
from conformal._typing import Array
from conformal.calibrators._forecast.actuals import Actuals
from conformal.calibrators._forecast.format_2 import upgraded
from conformal.calibrators._forecast.frames import Calendar
from conformal.calibrators._forecast.history import History
from conformal.calibrators._forecast.horizons import Timing
from conformal.calibrators._forecast.ledger import Page, joined
from conformal.calibrators._forecast.model import Model
from conformal.calibrators._forecast.options import ForecastOptions
from conformal.calibrators._forecast.periods import Period
from conformal.calibrators._forecast.placing import FrameSchema
from conformal.calibrators._forecast.pools import Pools
from conformal.calibrators._forecast.powers import no_evidence
from conformal.calibrators._forecast.scales import N_KINDS, Typical
from conformal.calibrators._forecast.settled import Settled
from conformal.calibrators._forecast.state import ForecastState
from conformal.calibrators._forecast.totals import Totals
from conformal.calibrators._forecast.track import Track


class _TrackRecord(Record):
    typical: dict[str, Any]
    clock: float
    pages: list[int]


class _ForecastRecord(Record):
    library: str
    calendar: Calendar
    period: dict[str, Any] | None
    horizons: list[int]
    lead: int
    series: list[Any]
    groups: list[Any]
    n_errors: int | None
    models: list[_TrackRecord]


def dump(state: ForecastState) -> Saved:
    timing, models = state.schema.timing, []
    waiting: dict[str, Array] = {
        name: getattr(state.waiting, name) for name in Actuals.__match_args__
    }
    arrays = {"naive_errors": state.naive_errors} | _named("waiting", waiting)
    arrays |= _named("settled", state.settled._asdict())
    for number, (model, totals, ledger) in enumerate(state.tracks):
        pools, pages = model.pools._asdict(), [len(page.series) for page in ledger]
        models.append(
            {"typical": model.typical._asdict(), "clock": pools.pop("clock"), "pages": pages}
        )
        own = _named("pools", pools) | _named("history", model.history._asdict())
        own |= _named("totals", totals._asdict()) | {"evidence": model.evidence}
        own |= _named("ledger", joined(ledger)._asdict()) if ledger else {}
        arrays |= _named(f"model{number}", own)
    record = {
        "library": state.library,
        "calendar": timing.calendar,
        "period": timing.period and timing.period._asdict(),
        "horizons": timing.horizons.tolist(),
        "lead": timing.lead,
        "series": list(state.schema.series),
        "groups": list(state.schema.groups),
        "n_errors": state.n_errors,
        "models": models,
    }
    return Saved(record, arrays)


def restore(saved: Saved, options: ForecastOptions) -> ForecastState:
    saved = saved if "models" in saved.record else upgraded(saved)
    record = _ForecastRecord(**saved.record)
    period = Period(**record.period) if record.period else None
    timing = Timing(record.calendar, period, np.array(record.horizons), record.lead)
    series, groups = (
        {label: number for number, label in enumerate(labels)}
        for labels in (record.series, record.groups)
    )
    return ForecastState(
        options,
        record.library,
        FrameSchema(timing, series, groups),
        tuple(_track(saved, record, number, options) for number in range(len(options.models))),
        record.n_errors,
        saved.arrays["naive_errors"],
        Settled(*_parts(saved, "settled", Settled._fields)),
        (Actuals(*_parts(saved, "waiting", Actuals.__match_args__)),),
    )


def _track(saved: Saved, record: _ForecastRecord, number: int, options: ForecastOptions) -> Track:
    own, name = record.models[number], f"model{number}"
    n_levels, n_horizons = len(options.alphas), len(record.horizons)
    history = History(*_parts(saved, f"{name}_history", History._fields))
    blank = History.of_new(len(record.series), n_horizons)
    if [(a.shape, a.dtype) for a in history] != [(a.shape, a.dtype) for a in blank]:
        raise ValueError("the series' arrays do not match the header")
    shapes = None
    if options.cover == "path":
        shapes = saved.floats(f"{name}_pools_shapes", (n_levels, N_KINDS, 2, n_horizons))
    paces = saved.floats(f"{name}_pools_paces", (len(record.groups),))
    pools = Pools.empty(n_levels, paces, n_horizons, shapes)
    pools = pools._replace(
        counts=saved.floats(f"{name}_pools_counts", pools.counts.shape),
        corrections=saved.floats(f"{name}_pools_corrections", pools.corrections.shape),
        clock=own.clock,
    )
    ledger = []
    for n_rows, stop in zip(own.pages, np.cumsum(own.pages, dtype=int), strict=True):
        whole = Page(*_parts(saved, f"{name}_ledger", Page._fields))
        ledger.append(whole.take(slice(stop - n_rows, stop)))
    totals = Totals(*_parts(saved, f"{name}_totals", Totals._fields))
    evidence = saved.floats(f"{name}_evidence", no_evidence(len(record.groups)).shape)
    return Track(Model(Typical(**own.typical), history, pools, evidence), totals, tuple(ledger))


def _named(prefix: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    return {f"{prefix}_{name}": array for name, array in arrays.items()}


def _parts(saved: Saved, prefix: str, names: tuple[str, ...]) -> list[Array]:
    return [saved.arrays[f"{prefix}_{name}"] for name in names]
