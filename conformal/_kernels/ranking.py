"""Kernels that find where a class stands in its row, mostly without sorting the row.

A sum of floats depends on its order, and a score that differs in its last bit between `fit` and
`predict` can lose a whole tie. So probabilities are put on a grid on which every sum is exact.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from conformal._arrays import namespace, pick, widest
from conformal._backends import NUMPY, backend_of
from conformal._typing import Array


class Standing(NamedTuple):
    """Where some classes stand in their rows. The arrays broadcast to (rows, classes).

    Attributes:
        mass: The total probability of the strictly more probable classes.
        rank: One plus their number, so that tied classes share a rank.
        p: The class's own probability.
        top: The largest probability of the row.
    """

    mass: Array
    rank: Array
    p: Array
    top: Array


Formula: TypeAlias = Callable[[Standing, Array], Array]

# Rows are first cut down to the classes this many times more probable than their tail's mean.
_SELECTIVITY = 3
# A checked row sums to 1.25 at most, so no class can be above one that has over half of that.
_UNBEATABLE = 0.63
# Below this many classes, or entries, a plain sort beats filtering.
_FEW_CLASSES, _FEW_ENTRIES = 32, 4096


def standing_of(y_pred: Array, labels: Array) -> Standing:
    """Return the standing of one label a row, as (n, 1) columns."""
    backend = backend_of(y_pred, labels)
    xp, p = backend.xp, pick(y_pred, labels)[:, None]
    if not backend.is_numpy:
        above = y_pred > p
        parts = (xp.where(above, part, 0) for part in _split(y_pred))
        coarse, rest, count = backend.row_sums(*parts, backend.asarray(above, int))
        top = widest(xp.max(y_pred, axis=1, keepdims=True))
        return Standing(
            (coarse + rest)[:, None], backend.asarray(1 + count[:, None], float), widest(p), top
        )
    contested = np.flatnonzero(p < _UNBEATABLE)
    rivals = y_pred[contested]
    # By their bits, since a mode that flushes subnormal numbers would tie them, and lower a rank.
    bits = np.dtype(y_pred.dtype.str.replace("f", "i"))
    above, counts = _select(rivals, rivals.view(bits) > np.abs(p[contested]).view(bits))[1:]
    above, beaten = _on_grid(above), contested[counts > 0]
    starts = (counts.cumsum() - counts)[counts > 0]
    standing = Standing(np.zeros(p.shape), np.ones(p.shape), _on_grid(p), _on_grid(p))
    standing.rank[contested, 0] += counts
    standing.mass[beaten, 0] = np.add.reduceat(above, starts)
    standing.top[beaten, 0] = np.maximum.reduceat(above, starts)
    return standing


def standing_of_all(y_pred: Array) -> Standing:
    """Return the standing of every class, as (n, K) arrays."""
    backend = backend_of(y_pred)
    xp = backend.xp
    order = xp.argsort(-y_pred, axis=1)
    ordered = xp.take_along_axis(y_pred, order, axis=1)
    places = backend.arange(y_pred.shape[1])
    starts_tie = xp.where(ordered != xp.roll(ordered, 1, axis=1), places, 0)
    n_above = backend.unsort(backend.running_max(starts_tie), order)
    parts = (_on_grid(ordered),) if backend.is_numpy else _split(ordered)
    p = _on_grid(y_pred) if backend.is_numpy else widest(y_pred)
    mass = sum(part.cumsum(axis=1) - part for part in parts)
    top = xp.max(p, axis=1, keepdims=True)
    rank = backend.asarray(n_above + 1, float)
    return Standing(xp.take_along_axis(mass, n_above, axis=1), rank, p, top)


def sets(formula: Formula, y_pred: Array, threshold: Array, u: Array) -> Array | None:
    """Return the mask of scores at or below the threshold, which is {p >= a cut-off}.

    Ties need no care: the first of a tie has the score of them all, and the cut-off that it sets
    then admits the rest.
    """
    if not (backend := backend_of(y_pred)).is_numpy:
        return backend.ranked_sets(lambda *a: formula(Standing(*a[:4]), a[4]), y_pred, threshold, u)
    n_classes = y_pred.shape[1]
    if n_classes <= _FEW_CLASSES or y_pred.size <= _FEW_ENTRIES:
        return _sets_of_few(formula, y_pred, threshold, u)

    # A set is often decided by the top class alone, and mostly by the leading few.
    top = NUMPY.pick(y_pred, y_pred.argmax(axis=1))[:, None]
    decided = formula(Standing(_on_grid(top), 2.0, 0.0, _on_grid(top)), u) > threshold
    floor = np.where(decided, top, _SELECTIVITY * (1 - top) / n_classes)
    mask = y_pred >= np.clip(floor, np.finfo(y_pred.dtype).tiny, top)
    where, values, counts = _select(y_pred, mask)
    cut_off, size = _cut_off(formula, _padded(values, counts), threshold, u)
    mask.ravel()[where] = values >= cut_off.repeat(counts)
    if len(rows := np.flatnonzero(size > counts)):
        rest = y_pred[rows]
        ordered = np.sort(rest, axis=1)[:, ::-1]
        cut_off, _ = _cut_off(formula, ordered, _rows(threshold, rows), _rows(u, rows))
        mask[rows] = rest >= cut_off[:, None]
    return mask


def _sets_of_few(formula: Formula, y_pred: Array, threshold: Array, u: Array) -> Array:
    """Sort, and score place by place: the fewest calls, where their overhead is the cost."""
    ordered = np.sort(y_pred, axis=1)[:, ::-1]
    for leaders in ordered[:, : 2 * _FEW_CLASSES], ordered:
        p = _on_grid(leaders)
        standing = Standing(p.cumsum(axis=1) - p, np.arange(1.0, p.shape[1] + 1), p, p[:, :1])
        passes = formula(standing, u) <= threshold
        if leaders.shape == ordered.shape or not np.count_nonzero(passes[:, -1]):
            break
    return y_pred >= np.minimum.reduce(leaders, 1, keepdims=True, where=passes, initial=np.inf)


def _cut_off(formula: Formula, leaders: Array, threshold: Array, u: Array) -> tuple[Array, Array]:
    """Return the cut-off among each row's largest values, and how many places pass.

    A zero after the last value gives the least that any later class could score. If it passes
    too, the set may go on.
    """
    n_rows, width = leaders.shape
    stride = math.isqrt(width)
    p = np.zeros((n_rows, (width // stride + 1) * stride))
    p[:, :width] = leaders
    p = _on_grid(p, out=p)

    def passing(masses: Array, first_rank: Array, p_there: Array, step: int) -> Array:
        ranks = first_rank + np.arange(0.0, step * masses.shape[1], step)
        return (formula(Standing(masses, ranks, p_there, p[:, :1]), u) <= threshold).sum(axis=1)

    # Score the first place of each run of places, and then the one run in which the set ends.
    totals = (p.reshape(-1, stride) @ np.ones(stride)).reshape(n_rows, -1)
    before = totals.cumsum(axis=1) - totals
    last = np.maximum(passing(before, 1, p[:, ::stride], stride) - 1, 0)
    run, skipped = NUMPY.pick(p.reshape(n_rows, -1, stride), last), stride * last
    masses = NUMPY.pick(before, last)[:, None] + run.cumsum(axis=1) - run
    size = skipped + passing(masses, 1 + skipped[:, None], run, 1)
    return np.where(size, NUMPY.pick(leaders, np.minimum(size, width) - 1), np.inf), size


def _select(y_pred: Array, mask: Array) -> tuple[Array, Array, Array]:
    """Return the flat positions of a sparse mask, the values there, and their number a row."""
    where = np.flatnonzero(mask)
    row_starts = np.searchsorted(where, np.arange(0, mask.size + 1, mask.shape[1]))
    return where, y_pred.take(where), row_starts[1:] - row_starts[:-1]


def _padded(values: Array, counts: Array) -> Array:
    """Return ragged rows in descending order, filled up with zeros."""
    rows = np.zeros((len(counts), counts.max()), values.dtype)
    rows[np.arange(rows.shape[1]) < counts[:, None]] = values
    rows.sort(axis=1)
    return rows[:, ::-1]


def _rows(values: Array, rows: Array) -> Array:
    """Select rows of a column, unless it is one value for them all."""
    return values[rows] if np.size(values) > 1 else values


def _on_grid(p: Array, out: Array = None) -> Array:
    """Round to multiples of 2**-52, whose sums below 2 are exact in float64."""
    grid = np.add(p, 1.0, out=out, dtype=float)
    grid -= 1.0
    return grid


def _split(p: Array) -> tuple[Array, Array]:
    """Return a part whose sums are exact in float32, and a rest too small for its to matter."""
    coarse = namespace(p).round(widest(p) * 2.0**22) * 2.0**-22
    return coarse, widest(p) - coarse
