"""What calibrators with a score add to the base."""

from typing import Any, Literal, Protocol, TypedDict, TypeVar, cast

from typing_extensions import TypeVar as TypeVarWithDefault

from conformal._format.header import SchemaRecord, ScoringRecord, from_items, to_items
from conformal._options import changed_options
from conformal._tasks.spec import ScoreSpec
from conformal._typing import ArrayLike, LabelArray
from conformal.calibrators._base import BaseCalibrator, OwnOptions, State, require_fitted
from conformal.scores._base import Score
from conformal.scores._registry import to_record

# What `predict` returns. It is unknown for a score that is only named at run time.
ResultType = TypeVarWithDefault("ResultType", covariant=True, default=Any)


class SharedKeywords(TypedDict, total=False):
    """The shared options, for the overloads that tie a score to its result."""

    classes: ArrayLike | None
    logits: bool
    temperature: float
    allow_empty: bool
    seed: int
    side: Literal["both", "lower", "upper"]
    joint: bool
    bounds: tuple[float | None, float | None] | None
    integer: bool


class ScoredState(State, Protocol):
    @property
    def task(self) -> Any: ...


OwnState = TypeVar("OwnState", bound=ScoredState)


class ScoreCalibrator(BaseCalibrator[OwnOptions, OwnState]):
    """A calibrator that reaches its score only through a task, and so works with any.

    One whose score is optional has no spec without it.
    """

    @property
    def score(self) -> Score:
        """The score object."""
        return cast(Score, self._core.spec and self._spec.score)

    @property
    def classes_(self) -> LabelArray | Any:
        """The label of each column; None in regression."""
        state = self._fitted()
        classes = self._core.spec and require_fitted(state.task, self).schema.classes
        return None if classes is None else classes.array

    @property
    def _spec(self) -> ScoreSpec:
        return cast(ScoreSpec, self._core.spec)

    def _arguments(self) -> dict[str, Any]:
        if not (spec := self._core.spec):
            return super()._arguments()
        shared, own = changed_options(spec.options), super()._arguments()
        if spec.classes is not None:
            labels = spec.classes.items
            own["classes"] = dict(enumerate(labels)) if shared.pop("numbered", 0) else list(labels)
        return {"score": self.score} | own | shared

    def _dump_scoring(self, state: OwnState | None, for_file: bool) -> ScoringRecord | None:
        if self._core.spec is None:
            return None
        return ScoringRecord(
            score=to_record(self.score) if for_file else None,
            options=dict(self._spec.options),
            classes=to_items(self._spec.classes),
            data=SchemaRecord.of(state.task.schema) if state and state.task else None,
        )

    def _restore_scoring(self, record: ScoringRecord | None, score: Any) -> tuple[Any, Any]:
        if record is None:
            return None, None
        classes = from_items(record.classes)
        spec = ScoreSpec.of(score, classes and classes.array, **record.options)
        return spec, record.data and spec.bind(record.data.restore())
