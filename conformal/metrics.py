"""Numbers that describe a result. `conformal.evaluate` gathers most of them in one report."""

from typing import Any, cast

import numpy as np

from conformal._arrays import as_columns
from conformal._exports import publish
from conformal._inputs.checks import require_finite
from conformal._inputs.containers import as_column, as_numbers
from conformal._inputs.features import as_finite_numbers
from conformal._inputs.frames import names_of
from conformal._inputs.names import column_order
from conformal._inputs.per_row import read_groups
from conformal._options import read_level
from conformal._results.base import Result, measure
from conformal._results.coverage import Coverage, read_flags, tabulate
from conformal._results.intervals import Intervals
from conformal._results.sets import PredictionSets
from conformal._stats.selective import Tally
from conformal._stats.slabs import worst_slab_coverage
from conformal._typing import Array, ArrayLike, FloatArray

__all__ = [
    "Coverage",
    "confidence",
    "coverage",
    "coverage_by_class",
    "coverage_by_group",
    "coverage_by_size",
    "credibility",
    "false_negative_rate",
    "interval_score",
    "mean_size",
    "risk_coverage_area",
    "risk_coverage_curve",
    "worst_slab",
]


def coverage(result: Result, y_true: ArrayLike) -> float:
    """Measure how often a result holds the truth.

    Args:
        result: What `predict` returned.
        y_true: The true labels or values.

    Returns:
        The share of rows that are covered in all their outputs; with `joint=False`, of outputs.
        Like every metric here, it leaves padding out and counts rows. `evaluate` counts units.

    >>> coverage(Intervals([0, 0], [1, 1]), [0.5, 2])
    0.5
    """
    return float(measure(result).labelled(y_true).covered().mean())


def mean_size(result: Result) -> float:
    """Measure how large a result is.

    Args:
        result: What `predict` returned.

    Returns:
        The mean number of labels in a set, width of an interval, or area of an outer box. With no
        labels to tell it by, padding counts too.
    """
    return float(measure(result).sizes().mean())


def coverage_by_group(result: Result, y_true: ArrayLike, groups: ArrayLike) -> dict[Any, Coverage]:
    """Measure the coverage within groups.

    Args:
        result: What `predict` returned.
        y_true: The true labels or values.
        groups: A label for each row.

    Returns:
        The coverage of each group.
    """
    rows = measure(result).labelled(y_true)
    return tabulate(rows.covered(), rows.per_row(read_groups, groups))


def coverage_by_class(result: PredictionSets, y_true: ArrayLike) -> dict[Any, Coverage]:
    """Measure the coverage within classes.

    Args:
        result: What `predict` returned.
        y_true: The true labels.

    Returns:
        The coverage of each class that occurs in `y_true`.
    """
    rows = measure(result, PredictionSets, "coverage_by_class").labelled(y_true)
    return tabulate(rows.covered(), rows.classes())


def coverage_by_size(result: Result, y_true: ArrayLike) -> dict[tuple[float, float], Coverage]:
    """Measure the coverage within bins of size.

    Sets are binned as 0-1, 2-3, 4-10, 11-100 and more; widths and areas in fifths of the rows.

    Args:
        result: What `predict` returned.
        y_true: The true labels or values.

    Returns:
        The coverage of each bin, keyed by its (least, greatest) size.
    """
    rows = measure(result).labelled(y_true)
    return tabulate(rows.covered(), rows.measures.size_bins())


def worst_slab(
    result: Result, y_true: ArrayLike, features: ArrayLike, *, share: float = 0.1, seed: int = 0
) -> float:
    """Seek a region of the features in which coverage fails.

    A slab is the rows between two parallel planes. The worst is sought on half of the rows, along
    each feature and 200 random directions.

    Args:
        result: What `predict` returned.
        y_true: The true labels or values.
        features: A table with a row for each, which may have categories and missing values.
        share: The least share of the rows that a slab holds.
        seed: For the split and the directions.

    Returns:
        That slab's coverage on the other rows. It is near 1 - alpha if coverage is even.
    """
    rows, share = measure(result).labelled(y_true), read_level(share, "share")
    covered, table = rows.covered().mean(axis=1), rows.per_row(as_finite_numbers, features)
    if len(table) < 2 / share or not table.shape[1]:
        raise ValueError(
            f"features has shape {table.shape}, but slabs need a column and {2 / share:.0f} rows. "
            "Add some, or raise share."
        )
    return worst_slab_coverage(covered, table, share, seed)


def interval_score(result: Intervals, y_true: ArrayLike, alpha: float | None = None) -> float:
    """Judge width and misses together. Lower is better.

    Args:
        result: What `predict` returned.
        y_true: The true values.
        alpha: The level to judge by; the result's own by default.

    Returns:
        The mean Winkler score: the width, plus 2 / alpha times the distance of a miss. For
        one-sided bounds it is the quantile score: the bound's distance beyond the truth, plus
        1 / alpha times that of a miss.

    >>> interval_score(Intervals([0, 0], [1, 1]), [0.5, 2], alpha=0.1)
    11.0
    """
    measures = measure(result, Intervals, "interval_score")
    return float(measures.own_figures(y_true, measures.level(alpha))["interval_score"])


def false_negative_rate(mask: ArrayLike, y_true: ArrayLike) -> float:
    """Measure what a `RiskCalibrator` bounds.

    Args:
        mask: The entries that were kept.
        y_true: Those that are true, in the same shape.

    Returns:
        The mean share of a row's true entries that the mask leaves out; 0 if it has none.
    """
    kept, true = read_flags(mask, "mask"), read_flags(y_true, "y_true")
    if kept.shape != true.shape or not len(kept):
        raise ValueError(
            f"mask has shape {kept.shape} and y_true {true.shape}. Pass the same rows."
        )
    if order := column_order("y_true", names_of(y_true), None, names_of(mask)):
        true = true[:, order]
    missed, positives = (as_columns(flags).sum(axis=1) for flags in (true & ~kept, true))
    return float((missed / np.maximum(positives, 1)).mean())


def credibility(p_values: ArrayLike) -> FloatArray:
    """Say how like the calibration rows each row is.

    Args:
        p_values: The (n, K) result of `Calibrator.p_values`.

    Returns:
        Each row's largest p-value. A small one marks an unusual row.
    """
    return cast(FloatArray, _table(p_values).max(axis=1))


def confidence(p_values: ArrayLike) -> FloatArray:
    """Say at what coverage each row's set would be a single label.

    Args:
        p_values: The (n, K) result of `Calibrator.p_values`.

    Returns:
        One minus each row's second largest p-value.

    >>> confidence([[0.75, 0.25, 0.125]])
    array([0.75])
    """
    return cast(FloatArray, 1 - np.partition(_table(p_values), -2, axis=1)[:, -2])


def risk_coverage_curve(
    confidence: ArrayLike, correct: ArrayLike
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Trade the share of rows that are answered against the error among them.

    Args:
        confidence: A number for each row, higher where the model is surer.
        correct: Whether each row's answer is right.

    Returns:
        Each distinct confidence, descending; the share of rows that it accepts; and their error.

    >>> risk_coverage_curve([0.9, 0.5, 0.5, 0.1], [True, True, False, False])[1]
    array([0.25, 0.75, 1.  ])
    """
    values = np.asarray(as_column(as_numbers(confidence, "confidence").values, "confidence"), float)
    require_finite(values, "confidence")
    if not len(values):
        raise ValueError("confidence is empty. Pass some rows.")
    tally = Tally(values, ~as_column(read_flags(correct, "correct"), "correct", len(values)))
    thresholds = tally.confidence[np.diff(tally.confidence, append=np.inf) > 0][::-1]
    accepted, errors = tally.accepted(thresholds)
    return thresholds, accepted / len(values), errors / accepted


def risk_coverage_area(confidence: ArrayLike, correct: ArrayLike) -> float:
    """Sum up the risk-coverage curve in one number. Lower is better.

    Args:
        confidence: A number for each row, higher where the model is surer.
        correct: Whether each row's answer is right.

    Returns:
        The area under the curve, taken as steps.
    """
    _, shares, risks = risk_coverage_curve(confidence, correct)
    return float(np.diff(shares, prepend=0) @ risks)


def _table(p_values: ArrayLike) -> Array:
    values = np.asarray(as_numbers(p_values, "p_values").values)
    if values.ndim != 2 or values.shape[1] < 2:
        raise ValueError(f"p_values has shape {values.shape}. Pass the (n, K) p_values(y_pred).")
    require_finite(values, "p_values")
    return values


publish(globals())
