"""Conformalized quantile regression."""

from typing import Any, Literal, final

from conformal._errors import names_misspelt_keywords
from conformal._results.intervals import Intervals
from conformal.calibrators._registry import built_in_calibrator
from conformal.calibrators._split.calibrator import Calibrator
from conformal.scores._registry import get_score


@built_in_calibrator
@final
class CQRCalibrator(Calibrator[Intervals]):
    """Corrects a model's (low, high) quantiles so that they cover: Romano et al. (2019).

    Args:
        alpha: The share of new rows that may be missed.
        symmetric: Move both ends by one correction. If false, correct each at alpha / 2.
        side: "upper" or "lower" for a one-sided bound, at the full alpha.
        delta: Reach the coverage with probability 1 - delta over the calibration rows.
        bounds: The known (low, high) range of y, of which either may be None. Ends stay inside.
        integer: y is a whole number, so the ends are too.
        fallback: As for `Calibrator`.
        per_unit: As for `Calibrator`.

    Attributes:
        threshold_: The correction, or the lower and the upper one.
        scores_: The calibration scores.
        n_: The number of calibration rows.

    >>> low, high, y = [0, 0, 0], [4, 4, 4], [1, 5, 6]
    >>> CQRCalibrator(alpha=0.25).fit((low, high), y).predict([[10, 20]])
    Intervals(1 rows, alpha=0.25, n_calibration=3)
      0: [8, 22]
    """

    @names_misspelt_keywords
    def __init__(
        self,
        alpha: float = 0.1,
        *,
        symmetric: bool = True,
        side: Literal["both", "lower", "upper"] = "both",
        delta: float | None = None,
        bounds: tuple[float | None, float | None] | None = None,
        integer: bool = False,
        fallback: Literal["pooled", "marginal"] | None = None,
        per_unit: Literal["share", "all"] = "share",
    ) -> None:
        super().__init__(
            get_score("cqr", symmetric=symmetric),
            alpha,
            side=side,
            delta=delta,
            bounds=bounds,
            integer=integer,
            fallback=fallback,
            per_unit=per_unit,
        )

    @property
    def symmetric(self) -> bool:
        """Whether both ends move by one correction."""
        return bool(dict(self.score)["symmetric"])

    def _arguments(self) -> dict[str, Any]:
        arguments = super()._arguments()
        del arguments["score"]
        return arguments | {"symmetric": self.symmetric}
