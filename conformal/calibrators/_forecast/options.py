"""The options of `ForecastCalibrator`, which describes them."""

import re
from collections.abc import Sequence
from typing import Annotated, Any, Literal, NamedTuple, TypeAlias

import numpy as np
from pydantic import PlainValidator

from conformal._options import as_fraction, is_several, read_level, read_levels
from conformal._tasks.domain import Domain
from conformal._tasks.options import Bounds

USUAL_ORIGIN = "cutoff"


def _read_levels(alpha: Any) -> Any:
    if is_several(alpha):
        return tuple(dict.fromkeys(read_levels(alpha).values()))
    return read_level(alpha)


def _read_names(given: Any) -> Any:
    if isinstance(given, str):
        return given
    names = tuple(given) if np.ndim(given) == 1 else ()
    if not names or not all(isinstance(name, str) for name in names):
        raise ValueError(f"{given!r} names no column. Pass a name, or a list of names.")
    return tuple(map(str, names))


def _read_optional_names(given: Any) -> Any:
    return None if given is None else _read_names(given)


Levels: TypeAlias = Annotated[float | Sequence[float], PlainValidator(_read_levels)]
Names: TypeAlias = Annotated[str | Sequence[str], PlainValidator(_read_names)]
OptionalNames: TypeAlias = Annotated[
    str | Sequence[str] | None, PlainValidator(_read_optional_names)
]
Cover: TypeAlias = Literal["step", "path", "total"]


class ForecastOptions(NamedTuple):
    alpha: float | tuple[float, ...]
    series: str | tuple[str, ...] | None
    time: str
    origin: str
    target: str
    forecast: str | tuple[str, ...]
    horizon: str | None
    side: str
    bounds: Bounds
    integer: bool
    cover: Cover
    scale: str | tuple[str, ...] | None
    groups: str | None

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

    @property
    def models(self) -> tuple[str, ...]:
        return listed(self.forecast)

    @property
    def keys(self) -> list[str]:
        """The columns by which a message names a row."""
        return [*listed(self.series), self.origin, self.time]

    def prefix(self, model: str) -> str | None:
        """Return what the names of a model's bands start with. Only a list of models has that."""
        return None if isinstance(self.forecast, str) else model


def listed(names: str | tuple[str, ...] | None) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else names or ()


def band_columns(level: float, model: str | None = None) -> tuple[str, str]:
    start = "" if model is None else f"{model}-"
    return f"{start}lo-{level:.10g}", f"{start}hi-{level:.10g}"


def bands_among(columns: Sequence[Any]) -> dict[str | None, list[float]]:
    """Return the levels whose bands a frame has, widest first, for each model."""
    levels: dict[str | None, list[float]] = {}
    for name in columns:
        found = re.fullmatch(r"(?:(.+)-)?lo-(\d+\.?\d*)", str(name))
        if found and band_columns(float(found[2]), found[1])[1] in columns:
            levels.setdefault(found[1], []).append(float(found[2]))
    return {model: sorted(own, reverse=True) for model, own in levels.items()}
