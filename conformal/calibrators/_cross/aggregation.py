"""Combines the folds' verdicts on new rows, without a matrix of calibration by test rows."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from conformal._arrays import as_columns, to_numpy
from conformal._inputs.batch import Batch, Block
from conformal._results.base import Result
from conformal._results.basis import Basis
from conformal._stats.ranks import Target
from conformal._stats.search import first_true
from conformal._tasks.intervals import IntervalTask
from conformal._tasks.sets import SetTask
from conformal._tasks.task import Task
from conformal._typing import Array


class Folds:
    """Out-of-fold scores, with each component in descending order within each fold.

    A block of new rows holds each of them once for every fold, fold by fold.
    """

    def __init__(self, scores: Array, codes: Array) -> None:
        columns = as_columns(scores).T
        self._scores = np.stack([c[np.lexsort((-c, codes))] for c in columns], axis=1)
        self._sizes = np.bincount(codes)
        self._starts = np.cumsum(self._sizes) - self._sizes
        self._n, self._n_folds = len(scores), len(self._sizes)
        self._few_folds = self._n_folds**2 <= 4 * self._n

    def floats_a_row(self, task: Task[Any]) -> int:
        """How much is held at once for one new row."""
        width = max(math.prod(task.schema.row_shape), task.n_components)
        expands = isinstance(task, IntervalTask) and not self._few_folds
        return width * (self._n if expands else self._n_folds)

    def result(
        self, task: Task[Any], batch: Batch, blocks: Iterable[Block], target: Target, looser: Any
    ) -> Result:
        """Return the result at one level. Sets hold those of a `looser` level, if one is given."""
        # A label stays if at least this many calibration rows look as strange as it does.
        votes, basis = self._n + 1 - target.rank(self._n), Basis(target.alpha, self._n)
        with np.errstate(all="ignore"):
            if isinstance(task, SetTask):
                mask = np.empty((batch.n_rows, len(task.classes)), bool)
                is_nan = np.empty(batch.n_rows, bool)
                for block in blocks:
                    mask[block.rows], is_nan[block.rows] = self._sets(task, block, votes)
                if looser is not None:
                    mask |= to_numpy(looser.mask)
                return task.wrap(batch, mask, is_nan, basis)
            assert isinstance(task, IntervalTask)
            ends = np.empty((2, batch.n_rows, task.n_outputs))
            for block in blocks:
                for side, output in np.ndindex(2, task.n_outputs):
                    ends[side, block.rows, output] = self._end(task, block, votes, side, output)
        lower, upper = ends.reshape(2, batch.n_rows, *task.schema.target_shape)
        return task.wrap(batch, task.domain.narrow(lower, upper), basis)

    def _sets(self, task: SetTask, block: Block, votes: int) -> tuple[Array, Array]:
        scores, widen = task.score_all(block), task.widener(block)
        n_rows = len(scores) // self._n_folds
        starts, sizes = (a.repeat(n_rows)[:, None] for a in (self._starts, self._sizes))
        as_strange = first_true(
            lambda count: widen(self._scores[starts + np.minimum(count, sizes - 1), 0]) < scores,
            np.zeros(scores.shape, np.intp),
            sizes,
        )
        by_fold = (self._n_folds, n_rows, -1)
        mask = as_strange.reshape(by_fold).sum(axis=0) >= votes
        mean_scores = scores.reshape(by_fold).mean(axis=0)
        if not task.options.allow_empty:
            empty = np.flatnonzero(~mask.any(axis=1))
            mask[empty, mean_scores[empty].argmin(axis=1)] = True
        return mask, np.isnan(scores).reshape(by_fold).any(axis=(0, 2))

    def _end(self, task: IntervalTask, block: Block, votes: int, side: int, output: int) -> Array:
        """Return the votes-th outermost of the ends that the calibration rows' scores give."""
        sign, n_rows = 2 * side - 1, len(block.y_pred) // self._n_folds
        if not votes:
            return sign * np.inf

        def reach(folds: Array, places: Array) -> Array:
            """How far out each new row's end lies, by the score at a place in a fold."""
            folds, places, rows = np.broadcast_arrays(folds, places, np.arange(n_rows))
            inside = places < self._sizes[folds]
            thresholds = self._scores[(self._starts[folds] + places * inside).ravel()]
            ends = task.ends(block.take((folds * n_rows + rows).ravel()), thresholds)[side]
            return np.where(inside, sign * as_columns(ends)[:, output].reshape(rows.shape), -np.inf)

        if self._few_folds:
            return sign * _nth_largest(reach, self._n_folds, n_rows, votes)
        folds = np.arange(self._n_folds).repeat(self._sizes)
        every = reach(folds[:, None], (np.arange(self._n) - self._starts[folds])[:, None])
        return sign * np.partition(every, self._n - votes, axis=0)[self._n - votes]


def _nth_largest(
    value_at: Callable[[Array, Array], Array], n_lists: int, n_rows: int, nth: int
) -> Array:
    """Select across descending lists, for many rows at once, in O(lists x log nth) look-ups.

    Look `stride` places ahead in each list. The list that is highest there holds, up to that
    place, only values that come before the answer, so they are skipped together.
    """
    lists, rows = np.arange(n_lists)[:, None], np.arange(n_rows)
    skipped = np.zeros((n_lists, n_rows), np.intp)
    to_skip = nth - 1
    while to_skip:
        stride = max(1, to_skip // (2 * n_lists))
        ahead = value_at(lists, skipped + stride - 1)
        while to_skip >= stride + (n_lists - 1) * (stride - 1):
            highest = ahead.argmax(axis=0)
            skipped[highest, rows] += stride
            ahead[highest, rows] = value_at(highest, skipped[highest, rows] + stride - 1)
            to_skip -= stride
    return value_at(lists, skipped).max(axis=0)
