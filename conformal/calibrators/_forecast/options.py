"""The options of `ForecastCalibrator`, which describes them."""

import re
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple, TypeAlias

from pydantic import PlainValidator

from conformal._options import as_fraction, is_several, read_level, read_levels
from conformal._tasks.domain import Domain
from conformal._tasks.options import Bounds

USUAL_ORIGIN = "cutoff"


def _read_levels(alpha: Any) -> Any:
    if is_several(alpha):
        return tuple(dict.fromkeys(read_levels(alpha).values()))
    return read_level(alpha)


Levels: TypeAlias = Annotated[float | Sequence[float], PlainValidator(_read_levels)]


class ForecastOptions(NamedTuple):
    alpha: float | tuple[float, ...]
    series: str
    time: str
    origin: str
    target: str
    forecast: str
    horizon: str | None
    side: str
    bounds: Bounds
    integer: bool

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
