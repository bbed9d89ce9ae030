"""The report on sets, intervals and boxes."""

import math
from typing import Any

from conformal._errors import names_misspelt_keywords
from conformal._inputs.features import as_finite_numbers
from conformal._inputs.labels import Coded
from conformal._inputs.per_row import read_groups
from conformal._options import read_level, warn_if_confidence_level
from conformal._reports.chance import verdict_on, whole_hits
from conformal._reports.report import FALSE_ALARMS, Report, about, with_floor
from conformal._reports.tallies import Tallies, Terms
from conformal._results.base import Result, measure
from conformal._results.coverage import Coverage, tabulate, worst_first
from conformal._tables import shorten
from conformal._typing import Array, ArrayLike
from conformal.metrics import worst_slab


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
        features: A table with a row for each, for `metrics.worst_slab`.
        units: A label for each row, to judge units as the calibrator's `per_unit` does. With
            `class_axis` they are known already.

    Returns:
        The report, to print or to read figures from.
    """
    return judge(
        result, y_true, Terms(), alpha=alpha, groups=groups, features=features, units=units
    )


@names_misspelt_keywords
def coverage_report(
    calibrator: Any,
    result: Result,
    y_true: ArrayLike,
    *,
    groups: ArrayLike | None = None,
    delta: float | None = None,
) -> Report:
    """Build what `evaluate` returns, for a calibrator that gives sets, intervals or boxes.

    Args:
        calibrator: The one whose promise is measured.
        result: What its `predict` returned. It must know its `alpha` and `n_calibration`.
        y_true: The true labels or values.
        groups: A label for each row, if each group is promised its own coverage.
        delta: The chance of falling short, if the promise has one.

    Returns:
        The report.
    """
    terms = Terms(delta=None if delta is None else read_level(delta, "delta"), in_each=("group",))
    return about(calibrator, judge(result, y_true, terms, groups=groups), result.n_calibration)


def slab_features(features: ArrayLike, n_rows: int) -> Array | None:
    """Return features as `judge` takes them, or None if they are too few to seek a slab in."""
    table = as_finite_numbers(features, n_rows)
    return table if n_rows >= 20 and table.shape[1] else None


def judge(
    result: Result,
    y_true: ArrayLike,
    terms: Terms,
    *,
    alpha: float | None = None,
    groups: ArrayLike | None = None,
    features: ArrayLike | None = None,
    units: ArrayLike | None = None,
) -> Report:
    """Return the report of `evaluate`, on the terms of a calibrator's promise."""
    rows = measure(result, caller="evaluate").labelled(y_true)
    slab = None if features is None else worst_slab(result, y_true, features)
    measures, y_true = rows.measures, rows.y_true
    if alpha is None and not measures.basis.promised:
        raise ValueError(
            "A Rejector promises no coverage to judge. Use its own evaluate for what it does "
            "promise, or pass alpha to judge coverage against that."
        )
    if alpha is not None:
        warn_if_confidence_level(measures.level(alpha))
    tallies = Tallies(rows, terms, alpha, units)
    labels = {
        "class": rows.classes(),
        "group": None if groups is None else rows.per_row(read_groups, groups),
    }
    parts = {kind: tallies.count(each) for kind, each in labels.items()}
    p_value, verdict = _test(tallies, labels | terms.more_groups)
    warnings = [_neglected(kind, parts[kind], labels[kind], tallies) for kind in labels]
    if tallies.pieces is not None:
        warnings.append("Each class or group within a unit is judged by itself. ")
    figures = measures.own_figures(y_true, tallies.alpha)
    worst_output = tallies.covered[:, [tallies.covered.sum(axis=0).argmin()]]
    report = Report(
        alpha=tallies.alpha,
        overall=tallies.overall,
        counted=tallies.counted,
        p_value=p_value,
        verdict="".join(warnings) + verdict,
        mean_size=measures.mean_size(y_true),
        empty_share=float(measures.is_empty().mean()),
        singleton_share=figures.get("singleton_share"),
        infinite_share=float(measures.is_everything().mean()),
        interval_score=figures.get("interval_score"),
        by_class=parts["class"],
        by_group=parts["group"],
        by_size=tabulate(worst_output, measures.size_bins()),
        side=figures.get("side"),
        worst_slab=slab,
        per_unit=tallies.per_unit,
        figures={"mean_over_outputs": tallies.mean_rate} if tallies.covered.shape[1] > 1 else None,
    )
    return with_floor(
        report, tallies.absent_share, "The truth is absent from the candidates in", "rows"
    )


def _test(tallies: Tallies, labels: dict[str, Coded | None]) -> tuple[float, str]:
    """Test all rows together, and each part that has its own promise. Return the worst outcome."""
    overall, terms, n_outputs = tallies.overall, tallies.terms, tallies.covered.shape[1]
    promised = {
        kind: each for kind in (*terms.in_each, *terms.more_groups) if (each := labels[kind])
    }
    subject = "Coverage" if n_outputs == 1 else f"Coverage of the worst of {n_outputs} outputs"
    found = f"{subject} is {overall.rate:.1%} on {overall.n:,} {tallies.counted}"
    law, target = tallies.law(overall), 1 - tallies.alpha
    # The level is shared by the outputs, and half of it goes to the parts if there are any.
    n_tests = n_outputs * (2 if promised else 1)
    p_value = min(1.0, n_tests * float(law.cdf(whole_hits(overall) + terms.spare_misses)))
    verdict = verdict_on(found, target, p_value)
    if p_value > FALSE_ALARMS:
        verdict += _explanation(law, overall, n_tests)
    for kind, each in promised.items():
        chance, key, part, level = tallies.least_likely(each, kind)
        if (chance := chance * n_tests * len(promised)) < p_value:
            p_value = chance
            where = f"{found}, and {part.rate:.1%} in the {kind} {shorten(repr(key), 60)}"
            verdict = verdict_on(where, 1 - level, chance) if chance <= FALSE_ALARMS else verdict
    return p_value, verdict


def _explanation(law: Any, overall: Coverage, n_tests: int) -> str:
    if n_tests * law.cdf(whole_hits(overall)) <= FALSE_ALARMS:
        return " It is lower than chance explains, but within what a long-run promise allows."
    if law.sf(math.floor(overall.covered) - 1) < FALSE_ALARMS / 5:
        return " It is clearly above it, as ties, delta or small groups can make it."
    return " Chance in the calibration and test rows explains the difference."


def _neglected(
    kind: str, parts: dict[Any, Coverage], labels: Coded | None, tallies: Tallies
) -> str:
    """Name the classes or groups that are missed far more often than alpha, beyond any doubt."""
    if labels is None or tallies.terms.spare_misses:
        return ""
    alpha, counted = max(tallies.class_levels or [tallies.alpha]), tallies.counted
    poor, doubt = max(1 - 2 * alpha, (1 - alpha) / 2), FALSE_ALARMS / max(len(parts), 1)

    def is_neglected(key: Any, part: Coverage) -> bool:
        if part.rate >= poor or (part.covered and part.interval(1 - doubt)[1] >= poor):
            return False
        # A threshold of its own, from few rows, may be that far off by chance.
        law = tallies.law(part, labels.codes == labels.distinct.positions[key], alpha)
        return bool(law.cdf(whole_hits(part)) < doubt / 5)

    found = [(key, part) for key, part in worst_first(parts) if is_neglected(key, part)]
    if not found:
        return ""
    (key, part), remedy = found[0], "class_conditional=True" if kind == "class" else "groups="
    others = f", and {len(found) - 1} more fall far short" if len(found) > 1 else ""
    advice = (
        f"To cover each {kind} by itself, calibrate with {remedy}, on enough {counted} of each. "
    )
    return (
        f"The {kind} {shorten(repr(key), 60)} is covered in only {round(part.covered):,} of its "
        f"{part.n:,} {counted}{others}. {'' if kind in tallies.terms.in_each else advice}"
    )
