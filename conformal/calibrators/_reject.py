"""Chow's reject option: predict the best class, or the empty set."""

import math
from dataclasses import KW_ONLY, replace
from typing import Annotated, Any, NamedTuple, Self, cast, final

import numpy as np
from pydantic import Field, FiniteFloat

from conformal._arrays import to_numpy
from conformal._backends import under_any_settings
from conformal._inputs.batch import Batch, Block, Output
from conformal._options import Level, only_one
from conformal._reports import rules
from conformal._reports.promises import exact, exchangeable, percent
from conformal._reports.rates import rate_report
from conformal._reports.report import Report
from conformal._results.base import measure
from conformal._results.basis import Basis
from conformal._results.sets import PredictionSets
from conformal._stats import selective
from conformal._stats.ranks import Target
from conformal._stats.selective import Cut, Tally
from conformal._tasks.sets import SetTask
from conformal._tasks.spec import ScoreSpec, converted_once
from conformal._typing import Array, ArrayLike, FloatArray
from conformal.calibrators._base import with_state
from conformal.calibrators._registry import built_in_calibrator
from conformal.calibrators._scoring import Classes, ScoreCalibrator, ScoreOption, options_of

_WAYS = ("threshold", "cost_reject", "max_error", "max_reject")


class RejectorState(NamedTuple):
    """A threshold, and how the calibration rows fared. A given threshold needs none."""

    cut: Cut
    task: SetTask | None
    n: int | None
    n_right: int | None

    @property
    def alpha(self) -> float | None:
        if self.n is None or self.n_right is None:
            return None
        return (self.n + 1 - self.n_right) / (self.n + 1)


@built_in_calibrator
@final
class Rejector(ScoreCalibrator[RejectorState]):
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

    score: ScoreOption = "lvq_margin"  # type: ignore[assignment]
    _: KW_ONLY
    classes: Classes = None
    logits: bool = False
    threshold: Annotated[float, Field(ge=-math.inf)] | None = None
    cost_reject: Annotated[FiniteFloat, Field(ge=0)] | None = None
    cost_error: Annotated[FiniteFloat, Field(gt=0)] = 1.0
    max_error: Level | None = None
    delta: Level = 0.1
    max_reject: Level | None = None

    def check_options(self) -> None:
        """Refuse options that do not go together. The constructor calls this."""
        given = only_one(self._options, _WAYS)
        for option, way in {"cost_error": "cost_reject", "delta": "max_error"}.items():
            if given != way and option in self._arguments():
                raise ValueError(f"{option} applies to {way} only. Leave it out.")
        self._spec.require_sets("Rejector")
        if self.score.randomized or not self.score.score_tags.ranks_confidence:
            raise ValueError(
                f"Rejector needs a deterministic score that is lowest where the model is surest, "
                f'and {self.score!r} is not one. Use "lac", "margin" or "lvq_margin".'
            )

        if self._options.threshold is not None and self._core.state is None:
            self.state_ = RejectorState(Cut(self._options.threshold), None, None, None)

    @property
    def promise(self) -> str:
        """What is promised, in one sentence."""
        condition = exchangeable(self._core.state and self.state_.n)
        if self._options.max_error is not None:
            claim = f"at most {percent(self._options.max_error)} of the accepted rows are wrong"
            return exact(
                claim,
                f"all rows are independent of each other, and {condition}",
                self._options.delta,
            )
        if self._options.max_reject is not None:
            return exact(
                f"at most {percent(self._options.max_reject)} of new rows are rejected", condition
            )
        return "None: a threshold that is given, or chosen by cost, bounds no rate."

    @property
    def threshold_(self) -> float:
        """The least confidence that is accepted."""
        return self.state_.cut.threshold

    @property
    def alpha_(self) -> float | None:
        """1 - (calibration rows accepted and right) / (n + 1), or None without labels.

        The conformal level that these sets correspond to: a description, not a guarantee.
        """
        return self.state_.alpha

    def fit(self, y_pred: ArrayLike, y_true: ArrayLike | None = None) -> Self:
        """Choose the threshold on held-out rows.

        Args:
            y_pred: The model's outputs, in the form that the score takes.
            y_true: The true labels. `cost_reject` and `max_error` need them.

        Returns:
            This rejector.
        """
        numbers = self._spec.read(y_pred)
        if y_true is None and self._options.threshold is None and self._options.max_reject is None:
            raise ValueError("cost_reject and max_error count errors, so fit needs y_true.")
        y_true = None if y_true is None else converted_once(y_true)
        self._spec.refuse_unusable(numbers, y_true)
        task = cast(SetTask, self._spec.learn(numbers, y_true))
        confidence, winner = task.confidence(task.read(numbers).on_host("fit"))
        task, data = task.calibrate(
            numbers, task.classes.array[winner] if y_true is None else y_true
        )
        tally = Tally(confidence, winner != data.labels)
        if self._options.threshold is not None:
            cut = Cut(self._options.threshold)
        elif self._options.cost_reject is not None:
            cut = selective.cut_by_cost(tally, self._options.cost_reject, self._options.cost_error)
        elif self._options.max_error is not None:
            asked = f"max_error={self._options.max_error:g}"
            cut = selective.cut_by_error_rate(
                tally, self._options.max_error, self._options.delta, asked
            )
        else:
            assert self._options.max_reject is not None
            effect, asked = "Then nothing is rejected.", f"max_reject={self._options.max_reject:g}"
            cut = selective.cut_by_share_lost(
                confidence, Target(self._options.max_reject), effect, asked
            )
        accepted, errors = tally.accepted(cut.threshold)
        n_right = None if y_true is None else int(accepted - errors)
        self.state_ = RejectorState(cut, task, len(confidence), n_right)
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
        state = self.state_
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

    def evaluate(self, y_pred: ArrayLike, y_true: ArrayLike | None = None) -> Report:
        """Measure the error among accepted rows, or with `max_reject` the share rejected.

        Args:
            y_pred: As for `fit`.
            y_true: As for `fit`. Only `max_reject` can do without.

        Returns:
            The report. The calibrator is not changed.
        """
        sets, n = self.predict(y_pred), self.state_.n
        is_accepted = ~measure(sets, caller="evaluate").is_empty()
        kept = float(is_accepted.mean())
        if self._options.max_reject is not None:
            return rate_report(
                self,
                "rejection rate",
                ~is_accepted,
                n_calibration=n or 0,
                at_most=self._options.max_reject,
                share_kept=kept,
            )
        if y_true is None:
            raise ValueError("The error among the accepted rows needs y_true.")
        report = rate_report(
            self,
            "error rate",
            ~to_numpy(sets.contains(y_true))[is_accepted],
            n_calibration=round((n or 0) * kept),
            at_most=self._options.max_error,
            delta=self._options.delta,
            share_kept=kept,
            counted="accepted rows",
        )
        return replace(report, n_calibration=n)

    def to_rule(self) -> dict[str, Any]:
        """Give the rule as strict JSON data, to apply in SQL or another language.

        Returns:
            The score, the options, and the cut that `confidence` must pass.
        """
        state = self.state_
        classes, precision = self._options.classes, "float64"
        if state.task is not None:
            classes, precision = state.task.classes.items, state.task.schema.precision
        cuts = [rules.cut(*state.cut.comparison)]
        rule = rules.rule_of(self, "confidence", cuts, classes=classes, precision=precision)
        rule["options"]["temperature"] = self._spec.options.temperature  # from to_rejector
        return rule

    def _read(self, state: RejectorState | None, y_pred: ArrayLike) -> tuple[SetTask, Batch]:
        if state is None or state.task is None:
            return self._spec.learn_sets(y_pred)
        return state.task, state.task.read(y_pred)


def rejector_from_sets(spec: ScoreSpec, task: Any, q: float, scores: Array) -> Rejector:
    """A set is {winner} if -confidence <= q, and the runner-up's +confidence is not."""
    cut = Cut(at_least=-q, above=q)
    task = replace(task, schema=replace(task.schema, per_row=frozenset()))  # it draws no noise
    state = RejectorState(cut, task, len(scores), int(np.count_nonzero(-scores >= cut.threshold)))
    rejector = Rejector(**options_of(spec, ["score", "classes", "logits"]), threshold=cut.threshold)
    rejector.__conformal_core__().spec = spec  # which may hold a temperature
    return with_state(rejector, state)
