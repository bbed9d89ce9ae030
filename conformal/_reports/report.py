"""The one kind of report."""

import dataclasses
import html
import math
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from conformal._errors import needs_extra
from conformal._options import complement
from conformal._results.coverage import Coverage, worst_first
from conformal._tables import TextTable
from conformal._version import __version__
from conformal.scores._base import Score
from conformal.scores._registry import name_of

if TYPE_CHECKING:
    import pandas as pd

FALSE_ALARMS = 0.05
_ROWS_SHOWN = 10


@dataclass(frozen=True, repr=False)
class Report:
    """What `evaluate` found. Print it, or call `to_dict` or `to_frame`.

    A figure that does not apply to a calibrator is None or NaN.

    Attributes:
        measure: The name of what is promised, such as "coverage" or "recall".
        measured: Its value on these rows.
        interval: The 95% confidence interval of that value.
        target: What it should be, if anything is promised.
        at_most: Whether the target is an upper bound, and not a lower one.
        promise: That of the calibrator. None if a result was evaluated by itself.
        options: The calibrator's, as JSON data.
        n_calibration: The number of its calibration rows.
        share_kept: The share of rows, or of their entries, that a rule keeps.
        figures: Any others that this calibrator has, by name.
        alpha: The share that may go wrong.
        overall: The rows that went right, or whatever else is `counted`.
        counted: What the promise is an average over, such as "rows", "units" or "positives".
        p_value: The chance that a valid calibration does this badly, or worse.
        verdict: What that means, in words.
        mean_size: The mean number of labels, width, or area of the outer box. For one-sided
            bounds, their mean distance from the truth.
        empty_share: The share of results that hold nothing.
        singleton_share: The share of sets of one label; None in regression.
        infinite_share: The share of results of infinite size, or of sets of every class.
        interval_score: The mean Winkler score; None unless the result is `Intervals`.
        by_class: The coverage of each class; empty in regression.
        by_group: The coverage of each group, if any were given.
        by_size: The coverage within bins of size, or of a one-sided bound.
        side: "upper" or "lower" for one-sided bounds, and otherwise None.
        worst_slab: The coverage where it is worst along the features, if any were given.
        per_unit: "share" or "all" if units were counted, in all but the figures of size.
    """

    alpha: float
    overall: Coverage
    p_value: float
    verdict: str
    mean_size: float
    empty_share: float
    singleton_share: float | None
    infinite_share: float
    interval_score: float | None
    by_class: dict[Any, Coverage]
    by_group: dict[Any, Coverage]
    by_size: dict[Any, Coverage]
    side: str | None = None
    worst_slab: float | None = None
    per_unit: str | None = None
    measure: str = "coverage"
    measured: float = math.nan
    interval: tuple[float, float] = (math.nan, math.nan)
    target: float | None = None
    at_most: bool = False
    counted: str = "rows"
    share_kept: float | None = None
    figures: dict[str, float] | None = None
    promise: str | None = None
    options: dict[str, Any] | None = None
    n_calibration: int | None = None

    def __post_init__(self) -> None:
        if self.measure == "coverage" and self.overall.n and math.isnan(self.measured):
            vars(self).update(measured=self.coverage, interval=self.coverage_interval)
            vars(self).update(target=complement(self.alpha))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"counted": "units" if state.get("per_unit") else "rows"} | state)
        self.__post_init__()  # before release 0.3, every report was of coverage

    @property
    def coverage(self) -> float:
        """The share of rows covered."""
        return self.overall.rate

    @property
    def coverage_interval(self) -> tuple[float, float]:
        """Its exact 95% confidence interval."""
        return self.overall.interval()

    @property
    def consistent(self) -> bool:
        """False if it is too poor for chance: for a valid calibrator, at most 5% of the time."""
        return self.p_value > FALSE_ALARMS

    @property
    def worst(self) -> dict[str, tuple[Any, Coverage]]:
        """The least covered "class", "group" and "size", each with its coverage."""
        return {kind: worst_first(parts)[0] for kind, parts in self._breakdowns().items()}

    def to_dict(self) -> dict[str, Any]:
        """Give the report as strict JSON data, for a log or a model card.

        Returns:
            The attributes, with `consistent`, `n` and the library's `version`. A number that is
            not finite is None, and each breakdown is a list.
        """
        content = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        del content["overall"]
        for kind, parts in self._breakdowns().items():
            content[f"by_{kind}"] = [
                {"value": key, "n": part.n, "coverage": part.rate, "interval": part.interval()}
                for key, part in parts.items()
            ]
        content |= {name: [] for name in ("by_class", "by_group", "by_size") if not content[name]}
        more = {"consistent": self.consistent, "n": self.overall.n, "version": __version__}
        return cast(dict[str, Any], as_json(content | more))

    def to_frame(self) -> "pd.DataFrame":
        """Lay the measure out as a table.

        Returns:
            A pandas DataFrame with a row for all rows together, and each class, group and size.
            Their labels are text, so that the column has one type.
        """
        with needs_extra("pandas"):
            import pandas as pd
        rows = [("overall", "all", self.overall.n, self.measured, *self.interval)]
        rows += [
            (kind, _name(kind, key), part.n, part.rate, *part.interval())
            for kind, parts in self._breakdowns().items()
            for key, part in parts.items()
        ]
        return pd.DataFrame(rows, columns=["by", "value", "n", self.measure, "low", "high"])

    def __repr__(self) -> str:
        paragraphs = [textwrap.fill(text, 80) for text in (self.verdict, self.promise) if text]
        return "\n\n".join([*paragraphs, *map(TextTable.text, self._tables())])

    def _repr_html_(self) -> str:
        texts = [f"<p>{html.escape(text)}</p>" for text in (self.verdict, self.promise) if text]
        return "".join([*texts, *map(TextTable.html, self._tables())])

    def _breakdowns(self) -> dict[str, dict[Any, Coverage]]:
        kinds = {"class": self.by_class, "group": self.by_group, "size": self.by_size}
        return {kind: parts for kind, parts in kinds.items() if parts}

    def _tables(self) -> list[TextTable]:
        is_sets = self.singleton_share is not None
        size = f"mean distance to the {self.side} bound" if self.side else "mean size"
        figures: dict[str, tuple[Any, Callable[[float], str]]] = {
            size: (self.mean_size, _figure),
            "share kept": (self.share_kept, _share),
            "worst slab's coverage": (self.worst_slab, _share),
            "empty": (self.empty_share, _share),
            "one label": (self.singleton_share, _share),
            "every label" if is_sets else "infinite": (self.infinite_share, _share),
            "quantile score" if self.side else "Winkler score": (self.interval_score, _figure),
        }
        for name, own in (self.figures or {}).items():
            figures[name.replace("_", " ")] = own, _figure
        summary = [
            [self.measure, "{:.1%} ({:.1%} to {:.1%})".format(self.measured, *self.interval)]
        ]
        for name, (value, show) in figures.items():
            if value is not None and not math.isnan(value):
                summary.append([name, show(value)])
        target = "none" if self.target is None else _share(self.target)
        tables = [TextTable(["target", target], summary if self.overall.n else summary[1:])]
        for kind, parts in self._breakdowns().items():
            ordered = worst_first(parts)
            rows = [[_name(kind, key), *_cells(part)] for key, part in ordered[:_ROWS_SHOWN]]
            if len(ordered) > _ROWS_SHOWN:
                rows.append([f"and {len(ordered) - _ROWS_SHOWN} more", "", "", ""])
            kind = "bound" if kind == "size" and self.side else kind
            counted = self.counted if kind in ("class", "group") else "rows"
            tables.append(
                TextTable([f"{kind}, worst first", counted, "coverage", "95% interval"], rows)
            )
        return tables


def about(calibrator: Any, report: Report, n_calibration: int | None) -> Report:
    """Return the report with what it must say of the calibrator that it is about."""
    options = as_json(calibrator.__conformal_core__().options)
    return replace(report, promise=calibrator.promise, options=options, n_calibration=n_calibration)


def with_floor(report: Report, floor: float, cause: str, counted: str) -> Report:
    """Say how many of the misses no threshold could have prevented."""
    if not floor:
        return report
    said = (
        f"{cause} {floor:.1%} of the {counted}. No threshold covers those, and they are "
        f"{min(floor / (1 - report.measured), 1):.0%} of the misses."
    )
    figures = (report.figures or {}) | {"floor_of_misses": floor}
    return replace(report, verdict=f"{said} {report.verdict}", figures=figures)


def as_json(value: Any) -> Any:
    """Return strict JSON data. What has no such form becomes text."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Score):
        value = {"name": name_of(value) or type(value).__name__, **dict(value)}
    if isinstance(value, Mapping):
        return {str(key): as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value if value is None or isinstance(value, str | int | float) else str(value)


def _name(kind: str, key: Any) -> str:
    if kind != "size":
        return str(key)
    return " to ".join(dict.fromkeys(map(_figure, key)))


def _figure(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"


def _share(value: float) -> str:
    return f"{value:.1%}"


def _cells(part: Coverage) -> list[str]:
    return [f"{part.n:,}", f"{part.rate:.1%}", "{:.1%} to {:.1%}".format(*part.interval())]
