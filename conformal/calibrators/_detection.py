"""Covers the objects of an image, including those that a detector is unsure of."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self, cast, final

import numpy as np
from pydantic import Field, model_validator

from conformal._backends import backend_of
from conformal._errors import names_misspelt_keywords, preview
from conformal._format.header import Precision, Record, Saved
from conformal._inputs.containers import Numbers
from conformal._inputs.objects import BoxFormat, Objects, confidences, in_format
from conformal._kernels.rounding import coarsest, round_to
from conformal._options import Level, Options, as_fraction
from conformal._results.basis import Basis
from conformal._results.boxes import Boxes
from conformal._stats.ranks import Target
from conformal._stats.shares import share_thresholds
from conformal._tasks.intervals import IntervalTask
from conformal._tasks.spec import ScoreSpec
from conformal._tasks.thresholds import Table
from conformal._typing import Array
from conformal.calibrators._scoring import ScoreCalibrator
from conformal.scores._names import ScoreLike
from conformal.scores._registry import resolve_score

# Entries such as orig_size, whose length is the number of detections only by chance.
_OF_THE_IMAGE = re.compile("size$|shape$|^image$|^img$|^image_id$|^scale_factor$")


class Detecting(Options):
    """`DetectionCalibrator` describes these."""

    alpha: Level = 0.1
    missed: Level | None = None
    iou: float = Field(default=0.5, gt=0, le=1)
    box_format: BoxFormat = "xyxy"

    @model_validator(mode="after")
    def _leave_some_for_margins(self) -> Self:
        if self.missed is not None and self.missed >= self.alpha:
            raise ValueError(
                f"missed={self.missed:g} is a part of alpha={self.alpha:g}, and leaves nothing for "
                "the margins. Lower it, or raise alpha."
            )
        return self

    @property
    def for_misses(self) -> float:
        return self.missed or self.alpha / 2

    @property
    def for_margins(self) -> float:
        return float(as_fraction(self.alpha) - as_fraction(self.for_misses))


class _DetectionRecord(Record):
    n: int
    confidence: float
    precision: Precision
    threshold: float


class DetectionState(NamedTuple):
    task: IntervalTask
    record: _DetectionRecord

    def dump(self) -> Saved:
        return Saved(dict(self.record), {})


class _Matches(NamedTuple):
    """Each true object, with its most confident detection. Without one, that is -inf."""

    true: Array
    detected: Array
    confidence: Array
    share: Array


@final
class DetectionCalibrator(ScoreCalibrator[Detecting, DetectionState]):
    """Chooses which detections to keep, and how far to enlarge them.

    The expected share of a new image's objects that lie inside a kept outer box of their class is
    at least 1 - alpha. Both choices are made by conformal risk control over images with objects.

    Args:
        alpha: The share of objects that may be missed.
        score: A score for boxes. The four sides share one threshold.
        missed: The part of alpha for objects with no kept detection; half by default. The rest is
            for objects that stick out.
        iou: How far a detection must overlap an object of its class to match it.
        box_format: "xyxy" for corners, "xywh" or "cxcywh". The outer boxes have it too.

    Attributes:
        confidence_threshold_: The least score of a kept detection.
        threshold_: The box score that sets the margins.
        n_: The number of calibration images that had objects.
    """

    _options_type = Detecting

    @names_misspelt_keywords
    def __init__(
        self,
        alpha: float = 0.1,
        *,
        score: ScoreLike = "scaled_bbox_difference",
        missed: float | None = None,
        iou: float = 0.5,
        box_format: BoxFormat = "xyxy",
    ) -> None:
        options = Detecting(alpha=alpha, missed=missed, iou=iou, box_format=box_format)
        self._configure(options, ScoreSpec.of(resolve_score(score)))
        if self.score.input != "box":
            raise ValueError(f'{self.score!r} is not for boxes. Use "scaled_bbox_difference".')

    @property
    def alpha(self) -> float:
        """The share of objects that may be missed."""
        return self._options.alpha

    @property
    def confidence_threshold_(self) -> float:
        """The least score of a kept detection."""
        return self._fitted().record.confidence

    @property
    def threshold_(self) -> float:
        """The box score that sets the margins: by default, their share of the box's size."""
        return self._fitted().record.threshold

    @property
    def n_(self) -> int:
        """The number of calibration images that had objects."""
        return self._fitted().record.n

    def fit(
        self, detections: Sequence[Mapping[str, Any]], truths: Sequence[Mapping[str, Any]]
    ) -> Self:
        """Calibrate on held-out images, forgetting any earlier ones.

        Args:
            detections: A dict for each image, with (n, 4) "boxes", and their "labels" and "scores".
                Run the detector with a low threshold of its own, and the same one later.
            truths: A dict for each image, with "boxes" and "labels".

        Returns:
            This calibrator.

        Raises:
            ValueError: If the detector misses more than `missed` even with every detection kept.
        """
        options, images = self._options, _as_list(detections, "detections")
        found, true = self._objects(images, "detections"), self._objects(truths, "truths")
        if len(found) != len(true):
            raise ValueError(
                f"There are {len(found)} detections and {len(true)} truths. Pass a dict of each "
                "for every image."
            )
        sureness, precision = _confidences(images, found)
        by_image = [
            _match(*image, options.iou) for image in zip(true, found, sureness, strict=True)
        ]
        if not (n := sum(len(objects.boxes) > 0 for objects in true)):
            raise ValueError("No image has a true object. Pass some that have.")
        matches = _Matches(*map(np.concatenate, zip(*by_image, strict=True)))
        confidence = -_least_score(-matches.confidence, matches.share, n, options.for_misses)
        if confidence == -np.inf:
            raise ValueError(_out_of_reach(options, matches, n, true, found))

        is_matched = matches.confidence > -np.inf
        task, data = self._spec.calibrate(
            _as_numbers(matches.detected[is_matched], found),
            _as_numbers(matches.true[is_matched], true),
        )
        task = cast(IntervalTask, task)
        # An object without a match has been paid for by `missed`, and needs no margin.
        outer = data.scores[:, task.claims[0]].max(axis=1)
        scores = np.full(len(is_matched), outer.min())
        scores[is_matched] = outer
        threshold = _least_score(scores, matches.share, n, options.for_margins)
        if n < (target := Target(options.for_margins, counted="images")).rows_needed:
            target.warn_too_few(f"there are {n}, and that is what missed leaves for the margins")
        record = _DetectionRecord(
            n=n, confidence=confidence, precision=cast(Precision, precision), threshold=threshold
        )
        self._core.replace(DetectionState(task, record))
        return self

    def predict(self, detections: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
        """Keep and enlarge the detections of new images.

        Args:
            detections: As for `fit`.

        Returns:
            The same dicts, in the same containers, with only the kept detections in each entry that
            has one for each. Their enlarged boxes are added as "outer".
        """
        (task, record), images = self._fitted(), _as_list(detections, "detections")
        found = self._objects(images, "detections")
        sureness, precision = _confidences(images, found)
        # A score that tied with the threshold before one of them was rounded still does.
        precision = coarsest(precision, record.precision)
        least = round_to(np.array(record.confidence), precision)
        kept = [np.flatnonzero(round_to(scores, precision) >= least) for scores in sureness]
        outer = np.concatenate(
            [np.empty((0, 4)), *(own.boxes[rows] for own, rows in zip(found, kept, strict=True))]
        )
        has_area = (outer[:, 2:] > outer[:, :2]).all(axis=1)  # the others can match nothing
        table = Table(np.full((1, task.n_components), record.threshold), None, Basis())
        outer[has_area] = cast(Boxes, task.answer(_as_numbers(outer[has_area], found), table)).outer
        outer = in_format(outer, self._options.box_format)
        by_image = np.split(outer, np.cumsum([len(rows) for rows in kept], dtype=int))
        return [
            {key: _taken(key, value, rows, len(own.boxes)) for key, value in image.items()}
            | {"outer": _like(image["boxes"], boxes)}
            for image, own, rows, boxes in zip(images, found, kept, by_image, strict=False)
        ]

    def _objects(self, images: Iterable[Any], name: str) -> list[Objects]:
        return [
            Objects.read(image, f"{name}[{at}]", self._options.box_format)
            for at, image in enumerate(_as_list(images, name))
        ]

    def _restore(self, saved: Saved, task: Any) -> DetectionState:
        return DetectionState(task, _DetectionRecord(**saved.record))


def _as_list(images: Iterable[Any], name: str) -> list[Any]:
    if isinstance(images, Mapping):
        raise TypeError(f"{name} is one dict. Pass a list with a dict for each image.")
    return list(images)


def _confidences(images: list[Any], found: list[Objects]) -> tuple[list[Array], str]:
    read = [
        confidences(image, f"detections[{at}]", len(objects.boxes))
        for at, (image, objects) in enumerate(zip(images, found, strict=True))
    ]
    precisions = (precision for scores, precision in read if len(scores))
    return [scores for scores, _ in read], coarsest("float64", *precisions)


def _as_numbers(boxes: Array, images: list[Objects]) -> Numbers:
    precisions = (objects.precision for objects in images if len(objects.boxes))
    return Numbers(boxes, coarsest("float64", *precisions))


def _match(true: Objects, found: Objects, sureness: Array, iou: float) -> _Matches:
    """The match must not depend on the threshold, or lowering it could lose an object."""
    n_objects, overlaps = len(true.boxes), true.overlaps(found)
    offers = np.c_[np.where(overlaps >= iou, sureness, -np.inf), np.full(n_objects, -np.inf)]
    confidence = offers.max(axis=1)
    # Of equally confident ones, the closest: the order of the detections must not matter.
    closeness = np.c_[overlaps, np.zeros(n_objects)]
    best = np.where(offers == confidence[:, None], closeness, -1).argmax(axis=1)
    detected = np.r_[found.boxes, np.zeros((1, 4))][best]
    return _Matches(true.boxes, detected, confidence, np.full(n_objects, 1 / max(n_objects, 1)))


def _least_score(scores: Array, shares: Array, n_images: int, alpha: float) -> float:
    block = scores, np.zeros(len(scores), int), shares
    return float(
        share_thresholds(lambda: iter([block]), np.array([n_images]), alpha, len(scores))[0]
    )


def _out_of_reach(
    options: Detecting, matches: _Matches, n: int, true: list[Objects], found: list[Objects]
) -> str:
    lost = matches.share[matches.confidence == -np.inf].sum()
    missed = math.ceil(1000 * (lost + 1) / (n + 1) - 1e-6) / 1000
    alpha = math.ceil(1000 * (missed + 1 / (n + 1)) + 1e-6) / 1000
    advice = f"That needs missed={missed:g} or more, and so an alpha of at least {alpha:g}."
    if alpha >= 1:
        advice = "No alpha can be reached."
    labels, known = ({x for objects in side for x in objects.labels} for side in (true, found))
    if strangers := list(labels - known):
        advice += f" No detection has the true labels {preview(strangers)}: are both named alike?"
    return (
        f"With every detection kept, the detector misses {lost / n:.1%} of an image's objects at "
        f"iou={options.iou:g}, so {n} images cannot promise missed={options.for_misses:g}. "
        f"{advice} Or add images, lower the detector's own threshold or iou, or check box_format."
    )


def _taken(key: str, value: Any, rows: Array, n_boxes: int) -> Any:
    """Select from an entry that has something for each detection, such as its mask."""
    if _OF_THE_IMAGE.search(str(key)):
        return value
    if isinstance(value, list | tuple) and len(value) == n_boxes:
        return type(value)(value[row] for row in rows)
    if getattr(value, "shape", ())[:1] == (n_boxes,):
        return getattr(value, "iloc", value)[backend_of(value).asarray(rows)]
    return value


def _like(given: Any, boxes: Array) -> Array:
    return (
        boxes.tolist()
        if isinstance(given, list | tuple)
        else backend_of(given).asarray(boxes, float)
    )
