"""A user's program, for mypy. Each `type: ignore` marks a mistake that it must catch."""

from dataclasses import KW_ONLY
from typing import Any, NamedTuple, assert_type

import numpy as np
from numpy.typing import NDArray

import conformal
from conformal import (
    Boxes,
    Calibrator,
    CQRCalibrator,
    CrossCalibrator,
    Intervals,
    OnlineCalibrator,
    PredictionSets,
    Rejector,
    RiskCalibrator,
    get_score,
    kit,
    metrics,
)
from conformal.scores import RankedScore, Standing, check_score, raps_score

p, y = np.full((9, 2), 0.5), np.zeros(9, int)

sets = Calibrator("raps", alpha=0.1, logits=True).fit(p, y).predict(p)
assert_type(sets, PredictionSets)
assert_type(sets[:3].mask, NDArray[np.bool_])
assert_type(sets.contains(y), NDArray[np.bool_])
assert_type(CQRCalibrator().predict(p), Intervals)
assert_type(Calibrator("difference").predict(p).width, NDArray[np.float64])
assert_type(Calibrator("bbox_difference").predict(p), Boxes)
assert_type(Calibrator(get_score("raps", lambd=0.1)).to_jax().predict(p), PredictionSets)
assert_type(Calibrator(get_score("scaled_ad")).predict(p), Intervals)
assert_type(OnlineCalibrator("cqr", method="pid").update(p, y).predict(p), Intervals)
assert_type(CrossCalibrator("lac").predict([p]), PredictionSets)
assert_type(Rejector("lac", threshold=0.5).predict(p), PredictionSets)
assert_type(RiskCalibrator().predict(p), NDArray[np.bool_])
assert_type(raps_score(p, y), NDArray[np.float64])
assert_type(metrics.coverage(sets, y), float)
assert_type(conformal.evaluate(sets, y).consistent, bool)


def from_a_setting(name: str) -> Calibrator:
    return Calibrator(name)


assert_type(from_a_setting("lac").predict(p), Any)


class Aps(RankedScore):
    def score_standing(self, standing: Standing, u: NDArray[np.float64]) -> NDArray[np.float64]:
        scores: NDArray[np.float64] = standing.mass + u * standing.p
        return scores


check_score(Aps)
assert_type(Calibrator(Aps()).predict(p), PredictionSets)


class Fitted(NamedTuple):
    margin: float


class Mine(conformal.BaseCalibrator[Fitted]):
    alpha: kit.Level = 0.1
    _: KW_ONLY
    cap: float

    @property
    def promise(self) -> str:
        return "None: it is an example."


assert_type(Mine(0.2, cap=1).state_.margin, float)
assert_type(conformal.load("file", expect=Mine).cap, float)
assert_type(Rejector("lac", threshold=0.5).score.randomized, bool)
assert_type(conformal.Selector(recall=0.9).evaluate(p, y).measured, float)

Mine(0.2)  # type: ignore[call-arg]
conformal.Selector(recal=0.9)  # type: ignore[call-arg]
print(sets.lower)  # type: ignore[attr-defined]
Calibrator("lac", alhpa=0.1)  # type: ignore[call-overload]
Calibrator("difference", side="top")  # type: ignore[call-overload]
