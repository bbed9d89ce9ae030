"""Reads the ends of intervals and boxes, and the true values that they are compared with."""

from conformal._backends import backend_of
from conformal._errors import preview, warn
from conformal._inputs.checks import require_finite
from conformal._inputs.containers import as_delivered, as_numbers
from conformal._inputs.frames import names_of
from conformal._inputs.names import Names, OutputNames, are_default, column_order
from conformal._kernels.rounding import round_to
from conformal._typing import Array, ArrayLike


def comparable(y: ArrayLike, names: OutputNames, *ends: Array) -> tuple[Array, ...]:
    """Return true values in the shape of the ends, and the ends in the precision of the values."""
    numbers = as_numbers(y, "y")
    values, shape = numbers.values, ends[0].shape
    if values.shape not in (shape, (*shape, 1)):
        raise ValueError(f"y has shape {values.shape}, but the result has shape {shape}.")
    values = values.reshape(shape)
    if len(shape) == 2 and (order := column_order("y", numbers.names, *names[:2])):
        values = values[:, order]
    if names[2] and (numbers.names is None or are_default(numbers.names)):
        warn(
            "The columns of y_pred had moved since fit, and y has no names to follow them by. It "
            f"was read in the order of fit and of the result: {preview(names[1] or ())}."
        )
    require_finite(values.reshape(shape or 1), "y")
    if numbers.precision != "float64":
        # A value that lay on an end before it was rounded still does.
        ends = tuple(round_to(end, numbers.precision) for end in ends)
    backend = backend_of(*ends, values)
    return tuple(backend.asarray(array, float) for array in (values, *ends))


def read_ends(first: ArrayLike, second: ArrayLike) -> tuple[Array, Array, Names | None]:
    """Return the ends, and what the first calls its outputs."""
    names, others = names_of(first), names_of(second)
    ends = as_delivered(first, "The first end"), as_delivered(second, "The second end")
    first, second = (backend_of(*ends).asarray(end, float) for end in ends)
    if first.shape != second.shape or first.ndim not in (1, 2):
        raise ValueError(
            f"The ends have shapes {first.shape} and {second.shape}. Give both (n,) or (n, d)."
        )
    if first.ndim == 1:
        return first, second, None
    order = column_order("The second end", others, None, names)
    return first, second[:, order] if order else second, names
