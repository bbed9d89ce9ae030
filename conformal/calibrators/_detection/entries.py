"""Keeps the other entries of an image's dict, such as masks, in step with its kept detections."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from conformal._errors import warn
from conformal._inputs.containers import take_rows
from conformal._typing import Array

_READ_BY_DETECTION = ("boxes", "labels", "class_labels", "scores")
# What detection libraries call an image, and the arrays that describe it.
_OF_THE_IMAGE = re.compile(
    r"((ori|orig|original|raw|input)_)?(image|img|frame|pixels|pixel_values)|image_id|scale_factor"
    r"|(?!.*(box|obj|det|instance|mask)).*(size|shape)"
)
# A size, a shape or a padding has no more items than this.
_FEW_ITEMS = 4


def learn_keys(images: Sequence[Mapping[Any, Any]], counts: Sequence[int]) -> dict[str, bool]:
    """Say of each key whether it has an item for each detection."""
    seen: dict[str, list[tuple[int, Any]]] = defaultdict(list)
    for image, count in zip(images, counts, strict=True):
        for key, value in image.items():
            if count and isinstance(key, str) and key not in _READ_BY_DETECTION:
                seen[key].append((count, value))
    follows = {}
    for key, cases in seen.items():
        fitting = [count for count, value in cases if _length(value) == count]
        if len(set(fitting)) > 1:
            follows[key] = len(fitting) > len(cases) / 2
        elif len(fitting) < len(cases):
            follows[key] = False
        else:  # all the images have as many detections, so the length may fit by chance
            count, value = cases[0]
            is_long = count > _FEW_ITEMS and isinstance(value, list | tuple)
            follows[key] = is_long or not _is_of_the_image(key, value)
    return follows


def kept_entries(
    image: Mapping[Any, Any], rows: Array, count: int, follows: Mapping[str, bool]
) -> dict[Any, Any]:
    """Return the image's dict, with only some rows of the entries that follow its detections."""
    kept = dict(image)
    for key, value in image.items():
        if _length(value) != count:
            if follows.get(key) and count and value is not None:
                warn(
                    f"The entry {key!r} had an item for each detection at fit, but has not for an "
                    f"image with {count}. It was left as it is, so it may not match the kept boxes."
                )
        elif key in _READ_BY_DETECTION or follows.get(key):
            kept[key] = _take(value, rows)
        elif key not in follows and not _is_of_the_image(key, value):
            if isinstance(value, list) and len(rows) < count:
                warn(
                    f"The entry {key!r} was not there at fit, and is a list as long as the boxes, "
                    "so it was filtered with them. Pass it to fit too; or make it an array if it "
                    "goes with the detections, and a tuple if it describes the image."
                )
            kept[key] = _take(value, rows)
    return kept


def _length(value: Any) -> int | None:
    if isinstance(value, list | tuple) or (hasattr(value, "to_pylist") and hasattr(value, "take")):
        return len(value)
    shape: Any = getattr(value, "shape", ())
    return shape[0] if len(shape) else None


def _take(value: Any, rows: Array) -> Any:
    return tuple(value[row] for row in rows) if isinstance(value, tuple) else take_rows(value, rows)


def _is_of_the_image(key: Any, value: Any) -> bool:
    shape: Any = getattr(value, "shape", ())
    is_picture = (
        len(shape) == 3 and shape[1] >= 8 and shape[2] in (3, 4) and "uint8" in str(value.dtype)
    )
    return isinstance(value, tuple) or is_picture or bool(_OF_THE_IMAGE.fullmatch(str(key)))
