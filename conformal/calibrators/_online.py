"""Conformal prediction for streams, whose rows are not exchangeable."""

from typing import Any, Generic, Literal, Self, Unpack, cast, final, overload

import numpy as np
from pydantic import Field, PositiveInt, model_validator

from conformal._backends import under_any_settings
from conformal._errors import names_misspelt_keywords, preview, warn
from conformal._format.header import Saved
from conformal._options import Level, Options, as_fraction
from conformal._results.base import Result
from conformal._results.boxes import Boxes
from conformal._results.intervals import Intervals
from conformal._results.sets import PredictionSets
from conformal._stats.ranks import Target
from conformal._tasks.data import CalibrationData
from conformal._tasks.spec import ScoreSpec, converted_once
from conformal._tasks.task import Task
from conformal._typing import ArrayLike
from conformal.calibrators._online_state import (
    OnlineState,
    check_receipt,
    rows_by_series,
    warn_if_lag_is_hidden,
)
from conformal.calibrators._scoring import ResultType, ScoreCalibrator, SharedKeywords
from conformal.calibrators._trackers import Adaptive, DynamicallyTuned, QuantileTracking, Rule
from conformal.scores._names import BoxScoreLike, IntervalScoreLike, ScoreLike, SetScoreLike
from conformal.scores._registry import resolve_score

_RULES: dict[str, type[Rule]] = {
    "aci": Adaptive,
    "dtaci": DynamicallyTuned,
    "pid": QuantileTracking,
}


class Tracking(Options):
    """How an online calibrator adapts. `OnlineCalibrator` describes these."""

    alpha: Level = 0.1
    method: Literal["aci", "dtaci", "pid"] = "aci"
    window: PositiveInt | None = None
    step: float | None = Field(default=None, ge=1e-9)

    @model_validator(mode="after")
    def _step_is_used(self) -> Self:
        if self.method == "dtaci" and self.step is not None:
            raise ValueError('method="dtaci" chooses its own step. Leave step out, or use "aci".')
        return self


class _Keywords(SharedKeywords, total=False):
    method: Literal["aci", "dtaci", "pid"]
    window: int | None
    step: float | None


@final
class OnlineCalibrator(ScoreCalibrator[Tracking, OnlineState], Generic[ResultType]):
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

    _options_type = Tracking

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
    @names_misspelt_keywords
    def __init__(
        self,
        score: ScoreLike,
        alpha: float = 0.1,
        *,
        method: Literal["aci", "dtaci", "pid"] = "aci",
        window: int | None = None,
        step: float | None = None,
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
        options = Tracking(alpha=alpha, method=method, window=window, step=step)
        spec = ScoreSpec.of(
            resolve_score(score),
            classes,
            logits=logits,
            temperature=temperature,
            allow_empty=allow_empty,
            seed=seed,
            side=side,
            joint=joint,
            bounds=bounds,
            integer=integer,
        )
        self._configure(options, spec)

    @property
    def alpha(self) -> float:
        """The long-run miscoverage level."""
        return self._options.alpha

    @property
    def threshold_(self) -> float | Any:
        """The current threshold: a float, an array by component, or a dict of those by group."""
        return self._fitted().table.present()

    @property
    def n_(self) -> int:
        """The number of labelled rows so far."""
        return self._fitted().n_rows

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
        self._core.replace(state)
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
        state = self._fitted()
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

        def advance(state: OnlineState | None) -> OnlineState:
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
                is_lag_needed = self._options.method == "pid" and self._options.step is None
                if rows_then is None and is_lag_needed:
                    warn_if_lag_is_hidden(state, batch, issued)
            _warn_of_overshoot(state.rule, data)
            return state.advanced(task, data, misses, rows_then)

        self._core.update(advance)
        return self

    def _start(self, task: Task[Any], data: CalibrationData) -> OnlineState:
        needed, window = Target(self.alpha, shares=task.shares).rows_needed, self._options.window
        if window is not None and window < needed:
            raise ValueError(
                f"window={window} would keep the threshold infinite at alpha={self.alpha:g}. "
                f"Pass at least {needed}."
            )
        return OnlineState(task, self._rule(task), self.alpha).advanced(task, data, None)

    def _rule(self, task: Task[Any]) -> Rule:
        options, kind = self._options, _RULES[self._options.method]
        alpha = as_fraction(options.alpha) / task.shares
        return kind(alpha, options.step or kind.default_step, options.window, options.step is None)

    def _warn_of_short_series(self, task: Task[Any], data: CalibrationData) -> None:
        target = Target(self.alpha, shares=task.shares)
        short = [label for label, rows in rows_by_series(data) if len(rows) < target.rows_needed]
        if short and data.per_row.groups is None:
            target.warn_too_few(f"there are {data.n_rows} so far")
        elif short:
            target.warn_too_few(f"the groups {preview(short)} have fewer")

    def _restore(self, saved: Saved, task: Any) -> OnlineState:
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
