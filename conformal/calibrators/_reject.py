"""Chow's reject option: predict the best class, or the empty set."""

import math
from dataclasses import replace
from typing import Any, NamedTuple, Self, cast, final

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from conformal._backends import under_any_settings
from conformal._errors import names_misspelt_keywords
from conformal._format.header import Record, Saved
from conformal._inputs.batch import Batch, Block, Output
from conformal._options import Level, Options, only_one
from conformal._results.basis import Basis
from conformal._results.sets import PredictionSets
from conformal._stats import selective
from conformal._stats.selective import Cut, Tally
from conformal._tasks.sets import SetTask
from conformal._tasks.spec import ScoreSpec, converted_once
from conformal._typing import Array, ArrayLike, FloatArray
from conformal.calibrators._base import Core
from conformal.calibrators._scoring import ScoreCalibrator
from conformal.scores._names import ScoreLike
from conformal.scores._registry import resolve_score

_WAYS = ("threshold", "cost_reject", "max_error", "max_reject")


class Rejection(Options):
    """How a rejector sets its threshold. `Rejector` describes these."""

    threshold: float | None = Field(default=None, allow_inf_nan=True, ge=-math.inf)
    cost_reject: NonNegativeFloat | None = None
    cost_error: PositiveFloat = 1.0
    max_error: Level | None = None
    delta: Level = 0.1
    max_reject: Level | None = None

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        given = only_one(self, _WAYS)
        for option, way in {"cost_error": "cost_reject", "delta": "max_error"}.items():
            if given != way and getattr(self, option) != Rejection.model_fields[option].default:
                raise ValueError(f"{option} applies to {way} only. Leave it out.")
        return self


class _RejectorRecord(Record):
    cut: tuple[float, float]
    n: int | None
    n_right: int | None


class RejectorState(NamedTuple):
    """A threshold, and how the calibration rows fared. A given threshold needs none."""

    cut: Cut
    task: SetTask | None = None
    n: int | None = None
    n_right: int | None = None

    @property
    def alpha(self) -> float | None:
        if self.n is None or self.n_right is None:
            return None
        return (self.n + 1 - self.n_right) / (self.n + 1)

    def dump(self) -> Saved:
        return Saved(dict(_RejectorRecord(cut=self.cut, n=self.n, n_right=self.n_right)), {})


@final
class Rejector(ScoreCalibrator[Rejection, RejectorState]):
    """Predicts the best class where its confidence reaches a threshold, and else the empty set.

    Pass exactly one of `threshold`, `cost_reject`, `max_error` and `max_reject`.

    Args:
        score: "lvq_margin", "lac", "margin", or a deterministic classification score of yours.
        classes: The label of each column, in the model's order.
        logits: Apply softmax first.
        threshold: Use this one. `predict` then needs no `fit`.
        cost_reject: Minimise cost_error x share wrongly accepted + cost_reject x share rejected.
        cost_error: Goes with `cost_reject`.
        max_error: Keep the error among accepted rows at or below this.
        delta: The chance, over the calibration rows, that `max_error` is exceeded all the same.
        max_reject: Reject a new row with at most this probability. Needs no labels.

    Attributes:
        threshold_: The least confidence that is accepted.
        alpha_: The conformal level that the sets correspond to.
        classes_: The label of each column.

    >>> Rejector("lac", threshold=0.8).predict([[0.1, 0.9], [0.6, 0.4]]).decide()
    array([ 1, -1])
    """

    _options_type = Rejection

    @names_misspelt_keywords
    def __init__(
        self,
        score: ScoreLike = "lvq_margin",
        *,
        classes: ArrayLike | None = None,
        logits: bool = False,
        threshold: float | None = None,
        cost_reject: float | None = None,
        cost_error: float = 1.0,
        max_error: float | None = None,
        delta: float = 0.1,
        max_reject: float | None = None,
    ) -> None:
        options = Rejection(
            threshold=threshold,
            cost_reject=cost_reject,
            cost_error=cost_error,
            max_error=max_error,
            delta=delta,
            max_reject=max_reject,
        )
        state = None if options.threshold is None else RejectorState(Cut(options.threshold))
        self._configure(options, ScoreSpec.of(resolve_score(score), classes, logits=logits), state)
        self._spec.require_sets("Rejector")
        if self.score.randomized or not self.score.score_tags.ranks_confidence:
            raise ValueError(
                f"Rejector needs a deterministic score that is lowest where the model is surest, "
                f'and {self.score!r} is not one. Use "lac", "margin" or "lvq_margin".'
            )

    @property
    def threshold_(self) -> float:
        """The least confidence that is accepted."""
        return self._fitted().cut.threshold

    @property
    def alpha_(self) -> float | None:
        """1 - (calibration rows accepted and right) / (n + 1), or None without labels.

        The conformal level that these sets correspond to: a description, not a guarantee.
        """
        return self._fitted().alpha

    def fit(self, y_pred: ArrayLike, y_true: ArrayLike | None = None) -> Self:
        """Choose the threshold on held-out rows.

        Args:
            y_pred: The model's outputs, in the form that the score takes.
            y_true: The true labels. `cost_reject` and `max_error` need them.

        Returns:
            This rejector.
        """
        options, numbers = self._options, self._spec.read(y_pred)
        if y_true is None and options.threshold is None and options.max_reject is None:
            raise ValueError("cost_reject and max_error count errors, so fit needs y_true.")
        y_true = None if y_true is None else converted_once(y_true)
        self._spec.refuse_unusable(numbers, y_true)
        task = cast(SetTask, self._spec.learn(numbers, y_true))
        confidence, winner = task.confidence(task.read(numbers).on_host("fit"))
        task, data = task.calibrate(
            numbers, task.classes.array[winner] if y_true is None else y_true
        )
        tally = Tally(confidence, winner != data.labels)
        if options.threshold is not None:
            cut = Cut(options.threshold)
        elif options.cost_reject is not None:
            cut = selective.cut_by_cost(tally, options.cost_reject, options.cost_error)
        elif options.max_error is not None:
            asked = f"max_error={options.max_error:g}"
            cut = selective.cut_by_error_rate(tally, options.max_error, options.delta, asked)
        else:
            assert options.max_reject is not None
            cut = selective.cut_by_reject_rate(confidence, options.max_reject)
        accepted, errors = tally.accepted(cut.threshold)
        n_right = None if y_true is None else int(accepted - errors)
        self._core.replace(RejectorState(cut, task, len(confidence), n_right))
        return self

    @under_any_settings
    def confidence(self, y_pred: ArrayLike) -> FloatArray:
        """Say how sure the model is of each row. This needs no `fit`.

        Args:
            y_pred: The model's outputs.

        Returns:
            Minus each row's lowest score; for "lac", its top probability.
        """
        task, batch = self._read(self._core.state, y_pred)
        confidence = batch.deliver(task.confidence(batch)[0])
        return confidence[0] if batch.lone_row else confidence

    @under_any_settings
    def predict(self, y_pred: ArrayLike) -> PredictionSets:
        """Answer or reject each row.

        Args:
            y_pred: The model's outputs.

        Returns:
            Sets that hold the winner, the first class in a tie, or nothing for a rejected row.
        """
        state = self._fitted()
        cut, (task, batch) = state.cut, self._read(state, y_pred)
        if cut == Cut(self._options.threshold):  # type: ignore[arg-type]
            # The user's own number is compared as it stands.
            batch = batch._replace(rounding=None, round_to=None)

        def decide(block: Block) -> tuple[Array, Array]:
            confidence, winner = task.block_confidence(block)
            backend, widen = batch.backend, task.widener(block)

            def allowance(bound: float) -> Array:
                level = backend.asarray([[-abs(bound) if math.isfinite(bound) else 0.0]], float)
                return widen(level) - level

            column = confidence[:, None]
            accepted = column >= cut.at_least - allowance(cut.at_least)
            if cut.above > -math.inf:
                accepted &= column > cut.above + allowance(cut.above)
            is_winner = backend.arange(len(task.classes)) == winner[:, None]
            return accepted & is_winner, backend.xp.isnan(confidence)

        mask, is_nan = batch.collect(decide, Output((len(task.classes),), bool), Output((), bool))
        return task.wrap(batch, mask, is_nan, Basis(state.alpha, state.n, promised=False))

    def _read(self, state: RejectorState | None, y_pred: ArrayLike) -> tuple[SetTask, Batch]:
        if state is None or state.task is None:
            return self._spec.learn_sets(y_pred)
        return state.task, state.task.read(y_pred)

    def _restore(self, saved: Saved, task: Any) -> RejectorState:
        record = _RejectorRecord(**saved.record)
        return RejectorState(Cut(*record.cut), task, record.n, record.n_right)


def rejector_from_sets(spec: ScoreSpec, task: Any, q: float, scores: Array) -> Rejector:
    """A set is {winner} if -confidence <= q, and the runner-up's +confidence is not."""
    cut = Cut(at_least=-q, above=q)
    task = replace(task, schema=replace(task.schema, per_row=frozenset()))  # it draws no noise
    state = RejectorState(cut, task, len(scores), int(np.count_nonzero(-scores >= cut.threshold)))
    return Core(Rejection(threshold=cut.threshold), spec, state).inside(Rejector)
