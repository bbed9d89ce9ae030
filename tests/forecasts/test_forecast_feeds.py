"""Feeds of actuals that go wrong are told of, and sound ones are not."""

import numpy as np
import pytest

from conformal import ConformalWarning, ForecastCalibrator
from long_frames import H, Series

START = 3 * H


@pytest.fixture
def series(rng):
    return Series(rng, 20)


@pytest.mark.parametrize(
    ("fitted", "later"),
    [("{:03}".format, int), ("s{}".format, "S{}".format), ("s{}".format, "s{} ".format)],
    ids=["leading zeros", "letter case", "a space"],
)
def test_labels_that_are_spelt_anew(series, fitted, later):
    series.labels = np.array([fitted(number) for number in range(20)], object)
    calibrator = ForecastCalibrator().fit(series.backtest())
    calibrator.issue(series.forecasts(START))
    series.labels = np.array([later(number) for number in range(20)], object)
    with pytest.warns(ConformalWarning) as caught:
        calibrator.update(series.actuals(START + 1))
    assert "look like those of known series" in str(caught[0].message)


def test_labels_that_are_all_unknown(series):
    calibrator = ForecastCalibrator().fit(series.backtest())
    calibrator.issue(series.forecasts(START))
    with pytest.warns(ConformalWarning, match="'item s0'"):
        calibrator.update(series.actuals(START + 1).assign(unique_id="item " + series.labels))


@pytest.mark.parametrize("n_changed", [20, 3])
def test_stamps_that_stop_matching(series, n_changed):
    def tens(frame):
        return frame.assign(**{c: 10 * frame[c] for c in ("ds", "cutoff") if c in frame})

    calibrator = ForecastCalibrator().fit(tens(series.backtest()))
    for origin in START, 4 * H:
        calibrator.update(tens(series.forecasts(origin - H))).issue(tens(series.forecasts(origin)))
    actuals = tens(series.forecasts(4 * H))
    actuals["ds"] -= actuals.unique_id.isin(series.labels[:n_changed])
    with pytest.warns(ConformalWarning, match="'s0'"):
        calibrator.update(actuals).issue(tens(series.forecasts(5 * H)))
    report = calibrator.report()
    assert report.overdue == H * n_changed
    assert "overdue" in repr(report)


@pytest.mark.parametrize("time", [10, 22], ids=["of the backtest", "of the stream"])
def test_a_correction_that_comes_too_late_is_told_of_once(series, time):
    calibrator = ForecastCalibrator().fit(series.backtest())
    series.stream(calibrator, range(START, 45))
    calibrator.update(series.actuals(*range(45)))
    series.values[4, time] *= 2
    with pytest.warns(ConformalWarning, match="'s4', come too late"):
        calibrator.update(series.actuals(*range(45)))
    calibrator.update(series.actuals(*range(45)))


def test_a_history_in_single_precision_is_no_correction(series):
    calibrator = ForecastCalibrator().fit(series.backtest())
    calibrator.update(series.actuals(*range(START)).astype({"y": "float32"}))
    assert calibrator.report().outstanding == 0
