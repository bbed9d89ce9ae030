"""What `fit` learns about the form of the data, and holds every later batch to."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

import numpy as np

from conformal._arrays import squeeze_column
from conformal._errors import preview, warn
from conformal._inputs.classes import (
    check_single_column,
    classes_from_names,
    classes_of_prototypes,
    refuse_saved_index,
)
from conformal._inputs.containers import ONE_OUTPUT, Numbers, as_numbers
from conformal._inputs.labels import Labels
from conformal._inputs.names import Names, OutputNames, are_default, column_order, words
from conformal._inputs.per_row import require_as_at_fit
from conformal._kernels.rounding import Rounding, allowance, coarsest
from conformal._typing import Array, ArrayLike

InputKind: TypeAlias = Literal[
    "probabilities", "logits", "distances", "points", "pair", "box", "raw"
]

_AXIS = (
    " For (batch, tokens, K), make the Calibrator with class_axis=-1; for (batch, K, height, "
    "width), with class_axis=1."
)
_ROW_SHAPES = {"pair": ((2,), "(n, 2), or a tuple of two columns"), "box": ((4,), "(n, 4)")}


@dataclass(frozen=True)
class Schema:
    """The form of the calibration data.

    Attributes:
        row_shape: Of `y_pred`; () for a single column.
        target_shape: Of a row of `y_true`, in regression.
        names: The column names of `y_pred`, if it had any.
        other_names: Those of `y_true` and of the per-row arguments, as (argument, names).
        classes: The label of each column, in classification.
        by_prototype: Whether the columns are prototypes, and not the classes in their order.
        masks: Whether a logit of -inf gives an infinite score. In format 1 it did not.
        portable_softmax: Whether softmax is the library's own. In format 1 it was NumPy's.
        per_row: The names of the arguments that came with the rows, such as "groups".
        precisions: Every precision that `y_pred` came in.
        target_precision: The coarsest that a regression `y_true` came in.
        backend_precision: The float type of the back end, if any rows' was not NumPy.
        jitter: The precision in which a user's score rounds a row differently in another batch.
        repeats: Whether many rows of a randomised score were identical, and so shared their noise.
        target_mass: The summed sizes of the targets, estimated from a sample.
        error_mass: Likewise of the model's errors. The two tell whether a precision is enough.
    """

    row_shape: tuple[int, ...]
    target_shape: tuple[int, ...] = ()
    names: Names | None = None
    other_names: tuple[tuple[str, Names], ...] = ()
    classes: Labels | None = None
    by_prototype: bool = False
    masks: bool = True
    portable_softmax: bool = True
    per_row: frozenset[str] = frozenset()
    precisions: frozenset[str] = frozenset()
    target_precision: str = "float64"
    backend_precision: str | None = None
    jitter: str | None = None
    # Only for warnings, and left out of comparisons, so that a refit recompiles nothing.
    repeats: bool = field(default=False, compare=False)
    target_mass: float = field(default=0.0, compare=False)
    error_mass: float = field(default=0.0, compare=False)

    @property
    def precision(self) -> str:
        """The coarsest that `y_pred` came in."""
        return coarsest(*self.precisions)

    def allowance_for(
        self, precision: str, rounds_like: str | None = None
    ) -> tuple[Rounding | None, str | None]:
        """Return the rounding between `fit` and new rows, and a precision to round those to."""
        arithmetic = self.jitter, self.backend_precision, rounds_like
        return allowance(self.precisions, precision, self.target_precision, arithmetic)

    def merge(self, other: "Schema") -> "Schema":
        """Return the schema of both sets of rows together."""
        require_as_at_fit(other.per_row, self.per_row)
        _require_same("row_shape", self.row_shape, other.row_shape)
        _require_same("target_shape", self.target_shape, other.target_shape)
        _require_same("classes", *(each.classes and each.classes.items for each in (self, other)))
        mine, theirs = ({"y_pred": each.names, **dict(each.other_names)} for each in (self, other))
        for argument in mine.keys() & theirs.keys():
            first, second = mine[argument], theirs[argument]
            are_alike = first and second and len(first) == len(second) > 1
            if are_alike and column_order(argument, second, first):
                _require_same(f"the names of {argument}", first, second)
        return replace(
            self,
            names=self.names or other.names,
            other_names=tuple(sorted((dict(other.other_names) | dict(self.other_names)).items())),
            masks=self.masks and other.masks,
            precisions=self.precisions | other.precisions,
            target_precision=coarsest(self.target_precision, other.target_precision),
            backend_precision=_coarser(self.backend_precision, other.backend_precision),
            jitter=_coarser(self.jitter, other.jitter),
            repeats=self.repeats or other.repeats,
            target_mass=self.target_mass + other.target_mass,
            error_mass=self.error_mass + other.error_mass,
        )

    def conform(self, y_pred: Array) -> Array:
        """Return `y_pred` as rows of the fitted shape; two classes may come as one column."""
        if y_pred.ndim == 1 and y_pred.shape[0] == 0:
            return y_pred.reshape(0, *self.row_shape)
        rows = squeeze_column(y_pred)
        binary = self.classes is not None and self.row_shape in ((), (2,))
        if rows.ndim and rows.shape[1:] in ([(), (2,)] if binary else [self.row_shape]):
            return rows
        advice = "Pass the same columns as at fit."
        if y_pred.shape == self.row_shape:
            advice = "For a single row, pass a batch of one, such as [row]."
        elif _is_wrapped(y_pred) and y_pred.ndim > 1 + len(self.row_shape):
            advice += f" {ONE_OUTPUT}" + _AXIS * (self.classes is not None and y_pred.ndim > 2)
        elif self.classes is not None and y_pred.ndim > 2:
            advice += _AXIS
        elif self.classes is not None and y_pred.ndim == 2:
            advice += " With pad_candidates, pass the same width."
        elif self.classes is not None and y_pred.ndim == 1:
            advice = "If these are hard labels, pass the model's predict_proba output instead."
        raise ValueError(
            f"y_pred has shape {y_pred.shape}, but fit saw shape {_batch_of(self.row_shape)}. "
            + advice
        )

    def names_of(self, argument: str) -> Names | None:
        return dict(self.other_names).get(argument)

    def order_of(self, y_pred: Numbers, column_labels: Names | None) -> list[int] | None:
        """Return where the fitted columns stand in `y_pred`, or None to read it by position."""
        names, labels = y_pred.names, column_labels or (self.classes and self.classes.items)
        # By default 0 names a lone column, unless it was one of two at fit.
        is_telling = names != (0,) or (self.names == (0, 1) and y_pred.values.ndim == 1)
        if names and len(names) == 1 and self.classes and is_telling:
            check_single_column(names[0], self.names, labels or None)
        at_fit = self.names if len(self.names or ()) == len(names or ()) else None
        return column_order("y_pred", names, at_fit, labels or self.names_of("y_true"))

    def read_targets(self, y_true: ArrayLike, y_pred: Array, names: OutputNames) -> Numbers:
        """Read regression targets, one row for each row of `y_pred`."""
        targets = as_numbers(y_true, "y_true")
        values, shape = squeeze_column(targets.values), (y_pred.shape[0], *self.target_shape)
        if values.shape != shape and (0 not in values.shape or shape[0] != 0):
            raise ValueError(
                f"y_pred has shape {y_pred.shape}, so y_true must have shape {shape}, but it has "
                f"shape {targets.values.shape}. Pass one target for each prediction."
                + _hint_if_wrapped(y_pred)
            )
        targets = replace(targets, values=values.reshape(shape))
        if not self.target_shape:
            return targets
        of_truth, of_outputs, moved = names
        if moved and (targets.names is None or are_default(targets.names)):
            raise ValueError(
                "The columns of y_pred have moved since fit, and y_true has no names to follow "
                f"them by. Name its columns, or pass both in the order {preview(self.names or ())}."
            )
        return targets.in_order(column_order("y_true", targets.names, of_truth, of_outputs))

    def output_names(
        self, names: Names | None = None, order: list[int] | None = None
    ) -> OutputNames:
        """What `y_true` and `y_pred` call several outputs. New `names` count if `fit` saw none."""
        if not self.target_shape:
            return None, None, False
        names = self.names or (tuple(names[at] for at in order) if names and order else names)
        predicted = names if self.row_shape == self.target_shape else None
        return self.names_of("y_true"), predicted, order is not None


def classification_schema(
    y_pred: Numbers,
    y_true: ArrayLike | None,
    classes: Labels | None,
    column_labels: tuple[Any, ...] | None,
) -> Schema:
    """Work out the classes. `column_labels` is given where several columns share a class."""
    values, names = squeeze_column(y_pred.values), y_pred.names
    if values.ndim not in (1, 2) or values.shape[1:] == (0,):
        advice = (
            "Pass (n, K): one column a class."
            + _hint_if_wrapped(values)
            + _AXIS * (values.ndim > 2)
        )
        raise ValueError(f"y_pred has shape {values.shape}. {advice}")
    width = values.shape[1] if values.ndim == 2 else 2
    refuse_saved_index(y_pred)
    are_named = values.ndim == 2 and names is not None and names != tuple(range(width))
    if column_labels is not None:
        classes = classes_of_prototypes(column_labels, classes, values)
    elif classes is None:
        classes = classes_from_names(names, y_true) if names and are_named else None
        classes = classes or Labels(np.arange(width))
    elif len(classes) != width:
        raise ValueError(
            f"y_pred has shape {y_pred.values.shape}, but classes names {len(classes)} columns. "
            "Pass one column for each class, not hard labels."
        )
    if names and are_named:
        order = column_order("y_pred", names, None, column_labels or classes.items)
        names = tuple(names[position] for position in order) if order else names
    return Schema(values.shape[1:], (), names, (), classes, by_prototype=column_labels is not None)


def regression_schema(y_pred: Numbers, y_true: ArrayLike, kind: InputKind) -> Schema:
    values = squeeze_column(y_pred.values)
    truth = as_numbers(y_true, "y_true")
    targets = squeeze_column(truth.values)
    row_shape, form = _ROW_SHAPES.get(kind, (values.shape[1:2], "(n,) or (n, d)"))
    if not values.ndim or values.shape[1:] != row_shape or row_shape == (0,):
        swapped = targets.ndim > values.ndim and targets.shape[1:] == row_shape
        hint = " Are y_pred and y_true swapped?" if swapped else _hint_if_wrapped(values)
        raise ValueError(f"y_pred has shape {values.shape}, but this score needs {form}.{hint}")
    target_shape = {"pair": (), "raw": targets.shape[1:2]}.get(kind, row_shape)
    for name, numbers in ("y_pred", y_pred), ("y_true", truth):
        if kind == "box" and any({"w", "width"} & set(words(each)) for each in numbers.names or ()):
            warn(f"{name} has a width among its columns. Pass the corners (x1, y1, x2, y2).")
    schema = Schema(row_shape, target_shape, y_pred.names)
    if not (target_shape and truth.names):
        return schema
    names = schema.read_targets(truth, values, schema.output_names()).names or ()
    return replace(schema, other_names=(("y_true", names),))


def _is_wrapped(values: Array) -> bool:
    """Whether this may be a list that holds the one output of a model."""
    return bool(values.ndim > 1 and values.shape[0] == 1 and values.shape[1] > 1)


def _hint_if_wrapped(values: Array) -> str:
    return f" {ONE_OUTPUT}" if _is_wrapped(values) else ""


def _require_same(what: str, mine: object, theirs: object) -> None:
    if mine != theirs:
        raise ValueError(
            f"Cannot merge rows that differ in {what}: {mine} and {theirs}. "
            "Fit both on the same columns, in the same way."
        )


def _coarser(first: str | None, second: str | None) -> str | None:
    return coarsest(first, second) if first and second else first or second


def _batch_of(row_shape: tuple[int, ...]) -> str:
    return f"(n, {row_shape[0]})" if row_shape else "(n,)"
