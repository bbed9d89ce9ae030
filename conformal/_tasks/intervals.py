"""Scores real values, and turns thresholds into intervals or boxes.

Two tails, four box sides and d outputs are one mechanism: a row has one score, and one threshold,
for each output of each tail. Lower tails come first.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from conformal._arrays import (
    any_in_row,
    as_columns,
    isnan,
    namespace,
    read_only,
    sample_rows,
    to_numpy,
    where_rows,
    widest,
)
from conformal._backends import backend_of
from conformal._inputs import checks
from conformal._inputs.batch import Batch, Block, Output
from conformal._inputs.containers import Numbers
from conformal._inputs.names import OutputNames
from conformal._inputs.schema import Schema
from conformal._kernels import compiled
from conformal._kernels.rounding import nudge_up
from conformal._results.basis import Basis
from conformal._results.boxes import Boxes
from conformal._results.ends import comparable
from conformal._results.intervals import Intervals
from conformal._tasks import probing
from conformal._tasks.domain import Domain
from conformal._tasks.inversion import Curve
from conformal._tasks.outputs import deliver, refuse_nan, require_result, returned_scores
from conformal._tasks.precision import warn_if_too_coarse
from conformal._tasks.task import PValues, Task
from conformal._tasks.thresholds import Thresholds, ThresholdTable, nested
from conformal._typing import Array, ArrayLike

if TYPE_CHECKING:
    from conformal.scores._base import RegressionScore  # noqa: F401


class IntervalTask(Task["RegressionScore"]):
    @cached_property
    def tails(self) -> tuple[int, ...]:
        """The direction of each tail that has its own threshold; none if they share one."""
        if self.options.side != "both":
            return (+1,) if self.options.side == "upper" else (-1,)
        return (-1, +1) if self.score.has_separate_tails else ()

    @cached_property
    def domain(self) -> Domain:
        return Domain.of(self.options.bounds, self.options.integer)

    @cached_property
    def n_outputs(self) -> int:
        return math.prod(self.schema.target_shape)

    @cached_property
    def n_components(self) -> int:
        return self.n_outputs * max(1, len(self.tails))

    @property
    def shares(self) -> int:
        return len(self.claims[0])

    @cached_property
    def claims(self) -> list[list[int]]:
        """The components that must hold together for each value that `contains` returns."""
        if self.score.input == "box":
            components = [[0], [1], [6], [7]]  # the outer box; the inner one has the rest
        else:
            outputs = range(self.n_outputs)
            components = [list(range(j, self.n_components, self.n_outputs)) for j in outputs]
        return [[c for claim in components for c in claim]] if self.options.joint else components

    def score_truth(self, batch: Batch) -> Array:
        if self._is_compiled:
            scores = compiled.absolute_errors(batch.values, batch.y_true)
            if scores is not None:
                return scores
        return self._apply(self.components, batch, self.scores_shape(0)[1:])

    def plain_scores(self, batch: Batch) -> Array:
        """Return the score's own values, not split into tails."""
        return self._apply(self._score, batch, self.schema.target_shape)

    def predict(self, batch: Batch, thresholds: Thresholds) -> Intervals | Boxes:
        batch, output = thresholds.admit(batch), Output(self.schema.target_shape)
        if batch.rounding:
            self.warn_if_inflated(batch, thresholds)
        ends = self._compiled_ends(batch, thresholds) or batch.collect(
            lambda block: self.ends(block, thresholds.of(block)), output, output
        )
        return self.wrap(batch, ends, thresholds.basis)

    def predict_levels(self, batch: Batch, levels: Sequence[Thresholds]) -> list[Intervals | Boxes]:
        ends = batch.collect(
            lambda block: [end for q in nested(levels, block) for end in self.ends(block, q)],
            *[Output(self.schema.target_shape)] * (2 * len(levels)),
        )
        return [
            self.wrap(batch, ends[2 * at : 2 * at + 2], level.basis)
            for at, level in enumerate(levels)
        ]

    def wrap(self, batch: Batch, ends: Sequence[Array], basis: Basis) -> Intervals | Boxes:
        """Return the result for (lower, upper) ends. Under a trace, bad rows are marked."""
        if not self.score.score_tags.verified:
            refuse_nan(self.score, any_in_row(isnan(ends[0]) | isnan(ends[1])))
        if batch.origin.precision and self.schema.backend_precision is None:
            warn_if_too_coarse(self.schema, batch.origin.precision)
        ends = [batch.deliver(end) for end in ends]
        if batch.traced:
            valid = batch.valid_rows()
            ends = [where_rows(valid, end, np.nan) for end in ends]
        basis = basis._replace(
            joint=self.options.joint,
            output_names=self.schema.output_names(batch.names, batch.order),
            side=None if self.options.side == "both" else self.options.side,
        )
        if self.score.input == "box":
            outer, inner = _swap_bottom_right(*ends)
            return deliver(Boxes, batch, basis, outer=outer, inner=inner)
        return deliver(Intervals, batch, basis, lower=ends[0], upper=ends[1])

    def p_values(self, batch: Batch, p_of: PValues) -> Array:
        if batch.y_true is None:
            raise ValueError("A regression score has a p-value for each real y. Pass y_true.")
        columns = np.arange(self.n_components)[None]

        def of_block(block: Block, y: Array) -> Array:
            nearby = (
                [y]
                if block.rounding is None
                else [y, *map(self.domain.nearest, self._widen(block, y, y))]
            )
            scores = np.fmin.reduce([self.components(block, value) for value in nearby])
            p = np.where(np.isnan(scores), np.nan, p_of(block, scores, columns, None))
            return np.stack([p[:, claim].min(axis=1) for claim in self.claims], axis=1)

        n_claims = len(self.claims)
        return self._apply(of_block, batch, (n_claims,) if n_claims > 1 else ())

    def misses(self, issued: Any, y_true: ArrayLike, n_rows: int) -> Array:
        if self.score.input == "box":
            require_result(issued, Boxes, n_rows)
            ends = _swap_bottom_right(issued.outer, issued.inner)
        else:
            require_result(issued, Intervals, n_rows)
            ends = issued.lower, issued.upper
        y, lower, upper = (
            as_columns(to_numpy(a)) for a in comparable(y_true, self.schema.output_names(), *ends)
        )
        missed = {-1: ~(lower <= y), +1: ~(y <= upper)}
        return np.hstack([missed[tail] for tail in self.tails] or [missed[-1] | missed[+1]])

    def differs(self, first: Any, second: Any) -> Array:
        mine, theirs = (
            np.stack([to_numpy(getattr(result, name)) for name in result.__match_args__], axis=1)
            for result in (first, second)
        )
        with np.errstate(invalid="ignore"):
            width = np.nan_to_num(np.abs(mine[:, [1]] - mine[:, [0]]), posinf=0)
            tolerance = np.where(width > 0, 0.1 * width + 1e-6 * np.abs(mine), 0.01 * np.abs(mine))
            return any_in_row(np.abs(mine - theirs) > tolerance)

    def components(self, block: Block, y_true: Array) -> Array:
        """Return the (rows, components) scores of a block's true values."""
        if not self.tails:
            return as_columns(self._score(block, y_true))
        if not self.score.score_tags.verified:
            self._score(block, y_true)  # checks the shape that it returns
        both = self.score.score_tails(_points(block), read_only(y_true), block.u)
        lower, upper = both or self.curve(block).tails(y_true)
        chosen = [as_columns(upper if sign > 0 else lower) for sign in self.tails]
        return namespace(lower).concat(chosen, axis=1)

    def ends(self, block: Block, threshold: Array) -> tuple[Array, Array]:
        """Return a block's lower and upper ends, for (1 or rows, components) thresholds."""
        y_pred, u, width = _points(block), block.u, self.n_outputs
        threshold = backend_of(y_pred).asarray(threshold, float)
        limits = [
            threshold[:, start : start + width].reshape(-1, *self.schema.target_shape)
            for start in range(0, self.n_components, width)
        ]
        if threshold.shape[0] == 1:
            limits = [limit[0] for limit in limits]  # a user's `interval` then gets a number
        if not self.tails:
            lower, upper = (self.score.tail_end(y_pred, limits[0], u, sign) for sign in (-1, +1))
            if lower is None or upper is None:
                curve = self.curve(block)
                lower, upper = curve.ends(limits[0], lambda q: self.score.interval(y_pred, q, u))
            return self.domain.narrow(*self._widen(block, lower, upper))
        found = {}
        for sign, limit in zip(self.tails, limits, strict=True):
            end = self.score.tail_end(y_pred, limit, u, sign)
            found[sign] = self.curve(block).tail_end(limit, sign) if end is None else end
        some, full_like = found[self.tails[0]], namespace(*found.values()).full_like
        lower, upper = (found[s] if s in found else full_like(some, s * np.inf) for s in (-1, +1))
        return self.domain.narrow(*self._widen(block, lower, upper))

    def curve(self, block: Block) -> Curve:
        """Return a block's score as a function of the true value, to search for its ends."""
        y_pred = _points(block)
        return Curve(
            lambda y: self.score.score(y_pred, y, block.u),
            y_pred,
            (y_pred.shape[0], *self.schema.target_shape),
            centred=self.score.input == "box",
            nearest=self.domain.nearest,
        )

    @cached_property
    def _is_compiled(self) -> bool:
        is_plain = not self.tails and self.domain == Domain.of(None, False)
        return is_plain and self.score.__conformal_is_absolute_error__()

    def _compiled_ends(self, batch: Batch, thresholds: Thresholds) -> list[Array] | None:
        """Go from raw rows to ends in one pass, where all rows have one threshold."""
        if not self._is_compiled or batch.rounding or not isinstance(thresholds, ThresholdTable):
            return None
        if thresholds.groups is not None or type(thresholds.values) is not np.ndarray:
            return None
        return compiled.ends(batch.values, float(nudge_up(thresholds.values[0, 0])))

    def _widen(self, block: Block, lower: Array, upper: Array) -> tuple[Array, Array]:
        """Rounding acts on the values, not on the score, so that is where the allowance goes."""
        if block.rounding is None:
            return lower, upper
        xp = namespace(lower)
        error, size = block.rounding.total, xp.abs(_points(block))
        if self.score.input != "points":
            size = xp.max(as_columns(size), axis=1).reshape(-1, *[1] * (lower.ndim - 1))
        return (
            lower * (1 - error * xp.sign(lower)) - error * size,
            upper * (1 + error * xp.sign(upper)) + error * size,
        )

    def _apply(
        self, function: Callable[[Block, Array], Array], batch: Batch, row_shape: tuple[int, ...]
    ) -> Array:
        xp, rules = batch.backend.xp, self.domain.rules(batch.true_precision)
        rules += [
            r for r in self.score.input_rules() if (r.effect, r.argument) == ("refuse", "y_true")
        ]
        if rules:
            checks.enforce([checks.NOT_FINITE, *rules], batch.y_true, "y_true")

        def scores_of(block: Block) -> list[Array]:
            values = widest(block.y_true)
            if not batch.traced and not xp.isfinite(values).all():
                checks.require_finite(batch.y_true, "y_true")
            return [function(block, values).reshape(values.shape[0], *row_shape)]

        (scores,) = batch.collect(scores_of, Output(row_shape))
        if batch.traced:
            valid = batch.valid_rows() & ~any_in_row(~xp.isfinite(batch.y_true))
            for rule in rules:
                valid &= ~any_in_row(rule.flags(batch.y_true))
            return where_rows(valid, scores, np.nan)
        if batch.n_rows and xp.isnan(xp.min(scores)):
            refuse_nan(self.score, any_in_row(xp.isnan(scores)))
        return scores

    def _score(self, block: Block, y_true: Array) -> Array:
        scores = self.score.score(_points(block), read_only(y_true), block.u)
        return returned_scores(self.score, scores, y_true.shape)

    def _read_truth(self, y_true: ArrayLike, y_pred: Array, names: OutputNames) -> Numbers:
        return self.schema.read_targets(y_true, y_pred, names)

    def _sizes(self, block: Block, threshold: Array) -> Array:
        lower, upper = self.ends(block, threshold)
        return np.maximum(to_numpy(upper - lower), 0)

    def _preparation(self, values: Array) -> tuple[checks.Checks, None]:
        return checks.FINITE, None

    def _observe(self, batch: Batch) -> Schema:
        if not batch.n_rows:
            return replace(self.schema, target_mass=0.0, error_mass=0.0)
        rows = sample_rows(batch.n_rows)
        y, y_pred = (widest(values[rows]) for values in (batch.y_true, batch.values))
        if y_pred.shape == y.shape:
            errors = abs(y - y_pred)
        else:
            errors = abs(as_columns(y)[:, :, None] - as_columns(y_pred)[:, None])
            errors = namespace(errors).min(errors, axis=2)
        # A model that is exactly right on the sample is judged as if it were off by one.
        return replace(
            self.schema,
            target_precision=batch.true_precision,
            target_mass=batch.n_rows * float(abs(y).mean()),
            error_mass=batch.n_rows * float(errors.mean() or 1),
        )

    def _probe(self, batch: Batch, scores: Array) -> str | None:
        rows = sample_rows(batch.n_rows)
        with np.errstate(all="ignore"):
            block, singles = batch.block(rows), [batch.block(row) for row in rows[:, None]]
            together, *alone = (self._score(b, widest(b.y_true)) for b in (block, *singles))
            jitter = probing.jitter(
                self.score, together, [np.concatenate(alone)], lambda: self._size_of_terms(block)
            )
            probing.require_intervals(self, block)
            probing.require_own_values(self, batch.block(probing.telling_rows(scores)))
        return jitter

    def _size_of_terms(self, block: Block) -> Array:
        """Return the true values, in units of the score."""
        y, step = widest(block.y_true), 2.0**-10
        return (
            np.abs(self._score(block, self.domain.nearest(y * (1 + step))) - self._score(block, y))
            / step
        )


def _swap_bottom_right(first: Array, second: Array) -> tuple[Array, Array]:
    """Turn the (lower, upper) ends of box coordinates into (outer, inner) boxes, or back."""
    backend = backend_of(first)
    where, top_left = backend.xp.where, backend.arange(4) < 2
    return where(top_left, first, second), where(top_left, second, first)


def _points(block: Block) -> Array:
    return read_only(widest(block.y_pred))
