"""The base of scores that depend on the classes ranked above a label."""

from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np

from conformal._inputs.schema import InputKind
from conformal._kernels import compiled, formulas, ranking
from conformal._kernels.compiled import Rows
from conformal._kernels.ranking import Standing
from conformal._typing import Array
from conformal.scores._base import ClassificationScore, ScoreTags


class RankedScore(ClassificationScore):
    """A score of where a class stands among the others, as APS is. Write only `score_standing`.

    Its sets are then found without sorting the rows, and its sums are exact, so ties are safe.
    The compiled kernel runs a formula of + - * /, comparisons, `minimum`, `maximum` and `where`.
    """

    input: ClassVar[InputKind] = "probabilities"
    score_tags: ClassVar[ScoreTags] = ScoreTags(ranks_confidence=False)

    @abstractmethod
    def score_standing(self, standing: Standing, u: Array) -> Array:
        """Score classes by their standing, entry by entry.

        The score must never fall from a more probable class to a less probable one, nor when any
        one of `mass`, `rank`, `p` and `u` rises. Rounding can take `mass` a little above one.

        Args:
            standing: Where the classes stand.
            u: The noise, which broadcasts against it.

        Returns:
            The scores, in the shape that all of those broadcast to.
        """

    def score(self, y_pred: Array, y_true: Array, u: Array) -> Array:
        if (scores := compiled.scores(self._steps(y_pred), Rows(y_pred, u), y_true)) is not None:
            return scores
        return self.score_standing(ranking.standing_of(y_pred, y_true), self._column(u))[:, 0]

    def score_all(self, y_pred: Array, u: Array) -> Array:
        return self.score_standing(ranking.standing_of_all(y_pred), self._column(u))

    def select_labels(self, y_pred: Array, threshold: Array, u: Array) -> Array | None:
        if (mask := compiled.sets(self._steps(y_pred), Rows(y_pred, u), threshold)) is not None:
            return mask
        return ranking.sets(self.score_standing, y_pred, threshold, self._column(u))

    def best_column(self, y_pred: Array, u: Array) -> Array:
        return y_pred.argmax(axis=1)

    def __conformal_formula__(self) -> bytes | None:
        hooks = "score", "select_labels"
        is_plain = all(getattr(type(self), name) is getattr(RankedScore, name) for name in hooks)
        return self._recorded() if is_plain else None

    def _steps(self, y_pred: Array) -> bytes | None:
        return self._recorded() if compiled.takes(y_pred) else None

    def _recorded(self) -> bytes | None:
        def formula(mass: Any, rank: Any, p: Any, top: Any, u: Any) -> Any:
            return self.score_standing(Standing(mass, rank, p, top), u if self.randomized else 1.0)

        return formulas.record(formula)

    def _column(self, u: Array) -> Array:
        if not self.randomized:
            return u
        is_lone = isinstance(u, np.ndarray) and len(u) == 1
        return u[0] if is_lone else u[:, None]  # NumPy is quicker with a scalar
