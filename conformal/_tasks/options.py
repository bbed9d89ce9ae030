"""The options that all calibrators with a score share."""

from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, NonNegativeInt, PositiveFloat, model_validator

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


Bounds = Annotated[tuple[float | None, float | None] | None, BeforeValidator(_read_bounds)]


def require_room(bounds: Bounds, integer: bool) -> None:
    domain = Domain.of(bounds, integer)
    if domain.low > domain.high:
        raise ValueError(f"bounds={bounds} leave no possible value. Pass (low, high).")


class SharedOptions(Options):
    """The options that every calibrator with a score takes. `Calibrator` describes them."""

    logits: bool = False
    temperature: PositiveFloat = 1.0
    allow_empty: bool = True
    seed: NonNegativeInt = 0
    side: Literal["both", "lower", "upper"] = "both"
    joint: bool = True
    bounds: Bounds = None
    integer: bool = False

    @model_validator(mode="after")
    def _leave_room(self) -> Self:
        require_room(self.bounds, self.integer)
        return self
