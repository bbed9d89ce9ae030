"""A score that rises with y, as a map between values and scores in both directions."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from conformal._arrays import as_columns, sample_rows, widest
from conformal._inputs.batch import Batch, Block
from conformal._tasks.intervals import IntervalTask
from conformal._tasks.task import Task
from conformal._typing import Array

# The most times that a step of one rounding is doubled.
_DOUBLINGS = 16


class Signed(NamedTuple):
    """`sign` times the last of a task's components, which rises with y."""

    task: IntervalTask
    sign: int

    @classmethod
    def of(cls, task: Task[Any], scores: Array, batch: Batch) -> "Signed":
        """Find which way the score runs, from the calibration scores and some new rows."""
        if isinstance(task, IntervalTask) and not task.schema.target_shape:
            block = batch.block(sample_rows(batch.n_rows)) if batch.n_rows else None
            for sign in (+1, -1):
                if _runs(task, sign, as_columns(scores), block):
                    return cls(_without_domain(task, block), sign)
        raise ValueError(
            f"predict_distribution needs one output, and a score that only rises or only falls "
            f'with y, which {task.score!r} is not. Use "difference", "scaled_difference" or '
            '"log_difference"; with a score of your own, leave side out.'
        )

    def rising(self, scores: Array) -> Array:
        return self.sign * as_columns(scores)[:, -1]

    def score(self, block: Block, y: Array) -> Array:
        """Return the rising score. A value too small to have one lies below all others."""
        scores = self.rising(self.task.components(block, self.task.domain.nearest(widest(y))))
        return np.where(np.isnan(scores), -np.inf, scores)

    def value(self, block: Block, rising: Array) -> Array:
        """Return the value at which each row has its rising score."""
        thresholds = np.repeat(self.sign * rising[:, None], self.task.n_components, axis=1)
        return self.task.ends(block, thresholds)[self.sign > 0]

    def outer_value(self, block: Block, rising: Array, side: int) -> Array:
        """Return `value`, rounded down or up, so that a value with that very score is inside."""
        values = self.value(block, rising)
        if side == self.sign or self.task.domain.integer:
            return values
        size = np.abs(values) + np.abs(as_columns(widest(block.y_pred))).max(axis=1)
        for step in side * np.finfo(float).eps * 2.0 ** np.arange(_DOUBLINGS):
            is_short = np.isfinite(values) & (side * (self.score(block, values) - rising) <= 0)
            if not is_short.any():
                break
            values = np.where(is_short, values + step * size, values)
        return values


def _runs(task: IntervalTask, sign: int, scores: Array, block: Block | None) -> bool:
    if task.tails:
        # A search takes the score for a V, and loses all precision on one that has no bottom.
        if block is not None and _is_searched(task, block):
            return False
        is_one_score = len(task.tails) == 1 or np.allclose(scores[:, 0], -scores[:, 1], 1e-9, 0)
        return sign == task.tails[-1] and is_one_score
    if block is None:
        return True
    # Even the lowest score must accept every value on one side.
    ends = task.ends(block, scores.min(axis=0)[None])
    return bool((ends[sign < 0] == task.domain[sign < 0]).all() and (ends[0] <= ends[1]).any())


def _is_searched(task: IntervalTask, block: Block) -> bool:
    """Whether the score has no formula for its ends."""
    return task.score.tail_end(widest(block.y_pred), 0.0, block.u, +1) is None


def _without_domain(task: IntervalTask, block: Block | None) -> IntervalTask:
    """A formula for the ends needs no protection from impossible values, as a search does."""
    if block is None or _is_searched(task, block):
        return task
    return replace(task, options=task.options.model_copy(update={"bounds": None, "integer": False}))
