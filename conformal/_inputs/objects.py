"""Reads the objects of one image, true or detected, from a dict as torchvision has them."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from conformal._arrays import to_numpy
from conformal._errors import preview
from conformal._inputs.checks import INVERTED_BOX, NOT_FINITE, enforce
from conformal._inputs.containers import as_array, as_column, as_numbers
from conformal._inputs.finite import flag_column
from conformal._inputs.frames import names_of
from conformal._inputs.labels import read_labels
from conformal._inputs.names import Names, column_order
from conformal._typing import Array, ArrayLike

BoxFormat: TypeAlias = Literal["xyxy", "xywh", "cxcywh"]
# What the columns were called at `fit`, and what else they may go by.
BoxColumns: TypeAlias = tuple[Names | None, Names | None]

# The marks of COCO and of PASCAL VOC.
_IGNORED = ("iscrowd", "difficult")
_INVERTED = INVERTED_BOX._replace(
    problem="a negative width or height",
    advice='Is box_format right? It may be "xyxy", "xywh" or "cxcywh". If the truths have '
    "another than the detections, pass true_box_format too.",
)


class Objects(NamedTuple):
    """Boxes as float64 corners, with their labels, and the precision that they came in."""

    boxes: Array
    labels: Array
    precision: str

    @classmethod
    def read(
        cls, image: Any, name: str, box_format: BoxFormat, columns: BoxColumns = (None, None)
    ) -> "Objects":
        """Read all the boxes, inverted ones too."""
        called = f'{name}["boxes"]'
        boxes = as_numbers(entry(image, "boxes", name), called)
        boxes = boxes.in_order(column_order(called, boxes.names, *columns))
        values = corners(boxes, called, box_format)
        enforce([NOT_FINITE], values, called)
        key = "class_labels" if "class_labels" in image and "labels" not in image else "labels"
        labels = read_labels(entry(image, key, name), f'{name}["{key}"]', len(values))
        return cls(values, labels.astype(object), boxes.precision)

    @classmethod
    def read_true(
        cls, image: Any, name: str, box_format: BoxFormat, columns: BoxColumns = (None, None)
    ) -> "Objects":
        """Read the objects that count, and leave out those that their data set says to ignore."""
        objects = cls.read(image, name, box_format, columns)
        counts = np.ones(len(objects.boxes), bool)
        for key in _IGNORED:
            if image.get(key) is not None:
                counts &= ~_marks(image[key], f'{name}["{key}"]', len(counts))
        objects.refuse_inverted(counts, name)
        return objects.take(counts)

    def refuse_inverted(self, among: Array, name: str) -> None:
        if (self.boxes[:, 2:] < self.boxes[:, :2]).any():
            enforce([_INVERTED], np.where(among[:, None], self.boxes, 0), f'{name}["boxes"]')

    def take(self, rows: Array) -> "Objects":
        return Objects(self.boxes[rows], self.labels[rows], self.precision)

    def areas(self) -> Array:
        return areas(self.boxes)


def areas(boxes: Array) -> Array:
    return np.maximum(boxes[:, 2:] - boxes[:, :2], 0).prod(axis=1)


def _marks(value: Any, name: str, n_objects: int) -> Array:
    """Read a flag for each object. VOC's XML gives them as text."""
    flags = np.array(value) if isinstance(value, str) else to_numpy(as_array(value, name))
    if set(flags.ravel().tolist()) <= {"0", "1"}:
        flags = np.array(flags.astype(str) == "1")
    # A lone flag is about the image. Transforms that drop boxes may leave zeros of the old length.
    if not flags.ndim or not flags.any():
        return np.zeros(n_objects, bool)
    return flag_column(flags, name, n_objects)


def box_names(images: list[Any]) -> Names | None:
    """Return the names of the box columns, from the first image that has any."""
    tables = (image.get("boxes") for image in images if isinstance(image, Mapping))
    return next((names for names in map(names_of, tables) if names and len(names) == 4), None)


def confidences(image: Any, name: str, n_boxes: int) -> tuple[Array, str]:
    """Return the detections' scores, and their precision."""
    called = f'{name}["scores"]'
    numbers = as_numbers(entry(image, "scores", name), called)
    values = as_column(to_numpy(numbers.values).astype(float), called, n_boxes)
    enforce([NOT_FINITE], values, called)
    return values, numbers.precision


def entry(image: Any, key: str, name: str) -> ArrayLike:
    if not isinstance(image, Mapping) or key not in image:
        found = f"has {preview(list(image))}" if isinstance(image, Mapping) else "is no dict"
        raise ValueError(
            f'{name} {found}, but needs "{key}". Pass a list with a dict for each image; one '
            "without objects has empty lists."
        )
    return image[key]


def corners(boxes: ArrayLike, name: str, box_format: BoxFormat) -> Array:
    values = to_numpy(as_numbers(boxes, name).values).astype(float)
    if values.size and values.shape[1:] != (4,):
        raise ValueError(f"{name} has shape {values.shape}. Pass (n, 4), also for one box.")
    values = values.reshape(-1, 4)
    first, second = values[:, :2], values[:, 2:]
    if box_format == "xywh":
        return np.c_[first, np.where(second == np.inf, 0, first) + second]
    if box_format == "cxcywh":
        return np.c_[first - second / 2, first + second / 2]
    return values


def in_format(boxes: Array, box_format: BoxFormat) -> Array:
    """Return corners in another format. Sizes round up, so that no box shrinks."""
    if box_format == "xyxy":
        return boxes
    low, high = np.hsplit(boxes, 2)
    size = high - low + 2.0**-50 * np.maximum(np.abs(low), np.abs(high)) * (high > low)
    if box_format == "xywh":
        return np.c_[low, size]
    return np.c_[np.add(low, high, out=np.zeros_like(low), where=np.isfinite(size)) / 2, size]
