"""Watches a stream for the point at which it stops being exchangeable."""

import math
from typing import Any, Literal, NamedTuple, Self, final

import numpy as np
from pydantic import NonNegativeInt

from conformal._arrays import as_columns, read_only, stacked, to_numpy
from conformal._errors import names_misspelt_keywords, warn
from conformal._format.header import Precision, Record, Saved
from conformal._inputs.finite import Finite
from conformal._kernels import noise
from conformal._kernels.rounding import coarsest
from conformal._options import Level, Options, changed_options
from conformal._stats.martingale import N_BETS, Martingale
from conformal._tasks.options import SharedOptions
from conformal._tasks.spec import ScoreSpec
from conformal._tasks.task import Task
from conformal._typing import Array, ArrayLike, FloatArray
from conformal.calibrators._base import require_fitted
from conformal.calibrators._scoring import ScoreCalibrator
from conformal.scores._names import ScoreLike
from conformal.scores._registry import resolve_score


class Monitoring(Options):
    """`DriftMonitor` describes these."""

    false_alarm: Level = 0.01
    seed: NonNegativeInt = 0


class _DriftRecord(Record):
    precision: Precision
    has_ties: bool
    alarm_at: int | None = None


class DriftState(NamedTuple):
    """A martingale for each component of the score, and the log evidence of each row, in parts."""

    task: Task[Any] | None
    record: _DriftRecord
    martingales: tuple[Martingale, ...]
    evidence: tuple[Array, ...] = ()

    def extended(self, scores: Array, options: Monitoring) -> "DriftState":
        if not len(scores):
            return self
        first = self.martingales[0].n_bets
        u = noise.uniform(noise.hash_ids(first + np.arange(len(scores))), options.seed) + 2.0**-25
        pairs = zip(self.martingales, scores.T, strict=True)
        martingales, each = zip(*(own.extended(values, u) for own, values in pairs), strict=True)
        # The components depend on each other, so they share the level and not their capital.
        evidence, record = np.max(each, axis=0) - math.log(len(each)), self.record
        alarms = np.flatnonzero(evidence >= -math.log(options.false_alarm))
        if record.alarm_at is None and len(alarms):
            record = record.model_copy(update={"alarm_at": first + int(alarms[0])})
        parts = stacked(self.evidence, evidence, np.concatenate)
        return DriftState(self.task, record, martingales, parts)

    @property
    def log_evidence(self) -> Array:
        return np.concatenate([np.empty(0), *self.evidence])

    def dump(self) -> Saved:
        arrays = {
            "scores": np.sort([np.concatenate(own.runs) for own in self.martingales]),
            "gains": np.array([own.gains for own in self.martingales]),
            "stakes": np.array([own.stakes for own in self.martingales]),
            "evidence": self.log_evidence,
        }
        return Saved(dict(self.record), arrays)


@final
class DriftMonitor(ScoreCalibrator[Monitoring, DriftState]):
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

    _options_type = Monitoring

    @names_misspelt_keywords
    def __init__(
        self,
        score: ScoreLike | None = None,
        *,
        false_alarm: float = 0.01,
        classes: ArrayLike | None = None,
        logits: bool = False,
        temperature: float = 1.0,
        allow_empty: bool = True,
        seed: int = 0,
        side: Literal["both", "lower", "upper"] = "both",
        joint: bool = True,
        bounds: tuple[float | None, float | None] | None = None,
        integer: bool = False,
    ) -> None:
        shared = SharedOptions(
            logits=logits,
            temperature=temperature,
            allow_empty=allow_empty,
            side=side,
            joint=joint,
            bounds=bounds,
            integer=integer,
        )
        options, spec = Monitoring(false_alarm=false_alarm, seed=seed), None
        if isinstance(score, float | ScoreCalibrator):
            raise TypeError(f"{score!r} is no score. Pass false_alarm=, or a calibrator's .score.")
        if score is not None:
            spec = ScoreSpec.of(resolve_score(score), classes, **dict(shared) | {"seed": seed})
        elif idle := [*changed_options(shared), *["classes"] * (classes is not None)]:
            raise ValueError(f"{idle[0]} applies to a score. Pass one, or leave {idle[0]} out.")
        self._configure(options, spec)

    @property
    def false_alarm(self) -> float:
        """The chance of any alarm on a stream that never changes."""
        return self._options.false_alarm

    @property
    def alarm_at_(self) -> int | None:
        """The index of the first alarm among all rows given to `update`, or None."""
        return self._fitted().record.alarm_at

    @property
    def log_evidence_(self) -> FloatArray:
        """One value for each row given to `update`. The alarm is at -log(false_alarm)."""
        return read_only(self._fitted().log_evidence)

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
        record = _DriftRecord.model_validate({"precision": precision, "has_ties": has_ties})
        self._core.replace(DriftState(task, record, martingales))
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

        def advance(state: DriftState | None) -> DriftState:
            state = require_fitted(state, self)
            return state.extended(as_columns(_new_scores(state, y_pred, y_true)), self._options)

        self._core.update(advance)
        return self

    def _require_labels_for_a_score(self, y_true: ArrayLike | None) -> None:
        if self._core.spec is None and y_true is not None:
            raise TypeError('Without a score, y_true has no use. Pass one, such as "lac".')
        if self._core.spec is not None and y_true is None:
            raise TypeError("A score needs y_true. To watch rows without labels, pass no score.")

    def _restore(self, saved: Saved, task: Any) -> DriftState:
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
