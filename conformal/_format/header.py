"""What a saved calibrator says about itself.

Each field is part of the format. A change needs a new version, and a step in `migrations`.
"""

from typing import Any, Literal, NamedTuple, Self, TypeAlias

import numpy as np
from pydantic import BaseModel, ConfigDict

from conformal._inputs.labels import Labels
from conformal._inputs.schema import Schema
from conformal._typing import Array

FORMAT = "conformal"
VERSION = 3

Precision: TypeAlias = Literal["float64", "float32", "float16", "bfloat16"]

_SETS = ("per_row", "precisions")


class Record(BaseModel):
    """A part of a header."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class SchemaRecord(Record):
    """A `Schema`, which describes the fields."""

    row_shape: tuple[int, ...]
    target_shape: tuple[int, ...]
    names: tuple[Any, ...] | None
    other_names: tuple[tuple[str, tuple[Any, ...]], ...]
    classes: list[Any] | None
    by_prototype: bool
    masks: bool
    portable_softmax: bool
    per_row: list[str]
    precisions: list[Precision]
    target_precision: Precision
    backend_precision: Precision | None
    jitter: Precision | None
    repeats: bool
    target_mass: float
    error_mass: float

    @classmethod
    def of(cls, schema: Schema) -> Self:
        fields = vars(schema) | {name: sorted(getattr(schema, name)) for name in _SETS}
        return cls.model_validate(fields | {"classes": to_items(schema.classes)})

    def restore(self) -> Schema:
        fields: dict[str, Any] = {name: frozenset(getattr(self, name)) for name in _SETS}
        fields["classes"] = from_items(self.classes)
        return Schema(**dict(self) | fields)


class ScoreRecord(Record):
    """A score by name. `built_in` is None in format 1, which did not say."""

    name: str
    options: dict[str, Any]
    built_in: bool | None


class ScoringRecord(Record):
    """What a calibrator with a score adds to its header.

    Attributes:
        score: None in a pickle, which holds the score itself.
        options: Those that all such calibrators share.
        classes: The ones that the user passed.
        data: What `fit` learned of the data.
    """

    score: ScoreRecord | None
    options: dict[str, Any]
    classes: list[Any] | None
    data: SchemaRecord | None


class Header(Record):
    """The whole header.

    Attributes:
        calibrator: The name that the class is registered under.
        built_in: Whether that is one of the library's own names, or one of the user's.
        options: The calibrator's own.
        scoring: None for a calibrator without a score.
        state: What `fit` found, as the calibrator's own record. None before `fit`.
        arrays: The names of the arrays that go with the state.
        attributes: Any others that an object of the user's class had.
    """

    format: Literal["conformal"] = "conformal"
    version: int = VERSION
    calibrator: str
    built_in: bool
    options: dict[str, Any]
    scoring: ScoringRecord | None
    state: dict[str, Any] | None
    arrays: list[str]
    attributes: dict[str, Any]


class Saved(NamedTuple):
    """A fitted state, as its own record and plain arrays."""

    record: dict[str, Any]
    arrays: dict[str, Array]

    def floats(self, name: str, shape: tuple[int, ...]) -> Array:
        return checked_floats(name, self.arrays[name], shape)

    def positions(self, name: str, shape: tuple[int, ...], below: int) -> Array:
        return checked_positions(name, self.arrays[name], shape, below)


def plain(value: Any) -> Any:
    """Return a record as nested dictionaries, with labels and options left as they are."""
    return {name: plain(field) for name, field in value} if isinstance(value, Record) else value


def require_known_version(version: object, source: object) -> None:
    if isinstance(version, int) and version > VERSION:
        raise ValueError(
            f"{source} has the newer format version {version}, and this release reads up to "
            f"version {VERSION}. Upgrade conformal."
        )


def to_items(labels: Labels | None) -> list[Any] | None:
    return None if labels is None else list(labels.items)


def from_items(items: list[Any] | None) -> Labels | None:
    return None if items is None else Labels.of(items)


def checked_floats(name: str, array: Array, shape: tuple[int, ...]) -> Array:
    if array.dtype.kind != "f" or array.shape != shape or np.isnan(array).any():
        raise ValueError(f"the array {name!r} does not match the header")
    return array.astype(float, copy=False)


def checked_positions(name: str, array: Array, shape: tuple[int, ...], below: int) -> Array:
    if array.dtype.kind != "i" or array.shape != shape or ((array < 0) | (array >= below)).any():
        raise ValueError(f"the array {name!r} does not match the header")
    return array.astype(np.intp, copy=False)
