"""Covers the objects of an image, including those that a detector is unsure of."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY
from typing import Annotated, Any, NamedTuple, Self, cast, final

import numpy as np
from pydantic import Field

from conformal._backends import backend_of
from conformal._errors import preview
from conformal._format.header import Precision
from conformal._inputs.containers import Numbers
from conformal._inputs.objects import BoxFormat, Objects, confidences, in_format
from conformal._kernels.rounding import coarsest, round_to
from conformal._options import Level, as_fraction, complement
from conformal._reports.rates import rate_report
from conformal._reports.report import Report, with_floor
from conformal._results.basis import Basis
from conformal._results.boxes import Boxes
from conformal._stats.findings import highest_floor, warn_of_floor
from conformal._stats.ranks import Target
from conformal._stats.shares import allowed_loss, least_threshold
from conformal._tasks.intervals import IntervalTask
from conformal._tasks.thresholds import ThresholdTable
from conformal._typing import Array
from conformal.calibrators._promises import exact, exchangeable, percent
from conformal.calibrators._registry import built_in_calibrator
from conformal.calibrators._scoring import ScoreCalibrator, ScoreOption

# Entries such as orig_size, whose length is the number of detections only by chance.
_OF_THE_IMAGE = re.compile("size$|shape$|^image$|^img$|^image_id$|^scale_factor$")


class DetectionState(NamedTuple):
    """The least confidence that is kept, in its precision, and the score that sets the margins."""

    task: IntervalTask
    n: int
    confidence: float
    precision: Precision
    threshold: float


class _Matches(NamedTuple):
    """Each true object, with its most confident detection. Without one, that is -inf."""

    true: Array
    detected: Array
    confidence: Array
    share: Array


@built_in_calibrator
@final
class DetectionCalibrator(ScoreCalibrator[DetectionState]):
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

    alpha: Level = 0.1
    _: KW_ONLY
    score: ScoreOption = "scaled_bbox_difference"  # type: ignore[assignment]
    missed: Level | None = None
    iou: Annotated[float, Field(gt=0, le=1)] = 0.5
    box_format: BoxFormat = "xyxy"

    def check_options(self) -> None:
        """Refuse options that do not go together. The constructor calls this."""
        if self._missed >= self.alpha:
            raise ValueError(
                f"missed={self._missed:g} is a part of alpha={self.alpha:g}, and leaves nothing "
                "for the margins. Lower it, or raise alpha."
            )
        if self.score.input != "box":
            raise ValueError(f'{self.score!r} is not for boxes. Use "scaled_bbox_difference".')

    @property
    def promise(self) -> str:
        """What is promised, in one sentence."""
        claim = (
            f"at least {percent(1 - self.alpha)} of a new image's objects lie inside a kept outer "
            "box of their class"
        )
        condition = exchangeable(getattr(self, "n_", None), "images")
        return exact(
            claim, f"{condition}, and it finds well over {percent(1 - self._missed)} of them"
        )

    @property
    def confidence_threshold_(self) -> float:
        """The least score of a kept detection."""
        return self.state_.confidence

    @property
    def threshold_(self) -> float:
        """The box score that sets the margins: by default, their share of the box's size."""
        return self.state_.threshold

    @property
    def n_(self) -> int:
        """The number of calibration images that had objects."""
        return self.state_.n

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
        images = _as_list(detections, "detections")
        found, true = self._objects(images, "detections"), self._truths(truths, len(images))
        sureness, precision = _confidences(images, found)
        by_image = [
            _match(*image, self._options.iou) for image in zip(true, found, sureness, strict=True)
        ]
        n = sum(len(objects.boxes) > 0 for objects in true)
        matches = _Matches(*map(np.concatenate, zip(*by_image, strict=True)))
        allowed = allowed_loss(self._missed, n)
        confidence = -least_threshold(-matches.confidence, matches.share, allowed)
        if confidence == -np.inf:
            raise ValueError(
                _out_of_reach(self._options.iou, self._missed, matches, n, true, found)
            )

        is_matched = matches.confidence > -np.inf
        cause = "With every detection kept, an image's objects are missed"
        remedy = "Add images, raise missed and alpha, or lower the detector's own threshold."
        warn_of_floor(matches.share[~is_matched].sum(), n, self._missed, cause, remedy, "missed")
        task, data = self._spec.calibrate(
            _as_numbers(matches.detected[is_matched], found),
            _as_numbers(matches.true[is_matched], true),
        )
        task = cast(IntervalTask, task)
        # An object without a match has been paid for by `missed`, and needs no margin.
        outer = data.scores[:, task.claims[0]].max(axis=1)
        scores = np.full(len(is_matched), outer.min())
        scores[is_matched] = outer
        for_margins = float(as_fraction(self.alpha) - as_fraction(self._missed))
        threshold = least_threshold(scores, matches.share, allowed_loss(for_margins, n))
        asked = f"alpha={self.alpha:g} minus missed={self._missed:g} leaves "
        asked += f"{for_margins:g} for the box margins. That"
        Target(for_margins, counted="calibration images").warn_if_too_few(n, asked=asked)
        self.state_ = DetectionState(task, n, confidence, cast(Precision, precision), threshold)
        return self

    def predict(self, detections: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
        """Keep and enlarge the detections of new images.

        Args:
            detections: As for `fit`.

        Returns:
            The same dicts, in the same containers, with only the kept detections in each entry that
            has one for each. Their enlarged boxes are added as "outer".
        """
        images = _as_list(detections, "detections")
        return [
            {key: _taken(key, value, rows, len(image["scores"])) for key, value in image.items()}
            | {"outer": _like(image["boxes"], in_format(outer.boxes, self._options.box_format))}
            for image, rows, outer in zip(images, *self._kept(images), strict=True)
        ]

    def evaluate(
        self, detections: Sequence[Mapping[str, Any]], truths: Sequence[Mapping[str, Any]]
    ) -> Report:
        """Measure the mean share of an image's objects that are covered, on new labelled images.

        Args:
            detections: As for `fit`.
            truths: As for `fit`.

        Returns:
            The report. The calibrator is not changed.
        """
        images = _as_list(detections, "detections")
        outer, found = self._kept(images)[1], self._objects(images, "detections")
        true = self._truths(truths, len(images))
        shares, never_found = [], []
        for objects, kept, every in zip(true, outer, found, strict=True):
            if len(objects.boxes):
                is_covered = objects.lie_within(kept)
                is_found = (objects.overlaps(every) >= self._options.iou).any(axis=1)
                shares.append(is_covered.mean())
                never_found.append((~is_covered & ~is_found).mean())
        areas = np.concatenate([objects.areas() for objects in outer])
        report = rate_report(
            self,
            "share of objects covered",
            shares,
            n_calibration=self.n_,
            at_least=complement(self.alpha),
            share_kept=len(areas) / max(sum(len(objects.boxes) for objects in found), 1),
            mean_size=areas.mean() if len(areas) else math.nan,
            counted="images",
        )
        return with_floor(
            report, float(np.mean(never_found)), "The detector never finds", "objects"
        )

    @property
    def _missed(self) -> float:
        return self._options.missed or self.alpha / 2

    def _kept(self, images: list[Any]) -> tuple[list[Array], list[Objects]]:
        """Return the positions of each image's kept detections, and their outer boxes."""
        state, found = self.state_, self._objects(images, "detections")
        sureness, precision = _confidences(images, found)
        # A score that tied with the threshold before one of them was rounded still does.
        precision = coarsest(precision, state.precision)
        least = round_to(np.array(state.confidence), precision)
        kept = [np.flatnonzero(round_to(scores, precision) >= least) for scores in sureness]
        outer = np.concatenate(
            [np.empty((0, 4)), *(own.boxes[rows] for own, rows in zip(found, kept, strict=True))]
        )
        has_area = (outer[:, 2:] > outer[:, :2]).all(axis=1)  # the others can match nothing
        thresholds = np.full((1, state.task.n_components), state.threshold)
        table = ThresholdTable(thresholds, None, Basis())
        result = state.task.answer(_as_numbers(outer[has_area], found), table)
        outer[has_area] = cast(Boxes, result).outer
        by_image = np.split(outer, np.cumsum([len(rows) for rows in kept], dtype=int))
        return kept, [
            own._replace(boxes=boxes, labels=own.labels[rows])
            for own, rows, boxes in zip(found, kept, by_image, strict=False)
        ]

    def _truths(self, truths: Iterable[Any], n_images: int) -> list[Objects]:
        true = self._objects(truths, "truths")
        if len(true) != n_images:
            raise ValueError(
                f"There are {n_images} detections and {len(true)} truths. Pass a dict of each "
                "for every image."
            )
        if not any(len(objects.boxes) for objects in true):
            raise ValueError("No image has a true object. Pass some that have.")
        return true

    def _objects(self, images: Iterable[Any], name: str) -> list[Objects]:
        return [
            Objects.read(image, f"{name}[{at}]", self._options.box_format)
            for at, image in enumerate(_as_list(images, name))
        ]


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


def _out_of_reach(
    iou: float, asked: float, matches: _Matches, n: int, true: list[Objects], found: list[Objects]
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
        f"iou={iou:g}, so {n} images cannot promise missed={asked:g}. "
        f"{advice} Or add images, lower the detector's own threshold or iou, or check box_format. "
        f"To be safe from a shortfall, missed must be over {float(highest_floor(lost, n)):.3g}."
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
