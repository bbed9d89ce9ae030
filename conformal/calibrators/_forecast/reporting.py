"""Builds the report's frames from a state."""

from typing import Any

import numpy as np

from conformal._typing import Array
from conformal.calibrators._forecast.options import ForecastOptions
from conformal.calibrators._forecast.report import FIGURES, ForecastReport
from conformal.calibrators._forecast.state import ForecastState
from conformal.calibrators._forecast.totals import Figures, Totals


def report_on(state: ForecastState) -> ForecastReport:
    options, schema, history = state.options, state.schema, state.history
    by_model = []
    for track in state.tracks:
        totals = track.totals
        pages = [page.answered(state.waiting, history.n_issued).after for page in track.ledger]
        for page in pages:
            totals = totals.plus(page, state.naive_errors, options)
        by_model.append(totals)
    sums = Totals(*map(np.stack, zip(*by_model, strict=True)))
    overdue = (
        page.is_awaited & (page.times <= history.last_origin[page.series, None]) for page in pages
    )

    origins = sums.origins[0]
    if schema.timing.calendar != "integers":
        origins = origins.view("M8[us]")
    by_origin = _frame(state, sums.by_origin, {"origin": origins})
    if schema.timing.calendar == "dates with a time zone":
        by_origin = by_origin.with_columns(by_origin["origin"].dt.replace_time_zone("UTC"))
    by_group = None
    if options.groups is not None:
        by_group = _frame(state, sums.by_group, {"group": list(schema.groups)}).to_native()
    return ForecastReport(
        _frame(state, sums.by_group.sum(axis=2, keepdims=True), {}).to_native(),
        _frame(state, sums.by_horizon, {"horizon": schema.timing.horizons}).to_native(),
        _frame(state, sums.by_series, _series_columns(list(schema.series), options)).to_native(),
        outstanding=sum(int(page.is_awaited.sum()) for page in pages),
        by_origin=by_origin.to_native(),
        by_group=by_group,
        overdue=sum(int(flags.sum()) for flags in overdue),
    )


def _series_columns(labels: list[Any], options: ForecastOptions) -> dict[str, Any]:
    if not isinstance(options.series, tuple):
        return {"series": labels}
    taken = *FIGURES, "level", "model"
    return {
        f"series_{name}" if name in taken else name: [label[at] for label in labels]
        for at, name in enumerate(options.series)
    }


def _frame(state: ForecastState, sums: Array, labels: dict[str, Any]) -> Any:
    """Make a row of each part of (models, figures, parts, levels) sums that has been judged."""
    import narwhals as nw

    model, level, part = np.nonzero(sums[:, 0].transpose(0, 2, 1))
    data: dict[str, Any] = {"level": np.array(state.options.levels)[level]}
    if not isinstance(state.options.forecast, str):
        data = {"model": _picked(state.options.models, model), **data}
    data |= {name: _picked(items, part) for name, items in labels.items()}
    found = Figures(*sums[model, :, part, level].T)
    with np.errstate(invalid="ignore"):  # nothing to average gives NaN
        data |= {
            "n": np.rint(found.n).astype(np.int64),
            "coverage": found.covered / found.n,
            "winkler": found.winkler / found.n,
            "below": found.below / found.n_detailed,
            "above": found.above / found.n_detailed,
            "width": found.width / found.n_detailed,
            "scaled_winkler": found.scaled_winkler / found.n_scaled,
        }
    return nw.from_dict(data, backend=nw.Implementation(state.library))  # type: ignore[arg-type]


def _picked(items: Any, at: Array) -> Any:
    return items[at] if isinstance(items, np.ndarray) else [items[one] for one in at.tolist()]
