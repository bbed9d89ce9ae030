"""Notices confidences or boxes that come on another scale than at `fit`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from conformal._errors import warn
from conformal._inputs.objects import Objects
from conformal._typing import Array

# With fewer images, the range that they show is no guide.
_ENOUGH_IMAGES = 20
_BY_CHANCE = 1e-4


class Scale(NamedTuple):
    """What some images' detections look like.

    Attributes:
        low: The least confidence.
        high: The greatest.
        n_images: The images that have any detection.
        n_as_shares: Those whose confidences all lie between 0 and 1.
        extent: The largest coordinate.
    """

    low: float
    high: float
    n_images: int
    n_as_shares: int
    extent: float

    @classmethod
    def of(cls, found: Sequence[Objects], sureness: Sequence[Array]) -> "Scale":
        ranges = [(scores.min(), scores.max()) for scores in sureness if len(scores)]
        low, high = np.reshape(ranges, (-1, 2)).T
        return cls(
            float(low.min(initial=np.inf)),
            float(high.max(initial=-np.inf)),
            len(low),
            int(np.count_nonzero((low >= 0) & (high <= 1))),
            extent_of(found),
        )

    def warn_if_changed(self, now: "Scale") -> None:
        if not now.n_images or self.n_images < _ENOUGH_IMAGES:
            return
        if self._has_shrunk_to(now) or self._is_another_kind_than(now):
            warn(
                f"The detections' scores lie between {now.low:.3g} and {now.high:.3g}, but at fit "
                f"between {self.low:.3g} and {self.high:.3g}. On another scale the confidence "
                "threshold keeps the wrong ones. Pass them as at fit, or fit again."
            )
        if are_shares_and_pixels(self.extent, now.extent):
            warn(
                f"The boxes' coordinates reach {now.extent:.3g}, but at fit {self.extent:.3g}. One "
                "looks like shares of the image, and the other like pixels. Pass them as at fit."
            )

    def _has_shrunk_to(self, now: "Scale") -> bool:
        """An empty scene lowers the top alone. Another scale lowers both ends."""
        are_both_lower = 1.5 * now.low < self.low and 1.5 * now.high < self.high
        return self.low > 0 and are_both_lower and now.n_images >= 3

    def _is_another_kind_than(self, now: "Scale") -> bool:
        if self.n_as_shares == self.n_images:
            return now.low < -0.1 or now.high > 2
        span = max(self.high - self.low, abs(self.high), abs(self.low))
        is_beyond = now.low < self.low - span or now.high > self.high + span
        chance = (self.n_as_shares / self.n_images) ** now.n_images
        return is_beyond or (now.n_as_shares == now.n_images and chance < _BY_CHANCE)


def extent_of(images: Sequence[Objects]) -> float:
    return float(np.concatenate([[0], *(objects.boxes.ravel() for objects in images)]).max())


def are_shares_and_pixels(first: float, second: float) -> bool:
    return 0 < min(first, second) < 1.5 and max(first, second) > 15
