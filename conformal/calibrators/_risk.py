"""Bounds the share of true labels, or of true pixels, that a prediction misses."""

import math
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Annotated, Any, Literal, Self, cast, final

import numpy as np
from pydantic import BeforeValidator

from conformal._arrays import as_columns, namespace, to_numpy
from conformal._backends import is_traced
from conformal._errors import describe_rows, warn
from conformal._format.header import Record, Saved
from conformal._inputs import checks
from conformal._inputs.containers import Numbers, as_numbers
from conformal._inputs.names import column_order
from conformal._inputs.per_row import PerRow
from conformal._inputs.suspects import warn_if_probabilities
from conformal._options import Level
from conformal._reports import rules
from conformal._reports.promises import exact, exchangeable, percent
from conformal._reports.rates import rate_report
from conformal._reports.report import Report
from conformal._results.basis import Basis
from conformal._results.sets import PredictionSets
from conformal._stats.ranks import Target
from conformal._stats.risk import Bound, RiskBound
from conformal._stats.search import first_true
from conformal._stats.shares import least_threshold
from conformal._tasks.data import CalibrationData, piled
from conformal._tasks.task import Task
from conformal._tasks.thresholds import ThresholdTable
from conformal._typing import Array, ArrayLike, BoolArray
from conformal.calibrators._registry import built_in_calibrator
from conformal.calibrators._scoring import ScoreCalibrator, ScoreOption
from conformal.calibrators._split.rule import cut_on_score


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
        data, bound = CalibrationData.join(self.parts), self.bound
        shares = np.asarray(data.per_row.weights)
        if not self.n_rows:
            raise ValueError("No calibration row has a true entry. Pass some that have.")
        if bound.bound == "betting":
            threshold = _least_by_betting(bound, data.scores, shares, self.n_rows)
        elif shares.sum() <= (allowed := bound.allowed_loss(self.n_rows)):
            threshold = -math.inf
        else:
            threshold = least_threshold(data.scores, shares, allowed)
        if threshold == math.inf and np.isfinite(data.scores).all():
            _warn_of_too_few(bound, self.n_rows)
        elif shares.sum() < self.n_rows / 2:
            _warn_of_empty_rows(bound.alpha, 1 - shares.sum() / self.n_rows)
        return threshold


def _refuse_ltt(method: Any) -> Any:
    if method == "ltt":
        raise ValueError('This loss is monotone, so "ltt" only loses power. Use "rcps".')
    return method


@built_in_calibrator
@final
class RiskCalibrator(ScoreCalibrator[RiskState]):
    """Keeps the false-negative rate of multi-label predictions or segmentation masks below alpha.

    A row's loss is the share of its true entries that are missed, and 0 if it has none.

    Args:
        score: A score for probabilities. It judges each entry as a binary problem of its own.
        alpha: The bound on the expected loss.
        method: "crc" bounds it on average over calibration sets; "rcps" with probability 1 - delta.
        delta: For "rcps"; 0.1 by default.
        logits: The entries are log-odds, not probabilities.
        skip_empty: Leave out the rows without a true entry. The promise is then for the others.
        bound: The test of "rcps", as for `control_risk`. "betting" usually keeps the least.

    Attributes:
        threshold_: The largest score that is kept.
        n_: The number of calibration rows.

    >>> probs, truth = [[0.9, 0.4, 0.1]] * 9, [[1, 1, 0]] * 9
    >>> RiskCalibrator(alpha=0.1).fit(probs, truth).predict([[0.3, 0.5, 0.8]])
    array([[False,  True,  True]])
    """

    score: ScoreOption = "lac"  # type: ignore[assignment]
    alpha: Level = 0.1
    _: KW_ONLY
    method: Annotated[Literal["crc", "rcps"], BeforeValidator(_refuse_ltt)] = "crc"
    delta: Level | None = None
    logits: bool = False
    skip_empty: bool = False
    bound: Bound = "hoeffding-bentkus"

    def check_options(self) -> None:
        """Refuse options that do not go together. The constructor calls this."""
        _ = self._bound
        self._spec.require_sets("RiskCalibrator")
        if self.score.input == "distances":
            raise ValueError('RiskCalibrator takes probabilities, not distances. Use "lac".')

    @property
    def promise(self) -> str:
        """What is promised, in one sentence."""
        claim = f"at most {percent(self.alpha)} of a new row's true entries are missed"
        claim += (
            ", among rows that have some" if self._options.skip_empty else " (none, if it has none)"
        )
        return exact(claim, exchangeable(getattr(self, "n_", None)), self._bound.error_chance)

    @property
    def threshold_(self) -> float:
        """The largest score that is kept. For "lac", entries with p >= 1 - threshold_ are."""
        return self.state_.threshold

    @property
    def n_(self) -> int:
        """The number of calibration rows."""
        return self.state_.n_rows

    def fit(self, y_pred: ArrayLike, y_true: ArrayLike) -> Self:
        """Calibrate on held-out rows, forgetting any earlier ones.

        Args:
            y_pred: (n, labels) or (n, height, width, ...) probabilities.
            y_true: Booleans in the same shape.

        Returns:
            This calibrator.
        """
        self.state_ = _settle(self._with_rows(None, y_pred, y_true))
        return self

    def partial_fit(self, y_pred: ArrayLike, y_true: ArrayLike) -> Self:
        """Add rows, with the result of one `fit` on all of them.

        Args:
            y_pred: As for `fit`. Images may be of another size.
            y_true: As for `fit`.

        Returns:
            This calibrator.
        """
        self.update_state(lambda state: self._with_rows(state, y_pred, y_true))
        return self

    def predict(self, y_pred: ArrayLike) -> BoolArray:
        """Choose the entries to keep. This cannot be traced.

        Args:
            y_pred: The model's outputs for new rows.

        Returns:
            Booleans in the shape of `y_pred`.
        """
        state = self.state_
        numbers = self._read(state, y_pred)
        table = ThresholdTable(np.full((1, 1), state.threshold), None, Basis())
        batch = state.task.read(replace(numbers, values=numbers.values.reshape(-1), names=None))
        mask = cast(PredictionSets, state.task.predict(batch, table)).mask
        return cast(BoolArray, namespace(mask).array(mask[:, 1]).reshape(numbers.values.shape))

    def to_rule(self) -> dict[str, Any]:
        """Give the rule as strict JSON data, to apply in SQL or another language.

        Returns:
            The score, the options, and the cut at or below which an entry's score is kept.
        """
        rules.refuse_noise(self.score)
        cuts = [cut_on_score(self.score, self.threshold_)]
        return rules.rule_of(self, "score", cuts, precision=self.state_.task.schema.precision)

    def evaluate(self, y_pred: ArrayLike, y_true: ArrayLike) -> Report:
        """Measure the false-negative rate on new labelled rows.

        Args:
            y_pred: As for `fit`.
            y_true: As for `fit`.

        Returns:
            The report. The calibrator is not changed.
        """
        numbers = self._read(self.state_, y_pred)
        is_true, kept = _read_truth(y_true, numbers), to_numpy(self.predict(numbers))
        missed, n_true = (as_columns(flags).sum(axis=1) for flags in (is_true & ~kept, is_true))
        losses = missed / np.maximum(n_true, 1)
        return rate_report(
            self,
            "false-negative rate",
            losses[n_true > 0] if self._options.skip_empty else losses,
            n_calibration=self.n_,
            at_most=self.alpha,
            delta=self._bound.error_chance,
            share_kept=kept.mean(),
        )

    @property
    def _bound(self) -> RiskBound:
        return RiskBound(
            alpha=self.alpha,
            method=self._options.method,
            delta=self._options.delta,
            bound=self._options.bound,
        )

    def _with_rows(
        self, state: RiskState | None, y_pred: ArrayLike, y_true: ArrayLike
    ) -> RiskState:
        numbers = self._read(state, y_pred)
        values, is_true = to_numpy(numbers.values), _read_truth(y_true, numbers)
        positives = replace(numbers, values=values[is_true], names=None)
        state = state or RiskState(self._spec.learn(positives, None), self._bound, (), 0, None)
        task, data = state.task.calibrate(
            positives, np.ones(len(positives.values), int), are_typical=False
        )
        if self._options.logits:
            warn_if_probabilities(values.reshape(-1))
        counts = as_columns(is_true).sum(axis=1)
        if self._options.bound == "binomial" and (counts > 1).any():
            raise ValueError(
                f'bound="binomial" needs losses of 0 or 1, but y_true has several true entries in '
                f'{describe_rows(counts > 1)}. Pass bound="betting".'
            )
        n_rows = state.n_rows + int(
            np.count_nonzero(counts) if self._options.skip_empty else len(counts)
        )
        parts = piled(
            state.parts, _entries(data.scores, (1 / np.maximum(counts, 1)).repeat(counts))
        )
        n_labels = values.shape[1] if values.ndim == 2 else state.n_labels
        return RiskState(task, self._bound, parts, n_rows, n_labels)

    def _read(self, state: RiskState | None, y_pred: ArrayLike) -> Numbers:
        numbers = as_numbers(y_pred, "y_pred")
        if is_traced(numbers.values):
            raise TypeError("RiskCalibrator cannot be traced. Call it outside jit, vmap and grad.")
        if not numbers.values.ndim:
            raise ValueError("y_pred is a single number. Pass (n, labels) or (n, height, width).")
        n_columns = numbers.values.shape[-1]
        if state and numbers.values.ndim == 2 and state.n_labels not in (None, n_columns):
            raise ValueError(
                f"y_pred has shape {numbers.values.shape}, but fit saw shape "
                f"(n, {state.n_labels}). Pass the same labels as at fit."
            )
        are_logits = self._options.logits or self.score.input == "logits"
        kind = checks.LOG_ODDS if are_logits else checks.UNIT_INTERVAL
        checks.enforce(kind.rules, numbers.values, "y_pred")
        return numbers

    def _settled(self) -> RiskState:
        return _settle(self.state_)

    def _dump_state(self, state: RiskState) -> Saved:
        data, known = CalibrationData.join(state.parts), vars(state).get("threshold")
        record = {"n": state.n_rows, "n_labels": state.n_labels, "threshold": known}
        return Saved(record, {"scores": data.scores, "shares": data.per_row.weights})

    def _restore_state(self, saved: Saved, task: Any) -> RiskState:
        record, shape = _RiskRecord(**saved.record), saved.arrays["scores"].shape[:1]
        data = _entries(saved.floats("scores", shape), saved.floats("shares", shape))
        state = RiskState(task, self._bound, (data,), record.n, record.n_labels)
        if record.threshold is not None:
            vars(state)["threshold"] = record.threshold
        return state


def _read_truth(y_true: ArrayLike, y_pred: Numbers) -> Array:
    truth = as_numbers(y_true, "y_true")
    is_true = to_numpy(truth.values)
    if y_pred.values.shape != is_true.shape or not is_true.size:
        raise ValueError(
            f"y_pred has shape {y_pred.values.shape} and y_true has shape {is_true.shape}. Pass "
            "some calibration rows, with a true mask in the shape of the predictions."
        )
    if is_true.ndim == 2:
        is_true = is_true[:, column_order("y_true", truth.names, None, y_pred.names) or slice(None)]
    checks.enforce([checks.NOT_FINITE, checks.NOT_BINARY], is_true, "y_true")
    return is_true != 0


def _entries(scores: Array, shares: Array) -> CalibrationData:
    return CalibrationData(scores, None, PerRow(weights=shares))


def _settle(state: RiskState) -> RiskState:
    """Find the threshold now, and so issue any warning about it."""
    _ = state.threshold
    return state


def _least_by_betting(bound: RiskBound, scores: Array, shares: Array, n_rows: int) -> float:
    rows, order = _rows_of(shares), bound.shuffle(n_rows, scores, shares)
    candidates = np.r_[-np.inf, np.unique(scores), np.inf]

    def is_certified(at: Array) -> Array:
        losses = np.bincount(rows, shares * (scores > candidates[at]), n_rows)[order, None]
        return bound.p_values_by_betting(losses.clip(max=1))[0] <= bound.error_chance

    return float(candidates[first_true(is_certified, 0, len(candidates) - 1)])


def _rows_of(shares: Array) -> Array:
    """Number each entry's row. A row's k entries lie together, and each has the share 1 / k."""
    starts = np.flatnonzero(np.diff(shares, prepend=0))
    places = np.arange(len(shares)) - starts.repeat(np.diff(starts, append=len(shares)))
    return np.cumsum(places % np.rint(1 / shares) == 0) - 1


def _warn_of_too_few(bound: RiskBound, n_rows: int) -> None:
    target = Target(bound.alpha, bound.error_chance)
    # Betting needs a row or so more than the other tests.
    found = f"there are {n_rows}" if n_rows < target.rows_needed else "betting needs a few more"
    warn(target.too_few(found, "Every entry is then kept."))


def _warn_of_empty_rows(alpha: float, empty_share: float) -> None:
    lost = alpha / max(1 - empty_share, alpha)
    warn(
        f"{empty_share:.0%} of the calibration rows have no true entry, and count as perfect. So "
        f"the others may lose {lost:.0%} of theirs. To promise alpha={alpha:g} for the rows that "
        "have some, pass skip_empty=True."
    )
