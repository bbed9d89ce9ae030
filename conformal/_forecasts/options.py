"""The options of `ForecastCalibrator`, which describes them."""

import re
from collections.abc import Sequence
from typing import Any, Literal, Self

from pydantic import field_validator, model_validator

from conformal._options import Level, Options, as_fraction, is_several, read_level, read_levels
from conformal._tasks.domain import Domain
from conformal._tasks.options import Bounds, require_room


class ForecastOptions(Options):
    alpha: Level | tuple[Level, ...] = 0.1
    series: str = "unique_id"
    time: str = "ds"
    origin: str = "cutoff"
    target: str = "y"
    forecast: str = "forecast"
    horizon: str | None = None
    side: Literal["both", "lower", "upper"] = "both"
    bounds: Bounds = None
    integer: bool = False

    @field_validator("alpha", mode="before")
    @classmethod
    def _read_levels(cls, alpha: Any) -> Any:
        if is_several(alpha):
            return tuple(dict.fromkeys(read_levels(alpha).values()))
        return read_level(alpha)

    @model_validator(mode="after")
    def _make_sense(self) -> Self:
        require_room(self.bounds, self.integer)
        names = [self.series, self.time, self.origin, self.target, self.forecast, self.horizon]
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"The column {twice[0]!r} has two roles. Name one column for each.")
        return self

    @property
    def alphas(self) -> tuple[float, ...]:
        return self.alpha if isinstance(self.alpha, tuple) else (self.alpha,)

    @property
    def levels(self) -> list[float]:
        """The coverage aimed at, in percent, as forecasters name it."""
        return [float(100 * (1 - as_fraction(alpha))) for alpha in self.alphas]

    @property
    def domain(self) -> Domain:
        return Domain.of(self.bounds, self.integer)


def band_columns(level: float) -> tuple[str, str]:
    return f"lo-{level:.10g}", f"hi-{level:.10g}"


def levels_among(columns: Sequence[Any]) -> list[float]:
    """Return the levels whose bands a frame has, widest first."""
    found = (re.fullmatch(r"lo-(\d+\.?\d*)", str(name)) for name in columns)
    levels = (float(match[1]) for match in found if match)
    return sorted((level for level in levels if band_columns(level)[1] in columns), reverse=True)
