"""Sets of labels."""

import math
from itertools import pairwise
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from conformal._arrays import namespace, positive_part, to_numpy
from conformal._backends import backend_of, is_traced, under_any_settings
from conformal._errors import preview
from conformal._inputs.containers import as_delivered, as_numbers
from conformal._inputs.frames import names_of
from conformal._inputs.labels import PADDING, Coded, Labels, read_classes, with_rejections
from conformal._inputs.layout import PLAIN
from conformal._inputs.names import column_order
from conformal._kernels.rounding import computable
from conformal._results.base import Result, assemble, fill, refuse_invalid_rows
from conformal._results.basis import Basis
from conformal._results.measures import Labelled, Measures
from conformal._typing import Array, ArrayLike, BoolArray, IntArray, LabelArray

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class PredictionSets(Result):
    """A set of labels for each row.

    Args:
        mask: (n, K) booleans, true where the set holds the column's class.
        classes: The label of each column; 0 to K - 1 by default.
        alpha: The miscoverage level.
        n_calibration: The number of calibration rows.

    Attributes:
        mask: As above; with `class_axis`, in the shape of `y_pred`. All that is (n,) here then
            has the shape of `y_true`.
        is_valid: (n,) booleans, false where a traced row failed the input checks. Such a row
            has a full mask and a size of -1.
    """

    __match_args__ = ("mask",)
    _row_fields = ("mask", "is_valid")

    mask: BoolArray
    is_valid: BoolArray

    def __init__(
        self,
        mask: ArrayLike,
        classes: ArrayLike | None = None,
        *,
        alpha: float | None = None,
        n_calibration: int | None = None,
    ) -> None:
        names, mask = names_of(mask), as_delivered(mask, "mask")
        labels = read_classes(range(mask.shape[-1]) if classes is None else classes)
        if mask.dtype != bool or mask.shape[1:] != (len(labels),):
            raise ValueError(
                f"mask must be booleans, one column a class, but is {mask.dtype} {mask.shape}."
            )
        if order := column_order("mask", names, None, labels.items):
            mask = mask[:, order]
        is_valid = backend_of(mask).flags(mask.shape[0], True)
        fill(self, Basis(alpha, n_calibration, classes=labels), mask=mask, is_valid=is_valid)

    @property
    def classes(self) -> LabelArray:
        """The label of each column."""
        return self._classes.array

    @property
    def sizes(self) -> IntArray:
        """The number of labels in each set."""
        sizes: IntArray = namespace(self.mask).where(
            self.is_valid, self.mask.sum(axis=self._axis), -1
        )
        return sizes

    @property
    def is_empty(self) -> BoolArray:
        """Whether each set holds no label."""
        return cast(BoolArray, ~self.mask.any(axis=self._axis))

    @under_any_settings
    def contains(self, y: ArrayLike) -> BoolArray:
        """Check the sets against the truth.

        Args:
            y: The true label of each row.

        Returns:
            (n,) booleans, true where the set holds its row's label. With `ignore_label`, a masked
            array, whose mean leaves the padding out.
        """
        layout = self._basis.layout
        columns = layout.columns(y, self._classes, self.mask.shape)
        backend = backend_of(self.mask, columns)
        columns = backend.asarray(columns).reshape(self.is_valid.shape)
        inside = _picked(backend.asarray(self.mask), columns, self._axis)
        inside = inside & self.is_valid & (columns >= 0)
        if layout.ignore_label is None:
            return inside
        if is_traced(inside):
            raise TypeError("With ignore_label, contains cannot be traced. Call it outside jit.")
        return np.ma.masked_array(to_numpy(inside), to_numpy(columns == PADDING))

    def to_list(self, *, order_by: ArrayLike | None = None) -> list[list[Any]]:
        """Spell the sets out.

        Args:
            order_by: The `y_pred` of these sets, to put the most probable label first. For
                distances, pass their negatives. A logit of -inf is padding, and is not listed.

        Returns:
            The labels of each set, by default in column order. With `class_axis`, the lists are
            nested in the shape of `y_true`.
        """
        rows, columns = np.nonzero(self._table())
        if order_by is not None:
            values = self._like_mask(order_by)[rows, columns]
            order = np.lexsort((-values, rows))
            if self._basis.masks:
                order = order[values[order] != -np.inf]
            rows, columns = rows[order], columns[order]
        stops = np.bincount(rows, minlength=math.prod(self.is_valid.shape)).cumsum().tolist()
        labels = self.classes[columns].tolist()
        lists = np.fromiter((labels[a:b] for a, b in pairwise([0, *stops])), object)
        return cast(list[list[Any]], lists.reshape(self.is_valid.shape).tolist())

    def to_sparse(self) -> "csr_array":
        """Store only the labels that are in the sets, as suits a large vocabulary.

        Returns:
            A SciPy CSR array of (n, K) booleans. With `class_axis`, it has a row for each entry of
            `y_true.ravel()`.
        """
        from scipy.sparse import csr_array

        return csr_array(self._table())

    @under_any_settings
    def decide(self, reject_label: Any = -1) -> LabelArray:
        """Answer only where a set has one label.

        Args:
            reject_label: What stands for no answer. It must not be a class.

        Returns:
            The label of each set of one, and `reject_label` for every other set.
        """
        refuse_invalid_rows(~self.is_valid)
        mask = to_numpy(self.mask) if backend_of(self.mask).is_remote(self.mask) else self.mask
        winners, classes = mask.argmax(axis=self._axis), self.classes
        if (backend := backend_of(winners)).holds(classes):
            classes = backend.asarray(classes)
        is_sure = mask.sum(axis=self._axis) == 1
        return with_rejections(classes[winners], is_sure, self._classes, reject_label)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(to_numpy(self.mask), dtype, copy=copy)

    def __conformal_measures__(self) -> Measures[Any]:
        return _SetMeasures(self, self._basis, self._groups)

    @property
    def _classes(self) -> Labels:
        return cast(Labels, self._basis.classes)

    @property
    def _axis(self) -> int:
        return self._basis.layout.class_axis or -1

    def _table(self) -> Array:
        refuse_invalid_rows(~self.is_valid)
        return _flat(self.mask, self._axis)

    def _like_mask(self, y_pred: ArrayLike) -> Array:
        numbers = as_numbers(y_pred, "order_by")
        numbers = numbers.in_order(
            column_order("order_by", numbers.names, None, self._classes.items)
        )
        values = to_numpy(numbers.values)
        if values.shape != self.mask.shape:
            raise ValueError(
                f"order_by has shape {values.shape}, but the mask has shape "
                f"{tuple(self.mask.shape)}. Pass a number for each class of each set."
            )
        return _flat(computable(values), self._axis)

    def _columns(self) -> dict[Any, Array]:
        if self.mask.ndim > 2:
            raise ValueError("Sets with a class axis are no table. Use to_sparse or to_list.")
        return dict(zip(self._classes.items, self._table().T, strict=True))

    def _describe(self, row: int) -> str:
        labels = self.classes[to_numpy(self.mask[row])].tolist()
        return f"{{{preview(labels)}}}" if self.is_valid[row] else "invalid input"


class _SetMeasures(Measures[PredictionSets]):
    """`columns` are those of the true labels, once they have been read."""

    columns: Array | None = None

    def labelled(self, y_true: ArrayLike) -> Labelled:
        layout, result = self.basis.layout, self.result
        if layout.class_axis is None and layout.ignore_label is None:
            return super().labelled(y_true)
        columns = self.true_classes(y_true).codes
        if not len(rows := np.flatnonzero(columns != PADDING)):
            raise ValueError("Every label is ignore_label, so there is nothing to measure.")
        basis, mask = self.basis._replace(layout=PLAIN), _flat(result.mask, layout.class_axis or -1)
        table = assemble(PredictionSets, basis, mask=mask[rows], is_valid=np.ones(len(rows), bool))
        groups = None if self.groups is None else to_numpy(self.groups).ravel()[rows]
        measures = _SetMeasures(table, basis, groups)
        measures.columns = columns[rows]
        items = rows // (len(columns) // len(result))
        return Labelled(measures, None, len(result), items, layout.class_axis is not None)

    def covered(self, y_true: ArrayLike) -> Array:
        columns = self.true_classes(y_true).codes
        return (_picked(to_numpy(self.result.mask), columns, -1) & (columns >= 0))[:, None]

    def sizes(self) -> Array:
        return to_numpy(self.result.sizes).ravel()

    def is_empty(self) -> Array:
        return to_numpy(self.result.is_empty).ravel()

    def is_everything(self) -> Array:
        return self.sizes() == len(self.result.classes)

    def is_invalid(self) -> Array:
        return ~self.result.is_valid

    def own_figures(self, y_true: ArrayLike, alpha: float) -> dict[str, Any]:
        return {"singleton_share": float((self.sizes() == 1).mean())}

    def true_classes(self, y_true: ArrayLike) -> Coded:
        classes = cast(Labels, self.basis.classes)
        if self.columns is not None:
            return Coded(classes, self.columns)
        columns = self.basis.layout.columns(y_true, classes, self.result.mask.shape)
        return Coded(classes, to_numpy(columns))

    def _binned_sizes(self) -> tuple[Array, Array]:
        sizes = self.sizes()
        return sizes, np.searchsorted([1, 3, 10, 100], sizes)


def _flat(by_class: Array, axis: int) -> Array:
    return np.moveaxis(to_numpy(by_class), axis, -1).reshape(-1, by_class.shape[axis])


def _picked(mask: Array, columns: Array, axis: int) -> Array:
    """Return each set's flag for one column. What is no column takes the first."""
    backend = backend_of(mask)
    xp, columns = backend.xp, positive_part(columns)
    if mask.ndim == 2:
        return backend.pick(mask, columns)
    at = xp.expand_dims(columns, axis=axis % mask.ndim)
    return xp.take_along_axis(mask, at, axis=axis % mask.ndim).reshape(columns.shape)
