"""Scores class labels, and gathers those at or below a threshold into sets."""

import operator
from collections.abc import Callable, Sequence
from functools import cache, cached_property, partial
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import numpy as np

from conformal._arrays import isnan, namespace, pick, read_only, sample_rows, to_numpy
from conformal._backends import backend_of
from conformal._errors import warn
from conformal._inputs import checks
from conformal._inputs.batch import Batch, Block, Output
from conformal._inputs.containers import Numbers
from conformal._inputs.labels import PADDING, Labels
from conformal._inputs.names import OutputNames
from conformal._kernels import compiled
from conformal._kernels.softmax import Softmax
from conformal._results.basis import Basis
from conformal._results.sets import PredictionSets
from conformal._tasks import probing
from conformal._tasks.outputs import deliver, refuse_nan, require_result, returned_scores
from conformal._tasks.task import PValues, Task
from conformal._tasks.thresholds import Thresholds, ThresholdTable, nested
from conformal._typing import Array, ArrayLike, Widener

if TYPE_CHECKING:
    from conformal.scores._base import ClassificationScore


class SetTask(Task["ClassificationScore"]):
    @cached_property
    def classes(self) -> Labels:
        assert self.schema.classes is not None
        return self.schema.classes

    @cached_property
    def kernel(self) -> "ClassificationScore":
        """The score, reporting on the classes in their fitted order."""
        return self.score.with_class_order(self.classes.items)

    def score_truth(self, batch: Batch) -> Array:
        rows = batch.unprepared()
        scores = None if rows is None else compiled.scores(self._formula, rows, batch.y_true)
        if scores is None:
            (scores,) = batch.collect(lambda block: [self._score_truth(block)], Output())
        if batch.traced:
            valid = batch.valid_rows() & (batch.y_true != -1)
            scores = batch.backend.xp.where(valid, scores, np.nan)
        refuse_nan(self.score, isnan(scores))
        return self._without_padding(batch, scores)

    def predict(self, batch: Batch, thresholds: Thresholds) -> PredictionSets:
        batch = thresholds.admit(batch)
        if batch.rounding:
            self.warn_if_inflated(batch, thresholds)
        if (mask := self._compiled_sets(batch, thresholds)) is not None:
            return self.wrap(batch, mask, np.zeros(len(mask), bool), thresholds.basis)
        mask, is_nan = batch.collect(
            lambda block: self._sets(block, thresholds.of(block)),
            Output(self.classes.array.shape, bool),
            Output((), bool),
        )
        return self.wrap(batch, mask, is_nan, thresholds.basis)

    def predict_levels(self, batch: Batch, levels: Sequence[Thresholds]) -> list[PredictionSets]:
        def of_block(block: Block) -> list[Array]:
            scores = cache(partial(self.score_all, block))
            return [part for q in nested(levels, block) for part in self._sets(block, q, scores)]

        outputs = [Output(self.classes.array.shape, bool), Output((), bool)] * len(levels)
        found = batch.collect(of_block, *outputs)
        # A label that fills an empty set need not be in the set of a stricter level.
        masks = found[::2] if self.options.allow_empty else accumulate(found[::2], operator.or_)
        parts = zip(masks, found[1::2], levels, strict=True)
        return [self.wrap(batch, mask, is_nan, level.basis) for mask, is_nan, level in parts]

    @cached_property
    def _masks(self) -> bool:
        return self.schema.masks and (self.options.logits or self.score.input == "logits")

    def wrap(self, batch: Batch, mask: Array, is_nan: Array, basis: Basis) -> PredictionSets:
        """Return the result. A row with a NaN score is refused, or under a trace marked."""
        if not self.score.score_tags.verified:
            refuse_nan(self.score, is_nan)
        if (
            batch.precision == "float16"
            and batch.checks is checks.PROBABILITIES
            and not batch.traced
        ):
            _warn_if_filled_by_underflow(batch, mask)
        mask, valid = batch.deliver(mask), batch.deliver(~is_nan)
        if batch.traced:
            valid = valid & batch.valid_rows()
            mask = mask | ~valid[:, None]
        if batch.positions is not None:
            mask, valid = (self.layout.restore(rows, batch.positions) for rows in (mask, valid))
        basis = basis._replace(classes=self.classes, layout=self.layout, masks=self._masks)
        return deliver(PredictionSets, batch, basis, mask=mask, is_valid=valid)

    def p_values(self, batch: Batch, p_of: PValues) -> Array:
        every = np.arange(len(self.classes))[None]

        def of_block(block: Block) -> tuple[Array, Array]:
            widen = self.widener(block) if block.rounding else None
            if block.y_true is None:
                scores, columns = self.score_all(block), every
            else:
                scores, columns = self._score_truth(block)[:, None], block.y_true[:, None].clip(0)
            return p_of(block, scores, columns, widen), np.isnan(scores).any(axis=1)

        width = len(self.classes) if batch.y_true is None else 1
        p, is_nan = batch.collect(of_block, Output((width,)), Output((), bool))
        refuse_nan(self.score, is_nan)
        p = p if batch.y_true is None else self._without_padding(batch, p[:, 0])
        return self.layout.restore(p, batch.positions)

    def misses(self, issued: Any, y_true: ArrayLike, n_rows: int) -> Array:
        require_result(issued, PredictionSets, n_rows)
        return ~to_numpy(issued.contains(y_true))[:, None]

    def differs(self, first: Any, second: Any) -> Array:
        # Whatever their noise, one of a row's sets holds the other.
        mine, theirs = to_numpy(first.mask), to_numpy(second.mask)
        return (mine & ~theirs).any(axis=1) & (theirs & ~mine).any(axis=1)

    def score_all(self, block: Block) -> Array:
        """Return the (rows, K) scores of every label."""
        scores = self.kernel.score_all(read_only(block.y_pred), block.u)
        scores = returned_scores(self.score, scores, (block.y_pred.shape[0], len(self.classes)))
        return (
            scores
            if block.masked is None
            else namespace(scores).where(block.masked, np.inf, scores)
        )

    def widener(self, block: Block) -> Widener:
        """Return what raises this block's thresholds by the rounding between it and `fit`."""
        if block.rounding is None:
            return lambda threshold: threshold
        return self.kernel.threshold_widener(block.rounding, read_only(block.y_pred), block.u)

    def confidence(self, batch: Batch) -> tuple[Array, Array]:
        """Return each row's confidence, and the column of its winner."""
        confidence, winner = batch.collect(self.block_confidence, Output(), Output((), np.intp))
        refuse_nan(self.score, isnan(confidence))
        return namespace(confidence).where(batch.valid_rows(), confidence, np.nan), winner

    def block_confidence(self, block: Block) -> tuple[Array, Array]:
        scores = self.score_all(block)
        winner = scores.argmin(axis=1)
        return self.kernel.winner_confidence(block.y_pred, pick(scores, winner)), winner

    @cached_property
    def _formula(self) -> bytes | None:
        return self.kernel.__conformal_formula__()

    def _compiled_sets(self, batch: Batch, thresholds: Thresholds) -> Array | None:
        """Go from raw rows to sets in one pass, where each row has one threshold."""
        if not isinstance(thresholds, ThresholdTable) or thresholds.values.shape[1] > 1:
            return None
        rows = batch.unprepared() if self.options.allow_empty else None
        return rows and compiled.sets(self._formula, rows, thresholds.for_rows(batch.per_row))

    def _sets(
        self, block: Block, threshold: Array, known: Callable[[], Array] | None = None
    ) -> tuple[Array, Array]:
        """Return the mask, and the rows in which a score is NaN. `known` gives the scores."""
        backend, y_pred = backend_of(block.y_pred), read_only(block.y_pred)
        threshold = backend.asarray(threshold, float)
        if block.rounding is not None:
            threshold = self.widener(block)(threshold)
        mask, is_nan = None, backend.flags(y_pred.shape[0], False)
        if threshold.shape[1] == 1:
            mask = self.kernel.select_labels(y_pred, threshold, block.u)
        if mask is not None and block.masked is not None:
            mask = (mask & ~block.masked) | (block.masked & (threshold == np.inf))
        if mask is None:
            scores = known() if known else self.score_all(block)
            mask = scores <= threshold
            if not self.score.score_tags.verified:
                is_nan = backend.xp.isnan(scores).any(axis=1)
        if not self.options.allow_empty:
            best = self.kernel.best_column(y_pred, block.u)
            if block.masked is not None:
                best = backend.xp.where(pick(block.masked, best), y_pred.argmax(axis=1), best)
            is_best = backend.arange(mask.shape[1]) == best[:, None]
            mask = mask | (is_best & ~mask.any(axis=1, keepdims=True))
        return mask, is_nan

    def _score_truth(self, block: Block) -> Array:
        if self.layout.ignore_label is None and self.layout.absent_label is None:
            return self._score(block, block.y_true)
        where, labels = namespace(block.y_pred).where, block.y_true
        return where(labels < 0, np.inf, self._score(block, where(labels < 0, 0, labels)))

    def _without_padding(self, batch: Batch, values: Array) -> Array:
        if self.layout.ignore_label is None:
            return values
        return namespace(values).where(batch.y_true == PADDING, np.nan, values)

    def _score(self, block: Block, labels: Array) -> Array:
        scores = self.kernel.score(read_only(block.y_pred), read_only(labels), block.u)
        scores = returned_scores(self.score, scores, labels.shape)
        if block.masked is None:
            return scores
        return namespace(scores).where(pick(block.masked, labels), np.inf, scores)

    def _sizes(self, block: Block, threshold: Array) -> Array:
        return np.maximum(to_numpy(self._sets(block, threshold)[0].sum(axis=1)), 1)

    @property
    def _column_labels(self) -> tuple[Any, ...] | None:
        return self.score.labels_of_columns()

    def _read_truth(self, y_true: ArrayLike, y_pred: Array, names: OutputNames) -> Numbers:
        return Numbers(self.layout.columns(y_true, self.classes, y_pred.shape), "float64")

    @cached_property
    def _softmax(self) -> Softmax:
        options, wants_logits = self.options, self.score.input == "logits"
        logits, one_column = options.logits or wants_logits, not self.schema.row_shape
        return Softmax(
            logits,
            options.temperature,
            one_column,
            wants_logits,
            logits and self.schema.masks,
            self.schema.portable_softmax,
        )

    def _preparation(self, values: Array) -> tuple[checks.Checks, Softmax]:
        softmax = self._softmax
        if self.score.input == "distances":
            if values.ndim == 1:
                raise ValueError(
                    f"y_pred has shape {values.shape}, but distances need a column for each of "
                    "two or more classes. For a single row, pass a batch of one."
                )
            return checks.DISTANCES, softmax
        if softmax.logits:
            return (checks.LOGITS if values.ndim == 2 else checks.LOG_ODDS), softmax
        if values.ndim == 1:
            return checks.UNIT_INTERVAL, softmax
        is_raw = self.score.input == "raw" and softmax.temperature == 1
        return (checks.FINITE if is_raw else checks.PROBABILITIES), softmax

    def _probe(self, batch: Batch, scores: Array) -> str | None:
        rows = np.flatnonzero(batch.y_true >= 0)
        if not len(rows := rows[sample_rows(len(rows))]):
            return None
        with np.errstate(all="ignore"):
            block, singles = batch.block(rows), [batch.block(row) for row in rows[:, None]]
            together = self._score(block, block.y_true)
            alone = np.concatenate([self._score(single, single.y_true) for single in singles])
            jitter = probing.jitter(
                self.score, together, [alone, scores[rows]], lambda: self._largest_scores(block)
            )
            block = block._replace(masked=None)
            own = self._score(block, block.y_true)
            probing.require_agreeing_shortcuts(self.kernel, block, own, self.score_all)
        return jitter

    def _largest_scores(self, block: Block) -> Array:
        sizes = np.abs(self.score_all(block))
        return sizes.max(axis=1, initial=0, where=np.isfinite(sizes))


def _warn_if_filled_by_underflow(batch: Batch, mask: Array) -> None:
    rows = sample_rows(batch.n_rows, 64)
    kept, zeros = mask[rows], batch.ordered(batch.values[rows]) == 0
    if (share := int((kept & zeros).sum()) / max(int(kept.sum()), 1)) > 1 / 3:
        warn(
            f"{share:.0%} of the labels in these sets have a "
            "probability of zero. float16 rounds small ones to that, and they then tie. Pass "
            "logits, or take the softmax in float32."
        )
