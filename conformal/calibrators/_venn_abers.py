"""Calibrates probabilities by two isotonic fits."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, NamedTuple, Self, cast, final

import numpy as np

from conformal._arrays import as_columns, squeeze_column, to_numpy
from conformal._backends import under_any_settings
from conformal._errors import preview, warn
from conformal._format.header import Header, Saved, SchemaRecord, from_items, plain
from conformal._inputs.containers import Numbers, as_numbers
from conformal._inputs.finite import Finite, rounded
from conformal._inputs.labels import Labels
from conformal._inputs.layout import Layout
from conformal._inputs.schema import Schema, classification_schema
from conformal._reports.promises import exchangeable
from conformal._reports.rates import probability_report
from conformal._reports.report import Report, about
from conformal._results.base import assemble
from conformal._results.basis import Basis
from conformal._results.probabilities import Probabilities
from conformal._stats.findings import falls_with_label
from conformal._stats.isotonic import TwoFits, merged
from conformal._tasks.spec import converted_once
from conformal._typing import Array, ArrayLike, LabelArray
from conformal.calibrators._base import BaseCalibrator
from conformal.calibrators._registry import built_in_calibrator
from conformal.calibrators._scoring import Classes, as_given, classes_option
from conformal.scores._classification.probability import largest_other

# How far rounding can take a probability out of its range.
_ROUNDING = 0.01


class _SharedFits(NamedTuple):
    """One fit of each row's top class, and one of all its other classes together."""

    top: TwoFits
    others: TwoFits
    are_probabilities: bool

    @classmethod
    def of(cls, values: Array, labels: Array) -> "_SharedFits":
        are_probabilities = _are_probabilities(values)
        values, is_top = _comparable(values, are_probabilities)
        is_true = np.arange(values.shape[1]) == labels[:, None]
        top, others = (TwoFits.of(values[own], is_true[own]) for own in (is_top, ~is_top))
        return cls(top, others, are_probabilities)

    def probabilities(self, values: Array) -> Array:
        values, is_top = _comparable(values, self.are_probabilities)
        top = merged(*self.top.at(values[is_top]))[:, None]
        others = np.where(is_top, 0, merged(*self.others.at(values)))
        return np.where(is_top, top, (1 - top) * others / others.sum(axis=1, keepdims=True))


@dataclass(frozen=True, eq=False)
class VennAbersState:
    """The calibration rows as (n, columns), and the column of each true class."""

    schema: Schema
    values: Array
    labels: Array
    _fits: dict[str, tuple[list[TwoFits], _SharedFits | None]] = field(default_factory=dict)

    @property
    def own_weight(self) -> float:
        """The weight of each class's own fits, against the shared ones.

        A class that is fitted by itself gets a few rows' worth of probability in every new row.
        With many classes and few rows, those add up to a visible share.
        """
        n_rows, n_columns = self.values.shape
        enough = n_columns * min(25 * n_columns, 500)
        return 1.0 if n_columns <= 2 else float(min(n_rows / enough, 1) ** 2)

    def fits_in(self, precision: str) -> tuple[list[TwoFits], _SharedFits | None]:
        """Return the fits of each column, and the shared ones if the classes have few rows each."""
        if precision not in self._fits:
            values = rounded(self.values, precision)
            shared = _SharedFits.of(values, self.labels) if self.own_weight < 1 else None
            own = [
                TwoFits.of(column, self.labels == label) for label, column in self.columns(values)
            ]
            self._fits[precision] = own, shared
        return self._fits[precision]

    def columns(self, values: Array) -> Iterator[tuple[int, Array]]:
        """Yield each column with its class. A lone column is for the second of two."""
        return enumerate(values.T, 0 if self.schema.row_shape else 1)


@built_in_calibrator
@final
class VennAbers(BaseCalibrator[VennAbersState]):
    """Turns a classifier's outputs into calibrated probabilities (Vovk, Petej and Fedorova, 2015).

    Each new row gets two isotonic fits, one for each label that it might have. The one for its true
    label is calibrated, on any exchangeable data. K classes are each fitted against the rest. With
    few rows a class, `probability` comes from fits that all classes share.

    Args:
        classes: The label of each column, as for `Calibrator`.

    Attributes:
        classes_: The label of each column.
        n_: The number of calibration rows.

    >>> VennAbers().fit([0.1, 0.4, 0.6, 0.9], [0, 0, 1, 1]).predict([0.7])
    Probabilities(1 rows, n_calibration=4)
      0: P(1) = 0.667 [0.5, 1]
    """

    _: KW_ONLY
    classes: Classes = None

    @property
    def promise(self) -> str:
        """What is promised, in one sentence."""
        condition = exchangeable(getattr(self, "n_", None))
        return (
            "Approximate: probability comes true about as often as it says, and whichever of lower "
            f"and upper belongs to the true label does so exactly, if {condition}."
        )

    @property
    def classes_(self) -> LabelArray:
        """The label of each column."""
        return cast(Labels, self.state_.schema.classes).array

    @property
    def n_(self) -> int:
        """The number of calibration rows."""
        return len(self.state_.labels)

    def fit(self, y_pred: ArrayLike, y_true: ArrayLike) -> Self:
        """Calibrate on held-out rows, forgetting any earlier ones.

        Args:
            y_pred: (n, K) numbers that rise with each class's chance, or (n,) for the second of
                two. With many rows a class, only their order within a column matters.
            y_true: The true labels.

        Returns:
            This calibrator.
        """
        numbers, y_true = as_numbers(y_pred, "y_pred"), converted_once(y_true)
        schema = classification_schema(numbers, y_true, from_items(self._labels), None)
        read = _in_order(numbers, schema).require_rows()
        assert schema.classes is not None
        labels = self._layout.columns(y_true, schema.classes, read.values.shape)
        schema = replace(schema, precisions=frozenset([read.precision]))
        state = VennAbersState(schema, read.values, np.array(to_numpy(labels)))
        state.fits_in(read.precision)
        falling = [
            cast(Labels, schema.classes).items[label]
            for label, column in state.columns(state.values)
            if falls_with_label(column, state.labels == label)
        ]
        if falling:
            warn(
                f"y_pred is lower for the rows of {preview(falling)} than for the others, so its "
                "probabilities will be flat. Check the order of the columns and of classes."
            )
        self.state_ = state
        return self

    @under_any_settings
    def predict(self, y_pred: ArrayLike) -> Probabilities:
        """Calibrate the outputs for new rows.

        Args:
            y_pred: The same columns as at `fit`.

        Returns:
            The `lower`, `upper` and `probability` of each row, in the shape of `y_pred`.
        """
        state = self.state_
        read = _in_order(as_numbers(y_pred, "y_pred"), state.schema)
        values, precision = read.beside(state.schema.precision)
        lower, upper = np.empty((2, *values.shape))
        by_column, shared = state.fits_in(precision)
        for column, fits in enumerate(by_column):
            lower[:, column], upper[:, column] = fits.at(values[:, column])
        probability = merged(lower, upper)
        if state.schema.row_shape:
            probability /= probability.sum(axis=1, keepdims=True)
        if shared:
            weight = state.own_weight
            probability = weight * probability + (1 - weight) * shared.probabilities(values)
        found = {"lower": lower, "upper": upper, "probability": probability}
        arrays = {name: read.origin.asarray(squeeze_column(array)) for name, array in found.items()}
        basis = Basis(
            n_calibration=len(state.labels),
            classes=state.schema.classes,
            layout=self._layout,
        )
        return assemble(Probabilities, basis, **arrays)

    def evaluate(self, y_pred: ArrayLike, y_true: ArrayLike) -> Report:
        """Measure the calibration error, log loss and Brier score on new labelled rows.

        Args:
            y_pred: As for `fit`.
            y_true: As for `fit`.

        Returns:
            The report. The calibrator is not changed.
        """
        return about(self, probability_report(self.predict(y_pred), y_true), self.n_)

    @property
    def _labels(self) -> list[Any] | None:
        return (
            list(self._options.classes.values())
            if isinstance(self._options.classes, dict)
            else self._options.classes
        )

    @property
    def _layout(self) -> Layout:
        return Layout(numbered=isinstance(self._options.classes, dict))

    def _dump_options(self, state: Any, for_file: bool) -> tuple[dict[str, Any], Any]:
        return {"classes": self._labels, "numbered": self._layout.numbered}, None

    def _restore_options(self, header: Header, score: Any) -> tuple[dict[str, Any], Any]:
        classes = classes_option(header.options["classes"], header.options["numbered"])
        return {"classes": as_given(classes)}, None

    def _dump_state(self, state: VennAbersState) -> Saved:
        arrays = {"values": state.values, "labels": state.labels}
        return Saved(plain(SchemaRecord.of(state.schema)), arrays)

    def _restore_state(self, saved: Saved, task: Any) -> VennAbersState:
        schema, n = SchemaRecord(**saved.record).restore(), len(saved.arrays["labels"])
        values = saved.floats("values", (n, *(schema.row_shape or [1])))
        labels = saved.positions("labels", (n,), len(schema.classes or ()))
        return VennAbersState(schema, values, labels)


def _are_probabilities(values: Array) -> bool:
    """Percentages and votes count too, since their rows have one sum."""
    sums = values.sum(axis=1)
    is_bounded = values.max() <= 1 + _ROUNDING or np.ptp(sums) <= 5 * _ROUNDING * sums.max()
    return bool(values.min() >= -_ROUNDING and is_bounded)


def _comparable(values: Array, are_probabilities: bool) -> tuple[Array, Array]:
    """Return values that compare across rows, and flag each row's top. Logits become margins."""
    is_top = np.arange(values.shape[1]) == values.argmax(axis=1)[:, None]
    return values if are_probabilities else values - largest_other(values), is_top


def _in_order(numbers: Numbers, schema: Schema) -> Finite:
    """Return the columns of `fit`. Unlike probabilities, any two do not follow from one."""
    read = Finite.read(numbers, "y_pred")
    values = replace(schema, classes=None).conform(read.values)
    order = schema.order_of(numbers, None)
    return read._replace(values=as_columns(values)[:, order or slice(None)])
