"""Chooses and builds the task for a score. The one place that tells the two kinds apart."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, cast

from conformal._arrays import squeeze_column
from conformal._backends import NUMPY, backend_of, is_traced, under_any_settings
from conformal._errors import warn
from conformal._inputs.batch import Batch
from conformal._inputs.containers import Numbers, as_array, as_numbers, in_place, origin_of
from conformal._inputs.frames import names_of
from conformal._inputs.labels import Labels, are_numbered, read_classes
from conformal._inputs.per_row import names_by_argument, without_none
from conformal._inputs.schema import Schema, classification_schema, regression_schema
from conformal._tasks.data import CalibrationData
from conformal._tasks.intervals import IntervalTask
from conformal._tasks.options import SharedOptions
from conformal._tasks.sets import SetTask
from conformal._tasks.task import Task
from conformal._typing import Array, ArrayLike

if TYPE_CHECKING:
    from conformal.scores._base import ClassificationScore, RegressionScore, Score


@dataclass(frozen=True)
class ScoreSpec:
    """A score and its options, before any data: what a task is made from."""

    score: "Score"
    options: SharedOptions
    classes: Labels | None = None

    @classmethod
    def of(cls, score: "Score", classes: ArrayLike | None = None, **options: Any) -> "ScoreSpec":
        labels = None if classes is None else read_classes(classes)
        if are_numbered(classes, labels):
            options["numbered"] = True
        spec = cls(score, SharedOptions(**options), labels)
        _refuse_idle_options(spec)
        return spec

    @property
    def makes_sets(self) -> bool:
        return hasattr(self.score, "select_labels")

    def require_sets(self, feature: str) -> None:
        if not self.makes_sets:
            raise ValueError(
                f"{feature} applies to classification scores, and {self.score!r} is for regression."
            )

    def bind(self, schema: Schema) -> Task[Any]:
        if self.makes_sets:
            return SetTask(cast("ClassificationScore", self.score), self.options, schema)
        if hasattr(self.score, "score_tails"):
            return IntervalTask(cast("RegressionScore", self.score), self.options, schema)
        raise TypeError(f"{self.score!r} must subclass ClassificationScore or RegressionScore.")

    def read(self, y_pred: ArrayLike) -> Numbers:
        return as_numbers(y_pred, "y_pred", pair=self.score.input == "pair")

    def in_place(self, value: ArrayLike) -> ArrayLike:
        """Keep tensors on their accelerator, unless the score may be written for NumPy alone."""
        return in_place(value) if self.score.score_tags.verified else value

    def learn(self, y_pred: Numbers, y_true: ArrayLike | None, **per_row: Any) -> Task[Any]:
        """Return a task for data of this form."""
        if self.makes_sets:
            labels = cast("ClassificationScore", self.score).labels_of_columns()
            if self.options.class_axis is not None:
                y_pred = self._first_rows(y_pred, y_true)
            schema = classification_schema(y_pred, y_true, self.classes, labels)
        else:
            schema = regression_schema(y_pred, y_true, self.score.input)
        given = without_none(per_row)
        names = tuple(sorted((dict(schema.other_names) | names_by_argument(given)).items()))
        return self.bind(replace(schema, per_row=frozenset(given), other_names=names))

    def learn_sets(
        self, y_pred: ArrayLike, y_true: ArrayLike | None = None
    ) -> tuple[SetTask, Batch]:
        """Read class outputs that no calibration has seen the like of."""
        numbers = self.read(y_pred)
        task = cast(SetTask, self.learn(numbers, y_true))
        if numbers.values.ndim == 1 and backend_of(numbers.values).is_mapped(numbers.values):
            warn(
                "Under a map, a vector is read as several rows of a binary model's one column. If "
                "it is one row, pass row[None], or call fit first."
            )
        return task, task.read(numbers, y_true)

    def calibrate(
        self, y_pred: ArrayLike, y_true: ArrayLike, *, with_labels: bool = True, **per_row: Any
    ) -> tuple[Task[Any], CalibrationData]:
        """Learn the form of the first calibration rows, and score them."""
        numbers, y_true = self.read(y_pred), converted_once(y_true)
        self.refuse_unusable(numbers, y_true)
        task = self.learn(numbers, y_true, **per_row)
        return task.calibrate(numbers, y_true, with_labels=with_labels, **per_row)

    def refuse_unusable(self, y_pred: Numbers, y_true: ArrayLike) -> None:
        """Refuse calibration rows that are none, or that are hard labels."""
        values = squeeze_column(y_pred.values)
        if values.shape[:1] == (0,):
            raise ValueError(
                f"There are no calibration rows: y_pred has shape {y_pred.values.shape} and y_true "
                f"has shape {getattr(y_true, 'shape', None)}. Pass some held-out rows."
            )
        if self.makes_sets and values.ndim == 1 and _are_whole(values):
            raise ValueError(
                "y_pred is one column of integers, which looks like hard labels. Pass the model's "
                "predict_proba output, and check that y_pred and y_true are not swapped."
            )

    def _first_rows(self, y_pred: Numbers, y_true: ArrayLike) -> Numbers:
        """A wrong class axis shows best in the shape of the labels, so they are looked at first."""
        layout, shape = self.options.layout, y_pred.values.shape
        layout.positions(shape)
        if y_true is not None:
            layout.flat(as_array(y_true, "y_true"), shape)
        return replace(y_pred, values=layout.rows(y_pred.values[:1])[:1])


def converted_once(y_true: ArrayLike) -> ArrayLike:
    """Convert what is read several times, unless that would lose its column names."""
    keep = isinstance(y_true, Numbers) or len(names_of(y_true) or ()) > 1
    return y_true if keep else as_array(y_true, "y_true")


@under_any_settings
def score_rows(score: "Score", y_pred: ArrayLike, y_true: ArrayLike, name: str = "y_pred") -> Array:
    """Return the score of each row, with the checks that judge a row by itself."""
    spec, origin = ScoreSpec(score, SharedOptions()), origin_of(y_true)
    numbers, y_true = spec.read(y_pred), converted_once(y_true)
    row_ndim = int(score.input == "box")
    if is_traced(numbers.values) and is_traced(y_true) and y_true.ndim == row_ndim:
        return score_rows(score, numbers.values[None], y_true[None])[0]  # one row of a vmap
    task = spec.learn(numbers, y_true)
    batch = task.read(numbers, y_true)._replace(name=name)
    scores = task.plain_scores(batch) if isinstance(task, IntervalTask) else task.score_truth(batch)
    task.warn_of_suspects(batch)
    return batch.deliver(scores) if origin is NUMPY else origin.asarray(scores)


def _are_whole(values: Array) -> bool:
    backend = backend_of(values)
    return backend.is_integer(values) or backend.dtype_name(values) == "bool"


def _refuse_idle_options(spec: ScoreSpec) -> None:
    idle = (
        {"side", "joint", "bounds", "integer"}
        if spec.makes_sets
        else {"logits", "temperature", "allow_empty", "class_axis", "ignore_label", "absent_label"}
    )
    idle |= {"distances": {"logits", "temperature"}, "box": {"side"}}.get(spec.score.input, set())
    for name, value in spec.options:
        if name in idle and value != SharedOptions.model_fields[name].default:
            raise ValueError(
                f"{name}={value!r} does not apply to the score {spec.score!r}. Leave it out."
            )
    if spec.classes is not None:
        spec.require_sets("classes")
