"""The relative distance margin of prototype classifiers."""

from functools import lru_cache
from typing import Any, ClassVar, Self, final

from pydantic import field_validator

from conformal._arrays import namespace, widest
from conformal._backends import backend_of
from conformal._errors import preview
from conformal._inputs.labels import Labels, factorize, read_labels
from conformal._inputs.schema import InputKind
from conformal._kernels.rounding import Rounding
from conformal._typing import Array, Widener
from conformal.scores._base import ScoreTags
from conformal.scores._classification.probability import UnitScaleScore, largest_other
from conformal.scores._registry import built_in


@built_in("lvq_margin")
@final
class LVQMargin(UnitScaleScore):
    """(d_y - d_other) / (d_y + d_other): the GLVQ margin of Sato and Yamada (1995).

    Attributes:
        prototype_labels: The class of each column. Without it, each column is a class.

    >>> LVQMargin()([[1.0, 3.0], [0.0, 0.0]], [0, 1])
    array([-0.5,  0. ])
    """

    input: ClassVar[InputKind] = "distances"
    score_tags: ClassVar[ScoreTags] = ScoreTags(verified=True, is_margin=True)

    prototype_labels: tuple[Any, ...] | None = None

    @field_validator("prototype_labels", mode="before")
    @classmethod
    def _read_labels(cls, value: Any) -> tuple[Any, ...] | None:
        if value is None:
            return None
        labels = Labels.of(read_labels(value, "prototype_labels"))
        if len(labels.positions) < 2:
            raise ValueError(
                f"The prototypes are all of one class: {preview(labels.items)}. A margin needs "
                "prototypes of two or more; for one class, calibrate the distance itself."
            )
        return labels.items

    def score_all(self, y_pred: Array, u: Array) -> Array:
        xp = namespace(y_pred)
        own = widest(nearest_by_class(y_pred, self.prototype_labels))
        other = -largest_other(-own)
        # A power of two keeps the sum from overflowing, and changes no other bit.
        shrink = xp.where(xp.maximum(own, other) > 1e30, 2.0**-8, 1.0)
        own, other = own * shrink, other * shrink
        total = own + other
        return (own - other) / xp.where(total > 0, total, 1)

    def threshold_widener(self, rounding: Rounding, y_pred: Array, u: Array) -> Widener:
        # The margin is a ratio, so it still depends on distances that are too small to store.
        nearest = widest(nearest_by_class(y_pred, self.prototype_labels))
        xp = namespace(y_pred)
        runner_up = -xp.min(largest_other(-nearest), axis=1, keepdims=True)
        lost = 2 * rounding.underflow / xp.clip(runner_up, rounding.underflow, None)
        return super().threshold_widener(
            rounding._replace(inputs=rounding.inputs + lost), y_pred, u
        )

    def labels_of_columns(self) -> tuple[Any, ...] | None:
        return self.prototype_labels

    def with_class_order(self, classes: tuple[Any, ...]) -> Self:
        if self.prototype_labels is None:
            return self
        columns = tuple(map(Labels.of(classes).positions.get, self.prototype_labels))
        return type(self)(prototype_labels=columns)


def nearest_by_class(distances: Array, labels: tuple[Any, ...] | None) -> Array:
    """Reduce (n, P) distances to the least for each class, in sorted order of the classes."""
    if labels is None:
        return distances
    return backend_of(distances).min_by_code(distances, _codes(labels))


@lru_cache(maxsize=16)
def _codes(labels: tuple[Any, ...]) -> Array:
    return factorize(Labels.of(labels).array)[1]
