"""What `fit` learns about the form of the data, and holds every later batch to."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

from conformal._arrays import squeeze_column
from conformal._backends import is_traced
from conformal._errors import preview
from conformal._inputs.containers import Numbers, as_array, as_numbers, column_names
from conformal._inputs.labels import Labels, factorize, read_labels
from conformal._inputs.names import match_names
from conformal._inputs.per_row import require_as_at_fit
from conformal._kernels.rounding import coarsest
from conformal._typing import Array, ArrayLike

InputKind: TypeAlias = Literal[
    "probabilities", "logits", "distances", "points", "pair", "box", "raw"
]

_ROW_SHAPES = {"pair": ((2,), "(n, 2), or a tuple of two columns"), "box": ((4,), "(n, 4)")}


@dataclass(frozen=True)
class Schema:
    """The form of the calibration data.

    Attributes:
        row_shape: Of `y_pred`; () for a single column.
        target_shape: Of a row of `y_true`, in regression.
        names: The column names of `y_pred`, if it had any.
        classes: The label of each column, in classification.
        by_prototype: Whether the columns are prototypes, and not the classes in their order.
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
    names: tuple[Any, ...] | None = None
    classes: Labels | None = None
    by_prototype: bool = False
    per_row: frozenset[str] = frozenset()
    precisions: frozenset[str] = frozenset()
    target_precision: str = "float64"
    backend_precision: str | None = None
    jitter: str | None = None
    # Only for warnings, and left out of comparisons, so that a refit recompiles nothing.
    repeats: bool = field(default=False, compare=False)
    target_mass: float = field(default=0.0, compare=False)
    error_mass: float = field(default=0.0, compare=False)

    def merge(self, other: "Schema") -> "Schema":
        """Return the schema of both sets of rows together."""
        require_as_at_fit(other.per_row, self.per_row)
        for name in ("row_shape", "target_shape", "classes", "names"):
            mine, theirs = getattr(self, name), getattr(other, name)
            if mine != theirs and not (name == "names" and None in (mine, theirs)):
                mine, theirs = (getattr(value, "items", value) for value in (mine, theirs))
                raise ValueError(
                    f"Cannot merge rows that differ in {name}: {mine} and {theirs}. "
                    "Fit both on the same columns, in the same way."
                )
        return replace(
            self,
            names=self.names or other.names,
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
        elif self.classes is not None and y_pred.ndim == 1:
            advice = "If these are hard labels, pass the model's predict_proba output instead."
        raise ValueError(
            f"y_pred has shape {y_pred.shape}, but fit saw shape {_batch_of(self.row_shape)}. "
            + advice
        )

    def column_order(self, names: tuple[Any, ...] | None) -> list[int] | None:
        """Return where the fitted columns stand in a frame, or None to read it by position."""
        if names is None or names == self.names:
            return None
        labels = self.classes.items if self.classes and not self.by_prototype else None
        numbered = names == tuple(range(len(names)))
        if len(names) == 1:
            if not numbered and any(match_names(names, w[:1]) for w in (self.names, labels) if w):
                raise ValueError(
                    f"A single column is read as the second class, but this one is {names[0]!r}, "
                    "the first. Pass the other column, or both."
                )
            return None
        order = match_names(names, self.names) if self.names else None
        if labels and not (order or numbered):
            order = match_names(names, labels)
        overlap = self.names and not numbered and set(names) & set(self.names)
        # Several outputs go with the columns of y_true, which are read by position.
        if (order and self.target_shape) or (overlap and not order):
            raise ValueError(
                f"y_pred has the columns {preview(names)}, but fit saw "
                f"{preview(self.names or ())}. Pass the same columns, in "
                f"{'the same' if self.target_shape else 'any'} order."
            )
        return order

    def read_targets(self, y_true: ArrayLike, y_pred: Array) -> Numbers:
        """Read regression targets, one row for each row of `y_pred`."""
        targets = as_numbers(y_true, "y_true")
        values, shape = squeeze_column(targets.values), (y_pred.shape[0], *self.target_shape)
        if values.shape != shape and (0 not in values.shape or shape[0] != 0):
            raise ValueError(
                f"y_pred has shape {y_pred.shape}, so y_true must have shape {shape}, but it has "
                f"shape {targets.values.shape}. Pass one target for each prediction."
            )
        order = match_names(targets.names or (), self.names or ())
        if order and order != sorted(order):
            raise ValueError(
                "y_true has the columns of y_pred in another order. Pass them as "
                f"{preview(self.names or ())}."
            )
        return replace(targets, values=values.reshape(shape))


def classification_schema(
    y_pred: Numbers,
    y_true: ArrayLike | None,
    classes: Labels | None,
    column_labels: tuple[Any, ...] | None,
) -> Schema:
    """Work out the classes. `column_labels` is given where several columns share a class."""
    values, names = squeeze_column(y_pred.values), y_pred.names
    if values.ndim not in (1, 2) or values.shape[1:] == (0,):
        raise ValueError(f"y_pred has shape {values.shape}. Pass (n, K): one column a class.")
    width = values.shape[1] if values.ndim == 2 else 2
    if values.ndim == 1 or names == tuple(range(width)):
        names = None
    if column_labels is not None:
        classes = _classes_of_columns(column_labels, classes, values)
    elif classes is None:
        classes = _classes_from_names(names, y_true) or Labels.of(range(width))
    elif len(classes) != width:
        raise ValueError(
            f"y_pred has shape {y_pred.values.shape}, but classes names {len(classes)} columns. "
            "Pass one column for each class, not hard labels."
        )
    elif names and (order := match_names(names, classes.items)):
        names = tuple(names[position] for position in order)
    return Schema(values.shape[1:], (), names, classes, by_prototype=column_labels is not None)


def regression_schema(y_pred: Numbers, y_true: ArrayLike, kind: InputKind) -> Schema:
    values = squeeze_column(y_pred.values)
    targets = squeeze_column(as_numbers(y_true, "y_true").values)
    row_shape, form = _ROW_SHAPES.get(kind, (values.shape[1:2], "(n,) or (n, d)"))
    if not values.ndim or values.shape[1:] != row_shape or row_shape == (0,):
        swapped = targets.ndim > values.ndim and targets.shape[1:] == row_shape
        hint = " Are y_pred and y_true swapped?" * swapped
        raise ValueError(f"y_pred has shape {values.shape}, but this score needs {form}.{hint}")
    target_shape = {"pair": (), "raw": targets.shape[1:2]}.get(kind, row_shape)
    return Schema(row_shape, target_shape, y_pred.names if row_shape else None)


def _classes_of_columns(labels: tuple[Any, ...], classes: Labels | None, values: Array) -> Labels:
    if values.shape[1:] != (len(labels),):
        raise ValueError(
            f"y_pred has shape {values.shape}, but there are {len(labels)} prototype labels. "
            "Pass one column for each prototype."
        )
    distinct = factorize(Labels.of(labels).array)[0]
    if classes is not None and set(classes.items) != set(distinct.items):
        raise ValueError(
            f"classes is {preview(classes.items)}, but the prototypes have the labels "
            f"{preview(distinct.items)}. Name the same classes in both, or leave classes out."
        )
    return classes or distinct


def _classes_from_names(names: tuple[Any, ...] | None, y_true: ArrayLike | None) -> Labels | None:
    """Column names are the classes if the true labels are found among them."""
    if names is None or len(set(names)) < len(names):
        return None
    if y_true is None:
        return Labels.of(names)
    values = squeeze_column(as_array(y_true, "y_true"))
    if values.ndim > 1 or is_traced(values):
        seen = set(column_names(y_true) or ())
    else:
        seen = set(factorize(read_labels(values, "y_true"))[0].items)
    if seen & set(names):
        return Labels.of(names)
    if all(isinstance(name, str) and name.removeprefix("-").isdecimal() for name in names):
        numbers = [int(name) for name in names]
        return Labels.of(numbers) if seen & set(numbers) else None
    return None


def _coarser(first: str | None, second: str | None) -> str | None:
    return coarsest(first, second) if first and second else first or second


def _batch_of(row_shape: tuple[int, ...]) -> str:
    return f"(n, {row_shape[0]})" if row_shape else "(n,)"
