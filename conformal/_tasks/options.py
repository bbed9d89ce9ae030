"""The options that all calibrators with a score share."""

from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, FiniteFloat, NonNegativeInt, PositiveFloat, model_validator

from conformal._inputs.layout import Layout
from conformal._options import Options
from conformal._tasks.domain import Domain


def _read_bounds(bounds: Any) -> Any:
    if bounds is None:
        return None
    if np.shape(bounds) != (2,):
        raise ValueError(f"bounds must be (low, high), with None for no bound, not {bounds!r}.")
    low, high = bounds
    low, high = None if low == -np.inf else low, None if high == np.inf else high
    return None if low is None and high is None else (low, high)


Bounds = Annotated[
    tuple[FiniteFloat | None, FiniteFloat | None] | None, BeforeValidator(_read_bounds)
]

_Label = int | str | None


def require_room(bounds: Bounds, integer: bool) -> None:
    domain = Domain.of(bounds, integer)
    if domain.low > domain.high:
        raise ValueError(f"bounds={bounds} leave no possible value. Pass (low, high).")


class SharedOptions(Options):
    """The options that every calibrator with a score takes. `Calibrator` describes them.

    `numbered` is set when `classes` came as a mapping from columns to labels that are no numbers.
    """

    logits: bool = False
    temperature: PositiveFloat = 1.0
    allow_empty: bool = True
    seed: NonNegativeInt = 0
    side: Literal["both", "lower", "upper"] = "both"
    joint: bool = True
    bounds: Bounds = None
    integer: bool = False
    class_axis: int | None = None
    ignore_label: _Label = None
    absent_label: _Label = None
    numbered: bool = False

    @property
    def layout(self) -> Layout:
        return Layout(self.class_axis, self.ignore_label, self.absent_label, self.numbered)

    @model_validator(mode="after")
    def _make_sense(self) -> Self:
        require_room(self.bounds, self.integer)
        if self.class_axis == 0:
            raise ValueError("class_axis=0 is the axis of the batch. Move the classes to another.")
        if self.ignore_label is not None and self.ignore_label == self.absent_label:
            raise ValueError("ignore_label and absent_label are the same. Give each its own.")
        return self
