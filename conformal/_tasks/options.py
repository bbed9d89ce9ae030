"""The options that all calibrators with a score share."""

from typing import Any, Literal, Self

import numpy as np
from pydantic import NonNegativeInt, PositiveFloat, field_validator, model_validator

from conformal._options import Options
from conformal._tasks.domain import Domain


class SharedOptions(Options):
    """The options that every calibrator with a score takes. `Calibrator` describes them."""

    logits: bool = False
    temperature: PositiveFloat = 1.0
    allow_empty: bool = True
    seed: NonNegativeInt = 0
    side: Literal["both", "lower", "upper"] = "both"
    joint: bool = True
    bounds: tuple[float | None, float | None] | None = None
    integer: bool = False

    @field_validator("bounds", mode="before")
    @classmethod
    def _read_bounds(cls, bounds: Any) -> Any:
        if bounds is None:
            return None
        if np.shape(bounds) != (2,):
            raise ValueError(f"bounds must be (low, high), with None for no bound, not {bounds!r}.")
        low, high = bounds
        low, high = None if low == -np.inf else low, None if high == np.inf else high
        return None if low is None and high is None else (low, high)

    @model_validator(mode="after")
    def _leave_room(self) -> Self:
        domain = Domain.of(self.bounds, self.integer)
        if domain.low > domain.high:
            raise ValueError(f"bounds={self.bounds} leave no possible value. Pass (low, high).")
        return self
