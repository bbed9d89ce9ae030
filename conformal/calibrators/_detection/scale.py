"""Notices confidences that come on another scale than at `fit`, such as percentages or logits."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from conformal._errors import warn
from conformal._typing import Array

# With fewer images, the range that they show is no guide.
_ENOUGH_IMAGES = 20
_BY_CHANCE = 1e-4


class Scale(NamedTuple):
    """The range of the confidences, the images with any, and those with all between 0 and 1."""

    low: float
    high: float
    n_images: int
    n_as_shares: int

    @classmethod
    def of(cls, by_image: Sequence[Array]) -> "Scale":
        ranges = [(scores.min(), scores.max()) for scores in by_image if len(scores)]
        low, high = np.reshape(ranges, (-1, 2)).T
        n_as_shares = int(np.count_nonzero((low >= 0) & (high <= 1)))
        return cls(
            float(low.min(initial=np.inf)), float(high.max(initial=-np.inf)), len(low), n_as_shares
        )

    def warn_if_changed(self, by_image: Sequence[Array]) -> None:
        now = Scale.of(by_image)
        if now.n_images and self.n_images >= _ENOUGH_IMAGES and self._differs_from(now):
            warn(
                f"The detections' scores lie between {now.low:.3g} and {now.high:.3g}, but at fit "
                f"between {self.low:.3g} and {self.high:.3g}. On another scale the confidence "
                "threshold keeps the wrong ones. Pass them as at fit, or fit again."
            )

    def _differs_from(self, now: "Scale") -> bool:
        if self.n_as_shares == self.n_images:
            return now.low < -0.1 or now.high > 2
        span = max(self.high - self.low, abs(self.high), abs(self.low))
        is_beyond = now.low < self.low - span or now.high > self.high + span
        chance = (self.n_as_shares / self.n_images) ** now.n_images
        return is_beyond or (now.n_as_shares == now.n_images and chance < _BY_CHANCE)
