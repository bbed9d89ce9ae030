"""A lower bound on the time to an event, from rows of which some are censored."""

import math
from dataclasses import KW_ONLY
from typing import Annotated, Any, NamedTuple, Self, final

import numpy as np
from pydantic import Field

from conformal import kit
from conformal._results.intervals import Intervals
from conformal._typing import Array, ArrayLike
from conformal.calibrators._base import BaseCalibrator
from conformal.calibrators._registry import built_in_calibrator
from conformal.report import Report

# Below this chance of still being followed, one event would stand for over 50 rows.
_LEAST_FOLLOWED = 0.02
# A time that ties with the one at the threshold must stay inside after rounding.
_ROUNDING = 1 - 1e-12


class SurvivalState(NamedTuple):
    factor: float
    n_calibration: int
    had_probabilities: bool
    precisions: tuple[float, float]  # of y_pred and of time


@built_in_calibrator
@final
class SurvivalCalibrator(BaseCalibrator[SurvivalState]):
    """Gives a time that 1 - alpha of rows will outlast, though some calibration times are censored.

    The bound is a factor times the prediction, up to the horizon. Each observed event is weighted
    by one over its chance of having been observed, so that it stands for the censored ones too.

    Args:
        alpha: The share of events that may come before their bound.
        horizon: The latest bound to give. Enough rows must have been followed for that long.

    Attributes:
        factor_: What the predictions are multiplied by.
    """

    alpha: kit.Level = 0.1
    _: KW_ONLY
    horizon: Annotated[float, Field(gt=0, allow_inf_nan=False)]

    @property
    def promise(self) -> str:
        """What is promised, in one sentence."""
        state, censoring = (
            getattr(self, "state_", None),
            "censoring has nothing to do with the risk",
        )
        if state and state.had_probabilities:
            censoring = "uncensored_probability is right"
        return (
            f"Approximate: about {kit.percent(1 - self.alpha)} of new rows have no event before "
            f"their bound, if they are exchangeable with the calibration rows and {censoring}."
        )

    @property
    def factor_(self) -> float:
        """What the predictions are multiplied by."""
        return self.state_.factor

    def fit(
        self,
        y_pred: ArrayLike,
        time: ArrayLike,
        *,
        observed: ArrayLike | None = None,
        uncensored_probability: ArrayLike | None = None,
    ) -> Self:
        """Calibrate on held-out rows, forgetting any earlier ones.

        Args:
            y_pred: A positive predicted time for each row, best a low quantile. An infinite one
                counts as the horizon. Of scikit-survival's curves, the alpha quantile is taken.
            time: That of the event, or of the end of the follow-up; or scikit-survival's array of
                both `observed` and the time.
            observed: True where the event was seen, and false where the row is censored.
            uncensored_probability: Each row's chance of still being followed just before its time,
                from a model of the censoring. By default, Kaplan-Meier's estimate for all rows.

        Returns:
            This calibrator.
        """
        predicted = self._read_predictions(y_pred)
        times, is_event = _read_outcomes(time, observed, len(predicted))
        weights = self._weights(times, is_event, uncensored_probability)
        (events,) = np.nonzero(weights)
        if not len(events):
            raise ValueError(
                f"No event is observed before horizon={self.horizon:g}. Check that observed is "
                "true for an event, and that the horizon is in the unit of time."
            )
        if kit.falls_with_label(-predicted, weights > 0):
            kit.warn(
                "y_pred is higher for early events. Pass predicted times, and not risk scores; and "
                "check that observed is true for an event."
            )
        events = events[np.argsort(times[events] / predicted[events], kind="stable")]
        new_weight = weights[events[: math.ceil(self.alpha * len(times))]].mean()
        allowed = self.alpha * (len(times) + 1) - new_weight + 1e-9
        n_missed = np.searchsorted(weights[events].cumsum(), allowed, "right")
        factor = float(np.r_[times[events] / predicted[events], np.inf][n_missed] * _ROUNDING)
        if allowed < 0:
            kit.warn(
                f"alpha={self.alpha:g} needs at least {math.ceil(new_weight / self.alpha - 1)} "
                f"calibration rows with this much censoring, but there are {len(times)}. Every "
                "bound is then zero. Add rows or raise alpha."
            )
            factor = 0.0
        precisions = kit.precision_of(y_pred), kit.precision_of(time)
        has_chances = uncensored_probability is not None
        self.state_ = SurvivalState(factor, len(times), has_chances, precisions)
        return self

    def predict(self, y_pred: ArrayLike) -> Intervals:
        """Predict for new rows.

        Args:
            y_pred: As for `fit`.

        Returns:
            Intervals whose `lower` is the bound, and which have no upper end.
        """
        state = self.state_
        predicted = self._read_predictions(y_pred)
        factor = state.factor * (1 - kit.allowance_for_rounding(y_pred, *state.precisions))
        lower = np.minimum(factor * predicted, self.horizon)
        upper = np.full(len(lower), np.inf)
        return Intervals(lower, upper, alpha=self.alpha, n_calibration=state.n_calibration)

    def evaluate(
        self,
        y_pred: ArrayLike,
        time: ArrayLike,
        *,
        observed: ArrayLike | None = None,
        uncensored_probability: ArrayLike | None = None,
    ) -> Report:
        """Estimate the coverage on new rows, with their misses weighted by censoring as in `fit`.

        Args:
            y_pred: As for `fit`.
            time: As for `fit`.
            observed: As for `fit`.
            uncensored_probability: As for `fit`, which must have had it too.

        Returns:
            The report. Its `mean_size` is the mean distance from the bound to the horizon.
        """
        state, bounds = self.state_, self.predict(y_pred).lower
        if state.had_probabilities and uncensored_probability is None:
            raise ValueError("uncensored_probability was passed to fit. Pass it here too.")
        times, is_event = _read_outcomes(time, observed, len(bounds))
        misses = self._weights(times, is_event, uncensored_probability) * (times < bounds)
        # Heavy misses make the estimate vary as one from fewer rows would.
        usual_weight = (misses**2).sum() / misses.sum() if misses.any() else 1.0
        return kit.rate_report(
            self,
            "coverage",
            np.full(len(bounds), max(1 - misses.mean(), 0)),
            n_calibration=state.n_calibration,
            at_least=1 - self.alpha,
            design_effect=(usual_weight - self.alpha) / (1 - self.alpha),
            mean_size=self.horizon - bounds.mean(),
            figures={"mean_bound": bounds.mean()},
            counted="effective rows",
        )

    def to_rule(self) -> dict[str, Any]:
        """Give the rule as strict JSON data, to apply in SQL or another language.

        Returns:
            The options, and the "factor". That is None if every bound is the horizon.
        """
        rounding = kit.allowance_for_rounding(None, *self.state_.precisions)
        return kit.rule_of(self, None, [], factor=self.factor_ * (1 - rounding))

    def _read_predictions(self, y_pred: Any) -> Array:
        if isinstance(y_pred, float):  # what lifelines gives for one row
            y_pred = [y_pred]
        elif np.ndim(y_pred) == 2 and np.shape(y_pred)[1] > 1:
            raise ValueError(
                f"y_pred has shape {np.shape(y_pred)}. Pass one time a row, such as lifelines' "
                "predict_percentile, or scikit-survival's curves without return_array."
            )
        elif np.ndim(y_pred) == 1 and callable(next(iter(y_pred), None)):
            y_pred = [_time_of_quantile(curve, self.alpha) for curve in y_pred]
        predicted = kit.read_column(y_pred, "y_pred", infinite=True)
        advice = "Pass predicted times, and not risk scores or the logs of times."
        kit.refuse_rows(predicted <= 0, "y_pred", "values at or below zero", advice)
        return np.where(predicted == np.inf, self.horizon, predicted)

    def _weights(self, times: Array, is_event: Array, given: ArrayLike | None) -> Array:
        """Return one over the chance of seeing each event before the horizon, and else zero."""
        chances = _still_followed(times, is_event, np.r_[times, self.horizon])
        least, chances = chances[-1], chances[:-1]
        is_counted = is_event & (times < self.horizon)
        if given is not None:
            name = "uncensored_probability"
            chances = kit.read_column(given, name, n_rows=len(times))
            advice = "Pass each row's chance of still being followed just before its time."
            kit.refuse_rows((chances < 0) | (chances > 1), name, "values outside [0, 1]", advice)
            if np.isin(chances, [0, 1]).all() and not (chances.all() and least == 1):
                raise ValueError(f"{name} holds only booleans, as observed does. {advice}")
            least = min(least, chances[is_counted].min(initial=1))
        if least < _LEAST_FOLLOWED:
            raise ValueError(
                f"By horizon={self.horizon:g}, the chance of still being followed falls to "
                f"{least:.3g}, and it must be {_LEAST_FOLLOWED} or more. Choose an earlier horizon."
            )
        return np.divide(1, chances, out=np.zeros(len(times)), where=is_counted)


def _time_of_quantile(curve: Any, share: float) -> float:
    surviving = curve(curve.x)
    if surviving[-1] > surviving[0]:
        raise ValueError("y_pred has curves that rise. Pass survival functions, and not hazards.")
    return float(curve.x[surviving <= 1 - share].min(initial=np.inf))


def _read_outcomes(time: Any, observed: ArrayLike | None, n_rows: int) -> tuple[Array, Array]:
    if not n_rows:
        raise ValueError("There are no rows. Pass some held-out rows.")
    fields = list(getattr(getattr(time, "dtype", None), "names", None) or ())
    if len(fields) == 2:
        flags, durations = sorted(fields, key=lambda name: time.dtype[name].kind != "b")
        time, observed = time[durations], time[flags] if observed is None else observed
    if observed is None:
        raise TypeError(
            "Pass observed: true where the event was seen, and false if it is censored."
        )
    times = kit.read_column(time, "time", n_rows=n_rows)
    advice = (
        "Times count from the start of the follow-up. Mend those rows, or give them half a day."
    )
    kit.refuse_rows(times <= 0, "time", "values at or below zero", advice)
    if set(kit.read_labels(observed, "observed").tolist()) in ({1, 2}, {2}):
        raise ValueError(
            "observed is coded 1 and 2, as in R. If 2 is an event, pass observed == 2."
        )
    return times, kit.read_flags(observed, "observed", n_rows=n_rows)


def _still_followed(times: Array, is_event: Array, at: Array) -> Array:
    """Kaplan-Meier's chance of no censoring before some times. At a tie, the event comes first."""
    distinct, n_censored = np.unique(times[~is_event], return_counts=True)
    n_later = len(times) - np.searchsorted(np.sort(times), distinct, "right")
    return np.r_[1, np.cumprod(n_later / (n_later + n_censored))][np.searchsorted(distinct, at)]
