"""Coverage that holds along features."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, Self, Unpack, cast, final, overload

import numpy as np

from conformal._arrays import as_columns, read_only
from conformal._errors import describe_rows, warn
from conformal._format.header import checked_floats
from conformal._inputs.batch import Batch, Block
from conformal._inputs.frames import names_of
from conformal._inputs.labels import Coded
from conformal._inputs.per_row import read_features, require_as_many_features
from conformal._options import Level, asked_level, asked_levels, is_several
from conformal._reports.coverage import judge, slab_features
from conformal._reports.promises import exact, exchangeable, rows_covered
from conformal._reports.report import Report, about
from conformal._reports.tallies import Terms
from conformal._results.basis import Basis
from conformal._results.boxes import Boxes
from conformal._results.intervals import Intervals
from conformal._results.sets import PredictionSets
from conformal._stats.pinball import PinballFit, Span
from conformal._stats.ranks import Target
from conformal._tasks.task import Task
from conformal._typing import Array, ArrayLike, FloatArray
from conformal.calibrators._registry import built_in_calibrator
from conformal.calibrators._scoring import (
    ResultType,
    ScoreOption,
    SharedKeywords,
    WithSharedOptions,
)
from conformal.scores._names import BoxScoreLike, IntervalScoreLike, ScoreLike, SetScoreLike

_LEVELS_REMEMBERED = 16


@dataclass(frozen=True, eq=False)
class ConditionalState:
    """The scores and features of the calibration rows. `_fits` is a cache, by alpha."""

    task: Task[Any]
    scores: Array
    features: Array
    _fits: dict[float, list[PinballFit]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        checked_floats("scores", self.scores, self.task.scores_shape(len(self.features)))

    @cached_property
    def span(self) -> Span:
        return Span(self.features)

    def fits(self, alpha: float) -> list[PinballFit]:
        """Return a quantile regression for each component."""
        fits, level = self._fits.get(alpha), 1 - alpha / self.task.shares
        if fits is None:
            fits = [
                PinballFit(self.span.rows, column, level) for column in as_columns(self.scores).T
            ]
            if len(self._fits) >= _LEVELS_REMEMBERED:
                self._fits.clear()
            self._fits[alpha] = fits
        return fits


class _ByFeatures:
    """The thresholds of one call's rows. Rows with equal features are solved for once."""

    def __init__(self, state: ConditionalState, alpha: float) -> None:
        self.basis = Basis(alpha, len(state.scores))
        self._state, self._fits = state, state.fits(alpha)

    def admit(self, batch: Batch) -> Batch:
        batch, features = batch.on_host("ConditionalCalibrator"), np.asarray(batch.per_row.features)
        if batch.n_rows:
            require_as_many_features(features.shape[1], self._state.features.shape[1])
        distinct, self._codes = np.unique(features, axis=0, return_inverse=True)
        self._table = np.full((len(distinct), len(self._fits)), np.inf)
        span = self._state.span
        coordinates = np.zeros((len(distinct), span.rows.shape[1]))
        for at, row in enumerate(map(span.locate, distinct)):
            if row is not None:
                coordinates[at] = row / np.sqrt(len(span.rows))
                self._table[at] = [fit.threshold(row) for fit in self._fits]
        self.basis = self.basis._replace(cell_sizes=coordinates, by_features=True)
        if (unbounded := (self._table == np.inf).any(axis=1)[self._codes.ravel()]).any():
            warn(
                f"The threshold is infinite in {describe_rows(unbounded)}: too few calibration "
                "rows have features like theirs. Add such rows, use fewer features, or raise alpha."
            )
        cells = Coded(None, self._codes.ravel())
        return batch._replace(per_row=batch.per_row._replace(groups=cells))

    def of(self, block: Block) -> Array:
        return self._table[self._codes.ravel()[block.rows]]


@built_in_calibrator
@final
class ConditionalCalibrator(WithSharedOptions[ConditionalState], Generic[ResultType]):
    """Covers along features, and not just on average: Gibbs, Cherian and Candès (2025).

    Coverage is at least 1 - alpha under every reweighting of the rows that is linear in the
    features and never negative. So a column of zeros and ones is a group, and groups may overlap.

    Args:
        score: As for `Calibrator`, like all that follow.
        alpha: The share of new rows that may be missed.
        classes: The label of each column.
        logits: Apply softmax first.
        temperature: Divides the logits.
        allow_empty: If false, an empty set gets its best label.
        seed: For the noise of a randomised score.
        side: "upper" or "lower" for a one-sided bound.
        joint: With several outputs, cover all at once.
        bounds: The known (low, high) range of y, of which either may be None. Ends stay inside.
        integer: y is a whole number, so the ends are too.

    Attributes:
        scores_: The calibration scores.
        n_: The number of calibration rows.
        classes_: The label of each column; None in regression.

    >>> calibrator = ConditionalCalibrator("absolute_difference", alpha=0.25)
    >>> calibrator = calibrator.fit([0] * 6, [1, 2, 3, 10, 20, 30], features=[0, 0, 0, 1, 1, 1])
    >>> calibrator.predict([0, 0], features=[0, 1]).upper
    array([ 3., 30.])
    """

    score: ScoreOption
    alpha: Level = 0.1

    if TYPE_CHECKING:  # each kind of score has its kind of result

        @overload
        def __init__(
            self: "ConditionalCalibrator[PredictionSets]",
            score: SetScoreLike,
            alpha: float = ...,
            **options: Unpack[SharedKeywords],
        ) -> None: ...
        @overload
        def __init__(
            self: "ConditionalCalibrator[Intervals]",
            score: IntervalScoreLike,
            alpha: float = ...,
            **options: Unpack[SharedKeywords],
        ) -> None: ...
        @overload
        def __init__(
            self: "ConditionalCalibrator[Boxes]",
            score: BoxScoreLike,
            alpha: float = ...,
            **options: Unpack[SharedKeywords],
        ) -> None: ...
        @overload
        def __init__(
            self, score: ScoreLike, alpha: float = ..., **options: Unpack[SharedKeywords]
        ) -> None: ...
        def __init__(self, *arguments: Any, **options: Any) -> None: ...

    @property
    def promise(self) -> str:
        """What is promised, in one sentence."""
        claim = (
            f"at least {rows_covered(self.alpha, self._options.joint)}, under any weighting of "
            "the rows that is linear in the features and never negative"
        )
        return exact(claim, exchangeable(getattr(self, "n_", None)))

    @property
    def scores_(self) -> FloatArray:
        """The calibration scores in the order of their rows: (n,), or (n, components)."""
        return read_only(self.state_.scores)

    @property
    def n_(self) -> int:
        """The number of calibration rows."""
        return len(self.state_.scores)

    def fit(
        self,
        y_pred: ArrayLike,
        y_true: ArrayLike,
        *,
        features: ArrayLike,
        ids: ArrayLike | None = None,
    ) -> Self:
        """Calibrate on held-out rows, forgetting any earlier ones.

        Args:
            y_pred: The model's outputs, in the form that the score takes.
            y_true: The true labels or values.
            features: (n, d) finite numbers or booleans. An intercept is added.
            ids: As for `Calibrator`.

        Returns:
            This calibrator.
        """
        if features is None:
            raise TypeError("features is None. Pass some, or use Calibrator.")
        task, data = self._spec.calibrate(y_pred, y_true, features=features, ids=ids)
        task.look_for_slips(data)
        Target(self.alpha, shares=task.shares).warn_if_too_few(data.n_rows)
        state = ConditionalState(task, data.scores, data.per_row.features)
        state.fits(self.alpha)
        self.state_ = state
        return self

    @overload
    def predict(
        self,
        y_pred: ArrayLike,
        *,
        features: ArrayLike,
        alpha: float | None = ...,
        ids: ArrayLike | None = ...,
    ) -> ResultType: ...
    @overload
    def predict(
        self,
        y_pred: ArrayLike,
        *,
        features: ArrayLike,
        alpha: Sequence[float] | FloatArray,
        ids: ArrayLike | None = ...,
    ) -> dict[float, ResultType]: ...
    def predict(
        self,
        y_pred: ArrayLike,
        *,
        features: ArrayLike,
        alpha: float | Sequence[float] | FloatArray | None = None,
        ids: ArrayLike | None = None,
    ) -> ResultType | dict[float, ResultType]:
        """Predict for new rows. Each distinct row of features costs a small linear program.

        Args:
            y_pred: The model's outputs, in the same form as at `fit`.
            features: The same columns as at `fit`.
            alpha: Another level, or a list of several. Neither needs a refit.
            ids: One for each row, if `fit` had them.

        Returns:
            `PredictionSets`, `Intervals` or `Boxes`, as the score decides. For several levels, a
            dict from each to its result; those are nested.
        """
        state, per_row = self.state_, {"features": features, "ids": ids}
        if is_several(alpha):
            levels: dict[float, Any] = {
                key: _ByFeatures(state, level) for key, level in asked_levels(alpha).items()
            }
            return state.task.answer_levels(y_pred, levels, **per_row)
        thresholds = _ByFeatures(state, asked_level(alpha, self.alpha))
        return cast(ResultType, state.task.answer(y_pred, thresholds, **per_row))

    def evaluate(
        self,
        y_pred: ArrayLike,
        y_true: ArrayLike,
        *,
        features: ArrayLike,
        ids: ArrayLike | None = None,
    ) -> Report:
        """Measure the coverage on new labelled rows, and in each group that a 0/1 feature marks.

        Args:
            y_pred: As for `fit`.
            y_true: As for `fit`.
            features: As for `fit`. The worst slab is sought along them.
            ids: As for `fit`.

        Returns:
            The report. The calibrator is not changed.
        """
        result: Any = self.predict(y_pred, features=features, ids=ids)
        table = read_features(features, len(result))
        groups: dict[str, Coded | None] = {
            f"rows whose feature {name!r} is": Coded.of(column.astype(int))
            for name, column in zip(names_of(features) or itertools.count(), table.T, strict=False)
            if np.isin(column, (0, 1)).all()
        }
        terms, table = Terms(more_groups=groups), slab_features(table, len(result))
        return about(self, judge(result, y_true, terms, features=table), self.n_)
