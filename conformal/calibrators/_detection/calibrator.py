"""Covers the objects of an image, including those that a detector is unsure of."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY
from typing import Annotated, Any, NamedTuple, Self, cast, final

import numpy as np
from pydantic import Field

from conformal._backends import backend_of
from conformal._errors import preview
from conformal._format.header import Precision
from conformal._inputs.containers import Numbers
from conformal._inputs.names import Names, match_names
from conformal._inputs.objects import (
    BoxColumns,
    BoxFormat,
    Objects,
    box_names,
    confidences,
    in_format,
)
from conformal._kernels.rounding import coarsest, round_to
from conformal._options import Level, as_fraction, complement
from conformal._reports import rules
from conformal._reports.promises import exact, exchangeable, percent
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
from conformal.calibrators._detection.entries import kept_entries, learn_keys
from conformal.calibrators._detection.matching import Matches, lie_within, match
from conformal.calibrators._detection.scale import Scale, are_shares_and_pixels, extent_of
from conformal.calibrators._registry import built_in_calibrator
from conformal.calibrators._scoring import ScoreCalibrator, ScoreOption


class DetectionState(NamedTuple):
    """What `fit` found. Files before format 3 lack the fields that may be None.

    Attributes:
        task: For the boxes.
        n: The number of images that had objects.
        confidence: The least that is kept.
        precision: That of the confidences.
        threshold: The score that sets the margins.
        scale: The fields of a `Scale`.
        follows: Whether each other key of the detections has an item for each.
        names: Those of the detections' box columns.
        true_names: Those of the truths'.
    """

    task: IntervalTask
    n: int
    confidence: float
    precision: Precision
    threshold: float
    scale: tuple[float, float, int, int, float] | None = None
    follows: dict[str, bool] | None = None
    names: Names | None = None
    true_names: Names | None = None


class _Detections(NamedTuple):
    """The boxes and the confidences of each image, and the coarsest precision of the latter."""

    found: list[Objects]
    sureness: list[Array]
    precision: str

    def refuse_inverted(self, least: float) -> None:
        """A box that is too doubtful to be kept does no harm."""
        for at, (objects, scores) in enumerate(zip(self.found, self.sureness, strict=True)):
            objects.refuse_inverted(scores >= least, f"detections[{at}]")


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
        true_box_format: That of the truths, if it is another. COCO's is "xywh".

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
    true_box_format: BoxFormat | None = None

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
            truths: A dict for each image, with "boxes" and "labels" or "class_labels". Objects
                that are marked "iscrowd" or "difficult" do not count.

        Returns:
            This calibrator.

        Raises:
            ValueError: If the detector misses more than `missed` even with every detection kept.
        """
        images, truths = _as_list(detections, "detections"), _as_list(truths, "truths")
        names, true_names = box_names(images), _true_names(truths, box_names(images))
        found, sureness, precision = read = self._detections(images, names)
        true = self._truths(truths, len(images), (true_names, None))
        by_image = [
            match(*image, self._options.iou) for image in zip(true, found, sureness, strict=True)
        ]
        n = sum(len(objects.boxes) > 0 for objects in true)
        matches = Matches(*map(np.concatenate, zip(*by_image, strict=True)))
        allowed = allowed_loss(self._missed, n)
        confidence = -least_threshold(-matches.confidence, matches.share, allowed)
        read.refuse_inverted(confidence)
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
        self.state_ = DetectionState(
            task,
            n,
            confidence,
            cast(Precision, precision),
            threshold,
            scale=Scale.of(found, sureness)[:],
            follows=learn_keys(images, [len(scores) for scores in sureness]),
            names=names,
            true_names=true_names,
        )
        return self

    def predict(self, detections: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
        """Keep and enlarge the detections of new images.

        Args:
            detections: As for `fit`.

        Returns:
            The same dicts, in the same containers, with only the kept detections in each entry that
            has one for each. Their enlarged boxes are added as "outer".
        """
        state, images = self.state_, _as_list(detections, "detections")
        read, results = self._detections(images, state.names), []
        for image, scores, rows, outer in zip(
            images, read.sureness, *_kept(state, read), strict=True
        ):
            boxes = _like(image["boxes"], in_format(outer.boxes, self._options.box_format))
            results.append(
                kept_entries(image, rows, len(scores), state.follows or {}) | {"outer": boxes}
            )
        return results

    def to_rule(self) -> dict[str, Any]:
        """Give the rule as strict JSON data, to apply in SQL or another language.

        Returns:
            The options, the cut on the detections' scores, and the "margin" of the box score.
        """
        state = self.state_
        own = rules.cut(">=", state.confidence, state.precision)
        return rules.rule_of(
            self, "scores", [own], margin=state.threshold, precision=state.precision
        )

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
        state, images = self.state_, _as_list(detections, "detections")
        found, sureness, _ = read = self._detections(images, state.names)
        true = self._truths(
            _as_list(truths, "truths"), len(images), (state.true_names, state.names)
        )
        outer, shares, never_found = _kept(state, read)[1], [], []
        for objects, kept, every, scores in zip(true, outer, found, sureness, strict=True):
            if len(objects.boxes):
                is_covered = lie_within(objects, kept)
                is_found = match(objects, every, scores, self._options.iou).confidence > -np.inf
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

    def _detections(self, images: list[Any], names: Names | None) -> _Detections:
        found, sureness, precisions = [], [], {"float64"}
        for at, image in enumerate(images):
            name = f"detections[{at}]"
            found.append(Objects.read(image, name, self._options.box_format, (names, None)))
            scores, precision = confidences(image, name, len(found[-1].boxes))
            sureness.append(scores)
            if len(scores):
                precisions.add(precision)
        return _Detections(found, sureness, coarsest(*precisions))

    def _truths(self, truths: list[Any], n_images: int, columns: BoxColumns) -> list[Objects]:
        box_format = self._options.true_box_format or self._options.box_format
        true = [
            Objects.read_true(image, f"truths[{at}]", box_format, columns)
            for at, image in enumerate(truths)
        ]
        if len(true) != n_images:
            raise ValueError(
                f"There are {n_images} detections and {len(true)} truths. Pass a dict of each "
                "for every image."
            )
        if not any(len(objects.boxes) for objects in true):
            raise ValueError("No image has a true object. Pass some that have.")
        return true


def _kept(state: DetectionState, read: _Detections) -> tuple[list[Array], list[Objects]]:
    """Return the positions of each image's kept detections, and their outer boxes."""
    if state.scale:
        Scale(*state.scale).warn_if_changed(Scale.of(read.found, read.sureness))
    # A score that tied with the threshold before one of them was rounded still does.
    precision = coarsest(read.precision, state.precision)
    least = round_to(np.array(state.confidence), precision)
    sureness = [round_to(scores, precision) for scores in read.sureness]
    read._replace(sureness=sureness).refuse_inverted(float(least))
    rows = [np.flatnonzero(scores >= least) for scores in sureness]
    kept = [objects.take(own) for objects, own in zip(read.found, rows, strict=True)]
    outer = np.concatenate([np.empty((0, 4)), *(objects.boxes for objects in kept)])
    has_area = (outer[:, 2:] > outer[:, :2]).all(axis=1)  # the others can match nothing
    thresholds = np.full((1, state.task.n_components), state.threshold)
    table = ThresholdTable(thresholds, None, Basis())
    result = state.task.answer(_as_numbers(outer[has_area], read.found), table)
    outer[has_area] = cast(Boxes, result).outer
    by_image = np.split(outer, np.cumsum([len(own) for own in rows], dtype=int))
    return rows, [own._replace(boxes=boxes) for own, boxes in zip(kept, by_image, strict=False)]


def _true_names(truths: list[Any], detected: Names | None) -> Names | None:
    """Return the names of the truths' box columns, in the detections' order if they share them."""
    names = box_names(truths)
    return detected if names and detected and match_names(names, detected) else names


def _as_list(images: Iterable[Any], name: str) -> list[Any]:
    if isinstance(images, Mapping):
        raise TypeError(f"{name} is one dict. Pass a list with a dict for each image.")
    return list(images)


def _as_numbers(boxes: Array, images: list[Objects]) -> Numbers:
    precisions = (objects.precision for objects in images if len(objects.boxes))
    return Numbers(boxes, coarsest("float64", *precisions))


def _out_of_reach(
    iou: float, asked: float, matches: Matches, n: int, true: list[Objects], found: list[Objects]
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
    if are_shares_and_pixels(extent_of(true), extent_of(found)):
        advice += " One side's boxes look like shares of the image, and the other's like pixels."
    return (
        f"With every detection kept, the detector misses {lost / n:.1%} of an image's objects at "
        f"iou={iou:g}, so {n} images cannot promise missed={asked:g}. "
        f"{advice} Or add images, lower the detector's own threshold or iou, or check box_format "
        "and true_box_format. "
        f"To be safe from a shortfall, missed must be over {float(highest_floor(lost, n)):.3g}."
    )


def _like(given: Any, boxes: Array) -> Array:
    return (
        boxes.tolist()
        if isinstance(given, list | tuple)
        else backend_of(given).asarray(boxes, float)
    )
