"""A score for classes that have an order, such as grades."""

from typing import ClassVar, final

from conformal._arrays import widest
from conformal._backends import backend_of
from conformal._typing import Array
from conformal.scores._base import ScoreTags
from conformal.scores._classification.probability import UnitScaleScore
from conformal.scores._registry import built_in


@built_in("ordinal")
@final
class Ordinal(UnitScaleScore):
    """The mass of a range of classes before y joins it: Lu, Angelopoulos and Pomerantz (2022).

    The range grows from the most probable class, always by its likelier neighbour, so a set has no
    gaps. A tie goes to the earlier column.

    >>> Ordinal()([[0.25, 0.5, 0.0625, 0.1875]] * 4, [0, 1, 2, 3])
    array([0.5   , 0.    , 0.75  , 0.8125])
    """

    score_tags: ClassVar[ScoreTags] = ScoreTags(verified=True, ranks_confidence=False)

    def score_all(self, y_pred: Array, u: Array) -> Array:
        backend = backend_of(y_pred)
        xp, places = backend.xp, backend.arange(y_pred.shape[1])
        mode = y_pred.argmax(axis=1)[:, None]
        # Walk from the mode down to the first class, and then up from it to the last.
        is_down = places <= mode
        walk = xp.where(is_down, mode - places, places)
        p = widest(xp.take_along_axis(y_pred, walk, axis=1))
        # A class waits for the least likely one on its way, so classes join in the order of those.
        down, up = (backend.running_max(xp.where(way, -p, -xp.inf)) for way in (is_down, ~is_down))
        order = xp.argsort(xp.where(is_down, down, up), axis=1, stable=True)
        joined = xp.take_along_axis(p, order, axis=1).cumsum(axis=1)
        before = xp.concat([xp.zeros_like(joined[:, :1]), joined[:, :-1]], axis=1)
        return xp.take_along_axis(backend.unsort(before, order), walk, axis=1)
