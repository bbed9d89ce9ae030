"""Pictures of predictive distributions."""

import numpy as np
from matplotlib.axes import Axes

from conformal._inputs.containers import as_array, as_column
from conformal._results.distributions import Distributions
from conformal._typing import ArrayLike
from conformal.plots._canvas import BLUE, INK, RED, axes_or_new, finish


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
    ax, values, interval = axes_or_new(ax), one.quantile(shares)[0], one.interval(alpha)
    ax.step(np.ma.masked_invalid(values), shares, where="post", color=BLUE)
    if y_true is not None:
        truth = as_column(as_array(y_true, "y_true"), "y_true", len(distributions))[row]
        ax.axvline(float(truth), color=RED, label="true value")
    ends = np.clip(np.asarray(interval)[0], *(limits := ax.get_xlim()))
    ax.axvspan(*ends, color=BLUE, alpha=0.15, linewidth=0, label=f"{1 - alpha:.0%} interval")
    ax.set(xlabel="y", ylabel="chance of a value below y", xlim=limits, ylim=(0, 1))
    return finish(ax)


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
    ax, grid = axes_or_new(ax), np.array([0, 1])
    margin = 1.358 * np.sqrt(1 / n + 1 / distributions.n_calibration)  # Kolmogorov-Smirnov's
    ax.fill_between(
        grid, grid - margin, grid + margin, color=BLUE, alpha=0.2, linewidth=0, label="95% band"
    )
    ax.plot(grid, grid, color=INK, linestyle="--", linewidth=1, label="uniform")
    ax.step(values, np.arange(1, n + 1) / n, where="post", color=BLUE, label="measured")
    ax.set(xlabel="cdf at the true value", ylabel="share of rows", xlim=(0, 1), ylim=(0, 1))
    return finish(ax)


def _require_distributions(given: Distributions) -> Distributions:
    if not isinstance(given, Distributions):
        raise TypeError(f"Pass what predict_distribution returns, not {type(given).__name__}.")
    if not len(given):
        raise ValueError("The result has no rows, so there is nothing to draw.")
    return given
