"""Pictures of the results themselves."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator, PercentFormatter

from conformal._arrays import as_columns, to_numpy
from conformal._inputs.containers import as_array, as_column
from conformal._inputs.objects import BoxFormat, Objects, corners
from conformal._results.base import measure
from conformal._results.boxes import Boxes
from conformal._results.ends import comparable
from conformal._results.intervals import Intervals
from conformal._results.sets import PredictionSets
from conformal._typing import Array, ArrayLike
from conformal.calibrators._detection.matching import lie_within
from conformal.plots._canvas import BLUE, GREEN, INK, RED, axes_or_new, finish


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
    ax = axes_or_new(ax)
    lower, upper = (as_columns(to_numpy(end))[:, output] for end in (result.lower, result.upper))
    ends = np.ma.masked_invalid([lower, upper])
    if x is None:
        places = np.argsort(np.argsort(ends.mean(axis=0).filled(np.inf), kind="stable"))
        ax.set_xlabel("row, in order of the interval's centre")
    else:
        places = as_column(as_array(x, "x"), "x", len(result))
        ax.set_xlabel(str(getattr(x, "name", None) or ""), parse_math=False)
    y = np.empty(0)
    if y_true is not None:
        y = as_columns(to_numpy(comparable(y_true, names, result.lower)[0]))[:, output]
    shown = np.concatenate([ends.compressed(), y])
    low, high = (shown.min(), shown.max()) if len(shown) else (0.0, 1.0)
    margin = 0.06 * (high - low) or 1.0
    bottom, top = low - margin, high + margin
    width = float(np.clip(250 / len(result), 0.5, 4))
    unbounded, empty = np.isinf(lower) | np.isinf(upper), lower > upper
    for rows, colour, label in (~unbounded, BLUE, "interval"), (unbounded, "0.45", "infinite"):
        if (rows := rows & ~empty).any():
            start, stop = np.clip([lower[rows], upper[rows]], bottom, top)
            ax.vlines(
                places[rows], start, stop, colors=colour, alpha=0.4, linewidth=width, label=label
            )
    if empty.any():
        at = np.full(empty.sum(), low - margin / 2)
        ax.scatter(places[empty], at, marker="^", color=GREEN, s=14, label="empty")
    if y_true is not None:
        inside = as_columns(to_numpy(result.contains(y_true)))[:, output]
        label = f"covered ({inside.mean():.1%})"
        ax.scatter(places[inside], y[inside], s=3 * width, color=INK, label=label, zorder=3)
        ax.scatter(places[~inside], y[~inside], 16, RED, marker="x", label="missed", zorder=3)
    ax.set(ylim=(bottom, top), ylabel="y")
    return finish(ax)


def set_sizes(result: PredictionSets, *, ax: Axes | None = None) -> Axes:
    """Draw the share of rows at each set size.

    Args:
        result: What `predict` returned.
        ax: Where to draw; a new figure by default.

    Returns:
        The axes.
    """
    sizes = measure(result, PredictionSets, "plots.set_sizes").sizes()
    ax = axes_or_new(ax)
    step = sizes.max() // 50 + 1
    shares = np.bincount(sizes // step) / len(sizes)
    ax.bar(np.arange(len(shares)) * step + (step - 1) / 2, shares, 0.9 * step, color=BLUE)
    ax.axvline(sizes.mean(), color=INK, linestyle="--", label=f"mean {sizes.mean():.3g}")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.set(xlabel="labels in the set", ylabel="share of rows")
    return finish(ax)


def boxes(
    result: Boxes | Mapping[str, Any],
    y_true: ArrayLike | None = None,
    *,
    box_format: BoxFormat = "xyxy",
    true_box_format: BoxFormat | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw outer, inner or kept, and true boxes, in image coordinates. Call `ax.imshow` first.

    Args:
        result: What `predict` returned; from a `DetectionCalibrator`, the dict of one image.
        y_true: The true boxes, or that image's dict of them.
        box_format: That of the `DetectionCalibrator`.
        true_box_format: Likewise.
        ax: Where to draw; a new figure by default.

    Returns:
        The axes.
    """
    true = hit = None
    if isinstance(result, Mapping):
        if "outer" not in result:
            raise ValueError('This dict has no "outer". Pass one of those that predict returns.')
        kept = Objects.read(result, "result", box_format)
        outer, second = corners(result["outer"], "outer", box_format), ("kept", kept.boxes)
        if y_true is not None:
            objects = Objects.read_true(y_true, "y_true", true_box_format or box_format)
            true, hit = objects.boxes, lie_within(objects, kept._replace(boxes=outer))
    else:
        names = measure(result, Boxes, "plots.boxes").basis.output_names
        outer, second = to_numpy(result.outer), ("inner", to_numpy(result.inner))
        if y_true is not None:
            true = to_numpy(comparable(y_true, names, result.outer)[0])
            hit = to_numpy(result.contains(y_true))
    ax = axes_or_new(ax)
    kinds: list[tuple[str, Array, str, Any]] = [("outer", outer, BLUE, "-"), (*second, GREEN, "-")]
    if true is not None and hit is not None:
        kinds += [("true", true[hit], INK, "--"), ("missed", true[~hit], RED, "--")]
    if not ax.images:
        points = np.concatenate([drawn for _, drawn, _, _ in kinds]).reshape(-1, 2)
        ax.update_datalim(points[np.isfinite(points).all(axis=1)])
        ax.autoscale_view()
        ax.set(aspect="equal", xlim=ax.get_xlim(), ylim=sorted(ax.get_ylim(), reverse=True))
    (left, right), (top, bottom) = sorted(ax.get_xlim()), sorted(ax.get_ylim())
    for name, drawn, colour, style in kinds:
        real = drawn[(drawn[:, :2] <= drawn[:, 2:]).all(axis=1)]
        clipped = np.clip(real, [left, top] * 2, [right, bottom] * 2)
        label = f"{name} (infinite)" if np.isinf(real).any() else name
        for index, (x1, y1, x2, y2) in enumerate(clipped):
            look = {"edgecolor": colour, "linestyle": style, "label": None if index else label}
            ax.add_patch(Rectangle((x1, y1), x2 - x1, y2 - y1, fill=False, clip_on=False, **look))
    return finish(ax)
