"""Checks what a score returns, and hands a batch's result to the caller."""

from typing import TYPE_CHECKING, Any, TypeVar

from conformal._arrays import any_known
from conformal._backends import backend_of
from conformal._errors import describe_rows
from conformal._inputs.batch import Batch
from conformal._results.base import Result, assemble
from conformal._results.basis import Basis
from conformal._typing import Array

if TYPE_CHECKING:
    from conformal.scores._base import Score

R = TypeVar("R", bound=Result)


def returned_scores(score: "Score", values: Any, shape: tuple[int, ...]) -> Array:
    """Check that a score returned one number for each label that it was given."""
    scores = backend_of(values).asarray(values, float)
    if scores.shape not in (shape, (*shape, 1)):
        raise ValueError(
            f"The score {score!r} returned shape {scores.shape}, but must return one value for "
            f"each label: shape {shape}."
        )
    return scores.reshape(shape)


def refuse_nan(score: "Score", is_nan: Array) -> None:
    """Raise if any row is flagged. A NaN would compare as outside, and silently lose coverage."""
    if any_known(is_nan):
        raise ValueError(
            f"The score {score!r} is NaN in {describe_rows(is_nan)}. Make it return a number "
            "for every label, or inf for an impossible one."
        )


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
