"""Reads the rows of a call, and holds them to the form that `fit` saw."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from conformal._backends import NUMPY, backend_of, is_resident, is_traced
from conformal._errors import warn
from conformal._inputs.batch import Batch
from conformal._inputs.checks import Checks, InputRule
from conformal._inputs.containers import Numbers, as_array, as_numbers
from conformal._inputs.labels import PADDING
from conformal._inputs.layout import PLAIN, Layout
from conformal._inputs.names import OutputNames
from conformal._inputs.per_row import NOTHING_PER_ROW, PerRow, require_as_at_fit
from conformal._inputs.schema import Schema
from conformal._inputs.suspects import warn_if_pair_is_reversed, warn_if_probabilities
from conformal._kernels.rounding import coarsest, precision_of
from conformal._kernels.softmax import Softmax
from conformal._tasks import precision
from conformal._tasks.options import SharedOptions
from conformal._typing import Array, ArrayLike

if TYPE_CHECKING:
    from conformal.scores._base import Score

S = TypeVar("S", bound="Score")


@dataclass(frozen=True)
class Reader(ABC, Generic[S]):
    """Turns the arguments of a call into a `Batch` for one score."""

    score: S
    options: SharedOptions
    schema: Schema

    @cached_property
    def layout(self) -> Layout:
        return PLAIN if self.options.layout == PLAIN else self.options.layout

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
        rounding, round_to = schema.allowance_for(batch.precision, batch.origin.rounds_like)
        return batch._replace(rounding=rounding, round_to=round_to) if rounding else batch

    @abstractmethod
    def _read_truth(self, y_true: ArrayLike, y_pred: Array, names: OutputNames) -> Numbers:
        """Return the column of each true class, or each true value."""

    @abstractmethod
    def _preparation(self, values: Array) -> tuple[Checks, Softmax | None]: ...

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
        if per_row or expected:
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
            values=values,
            per_row=read,
            y_true=None if truth is None else backend.asarray(truth.values),
            backend=backend,
            origin=numbers.origin,
            traced=traced,
            lone_row=lone_row,
            precision=numbers.precision,
            true_precision=truth.precision if truth else "float64",
            names=numbers.names,
            order=order,
            checks=checks,
            rules=self._hard_rules,
            softmax=softmax,
            seed=self.options.seed if self.score.randomized else None,
            positions=positions,
        )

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

    @cached_property
    def _hard_rules(self) -> tuple[InputRule, ...]:
        return tuple(
            rule
            for rule in self.score.input_rules()
            if (rule.effect, rule.argument) == ("refuse", "y_pred")
        )
