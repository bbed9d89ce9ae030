"""Bounds the share of true labels, or of true pixels, that a prediction misses."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self, cast, final

import numpy as np

from conformal._arrays import as_columns, namespace, to_numpy
from conformal._backends import is_traced
from conformal._errors import names_misspelt_keywords, warn
from conformal._format.header import Record, Saved
from conformal._inputs import checks
from conformal._inputs.containers import Numbers, as_numbers
from conformal._inputs.names import column_order
from conformal._inputs.per_row import PerRow
from conformal._inputs.suspects import warn_if_probabilities
from conformal._results.basis import Basis
from conformal._results.sets import PredictionSets
from conformal._stats.ranks import Target
from conformal._stats.risk import RiskBound
from conformal._stats.search import first_true
from conformal._tasks.data import CalibrationData, piled
from conformal._tasks.spec import ScoreSpec
from conformal._tasks.task import Task
from conformal._tasks.thresholds import Table
from conformal._typing import Array, ArrayLike, BoolArray
from conformal.calibrators._scoring import ScoreCalibrator
from conformal.scores._names import ScoreLike
from conformal.scores._registry import resolve_score


class _RiskRecord(Record):
    n: int
    n_labels: int | None
    threshold: float | None


@dataclass(frozen=True, eq=False)
class RiskState:
    """The true entries of the calibration rows.

    Attributes:
        task: Judges one entry, as a binary problem.
        bound: What is promised.
        parts: The entries' scores, weighted by their shares of their rows' losses.
        n_rows: The number of rows that they come from.
        n_labels: The number of columns, if the rows were a table.
    """

    task: Task[Any]
    bound: RiskBound
    parts: tuple[CalibrationData, ...]
    n_rows: int
    n_labels: int | None

    @cached_property
    def threshold(self) -> float:
        data = CalibrationData.join(self.parts)
        return _least_threshold(self.bound, data.scores, data.per_row.weights, self.n_rows)

    def dump(self) -> Saved:
        data, known = CalibrationData.join(self.parts), vars(self).get("threshold")
        record = _RiskRecord(n=self.n_rows, n_labels=self.n_labels, threshold=known)
        return Saved(dict(record), {"scores": data.scores, "shares": data.per_row.weights})


@final
class RiskCalibrator(ScoreCalibrator[RiskBound, RiskState]):
    """Keeps the false-negative rate of multi-label predictions or segmentation masks below alpha.

    A row's loss is the share of its true entries that are missed, and 0 if it has none.

    Args:
        score: A score for probabilities. It judges each entry as a binary problem of its own.
        alpha: The bound on the expected loss.
        method: "crc" bounds it on average over calibration sets; "rcps" with probability 1 - delta.
        delta: For "rcps"; 0.1 by default.
        logits: The entries are log-odds, not probabilities.

    Attributes:
        threshold_: The largest score that is kept.
        n_: The number of calibration rows.

    >>> probs, truth = [[0.9, 0.4, 0.1]] * 9, [[1, 1, 0]] * 9
    >>> RiskCalibrator(alpha=0.1).fit(probs, truth).predict([[0.3, 0.5, 0.8]])
    array([[False,  True,  True]])
    """

    _options_type = RiskBound

    @names_misspelt_keywords
    def __init__(
        self,
        score: ScoreLike = "lac",
        alpha: float = 0.1,
        *,
        method: Literal["crc", "rcps"] = "crc",
        delta: float | None = None,
        logits: bool = False,
    ) -> None:
        bound = RiskBound(alpha=alpha, method=method, delta=delta)
        self._configure(bound, ScoreSpec.of(resolve_score(score), logits=logits))
        self._spec.require_sets("RiskCalibrator")
        if self.score.input == "distances":
            raise ValueError('RiskCalibrator takes probabilities, not distances. Use "lac".')
        if self._options.method == "ltt":
            raise ValueError('This loss is monotone, so "ltt" only loses power. Use "rcps".')

    @property
    def alpha(self) -> float:
        """The bound on the expected false-negative rate."""
        return self._options.alpha

    @property
    def threshold_(self) -> float:
        """The largest score that is kept. For "lac", entries with p >= 1 - threshold_ are."""
        return self._fitted().threshold

    @property
    def n_(self) -> int:
        """The number of calibration rows."""
        return self._fitted().n_rows

    def fit(self, y_pred: ArrayLike, y_true: ArrayLike) -> Self:
        """Calibrate on held-out rows, forgetting any earlier ones.

        Args:
            y_pred: (n, labels) or (n, height, width, ...) probabilities.
            y_true: Booleans in the same shape.

        Returns:
            This calibrator.
        """
        self._core.replace(_settle(self._with_rows(None, y_pred, y_true)))
        return self

    def partial_fit(self, y_pred: ArrayLike, y_true: ArrayLike) -> Self:
        """Add rows, with the result of one `fit` on all of them.

        Args:
            y_pred: As for `fit`. Images may be of another size.
            y_true: As for `fit`.

        Returns:
            This calibrator.
        """
        self._core.update(lambda state: self._with_rows(state, y_pred, y_true))
        return self

    def predict(self, y_pred: ArrayLike) -> BoolArray:
        """Choose the entries to keep. This cannot be traced.

        Args:
            y_pred: The model's outputs for new rows.

        Returns:
            Booleans in the shape of `y_pred`.
        """
        state = self._fitted()
        numbers, table = (
            self._read(state, y_pred),
            Table(np.full((1, 1), state.threshold), None, Basis()),
        )
        batch = state.task.read(replace(numbers, values=numbers.values.reshape(-1), names=None))
        mask = cast(PredictionSets, state.task.predict(batch, table)).mask
        return cast(BoolArray, namespace(mask).array(mask[:, 1]).reshape(numbers.values.shape))

    def _with_rows(
        self, state: RiskState | None, y_pred: ArrayLike, y_true: ArrayLike
    ) -> RiskState:
        numbers, truth = self._read(state, y_pred), as_numbers(y_true, "y_true")
        values, is_true = to_numpy(numbers.values), to_numpy(truth.values)
        if values.shape != is_true.shape or not values.size:
            raise ValueError(
                f"y_pred has shape {values.shape} and y_true has shape {is_true.shape}. Pass "
                "some calibration rows, with a true mask in the shape of the predictions."
            )
        if is_true.ndim == 2 and (
            order := column_order("y_true", truth.names, None, numbers.names)
        ):
            is_true = is_true[:, order]
        checks.enforce([checks.NOT_FINITE, checks.NOT_BINARY], is_true, "y_true")
        is_true = is_true != 0
        positives = replace(numbers, values=values[is_true], names=None)
        state = state or RiskState(self._spec.learn(positives, None), self._options, (), 0, None)
        task, data = state.task.calibrate(
            positives, np.ones(len(positives.values), int), are_typical=False
        )
        if self._spec.options.logits:
            warn_if_probabilities(values.reshape(-1))
        counts = as_columns(is_true).sum(axis=1)
        parts = piled(
            state.parts, _entries(data.scores, (1 / np.maximum(counts, 1)).repeat(counts))
        )
        n_labels = values.shape[1] if values.ndim == 2 else state.n_labels
        return RiskState(task, self._options, parts, state.n_rows + len(values), n_labels)

    def _read(self, state: RiskState | None, y_pred: ArrayLike) -> Numbers:
        numbers = as_numbers(y_pred, "y_pred")
        if is_traced(numbers.values):
            raise TypeError("RiskCalibrator cannot be traced. Call it outside jit, vmap and grad.")
        if not numbers.values.ndim:
            raise ValueError("y_pred is a single number. Pass (n, labels) or (n, height, width).")
        if (
            state
            and numbers.values.ndim == 2
            and state.n_labels not in (None, numbers.values.shape[1])
        ):
            raise ValueError(
                f"y_pred has shape {numbers.values.shape}, but fit saw shape "
                f"(n, {state.n_labels}). Pass the same labels as at fit."
            )
        are_logits = self._spec.options.logits or self.score.input == "logits"
        kind = checks.LOG_ODDS if are_logits else checks.UNIT_INTERVAL
        checks.enforce(kind.rules, numbers.values, "y_pred")
        return numbers

    def _settled(self) -> RiskState:
        return _settle(self._fitted())

    def _restore(self, saved: Saved, task: Any) -> RiskState:
        record, shape = _RiskRecord(**saved.record), saved.arrays["scores"].shape[:1]
        data = _entries(saved.floats("scores", shape), saved.floats("shares", shape))
        state = RiskState(task, self._options, (data,), record.n, record.n_labels)
        if record.threshold is not None:
            vars(state)["threshold"] = record.threshold
        return state


def _entries(scores: Array, shares: Array) -> CalibrationData:
    return CalibrationData(scores, None, PerRow(weights=shares))


def _settle(state: RiskState) -> RiskState:
    """Find the threshold now, and so issue any warning about it."""
    _ = state.threshold
    return state


def _least_threshold(bound: RiskBound, scores: Array, shares: Array, n: int) -> float:
    """Search every score, not a grid: the loss only changes there."""
    order = np.argsort(scores, kind="stable")
    candidates = np.concatenate([[-np.inf], scores[order]])
    loss_beyond = np.append(np.cumsum(shares[order][::-1])[::-1], 0.0)
    if not bound.certifies(0.0, n):
        needed = Target(
            bound.alpha, None if bound.method == "crc" else bound.error_chance
        ).rows_needed
        warn(
            f"alpha={bound.alpha:g} needs at least {needed} calibration rows, but there are {n}. "
            "The threshold is then infinite and keeps every entry. Add rows or raise alpha."
        )
        return math.inf
    first = first_true(lambda at: bound.certifies(loss_beyond[at], n), 0, len(scores))
    return float(candidates[first])
