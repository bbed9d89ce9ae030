"""Pictures of calibrated probabilities, of filtered lists and of drift."""

import warnings

import numpy as np
from matplotlib.axes import Axes

from conformal._errors import ConformalWarning
from conformal._reports.rates import binned_outcomes
from conformal._results.coverage import Coverage
from conformal._results.probabilities import Probabilities
from conformal._typing import ArrayLike
from conformal.calibrators import DriftMonitor, ListFilter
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


def share_kept(
    list_filter: ListFilter,
    scores: ArrayLike,
    is_true: ArrayLike,
    *,
    groups: ArrayLike | None = None,
    ids: ArrayLike | None = None,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the share of items that a filter keeps, against the share of lists promised to be right.

    The filter's options are fitted to these lists at each level, and it is not changed. To compare
    scores or options, draw on the same axes again.

    Args:
        list_filter: One with the options to draw. A dot marks its own alpha.
        scores: As for its `fit`.
        is_true: Likewise.
        groups: Likewise.
        ids: Likewise.
        label: The line's name in the legend.
        ax: Where to draw; a new figure by default.

    Returns:
        The axes.
    """
    if not isinstance(list_filter, ListFilter):
        raise TypeError(f"Pass a ListFilter, not {type(list_filter).__name__}.")
    options, shares = list_filter.__conformal_core__().options, []
    alphas = np.union1d(np.linspace(0.01, 0.5, 25), [list_filter.alpha])
    with warnings.catch_warnings(action="ignore", category=ConformalWarning):
        for alpha in alphas:  # a level that is too strict is part of the picture
            trial = ListFilter(**options | {"alpha": alpha})
            trial.fit(scores, is_true, groups=groups, ids=ids)
            shares.append(trial.evaluate(scores, is_true, groups=groups, ids=ids).share_kept)
    ax, own = axes_or_new(ax), [int(np.searchsorted(alphas, list_filter.alpha))]
    ax.plot(1 - alphas, np.array(shares), "o-", markevery=own, label=label, clip_on=False)
    ax.set(xlabel="share of lists promised to be right", ylabel="share of items kept", ylim=(0, 1))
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
