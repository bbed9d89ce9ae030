"""Watches a stream for the point at which it stops being exchangeable."""

import math
from dataclasses import KW_ONLY
from typing import Any, NamedTuple, Self, cast, final

import numpy as np

from conformal._arrays import as_columns, read_only, stacked, to_numpy
from conformal._errors import warn
from conformal._format.header import Precision, Record, Saved
from conformal._inputs.finite import Finite
from conformal._kernels import noise
from conformal._kernels.rounding import coarsest
from conformal._options import Level
from conformal._reports.promises import percent
from conformal._stats.martingale import N_BETS, Martingale
from conformal._tasks.task import Task
from conformal._typing import Array, ArrayLike, FloatArray
from conformal.calibrators._registry import built_in_calibrator
from conformal.calibrators._scoring import ScoreOption, WithSharedOptions


class _DriftRecord(Record):
    precision: Precision
    has_ties: bool
    alarm_at: int | None = None
    digest: int = 0  # a hash of every value so far


class DriftState(NamedTuple):
    """A martingale for each component of the score, and the log evidence of each row, in parts."""

    task: Task[Any] | None
    record: _DriftRecord
    martingales: tuple[Martingale, ...]
    evidence: tuple[Array, ...] = ()

    def extended(self, scores: Array, false_alarm: float, seed: int) -> "DriftState":
        if not len(scores):
            return self
        first = self.martingales[0].n_bets
        # One fixed sequence would be the same for all users, and on tied values it is all there is
        # to bet on: an unlucky stretch of it would alarm for everyone.
        hashes = noise.running_hashes(scores, first, self.record.digest)
        u = noise.uniform(hashes, seed) + 2.0**-25
        pairs = zip(self.martingales, scores.T, strict=True)
        martingales, each = zip(*(own.extended(values, u) for own, values in pairs), strict=True)
        # The components depend on each other, so they share the level and not their capital.
        evidence = np.max(each, axis=0) - math.log(len(each))
        record = self.record.model_copy(update={"digest": int(hashes[-1])})
        alarms = np.flatnonzero(evidence >= -math.log(false_alarm))
        if record.alarm_at is None and len(alarms):
            record = record.model_copy(update={"alarm_at": first + int(alarms[0])})
        parts = stacked(self.evidence, evidence, np.concatenate)
        return DriftState(self.task, record, martingales, parts)

    @property
    def log_evidence(self) -> Array:
        return np.concatenate([np.empty(0), *self.evidence])


@built_in_calibrator
@final
class DriftMonitor(WithSharedOptions[DriftState]):
    """Raises an alarm when new rows are no longer like the earlier ones.

    On exchangeable rows it ever alarms with probability at most `false_alarm`, however long it
    runs.

    Args:
        score: What to watch, as for `Calibrator`. Without one, `y_pred` is any one number a row,
            and no labels are needed.
        false_alarm: The chance of any alarm on a stream that never changes.
        classes: As for `Calibrator`.
        logits: Likewise.
        temperature: Likewise.
        allow_empty: Likewise, though it does not change a score.
        seed: For breaking ties, and the noise of a randomised score.
        side: As for `Calibrator`.
        joint: Likewise.
        bounds: Likewise.
        integer: Likewise.

    Attributes:
        alarm_at_: The index of the first alarm among all rows given to `update`, or None.
        log_evidence_: The log of the evidence for a change, after each of those rows.

    >>> DriftMonitor().fit([1, 2, 3] * 300).update([9] * 20).alarm_at_
    1
    """

    score: ScoreOption | None = None
    _: KW_ONLY
    false_alarm: Level = 0.01

    def check_options(self) -> None:
        """Refuse options that do not go together. The constructor calls this."""
        idle = [name for name in self._arguments() if name not in ("false_alarm", "seed")]
        if idle and self.score is None:
            raise ValueError(f"{idle[0]} applies to a score. Pass one, or leave {idle[0]} out.")

    @property
    def promise(self) -> str:
        """What is promised, in one sentence."""
        return (
            f"Exact with probability {percent(1 - self.false_alarm)}: there is never an alarm, "
            "however long the stream, if its rows are exchangeable with each other and with fit's."
        )

    @property
    def answers_rows_alone(self) -> bool:
        """False, since a row is judged by all those before it."""
        return False

    @property
    def alarm_at_(self) -> int | None:
        """The index of the first alarm among all rows given to `update`, or None."""
        return self.state_.record.alarm_at

    @property
    def log_evidence_(self) -> FloatArray:
        """One value for each row given to `update`. The alarm is at -log(false_alarm)."""
        return read_only(self.state_.log_evidence)

    def fit(self, y_pred: ArrayLike, y_true: ArrayLike | None = None) -> Self:
        """Start afresh from reference rows, such as a calibrator's own.

        Args:
            y_pred: The model's outputs; without a score, one number a row.
            y_true: The true labels or values, if there is a score.

        Returns:
            This monitor.
        """
        self._require_labels_for_a_score(y_true)
        if self._core.spec is None:
            read = Finite.column(y_pred, "y_pred").require_rows()
            task, scores, precision = None, read.values, read.precision
        else:
            task, data = self._spec.calibrate(y_pred, y_true)
            task.look_for_slips(data)
            scores = data.scores
            precision = coarsest(task.schema.target_precision, *task.schema.precisions)
        martingales = tuple(map(Martingale.after, as_columns(scores).T))
        has_ties = any(len(np.unique(own.runs[0])) < 0.9 * len(scores) for own in martingales)
        digest = int(noise.running_hashes(scores, -len(scores), 0)[-1])
        record = _DriftRecord(
            precision=cast(Precision, precision), has_ties=has_ties, digest=digest
        )
        self.state_ = DriftState(task, record, martingales)
        return self

    def update(self, y_pred: ArrayLike, y_true: ArrayLike | None = None) -> Self:
        """Add rows in the order that they came. Batches of any size give the same result.

        Args:
            y_pred: As for `fit`.
            y_true: As for `fit`.

        Returns:
            This monitor.
        """
        self._require_labels_for_a_score(y_true)

        def advance(_: DriftState | None) -> DriftState:
            scores = as_columns(_new_scores(self.state_, y_pred, y_true))
            return self.state_.extended(scores, self.false_alarm, self._options.seed)

        self.update_state(advance)
        return self

    def _require_labels_for_a_score(self, y_true: ArrayLike | None) -> None:
        if self._core.spec is None and y_true is not None:
            raise TypeError('Without a score, y_true has no use. Pass one, such as "lac".')
        if self._core.spec is not None and y_true is None:
            raise TypeError("A score needs y_true. To watch rows without labels, pass no score.")

    def _dump_options(self, state: Any, for_file: bool) -> tuple[dict[str, Any], Any]:
        options, scoring = super()._dump_options(state, for_file)
        return options | {"seed": self._options.seed}, scoring  # which matters without a score, too

    def _dump_state(self, state: DriftState) -> Saved:
        arrays = {
            "scores": np.sort([np.concatenate(own.runs) for own in state.martingales]),
            "gains": np.array([own.gains for own in state.martingales]),
            "stakes": np.array([own.stakes for own in state.martingales]),
            "evidence": state.log_evidence,
        }
        return Saved(dict(state.record), arrays)

    def _restore_state(self, saved: Saved, task: Any) -> DriftState:
        width, n = task.n_components if task else 1, len(saved.arrays["evidence"])
        scores = saved.floats("scores", (width, saved.arrays["scores"].shape[-1]))
        gains, stakes = (saved.floats(name, (width, N_BETS)) for name in ("gains", "stakes"))
        martingales = (Martingale((scores[at],), gains[at], stakes[at], n) for at in range(width))
        evidence = saved.floats("evidence", (n,))
        return DriftState(task, _DriftRecord(**saved.record), tuple(martingales), (evidence,))


def _new_scores(state: DriftState, y_pred: ArrayLike, y_true: ArrayLike | None) -> Array:
    at_fit = state.record.precision
    if state.task is None:
        scores, precision = Finite.column(y_pred, "y_pred").beside(at_fit)
    else:
        batch = state.task.read(y_pred, y_true).on_host("update")
        state.task.warn_of_suspects(batch)
        scores = to_numpy(state.task.score_truth(batch))
        precision = coarsest(batch.precision, batch.true_precision, at_fit)
    if precision != at_fit and state.record.has_ties:
        warn(
            f"These rows are {precision}, and fit saw {at_fit}. Rounding moves whole ties, which "
            "looks like a change and can raise an alarm. Pass both in one precision."
        )
    return scores
