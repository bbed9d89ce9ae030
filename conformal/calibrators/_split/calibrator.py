"""Split conformal prediction."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY
from typing import TYPE_CHECKING, Annotated, Any, Generic, Literal, Self, Unpack, cast, overload

from pydantic import PlainValidator

from conformal._arrays import read_only
from conformal._format.header import Saved
from conformal._inputs.by_class import ByClass, read_by_class
from conformal._inputs.containers import as_array
from conformal._inputs.per_row import without_none
from conformal._options import Level, asked_level, asked_levels, is_several
from conformal._reports.coverage import judge
from conformal._reports.report import Report, about
from conformal._results.boxes import Boxes
from conformal._results.distributions import Distributions
from conformal._results.intervals import Intervals
from conformal._results.sets import PredictionSets
from conformal._tasks.data import CalibrationData
from conformal._tasks.spec import converted_once
from conformal._tasks.task import Task
from conformal._tasks.thresholds import ThresholdTable
from conformal._typing import ArrayLike, FloatArray
from conformal.calibrators._base import options_as, with_state
from conformal.calibrators._registry import built_in_calibrator
from conformal.calibrators._reject import Rejector, rejector_from_sets
from conformal.calibrators._scoring import (
    ResultType,
    ScoreOption,
    SharedKeywords,
    WithSharedOptions,
)
from conformal.calibrators._split.guarantee import Guarantee
from conformal.calibrators._split.promise import describe
from conformal.calibrators._split.rule import split_rule
from conformal.calibrators._split.state import SplitState
from conformal.calibrators.snapshot import Snapshot, take_snapshot
from conformal.scores._names import BoxScoreLike, IntervalScoreLike, ScoreLike, SetScoreLike

if TYPE_CHECKING:
    import torch


def _read_class_weights(given: Any) -> ByClass | str | None:
    if isinstance(given, str) and given != "balanced":
        raise ValueError(f'class_weights={given!r} is not valid. Pass "balanced", or some numbers.')
    return (
        given if given is None or isinstance(given, str) else read_by_class(given, "class_weights")
    )


class _Keywords(SharedKeywords, total=False):
    class_conditional: bool | Literal["clustered"]
    class_alpha: Mapping[Any, float] | None
    class_weights: Any
    fallback: Literal["pooled", "marginal"] | None
    delta: float | None
    class_axis: int | None
    ignore_label: int | str | None
    absent_label: int | str | None
    per_unit: Literal["share", "all"]


@built_in_calibrator
class Calibrator(WithSharedOptions[SplitState], Generic[ResultType]):
    """Turns model outputs into sets, intervals or boxes that cover with probability >= 1 - alpha.

    The guarantee needs calibration rows that the model was not trained on, and that are
    exchangeable with the new ones.

    Args:
        score: A registered name or function, a score object, or `{"name": ..., **options}`.
        alpha: The share of new rows that may be missed.
        classes: The label of each column, in the model's order; or a mapping from column to
            label, such as `id2label`, with which `y_true` may hold either, unless the labels are
            numbers themselves.
        logits: Apply softmax first. A single column is then log-odds.
        temperature: Divides the logits, or the log-probabilities.
        allow_empty: If false, an empty set gets its best label.
        seed: For the noise of a randomised score, and the split that clustering makes.
        side: "upper" or "lower" for a one-sided bound, at the full alpha.
        joint: With several outputs, cover all at once. If false, cover each by itself.
        bounds: The known (low, high) range of y, of which either may be None. Ends stay inside.
        integer: y is a whole number, so the ends are too.
        class_conditional: Cover each class by itself, or each "clustered" pool of like classes.
        class_alpha: Levels of their own for some classes, as `{"fraud": 0.01}`. The others get
            `alpha`. It implies `class_conditional`.
        class_weights: Each class's share in use over its share in calibration: in the order of the
            columns, or as a dict or pandas Series by label. "balanced" aims at the coverage
            averaged over the classes.
        fallback: For a group, class or cluster that is unseen, or too small for a finite threshold.
            With "pooled", all such share a threshold that is set on their own rows. With
            "marginal", they take that of all rows. None of them has a guarantee of its own.
        delta: Reach the coverage with probability 1 - delta over the calibration rows.
        class_axis: Where the classes are: -1 in (batch, tokens, K), or 1 in (batch, K, height,
            width). Each entry of the first axis is then a unit, and takes the per-row arguments.
        ignore_label: The label of padding, such as -100 or 255. Those rows are left out.
        absent_label: Says that the truth is not among the candidates, which is always a miss.
        per_unit: With units, cover a "share" of a new unit's rows, or "all" of them at once.

    Attributes:
        threshold_: The largest score that a result holds.
        scores_: The calibration scores.
        n_: The number of calibration rows, or units.
        effective_n_: What they are worth, after weights or clustering.
        fallback_: Those that fell back.
        classes_: The label of each column; None in regression.

    >>> calibrator = Calibrator("absolute_difference", alpha=0.25).fit([0, 0, 0], [1, -2, 3])
    >>> calibrator.predict([10])
    Intervals(1 rows, alpha=0.25, n_calibration=3)
      0: [7, 13]
    """

    score: ScoreOption
    alpha: Level = 0.1
    _: KW_ONLY
    class_conditional: Literal["clustered"] | bool = False
    class_alpha: dict[Any, Level] | None = None
    fallback: Literal["pooled", "marginal"] | None = None
    delta: Level | None = None
    class_axis: int | None = None
    ignore_label: int | str | None = None
    absent_label: int | str | None = None
    per_unit: Literal["share", "all"] = "share"
    class_weights: Annotated[Any, PlainValidator(_read_class_weights)] = None

    if TYPE_CHECKING:  # each kind of score has its kind of result

        @overload
        def __init__(
            self: "Calibrator[PredictionSets]",
            score: SetScoreLike,
            alpha: float = ...,
            **options: Unpack[_Keywords],
        ) -> None: ...
        @overload
        def __init__(
            self: "Calibrator[Intervals]",
            score: IntervalScoreLike,
            alpha: float = ...,
            **options: Unpack[_Keywords],
        ) -> None: ...
        @overload
        def __init__(
            self: "Calibrator[Boxes]",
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
        options = self._core.options
        options["class_conditional"] = (
            options["class_conditional"] or options["class_alpha"] is not None
        )
        self._guarantee.check(self._spec)

    @property
    def promise(self) -> str:
        """What is promised, in one sentence."""
        return describe(self._guarantee, self._spec.options, self._core.state)

    @property
    def threshold_(self) -> float | Any:
        """A float; an array by class or component, lower tails first; or a dict of those by group.

        With weights, it is the threshold of a row of mean weight.
        """
        return self.state_.at_level(self.alpha).table(self.alpha).present()

    @property
    def scores_(self) -> FloatArray:
        """The calibration scores in the order of their rows: (n,), or (n, components).

        Padding has none. With `class_axis` and `class_conditional`, a unit's are in order of class.
        """
        return read_only(self.state_.data.scores)

    @property
    def n_(self) -> int:
        """The number of calibration rows, or of units if there are any."""
        return self.state_.n_rows

    @property
    def effective_n_(self) -> float:
        """The effective sample size: (Σw)² / Σw², or the rows that clustering left."""
        return self.state_.quantiles.effective_n

    @property
    def fallback_(self) -> list[Any]:
        """The groups, classes or (group, class) pairs that fell back."""
        return self.state_.quantiles.fallen_back(self.alpha)

    def fit(
        self,
        y_pred: ArrayLike,
        y_true: ArrayLike,
        *,
        groups: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        ids: ArrayLike | None = None,
        units: ArrayLike | None = None,
    ) -> Self:
        """Calibrate on held-out rows, forgetting any earlier ones.

        Args:
            y_pred: The model's outputs, in the form that the score takes.
            y_true: The true labels or values.
            groups: A label for each row. Each group is then covered by itself.
            weights: For covariate shift, each row's density in use over that in calibration.
            ids: An integer or string for each distinct example, hashed for its noise.
            units: A label for each row: its sentence, patient or image. Rows of one unit may
                depend on each other. `predict` needs none.

        Returns:
            This calibrator.
        """
        spec = self._spec
        per_row = {"groups": groups, "weights": weights, "ids": ids, "units": units}
        task, data = self._scored(None, spec.in_place(y_pred), spec.in_place(y_true), per_row)
        self.state_ = SplitState.of_all(task, self._guarantee, data)
        return self

    def partial_fit(
        self,
        y_pred: ArrayLike,
        y_true: ArrayLike,
        *,
        groups: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        ids: ArrayLike | None = None,
        units: ArrayLike | None = None,
    ) -> Self:
        """Add rows, with the result of one `fit` on all of them. Only their scores are kept.

        Args:
            y_pred: As for `fit`.
            y_true: As for `fit`.
            groups: As for `fit`. Pass these four to every call or to none.
            weights: As for `fit`.
            ids: As for `fit`.
            units: As for `fit`. A label that came in an earlier call is the same unit.

        Returns:
            This calibrator.
        """
        spec = self._spec
        per_row = {"groups": groups, "weights": weights, "ids": ids, "units": units}
        numbers, y_true = spec.read(spec.in_place(y_pred)), converted_once(spec.in_place(y_true))

        def add(state: SplitState | None) -> SplitState | None:
            is_empty = numbers.values.shape[:1] == (0,) and not len(as_array(y_true, "y_true"))
            if state is None and is_empty:
                return None
            task, data = self._scored(state, numbers, y_true, per_row)
            return (state or SplitState(task, self._guarantee)).with_more(task, data)

        self.update_state(add)
        return self

    def merge(self, other: "Calibrator[Any]") -> Self:
        """Join two calibrators that were fitted apart. Neither is changed.

        Args:
            other: One with the same score and options.

        Returns:
            A new calibrator, as if fitted on this one's rows and then the other's.
        """
        if not isinstance(other, Calibrator):
            raise TypeError(f"Can only merge with a Calibrator, not {type(other).__name__}.")
        if (self._spec, self._guarantee) != (
            other.__conformal_core__().spec,
            options_as(Guarantee, other),
        ):
            raise ValueError(f"Cannot merge {self!r} with {other!r}. Give both the same options.")
        return with_state(self, self.state_.merged(other.state_))

    @overload
    def predict(
        self,
        y_pred: ArrayLike,
        *,
        alpha: float | None = ...,
        groups: ArrayLike | None = ...,
        weights: ArrayLike | None = ...,
        ids: ArrayLike | None = ...,
    ) -> ResultType: ...
    @overload
    def predict(
        self,
        y_pred: ArrayLike,
        *,
        alpha: Sequence[float] | FloatArray,
        groups: ArrayLike | None = ...,
        weights: ArrayLike | None = ...,
        ids: ArrayLike | None = ...,
    ) -> dict[float, ResultType]: ...
    def predict(
        self,
        y_pred: ArrayLike,
        *,
        alpha: float | Sequence[float] | FloatArray | None = None,
        groups: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        ids: ArrayLike | None = None,
    ) -> ResultType | dict[float, ResultType]:
        """Predict for new rows.

        Args:
            y_pred: The model's outputs, in the same form as at `fit`.
            alpha: Another level, or a list of several. Neither needs a refit.
            groups: One for each row, if `fit` had them.
            weights: Likewise.
            ids: Likewise.

        Returns:
            `PredictionSets`, `Intervals` or `Boxes`, as the score decides. For several levels, a
            dict from each to its result; those are nested, and the rows are scored once.
        """
        state, y_pred = self.state_, self._spec.in_place(y_pred)
        if alpha is not None and is_several(alpha):
            levels = {key: state.thresholds(level) for key, level in asked_levels(alpha).items()}
            return state.task.answer_levels(y_pred, levels, groups=groups, weights=weights, ids=ids)
        thresholds = (
            state.own_thresholds
            if alpha is None
            else state.thresholds(asked_level(alpha, self.alpha))
        )
        result = state.task.answer(y_pred, thresholds, groups=groups, weights=weights, ids=ids)
        return cast(ResultType, result)

    def evaluate(
        self,
        y_pred: ArrayLike,
        y_true: ArrayLike,
        *,
        groups: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        ids: ArrayLike | None = None,
        units: ArrayLike | None = None,
    ) -> Report:
        """Measure the coverage on new labelled rows, and in each group or class that has a promise.

        With `class_weights`, the rows are weighted to the class shares that those aim at.

        Args:
            y_pred: As for `fit`.
            y_true: As for `fit`.
            groups: As for `fit`.
            weights: As for `fit`, for rows like the calibration rows. Coverage is weighted by them.
            ids: As for `fit`.
            units: As for `fit`.

        Returns:
            The report. The calibrator is not changed.
        """
        state = self.state_
        # A subclass's own predict may take none of these.
        per_row = without_none({"groups": groups, "weights": weights, "ids": ids})
        result: Any = self.predict(y_pred, **per_row)
        terms = state.terms()._replace(weights=weights)
        return about(self, judge(result, y_true, terms, groups=groups, units=units), state.n_rows)

    def predict_distribution(
        self, y_pred: ArrayLike, *, groups: ArrayLike | None = None, ids: ArrayLike | None = None
    ) -> Distributions:
        """Predict a whole distribution for each row. It needs a signed score, such as "difference".

        Args:
            y_pred: As for `predict`.
            groups: As for `predict`. Each row then goes by its own group's scores.
            ids: As for `predict`.

        Returns:
            The distributions. A later refit does not change them.
        """
        state = self.state_
        obstacles = sorted(state.task.schema.per_row & {"weights", "units"})
        if state.guarantee.fallback:
            obstacles.append("fallback")
        if obstacles:
            raise ValueError(f"predict_distribution does not support {obstacles[0]}. Use predict.")
        return Distributions(with_state(self, state), state.kept_rows(y_pred, groups, ids))

    def p_values(
        self,
        y_pred: ArrayLike,
        y_true: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        ids: ArrayLike | None = None,
    ) -> FloatArray:
        """Say how usual labels are: (1 + calibration scores at or above the label's) / (n + 1).

        The labels with p > alpha are the result at alpha, apart from `delta` and `allow_empty`.

        Args:
            y_pred: As for `predict`.
            y_true: The label or value to judge in each row. Without it, every class is judged.
            groups: As for `predict`.
            weights: As for `predict`.
            ids: As for `predict`.

        Returns:
            Shape (n, K) without `y_true`, and (n,) with it; (n, d) if `joint` is false.
        """
        state = self.state_
        batch = state.task.read(y_pred, y_true, groups=groups, weights=weights, ids=ids)
        state.task.warn_of_suspects(batch)
        batch = state.quantiles.admit(batch.on_host("p_values"))
        if batch.rounding:
            state.task.warn_if_inflated(batch, state.quantiles.at(self.alpha))
        return batch.deliver(state.task.p_values(batch, state.quantiles.p_values))

    def to_rule(self) -> dict[str, Any]:
        """Give the rule as strict JSON data, to apply in SQL or another language.

        Returns:
            The score, the options, the groups, and the cuts at or below which a score is kept.
        """
        return split_rule(self, *self._frozen(None, "to_rule"))

    def to_jax(self, *, alpha: float | None = None) -> Snapshot[ResultType]:
        """Freeze the thresholds for use under `jit` and `vmap`.

        Args:
            alpha: Another level than the calibrator's own.

        Returns:
            An immutable pytree with a `predict` of its own.
        """
        return take_snapshot(*self._frozen(alpha, "to_jax"))

    def to_torch(self, *, alpha: float | None = None) -> "torch.nn.Module":
        """Freeze the thresholds in a module that compiles and exports.

        Args:
            alpha: Another level than the calibrator's own.

        Returns:
            A `conformal.torch.Predictor`.
        """
        from conformal.calibrators._split.torch_module import module_of

        return module_of(*self._frozen(alpha, "to_torch"))

    def to_rejector(self) -> Rejector:
        """Express the sets of a margin score as a threshold on confidence.

        Returns:
            The `Rejector` that decides as `predict(...).decide()` does.
        """
        state = self.state_
        if not self.score.score_tags.is_margin:
            raise ValueError(
                f'to_rejector needs "lvq_margin" or "margin", not {self.score!r}. For other '
                "scores, use predict(...).decide()."
            )
        obstacles = sorted(state.task.schema.per_row - {"ids"})
        if state.guarantee.class_conditional:
            obstacles.append("class_conditional")
        if state.guarantee.class_weights is not None:
            obstacles.append("class_weights")
        for name in "class_axis", "ignore_label", "absent_label":
            if getattr(state.task.layout, name) is not None:
                obstacles.append(name)
        if not self._spec.options.allow_empty:
            obstacles.append("allow_empty=False")
        if obstacles:
            raise ValueError(
                f"to_rejector does not support {obstacles[0]}: it needs a single threshold and "
                "allow_empty=True. Use predict(...).decide()."
            )
        threshold = state.at_level(self.alpha).table(self.alpha).present()
        return rejector_from_sets(self._spec, state.task, threshold, state.data.scores)

    def _scored(
        self,
        state: SplitState | None,
        y_pred: ArrayLike,
        y_true: ArrayLike,
        per_row: dict[str, Any],
    ) -> tuple[Task[Any], CalibrationData]:
        guarantee, reader = self._guarantee, state.task if state else self._spec
        task, data = reader.calibrate(y_pred, y_true, with_labels=guarantee.needs_labels, **per_row)
        return task, guarantee.keep(data)

    @property
    def _guarantee(self) -> Guarantee:
        return options_as(Guarantee, self)

    def _frozen(self, alpha: float | None, caller: str) -> tuple[Task[Any], ThresholdTable]:
        alpha, state = asked_level(alpha, self.alpha), self.state_
        if "weights" in state.task.schema.per_row:
            raise ValueError(
                f"{caller} does not support weights, with which each row has its own threshold. "
                "Use predict, after save and conformal.load."
            )
        return state.task, state.at_level(alpha).table(alpha)

    def _settled(self) -> SplitState:
        state = self.state_
        state.at_level(self.alpha)
        return state

    def _dump_state(self, state: SplitState) -> Saved:
        return state.dump()

    def _restore_state(self, saved: Saved, task: Any) -> SplitState:
        return SplitState.restore(saved, task, self._guarantee)
