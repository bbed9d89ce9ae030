"""Tries a user's score on a few calibration rows, and refuses one that would lose coverage."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from conformal._arrays import BLOCK_BYTES, as_columns, pick, read_only, widest
from conformal._inputs.batch import Block
from conformal._tasks.inversion import Curve
from conformal._typing import Array

if TYPE_CHECKING:
    from conformal._tasks.intervals import IntervalTask
    from conformal.scores._base import ClassificationScore, Score

_SAMPLE = 24
# Loose enough for a score that is computed in float32.
_ROUNDING = 1e-5


def telling_rows(scores: Array) -> Array:
    """Return the strangest rows, which are the likeliest to lie apart, and a sample of the rest."""
    columns = as_columns(scores)
    count = min(len(columns), 10 * _SAMPLE)
    strangest = np.argpartition(columns, -count, axis=0)[-count:]
    return np.union1d(strangest, np.arange(count) * len(columns) // count)


def jitter(
    score: "Score", scores: Array, in_other_batches: list[Array], size: Callable[[], Array]
) -> str | None:
    """Return the precision in which batches round a row differently, as a matrix product can.

    A small score may be the difference of large terms, and inherits their rounding. `size` says
    how large those are, for each score.
    """
    if all(np.array_equal(scores, other) for other in in_other_batches):
        return None
    terms = np.maximum(_typical(scores), np.nan_to_num(size(), posinf=0) / 10)

    def agree(tolerance: float) -> bool:
        return all(
            np.isclose(scores, other, tolerance, tolerance * terms).all()
            for other in in_other_batches
        )

    for precision, tolerance in ("float64", 1e-13), ("float32", _ROUNDING):
        if agree(tolerance):
            return precision
    raise ValueError(
        f"The score {score!r} gives a row another value alone than in a batch, which voids the "
        "guarantee. Pass batch statistics as options; for randomness, subclass a score class and "
        "use its noise u."
    )


def require_agreeing_shortcuts(
    score: "ClassificationScore",
    block: Block,
    own_scores: Array,
    score_all: Callable[[Block], Array],
) -> None:
    """Check `score_all` against `score`, and `select_labels` against `score_all`, to the bit."""
    selects = _overrides(score, "select_labels")
    if not (selects or _overrides(score, "score_all")):
        return
    every = score_all(block)
    if not np.array_equal(pick(every, block.y_true), own_scores):
        raise ValueError(
            f"score_all of {score!r} disagrees with its score, and even a last bit can lose a "
            "tie. Compute both in the same way, or leave score_all out."
        )
    if not selects:
        return
    # Each row comes several times, for thresholds from its best label's score to its worst's.
    repeats = int(np.clip(BLOCK_BYTES // block.y_pred.nbytes, 2, 8))
    places = np.geomspace(1, every.shape[1], repeats * len(every)).astype(int) - 1
    rows = np.tile(np.arange(len(every)), repeats)
    limits = np.sort(every, axis=1)[rows, places, None]
    y_pred, u = read_only(block.y_pred[rows]), block.u[rows] if score.randomized else block.u
    for threshold in limits, limits[[len(limits) // 2]]:
        mask = score.select_labels(y_pred, threshold, u)
        if mask is not None and not np.array_equal(mask, every[rows] <= threshold):
            raise ValueError(
                f"select_labels of {score!r} does not give the labels that score at or below the "
                "threshold. Mend it; or, for a RankedScore, see that its formula never falls as "
                "mass, rank, p or u rises."
            )


def require_own_values(task: "IntervalTask", block: Block) -> None:
    """Check that each true value lies within the ends for its own score."""
    targets = widest(block.y_true)
    own = task.components(block, targets)
    limit = own + _ROUNDING * (np.abs(own) + _typical(own))
    if task.tails:
        lower, upper = task.ends(block, limit)
    else:
        lower, upper = task.curve(block).searched_ends(limit.reshape(targets.shape))
    if (outside := (targets < lower) | (targets > upper)).any():
        at = tuple(np.argwhere(outside)[0])
        raise _not_an_interval(task.score, targets[at], lower[at], upper[at])


def require_intervals(task: "IntervalTask", block: Block) -> None:
    """Check that the ends hold the sampled values at or below a threshold, and no others."""
    targets = widest(block.y_true)
    own = np.sort(task.components(block, targets), axis=0)
    trials = task.domain.nearest(_trial_values(targets, widest(block.y_pred)))
    scores = np.stack([task.components(block, trial) for trial in trials])
    scores = np.where(np.isnan(scores), np.inf, scores)
    values = trials.reshape(*trials.shape[:2], -1)

    curve = task.curve(block)

    def passes(limit: Array) -> Array:
        return (scores <= limit).reshape(*values.shape[:2], -1, values.shape[2]).all(axis=2)

    for threshold in own[[len(own) // 4, len(own) // 2, len(own) * 9 // 10, -1]]:
        if not np.isfinite(threshold).all():
            continue
        slack = _ROUNDING * (np.abs(threshold) + _typical(own))
        if not task.tails:
            _require_matching_formula(task, block, curve, threshold, slack)
        lower, upper = map(as_columns, task.ends(block, threshold[None]))
        left_out = passes(threshold - slack) & ((values < lower) | (values > upper))
        let_in = ~passes(threshold + slack) & (lower < values) & (values < upper)
        margin = _ROUNDING * np.abs(values)
        let_in &= (values - lower > margin) & (upper - values > margin)
        if (left_out | let_in).any():
            trial, row, output = np.argwhere(left_out | let_in)[0]
            ends = lower[row, output], upper[row, output]
            raise _not_an_interval(task.score, values[trial, row, output], *ends)


def _not_an_interval(score: "Score", y: float, lower: float, upper: float) -> ValueError:
    return ValueError(
        f"The values that {score!r} accepts are not an interval: at one threshold, y={y:.6g} is on "
        f"the wrong side of [{lower:.6g}, {upper:.6g}]. The score must fall and then rise with y, "
        "for each output by itself."
    )


def _require_matching_formula(
    task: "IntervalTask", block: Block, curve: Curve, threshold: Array, slack: Array
) -> None:
    """Each end of `interval` must lie between the searched ends of two nearby thresholds."""
    y_pred, row_shape = widest(block.y_pred), np.shape(block.y_true)[1:]
    limit, slack = threshold.reshape(row_shape)[()], slack.reshape(row_shape)
    given = task.score.interval(y_pred, limit, block.u)
    if given is None:
        return
    narrow, wide = (task.domain.narrow(*curve.searched_ends(limit + s)) for s in (-slack, slack))
    low, high = (np.reshape(end, narrow[0].shape) for end in given)
    # A formula's end may fall a hair short of a whole number that the score accepts.
    hair = 1e-9 * (1 + np.abs(np.nan_to_num([low, high]))) * task.domain.integer
    given = task.domain.narrow(low - hair[0], high + hair[1])
    for end, near, far, sign in zip(given, narrow, wide, (-1, +1), strict=True):
        margin = 1e-9 * np.abs(np.nan_to_num(end))
        wrong = ~((sign * (end - near) >= -margin) | (end == near)) & (narrow[0] < narrow[1])
        # Beyond the search is no fault where the formula's interval is empty, or the score NaN.
        wrong |= (sign * (end - far) > margin) & (wide[0] < wide[1]) & ~np.isnan(curve.raw(end))
        if wrong.any():
            at = tuple(np.argwhere(wrong)[0])
            raise ValueError(
                f"The interval formula of {task.score!r} disagrees with the score: it puts an "
                f"end at {end[at]:.6g} where the score puts it at {far[at]:.6g}. Mend interval=, "
                "or leave it out to have the ends searched for."
            )


def _trial_values(targets: Array, y_pred: Array) -> Array:
    """Return every row's target for every row, and points from each prediction to its target."""
    shifted = [np.roll(targets, shift, axis=0) for shift in range(len(targets))]
    anchors = [y_pred] if y_pred.shape == targets.shape else as_columns(y_pred).T[:4]
    anchors = [np.broadcast_to(anchor.T, targets.T.shape).T for anchor in anchors]
    between = [a + step * (targets - a) for a in anchors for step in (0, 0.25, 0.5, 0.75)]
    # Only values in the range of the real ones: outside it the score need not make sense.
    return np.clip(np.stack(shifted + between), targets.min(axis=0), targets.max(axis=0))


def _overrides(score: "Score", method: str) -> bool:
    """Whether a class defines the method again after the base class."""
    return sum(method in vars(cls) for cls in type(score).__mro__) > 1


def _typical(scores: Array) -> float:
    finite = np.abs(scores[np.isfinite(scores)])
    return float(np.median(finite)) if finite.size else 0.0
