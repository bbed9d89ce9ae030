"""Pictures of how well a promise was kept."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from conformal import metrics
from conformal._inputs.containers import as_column
from conformal._inputs.per_row import read_groups
from conformal._reports.chance import count_distribution
from conformal._results.base import Result, measure
from conformal._results.coverage import read_flags, tabulate, worst_first
from conformal._tables import shorten
from conformal._typing import ArrayLike
from conformal.calibrators import Calibrator
from conformal.plots._canvas import BLUE, INK, RED, axes_or_new, finish

_LABELS_SHOWN = 25


def coverage_curve(
    calibrator: Calibrator,
    y_pred: ArrayLike,
    y_true: ArrayLike,
    *,
    ax: Axes | None = None,
    **rows: Any,
) -> Axes:
    """Draw coverage against alpha, with the band that holds 95% of valid runs at each alpha.

    Args:
        calibrator: A fitted one. The curve comes from its `p_values`.
        y_pred: The model's outputs for new rows.
        y_true: Their labels or values.
        ax: Where to draw; a new figure by default.
        **rows: Their `groups`, `weights` and `ids`, if `fit` had them.

    Returns:
        The axes.
    """
    if not isinstance(calibrator, Calibrator):
        raise TypeError(
            f"coverage_curve needs a Calibrator, not {type(calibrator).__name__}. For an "
            "estimator, pass its calibrator_ and the model's outputs."
        )
    measures = measure(calibrator.predict(y_pred, **rows))
    if measures.basis.per_unit or measures.basis.layout.ignore_label is not None:
        raise ValueError(
            "coverage_curve takes the rows to be independent and without padding, so it does not "
            "support units, class_axis or ignore_label. Use evaluate at each alpha."
        )
    p_values = np.sort(np.asarray(calibrator.p_values(y_pred, y_true, **rows)), axis=None)
    ax, n, alphas = axes_or_new(ax), len(y_true), np.arange(1, 100) / 100
    covered = 1 - np.searchsorted(p_values, alphas.astype(p_values.dtype), "right") / len(p_values)
    behind = measures.calibration_size(y_true, calibrator.alpha)
    laws = (count_distribution(n, alpha, behind) for alpha in alphas)
    counts = np.arange(n + 1)
    band = np.array([np.searchsorted(law.pmf(counts).cumsum(), [0.025, 0.975]) for law in laws]) / n
    ax.fill_between(alphas, *band.T, color=BLUE, alpha=0.2, linewidth=0, label="95% band")
    ax.plot(alphas, 1 - alphas, color=INK, linestyle="--", linewidth=1, label="target")
    ax.plot(alphas, covered, color=BLUE, label="measured")
    ax.set(xlabel="alpha", ylabel="coverage", xlim=(0, 1), ylim=(0, 1))
    return finish(ax)


def coverage_by(
    result: Result, y_true: ArrayLike, groups: ArrayLike | None = None, *, ax: Axes | None = None
) -> Axes:
    """Draw the coverage of each class, or each group, with 95% intervals. Of many, the worst 25.

    Args:
        result: What `predict` returned.
        y_true: The true labels or values.
        groups: A label for each row. Without it, the classes are drawn.
        ax: Where to draw; a new figure by default.

    Returns:
        The axes.
    """
    rows = measure(result, caller="plots.coverage_by").labelled(y_true)
    kind = "classes" if groups is None else "groups"
    labels = rows.classes() if groups is None else rows.per_row(read_groups, groups)
    if labels is None:
        raise ValueError("Only sets have classes. Pass groups.")
    units = rows.units(None)
    parts = tabulate(rows.covered(), labels, units, rows.measures.basis.per_unit)
    ax, shown = axes_or_new(ax), worst_first(parts)[:_LABELS_SHOWN]
    places, (low, high) = np.arange(len(shown)), np.transpose([p.interval() for _, p in shown])
    short = high < 1 - (1 if result.alpha is None else result.alpha)
    colours = np.where(short, RED, BLUE).tolist()
    ax.hlines(places, low, high, colors=colours, alpha=0.5)
    ax.scatter([part.rate for _, part in shown], places, 18, colours, zorder=3)
    names = [f"{shorten(str(key), 28)} ({part.n:,})" for key, part in shown]
    ax.set_yticks(places, names, fontsize="small", parse_math=False)
    if result.alpha is not None:
        ax.axvline(1 - result.alpha, color=INK, linestyle="--", linewidth=1, label="target")
    which = f"worst {len(shown)} of {len(parts)} {kind}" if len(shown) < len(parts) else kind
    counted = "rows" if units is None else "units"
    ax.set(xlabel="coverage", ylabel=f"{which} ({counted})", ylim=(len(shown) - 0.5, -0.5))
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    return finish(ax)


def accuracy_reject(
    confidence: ArrayLike,
    correct: ArrayLike,
    *,
    threshold: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the accuracy of the accepted rows against the share rejected.

    Args:
        confidence: A number for each row, higher where the model is surer.
        correct: Whether each row's answer is right.
        threshold: One to mark on the curve.
        ax: Where to draw; a new figure by default.

    Returns:
        The axes.
    """
    thresholds, accepted, risks = metrics.risk_coverage_curve(confidence, correct)
    ax = axes_or_new(ax)
    ax.plot(1 - accepted, 1 - risks, color=BLUE, marker="." if len(risks) < 30 else None)
    if threshold is not None and (passed := np.count_nonzero(thresholds >= threshold)):
        point = 1 - accepted[passed - 1], 1 - risks[passed - 1]
        ax.scatter(*point, color=RED, zorder=3, label=f"threshold {threshold:.3g}")
    ax.set(xlabel="share rejected", ylabel="accuracy of the accepted rows", xlim=(-0.02, 1))
    for axis in ax.xaxis, ax.yaxis:
        axis.set_major_formatter(PercentFormatter(1))
    return finish(ax)


def rolling_coverage(
    covered: ArrayLike,
    alpha: float = 0.1,
    *,
    window: int = 100,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the coverage of the latest rows along a stream. A second call adds a line.

    Args:
        covered: Whether each row was, oldest first.
        alpha: For the line of the target.
        window: How many rows to average over.
        label: What the legend calls this line.
        ax: Where to draw; a new figure by default.

    Returns:
        The axes.
    """
    flags = as_column(read_flags(covered, "covered"), "covered")
    if not 1 <= window <= len(flags):
        raise ValueError(f"window must be between 1 and the {len(flags)} rows, not {window}.")
    ax, totals = axes_or_new(ax), np.append(0, np.cumsum(flags))
    if not ax.lines:
        ax.axhline(1 - alpha, color=INK, linestyle="--", linewidth=1, label="target")
    rates = (totals[window:] - totals[:-window]) / window
    ax.plot(
        np.arange(window, len(totals)), rates, label=f"{label or 'overall'}: {flags.mean():.1%}"
    )
    ax.set(xlabel="row", ylabel=f"coverage of the last {window} rows")
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    return finish(ax)
