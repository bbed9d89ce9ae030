"""How the intervals that were issued have fared."""

import html
from dataclasses import dataclass
from typing import Any

import numpy as np

from conformal._tables import TextTable
from conformal._typing import Array
from conformal.calibrators._forecast.state import ForecastState

_ROWS_SHOWN = 5


@dataclass(frozen=True, repr=False, eq=False)
class ForecastReport:
    """What `ForecastCalibrator.report` returns. Print it, or read its frames.

    The frames are of the backtest's library. Each has the columns `level` (in percent), `n`,
    `coverage` and `winkler`: the mean Winkler score, or for one-sided bounds the quantile score.

    Attributes:
        by_level: A row for each level.
        by_horizon: A row for each level and `horizon`.
        by_series: A row for each level and `series`, of those that have had an actual.
        outstanding: How many issued forecasts still await their actual.
    """

    by_level: Any
    by_horizon: Any
    by_series: Any
    outstanding: int

    def __repr__(self) -> str:
        return "\n\n".join([self._summary(), *map(TextTable.text, self._tables())])

    def _repr_html_(self) -> str:
        return f"<p>{html.escape(self._summary())}</p>" + "".join(
            map(TextTable.html, self._tables())
        )

    def _summary(self) -> str:
        n_judged = max(_columns(self.by_level)["n"], default=0)
        if not n_judged + self.outstanding:
            return "Nothing has been judged. Call issue, and not predict, to keep a record."
        return (
            f"{n_judged:,} forecasts have had their actuals, and {self.outstanding:,} await them."
        )

    def _tables(self) -> list[TextTable]:
        tables = []
        for kind in "level", "horizon", "series":
            columns = _columns(getattr(self, f"by_{kind}"))
            order = np.argsort(np.subtract(columns["coverage"], np.divide(columns["level"], 100)))
            keys = [] if kind == "level" else [kind]
            rows = [
                [
                    *(str(columns[key][at]) for key in keys),
                    f"{columns['level'][at]:g}%",
                    f"{columns['n'][at]:,}",
                    f"{columns['coverage'][at]:.1%}",
                    f"{columns['winkler'][at]:.4g}",
                ]
                for at in (order[:_ROWS_SHOWN] if keys else range(len(order)))
            ]
            header = [f"{key}, worst first" for key in keys]
            if rows:
                tables.append(TextTable([*header, "level", "n", "coverage", "Winkler"], rows))
        return tables


def report_on(state: ForecastState) -> ForecastReport:
    import narwhals as nw

    (totals, n_awaited), levels = state.outcome(), np.array(state.options.levels)

    def frame(sums: Array, **labels: list[Any]) -> Any:
        level, row = np.nonzero(sums[0].T)
        n, covered, scores = sums[:, row, level]
        columns = {
            name: list(map(items.__getitem__, row.tolist())) for name, items in labels.items()
        }
        figures = {"n": n.astype(np.int64), "coverage": covered / n, "winkler": scores / n}
        data: dict[str, Any] = {"level": levels[level], **columns, **figures}
        return nw.from_dict(data, backend=nw.Implementation(state.library)).to_native()  # type: ignore[arg-type]

    return ForecastReport(
        frame(totals.by_horizon.sum(axis=1, keepdims=True)),
        frame(totals.by_horizon, horizon=state.schema.horizons.tolist()),
        frame(totals.by_series, series=list(state.schema.numbering)),
        n_awaited,
    )


def _columns(frame: Any) -> dict[str, list[Any]]:
    import narwhals as nw

    columns: dict[str, list[Any]] = nw.from_native(frame, eager_only=True).to_dict(as_series=False)
    return columns
