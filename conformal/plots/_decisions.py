"""Pictures of calibrated probabilities and of drift."""

import numpy as np
from matplotlib.axes import Axes

from conformal._reports.rates import binned_outcomes
from conformal._results.coverage import Coverage
from conformal._results.probabilities import Probabilities
from conformal._typing import ArrayLike
from conformal.calibrators import DriftMonitor
from conformal.plots._canvas import BLUE, INK, RED, axes_or_new, finish


def reliability(
    result: Probabilities, y_true: ArrayLike, *, bins: int = 10, ax: Axes | None = None
) -> Axes:
    """Draw how often a class came true, against the probability that it was given.

    Args:
        result: What `VennAbers.predict` returned. Of K classes, each row's likeliest is drawn.
        y_true: The true labels.
        bins: How many groups of about equal size to make.
        ax: Where to draw; a new figure by default.

    Returns:
        The axes. Calibrated probabilities lie on the diagonal, within their 95% intervals.
    """
    if not isinstance(result, Probabilities):
        raise TypeError(f"Pass what VennAbers.predict returns, not {type(result).__name__}.")
    if not len(result) or bins < 1:
        raise ValueError("There is nothing to draw. Pass some rows, and one bin or more.")
    chance, came_true, own = binned_outcomes(*result.__conformal_outcomes__(y_true), bins)
    counts, hits = np.bincount(own), np.bincount(own, came_true).astype(int)
    given = np.bincount(own, chance) / counts
    ends = [Coverage(*pair).interval() for pair in zip(hits, counts, strict=True)]
    ax = axes_or_new(ax)
    ax.plot([0, 1], [0, 1], color=INK, linestyle="--", linewidth=1, label="calibrated")
    ax.plot(given, hits / counts, "o-", color=BLUE, label="measured", clip_on=False)
    ax.vlines(given, *np.transpose(ends), color=BLUE, alpha=0.5, label="95% interval")
    ax.set(xlabel="probability given", ylabel="share that came true", xlim=(0, 1), ylim=(0, 1))
    return finish(ax)


def drift(monitor: DriftMonitor, *, ax: Axes | None = None) -> Axes:
    """Draw the evidence for a change along the stream, and the alarm.

    Args:
        monitor: One that has been updated.
        ax: Where to draw; a new figure by default.

    Returns:
        The axes. Far above the alarm's level, their scale is logarithmic.
    """
    if not isinstance(monitor, DriftMonitor):
        raise TypeError(f"Pass a DriftMonitor, not {type(monitor).__name__}.")
    evidence, ax, level = monitor.log_evidence_, axes_or_new(ax), -np.log(monitor.false_alarm)
    ax.plot(evidence, color=BLUE, label="evidence")
    ax.axhline(level, color=INK, linestyle="--", linewidth=1, label="alarm level")
    if monitor.alarm_at_ is not None:
        ax.axvline(monitor.alarm_at_, color=RED, label=f"alarm at row {monitor.alarm_at_}")
    if evidence.max(initial=0) > 10 * level:
        ax.set_yscale("symlog", linthresh=10, linscale=2)
    ax.set(xlabel="row", ylabel="log evidence for a change")
    return finish(ax)
