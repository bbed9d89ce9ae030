"""A report on how a result fared on labelled rows."""

import html
import math
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from conformal._errors import names_misspelt_keywords, needs_extra, warn
from conformal._inputs.labels import Coded, Labels, factorize
from conformal._inputs.per_row import read_groups
from conformal._options import warn_if_confidence_level
from conformal._results.base import Result, measure
from conformal._results.coverage import Coverage, tabulate, worst_first
from conformal._stats.ranks import count_distribution
from conformal._tables import Table, shorten
from conformal._typing import Array, ArrayLike
from conformal.metrics import worst_slab

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["Report", "evaluate"]

_FALSE_ALARMS = 0.05
_ROWS_SHOWN = 10


@dataclass(frozen=True, repr=False)
class Report:
    """What `evaluate` found. Print it, or call `to_frame`.

    Attributes:
        alpha: The miscoverage level aimed at.
        overall: The rows covered, or the units.
        p_value: The chance that a valid calibration covers this few rows, or fewer.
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
        """False if coverage is too low for chance. A valid calibration gets that 5% of the time."""
        return self.p_value > _FALSE_ALARMS

    @property
    def worst(self) -> dict[str, tuple[Any, Coverage]]:
        """The least covered "class", "group" and "size", each with its coverage."""
        return {kind: worst_first(parts)[0] for kind, parts in self._breakdowns().items()}

    def to_frame(self) -> "pd.DataFrame":
        """Lay the coverage out as a table.

        Returns:
            A pandas DataFrame with a row for all rows together, and each class, group and size.
        """
        with needs_extra("pandas"):
            import pandas as pd
        breakdowns = {"overall": {"all": self.overall}} | self._breakdowns()
        rows = [
            (kind, key, part.n, part.rate, *part.interval())
            for kind, parts in breakdowns.items()
            for key, part in parts.items()
        ]
        return pd.DataFrame(rows, columns=["by", "value", "n", "coverage", "low", "high"])

    def __repr__(self) -> str:
        return "\n\n".join([textwrap.fill(self.verdict, 80), *map(Table.text, self._tables())])

    def _repr_html_(self) -> str:
        return f"<p>{html.escape(self.verdict)}</p>" + "".join(map(Table.html, self._tables()))

    def _breakdowns(self) -> dict[str, dict[Any, Coverage]]:
        kinds = {"class": self.by_class, "group": self.by_group, "size": self.by_size}
        return {kind: parts for kind, parts in kinds.items() if parts}

    def _tables(self) -> list[Table]:
        is_sets = self.singleton_share is not None
        figures = {
            f"mean distance to the {self.side} bound" if self.side else "mean size": (
                self.mean_size,
                _figure,
            ),
            "worst slab's coverage": (self.worst_slab, _share),
            "empty": (self.empty_share, _share),
            "one label": (self.singleton_share, _share),
            "every label" if is_sets else "infinite": (self.infinite_share, _share),
            "quantile score" if self.side else "Winkler score": (self.interval_score, _figure),
        }
        summary = [["coverage", "{} ({})".format(*_cells(self.overall)[1:])]]
        summary += [
            [name, show(value)] for name, (value, show) in figures.items() if value is not None
        ]
        tables = [Table(["target", f"{1 - self.alpha:.1%}"], summary)]
        for kind, parts in self._breakdowns().items():
            ordered = worst_first(parts)
            rows = [[_name(kind, key), *_cells(part)] for key, part in ordered[:_ROWS_SHOWN]]
            if len(ordered) > _ROWS_SHOWN:
                rows.append([f"and {len(ordered) - _ROWS_SHOWN} more", "", "", ""])
            kind = "bound" if kind == "size" and self.side else kind
            counted = "units" if self.per_unit and kind in ("class", "group") else "rows"
            tables.append(
                Table([f"{kind}, worst first", counted, "coverage", "95% interval"], rows)
            )
        return tables


@names_misspelt_keywords
def evaluate(
    result: Result,
    y_true: ArrayLike,
    *,
    alpha: float | None = None,
    groups: ArrayLike | None = None,
    features: ArrayLike | None = None,
    units: ArrayLike | None = None,
) -> Report:
    """Report on a result, using labelled rows that neither the model nor the calibrator has seen.

    The verdict allows for chance in both the calibration rows and these, and takes the rows, or
    their units, to be independent. With `joint=False` it is about the least covered output.

    Args:
        result: What `predict` returned.
        y_true: The true labels or values.
        alpha: The level to judge against; the result's own by default, and with `class_alpha`
            the mean over the rows' true classes.
        groups: A label for each row, for the coverage of each group.
        features: (n, d) numbers, for `metrics.worst_slab`.
        units: A label for each row, to judge units as the calibrator's `per_unit` does. With
            `class_axis` they are known already.

    Returns:
        The report, to print or to read figures from.
    """
    rows = measure(result, caller="evaluate").labelled(y_true)
    slab = None if features is None else worst_slab(result, y_true, features)
    measures, y_true, unit_of = rows.measures, rows.y_true, rows.units(units)
    per_unit = None if unit_of is None else measures.basis.per_unit or "share"
    if measures.basis.per_unit and not per_unit:
        warn("The calibrator had units, but these rows are judged as independent. Pass units.")
    if alpha is None and not measures.basis.promised:
        raise ValueError(
            "A Rejector promises no coverage to judge. For its error among the accepted rows, use "
            "1 - sets.contains(y)[~sets.is_empty].mean(), or pass alpha to judge against that."
        )
    if alpha is not None:
        warn_if_confidence_level(measures.level(alpha))
    levels, classes = measures.basis.class_levels, measures.true_classes(y_true)
    if alpha is None and levels and classes:
        alpha = float(np.take(levels, classes.codes).mean())
    every, alpha = rows.covered(), measures.level(alpha)
    pieces = _pieces(unit_of, measures.cells(y_true)) if measures.basis.per_unit else None
    count = partial(_at_worst_output, every, unit_of, pieces, per_unit)
    (overall,) = count(Coded(Labels.of([None]), np.zeros(len(every), int))).values()
    covered = every[:, [every.sum(axis=0).argmin()]]
    chance = count_distribution(overall.n, alpha, measures.calibration_size(y_true, alpha))
    p_value = min(1.0, every.shape[1] * float(chance.cdf(_whole(overall))))
    figures = measures.own_figures(y_true, alpha)
    by_row = None if groups is None else rows.per_row(read_groups, groups)
    by_class, by_group = count(classes), count(by_row)
    loosest, counted = max(levels or [alpha]), "units" if per_unit else "rows"
    behind = partial(measures.calibration_size, y_true, loosest)
    verdict = _neglected("class", by_class, classes, loosest, behind, counted)
    verdict += _neglected("group", by_group, by_row, loosest, behind, counted)
    verdict += "Each class or group within a unit is judged by itself. " * (pieces is not None)
    verdict += _verdict(overall, alpha, chance, p_value, every.shape[1], counted)
    return Report(
        alpha=alpha,
        overall=overall,
        p_value=p_value,
        verdict=verdict,
        mean_size=measures.mean_size(y_true),
        empty_share=float(measures.is_empty().mean()),
        singleton_share=figures.get("singleton_share"),
        infinite_share=float(measures.is_everything().mean()),
        interval_score=figures.get("interval_score"),
        by_class=by_class,
        by_group=by_group,
        by_size=tabulate(covered, measures.size_bins()),
        side=figures.get("side"),
        worst_slab=slab,
        per_unit=per_unit,
    )


def _whole(part: Coverage) -> int:
    """Shares of units vary no more than hits and misses do, so they are judged as hits."""
    return math.ceil(part.covered - 1e-9)


def _pieces(units: Array | None, cells: Array) -> Array | None:
    """Number the parts of units that go by different thresholds, since each has its own promise."""
    if units is None:
        return None
    distinct, codes = factorize(units * (cells.max() + 1) + cells)
    return codes if len(distinct) > len(np.unique(units)) else None


def _at_worst_output(
    covered: Array,
    units: Array | None,
    pieces: Array | None,
    per_unit: str | None,
    labels: Coded | None,
) -> dict[Any, Coverage]:
    if labels is None:
        return {}
    tables = [tabulate(column[:, None], labels, units, per_unit) for column in covered.T]
    worst = {key: min(table[key] for table in tables) for key in tables[0]}
    if pieces is None:
        return worst
    # A unit's pieces depend on each other, so their rate is worth only as much as the units.
    finer = _at_worst_output(covered, pieces, None, per_unit, labels)
    return {key: Coverage(finer[key].rate * part.n, part.n) for key, part in worst.items()}


def _neglected(
    kind: str,
    parts: dict[Any, Coverage],
    labels: Coded | None,
    alpha: float,
    behind: Callable[[Array], float | None],
    counted: str,
) -> str:
    """Name the classes or groups that are missed far more often than alpha, beyond any doubt."""
    poor, doubt = max(1 - 2 * alpha, (1 - alpha) / 2), _FALSE_ALARMS / max(len(parts), 1)

    def is_neglected(key: Any, part: Coverage) -> bool:
        if (
            labels is None
            or part.rate >= poor
            or (part.covered and part.interval(1 - doubt)[1] >= poor)
        ):
            return False
        # A threshold of its own, from few rows, may be that far off by chance.
        n_behind = behind(labels.codes == labels.distinct.positions[key])
        return bool(count_distribution(part.n, alpha, n_behind).cdf(_whole(part)) < doubt / 5)

    found = [(key, part) for key, part in worst_first(parts) if is_neglected(key, part)]
    if not found:
        return ""
    (key, part), remedy = found[0], "class_conditional=True" if kind == "class" else "groups="
    others = f", and {len(found) - 1} more fall far short" * (len(found) > 1)
    return (
        f"The {kind} {shorten(repr(key), 60)} is covered in only {round(part.covered):,} of its "
        f"{part.n:,} {counted}{others}. To cover each {kind} by itself, calibrate with {remedy}, "
        f"on enough {counted} of each. "
    )


def _verdict(
    overall: Coverage, alpha: float, chance: Any, p_value: float, n_outputs: int, counted: str
) -> str:
    subject = "Coverage" if n_outputs == 1 else f"Coverage of the worst of {n_outputs} outputs"
    start, target = (
        f"{subject} is {overall.rate:.1%} on {overall.n:,} {counted}",
        f"{1 - alpha:.1%}",
    )
    if p_value <= _FALSE_ALARMS:
        return (
            f"{start}: too low for the target of {target} (p = {p_value:.2g}; a valid calibration "
            f"gets this verdict at most {_FALSE_ALARMS:.0%} of the time). Check that the model was "
            "not trained on the calibration rows, and that the data have not shifted."
        )
    verdict = f"{start}: consistent with the target of at least {target}."
    if chance.sf(math.floor(overall.covered) - 1) < _FALSE_ALARMS / 5:
        return f"{verdict} It is clearly above it, as ties, delta or small groups can make it."
    return f"{verdict} Chance in the calibration and test rows explains the difference."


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
