"""A score joined to the form of its data: all that a calibrator needs to know about either."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Any, Generic, Self, TypeAlias, TypeVar

import numpy as np

from conformal._arrays import any_known, to_numpy
from conformal._backends import NUMPY, backend_of, is_resident, is_traced, under_any_settings
from conformal._errors import describe_rows, warn
from conformal._inputs.batch import Batch, Block
from conformal._inputs.checks import INVERTED_BOX, Checks, InputRule
from conformal._inputs.containers import Numbers, as_array, as_numbers
from conformal._inputs.labels import PADDING
from conformal._inputs.layout import PLAIN, Layout
from conformal._inputs.names import OutputNames
from conformal._inputs.per_row import (
    NOTHING_PER_ROW,
    PerRow,
    names_by_argument,
    require_as_at_fit,
    without_none,
)
from conformal._inputs.schema import Schema
from conformal._inputs.suspects import (
    SoftRules,
    warn_if_flattened,
    warn_if_pair_is_reversed,
    warn_if_probabilities,
)
from conformal._kernels.rounding import allowance, coarsest, precision_of
from conformal._kernels.softmax import Softmax
from conformal._results.base import Result, assemble
from conformal._results.basis import Basis
from conformal._tasks import precision
from conformal._tasks.data import CalibrationData
from conformal._tasks.hooks import ScoreHooks, Widener
from conformal._tasks.options import SharedOptions
from conformal._tasks.thresholds import Thresholds
from conformal._typing import Array, ArrayLike

R = TypeVar("R", bound=Result)
S = TypeVar("S", bound=ScoreHooks)

# Maps a block, its scores, the threshold column of each score and a widener to p-values.
PValues: TypeAlias = Callable[[Block, Array, Array, Widener | None], Array]


@dataclass(frozen=True)
class Task(ABC, Generic[S]):
    """Turns labelled rows into scores, and thresholds into results. Immutable and hashable."""

    score: S
    options: SharedOptions
    schema: Schema

    @property
    def n_components(self) -> int:
        """How many scores a labelled row has."""
        return 1

    @property
    def shares(self) -> int:
        """How many components must hold at once, and so share alpha."""
        return 1

    @cached_property
    def layout(self) -> Layout:
        return PLAIN if self.options.layout == PLAIN else self.options.layout

    def scores_shape(self, n_rows: int) -> tuple[int, ...]:
        return (n_rows,) if self.n_components == 1 else (n_rows, self.n_components)

    @abstractmethod
    def score_truth(self, batch: Batch) -> Array:
        """Return the scores of the true labels: (n,), or (n, components). Padding has NaN."""

    @abstractmethod
    def predict(self, batch: Batch, thresholds: Thresholds) -> Result:
        """Return the labels at or below the thresholds."""

    @abstractmethod
    def predict_levels(self, batch: Batch, levels: Sequence[Thresholds]) -> Sequence[Result]:
        """Return nested results for thresholds from the largest alpha down, in one pass."""

    @abstractmethod
    def p_values(self, batch: Batch, p_of: PValues) -> Array:
        """Return the p-value of each true label, or of every class if there is none."""

    @abstractmethod
    def misses(self, issued: Result, y_true: ArrayLike, n_rows: int) -> Array:
        """Return (n, components) flags of where a result missed."""

    @abstractmethod
    def differs(self, first: Any, second: Any) -> Array:
        """Flag the rows in which results at one threshold differ by more than rounding or noise."""

    @abstractmethod
    def _read_truth(self, y_true: ArrayLike, y_pred: Array, names: OutputNames) -> Numbers:
        """Return the column of each true class, or each true value."""

    @abstractmethod
    def _sizes(self, block: Block, threshold: Array) -> Array:
        """Return how large a block's results are."""

    @abstractmethod
    def _preparation(self, values: Array) -> tuple[Checks, Softmax | None]: ...

    @abstractmethod
    def _probe(self, batch: Batch, scores: Array) -> str | None:
        """Refuse a score whose results would not keep the promise, and return its jitter."""

    def read(
        self,
        y_pred: ArrayLike,
        y_true: ArrayLike | None = None,
        *,
        beside: Array = None,
        **per_row: ArrayLike | None,
    ) -> Batch:
        """Read new rows. They are traced if any argument is, or the array that they go `beside`."""
        schema = self.schema
        batch = self._read(y_pred, y_true, per_row, beside, self._per_new_row)
        if batch.softmax and batch.softmax.logits:
            warn_if_probabilities(batch.values)
        if schema.repeats:
            precision.warn_if_noise_moves(schema, batch, self.options.logits)
        rounding, round_to = allowance(
            schema.precisions,
            batch.precision,
            schema.target_precision,
            (schema.jitter, schema.backend_precision, batch.origin.rounds_like),
        )
        return batch._replace(rounding=rounding, round_to=round_to) if rounding else batch

    @under_any_settings
    def answer(self, y_pred: ArrayLike, thresholds: Thresholds, **arguments: Any) -> Result:
        """Read new rows, and predict for them."""
        batch = self.read(y_pred, **arguments)
        if self.soft_rules.rules:
            self.warn_of_suspects(batch)
        return self.predict(batch, thresholds)

    @under_any_settings
    def answer_levels(
        self, y_pred: ArrayLike, levels: dict[float, Thresholds], **arguments: Any
    ) -> dict[float, Any]:
        """Read new rows once, and predict for them at each alpha."""
        batch, alphas = self.read(y_pred, **arguments), sorted(levels, reverse=True)
        self.warn_of_suspects(batch)
        admitted = [levels[alpha].admit(batch) for alpha in alphas]
        self.warn_if_inflated(admitted[0], levels[alphas[0]])
        results = self.predict_levels(admitted[0], [levels[alpha] for alpha in alphas])
        return {alpha: results[alphas.index(alpha)] for alpha in levels}

    def calibrate(
        self,
        y_pred: ArrayLike,
        y_true: ArrayLike,
        *,
        probe: bool | None = None,
        are_typical: bool = True,
        with_labels: bool = True,
        **per_row: Any,
    ) -> tuple[Self, CalibrationData]:
        """Score calibration rows. Return them, with a task that remembers what they were like.

        `probe` tries the score on some of them; by default, unless it is verified. Rows
        that were chosen by their labels are not typical, and say nothing of the model's outputs.
        Padding is left out.
        """
        probe = not self.score.score_tags.verified if probe is None else probe
        if y_true is None:
            raise TypeError("y_true is None. Pass the true label or value of each row.")
        batch = self._read(y_pred, y_true, per_row, None, self.schema.per_row)
        if batch.traced:
            raise TypeError(
                "fit cannot be traced. Inside jit, use a score object and conformal_quantile."
            )
        if are_typical and batch.softmax and batch.softmax.logits:
            warn_if_probabilities(batch.values)
        if batch.positions is not None and batch.per_row.units is None:
            warn_if_flattened(batch.positions)
        scores, jitter = np.asarray(to_numpy(self.score_truth(batch)), float), None
        labels = None if self.schema.classes is None else batch.y_true
        data = CalibrationData(scores, labels, batch.per_row, self.soft_rules.flag(batch))
        if probe and batch.n_rows:
            jitter = self._probe(batch.on_host("fit"), scores)
        data = self._kept(data, batch, with_labels)
        seen = replace(
            self._observe(batch),
            names=self.schema.names or _in_fitted_order(batch, self.schema),
            other_names=tuple(
                (names_by_argument(without_none(per_row)) | dict(self.schema.other_names)).items()
            ),
            precisions=frozenset([batch.precision] if batch.n_rows else []),
            backend_precision=batch.origin.precision,
            jitter=jitter,
            repeats=self.score.randomized
            and batch.per_row.ids is None
            and _has_repeats(data.scores),
        )
        return replace(self, schema=self.schema.merge(seen)), data

    def merge(self, other: "Task[Any]") -> Self:
        schema = self.schema.merge(other.schema)
        if self.options.logits or self.options.temperature != 1:
            are_mixed = self.schema.portable_softmax != other.schema.portable_softmax
            schema = replace(schema, jitter=schema.jitter or ("float64" if are_mixed else None))
        return replace(self, schema=schema)

    @cached_property
    def soft_rules(self) -> SoftRules:
        rules = [rule for rule in self.score.input_rules() if rule.effect != "refuse"]
        if self.score.input == "box":
            # Read as corners, (x, y, width, height) is inverted unless the box is large.
            box_rules = INVERTED_BOX._replace(effect="refuse_many", share=0.25), INVERTED_BOX
            rules += [
                each for rule in box_rules for each in (rule, rule._replace(argument="y_true"))
            ]
        return SoftRules(rules)

    def warn_of_suspects(self, batch: Batch) -> None:
        if any(rule.effect == "warn" for rule in self.soft_rules.rules):
            self.soft_rules.warn_of_rows(self.soft_rules.flag(batch))

    def look_for_slips(self, data: CalibrationData) -> None:
        """Judge all the rows of a fit together."""
        self.soft_rules.refuse_many(data.suspects)
        self.soft_rules.warn_of_rows(data.suspects)
        precision.warn_if_too_coarse(self.schema)

    def warn_if_inflated(self, batch: Batch, thresholds: Thresholds) -> None:
        precision.warn_if_inflated(self.schema, batch, thresholds, self._sizes)

    def _read(
        self,
        y_pred: ArrayLike,
        y_true: ArrayLike,
        per_row: dict[str, Any],
        beside: Array,
        expected: frozenset[str],
    ) -> Batch:
        schema, layout = self.schema, self.layout
        per_row = {name: value for name, value in per_row.items() if value is not None}
        if per_row.keys() != expected:
            require_as_at_fit(per_row.keys(), expected)
        numbers = as_numbers(y_pred, "y_pred", pair=self.score.input == "pair", at_fit=schema.names)
        values, backend = numbers.values, backend_of(numbers.values)
        if backend is NUMPY and (per_row or y_true is not None or beside is not None):
            leaders = [
                *filter(is_traced, (y_true, *per_row.values())),
                *filter(is_resident, [beside]),
            ]
            if (backend := backend_of(*leaders)) is not NUMPY:
                values = backend.asarray(values)
                coarser = coarsest(numbers.precision, precision_of(values))
                numbers = replace(numbers, precision=coarser, origin=backend)
        traced = not backend.is_numpy and backend.is_traced(values)
        lone_row = traced and backend.has_maps and self._is_lone_row(values)
        if lone_row:
            values = values[None]
            per_row = {name: as_array(value, name)[None] for name, value in per_row.items()}
        positions = None if layout.class_axis is None else layout.positions(values.shape)
        if positions is None:
            values = schema.conform(values)
        order = None if numbers.names is None else schema.order_of(numbers, self._column_labels)
        if numbers.names and not schema.names and self.score.input == "pair":
            warn_if_pair_is_reversed(numbers.names)
        truth = None
        if y_true is not None:
            truth = self._read_truth(y_true, values, schema.output_names(numbers.names, order))
        read = NOTHING_PER_ROW
        if per_row:
            read = PerRow.read(per_row, values.shape[0], dict(schema.other_names))
        if layout is not PLAIN:
            is_padded = truth is not None and layout.ignore_label is not None
            values = schema.conform(
                layout.rows(values, truth.values == PADDING if truth and is_padded else None)
            )
            read = read.repeat(math.prod(positions[1:])) if positions and per_row else read
        checks, softmax = self._preparation(values)
        return Batch(
            values,
            read,
            truth and backend.asarray(truth.values),
            backend,
            numbers.origin,
            traced,
            lone_row,
            numbers.precision,
            truth.precision if truth else "float64",
            numbers.names,
            order,
            checks,
            self._hard_rules,
            softmax,
            self.options.seed if self.score.randomized else None,
            positions,
        )

    def _kept(self, data: CalibrationData, batch: Batch, with_labels: bool) -> CalibrationData:
        """Leave the padding out, and bring any labels that are wanted to the host."""
        labels = to_numpy(data.labels) if with_labels and data.labels is not None else None
        rows: Any = slice(None)
        if self.layout.ignore_label is not None:
            rows = np.flatnonzero(data.scores == data.scores)
        data = data._replace(
            scores=data.scores[rows], labels=None if labels is None else labels[rows]
        )
        if batch.positions is None:
            return data if self.layout is PLAIN else data._replace(per_row=data.per_row.take(rows))
        size = math.prod(batch.positions[1:])
        by_item = data.per_row.take(np.arange(0, batch.n_rows, size or 1))
        return data._replace(per_row=by_item).in_runs(np.arange(batch.n_rows)[rows] // (size or 1))

    def _is_lone_row(self, values: Array) -> bool:
        """Whether traced values are one row of a map, and not a batch."""
        if self.layout.class_axis is not None:
            return False
        if not (
            self.schema.classes and values.shape == (2,) and self.schema.row_shape in ((), (2,))
        ):
            return values.shape == self.schema.row_shape
        mapped, had_two_columns = backend_of(values).is_mapped(values), bool(self.schema.row_shape)
        if mapped != had_two_columns:
            warn(
                "y_pred has shape (2,), which was read as two rows of a binary model's one column. "
                "If so, pass shape (2, 1); if it is one row of two classes, pass shape (1, 2)."
            )
        return mapped and had_two_columns

    @cached_property
    def _per_new_row(self) -> frozenset[str]:
        return self.schema.per_row - {"units"}  # a new unit's rows are answered one by one

    @property
    def _column_labels(self) -> tuple[Any, ...] | None:
        return None

    def _observe(self, batch: Batch) -> Schema:
        """Return the schema of this batch alone."""
        return self.schema

    @cached_property
    def _hard_rules(self) -> tuple[InputRule, ...]:
        return tuple(
            rule
            for rule in self.score.input_rules()
            if (rule.effect, rule.argument) == ("refuse", "y_pred")
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.score, self.options, self.schema)  # without the caches


def nested(levels: Sequence[Thresholds], block: Block) -> Iterator[Array]:
    """Yield thresholds that never fall. A small group's could, where it begins to fall back."""
    backend = backend_of(block.y_pred)
    thresholds = (backend.asarray(level.of(block), float) for level in levels)
    return accumulate(thresholds, backend.xp.maximum)


def deliver(kind: type[R], batch: Batch, basis: Basis, **arrays: Array) -> R:
    """Return a batch's result, which knows each row's group if that matters to its basis."""
    if batch.per_row.groups is not None and basis.cell_sizes is not None:
        codes = batch.per_row.groups.codes
        if batch.positions is not None:
            codes = codes.reshape(batch.positions)
        arrays["_groups"] = batch.deliver(codes)
    if batch.lone_row:
        arrays = {name: array[0] for name, array in arrays.items()}
    return assemble(kind, basis, **arrays)


def returned_scores(score: ScoreHooks, values: Any, shape: tuple[int, ...]) -> Array:
    """Check that a score returned one number for each label that it was given."""
    scores = backend_of(values).asarray(values, float)
    if scores.shape not in (shape, (*shape, 1)):
        raise ValueError(
            f"The score {score!r} returned shape {scores.shape}, but must return one value for "
            f"each label: shape {shape}."
        )
    return scores.reshape(shape)


def require_result(issued: object, kind: type[Result], n_rows: int) -> None:
    if not isinstance(issued, kind):
        raise TypeError(
            f"issued must be the {kind.__name__} from predict, not {type(issued).__name__}."
        )
    if len(issued) != n_rows:
        raise ValueError(
            f"issued has {len(issued)} rows, but y_pred has {n_rows}. Pass the rows of the result "
            "that these labels belong to, as in issued[rows]."
        )


def refuse_nan(score: ScoreHooks, is_nan: Array) -> None:
    """Raise if any row is flagged. A NaN would compare as outside, and silently lose coverage."""
    if any_known(is_nan):
        raise ValueError(
            f"The score {score!r} is NaN in {describe_rows(is_nan)}. Make it return a number "
            "for every label, or inf for an impossible one."
        )


def _in_fitted_order(batch: Batch, schema: Schema) -> tuple[Any, ...] | None:
    """Names that first come with later rows hold from then on."""
    if batch.names is None or batch.values.shape[1:] != schema.row_shape:
        return None
    return tuple(batch.names[at] for at in batch.order) if batch.order else batch.names


def _has_repeats(scores: Array) -> bool:
    sample = np.sort(scores[:: len(scores) // 500 + 1], axis=0)
    return bool(np.count_nonzero(sample[1:] == sample[:-1]) > len(sample) / 50)
