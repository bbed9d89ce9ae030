"""Pictures of results. Each function draws on the `ax` that it is given, or a new one."""

from typing import Any

import numpy as np

from conformal import metrics
from conformal._arrays import as_columns
from conformal._errors import needs_extra
from conformal._inputs.containers import as_array, as_column
from conformal._inputs.per_row import read_groups
from conformal._results.base import Result, measure
from conformal._results.boxes import Boxes
from conformal._results.coverage import read_flags, tabulate, worst_first
from conformal._results.ends import comparable
from conformal._results.intervals import Intervals
from conformal._results.sets import PredictionSets
from conformal._stats.ranks import count_distribution
from conformal._tables import shorten
from conformal._typing import Array, ArrayLike
from conformal.calibrators import Calibrator
from conformal.calibrators._distributions import Distributions

with needs_extra("plots"):
    from matplotlib import pyplot as plt
    from matplotlib.axes import Axes
    from matplotlib.dates import ConciseDateFormatter, DateLocator
    from matplotlib.patches import Rectangle
    from matplotlib.ticker import MaxNLocator, PercentFormatter

__all__ = [
    "accuracy_reject",
    "boxes",
    "coverage_by",
    "coverage_curve",
    "distribution",
    "intervals",
    "rolling_coverage",
    "set_sizes",
    "uniformity",
]

# Told apart with any kind of colour vision.
_BLUE, _RED, _GREEN, _INK = "#0072B2", "#D55E00", "#009E73", "#333333"
_LABELS_SHOWN = 25


def intervals(
    result: Intervals,
    y_true: ArrayLike | None = None,
    *,
    x: ArrayLike | None = None,
    output: int = 0,
    ax: Axes | None = None,
) -> Axes:
    """Draw each interval. Infinite ends run off the edge.

    Args:
        result: What `predict` returned.
        y_true: The true values, to mark which are covered.
        x: Where each row goes. By default they are in order of their centres.
        output: Which to draw, of several outputs.
        ax: Where to draw; a new figure by default.

    Returns:
        The axes.
    """
    names = measure(result, Intervals, "plots.intervals").basis.output_names
    ax = _axes(ax)
    lower, upper = (as_columns(np.asarray(end))[:, output] for end in (result.lower, result.upper))
    ends = np.ma.masked_invalid([lower, upper])
    if x is None:
        places = np.argsort(np.argsort(ends.mean(axis=0).filled(np.inf), kind="stable"))
        ax.set_xlabel("row, in order of the interval's centre")
    else:
        places = as_column(as_array(x, "x"), "x", len(result))
        ax.set_xlabel(str(getattr(x, "name", None) or ""), parse_math=False)
    y = np.empty(0)
    if y_true is not None:
        y = as_columns(np.asarray(comparable(y_true, names, result.lower)[0]))[:, output]
    shown = np.concatenate([ends.compressed(), y])
    low, high = (shown.min(), shown.max()) if len(shown) else (0.0, 1.0)
    margin = 0.06 * (high - low) or 1.0
    bottom, top = low - margin, high + margin
    width = float(np.clip(250 / len(result), 0.5, 4))
    unbounded, empty = np.isinf(lower) | np.isinf(upper), lower > upper
    for rows, colour, label in (~unbounded, _BLUE, "interval"), (unbounded, "0.45", "infinite"):
        if (rows := rows & ~empty).any():
            start, stop = np.clip([lower[rows], upper[rows]], bottom, top)
            ax.vlines(
                places[rows], start, stop, colors=colour, alpha=0.4, linewidth=width, label=label
            )
    if empty.any():
        at = np.full(empty.sum(), low - margin / 2)
        ax.scatter(places[empty], at, marker="^", color=_GREEN, s=14, label="empty")
    if y_true is not None:
        inside = as_columns(np.asarray(result.contains(y_true)))[:, output]
        label = f"covered ({inside.mean():.1%})"
        ax.scatter(places[inside], y[inside], s=3 * width, color=_INK, label=label, zorder=3)
        ax.scatter(places[~inside], y[~inside], 16, _RED, marker="x", label="missed", zorder=3)
    ax.set(ylim=(bottom, top), ylabel="y")
    if isinstance(locator := ax.xaxis.get_major_locator(), DateLocator):
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    return _finish(ax)


def distribution(
    distributions: Distributions,
    y_true: ArrayLike | None = None,
    *,
    row: int = 0,
    alpha: float = 0.1,
    ax: Axes | None = None,
) -> Axes:
    """Draw one row's cumulative distribution, and its interval.

    Args:
        distributions: What `predict_distribution` returned.
        y_true: The true values of all the rows, to mark this row's.
        row: Which to draw.
        alpha: The level of the interval.
        ax: Where to draw; a new figure by default.

    Returns:
        The axes.
    """
    one, shares = _require_distributions(distributions)[row], np.arange(1, 500) / 500
    ax, values, interval = _axes(ax), one.quantile(shares)[0], one.interval(alpha)
    ax.step(np.ma.masked_invalid(values), shares, where="post", color=_BLUE)
    if y_true is not None:
        truth = as_column(as_array(y_true, "y_true"), "y_true", len(distributions))[row]
        ax.axvline(float(truth), color=_RED, label="true value")
    ends = np.clip(np.asarray(interval)[0], *(limits := ax.get_xlim()))
    ax.axvspan(*ends, color=_BLUE, alpha=0.15, linewidth=0, label=f"{1 - alpha:.0%} interval")
    ax.set(xlabel="y", ylabel="chance of a value below y", xlim=limits, ylim=(0, 1))
    return _finish(ax)


def uniformity(
    distributions: Distributions, y_true: ArrayLike, *, seed: int = 0, ax: Axes | None = None
) -> Axes:
    """Check that the true values' cdf values are uniform, as they are if the calibration holds.

    Args:
        distributions: What `predict_distribution` returned.
        y_true: The true values.
        seed: For breaking ties.
        ax: Where to draw; a new figure by default.

    Returns:
        The axes. The line leaves the band in about 5% of valid runs; more often with `groups`.
    """
    n = len(_require_distributions(distributions))
    values = np.sort(distributions.cdf(y_true, np.random.default_rng(seed).random(n)))
    ax, grid = _axes(ax), np.array([0, 1])
    margin = 1.358 * np.sqrt(1 / n + 1 / distributions.n_calibration)  # Kolmogorov-Smirnov's
    ax.fill_between(
        grid, grid - margin, grid + margin, color=_BLUE, alpha=0.2, linewidth=0, label="95% band"
    )
    ax.plot(grid, grid, color=_INK, linestyle="--", linewidth=1, label="uniform")
    ax.step(values, np.arange(1, n + 1) / n, where="post", color=_BLUE, label="measured")
    ax.set(xlabel="cdf at the true value", ylabel="share of rows", xlim=(0, 1), ylim=(0, 1))
    return _finish(ax)


def set_sizes(result: PredictionSets, *, ax: Axes | None = None) -> Axes:
    """Draw the share of rows at each set size.

    Args:
        result: What `predict` returned.
        ax: Where to draw; a new figure by default.

    Returns:
        The axes.
    """
    measure(result, PredictionSets, "plots.set_sizes")
    ax, sizes = _axes(ax), np.asarray(result.sizes)
    step = sizes.max() // 50 + 1
    shares = np.bincount(sizes // step) / len(sizes)
    ax.bar(np.arange(len(shares)) * step + (step - 1) / 2, shares, 0.9 * step, color=_BLUE)
    ax.axvline(sizes.mean(), color=_INK, linestyle="--", label=f"mean {sizes.mean():.3g}")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.set(xlabel="labels in the set", ylabel="share of rows")
    return _finish(ax)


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
    p_values = np.sort(np.asarray(calibrator.p_values(y_pred, y_true, **rows)), axis=None)
    ax, n, alphas = _axes(ax), len(y_true), np.arange(1, 100) / 100
    covered = 1 - np.searchsorted(p_values, alphas.astype(p_values.dtype), "right") / len(p_values)
    behind = measure(calibrator.predict(y_pred, **rows)).calibration_size(y_true, calibrator.alpha)
    laws = (count_distribution(n, alpha, behind) for alpha in alphas)
    counts = np.arange(n + 1)
    band = np.array([np.searchsorted(law.pmf(counts).cumsum(), [0.025, 0.975]) for law in laws]) / n
    ax.fill_between(alphas, *band.T, color=_BLUE, alpha=0.2, linewidth=0, label="95% band")
    ax.plot(alphas, 1 - alphas, color=_INK, linestyle="--", linewidth=1, label="target")
    ax.plot(alphas, covered, color=_BLUE, label="measured")
    ax.set(xlabel="alpha", ylabel="coverage", xlim=(0, 1), ylim=(0, 1))
    return _finish(ax)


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
    measures = measure(result, caller="plots.coverage_by")
    kind = "classes" if groups is None else "groups"
    labels = measures.true_classes(y_true) if groups is None else read_groups(groups, len(result))
    if labels is None:
        raise ValueError("Only sets have classes. Pass groups.")
    parts = tabulate(measures.covered(y_true), labels)
    ax, shown = _axes(ax), worst_first(parts)[:_LABELS_SHOWN]
    places, (low, high) = np.arange(len(shown)), np.transpose([p.interval() for _, p in shown])
    short = high < 1 - (1 if result.alpha is None else result.alpha)
    colours = np.where(short, _RED, _BLUE).tolist()
    ax.hlines(places, low, high, colors=colours, alpha=0.5)
    ax.scatter([part.rate for _, part in shown], places, 18, colours, zorder=3)
    names = [f"{shorten(str(key), 28)} ({part.n:,})" for key, part in shown]
    ax.set_yticks(places, names, fontsize="small", parse_math=False)
    if result.alpha is not None:
        ax.axvline(1 - result.alpha, color=_INK, linestyle="--", linewidth=1, label="target")
    which = f"worst {len(shown)} of {len(parts)} {kind}" if len(shown) < len(parts) else kind
    ax.set(xlabel="coverage", ylabel=f"{which} (rows)", ylim=(len(shown) - 0.5, -0.5))
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    return _finish(ax)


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
    ax = _axes(ax)
    ax.plot(1 - accepted, 1 - risks, color=_BLUE, marker="." if len(risks) < 30 else None)
    if threshold is not None and (passed := np.count_nonzero(thresholds >= threshold)):
        point = 1 - accepted[passed - 1], 1 - risks[passed - 1]
        ax.scatter(*point, color=_RED, zorder=3, label=f"threshold {threshold:.3g}")
    ax.set(xlabel="share rejected", ylabel="accuracy of the accepted rows", xlim=(-0.02, 1))
    for axis in ax.xaxis, ax.yaxis:
        axis.set_major_formatter(PercentFormatter(1))
    return _finish(ax)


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
    ax, totals = _axes(ax), np.append(0, np.cumsum(flags))
    if not ax.lines:
        ax.axhline(1 - alpha, color=_INK, linestyle="--", linewidth=1, label="target")
    rates = (totals[window:] - totals[:-window]) / window
    ax.plot(
        np.arange(window, len(totals)), rates, label=f"{label or 'overall'}: {flags.mean():.1%}"
    )
    ax.set(xlabel="row", ylabel=f"coverage of the last {window} rows")
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    return _finish(ax)


def boxes(result: Boxes, y_true: ArrayLike | None = None, *, ax: Axes | None = None) -> Axes:
    """Draw outer, inner and true boxes, in image coordinates. Call `ax.imshow` first.

    Args:
        result: What `predict` returned.
        y_true: The true boxes.
        ax: Where to draw; a new figure by default.

    Returns:
        The axes.
    """
    names = measure(result, Boxes, "plots.boxes").basis.output_names
    ax = _axes(ax)
    kinds: list[tuple[str, Array, str, Any]] = [
        ("outer", np.asarray(result.outer), _BLUE, "-"),
        ("inner", np.asarray(result.inner), _GREEN, "-"),
    ]
    if y_true is not None:
        true, hit = np.asarray(comparable(y_true, names, result.outer)[0]), result.contains(y_true)
        kinds += [("true", true[hit], _INK, "--"), ("missed", true[~hit], _RED, "--")]
    if not ax.images:
        corners = np.concatenate([drawn for _, drawn, _, _ in kinds]).reshape(-1, 2)
        ax.update_datalim(corners[np.isfinite(corners).all(axis=1)])
        ax.autoscale_view()
        ax.set(aspect="equal", xlim=ax.get_xlim(), ylim=sorted(ax.get_ylim(), reverse=True))
    (left, right), (top, bottom) = sorted(ax.get_xlim()), sorted(ax.get_ylim())
    for name, drawn, colour, style in kinds:
        real = drawn[(drawn[:, :2] <= drawn[:, 2:]).all(axis=1)]
        clipped = np.clip(real, [left, top] * 2, [right, bottom] * 2)
        label = name + " (infinite)" * bool(np.isinf(real).any())
        for index, (x1, y1, x2, y2) in enumerate(clipped):
            look = {"edgecolor": colour, "linestyle": style, "label": None if index else label}
            ax.add_patch(Rectangle((x1, y1), x2 - x1, y2 - y1, fill=False, clip_on=False, **look))
    return _finish(ax)


def _require_distributions(given: Distributions) -> Distributions:
    if not isinstance(given, Distributions):
        raise TypeError(f"Pass what predict_distribution returns, not {type(given).__name__}.")
    if not len(given):
        raise ValueError("The result has no rows, so there is nothing to draw.")
    return given


def _axes(ax: Axes | None) -> Axes:
    return plt.subplots(layout="constrained")[1] if ax is None else ax


def _finish(ax: Axes) -> Axes:
    ax.spines[["top", "right"]].set_visible(False)
    if ax.get_legend_handles_labels()[0]:
        # Above the axes, where it hides no data.
        legend = ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, frameon=False)
        for text in legend.get_texts():
            text.set_parse_math(False)
    return ax
