"""Rules that move one threshold as a stream's labels come in. Each step gives a new tracker."""

import math
import sys
from abc import ABC, abstractmethod
from dataclasses import dataclass
from fractions import Fraction
from typing import ClassVar, NamedTuple

import numpy as np

from conformal._options import as_fraction
from conformal.calibrators._online.window import Window

_FORGETTING = 0.05
_LAG_THAT_HALVES = 4
# A level that is corrected late swings once its step times the lag nears pi / 2.
_MOST_STEP_TIMES_LAG = Fraction(1, 2)
# The excess is judged as if this many rows had gone well, so that a first miss is no alarm.
_HEAD_START = 100
# A threshold beyond all past scores lies this share of their range above the largest.
_MARGIN = 0.5


class Tracker(NamedTuple):
    """Where the threshold of one component of one series stands.

    Attributes:
        scores: The latest ones.
        judged: The results that have counted so far.
        missed: Those of them that missed.
        estimate: The tracked quantile, for a rule that has one.
        lag: By how many rows the latest labels were late.
        experts: The level and the weight of each, for a rule that has some.
    """

    scores: Window
    judged: int = 0
    missed: int = 0
    estimate: float = math.inf
    lag: float = 0.0
    experts: tuple[tuple[float, float], ...] = ()


@dataclass(frozen=True)
class Rule(ABC):
    """How a threshold moves. With `slows_down`, one that can moves less while labels come late."""

    alpha: Fraction
    step: float
    window: int | None
    slows_down: bool

    default_step: ClassVar[float]
    # The most rows of a series in one update that the default step takes without overshooting.
    steady_rows: ClassVar[int]

    def start(self) -> Tracker:
        return Tracker(Window(self.window))

    def note_lag(self, tracker: Tracker, lag: float) -> Tracker:
        """A longer lag counts within a few updates, so that one straggler barely does."""
        if not (self.slows_down and (lag or tracker.lag)):
            return tracker
        if lag > tracker.lag:
            return tracker._replace(lag=min(lag, 2 * tracker.lag + 1))
        return tracker._replace(lag=tracker.lag - _FORGETTING * (tracker.lag - lag))

    def excess(self, tracker: Tracker) -> Fraction:
        """How many more results have missed than alpha allows."""
        return tracker.missed - self.alpha * tracker.judged

    def most_excess(self, tracker: Tracker) -> float:
        """What the excess stays within, whatever the data, while labels come one at a time."""
        return 1 + math.pi / 2 * (math.sqrt(tracker.judged + _HEAD_START) + tracker.lag)

    def worth(self, tracker: Tracker) -> float:
        """The number of rows whose quantile would vary as much as this moving threshold does."""
        step = self._step_in_use(tracker)
        return 1 / (1 / max(len(tracker.scores), 1) + min(tracker.judged * step**2, step / 2))

    def strain(self, tracker: Tracker) -> float:
        """The excess as an angle, which must stay below pi / 2."""
        # Misses that were made before any could be corrected are no reason to give up.
        return float(self.excess(tracker)) / (math.sqrt(tracker.judged + _HEAD_START) + tracker.lag)

    @abstractmethod
    def threshold(self, tracker: Tracker) -> float: ...

    def remember(self, tracker: Tracker, scores: list[float]) -> Tracker:
        """Take in scores, whether or not their rows were predicted."""
        return tracker._replace(scores=tracker.scores.extended(scores))

    @abstractmethod
    def judge(self, tracker: Tracker, misses: list[bool], scores: list[float]) -> Tracker:
        """Take in whether each issued result missed, before its score is remembered."""

    def _step_in_use(self, tracker: Tracker) -> float:
        return self.step

    def _has_too_few(self, tracker: Tracker) -> bool:
        """Whether there are too few scores for anything but an infinite threshold."""
        return (len(tracker.scores) + 1) * self.alpha < 1


class Adaptive(Rule):
    """Adaptive conformal inference (Gibbs and Candès, 2021): alpha += step x (target - miss)."""

    default_step, steady_rows = 0.01, 100

    def threshold(self, tracker: Tracker) -> float:
        level = self._level(tracker)
        if level <= 0 or self._has_too_few(tracker):
            return math.inf
        # One more miss would open the threshold, so make that miss unlikely.
        is_at_the_brink = level < self.alpha and level <= self._step(tracker) * (1 - self.alpha)
        return _quantile_or_beyond(tracker.scores, Fraction(0) if is_at_the_brink else level)

    def judge(self, tracker: Tracker, misses: list[bool], scores: list[float]) -> Tracker:
        if self._has_too_few(tracker):
            return tracker
        for miss in misses:
            # With allow_empty=False nothing need ever miss, and credit would pile up without end.
            if miss or self._level(tracker) < 1:
                tracker = tracker._replace(judged=tracker.judged + 1, missed=tracker.missed + miss)
        return tracker

    def most_excess(self, tracker: Tracker) -> float:
        return float(1 + self.alpha / self._step(tracker))

    def _level(self, tracker: Tracker) -> Fraction:
        return self.alpha - self._step(tracker) * self.excess(tracker)

    def _step(self, tracker: Tracker) -> Fraction:
        if tracker.lag * self.step > _MOST_STEP_TIMES_LAG:
            return _MOST_STEP_TIMES_LAG / Fraction(tracker.lag)
        return as_fraction(self.step)


class DynamicallyTuned(Rule):
    """DtACI (Gibbs and Candès, 2024): the mean level of several `Adaptive` experts.

    Each has a step of its own, and a weight that falls with its pinball loss. The paper bounds the
    misses only as its settings decay, so here an excess of order sqrt(t) opens the threshold.
    """

    # The steps shrink by themselves when rows come late or together.
    default_step, steady_rows = 0.001, sys.maxsize

    _STEPS = tuple(0.001 * 2**power for power in range(8))
    # The length of the stretches over which the best expert is to be matched.
    _STRETCH = 500

    def start(self) -> Tracker:
        expert = float(self.alpha), 1 / len(self._STEPS)
        return Tracker(Window(self.window), experts=(expert,) * len(self._STEPS))

    def threshold(self, tracker: Tracker) -> float:
        if self.strain(tracker) >= math.pi / 2 or self._has_too_few(tracker):
            return math.inf
        moved = sum(weight * (level - float(self.alpha)) for level, weight in tracker.experts)
        return _quantile_or_beyond(tracker.scores, self.alpha + Fraction(moved))

    def judge(self, tracker: Tracker, misses: list[bool], scores: list[float]) -> Tracker:
        n_scores, alpha = len(tracker.scores), float(self.alpha)
        if self._has_too_few(tracker):
            return tracker
        delay = max(tracker.lag + len(scores) - 1, 1)
        steps = np.minimum(self._STEPS, float(_MOST_STEP_TIMES_LAG) / delay)
        (levels, weights), n_experts = np.transpose(tracker.experts), len(steps)
        rate = math.sqrt(3 / self._STRETCH * (math.log(n_experts * self._STRETCH) + 2))
        rate, mixing = rate / (alpha * (1 - alpha)), 1 / (2 * self._STRETCH)
        for score in scores:
            gaps = (tracker.scores.n_at_least(score) + 1) / (n_scores + 1) - levels
            losses = alpha * gaps - np.minimum(gaps, 0)
            weights = weights * np.exp(rate * (losses.min() - losses))
            weights = (1 - mixing) * weights / weights.sum() + mixing / n_experts
            levels = levels + steps * (alpha - (gaps <= 0))
        return tracker._replace(
            judged=tracker.judged + len(misses),
            missed=tracker.missed + sum(misses),
            experts=tuple(zip(levels.tolist(), weights.tolist(), strict=True)),
        )

    def _step_in_use(self, tracker: Tracker) -> float:
        return float(np.dot(self._STEPS, [weight for _, weight in tracker.experts]))


class QuantileTracking(Rule):
    """Quantile tracking with an integral term (Angelopoulos, Candès and Tibshirani, 2023).

    Both terms are in units of the range of the latest scores, so no setting depends on the scale.
    The integral saturates at an excess of order sqrt(t). The paper's t / log t would allow, and
    under a steady trend reach, a shortfall of 0.1 in coverage after a thousand rows.
    """

    default_step, steady_rows = 0.1, 20

    _DEFAULT_WINDOW = 100

    def start(self) -> Tracker:
        return Tracker(Window(self.window or max(self._DEFAULT_WINDOW, math.ceil(2 / self.alpha))))

    def threshold(self, tracker: Tracker) -> float:
        if math.isinf(tracker.estimate):
            return math.inf
        angle = self.strain(tracker)
        if abs(angle) >= math.pi / 2:
            return math.copysign(math.inf, angle)
        return tracker.estimate + _gain(tracker) * math.tan(angle)

    def remember(self, tracker: Tracker, scores: list[float]) -> Tracker:
        latest, estimate = tracker.scores.extended(scores), tracker.estimate
        if math.isinf(estimate):
            pool = latest if self.window else Window(None).extended([*tracker.scores, *scores])
            estimate = _quantile(pool, self.alpha)
        return tracker._replace(scores=latest, estimate=estimate)

    def judge(self, tracker: Tracker, misses: list[bool], scores: list[float]) -> Tracker:
        if math.isinf(tracker.estimate):
            return tracker
        surplus = float(sum(misses) - self.alpha * len(misses))
        return tracker._replace(
            judged=tracker.judged + len(misses),
            missed=tracker.missed + sum(misses),
            estimate=tracker.estimate + self.step * _gain(tracker) * surplus,
        )


def _gain(tracker: Tracker) -> float:
    """The range of the scores, less as labels come later: a late correction would overshoot."""
    low, high = tracker.scores.finite_range() or (0.0, 0.0)
    return (high - low or abs(tracker.estimate - low)) / (1 + tracker.lag / _LAG_THAT_HALVES)


def _quantile_or_beyond(scores: Window, level: Fraction) -> float:
    """The conformal quantile; or a margin above the largest score, if the level asks for more."""
    if (len(scores) + 1) * level >= 1:
        return _quantile(scores, level)
    low, high = scores.finite_range() or (0.0, 0.0)
    return scores.of_rank(len(scores)) + _MARGIN * (high - low)


def _quantile(scores: Window, level: Fraction) -> float:
    """The conformal quantile, for a level that may have left (0, 1)."""
    rank = math.ceil((len(scores) + 1) * (1 - level))
    if rank < 1:
        return -math.inf
    return scores.of_rank(rank) if rank <= len(scores) else math.inf
