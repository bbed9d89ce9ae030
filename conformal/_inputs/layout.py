"""Outputs that are no plain table: tokens and pixels, padding, and truths that are no candidate."""

import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from conformal._arrays import namespace, to_numpy, where_rows
from conformal._backends import backend_of
from conformal._inputs.containers import Numbers, as_array
from conformal._inputs.frames import names_of
from conformal._inputs.labels import ABSENT, PADDING, Labels, read_true_labels
from conformal._typing import Array, ArrayLike

Shape: TypeAlias = tuple[int, ...]


class Layout(NamedTuple):
    """How class outputs and their labels are arranged. `Calibrator` describes the first three.

    A position is an entry of `y_true`, and an item is an entry of the first axis.

    Attributes:
        numbered: Whether a label may be given as its column's number.
    """

    class_axis: int | None = None
    ignore_label: Any = None
    absent_label: Any = None
    numbered: bool = False

    def positions(self, shape: Shape, name: str = "y_pred") -> Shape:
        """Return the shape without its class axis."""
        axis = -1 if self.class_axis is None else self.class_axis
        if len(shape) < 2 or not -len(shape) < axis < len(shape):
            raise ValueError(
                f"{name} has shape {tuple(shape)}, in which class_axis={axis} is not an axis after "
                "the first. Keep the batch axis, and an axis for the classes."
            )
        if shape[axis] == 1:
            raise ValueError(
                f"{name} has shape {tuple(shape)}, with one class along class_axis={axis}. For a "
                "binary model, put a channel of zeros before the logits, or 1 - p before the "
                "probabilities. For masks, see RiskCalibrator."
            )
        return tuple(size for at, size in enumerate(shape) if at != axis % len(shape))

    def rows(self, values: Array, padding: Array | None = None) -> Array:
        """Return a row for each position. Padding, which may hold anything, gets a harmless row."""
        if self.class_axis is None and padding is None:
            return values
        backend = backend_of(values)
        if self.class_axis is not None:
            values = backend.xp.moveaxis(values, self.class_axis, -1)
        if backend.is_numpy:
            return _Rows(values, padding)
        values = values.reshape(-1, values.shape[-1]) if values.ndim > 2 else values
        if padding is None:
            return values
        return where_rows(~backend.asarray(padding), values, _harmless(values))

    def restore(self, rows: Array, positions: Shape | None) -> Array:
        """Put a value, or one for each class, for each row back in the shape that they came in."""
        if positions is None:
            return rows
        shaped = rows.reshape(*positions, *rows.shape[1:])
        return shaped if rows.ndim == 1 else namespace(rows).moveaxis(shaped, -1, self.class_axis)

    def columns(self, y_true: ArrayLike, classes: Labels, shape: Shape) -> Array:
        """Return the column of each position's label, or `PADDING` or `ABSENT`.

        `shape` is that of the outputs.
        """
        special = {self.absent_label: ABSENT, self.ignore_label: PADDING}
        special.pop(None, None)
        n_rows = shape[0]
        if isinstance(y_true, Numbers):  # a tensor that was asked to stay where it is
            y_true = y_true.values
            if not backend_of(y_true).is_integer(y_true) or not (
                self.numbered or classes.are_positions
            ):
                y_true = to_numpy(y_true)
        elif self.class_axis is not None or len(names_of(y_true) or ()) < 2:
            y_true = as_array(y_true, "y_true")
        if self.class_axis is not None:
            y_true = self.flat(y_true, shape)
            n_rows = y_true.shape[0]
        if self.numbered and hasattr(y_true, "dtype") and backend_of(y_true).is_integer(y_true):
            classes = Labels(np.arange(len(classes)))
        return read_true_labels(y_true, classes, n_rows, special)

    def flat(self, labels: Array, shape: Shape) -> Array:
        """Return one label for each position of outputs of this shape."""
        positions, found = self.positions(shape), tuple(labels.shape)
        with_axis = list(shape)
        with_axis[self.class_axis or 0] = 1
        if found in (positions, tuple(with_axis)):
            return labels.reshape(-1)
        fitting = [a for a in range(1, len(shape)) if (*shape[:a], *shape[a + 1 :]) == found]
        advice = "Pass one label for each position, not one-hot rows; is class_axis right?"
        if len(found) == len(positions) > 1 and found[0] == positions[0]:
            advice = "If class_axis is right, resize the outputs to the size of the labels."
        raise ValueError(
            f"y_pred has shape {tuple(shape)}, so with class_axis={self.class_axis} y_true must "
            f"have shape {positions}, but it has shape {found}. "
            + (f"Pass class_axis={fitting[0]}." if fitting else advice)
        )


PLAIN = Layout()


class _Rows:
    """Stands for an (n, K) array, and copies only the rows that are asked for."""

    def __init__(self, values: Array, padding: Array | None) -> None:
        self._values, self._padding, self.dtype = values, padding, values.dtype
        self._positions = values.shape[: max(values.ndim - 1, 1)]
        self.shape = math.prod(self._positions), *values.shape[len(self._positions) :]
        self.ndim = len(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> Array:
        if isinstance(rows, tuple):
            return self[np.atleast_1d(rows[0])][0][rows[1:]]
        if isinstance(rows, int):
            return self[[rows]][0]
        rows = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else rows
        block = self._values[np.unravel_index(rows, self._positions)]
        if self._padding is not None:
            block = block.astype(np.result_type(block, np.float16), copy=False)
            block[self._padding[rows]] = _harmless(block)
        return block


def _harmless(rows: Array) -> float:
    """A value that passes as a probability, a logit or a distance."""
    return 1 / max(rows.shape[-1], 2) if rows.ndim > 1 else 0.5
