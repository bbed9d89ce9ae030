"""Sets of labels."""

from typing import Any, cast

import numpy as np

from conformal._arrays import namespace, to_numpy
from conformal._backends import backend_of, under_any_settings
from conformal._errors import preview
from conformal._inputs.containers import as_delivered
from conformal._inputs.frames import names_of
from conformal._inputs.labels import Coded, Labels, read_classes, read_true_labels, with_rejections
from conformal._inputs.names import column_order
from conformal._results.base import Basis, Measures, Result, fill, refuse_invalid_rows
from conformal._typing import Array, ArrayLike, BoolArray, IntArray, LabelArray


class PredictionSets(Result):
    """A set of labels for each row.

    Args:
        mask: (n, K) booleans, true where the set holds the column's class.
        classes: The label of each column; 0 to K - 1 by default.
        alpha: The miscoverage level.
        n_calibration: The number of calibration rows.

    Attributes:
        mask: As above.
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
        is_valid = namespace(mask).ones(mask.shape[0], bool)
        fill(self, Basis(alpha, n_calibration, classes=labels), mask=mask, is_valid=is_valid)

    @property
    def classes(self) -> LabelArray:
        """The label of each column."""
        return self._classes.array

    @property
    def sizes(self) -> IntArray:
        """The number of labels in each set."""
        sizes: IntArray = namespace(self.mask).where(self.is_valid, self.mask.sum(axis=-1), -1)
        return sizes

    @property
    def is_empty(self) -> BoolArray:
        """Whether each set holds no label."""
        return cast(BoolArray, ~self.mask.any(axis=-1))

    @under_any_settings
    def contains(self, y: ArrayLike) -> BoolArray:
        """Check the sets against the truth.

        Args:
            y: The true label of each row.

        Returns:
            (n,) booleans, true where the set holds its row's label.
        """
        columns = read_true_labels(y, self._classes, self.mask.shape[0])
        backend = backend_of(self.mask, columns)
        return backend.pick(backend.asarray(self.mask), columns) & self.is_valid & (columns >= 0)

    def to_list(self) -> list[list[Any]]:
        """Spell the sets out.

        Returns:
            The labels of each set, in column order.
        """
        refuse_invalid_rows(~self.is_valid)
        return [self.classes[row].tolist() for row in to_numpy(self.mask)]

    @under_any_settings
    def decide(self, reject_label: Any = -1) -> LabelArray:
        """Answer only where a set has one label.

        Args:
            reject_label: What stands for no answer. It must not be a class.

        Returns:
            The label of each set of one, and `reject_label` for every other set.
        """
        refuse_invalid_rows(~self.is_valid)
        winners, classes = self.mask.argmax(axis=-1), self.classes
        if (backend := backend_of(winners)).holds(classes):
            classes = backend.asarray(classes)
        return with_rejections(classes[winners], self.sizes == 1, self._classes, reject_label)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.mask, dtype, copy=copy)

    def __conformal_measures__(self) -> Measures[Any]:
        return _SetMeasures(self, self._basis, self._groups)

    @property
    def _classes(self) -> Labels:
        return cast(Labels, self._basis.classes)

    def _columns(self) -> dict[Any, Array]:
        refuse_invalid_rows(~self.is_valid)
        return dict(zip(self._classes.items, to_numpy(self.mask).T, strict=True))

    def _describe(self, row: int) -> str:
        labels = self.classes[to_numpy(self.mask[row])].tolist()
        return f"{{{preview(labels)}}}" if self.is_valid[row] else "invalid input"


class _SetMeasures(Measures[PredictionSets]):
    def covered(self, y_true: ArrayLike) -> Array:
        return to_numpy(self.result.contains(y_true))[:, None]

    def sizes(self) -> Array:
        return to_numpy(self.result.sizes)

    def is_empty(self) -> Array:
        return to_numpy(self.result.is_empty)

    def is_everything(self) -> Array:
        return self.sizes() == len(self.result.classes)

    def is_invalid(self) -> Array:
        return ~self.result.is_valid

    def own_figures(self, y_true: ArrayLike, alpha: float) -> dict[str, Any]:
        return {"singleton_share": float((self.sizes() == 1).mean())}

    def true_classes(self, y_true: ArrayLike) -> Coded:
        classes = cast(Labels, self.basis.classes)
        return Coded(classes, to_numpy(read_true_labels(y_true, classes, len(self.result))))

    def _binned_sizes(self) -> tuple[Array, Array]:
        sizes = self.sizes()
        return sizes, np.searchsorted([1, 3, 10, 100], sizes)
