"""What calibrators with a score add to the base."""

import numbers
from collections.abc import Iterable
from dataclasses import KW_ONLY
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeAlias, TypedDict, cast

from pydantic import BeforeValidator, NonNegativeInt, PlainValidator
from typing_extensions import TypeVar

from conformal._errors import NotFittedError
from conformal._format.header import (
    VERSION,
    Header,
    SchemaRecord,
    ScoringRecord,
    from_items,
    plain,
    require_known_version,
    to_items,
)
from conformal._inputs.labels import are_numbered, label_array, read_classes
from conformal._tasks.options import Bounds, SharedOptions
from conformal._tasks.spec import ScoreSpec
from conformal._tasks.task import Task
from conformal._typing import ArrayLike, LabelArray
from conformal.calibrators._base import BaseCalibrator, State
from conformal.scores._base import Score
from conformal.scores._names import ScoreLike
from conformal.scores._registry import resolve_score, to_record

# What `predict` returns. It is unknown for a score that is only named at run time.
ResultType = TypeVar("ResultType", covariant=True, default=Any)


def _read_classes(given: ArrayLike | None) -> Any:
    labels = None if given is None else read_classes(given)
    return classes_option(to_items(labels), are_numbered(given, labels))


def _read_score(score: ScoreLike) -> Score:
    if isinstance(score, numbers.Real | BaseCalibrator):
        raise TypeError(
            f"{score!r} is no score. The first argument is a score's name, or a calibrator's "
            ".score. Pass a level by its keyword, as in alpha=0.1 or false_alarm=0.01."
        )
    return resolve_score(score)


Classes: TypeAlias = Annotated[ArrayLike | None, BeforeValidator(_read_classes)]

if TYPE_CHECKING:

    class ScoreOption:
        """Takes a score in any form, and reads back as the score object."""

        def __get__(self, calibrator: object, owner: type | None = None) -> Score: ...
        def __set__(self, calibrator: object, score: ScoreLike) -> None: ...

else:
    ScoreOption = Annotated[ScoreLike, PlainValidator(_read_score)]


class ScoreCalibrator(BaseCalibrator[State]):
    """A calibrator that reaches its score only through a task, and so works with any.

    The task is a field of its state. One whose score is optional has no spec without it.
    """

    _kept_elsewhere = ("task",)

    @property
    def classes_(self) -> LabelArray | Any:
        """The label of each column; None in regression."""
        task = cast(Any, self.state_).task
        if task is None and self._core.spec:
            raise NotFittedError(f"This {type(self).__name__} has seen no rows. Call fit first.")
        return task.schema.classes.array if task and task.schema.classes else None

    @property
    def _spec(self) -> ScoreSpec:
        return cast(ScoreSpec, self._core.spec)

    def _make_spec(self, options: dict[str, Any]) -> ScoreSpec | None:
        if options["score"] is None:
            return None
        shared = {name: options[name] for name in options if name in SharedOptions.model_fields}
        return ScoreSpec.of(options["score"], as_given(options.get("classes")), **shared)

    def _dump_options(self, state: Any, for_file: bool) -> tuple[dict[str, Any], Any]:
        shared, spec = {"score", "classes", *SharedOptions.model_fields}, self._core.spec
        own = {name: value for name, value in self._core.options.items() if name not in shared}
        if spec is None:
            return own, None
        return own, ScoringRecord(
            score=to_record(spec.score) if for_file else None,
            options=dict(spec.options),
            classes=to_items(spec.classes),
            data=SchemaRecord.of(state.task.schema) if state and state.task else None,
        )

    def _restore_options(self, header: Header, score: Any) -> tuple[dict[str, Any], Any]:
        if header.scoring is None:
            return header.options, None
        classes = from_items(header.scoring.classes)
        spec = ScoreSpec.of(score, classes and classes.array, **header.scoring.options)
        return options_of(spec, self.__conformal_options__) | header.options, spec


class WithSharedOptions(ScoreCalibrator[State]):
    """A calibrator that takes all the options of a score's task. `Calibrator` describes them."""

    _: KW_ONLY
    classes: Classes = None
    logits: bool = False
    temperature: float = 1.0
    allow_empty: bool = True
    seed: NonNegativeInt = 0
    side: Literal["both", "lower", "upper"] = "both"
    joint: bool = True
    bounds: Bounds = None
    integer: bool = False


class SharedKeywords(TypedDict, total=False):
    """Those options, for the overloads that tie a score to its result."""

    classes: ArrayLike | None
    logits: bool
    temperature: float
    allow_empty: bool
    seed: int
    side: Literal["both", "lower", "upper"]
    joint: bool
    bounds: Bounds
    integer: bool


def classes_option(labels: list[Any] | None, numbered: bool) -> Any:
    """Return `classes` as it reads back: a list, or a mapping if column numbers are labels too."""
    return dict(enumerate(labels)) if labels and numbered else labels


def as_given(classes: Any) -> Any:
    """Return that option in a form that reads as the same labels, also if they are tuples."""
    return label_array(classes) if isinstance(classes, list) else classes


def options_of(spec: ScoreSpec, names: Iterable[str]) -> dict[str, Any]:
    """Return the named options that a spec holds."""
    classes = as_given(classes_option(to_items(spec.classes), spec.options.numbered))
    held = dict(spec.options, score=spec.score, classes=classes)
    return {name: held[name] for name in names if name in held}


def dump_task(task: Task[Any]) -> dict[str, Any]:
    """Return a task as the pickle of a snapshot or a module holds it."""
    data = plain(SchemaRecord.of(task.schema))
    return {"version": VERSION, "score": task.score, "options": dict(task.options), "data": data}


def restore_task(state: dict[str, Any]) -> Task[Any]:
    require_known_version(state["version"], "This pickle")
    spec = ScoreSpec.of(state["score"], **state["options"])
    return spec.bind(SchemaRecord(**state["data"]).restore())
