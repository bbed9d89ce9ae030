"""Scores that depend on the classes ranked above a label: APS, RAPS, SAPS and top-k.

For a class of probability p, `mass` is the total probability of the strictly more probable
classes, and `rank` is one plus their number. Tied classes thus get equal scores.
"""

from dataclasses import replace
from typing import ClassVar, final

from pydantic import NonNegativeFloat

from conformal._arrays import namespace, positive_part
from conformal._kernels.ranking import Standing
from conformal._kernels.rounding import Rounding
from conformal._typing import Array, Widener
from conformal.scores._base import ScoreTags
from conformal.scores._classification.probability import UnitScaleScore
from conformal.scores._ranked import RankedScore
from conformal.scores._registry import built_in

_TAGS = ScoreTags(verified=True, ranks_confidence=False)


class RandomizedScore(RankedScore, UnitScaleScore):
    score_tags: ClassVar[ScoreTags] = _TAGS

    rand: bool = True

    @property
    def randomized(self) -> bool:
        return self.rand


@built_in("aps")
@final
class APS(RandomizedScore):
    """mass + u p: the adaptive prediction sets of Romano, Sesia and Candès (2020).

    >>> APS(rand=False)([[0.5, 0.375, 0.125]], [1])
    array([0.875])
    """

    def score_standing(self, standing: Standing, u: Array) -> Array:
        return standing.mass + u * standing.p


@built_in("raps")
@final
class RAPS(RandomizedScore):
    """mass + u p + lambd max(rank - k_reg, 0): regularised APS, Angelopoulos et al. (2021).

    >>> RAPS(lambd=0.25, k_reg=1, rand=False)([[0.5, 0.375, 0.125]], [1])
    array([1.125])
    """

    score_tags: ClassVar[ScoreTags] = replace(
        _TAGS, grid={"lambd": (0.001, 0.003, 0.01, 0.03, 0.1), "k_reg": (1, 5)}
    )

    lambd: NonNegativeFloat = 0.01
    k_reg: NonNegativeFloat = 5

    def score_standing(self, standing: Standing, u: Array) -> Array:
        excess = positive_part(standing.rank - self.k_reg)
        return standing.mass + u * standing.p + self.lambd * excess


@built_in("saps")
@final
class SAPS(RandomizedScore):
    """u p_max at rank 1, else p_max + (rank - 2 + u) lambd: sorted APS, Huang et al. (2024).

    >>> SAPS(lambd=0.25, rand=False)([[0.5, 0.375, 0.125]], [2])
    array([1.])
    """

    score_tags: ClassVar[ScoreTags] = replace(
        _TAGS, grid={"lambd": (0.005, 0.02, 0.05, 0.1, 0.2, 0.5)}
    )

    lambd: NonNegativeFloat = 0.2

    def score_standing(self, standing: Standing, u: Array) -> Array:
        below_top = standing.top + (standing.rank - 2 + u) * self.lambd
        return namespace(below_top).where(standing.rank == 1, u * standing.top, below_top)


@built_in("top_k")
@final
class TopK(RankedScore):
    """The rank, so that every set is the k most probable classes and any tied with them.

    >>> TopK()([[0.5, 0.25, 0.25]], [2])
    array([2.])
    """

    score_tags: ClassVar[ScoreTags] = replace(_TAGS, differentiable=False)

    def score_standing(self, standing: Standing, u: Array) -> Array:
        return standing.rank + namespace(standing.p).zeros_like(standing.p)

    def threshold_widener(self, rounding: Rounding, y_pred: Array, u: Array) -> Widener:
        return lambda threshold: threshold  # counting does not round
