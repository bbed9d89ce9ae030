"""Pairs an image's objects with its detections, without a table of all pairs."""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from conformal._inputs.objects import Objects, areas
from conformal._typing import Array

# Up to this many pairs, trying all is quicker than a search.
_FEW_PAIRS = 4096
_BOXES_A_BLOCK = 128


class Matches(NamedTuple):
    """Each true object, with its most confident detection. Without one, that is -inf."""

    true: Array
    detected: Array
    confidence: Array
    share: Array


def match(true: Objects, found: Objects, sureness: Array, iou: float) -> Matches:
    """The match must not depend on the threshold, or lowering it could lose an object."""
    n_objects = len(true.boxes)
    detected, confidence = np.zeros((n_objects, 4)), np.full(n_objects, -np.inf)
    # No box that overlaps this much has its centre further away.
    reach = (1 - iou) / (2 * iou)
    for mine, theirs in _near_pairs(true, found, reach):
        overlaps = _overlaps(true.boxes[mine], found.boxes[theirs])
        mine, theirs, overlaps = (each[overlaps >= iou] for each in (mine, theirs, overlaps))
        # Of equally confident ones, the closest: the order of the detections must not matter.
        order = np.lexsort((theirs, -overlaps, -sureness[theirs]))
        matched, first = np.unique(mine[order], return_index=True)
        best = theirs[order[first]]
        detected[matched], confidence[matched] = found.boxes[best], sureness[best]
    return Matches(true.boxes, detected, confidence, np.full(n_objects, 1 / max(n_objects, 1)))


def lie_within(true: Objects, outer: Objects) -> Array:
    """Flag the objects that lie inside an outer box of their class."""
    is_inside = np.zeros(len(true.boxes), bool)
    for theirs, mine in _near_pairs(outer, true, 0.5):
        own, around = true.boxes[mine], outer.boxes[theirs]
        fits = (around[:, :2] <= own[:, :2]) & (own[:, 2:] <= around[:, 2:])
        is_inside[mine[fits.all(axis=1)]] = True
    return is_inside


def _near_pairs(first: Objects, second: Objects, reach: float) -> Iterator[tuple[Array, Array]]:
    """Yield positions of pairs of one class, with all the pairs of a first box in one block.

    They include each whose centres are within `reach` times the longer side of the first box.
    """
    if len(first.boxes) * len(second.boxes) <= _FEW_PAIRS:
        mine, theirs = np.nonzero(first.labels[:, None] == second.labels)
        yield mine, theirs
        return
    from scipy.spatial import KDTree

    tree = KDTree(_centres(second.boxes))
    is_finite: Array = np.isfinite(first.boxes).all(axis=1)
    boxes = np.where(is_finite[:, None], first.boxes, 0)
    rounding = 1e-9 * np.abs(boxes).max(axis=1)
    radii = reach * np.abs(boxes[:, 2:] - boxes[:, :2]).max(axis=1) + rounding
    centres, radii = _centres(boxes), np.where(is_finite, radii, np.inf)
    for start in range(0, len(boxes), _BOXES_A_BLOCK):
        rows = slice(start, start + _BOXES_A_BLOCK)
        near = tree.query_ball_point(centres[rows], radii[rows], p=np.inf)
        mine = np.repeat(start + np.arange(len(near)), [len(each) for each in near])
        theirs = np.fromiter(chain.from_iterable(near), np.intp, len(mine))
        is_alike = first.labels[mine] == second.labels[theirs]
        yield mine[is_alike], theirs[is_alike]


def _centres(boxes: Array) -> Array:
    return (boxes[:, :2] + boxes[:, 2:]) / 2


def _overlaps(mine: Array, theirs: Array) -> Array:
    """Return the intersection over union of each pair."""
    low, high = np.maximum(mine[:, :2], theirs[:, :2]), np.minimum(mine[:, 2:], theirs[:, 2:])
    shared = np.maximum(high - low, 0).prod(axis=1)
    union = areas(mine) + areas(theirs) - shared
    return shared / np.where(union > 0, union, 1)
