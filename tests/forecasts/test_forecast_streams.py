import copy
import pickle

import numpy as np
import pandas as pd
import pytest

import conformal
from conformal import ForecastCalibrator
from long_frames import H, Series, covered, ends

START = 3 * H


@pytest.fixture
def series(rng):
    return Series(rng, 20, 200)


@pytest.fixture
def fitted(series):
    return ForecastCalibrator([0.2, 0.1]).fit(series.backtest())


def test_the_report_is_that_of_the_issued_frames(fitted, series):
    bands, report = series.stream(fitted, range(START, 50)), fitted.report()
    assert report.outstanding == (bands.ds >= 50).sum()
    bands = bands[bands.ds < 50].assign(horizon=bands.ds - bands.cutoff, series=bands.unique_id)
    changes = abs(np.diff(series.values[:, 1 : START + 1].reshape(20, 3, H))).mean(axis=(1, 2))
    lower, upper = ends(bands, 80).T
    outside = np.maximum(lower - bands.y, 0) + np.maximum(bands.y - upper, 0)
    bands = bands.assign(
        level=80.0, coverage=covered(bands, 80), winkler=upper - lower + 10 * outside
    )
    bands = bands.assign(
        origin=bands.cutoff,
        below=bands.y < lower,
        above=bands.y > upper,
        width=upper - lower,
        scaled_winkler=bands.winkler
        / bands.series.map(dict(zip(series.labels, changes, strict=True))),
    )
    for key in "level", "horizon", "series", "origin":
        found = getattr(report, f"by_{key}").query("level == 80").set_index(key).sort_index()
        groups = bands.groupby(key)
        np.testing.assert_array_equal(found.n, groups.size())
        figures = ["coverage", "winkler", "below", "above", "width", "scaled_winkler"]
        np.testing.assert_allclose(found[figures], groups[figures].mean())


def test_predict_is_issue_without_the_record(fitted, series):
    series.stream(fitted, range(START, 30))
    fitted.update(series.actuals(30, 31))
    before, future = pickle.dumps(fitted), series.forecasts(30, 31, 32)
    predicted = fitted.predict(future)
    assert pickle.dumps(fitted) == before
    pd.testing.assert_frame_equal(fitted.issue(future), predicted)


def test_no_interval_sees_an_actual_after_its_origin(fitted, series):
    early = copy.copy(fitted).update(series.actuals(*range(START, 60)))
    all_at_once = copy.copy(early).issue(series.forecasts(*range(START, 40)))
    expected = ends(series.stream(fitted, range(START, 40)))
    np.testing.assert_array_equal(ends(series.stream(early, range(START, 40))), expected)
    np.testing.assert_array_equal(ends(all_at_once), expected)


def test_actuals_count_once_in_any_order_and_parts(fitted, series, rng):
    fitted.issue(series.forecasts(START, START + 1))
    actuals, in_parts = series.actuals(*range(START + 1, START + H)), copy.copy(fitted)
    for _ in range(2):
        for rows in np.array_split(rng.permutation(len(actuals)), 7):
            in_parts.update(actuals.iloc[rows])
    future = series.forecasts(START + H)
    pd.testing.assert_frame_equal(in_parts.issue(future), fitted.update(actuals).issue(future))
    in_parts.update(actuals)
    later = series.forecasts(START + H + 1)
    pd.testing.assert_frame_equal(in_parts.issue(later), fitted.issue(later))
    assert repr(in_parts.report()) == repr(fitted.report())


def test_a_revised_actual_replaces_the_first(fitted, series):
    fitted.issue(series.forecasts(START))
    right, revised = series.actuals(START + 1), copy.copy(fitted)
    revised.update(right.assign(y=3 * right.y))
    assert revised.report().by_level.coverage.max() == 0
    # The revision comes after the wrong value has been learned from.
    wrong_bands, bands = (
        c.issue(series.forecasts(START + 1)) for c in (revised, fitted.update(right))
    )
    assert (np.diff(ends(wrong_bands)) > np.diff(ends(bands))).all()
    assert repr(revised.update(right).report()) == repr(fitted.report())
    future = series.forecasts(START + 2)
    np.testing.assert_allclose(ends(revised.predict(future)), ends(fitted.predict(future)), 1e-9)


def test_two_values_for_one_time_in_one_update_are_refused(fitted, series):
    actuals = series.actuals(20)
    with pytest.raises(ValueError, match=r"different values.*unique_id=s0, ds=20"):
        fitted.update(pd.concat([actuals, actuals.assign(y=0)]))


def test_a_missing_actual_is_no_miss(fitted, series):
    fitted.issue(series.forecasts(START))
    future, missing = series.forecasts(START + 2), series.actuals(19, 20).assign(y=np.nan)
    before = fitted.predict(future)
    pd.testing.assert_frame_equal(fitted.update(missing).predict(future), before)
    assert (len(fitted.report().by_level), fitted.report().outstanding) == (0, 20 * (H - 2))
    assert fitted.update(series.actuals(19)).update(missing).report().by_level.n.tolist() == [
        20,
        20,
    ]


def test_an_origin_that_is_issued_twice_counts_once(fitted, series):
    future = series.forecasts(START)
    fitted.issue(future.assign(forecast=-future.forecast))
    bands = fitted.issue(future)
    by_level = fitted.update(future).report().by_level
    assert by_level.n.tolist() == [len(future)] * 2
    assert by_level.coverage[1] == covered(bands).mean()


def test_a_retry_gives_the_same_intervals_and_changes_nothing(fitted, series):
    series.stream(fitted, range(START, 30))
    once, first = fitted, series.stream(fitted, [30])
    twice = copy.copy(once)
    pd.testing.assert_frame_equal(series.stream(twice, [30]), first, check_exact=True)
    pd.testing.assert_frame_equal(twice.predict(series.forecasts(30)), first, check_exact=True)
    pd.testing.assert_frame_equal(*(series.stream(c, range(31, 40)) for c in (once, twice)))


@pytest.mark.parametrize("how", ["file", "pickle"])
def test_it_resumes_identically(fitted, series, how, tmp_path):
    series.stream(fitted, range(START, 40), late=2)
    fitted.update(
        series.actuals(38, 45).assign(unique_id=lambda f: f.unique_id.replace("s0", "new"))
    )
    fitted.save(tmp_path / "saved")
    twin = (
        conformal.load(tmp_path / "saved") if how == "file" else pickle.loads(pickle.dumps(fitted))
    )
    assert twin.report().outstanding == fitted.report().outstanding > 0
    mine, theirs = (series.stream(each, range(40, 60), late=2) for each in (fitted, twin))
    pd.testing.assert_frame_equal(mine, theirs, check_exact=True)
    pd.testing.assert_frame_equal(fitted.report().by_series, twin.report().by_series)


def test_the_state_does_not_grow_with_the_stream(fitted, series):
    series.stream(fitted, range(START, 50))
    size = len(pickle.dumps(fitted))
    series.stream(fitted, range(50, 190))
    assert len(pickle.dumps(fitted)) < 1.01 * size


def test_all_the_actuals_may_come_first(series):
    def first_step(*origins):
        return series.forecasts(*origins).query("ds == cutoff + 1")

    calibrator, rows = ForecastCalibrator().fit(first_step(*range(9))), first_step(*range(9, 70))
    bands = calibrator.update(rows).issue(rows)
    assert calibrator.report().by_level.coverage[0] == covered(bands).mean()
    endless = pd.DataFrame({"unique_id": "s0", "ds": np.arange(100, 2100), "y": 1.0})
    with pytest.warns(conformal.ConformalWarning, match="the rest were dropped"):
        calibrator.update(endless).update(endless)


def test_forecasts_that_start_several_steps_ahead(rng):
    series = Series(rng, 200, noise=rng.normal(size=(200, 90)) * np.repeat([0.2, 2], 100)[:, None])

    def far(*origins):
        return series.forecasts(*origins).query("ds == cutoff + 6")

    calibrator, issued, sizes = ForecastCalibrator().fit(far(*range(20))), [], []
    for origin in range(25, 80):
        issued.append(calibrator.update(series.actuals(origin)).issue(far(origin)))
        sizes.append(len(pickle.dumps(calibrator)))
    by_noise = np.reshape(covered(pd.concat(issued)), (-1, 2, 100)).mean(axis=(0, 2))
    np.testing.assert_allclose(by_noise, 0.9, atol=0.02)
    assert sizes[-1] < 1.01 * sizes[20]


def test_series_that_have_ended_are_forgotten(fitted, series):
    series.stream(fitted, range(START, 30))
    ended = series.actuals(*range(30, 36)).query("unique_id > 's4'")
    with_zeros = copy.copy(fitted).update(ended.assign(y=0))
    live = series.forecasts(50).query("unique_id <= 's4'")
    pd.testing.assert_frame_equal(with_zeros.issue(live), fitted.issue(live))
