"""One calibrator on the user's kind of data: how to draw rows, and how to ask about them."""

import copy
import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from conformal._inputs.containers import take_rows
from conformal._reports.rates import rate_report
from conformal.calibrators._base import with_state
from conformal.calibrators._cross.calibrator import CrossCalibrator
from conformal.calibrators._drift import DriftMonitor
from conformal.calibrators._forecast.calibrator import ForecastCalibrator
from conformal.calibrators._forecast.frames import LongFrame

Rows: TypeAlias = dict[str, Any]
Draw: TypeAlias = Callable[[np.random.Generator, int], Rows]

N_ROWS = 400


class Trial:
    """For a calibrator whose `predict` takes some of the arguments of its `fit`."""

    def __init__(self, calibrator: Any, draw: Draw, seed: int) -> None:
        self._calibrator, self._draw, self._rng = calibrator, draw, np.random.default_rng(seed)
        self.old, self.new = self.sample(N_ROWS, N_ROWS)

    def sample(self, n_old: int, n_new: int) -> tuple[Rows, Rows]:
        """Return rows to fit on, and new ones."""
        return self._draw(self._rng, n_old), self._draw(self._rng, n_new)

    def blank(self) -> Any:
        return with_state(self._calibrator, None)

    def fitted(self, rows: Rows | None = None) -> Any:
        calibrator = self.blank()
        if calibrator.fit(**self.old if rows is None else rows) is not calibrator:
            raise AssertionError("fit must return the calibrator itself.")
        return calibrator

    def answer(self, calibrator: Any, rows: Rows) -> Any:
        return calibrator.predict(**_taken_by(calibrator.predict, rows))

    def report(self, calibrator: Any, rows: Rows) -> Any:
        return calibrator.evaluate(**_taken_by(calibrator.evaluate, rows))


class _CrossTrial(Trial):
    """Every model gives the same outputs for the new rows."""

    def answer(self, calibrator: Any, rows: Rows) -> Any:
        return super().answer(calibrator, self._by_model(calibrator, rows))

    def report(self, calibrator: Any, rows: Rows) -> Any:
        return super().report(calibrator, self._by_model(calibrator, rows) | {"folds": None})

    def _by_model(self, calibrator: Any, rows: Rows) -> Rows:
        if "in_bag" in rows:
            return rows
        return rows | {"y_pred": [rows["y_pred"]] * len(calibrator.folds_)}


class _ForecastTrial(Trial):
    """The new rows must be later, so one backtest is cut at its middle origin."""

    def sample(self, n_old: int, n_new: int) -> tuple[Rows, Rows]:
        backtest = self._draw(self._rng, n_old + n_new)["backtest"]
        frame, calibrator = LongFrame(backtest, "backtest"), self._calibrator
        frame.require(origin=calibrator.origin, time=calibrator.time)
        origins, times = frame.times(calibrator.origin)[0], frame.times(calibrator.time)[0]
        middle = np.quantile(np.unique(origins), 0.5, method="higher")
        old, new = np.flatnonzero(times <= middle), np.flatnonzero(origins >= middle)
        return {"backtest": take_rows(backtest, old)}, {"backtest": take_rows(backtest, new)}

    def answer(self, calibrator: Any, rows: Rows) -> Any:
        return calibrator.predict(rows["backtest"])


class _MonitorTrial(Trial):
    """A monitor's answer is its evidence, and its outcome is whether it alarmed."""

    def answer(self, calibrator: Any, rows: Rows) -> Any:
        return copy.copy(calibrator).update(**rows).log_evidence_

    def report(self, calibrator: Any, rows: Rows) -> Any:
        alarmed = copy.copy(calibrator).update(**rows).alarm_at_ is not None
        level = calibrator.false_alarm
        report = rate_report(
            calibrator, "false-alarm rate", [alarmed], n_calibration=0, at_most=level
        )
        return replace(report, p_value=1.0)  # only many runs can tell


def trial_of(calibrator: Any, draw: Draw, seed: int) -> Trial:
    kinds = {
        CrossCalibrator: _CrossTrial,
        ForecastCalibrator: _ForecastTrial,
        DriftMonitor: _MonitorTrial,
    }
    kind = next((kinds[cls] for cls in kinds if isinstance(calibrator, cls)), Trial)
    return kind(calibrator, draw, seed)


def _taken_by(method: Callable[..., Any], rows: Rows) -> Rows:
    parameters = inspect.signature(method).parameters
    names = set(parameters)
    if any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        names |= {"groups", "weights", "ids", "features"}
    return {name: value for name, value in rows.items() if name in names}
