"""The picture of a region for several outputs."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from conformal._arrays import as_columns, to_numpy
from conformal._results.base import measure
from conformal._results.ellipsoids import Ellipsoids
from conformal._results.ends import comparable
from conformal._results.intervals import Intervals
from conformal._typing import ArrayLike
from conformal.plots._canvas import INK, RED, axes_or_new, finish


def region(
    result: Intervals | Ellipsoids,
    y_true: ArrayLike | None = None,
    *,
    outputs: tuple[int, int] = (0, 1),
    ax: Axes | None = None,
) -> Axes:
    """Draw a box or an ellipse for two outputs, with every row's prediction moved to zero.

    Args:
        result: What `JointCalibrator.predict` returned. The first row's region is drawn.
        y_true: The true values, to draw each row's error. With more than two outputs, a point
            inside the outline may be missed in another.
        outputs: The positions of the two to draw.
        ax: Where to draw; a new figure by default.

    Returns:
        The axes.
    """
    if not isinstance(result, Intervals | Ellipsoids):
        raise TypeError(f"Pass what JointCalibrator.predict returns, not {type(result).__name__}.")
    names, pair = measure(result).basis.output_names, list(outputs)
    lower, upper = as_columns(to_numpy(result.lower)), as_columns(to_numpy(result.upper))
    if len(set(pair)) != 2 or not set(pair) <= set(range(lower.shape[1])):
        raise ValueError(f"outputs={outputs} must be two of the {lower.shape[1]} outputs, from 0.")
    if not np.isfinite(upper - lower).all():
        raise ValueError("The regions are infinite. Calibrate on more rows, or raise alpha.")
    if isinstance(result, Ellipsoids):
        angles, shape = np.linspace(0, 2 * np.pi, 200), "ellipsoid"
        root = np.linalg.cholesky(result.covariance[np.ix_(pair, pair)])
        outline = result.radius * root @ [np.cos(angles), np.sin(angles)]
    else:
        corners, shape = np.array([[1, 1, -1, -1, 1], [1, -1, -1, 1, 1]]), "box"
        outline = (upper - lower)[0, pair, None] / 2 * corners
    ax = axes_or_new(ax)
    ax.plot(*outline, label=shape)
    if y_true is not None:
        errors = (to_numpy(comparable(y_true, names, lower)[0]) - (lower + upper) / 2)[:, pair]
        inside = as_columns(to_numpy(result.contains(y_true))).all(axis=1)
        x, y = errors.T
        ax.scatter(x[inside], y[inside], s=6, color=INK, label=f"covered ({inside.mean():.1%})")
        ax.scatter(x[~inside], y[~inside], s=16, color=RED, marker="x", label="missed")
    ax.set_xlabel(_error_in(names[1], pair[0]), parse_math=False)
    ax.set_ylabel(_error_in(names[1], pair[1]), parse_math=False)
    return finish(ax)


def _error_in(names: Sequence[object] | None, at: int) -> str:
    name = names[at] if names else at
    return f"error in {name}" if isinstance(name, str) else f"error in output {name}"
