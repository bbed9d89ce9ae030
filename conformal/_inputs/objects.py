"""Reads the objects of one image, true or detected, from a dict as torchvision has them."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from conformal._arrays import to_numpy
from conformal._errors import preview
from conformal._inputs.checks import INVERTED_BOX, NOT_FINITE, enforce
from conformal._inputs.containers import as_column, as_numbers
from conformal._inputs.labels import read_labels
from conformal._typing import Array, ArrayLike

BoxFormat: TypeAlias = Literal["xyxy", "xywh", "cxcywh"]

_INVERTED = INVERTED_BOX._replace(
    problem="a negative width or height",
    advice='Is box_format right? It may be "xyxy", "xywh" or "cxcywh".',
)


class Objects(NamedTuple):
    """Boxes as float64 corners, with their labels, and the precision that they came in."""

    boxes: Array
    labels: Array
    precision: str

    @classmethod
    def read(cls, image: Any, name: str, box_format: BoxFormat) -> "Objects":
        boxes = as_numbers(entry(image, "boxes", name), f'{name}["boxes"]')
        values = corners(boxes, f'{name}["boxes"]', box_format)
        enforce([NOT_FINITE, _INVERTED], values, f'{name}["boxes"]')
        labels = read_labels(entry(image, "labels", name), f'{name}["labels"]', len(values))
        return cls(values, labels.astype(object), boxes.precision)

    def overlaps(self, others: "Objects") -> Array:
        """Return the intersection over union with each of the others, or 0 for another class."""
        mine, theirs = self.boxes[:, None], others.boxes
        sides = np.minimum(mine[..., 2:], theirs[:, 2:]) - np.maximum(mine[..., :2], theirs[:, :2])
        shared = np.maximum(sides, 0).prod(axis=-1) * (self.labels[:, None] == others.labels)
        union = self.areas()[:, None] + others.areas() - shared
        return shared / np.where(union > 0, union, 1)

    def lie_within(self, others: "Objects") -> Array:
        """Flag the objects that lie inside one of the others of their class."""
        mine, theirs = self.boxes[:, None], others.boxes
        inside = (theirs[:, :2] <= mine[..., :2]) & (mine[..., 2:] <= theirs[:, 2:])
        return (inside.all(axis=-1) & (self.labels[:, None] == others.labels)).any(axis=1)

    def areas(self) -> Array:
        return (self.boxes[:, 2:] - self.boxes[:, :2]).prod(axis=1)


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
    first, second = np.hsplit(values.reshape(-1, 4), 2)
    if box_format == "xywh":
        return np.c_[first, np.where(second == np.inf, 0, first) + second]
    if box_format == "cxcywh":
        return np.c_[first - second / 2, first + second / 2]
    return np.c_[first, second]


def in_format(boxes: Array, box_format: BoxFormat) -> Array:
    """Return corners in another format. Sizes round up, so that no box shrinks."""
    if box_format == "xyxy":
        return boxes
    low, high = np.hsplit(boxes, 2)
    size = high - low + 2.0**-50 * np.maximum(np.abs(low), np.abs(high)) * (high > low)
    if box_format == "xywh":
        return np.c_[low, size]
    return np.c_[np.add(low, high, out=np.zeros_like(low), where=np.isfinite(size)) / 2, size]
