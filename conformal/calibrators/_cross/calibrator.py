"""Calibration on out-of-fold predictions, so that no rows need be held out from training."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, Unpack, cast, final, overload

import numpy as np

from conformal._arrays import read_only, row_blocks
from conformal._errors import describe_rows, warn
from conformal._format.header import checked_floats, checked_positions
from conformal._inputs.batch import Batch, Block
from conformal._inputs.containers import Numbers, as_array, as_numbers
from conformal._inputs.labels import Labels, factorize, label_array, read_labels
from conformal._inputs.names import column_order
from conformal._kernels.rounding import coarsest, round_to
from conformal._options import Level, asked_level, asked_levels, is_several
from conformal._reports.coverage import judge
from conformal._reports.promises import percent, rows_covered
from conformal._reports.report import Report, about
from conformal._reports.tallies import Terms
from conformal._results.basis import Basis
from conformal._results.boxes import Boxes
from conformal._results.intervals import Intervals
from conformal._results.sets import PredictionSets
from conformal._stats.ranks import Target
from conformal._stats.search import column_thresholds
from conformal._tasks.task import Task
from conformal._tasks.thresholds import ThresholdTable
from conformal._typing import Array, ArrayLike, FloatArray, LabelArray
from conformal.calibrators._cross.aggregation import Folds
from conformal.calibrators._registry import built_in_calibrator
from conformal.calibrators._scoring import (
    ResultType,
    ScoreOption,
    SharedKeywords,
    WithSharedOptions,
)
from conformal.scores._names import BoxScoreLike, IntervalScoreLike, ScoreLike, SetScoreLike


@dataclass(frozen=True, eq=False)
class CrossState:
    """Out-of-fold scores.

    Attributes:
        task: What the rows were like.
        scores: In the order of their rows.
        codes: The fold of each row.
        models: A label for each fold, or for each bootstrap model.
        out_of_bag: For the bootstrap, (folds, models) flags of the models that a fold goes by.
    """

    task: Task[Any]
    scores: Array
    codes: Array
    models: list[Any]
    out_of_bag: Array | None = None

    SAVED_AS: ClassVar[dict[str, str]] = {"codes": "folds"}

    def __post_init__(self) -> None:
        n_folds = len(self.models if self.out_of_bag is None else self.out_of_bag)
        checked_floats("scores", self.scores, self.task.scores_shape(len(self.codes)))
        checked_positions("folds", self.codes, (len(self.scores),), n_folds)

    @cached_property
    def folds(self) -> Folds:
        return Folds(self.scores, self.codes)


@built_in_calibrator
@final
class CrossCalibrator(WithSharedOptions[CrossState], Generic[ResultType]):
    """CV+, jackknife+ and jackknife+-after-bootstrap, and cross-conformal sets for classes.

    Coverage is typically near 1 - alpha, but what is guaranteed is 1 - 2 alpha, less at most
    sqrt(2 / n) for equal folds of several rows (Barber et al., 2021).

    Args:
        score: As for `Calibrator`, like all that follow.
        alpha: The nominal share of new rows that are missed.
        classes: The label of each column.
        logits: Apply softmax first.
        temperature: Divides the logits.
        allow_empty: If false, an empty set gets its label of lowest mean score.
        seed: For the noise of a randomised score.
        side: "upper" or "lower" for a one-sided bound.
        joint: With several outputs, cover all at once.
        bounds: The known (low, high) range of y, of which either may be None. Ends stay inside.
        integer: y is a whole number, so the ends are too.

    Attributes:
        scores_: The out-of-fold scores.
        folds_: The fold labels, in the order that `predict` takes their models.
        n_: The number of calibration rows.
        classes_: The label of each column; None in regression.

    >>> calibrator = CrossCalibrator("absolute_difference", alpha=0.2)
    >>> calibrator = calibrator.fit([0, 0, 0, 0], [1, 2, 3, 4], folds=[0, 0, 1, 1])
    >>> calibrator.predict([[20], [10]])  # two models' predictions for one new row
    Intervals(1 rows, alpha=0.2, n_calibration=4)
      0: [6, 22]
    """

    score: ScoreOption
    alpha: Level = 0.1

    if TYPE_CHECKING:  # each kind of score has its kind of result

        @overload
        def __init__(
            self: "CrossCalibrator[PredictionSets]",
            score: SetScoreLike,
            alpha: float = ...,
            **options: Unpack[SharedKeywords],
        ) -> None: ...
        @overload
        def __init__(
            self: "CrossCalibrator[Intervals]",
            score: IntervalScoreLike,
            alpha: float = ...,
            **options: Unpack[SharedKeywords],
        ) -> None: ...
        @overload
        def __init__(
            self: "CrossCalibrator[Boxes]",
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
        rows = f"{self.n_:,} rows" if self._core.state else "rows"
        return (
            f"Approximate: about {rows_covered(self.alpha, self._options.joint)}, and at least "
            f"{percent(max(1 - 2 * self.alpha, 0))} less a small term, if new rows are "
            f"exchangeable with the {rows} of fit, each predicted by models that had not seen it."
        )

    @property
    def scores_(self) -> FloatArray:
        """The out-of-fold scores, in the order of their rows."""
        return read_only(self.state_.scores)

    @property
    def n_(self) -> int:
        """The number of calibration rows."""
        return len(self.scores_)

    @property
    def folds_(self) -> LabelArray:
        """The sorted fold labels: the order in which `predict` takes the models' outputs."""
        return label_array(self.state_.models)

    def fit(
        self,
        y_pred: ArrayLike,
        y_true: ArrayLike,
        *,
        folds: ArrayLike | None = None,
        in_bag: ArrayLike | None = None,
        ids: ArrayLike | None = None,
    ) -> Self:
        """Calibrate on predictions from models that did not see the row.

        Args:
            y_pred: Each row's out-of-fold prediction. With `in_bag`, every model's predictions
                for all the rows, one entry for each model.
            y_true: The true labels or values.
            folds: The fold of each row. Without it or `in_bag`, each row is a fold: jackknife+.
            in_bag: (models, n) counts or booleans of the rows that each bootstrap model drew. A
                row's prediction is then the mean over the models that did not draw it.
            ids: As for `Calibrator`.

        Returns:
            This calibrator.
        """
        if folds is not None and in_bag is not None:
            raise ValueError("Pass folds for CV+, or in_bag for the bootstrap, but not both.")
        left_out = out_of_bag = None
        if in_bag is not None:
            y_pred, left_out = self._bagged(y_pred, in_bag)
        task, data = self._spec.calibrate(y_pred, y_true, ids=ids)
        task.look_for_slips(data)
        scores, n = data.scores, data.n_rows
        if left_out is None:
            labels = np.arange(n) if folds is None else read_labels(folds, "folds", n)
            models, codes = factorize(labels)
        else:
            models = Labels.of(range(left_out.shape[1]))
            out_of_bag, codes = np.unique(left_out, axis=0, return_inverse=True)
            if (always_drawn := ~left_out.any(axis=1)).any():
                warn(
                    f"Every model drew {describe_rows(always_drawn)}. Their scores count as "
                    "infinite, which widens the results. Fit more bootstrap models."
                )
                scores = np.where(always_drawn, np.inf, scores.T).T
        Target(self.alpha, shares=task.shares).warn_if_too_few(n)
        self.state_ = CrossState(task, scores, codes.ravel(), list(models.items), out_of_bag)
        return self

    @overload
    def predict(
        self, y_pred: ArrayLike, *, alpha: float | None = ..., ids: ArrayLike | None = ...
    ) -> ResultType: ...
    @overload
    def predict(
        self, y_pred: ArrayLike, *, alpha: Sequence[float] | FloatArray, ids: ArrayLike | None = ...
    ) -> dict[float, ResultType]: ...
    def predict(
        self,
        y_pred: ArrayLike,
        *,
        alpha: float | Sequence[float] | FloatArray | None = None,
        ids: ArrayLike | None = None,
    ) -> ResultType | dict[float, ResultType]:
        """Predict for new rows.

        Args:
            y_pred: Each model's outputs for the new rows, in the order of `folds_`: a list, or
                an array whose first axis is the model.
            alpha: Another level, or a list of several. Neither needs a refit.
            ids: One for each new row, if `fit` had them.

        Returns:
            `PredictionSets`, `Intervals` or `Boxes`, as the score decides. For several levels, a
            dict from each to its result.
        """
        state = self.state_
        task = state.task
        outputs = self._by_model(y_pred, len(state.models))
        batches = [task.read(numbers, ids=ids).on_host("CrossCalibrator") for numbers in outputs]
        for model, batch in zip(state.models, batches, strict=True):
            batch._replace(name=f"y_pred of model {model!r}").collect(lambda block: ())
        task.soft_rules.warn_of_rows(np.any(list(map(task.soft_rules.flag, batches)), axis=0))
        # The least precise of the models decides the allowance for rounding.
        batch = max(batches, key=lambda batch: batch.rounding.total if batch.rounding else 0)

        def at_level(level: float, looser: Any = None) -> Any:
            target, n = Target(level, shares=task.shares), len(state.scores)
            if level != self.alpha:
                target.warn_if_too_few(n)
            if batch.rounding:
                pooled = column_thresholds(state.scores, target.rank(n))
                task.warn_if_inflated(batch, ThresholdTable(pooled[None], None, Basis()))
            return state.folds.result(task, batch, _blocks(state, batches, batch), target, looser)

        if is_several(alpha):
            levels, results, looser = asked_levels(alpha), {}, None
            for key in sorted(levels, reverse=True):
                results[key] = looser = at_level(levels[key], looser)
            return {key: results[key] for key in levels}
        return cast(ResultType, at_level(asked_level(alpha, self.alpha)))

    def evaluate(
        self,
        y_pred: ArrayLike,
        y_true: ArrayLike,
        *,
        folds: ArrayLike | None = None,
        in_bag: ArrayLike | None = None,
        ids: ArrayLike | None = None,
    ) -> Report:
        """Measure the coverage on new labelled rows, against the nominal alpha.

        Args:
            y_pred: Each model's outputs for the new rows, as for `predict`.
            y_true: As for `fit`.
            folds: Pass these only if `y_pred` has one output a row, as at `fit`. Every model is
                then taken to give that output.
            in_bag: Has no effect, since no model drew a new row.
            ids: As for `fit`.

        Returns:
            The report. The calibrator is not changed.
        """
        if folds is not None:
            numbers = self._spec.read(y_pred)
            read_labels(folds, "folds", len(numbers.values))
            y_pred = [numbers] * len(self.state_.models)
        result: Any = self.predict(y_pred, ids=ids)
        return about(self, judge(result, y_true, Terms()), self.n_)

    def _bagged(self, y_pred: ArrayLike, in_bag: ArrayLike) -> tuple[Numbers, Array]:
        counts = np.asarray(as_numbers(in_bag, "in_bag").values)
        outputs = self._by_model(y_pred, len(counts))
        shape = (len(outputs), len(outputs[0].values))
        # Indices of drawn rows have the same shape as counts, but far larger sums.
        if counts.shape != shape or not (counts >= 0).all() or counts.mean() > 4:
            raise ValueError(
                f"in_bag must hold {shape} counts or booleans, one for each model and row, but "
                f"has shape {counts.shape}. For drawn indices, use np.bincount(drawn, minlength=n)."
            )
        first = outputs[0].names
        outputs = [each.in_order(column_order("y_pred", each.names, first)) for each in outputs]
        left_out = counts.T == 0
        means = _means(np.stack([numbers.values for numbers in outputs]), left_out)
        precision = coarsest(*(numbers.precision for numbers in outputs))
        return replace(outputs[0], values=means, precision=precision), left_out

    def _by_model(self, y_pred: ArrayLike, n_models: int) -> list[Numbers]:
        entries = y_pred
        if not isinstance(y_pred, list | tuple) and not hasattr(y_pred, "devices"):
            entries = np.atleast_1d(as_array(y_pred, "y_pred"))
        outputs = [self._spec.read(entry) for entry in entries] if len(entries) == n_models else []
        shapes = {numbers.values.shape for numbers in outputs}
        if len(shapes) != 1 or shapes == {()}:
            found = f" of shapes {sorted(shapes)}" if shapes else ""
            raise ValueError(
                f"y_pred must hold the outputs of {n_models} models for the same rows, with the "
                f"model as its first axis, but has {len(entries)} entries{found}. Pass "
                "[model.predict(X) for model in models]. Without folds= at fit, each calibration "
                "row has a model of its own."
            )
        # A series of one model's points is named after the model, and not after what it holds.
        is_points = not self._spec.makes_sets and outputs[0].values.ndim == 1
        return [replace(each, names=None) for each in outputs] if is_points else outputs


def _blocks(state: CrossState, batches: list[Batch], like: Batch) -> Iterator[Block]:
    """Yield a few new rows at a time, each once for every fold: (folds x rows, ...)."""
    values = np.stack([batch.ordered(batch.values) for batch in batches])
    for rows in row_blocks(like.n_rows, 4 * state.folds.floats_a_row(state.task)):
        outputs = round_to(values[:, rows], like.round_to) if like.round_to else values[:, rows]
        if state.out_of_bag is not None:
            outputs = _means(outputs[:, None], state.out_of_bag)
        per_row = like.per_row.take(np.tile(np.arange(rows.start, rows.stop), len(outputs)))
        stacked = outputs.reshape(-1, *outputs.shape[2:])
        batch = like._replace(values=stacked, per_row=per_row, order=None, round_to=None)
        yield batch.block(slice(None))._replace(rows=rows)


def _means(outputs: Array, left_out: Array) -> Array:
    """Average (models, 1 or patterns, ...) outputs over the models that each pattern leaves out.

    Added model by model, since a matrix product would round a row differently in another batch.
    """
    chosen = left_out | ~left_out.any(axis=1, keepdims=True)
    chosen = chosen.T.reshape(*chosen.shape[::-1], *[1] * (outputs.ndim - 2))
    total = np.zeros(np.broadcast_shapes(chosen.shape[1:], outputs.shape[1:]))
    for output, flags in zip(outputs, chosen, strict=True):
        np.add(total, output.astype(float), out=total, where=flags)
    return total / chosen.sum(axis=0)
