"""Conformal prediction for streams, whose rows are not exchangeable."""

from dataclasses import KW_ONLY
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    Generic,
    Literal,
    Self,
    Unpack,
    cast,
    final,
    overload,
)

import numpy as np
from pydantic import Field, FiniteFloat, PositiveInt

from conformal._backends import under_any_settings
from conformal._errors import preview, warn
from conformal._format.header import Saved
from conformal._inputs.containers import Numbers, as_numbers, take_rows
from conformal._inputs.labels import read_labels
from conformal._options import Level, as_fraction
from conformal._reports.coverage import judge
from conformal._reports.promises import rows_covered
from conformal._reports.report import Report, about
from conformal._reports.tallies import Terms
from conformal._results.base import Result
from conformal._results.basis import Basis
from conformal._results.boxes import Boxes
from conformal._results.intervals import Intervals
from conformal._results.sets import PredictionSets
from conformal._stats.ranks import Target
from conformal._tasks.data import CalibrationData
from conformal._tasks.spec import converted_once
from conformal._tasks.task import Task
from conformal._tasks.thresholds import RowThresholds
from conformal._typing import ArrayLike
from conformal.calibrators._online.state import (
    OnlineState,
    check_receipt,
    rows_by_series,
    warn_if_lag_is_hidden,
)
from conformal.calibrators._online.trackers import (
    Adaptive,
    DynamicallyTuned,
    QuantileTracking,
    Rule,
)
from conformal.calibrators._registry import built_in_calibrator
from conformal.calibrators._scoring import (
    ResultType,
    ScoreOption,
    SharedKeywords,
    WithSharedOptions,
)
from conformal.scores._names import BoxScoreLike, IntervalScoreLike, ScoreLike, SetScoreLike

_RULES: dict[str, type[Rule]] = {
    "aci": Adaptive,
    "dtaci": DynamicallyTuned,
    "pid": QuantileTracking,
}


class _Keywords(SharedKeywords, total=False):
    method: Literal["aci", "dtaci", "pid"]
    window: int | None
    step: float | None


@built_in_calibrator
@final
class OnlineCalibrator(WithSharedOptions[OnlineState], Generic[ResultType]):
    """Keeps the share of misses near alpha over a stream, however its distribution moves.

    The promise is about the long-run average, not about any one row.

    Args:
        score: As for `Calibrator`.
        alpha: The long-run share of misses.
        method: "aci" moves the level of a quantile of past scores, and "dtaci" does so with no
            step to choose. "pid" moves the threshold itself, and is seldom infinite.
        window: How many of each series' latest scores to keep. By default all, but for "pid",
            which only needs their range, about 100.
        step: How far one row moves the threshold: 0.01 of alpha's scale for "aci", and 0.1 of
            the scores' range for "pid". The latter shrinks while labels come late.
        classes: As for `Calibrator`, like all that follow.
        logits: Apply softmax first.
        temperature: Divides the logits.
        allow_empty: If false, an empty set gets its best label.
        seed: For the noise of a randomised score.
        side: "upper" or "lower" for a one-sided bound.
        joint: With several outputs, cover all at once.
        bounds: The known (low, high) range of y, of which either may be None. Ends stay inside.
        integer: y is a whole number, so the ends are too.

    Attributes:
        threshold_: The current threshold.
        n_: The number of labelled rows so far.
        classes_: The label of each column; None in regression.
    """

    score: ScoreOption
    alpha: Level = 0.1
    _: KW_ONLY
    method: Literal["aci", "dtaci", "pid"] = "aci"
    window: PositiveInt | None = None
    step: Annotated[FiniteFloat, Field(ge=1e-9)] | None = None

    if TYPE_CHECKING:  # each kind of score has its kind of result

        @overload
        def __init__(
            self: "OnlineCalibrator[PredictionSets]",
            score: SetScoreLike,
            alpha: float = ...,
            **options: Unpack[_Keywords],
        ) -> None: ...
        @overload
        def __init__(
            self: "OnlineCalibrator[Intervals]",
            score: IntervalScoreLike,
            alpha: float = ...,
            **options: Unpack[_Keywords],
        ) -> None: ...
        @overload
        def __init__(
            self: "OnlineCalibrator[Boxes]",
            score: BoxScoreLike,
            alpha: float = ...,
            **options: Unpack[_Keywords],
        ) -> None: ...
        @overload
        def __init__(
            self, score: ScoreLike, alpha: float = ..., **options: Unpack[_Keywords]
        ) -> None: ...
        def __init__(self, *arguments: Any, **options: Any) -> None: ...

    def check_options(self) -> None:
        """Refuse options that do not go together. The constructor calls this."""
        if self._options.method == "dtaci" and self._options.step is not None:
            raise ValueError('method="dtaci" chooses its own step. Leave step out, or use "aci".')

    @property
    def promise(self) -> str:
        """What is promised, in one sentence."""
        return (
            f"Long-run: {rows_covered(self.alpha, self._options.joint)} over the whole of each "
            "series, whatever the data, if update gets every label; no one stretch has a promise."
        )

    @property
    def threshold_(self) -> float | Any:
        """The current threshold: a float, an array by component, or a dict of those by group."""
        return self.state_.table.present()

    @property
    def n_(self) -> int:
        """The number of labelled rows so far."""
        return self.state_.n_rows

    def fit(
        self,
        y_pred: ArrayLike,
        y_true: ArrayLike,
        *,
        groups: ArrayLike | None = None,
        ids: ArrayLike | None = None,
    ) -> Self:
        """Start afresh from past rows, oldest first.

        Args:
            y_pred: The model's outputs, in the form that the score takes.
            y_true: The true labels or values.
            groups: The series of each row. Each has a state of its own.
            ids: As for `Calibrator`.

        Returns:
            This calibrator.
        """
        task, data = self._spec.calibrate(y_pred, y_true, groups=groups, ids=ids)
        task.look_for_slips(data)
        state = self._start(task, data)
        self._warn_of_short_series(task, data)
        self.state_ = state
        return self

    @under_any_settings
    def predict(
        self, y_pred: ArrayLike, *, groups: ArrayLike | None = None, ids: ArrayLike | None = None
    ) -> ResultType:
        """Predict at the current threshold. This changes nothing.

        Args:
            y_pred: The model's outputs, in the same form as at `fit`.
            groups: The series of each row, if `fit` had them.
            ids: Likewise.

        Returns:
            `PredictionSets`, `Intervals` or `Boxes`, as the score decides.
        """
        state = self.state_
        batch = state.task.read(y_pred, groups=groups, ids=ids)
        state.task.warn_of_suspects(batch)
        return cast(ResultType, state.task.predict(batch, state.table_for(batch)))

    def update(
        self,
        y_pred: ArrayLike,
        y_true: ArrayLike,
        *,
        issued: Result | None = None,
        groups: ArrayLike | None = None,
        ids: ArrayLike | None = None,
    ) -> Self:
        """Learn from rows whose labels have arrived. A new group starts a new series.

        Args:
            y_pred: The model's outputs for those rows.
            y_true: Their labels.
            issued: The result that was handed out for them. Pass it whenever other updates came
                in between: without it, the rows are judged by what `predict` would say now.
            groups: The series of each row.
            ids: As at `fit`.

        Returns:
            This calibrator.
        """
        per_row: dict[str, Any] = {"groups": groups, "ids": ids}
        numbers, y_true = self._spec.read(y_pred), converted_once(y_true)

        self.update_state(lambda state: self._advanced(state, numbers, y_true, issued, per_row))
        return self

    def evaluate(
        self,
        y_pred: ArrayLike,
        y_true: ArrayLike,
        *,
        groups: ArrayLike | None = None,
        ids: ArrayLike | None = None,
    ) -> Report:
        """Measure the coverage of a stream: on a copy, predict each row and then learn from it.

        Args:
            y_pred: As for `fit`, oldest first.
            y_true: As for `fit`.
            groups: As for `fit`.
            ids: As for `fit`.

        Returns:
            The report. The calibrator is not changed.
        """
        start = state = self.state_
        numbers, y_true = self._spec.read(y_pred), converted_once(y_true)
        # On all the rows first, so that an error names them as the user numbers them.
        data = start.task.calibrate(numbers, y_true, probe=False, groups=groups, ids=ids)[1]
        classes, series = start.task.schema.classes, data.per_row.groups
        truth = classes.array[data.labels] if classes else as_numbers(y_true, "y_true")
        columns = {} if series is None else {"groups": series.by_row()}
        if ids is not None:
            columns["ids"] = read_labels(ids, "ids")
        thresholds = np.empty((data.n_rows, start.task.n_components))
        for row in np.arange(data.n_rows)[:, None]:
            own = {name: column[row] for name, column in columns.items()}
            thresholds[row] = state.thresholds_of(
                None if series is None else own["groups"].tolist()[0]
            )
            state = self._advanced(state, take_rows(numbers, row), take_rows(truth, row), None, own)
        result = start.task.answer(numbers, RowThresholds(thresholds, Basis(self.alpha)), **columns)
        terms = Terms(spare_misses=state.misses_allowed_since(start))
        return about(self, judge(result, y_true, terms, groups=groups), start.n_rows)

    def _advanced(
        self,
        state: OnlineState | None,
        numbers: Numbers,
        y_true: ArrayLike,
        issued: Result | None,
        per_row: dict[str, Any],
    ) -> OnlineState:
        if state is None:
            task, data = self._spec.calibrate(numbers, y_true, **per_row)
            task.soft_rules.warn_of_rows(data.suspects)
            return self._start(task, data)
        task, data = state.task.calibrate(numbers, y_true, probe=False, **per_row)
        task.soft_rules.warn_of_rows(data.suspects)
        batch = state.task.read(numbers, **per_row)
        if issued is None:
            now = task.predict(batch, state.table_for(batch, admit_new=True))
            misses, rows_then = task.misses(now, y_true, data.n_rows), None
        else:
            misses = task.misses(issued, y_true, data.n_rows)
            rows_then = check_receipt(state, batch, issued)
            if rows_then is None and self._options.method == "pid" and self._options.step is None:
                warn_if_lag_is_hidden(state, batch, issued)
        _warn_of_overshoot(state.rule, data)
        return state.advanced(task, data, misses, rows_then)

    def _start(self, task: Task[Any], data: CalibrationData) -> OnlineState:
        target = Target(self.alpha, shares=task.shares)
        if self._options.window is not None and self._options.window < target.rows_needed:
            raise ValueError(target.too_few(f"window={self._options.window} keeps fewer"))
        return OnlineState(task, self._rule(task), self.alpha).advanced(task, data, None)

    def _rule(self, task: Task[Any]) -> Rule:
        kind, alpha = _RULES[self._options.method], as_fraction(self.alpha) / task.shares
        return kind(
            alpha,
            self._options.step or kind.default_step,
            self._options.window,
            self._options.step is None,
        )

    def _warn_of_short_series(self, task: Task[Any], data: CalibrationData) -> None:
        target = Target(self.alpha, shares=task.shares)
        short = [label for label, rows in rows_by_series(data) if len(rows) < target.rows_needed]
        if data.per_row.groups is None:
            target.warn_if_too_few(data.n_rows)
        elif short:
            warn(target.too_few(f"the groups {preview(short)} have fewer"))

    def _dump_state(self, state: OnlineState) -> Saved:
        return state.dump()

    def _restore_state(self, saved: Saved, task: Any) -> OnlineState:
        return OnlineState.restore(saved, task, self._rule(task), self.alpha)


def _warn_of_overshoot(rule: Rule, data: CalibrationData) -> None:
    groups = data.per_row.groups
    most = data.n_rows if groups is None else np.bincount(groups.codes, minlength=1).max()
    steady = rule.default_step * rule.steady_rows / max(most, 1)
    if most > 1 and rule.step > steady * (1 + 1e-9):
        warn(
            f"{most} rows of one series in one update move its threshold so far that it will "
            f"swing between too wide and too narrow. Pass step={steady / 4:.1g}, or update "
            "more often."
        )
