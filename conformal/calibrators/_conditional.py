"""Coverage that holds along features."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, Literal, Self, Unpack, cast, final, overload

import numpy as np

from conformal._arrays import as_columns, read_only
from conformal._errors import describe_rows, names_misspelt_keywords, warn
from conformal._format.header import Saved
from conformal._inputs.batch import Batch, Block
from conformal._inputs.labels import Coded
from conformal._inputs.per_row import require_as_many_features
from conformal._options import Level, Options, is_several, read_level, read_levels
from conformal._results.basis import Basis
from conformal._results.boxes import Boxes
from conformal._results.intervals import Intervals
from conformal._results.sets import PredictionSets
from conformal._stats.pinball import PinballFit, Span
from conformal._stats.ranks import Target
from conformal._tasks.spec import ScoreSpec
from conformal._tasks.task import Task
from conformal._typing import Array, ArrayLike, FloatArray
from conformal.calibrators._scoring import ResultType, ScoreCalibrator, SharedKeywords
from conformal.scores._names import BoxScoreLike, IntervalScoreLike, ScoreLike, SetScoreLike
from conformal.scores._registry import resolve_score

_LEVELS_REMEMBERED = 16


class Conditioning(Options):
    alpha: Level = 0.1


@dataclass(frozen=True, eq=False)
class ConditionalState:
    """The scores and features of the calibration rows. `_fits` is a cache, by alpha."""

    task: Task[Any]
    scores: Array
    features: Array
    _fits: dict[float, list[PinballFit]] = field(default_factory=dict)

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

    def dump(self) -> Saved:
        return Saved({}, {"scores": self.scores, "features": self.features})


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


@final
class ConditionalCalibrator(ScoreCalibrator[Conditioning, ConditionalState], Generic[ResultType]):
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

    _options_type = Conditioning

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
    @names_misspelt_keywords
    def __init__(
        self,
        score: ScoreLike,
        alpha: float = 0.1,
        *,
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
        self._configure(Conditioning(alpha=alpha), spec)

    @property
    def alpha(self) -> float:
        """The miscoverage level."""
        return self._options.alpha

    @property
    def scores_(self) -> FloatArray:
        """The calibration scores in the order of their rows: (n,), or (n, components)."""
        return read_only(self._fitted().scores)

    @property
    def n_(self) -> int:
        """The number of calibration rows."""
        return len(self._fitted().scores)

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
        target = Target(self.alpha, shares=task.shares)
        if data.n_rows < target.rows_needed:
            target.warn_too_few(f"there are {data.n_rows}")
        state = ConditionalState(task, data.scores, data.per_row.features)
        state.fits(self.alpha)
        self._core.replace(state)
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
        state, per_row = self._fitted(), {"features": features, "ids": ids}
        if is_several(alpha):
            levels: dict[float, Any] = {
                key: _ByFeatures(state, level) for key, level in read_levels(alpha).items()
            }
            return state.task.answer_levels(y_pred, levels, **per_row)
        thresholds = _ByFeatures(state, self.alpha if alpha is None else read_level(alpha))
        return cast(ResultType, state.task.answer(y_pred, thresholds, **per_row))

    def _restore(self, saved: Saved, task: Any) -> ConditionalState:
        n, width = saved.arrays["features"].shape
        scores, features = (
            saved.floats("scores", task.scores_shape(n)),
            saved.floats("features", (n, width)),
        )
        return ConditionalState(task, scores, features)
