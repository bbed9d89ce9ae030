"""Calibrators as a user would write them, with public names alone."""

from dataclasses import KW_ONLY
from typing import NamedTuple

import numpy as np

from conformal import (
    BaseCalibrator,
    Calibrator,
    Intervals,
    conformal_quantile,
    kit,
    register_calibrator,
)


class Margins(NamedTuple):
    margin: float
    errors: np.ndarray


@register_calibrator("user_margin")
class Margin(BaseCalibrator[Margins]):
    alpha: kit.Level = 0.1

    @property
    def promise(self):
        return f"Exact on average: at least {1 - self.alpha:.0%} of new rows are covered."

    def fit(self, y_pred, y_true):
        points = kit.read_column(y_pred, "y_pred")
        errors = np.abs(kit.read_column(y_true, "y_true", n_rows=len(points)) - points)
        self.state_ = Margins(conformal_quantile(errors, self.alpha), errors)
        return self

    def predict(self, y_pred):
        (margin, errors), points = self.state_, kit.read_column(y_pred, "y_pred")
        return Intervals(
            points - margin, points + margin, alpha=self.alpha, n_calibration=len(errors)
        )

    def evaluate(self, y_pred, y_true):
        return kit.coverage_report(self, self.predict(y_pred), y_true)


class Parts(NamedTuple):
    by_output: dict[str | int, Calibrator]
    columns: tuple
    means: list[np.ndarray]


@register_calibrator("user_by_output")
class ByOutput(BaseCalibrator[Parts]):
    """Its state holds other calibrators, and arrays within a list."""

    alpha: kit.Level = 0.1
    _: KW_ONLY
    score: str = "absolute_difference"

    @property
    def promise(self):
        return f"Exact on average: {1 - self.alpha:.0%} of a row's outputs are covered."

    def fit(self, y_pred, y_true):
        points, columns = kit.read_table(y_pred, "y_pred")
        truth, _ = kit.read_table(y_true, "y_true", n_rows=len(points), columns=columns)
        by_output = {
            name: Calibrator(self.score, self.alpha).fit(points[:, at], truth[:, at])
            for at, name in enumerate(columns)
        }
        self.state_ = Parts(by_output, columns, [points.mean(axis=0), np.empty((0, 3))])
        return self

    def predict(self, y_pred):
        state = self.state_
        points, _ = kit.read_table(y_pred, "y_pred", columns=state.columns)
        parts = [own.predict(points[:, at]) for at, own in enumerate(state.by_output.values())]
        return Intervals(*np.transpose([np.asarray(part) for part in parts]))

    def evaluate(self, y_pred, y_true):
        shares = self.predict(y_pred).contains(y_true).mean(axis=1)
        n = next(iter(self.state_.by_output.values())).n_
        return kit.rate_report(
            self, "share of outputs covered", shares, n_calibration=n, at_least=1 - self.alpha
        )


@register_calibrator("user_capped")
class Capped(Calibrator):
    """A subclass in the manner of release 0.2, with attributes that are named like options."""

    def __init__(self, cap):
        self.seed = "mine"
        super().__init__("difference", side="lower")
        self.cap, self.bounds = cap, np.array([0, cap])

    def fit(self, y_pred, y_true):
        return super().fit(np.minimum(y_pred, self.cap), np.minimum(y_true, self.cap))

    def predict(self, y_pred):
        return super().predict(np.minimum(y_pred, self.cap))
